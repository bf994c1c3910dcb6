void codec_open(void) {}
void codec_close(void) {}
