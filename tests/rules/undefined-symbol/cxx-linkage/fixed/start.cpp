extern "C" void on_start() {}
