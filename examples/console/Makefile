CC = arm-none-eabi-gcc
CFLAGS = -mcpu=cortex-m4 -Os -g -Wall -nostartfiles --specs=nano.specs

fw.elf: main.c board.ld
	$(CC) $(CFLAGS) main.c -T board.ld -Wl,--gc-sections -o $@
