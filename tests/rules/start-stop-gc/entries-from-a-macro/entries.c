#include "id.h"
ID(first, 1);
ID(second, 2);
