void Reset_Handler(void) { for (;;); }
void Default_Handler(void) { for (;;) __asm__("nop"); }
void SysTick_Handler(void) __attribute__((weak, alias("Default_Handler")));
__attribute__((used, section(".isr_vector")))
void (*const vectors[])(void) = {(void *)0x20001000, Reset_Handler, SysTick_Handler};
