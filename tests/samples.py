"""Small programs that several tests weigh."""

SPLIT = "-ffunction-sections -fdata-sections"
LINKERS = {
    "bfd": "-fuse-ld=bfd",
    "gold": "-fuse-ld=gold",
    "lld": "-fuse-ld=lld",
    "mold": "-fuse-ld=mold",
}

FIRMWARE = {
    "board.ld": """
        ENTRY(Reset_Handler)
        flash_size = 256K;
        MEMORY {
          FLASH (rx) : ORIGIN = 0x08000000, LENGTH = flash_size
          RAM (rwx) : ORIGIN = 0x20000000, LENGTH = 64K
        }
        stack_top = ORIGIN(RAM) + LENGTH(RAM);
        SECTIONS {
          .vectors : { KEEP(*(.vectors)) } > FLASH
          .text : { *(.text .text.*) *(.rodata .rodata.*) } > FLASH
          .ARM.exidx : { *(.ARM.exidx*) } > FLASH
          .data : { _sdata = .; *(.data .data.*) *(.ramfunc) _edata = .; } > RAM AT > FLASH
          _sidata = LOADADDR(.data);
          .bss (NOLOAD) : { _sbss = .; *(.bss .bss.*) *(COMMON) _ebss = .; } > RAM
          end = .;
        }
    """,
    "startup.c": """
        extern char stack_top[], _sidata[], _sdata[], _edata[], _sbss[], _ebss[];
        int main(void);
        void Reset_Handler(void) {
            for (volatile char *from = _sidata, *to = _sdata; to < _edata;) *to++ = *from++;
            for (volatile char *to = _sbss; to < _ebss;) *to++ = 0;
            main();
            for (;;) { }
        }
        void Default_Handler(void) { for (;;) __asm__ volatile("bkpt 1"); }
        __attribute__((used, section(".vectors")))
        void (*const vector_table[])(void) = { (void (*)(void))stack_top, Reset_Handler, Default_Handler };
    """,
    "main.c": """
        void ring_push(int);
        __attribute__((noinline, section(".ramfunc"))) int sample(void) { return *(volatile int *)0x4000; }
        int main(void) { for (;;) ring_push(sample()); }
    """,
    "ring.c": """
        #include <assert.h>
        volatile int ring_slot;
        void ring_push(int v) { assert(v >= 0); ring_slot = v; }
        __attribute__((used)) const char debug_banner[] = "ring 1.0";
    """,
}


def firmware_commands(image, options=""):
    driver = f"arm-none-eabi-gcc -mcpu=cortex-m4 -mthumb -Os --specs=nano.specs {options}"
    return (
        f"{driver} {SPLIT} -c startup.c main.c ring.c",
        f"{driver} startup.o main.o ring.o -nostartfiles --specs=nosys.specs -T board.ld "
        f"-Wl,--gc-sections -o {image}",
    )


# Markup for HTML, DOT, Markdown, a spreadsheet and a terminal
ODD_NAME = '=1+1,"</script><img src=x onerror=alert(1)>`|`*b*\\N&amp;\x1b[31m'
ODD_SHOWN = ODD_NAME.replace("\x1b", "\\x1b")
ODD_FILE = "<b>odd &lt;[a](b).c"
ODD_LABEL = "".join(f"\\{byte:03o}" for byte in ODD_NAME.encode())
ODD_PROJECT = {
    "plain.c": "int main(void) { return 0; }",
    ODD_FILE: f"""
        __attribute__((noinline)) int odd(int) __asm__("{ODD_LABEL}");
        volatile char big[4000] = {{1}};
        int odd(int at) {{ return big[at]; }}
        __attribute__((used)) int spare = 1;
        int main(int count, char **words) {{ return odd(count); }}
    """,
}


def row_named(sizes, name):
    (row,) = (row for row in sizes["rows"] if row["name"] == name)
    return row
