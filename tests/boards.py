"""A small Cortex-M program whose script and startup code a test varies."""

import re

import keepmark
from elf_links import ARM, SPLIT

SCRIPT = """
    ENTRY(reset)
    MEMORY {
      FLASH (rx) : org = 0x8000000, len = 64K
      RAM (rwx) : org = 0x20000000, len = 16K
      TCM : org = 0x10000000, len = 4K
    }
    _estack = ORIGIN(RAM) + LENGTH(RAM);
    SECTIONS {
      .vectors : { KEEP(*(.isr_vector)) } > FLASH
      .text : { *(.text* .rodata*) . = ALIGN(4); _etext = .; } > FLASH
      /* flash */
      _sidata = LOADADDR(.data);
      .data : ALIGN(4) { _sdata = .; *(.data*) . = ALIGN(4); _edata = .; } > RAM AT > FLASH
      .bss : ALIGN(4) { _sbss = .; *(.bss*) *(COMMON) . = ALIGN(4); _ebss = .; } > RAM
      /* ram */
      .heap (NOLOAD) : { end = .; . += 64; } > RAM
    }
"""
STARTUP = """
    #define COPY(from, start, stop) { extern int from[], start[], stop[]; \\
        for (volatile int *f = from, *t = start; t < stop;) *t++ = *f++; }
    #define CLEAR(start, stop) { extern int start[], stop[]; \\
        for (volatile int *t = start; t < stop;) *t++ = 0; }
    #define CALL(start, stop) { extern void (*start[])(void), (*stop[])(void); \\
        for (void (**f)(void) = start; f < stop;) (*f++)(); }
    #define IN(name) __attribute__((section(name), noinline))
    int main(void);
    void reset(void) {
        COPY(_sidata, _sdata, _edata)
        CLEAR(_sbss, _ebss)
        /* start */
        *(volatile int *)0x40000000 = main();
        for (;;) {}
    }
    extern char _estack[];
    __attribute__((used, section(".isr_vector"))) void *const vectors[] = {_estack, reset /* vectors */};
    volatile int seed = 3, count;
    /* definitions */
    __attribute__((noinline)) int main(void) { return seed + count /* uses */; }
"""
PLACEMENT = (
    *("orphan-section", "not-copied", "not-zeroed", "never-read", "leaves-region", "incomplete"),
    *("overwritten-at-startup", "misaligned-bound", "table-order", "stored-in-ram", "bad-vector-table"),
    *("default-handler", "cannot-start"),
)
LLD = "clang-22 --target=thumbv7em-none-eabi -fuse-ld=lld -Wno-ignored-attributes"


class Board:
    """`changes` are pairs of old and new text, for whichever of the two files holds the old."""

    def __init__(self, project, *changes, driver=ARM, options="-nostdlib -Wl,--gc-sections", **slots):
        self.project, self._command = project, f"{driver} -w -Os {SPLIT} fw.c -T board.ld {options} -o app"
        self._files = {"board.ld": SCRIPT, "fw.c": STARTUP}
        self.change(*(part for slot, text in slots.items() for part in (f"/* {slot} */", text)), *changes)

    def change(self, *changes):
        for old, new in zip(changes[::2], changes[1::2], strict=True):
            (name,) = (name for name, text in self._files.items() if old in text)
            kept = f" {old}" * old.startswith("/*")
            self._files[name] = self._files[name].replace(old, new + kept)
        self.findings = [each for each in self._build_and_check() if each["code"] in PLACEMENT]
        return self

    def _texts(self):
        return self._files

    def _build_and_check(self):
        return self.project.write(self._texts()).build(self._command).json("check app")["findings"]

    @property
    def verdicts(self):
        return {(each["severity"], each["code"], each["name"]) for each in self.findings}

    def finding(self, code):
        return next(each for each in self.findings if each["code"] == code)

    def add_rule(self, code):
        """Do as the fix says: add its rule just before its symbol."""
        rule, symbol = re.search(r"`(.*?)`.* just before `(\w+)`", self.finding(code)["fix"]).groups()
        return self.change(f"{symbol} = .;", f"{rule} . = ALIGN(4); {symbol} = .;")


class LoneBoard(Board):
    """The same program with no record, checked in this process, which is several times quicker."""

    def _build_and_check(self):
        self.project.write(self._texts()).run(self._command)
        self.image = keepmark.open(self.project.path / "app")
        return [each._asdict() for each in self.image.check(image_only=True).findings]
