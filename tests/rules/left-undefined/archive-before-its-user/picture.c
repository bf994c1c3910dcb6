int squeeze(void);
int picture(void) { return squeeze(); }
