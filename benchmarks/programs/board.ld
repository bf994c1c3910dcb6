ENTRY(_start)
MEMORY {
  FLASH (rx) : ORIGIN = 0x08000000, LENGTH = 4M
  RAM (rw) : ORIGIN = 0x20000000, LENGTH = 512K
}
SECTIONS {
  .text : { *(.text .text.*) KEEP(*(.init)) KEEP(*(.fini)) *(.rodata .rodata.*) *(.ARM.extab*) } > FLASH
  .ARM.exidx : { __exidx_start = .; *(.ARM.exidx*) __exidx_end = .; } > FLASH
  .init_array : { __init_array_start = .; KEEP(*(SORT(.init_array*))) __init_array_end = .; } > FLASH
  .fini_array : { __fini_array_start = .; KEEP(*(.fini_array*)) __fini_array_end = .; } > FLASH
  .data : { *(.data .data.*) } > RAM AT > FLASH
  .bss : { __bss_start__ = .; *(.bss .bss.* COMMON) __bss_end__ = .; end = .; } > RAM
}
