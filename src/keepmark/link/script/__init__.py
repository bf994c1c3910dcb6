"""GNU linker scripts and version scripts. Needs no numpy."""
