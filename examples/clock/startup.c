extern char _estack[], _sidata[], _sdata[], _edata[], _sbss[], _ebss[];
void clock_init(void), SysTick_Handler(void);
int main(void);

void Reset_Handler(void)
{
    clock_init();
    for (volatile char *from = _sidata, *to = _sdata; to < _edata;) *to++ = *from++;
    for (volatile char *to = _sbss; to < _ebss;) *to++ = 0;
    main();
}

void Default_Handler(void) { for (;;) { } }

__attribute__((used, section(".vectors")))
void (*const vector_table[16])(void) = {
    (void (*)(void))_estack, Reset_Handler, Default_Handler, Default_Handler, [15] = SysTick_Handler,
};
