#include "board.h"

void Reset_Handler(void) {
    memcpy(_sdata, _sidata, (char *)_edata - (char *)_sdata);
    halt(main());
}
