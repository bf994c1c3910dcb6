ENTRY(reset)
SECTIONS {
  .text 0x8000 : {
    *(.text*)
    ops_start = .; *(.cpu_ops) ops_end = .;
  }
}
ASSERT(ops_end > ops_start, "no processor is supported")
