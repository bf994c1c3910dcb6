ENTRY(_start)
SECTIONS {
  .text 0x80000000 : { *(.text) *(.text.*) }
  .data : { __global_pointer$ = . + 0x400; *(.sdata*) }
}
