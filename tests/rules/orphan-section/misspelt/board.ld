ENTRY(reset)
MEMORY { FLASH (rx) : ORIGIN = 0, LENGTH = 64K  RAM (rwx) : ORIGIN = 0x20000000, LENGTH = 4K }
SECTIONS {
  .text : { KEEP(*(.vectors)) *(.text*) . = ALIGN(4); } > FLASH
  .data : { first = .; *(.ramfunc) *(.data*) . = ALIGN(4); last = .; } > RAM AT > FLASH
  stored = LOADADDR(.data);
}
