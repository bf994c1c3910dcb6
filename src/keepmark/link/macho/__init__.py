"""Mach-O links, by ld64.lld or Apple's linker."""
