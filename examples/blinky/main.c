extern void (*const hooks_start[])(void), (*const hooks_end[])(void);

int main(void)
{
    for (void (*const *hook)(void) = hooks_start; hook < hooks_end; hook++) (*hook)();
    for (;;) __asm__ volatile("wfi");
}
