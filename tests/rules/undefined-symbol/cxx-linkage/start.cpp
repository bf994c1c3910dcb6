void on_start() {}
