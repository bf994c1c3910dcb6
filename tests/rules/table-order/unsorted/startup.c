#include "board.h"

void Reset_Handler(void) {
    memset(_sbss, 0, _ebss - _sbss);
    __libc_init_array();
    halt(main());
}
