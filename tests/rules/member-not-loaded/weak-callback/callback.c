int on_edge(void) { return 0; }
