ENTRY(reset)
SECTIONS {
  .text 0 : { *(.vectors) *(.text*) }
}
