"""ELF objects, shared libraries and images."""
