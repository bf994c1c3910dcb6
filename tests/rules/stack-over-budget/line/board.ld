ENTRY(reset)
MEMORY {
  FLASH (rx) : org = 0x8000000, len = 64K
  RAM (rw) : org = 0x20000000, len = 16K
}
SECTIONS {
  .text : { KEEP(*(.vectors)) *(.text*) } > FLASH
  .stack (NOLOAD) : { . += 1024; stack_top = .; } > RAM
}
