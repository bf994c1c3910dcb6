extern "C" void SysTick_Handler()
{
    *(volatile int *)0x40000000 = 1;
}
