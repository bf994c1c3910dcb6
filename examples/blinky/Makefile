CC = arm-none-eabi-gcc
CFLAGS = -mcpu=cortex-m4 -mthumb -Os -g -Wall -ffunction-sections -fdata-sections --specs=nano.specs

fw.elf: startup.o main.o timer.o board.ld
	$(CC) $(CFLAGS) $(filter %.o,$^) -nostartfiles --specs=nosys.specs -T board.ld -Wl,--gc-sections,--no-warn-execstack -o $@
