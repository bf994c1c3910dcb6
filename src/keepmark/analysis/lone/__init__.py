"""Reading a linked ELF image that has no record, as a link in which everything was kept."""
