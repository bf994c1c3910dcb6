"""Adding code to a function, with types checked, and debug locations, phis and attributes kept right."""
