#include "board.h"

void Reset_Handler(void) {
    memcpy(_sdata, _sidata, _edata - _sdata);  /* counts words, not bytes */
    halt(main());
}
