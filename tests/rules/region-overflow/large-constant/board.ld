MEMORY { FLASH : ORIGIN = 0, LENGTH = 4K }
SECTIONS { .text : { *(.text* .rodata*) } > FLASH }
