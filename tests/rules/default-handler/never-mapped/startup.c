#include "board.h"

void Reset_Handler(void) {
    memcpy(_sdata, _sidata, (char *)_edata - (char *)_sdata);
    memset(_sbss, 0, _ebss - _sbss);
    halt(main());
}
