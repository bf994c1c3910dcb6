void erase(void);
void reset(void) { for (;;) erase(); }
