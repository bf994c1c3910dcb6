#include "scale.h"
int main(int count, char **) { return scale(count) != 3; }
