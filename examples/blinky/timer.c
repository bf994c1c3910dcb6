#include <assert.h>

#define SYST_CSR (*(volatile unsigned *)0xE000E010)
#define SYST_RVR (*(volatile unsigned *)0xE000E014)
#define LED (*(volatile unsigned *)0x40020014)

void Systick_Handler(void) { LED ^= 1; }

static void start_timer(void)
{
    assert(SYST_CSR == 0);
    SYST_RVR = 8000000;
    SYST_CSR = 7;
}

__attribute__((section(".hooks"))) void (*const timer_hook)(void) = start_timer;
