ENTRY(Reset_Handler)
SECTIONS {
  .text 0 : { KEEP(*(.isr_vector)) *(.text*) }
  .bss 0x20000000 : { *(.bss*) }
}
