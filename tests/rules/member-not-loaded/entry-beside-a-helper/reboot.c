__attribute__((used, section("ids"))) static const int id = 7;
int reboot_reason(void) { return 2; }
