volatile int port = 1;
int sensor_read(void) { return port; }
