import pytest

from elf_links import ARM, SPLIT, findings_of

GCC = f"{ARM} -Os {SPLIT} -nostdlib -Wl,--gc-sections"
CLANG = f"clang-22 --target=thumbv7m-none-eabi -Os {SPLIT} -nostdlib -fuse-ld=lld -Wl,--gc-sections"
FILES = {
    "main.c": "void erase(int); void _start(void) { for (int i = 0;; i++) erase(i); }",
    "ops.c": "volatile int page; INLINING void erase(int n) { page = n; }",
}
BY_NAME = ".ram : { *ops.o(.text*) } >RAM\n .text : { *(.text*) } >FLASH"
BY_EXCLUSION = ".text : { *(EXCLUDE_FILE(*ops.o) .text*) } >FLASH\n .ram : { *(.text*) } >RAM"


def defeated(project, compiler, statements, lto, ops_lto, inlining="noinline", files=FILES):
    memory = "MEMORY { FLASH : ORIGIN = 0, LENGTH = 4K  RAM : ORIGIN = 0x20000, LENGTH = 4K }"
    project.write(
        files | {"s.ld": f"{memory} ENTRY(_start) SECTIONS {{\n{statements} .bss : {{ *(.bss*) }} >RAM }}"}
    )
    project.build(
        f"{compiler} {lto} -c main.c",
        f"{compiler} {ops_lto} '-DINLINING=__attribute__(({inlining}))' -c ops.c",
        f"{compiler} {lto} -T s.ld main.o ops.o -o app",
    )
    return findings_of(project, "pattern-defeated")


@pytest.mark.parametrize(("compiler", "statements", "line"), [(GCC, BY_EXCLUSION, 3), (CLANG, BY_NAME, 2)])
def test_code_stays_in_flash_until_its_file_leaves_lto(project, compiler, statements, line):
    [found] = defeated(project, compiler, statements, "-flto", "-flto")
    assert (found["name"], found["file"], found["line"], found["severity"]) == (
        "ops.o",
        "s.ld",
        line,
        "error",
    )
    assert "`erase` lies in .text (FLASH)" in found["message"]
    assert defeated(project, compiler, statements, "-flto", "-fno-lto") == []


def test_code_that_was_inlined_into_another_region(project):
    [found] = defeated(project, GCC, BY_NAME, "-flto", "-flto", inlining="")
    assert "`erase` was inlined into code in .text" in found["message"]


def test_a_rule_that_changes_only_the_order_or_finds_nothing_is_no_finding(project):
    statements = ".none : { *ops.o(.rodata*) } >RAM .text : { *ops.o(.text*) *(.text*) } >FLASH"
    assert defeated(project, GCC, statements, "-flto", "-flto") == []


def test_a_keep_by_file(project):
    files = FILES | {"ops.c": FILES["ops.c"] + "__attribute__((used)) const int stamp = 7;"}
    statements = ".text : { *(.text*) KEEP(*ops.o(.rodata*)) *(.rodata*) } >FLASH"
    [found] = defeated(project, GCC, statements, "-flto", "-flto", files=files)
    assert "`stamp` was collected" in found["message"]
