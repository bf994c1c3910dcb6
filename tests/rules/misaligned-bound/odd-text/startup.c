#include "board.h"

void Reset_Handler(void) {
    for (int *from = _sidata, *to = _sdata; to < _edata;) *to++ = *from++;
    halt(main());
}
