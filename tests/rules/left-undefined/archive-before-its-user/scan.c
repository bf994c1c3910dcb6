int picture(void);
int scan(void) { return picture(); }
