int attrs_count(void) { return 2; }
int old_size(void) { return 8; }
__asm__(".symver old_size, attrs_size@ATTRS_1");
