"""The addresses that a linked image's machine code refers to."""
