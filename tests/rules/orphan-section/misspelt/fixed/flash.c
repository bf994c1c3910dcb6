#define CONTROL ((volatile int *)0x40000000)
__attribute__((section(".ramfunc"))) void erase(void) { *CONTROL = 1; }
