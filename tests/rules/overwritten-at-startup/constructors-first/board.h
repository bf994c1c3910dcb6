#include <stddef.h>
extern int _estack[], _sidata[], _sdata[], _edata[];
extern char _sbss[], _ebss[];
void *memcpy(void *, const void *, size_t), *memset(void *, int, size_t), __libc_init_array(void), Reset_Handler(void);
int main(void);
void _init(void) {}

/* The emulator exits with 0 or 1. */
void halt(int failed) {
    register int call __asm__("r0") = 0x18, reason __asm__("r1") = failed ? 0x20023 : 0x20026;
    for (;;) __asm__ volatile("bkpt 0xab" : : "r"(call), "r"(reason));
}
static void fault(void) { halt(1); }
__attribute__((used, section(".isr_vector"))) void *const vectors[] = {_estack, Reset_Handler, fault, fault};
