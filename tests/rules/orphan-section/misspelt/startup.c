extern int first[], last[], stored[];
void erase(void);
void reset(void)
{
    for (volatile int *to = first, *from = stored; to < last;) *to++ = *from++;
    for (;;) erase();
}
__attribute__((used, section(".vectors"))) void (*const vectors[])(void) = {(void *)0x20001000, reset};
