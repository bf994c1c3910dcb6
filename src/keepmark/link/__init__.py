"""Tables, options and scripts to a graph, by each linker's rules."""
