ENTRY(Reset_Handler)
MEMORY
{
  FLASH (rx) : ORIGIN = 0x08000000, LENGTH = 64K
  RAM (rwx) : ORIGIN = 0x20000000, LENGTH = 16K
}
_estack = ORIGIN(RAM) + LENGTH(RAM);

SECTIONS
{
  .vectors : { KEEP(*(.vectors)) } > FLASH
  .text : { *(.text .text.*) *(.rodata .rodata.*) } > FLASH

  _sidata = LOADADDR(.data);
  .data : ALIGN(4) { _sdata = .; *(.data .data.*) _edata = .; } > RAM AT > FLASH
  .bss (NOLOAD) : ALIGN(4) { _sbss = .; *(.bss) *(COMMON) _ebss = .; } > RAM
}
