#include <stddef.h>

static _Alignas(16) char pool[4096];
static size_t used;

void *malloc(size_t size)
{
    used += (size + 15) & -16;
    return pool + sizeof pool - used;
}

void free(void *block) {}
