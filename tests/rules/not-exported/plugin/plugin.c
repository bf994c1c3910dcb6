void host_log(void);
void start(void) { host_log(); }
