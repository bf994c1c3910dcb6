"""The CPU time of running a firmware from reset, beside that of QEMU booting the same image.

Needs gcc-arm-none-eabi, libnewlib-arm-none-eabi and qemu-system-arm. More images may be named.
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

SCRIPT = """
ENTRY(reset)
MEMORY { FLASH (rx) : ORIGIN = 0, LENGTH = 1M  RAM (rwx) : ORIGIN = 0x20000000, LENGTH = 1M }
SECTIONS {
  .text : { KEEP(*(.vectors)) *(.text* .rodata*) } > FLASH
  .ARM.exidx : { *(.ARM.exidx*) } > FLASH
  .data : ALIGN(4) { _sdata = .; *(.data*) . = ALIGN(4); _edata = .; } > RAM AT > FLASH
  _sidata = LOADADDR(.data);
  .bss : { _sbss = .; *(.bss*) *(COMMON) . = ALIGN(4); _ebss = .; end = .; } > RAM
}
"""
SOURCE = """
#include <stdio.h>
extern char _sidata[], _sdata[], _edata[], _sbss[], _ebss[];
char pool[POOL];
void reset(void) {
    for (volatile char *from = _sidata, *to = _sdata; to < _edata;) *to++ = *from++;
    for (volatile char *to = _sbss; to < _ebss;) *to++ = 0;
    for (int i = 0; i < 20; i++) snprintf(pool, 64, "%d %s %x", i * 977, "ready", i);
    register int call __asm__("r0") = 0x18, reason __asm__("r1") = 0x20026;
    for (;;) __asm__ volatile("bkpt 0xab" : : "r"(call), "r"(reason));
}
__attribute__((section(".vectors"))) void *const vectors[] = {(void *)0x20100000, reset};
"""
RUN = (
    "import sys; from keepmark.machine.run import run_from_reset; from keepmark.machine.firmware "
    "import Firmware;"
    "from keepmark.objects.contents import open_contents; "
    "run_from_reset(Firmware(open_contents(sys.argv[1])))"
)
QEMU = "qemu-system-arm -M mps2-an385 -display none -nic none -serial none -semihosting -kernel"


def cpu_seconds(command):
    """The median of five runs."""
    times = []
    for _ in range(5):
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run(command, check=True, capture_output=True)
        times.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)
    return statistics.median(times)


def main():
    for path in sys.argv[1:]:
        print(f"{path}: {cpu_seconds([sys.executable, '-c', RUN, path]):.2f} s")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        Path("fw.c").write_text(SOURCE)
        Path("fw.ld").write_text(SCRIPT)
        for size in (1, 512):
            options = f"-mcpu=cortex-m3 -Os -DPOOL={size << 10} -nostartfiles --specs=nosys.specs -T fw.ld"
            subprocess.run(f"arm-none-eabi-gcc {options} fw.c -o fw".split(), check=True, capture_output=True)
            ours, peer = cpu_seconds([sys.executable, "-c", RUN, "fw"]), cpu_seconds([*QEMU.split(), "fw"])
            print(
                f"clearing {size} KiB by bytes, then snprintf: {ours:.2f} s, {ours / peer:.1f} times QEMU's"
            )


if __name__ == "__main__":
    main()
