double scale(double x, double y) { return y; }
