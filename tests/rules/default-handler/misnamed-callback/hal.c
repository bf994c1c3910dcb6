__attribute__((weak)) int uart_RxCpltCallback(void) { return 1; }
int uart_service(void) { return uart_RxCpltCallback(); }
