#include "test.h"
static int tests;
Test::Test(void (*)()) { tests++; }
int main() { return tests != 1; }
