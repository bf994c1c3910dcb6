__attribute__((noinline)) void erase(void) { *(volatile int *)0x40000000 = 1; }
