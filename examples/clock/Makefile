CC = arm-none-eabi-gcc
CFLAGS = -mcpu=cortex-m4 -Os -g -Wall -ffunction-sections -fdata-sections -nostdlib

fw.elf: startup.o main.o board.ld
	$(CC) $(CFLAGS) $(filter %.o,$^) -T board.ld -Wl,--gc-sections -o $@
