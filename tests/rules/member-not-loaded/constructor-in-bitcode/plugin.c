void enrol(void);

__attribute__((constructor)) void start(void) { enrol(); }
