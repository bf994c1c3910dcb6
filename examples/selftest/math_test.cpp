#include "test.h"

TEST(adds) { return 2 + 2 == 4; }
