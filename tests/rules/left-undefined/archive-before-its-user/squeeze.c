int squeeze(void) { return 1; }
