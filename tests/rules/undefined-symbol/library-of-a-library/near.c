int deep(void);
int near(void) { return deep(); }
