inline float scale(float x) { return x * 3; }
