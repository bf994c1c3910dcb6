ENTRY(reset)
SECTIONS {
  .fast 0x100000 : { *flash.o(.text*) }
  .text 0x8000 : { *(.text*) }
}
