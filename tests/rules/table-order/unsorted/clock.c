int hertz;

__attribute__((constructor(101))) static void clock_start(void) { hertz = 8000; }
