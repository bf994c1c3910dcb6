"""The command lines and inputs of linkers with GNU-style options, whether they write ELF or PE."""
