#include "board.h"

void Reset_Handler(void) {
    __libc_init_array();
    memset(_sbss, 0, _ebss - _sbss);
    halt(main());
}
