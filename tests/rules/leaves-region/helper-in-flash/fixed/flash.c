#define STATUS ((volatile int *)0x40000000)
#define IN_RAM __attribute__((section(".ramfunc")))
IN_RAM void wait_ready(void) { while (*STATUS); }
IN_RAM void erase(void) { *STATUS = 1; wait_ready(); }
