#include "board.h"
#define main() halt(main())

static void set_up_memory(void) { memset(_sbss, 0, _ebss - _sbss); }

void Reset_Handler(void) { set_up_memory(); __libc_init_array(); main(); }
