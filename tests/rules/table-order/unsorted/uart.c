extern int hertz;
int divisor;

__attribute__((constructor(200))) static void uart_start(void) { divisor = hertz / 100; }

int main(void) { return divisor != 80; }
