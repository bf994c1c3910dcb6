SECTIONS {
  /DISCARD/ : { *(.note.*) }
  .text : { *(.text*) *(.notebook) }
}
