#include "scale.h"
float fast(float x) { return scale(x); }
