"""Startup code that never gets to `main`."""

import pytest

import keepmark
from boards import LLD, Board, LoneBoard
from elf_links import ARM

COPY, CLEAR = "COPY(_sidata, _sdata, _edata)", "CLEAR(_sbss, _ebss)"
ERROR = {("error", "cannot-start", "reset")}
UNALIGNED = ("*(COMMON) . = ALIGN(4);", "*(COMMON) . += 1;", "t < stop;) *t++ = 0", "t != stop;) *t++ = 0")
FAR = ("_ebss = .; } > RAM", "} > RAM .far 0x24000000 (NOLOAD) : { . += 4; _ebss = .; }")
IN_FLASH = (".data : ALIGN(4) { _sdata = .;", "_sdata = .; .data : ALIGN(4) {")
FAULTS = {
    "an end that is stepped over": (UNALIGNED, "never meets the end"),
    "a copy that steps over its end": (
        ("_edata = .;", "_edata = . - 1;", "t < stop;) *t++ = *f++", "t != stop;) *t++ = *f++"),
        "never meets the end",
    ),
    "a negative size": (
        (CLEAR, "extern char _sbss[], _ebss[]; __builtin_memset(_sbss, 0, _sbss - _ebss);"),
        "never meets the end",
    ),
    "an end in another memory": (FAR, "runs off the end of its memory"),
    "a start in flash": (IN_FLASH, "starts in flash"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_loop_that_the_chip_cannot_finish(project, name):
    changes, words = FAULTS[name]
    board = LoneBoard(project, *changes, options="-nostartfiles")
    assert board.verdicts == ERROR
    assert words in board.finding("cannot-start")["message"]


@pytest.mark.parametrize("driver", [f"{ARM} -mcpu=cortex-m0", LLD])
def test_other_compilers_loops(project, driver):
    assert LoneBoard(project, *UNALIGNED, driver=driver).verdicts == ERROR


def test_a_start_in_flash_is_moved_into_its_section(project):
    fix = Board(project, *IN_FLASH).finding("cannot-start")["fix"]
    assert "Set `_sdata` (board.ld:13) inside the braces of `.data`" in fix


def test_a_clearing_may_pass_the_declared_ram_only_to_a_round_address(project):
    board = Board(
        project, "_ebss = .;", "_ebss = ABSOLUTE(0x20004010);", "ORIGIN(RAM) + LENGTH(RAM)", "0x10001000"
    )
    assert board.verdicts == ERROR
    assert "off the end of RAM at 0x20004000" in board.finding("cannot-start")["message"]
    assert not board.change("0x20004010", "0x20008000").findings


def test_zeros_in_flash(project):
    changes = ("_ebss = .; } > RAM", "_ebss = .; } > FLASH")
    assert Board(project, *changes).verdicts >= ERROR


HANG = "extern volatile int count; while (count == 0) count = 0;"
VAST = "for (volatile int *p = (int *)0x60000000; p < (int *)0x70000000;) *p++ = 0;"


@pytest.mark.parametrize("stop", [HANG, VAST])
def test_a_run_that_stops_before_main_says_so(project, stop):
    board = LoneBoard(project, start=stop)
    assert {each[:2] for each in board.verdicts} == {("note", "incomplete")}
    assert "whether `main` is ever reached" in board.finding("incomplete")["message"]


OTHERS = {
    "riscv32-none-elf": "la t0, top; mv sp, t0; call reset",
    "aarch64-none-elf": "ldr x0, =top; mov sp, x0; bl reset",
    "armv7a-none-eabi": "ldr sp, =top; bl reset",
}
SCRIPT = """
    MEMORY { ROM (rx) : org = 0x10000000, len = 64K RAM (rw) : org = 0x40000000, len = 64K }
    SECTIONS {
      .text : { *(.text* .rodata*) } > ROM
      .data : ALIGN(4) { to = .; *(.data* .sdata*) stop = .; } > RAM AT > ROM
      .bss : { low = .; *(.bss* .sbss*) high = .; } > RAM
      from = LOADADDR(.data); top = 0x40010000;
    }
"""
SOURCE = """
    extern volatile int from[], to[], stop[], low[], high[];
    volatile int seed = 3, a, b, c, d;
    __attribute__((noinline)) int main(void) { volatile int kept = seed; return kept + a + b + c + d; }
    void reset(void) {
        for (volatile int *f = from, *t = to; t != stop;) *t++ = *f++;
        for (volatile int *t = low; t != high;) *t++ = 0;
        for (;;) a = main();
    }
"""


def findings_on(project, target, *change, first=""):
    start = f'__asm__(".text; .global _start; .type _start, %function; _start: {first} {OTHERS[target]}");'
    project.write({"a.c": start + SOURCE, "a.ld": SCRIPT.replace(*change)})
    project.run(f"clang-22 --target={target} -fuse-ld=lld -Os -nostdlib a.c -T a.ld -o app")
    found = keepmark.open(project.path / "app").check(image_only=True).findings
    return [(each.severity, each.code, each.message) for each in found]


@pytest.mark.parametrize("target", OTHERS)
def test_an_endless_clearing_on_other_architectures(project, target):
    assert findings_on(project, target, "", "") == []
    ((severity, code, message),) = findings_on(project, target, "high = .", "high = . + 1")
    assert (severity, code) == ("error", "cannot-start") and "never meets the end" in message


@pytest.mark.parametrize(
    ("top", "severity", "words"), [("0x10000010", "error", "in flash"), ("0x40000010", "note", "over `")]
)
def test_a_stack_that_code_sets_in_the_wrong_place(project, top, severity, words):
    found = findings_on(project, "riscv32-none-elf", "0x40010000", top)
    assert any(each[:2] == (severity, "cannot-start") and words in each[2] for each in found)


def test_the_run_goes_on_past_a_call_to_the_debugger(project):
    call = ".option norvc; li a0, 0x15; slli x0, x0, 31; ebreak; srai x0, x0, 7;"
    assert findings_on(project, "riscv32-none-elf", "", "", first=call) == []


def test_a_clearing_that_starts_in_flash_is_moved_into_the_zeros(project):
    board = Board(project, "_sbss = .;", "", "/* flash */", "_sbss = .;")
    assert "inside the braces of `.bss`" in board.finding("cannot-start")["fix"]


def test_a_copy_the_wrong_way_round(project):
    board = Board(project, COPY, "COPY(_sdata, _sidata, _edata)")
    assert "swapped" in board.finding("cannot-start")["fix"]


def test_zeros_in_flash_with_only_the_script(project):
    LoneBoard(project, "_ebss = .; } > RAM", "_ebss = .; } > FLASH")
    found = project.json("check app --image-only --script board.ld")["findings"]
    assert ("error", "cannot-start") in {(each["severity"], each["code"]) for each in found}


HARD_FLOAT = f"{ARM} -mcpu=cortex-m4 -mfloat-abi=hard -mfpu=fpv4-sp-d16"
FLOATS = {"definitions": "volatile float f = 2;", "uses": "+ f * f", "driver": HARD_FLOAT}
CPACR = "*(volatile int *)0xE000ED88"


def test_an_fpu_that_is_left_off(project):
    board = LoneBoard(project, **FLOATS)
    assert board.verdicts == {("error", "cannot-start", "main")}
    assert board.change("0x8000000", "0x8004000").verdicts == {("note", "cannot-start", "main")}
    assert not board.change("/* start */", f"{CPACR} |= 15 << 20;").findings


def test_an_fpu_that_is_used_only_if_it_is_on(project):
    assert not LoneBoard(project, **FLOATS | {"uses": f"+ ({CPACR} ? (int)(f * f) : 0)"}).findings


@pytest.mark.parametrize("gc", ["-Wl,--gc-sections", ""])
def test_a_main_that_nothing_calls(project, gc):
    project.write({"main.c": "extern volatile int seed; int main(void) { return seed; }"})
    call = "*(volatile int *)0x40000000 = main();"
    renamed = "noinline)) int main(void)", "noinline)) int other(void)"
    board = Board(project, *renamed, call, "(void)0;", options=f"main.c -nostdlib {gc}")
    assert board.verdicts == ERROR
    assert not board.change("(void)0;", call).findings


def test_a_main_that_is_inlined(project):
    inlined = "void reset(void) {", "__attribute__((flatten)) void reset(void) {"
    assert not Board(project, "__attribute__((noinline)) int main", "int main", *inlined).findings


@pytest.mark.parametrize("bits", ["15 << 10", "15 << 22"])
def test_the_wrong_bits_leave_the_fpu_off(project, bits):
    board = LoneBoard(project, **FLOATS, start=f"{CPACR} |= {bits};")
    assert board.verdicts == {("error", "cannot-start", "main")}


def test_a_library_of_arm_code_on_a_cortex_m(project):
    project.write({"lib.c": "int twice(int x) { return 2 * x; }"}).run("arm-none-eabi-gcc -marm -c lib.c")
    board = LoneBoard(project, start="int twice(int); twice(2);", options="-nostdlib lib.o")
    assert board.verdicts == {("error", "cannot-start", "twice")}


def test_a_call_through_a_pointer_without_the_thumb_bit(project):
    call = "void (*volatile even)(void) = (void *)((int)main - 1); even();"
    assert LoneBoard(project, start=call).verdicts == {("error", "cannot-start", "main")}


def test_a_stack_in_the_unused_part_of_rom(project):
    findings_on(project, "armv7a-none-eabi", "0x40010000", "0x10010000")
    project.build("clang-22 --target=armv7a-none-eabi -fuse-ld=lld -Os -nostdlib a.c -T a.ld -o app")
    (finding,) = project.json("check app")["findings"]
    assert finding["severity"] == "note" and "in ROM, which the script does not make" in finding["message"]


def test_each_mode_needs_its_own_stack(project):
    first = "ldr sp, =top; cps #0x1f; bl reset;"
    ((severity, _, message),) = findings_on(project, "armv7a-none-eabi", "", "", first=first)
    assert severity == "note" and "a stack that nothing has set up" in message
    assert findings_on(project, "armv7a-none-eabi", "", "", first="cps #0x1f;") == []


def test_startup_code_in_a_section_that_is_not_allocated(project):
    start = ".section .boot\n.global _start\n_start: ldr sp, =top\nbl reset\n"
    project.write({"a.c": SOURCE, "a.ld": SCRIPT.replace("0x10000000", "0") + "ENTRY(_start)", "s.S": start})
    project.run("arm-none-eabi-gcc -mcpu=cortex-r5 -nostdlib s.S a.c -T a.ld -o app")
    (finding,) = keepmark.open(project.path / "app").check(image_only=True).findings
    assert finding.code == "cannot-start" and "`.boot` is not allocated" in finding.message


def test_an_avr_link_without_the_chip(project):
    project.write({"a.c": "volatile int v = 5, c; int main(void) { for (;;) c += v; }"})
    project.run("avr-gcc -Os -mmcu=atmega328p -ffunction-sections -c a.c")
    project.run("avr-gcc -Wl,--gc-sections a.o -o app")
    (finding,) = keepmark.open(project.path / "app").check(image_only=True).findings
    assert (finding.severity, finding.code) == ("error", "cannot-start") and "-mmcu" in finding.fix


def test_data_that_is_copied_onto_itself_with_no_vector_table(project):
    project.write(
        {
            "a.c": SOURCE.replace("seed = 3", "seed = 3, more[4] = {1}"),
            "a.ld": SCRIPT.replace(" AT > ROM", ""),
        }
    )
    project.build("arm-none-eabi-gcc -mcpu=cortex-r5 -nostdlib -e reset a.c -T a.ld -o app")
    found = project.json("check app")["findings"]
    assert [(each["severity"], each["code"]) for each in found] == [("error", "stored-in-ram")]
    copy, clearing = project.json("startup app")["actions"]
    assert (copy["name"], copy["source"], clearing["name"]) == (".data", copy["address"], ".bss")


@pytest.mark.parametrize("target", OTHERS)
def test_a_missing_at_with_no_script(project, target):
    ((severity, code, message),) = findings_on(project, target, " AT > ROM", "")
    assert (severity, code) == ("note", "stored-in-ram") and "onto itself" in message


@pytest.mark.parametrize("target", OTHERS)
@pytest.mark.parametrize("memory", ["RAM", "ROM"])
def test_a_copy_from_where_nothing_is_stored_with_no_script(project, target, memory):
    script = SCRIPT.replace(" AT > ROM", "").replace("> RAM", f"> {memory}").replace("ALIGN(4)", "ALIGN(256)")
    script = script.replace("LOADADDR(.data)", "ALIGN(ADDR(.text) + SIZEOF(.text), 4)")
    more = ".pushsection .data; .type more, %object; more: .word 1; .size more, 4; .popsection;"
    found = findings_on(project, target, SCRIPT, script, first=more)
    assert [each[:2] for each in found] == [("error", "stored-in-ram")]
    copy = keepmark.open(project.path / "app").startup().actions[0]
    assert (copy.kind, copy.name, copy.size) == ("copy", ".data", 8)


@pytest.mark.parametrize(
    ("target", "origin", "severity"),
    [*((each, "0x10000000", "note") for each in OTHERS), ("armv7a-none-eabi", "0", "error")],
)
def test_an_entry_point_that_is_not_first_in_rom(project, target, origin, severity):
    start = f".text; .global _start; .type _start, %function; _start: {OTHERS[target]}"
    script = SCRIPT.replace("0x10000000", origin)
    project.write({"start.s": start.replace("; ", "\n") + "\n", "a.c": SOURCE, "a.ld": script})
    found = {}
    for order in ("start.s a.c", "a.c start.s"):
        project.run(f"clang-22 --target={target} -fuse-ld=lld -Os -nostdlib {order} -T a.ld -o app")
        findings = keepmark.open(project.path / "app").check(image_only=True).findings
        found[order] = [(each.severity, each.code, "`main` comes first" in each.message) for each in findings]
    assert found == {"start.s a.c": [], "a.c start.s": [(severity, "cannot-start", True)]}


BY_HAND = """
    __attribute__((naked)) void boot(void) { __asm__(
        "ldr r4, =_sidata; ldr r5, =_sdata; ldr r6, =_edata; 1: ldr r7, [r4], #4; str r7, [r5]; adds r5, #4;"
        "cmp r5, r6; bcc 1b; b reset"); }
    int main(void);
"""


@pytest.mark.parametrize(
    ("dropped", "words"),
    [
        ("ldr r4, =_sidata;", "what it stores depends on `r4`"),
        ("ldr r5, =_sdata;", "its range depends on `r5`"),
        ("ldr r6, =_edata;", "its range depends on `r6`"),
        ("adds r5, #4;", "stores to one address for ever"),
    ],
)
def test_a_copy_that_lacks_an_instruction(project, dropped, words):
    changes = ("int main(void);", BY_HAND, COPY, "", "{_estack, reset", "{_estack, boot, boot, boot")
    board = LoneBoard(project, *changes, definitions="volatile int more[8] = {1, 2};", uses="+ more[1]")
    assert not board.findings
    finding = board.change(dropped, "").finding("cannot-start")
    assert finding["severity"] == "error" and words in finding["message"]


def test_any_value_will_do_to_prepare_ram_for_ecc(project):
    loop = "ldr r0, =_sdata; ldr r1, =_ebss; 1: stmia r0!, {r8}; cmp r0, r1; bcc 1b"
    fill = f'__asm__ volatile("{loop}" ::: "r0", "r1");'
    assert not LoneBoard(project, COPY, fill + COPY).findings


def test_a_clearing_that_does_not_advance(project):
    board = LoneBoard(
        project,
        "*t++ = 0;",
        '*t = 0, ({ __asm__ volatile("" : "+r"(t)); });',
        definitions="volatile int more[8];",
        uses="+ more[1]",
    )
    assert ("error", "cannot-start", "reset") in board.verdicts


def test_a_reset_vector_that_holds_the_default_handler(project):
    hang = ("int main(void);", "int main(void); void hang(void) { for (;;) {} }")
    board = LoneBoard(project, *hang, "{_estack, reset", "{_estack, hang, hang, hang")
    assert board.verdicts == {("error", "cannot-start", "hang")}


CONSTRUCTOR = {
    "flash": ".init_array : { __init_array_start = .; KEEP(*(.init_array)) __init_array_end = .; } > FLASH",
    "definitions": "__attribute__((constructor)) void early(void) { count++; }",
}


def test_a_walk_that_goes_past_the_last_constructor(project):
    board = LoneBoard(
        project, "f < stop;", "f <= stop;", start="CALL(__init_array_start, __init_array_end)", **CONSTRUCTOR
    )
    assert board.verdicts == {("error", "cannot-start", "reset")}
    assert "past the last constructor" in board.finding("cannot-start")["message"]


@pytest.mark.parametrize("bound", ["__init_array_start", "__init_array_end"])
def test_a_bound_of_the_constructors_that_the_script_lacks(project, bound):
    walk = ("int main(void);", "int main(void); void __libc_init_array(void); void _init(void) {}")
    board = LoneBoard(project, *walk, start="__libc_init_array();", options="-nostartfiles", **CONSTRUCTOR)
    assert not board.findings
    assert ("error", "cannot-start", bound) in board.change(f"{bound} = .;", "").verdicts


AVR_MAIN = "volatile int v = 5, c; int main(void) { for (;;) c += v * v; }"


@pytest.mark.parametrize(
    "before",
    ["", "void init(void) {}", "__attribute__((constructor)) void f(void) {}"],
)
def test_an_avr_link_without_the_chip_whatever_comes_first(project, before):
    project.write({"a.c": before + AVR_MAIN})
    project.run("avr-gcc -O1 -mmcu=atmega328p -c a.c")
    project.run("avr-gcc a.o -o app")
    findings = keepmark.open(project.path / "app").check(image_only=True).findings
    assert [(each.severity, "-mmcu" in each.fix) for each in findings] == [("error", True)]


@pytest.mark.parametrize("chip", ["at90s8515", "atmega328p"])
def test_an_avr_that_does_without_the_startup_file(project, chip):
    start = '.section .init2, "ax"\nclr r1\n.section .init9, "ax"\nrjmp main\n'
    project.write({"a.c": AVR_MAIN, "s.S": start})
    project.run(f"avr-gcc -Os -mmcu={chip} -nostartfiles s.S a.c -o app")
    assert not keepmark.open(project.path / "app").check(image_only=True).findings


@pytest.mark.parametrize("kind", ["", ".type _start, @function"])
def test_startup_code_of_risc_v_that_is_not_allocated(project, kind):
    start = f".section .boot\n.global _start\n{kind}\n_start: call main\n"
    script = "ENTRY(_start) SECTIONS { . = 0x8000000; .init : { KEEP(*(.boot)) } .text : { *(.text*) } }"
    project.write({"a.c": "int main(void) { for (;;); }", "a.ld": script, "s.S": start})
    project.run("riscv64-unknown-elf-gcc -nostdlib s.S a.c -T a.ld -o app")
    (finding,) = keepmark.open(project.path / "app").check(image_only=True).findings
    assert finding.severity == "error" and "is not allocated" in finding.message


def test_a_clearing_from_flash_in_assembly_is_the_only_finding(project):
    loop = r"""__asm__ volatile("ldr r0, =_sbss; ldr r1, =_ebss; movs r2, #0; 1: str r2, [r0], #4;"
        "cmp r0, r1; bcc 1b" ::: "r0", "r1", "r2", "memory");"""
    moved = ("_sbss = .;", "", "/* flash */", "_sbss = .;")
    assert Board(project, CLEAR, loop, *moved).verdicts == ERROR


@pytest.mark.parametrize("first", ["", "la tp, block"])
def test_a_thread_local_variable_needs_tp(project, first):
    start = f".global _start\n_start: li sp, 0x20004000\n{first}\ncall main\n"
    source = "int block[4] = {1}; __thread volatile int own; int main(void) { own = 1; for (;;); }"
    data = ".data 0x20000000 : AT(0x8001000) { *(.data* .sdata*) } .tbss : { *(.tbss*) }"
    project.write(
        {"a.c": source, "s.S": start, "a.ld": f"SECTIONS {{ .text 0x8000000 : {{ *(.text*) }} {data} }}"}
    )
    project.run("riscv64-unknown-elf-gcc -march=rv32imac -mabi=ilp32 -nostdlib s.S a.c -T a.ld -o app")
    findings = keepmark.open(project.path / "app").check(image_only=True).findings
    assert [each.severity for each in findings if each.name == "tp"] == ["error"] * (not first)
