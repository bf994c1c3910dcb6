#define ticks (*(volatile int *)0x40000000)
void Systick_Handler(void) { ticks++; }
