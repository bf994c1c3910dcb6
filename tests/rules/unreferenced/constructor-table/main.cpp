volatile int hertz;

struct Clock {
    Clock() { hertz = 8000; }
} clock;

extern "C" int main() { return hertz != 8000; }
