int __wrap_sensor_read(void) { return 0; }
