#include <string.h>

extern char end;

int main(void) { return strdup("pooled") > &end; }
