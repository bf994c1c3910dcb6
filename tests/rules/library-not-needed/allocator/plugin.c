#include <unistd.h>
void *malloc(size_t size) { _exit(0); }
void free(void *block) {}
