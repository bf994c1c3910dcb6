#define ticks (*(volatile int *)0x40000000)
void SysTick_Handler(void) { ticks++; }
