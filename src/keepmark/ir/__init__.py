"""LLVM IR as editable objects."""
