#include <dlfcn.h>
void host_log(void) {}
int main(void) { return !dlopen("./plugin.so", RTLD_NOW); }
