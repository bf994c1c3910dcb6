#include <stdlib.h>
__attribute__((constructor)) static void enrol(void) { setenv("PLUGIN", "1", 1); }
