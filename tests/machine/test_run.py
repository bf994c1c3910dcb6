"""What the run from reset makes of odd but healthy startup code, and of faults that only it can see."""

import pytest

import keepmark
from boards import Board, LoneBoard
from elf_links import ARM
from keepmark.machine.trace import MOST_STEPS

COPY, CLEAR = "COPY(_sidata, _sdata, _edata)", "CLEAR(_sbss, _ebss)"
PORT = "(*(volatile unsigned *)0x40001000)"
BOUNDS = "extern int _sidata[], _sdata[], _edata[], _sbss[], _ebss[];"
TWO = {"definitions": "volatile int more = 4, ticks;", "uses": "+ more + ticks"}
ISER, VTOR = "*(volatile unsigned *)0xe000e100", "*(volatile unsigned *)0xe000ed08"
ISPR = "*(volatile unsigned *)0xe000e200"
SYSTICK_ON = "*(volatile unsigned *)0xe000e010 = 7;"
DEFAULTS = (
    "int main(void);",
    'int main(void); void hang(void) { for (;;) {} } void uart(void) __attribute__((weak, alias("hang")));',
    "/* vectors */",
    ", [11] = hang, [14] = hang, hang, hang, uart, [40] = hang",
)
FAST = {
    "ram": "_sifast = LOADADDR(.fast); .fast : { _sfast = .; *(.fast) _efast = .; } > TCM AT > FLASH",
    "definitions": 'IN(".fast") volatile int gain = 7;',
}
NEVER = '__asm__ volatile(".inst.w 0xf01fc001");'  # Armv8.1-M's LETP

HEALTHY = {
    "RAM is painted first": (
        COPY,
        f"for (volatile int *p = (int *)0x20000000; p < (int *)0x20000100;) *p++ = 0x5a5a; {COPY}",
    ),
    "a warm start skips the setup": (COPY, f"if ({PORT} & 4) {{ {COPY}", CLEAR, f"{CLEAR} }}"),
    "a cold start is the likely one": (COPY, f"if (!({PORT} & 4)) {{ {COPY}", CLEAR, f"{CLEAR} }}"),
    "a second core skips it": (COPY, f"if ({PORT} == 0) {{ main(); for (;;) {{}} }} {COPY}"),
    "a clock that may fail": (COPY, f"while (!({PORT} & 1)) {{}} if (!({PORT} & 2)) for (;;) {{}} {COPY}"),
    "a long delay": (COPY, f"for (volatile int i = 0; i < 50000000; i++) {{}} {COPY}"),
    "a test of RAM": (
        COPY,
        "for (volatile int *p = (int *)0x20000000; p < (int *)0x20000100; p++) {"
        f"int was = *p; *p = 0x55aa55aa; if (*p != 0x55aa55aa) for (;;) {{}} *p = was; }} {COPY}",
    ),
    "the same value twice": (COPY, f"extern volatile int seed, ticks; seed = 3; ticks = 0; {COPY}"),
    "a value that is set again": (COPY, f"extern volatile int seed; seed = 9; {COPY} seed = 9;"),
    "a clearing from the top down": (CLEAR, f"{BOUNDS} for (volatile int *p = _ebss; p > _sbss;) *--p = 0;"),
    "a watchdog is fed meanwhile": (
        CLEAR,
        f"{BOUNDS} for (volatile int *p = _sbss; p < _ebss;) {{ *p++ = 0; {PORT} = 1; }}",
    ),
}
UNSEEN = {
    "a copy by DMA": (
        COPY,
        f"{BOUNDS} {PORT} = (int)_sidata; (&{PORT})[1] = (int)_sdata; while ({PORT}) {{}}",
    ),
    "a size that the chip gives": (
        CLEAR,
        f"{BOUNDS} for (volatile int *p = _sbss - 64, n = {PORT}; n--;) *p++ = 0;".replace(" - 64", ""),
    ),
    "a second address": (CLEAR, f"{BOUNDS} for (volatile int *p = _sbss; p < _ebss; p++) p[0x4000000] = 0;"),
    "a routine in ROM": (
        COPY,
        f"{BOUNDS} ((void (*)(int *, int *, int *))0x1fff0001)(_sidata, _sdata, _edata);",
    ),
    "an unknown instruction": (COPY, f"{NEVER} {COPY}"),
}


@pytest.mark.parametrize("name", HEALTHY)
def test_odd_startup_code_that_is_healthy(project, name):
    board = LoneBoard(project, *HEALTHY[name], **TWO)
    assert not board.findings
    assert {"copy", "clear"} == {each.kind for each in board.image.startup().actions}


@pytest.mark.parametrize("name", UNSEEN)
def test_what_the_run_cannot_follow_is_said_and_not_blamed(project, name):
    board = LoneBoard(project, *UNSEEN[name], definitions="volatile int ticks[64];", uses="+ ticks[63]")
    assert {each[:2] for each in board.verdicts} == {("note", "incomplete")}
    assert "not checked" in board.finding("incomplete")["message"]


@pytest.mark.parametrize("options", ["-O0", "-O2", "-O3 -funroll-loops -mcpu=cortex-m0"])
def test_a_large_clearing_takes_few_steps(project, options):
    board = LoneBoard(
        project,
        *("len = 16K", "len = 1M"),
        definitions="volatile char pool[512 << 10]; volatile int table[3000] = {1, [2999] = 2};",
        uses="+ pool[500000] + table[2999]",
        options=f"-nostdlib {options}",
    )
    boot = board.image.startup()
    assert not board.findings
    assert [(each.kind, each.size) for each in boot.actions] == [("copy", 12004), ("clear", (512 << 10) + 4)]
    assert boot.instructions < 3000


def test_a_loop_that_cannot_be_skipped_ends_at_the_limit(project):
    loop = "for (unsigned x = 1, *p = (unsigned *)0x20001000; x; x = x * 3 | 1) *(volatile int *)p++ = x;"
    boot = LoneBoard(project, COPY, f"{loop} {COPY}").image.startup()
    assert (boot.instructions, boot.is_complete) == (MOST_STEPS, False)


def test_a_variable_that_only_a_handler_uses(project):
    handler = ("int main(void);", "int main(void); void tick(void) { extern volatile int gain; gain++; }")
    board = LoneBoard(project, *handler, "/* vectors */", ", tick", **FAST)
    assert board.verdicts == {("error", "not-copied", "gain")}
    later = "void load(void) { COPY(_sifast, _sfast, _efast) } void tick(void) { load();"
    assert {each[:2] for each in board.change("void tick(void) {", later).verdicts} == {
        ("note", "incomplete")
    }


def test_a_clearing_that_takes_in_the_data(project):
    assert ("error", "not-copied", "seed") in LoneBoard(project, CLEAR, "CLEAR(_sdata, _ebss)").verdicts


def test_a_second_clearing_wipes_what_came_between(project):
    board = LoneBoard(project, CLEAR, f"{CLEAR} extern volatile int count; count = 1; {CLEAR}", **TWO)
    assert board.verdicts == {("error", "overwritten-at-startup", "count")}


def test_the_programs_own_memset_is_no_wipe(project):
    reuse = "extern volatile char line[400]; line[0] = 1; for (int i = 0; i < 400; i++) line[i] = 0;"
    assert not LoneBoard(
        project, start=reuse, definitions="volatile char line[400];", uses="+ line[0]"
    ).findings


def test_an_image_that_a_loader_places(project):
    in_ram = ("> RAM AT > FLASH", "> FLASH", "_ebss = .; } > RAM", "_ebss = .; } > FLASH", "(rx)", "(rwx)")
    assert not LoneBoard(project, *in_ram, COPY, "", CLEAR, "", **TWO).findings


@pytest.mark.parametrize(
    ("start", "name"),
    [
        (f"{ISER} = 2; {ISPR} = 2;", "IRQ 1"),
        (f"{ISER} = 1 << 30; *(volatile unsigned *)0xe000ef00 = 30;", "IRQ 30"),
        ('__asm__ volatile("svc 0");', "SVCall"),
        ("*(volatile unsigned *)0xe000ed04 = 1 << 28;", "PendSV"),
        ("*(volatile unsigned *)0xe000e010 |= 7;", "SysTick"),
        ("*(volatile unsigned *)0xe000e010 |= 5;", None),
        (f"{ISER} = 2; *(volatile unsigned *)0xe000e180 = 2;", None),
    ],
)
def test_an_exception_that_has_only_the_default_handler(project, start, name):
    board = LoneBoard(project, *DEFAULTS, start=start)
    found = {each for each in board.verdicts if not (name and each[1] == "incomplete")}
    assert found == ({("error", "default-handler", name)} if name else set())


def test_a_handler_that_is_installed_in_a_table_in_ram(project):
    install = (
        "static void *volatile table[64] __attribute__((aligned(256))); extern void *const vectors[];"
        f"for (int i = 0; i < 41; i++) table[i] = vectors[i]; {VTOR} = (int)table; {ISER} = 2; "
        "table[17] = main;"
    )
    board = LoneBoard(project, *DEFAULTS, start=install)
    assert not board.findings
    assert board.change("table[17] = main;", "").verdicts == {("note", "default-handler", "IRQ 1")}


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (("ORIGIN(RAM) + LENGTH(RAM)", "0x40000100"), "outside RAM"),
        (("ORIGIN(RAM) + LENGTH(RAM)", "ORIGIN(RAM) + 8"), "push over `"),
        (("/* start */", f"{VTOR} = 0x20000010;"), "needs an alignment of 256 bytes"),
        (("0x8000000", "0x8004000", "/* start */", f"{VTOR} = 0x8000000; {ISER} = 2;"), "goes elsewhere"),
        (
            (
                "[14] = hang",
                "[14] = bare",
                "int main(void); ",
                'void bare(void); __asm__(".text; .global bare; bare: bx lr"); int main(void); ',
            ),
            "Thumb bit",
        ),
    ],
)
def test_a_vector_table_that_cannot_work(project, changes, words):
    board = LoneBoard(project, *DEFAULTS, *changes)
    assert board.finding("bad-vector-table")["severity"] == "error"
    assert words in board.finding("bad-vector-table")["message"]


def test_a_vector_table_that_is_copied_may_be_mapped_by_the_chip(project):
    copy = "static void *volatile table[41]; extern void *const vectors[];"
    copy += f"for (int i = 0; i < 41; i++) table[i] = vectors[i]; {PORT} = 3; table[17] = main; {ISER} = 2;"
    assert not LoneBoard(project, *DEFAULTS, start=copy).findings


def test_firmware_before_the_image_may_take_its_calls(project):
    board = LoneBoard(project, *DEFAULTS, "0x8000000", "0x26000", start='__asm__("svc 0x10");')
    assert {each[:2] for each in board.verdicts} == {("note", "incomplete")}


def test_a_header_that_names_the_reset_handler_is_no_vector_table(project):
    header = '__attribute__((used, section(".header"))) void *const header[32] = {(void *)0x1234, reset, 0};'
    first = ("KEEP(*(.isr_vector))", "KEEP(*(.header)) KEEP(*(.isr_vector))", "/* vectors */", ", main, main")
    assert LoneBoard(project, *first, definitions=header).image.startup().vector_table == 0x8000080


def test_a_program_with_no_vector_table(project):
    project.write({"a.c": '#include <stdio.h>\nint main(int count, char **) { return printf("%d", count); }'})
    project.run(f"{ARM} -xc++ -Os a.c --specs=nano.specs --specs=nosys.specs -Wl,--gc-sections -o app")
    image = keepmark.open(project.path / "app")
    assert image.startup().vector_table is None
    assert not image.check(image_only=True).has_errors


@pytest.mark.parametrize("stop", ["for (;;) {}", "((void (*)(void))0x1fff0001)();"])
def test_nothing_is_claimed_of_constructors_after_one_that_does_not_return(project, stop):
    bodies = ("count++;", stop, "count--;")
    board = LoneBoard(
        project,
        flash=".init_array : { first = .; KEEP(*(SORT(.init_array.*))) last = .; } > FLASH",
        definitions="".join(
            f"__attribute__((constructor({200 + n}))) void step{n}(void) {{ {body} }}"
            for n, body in enumerate(bodies)
        ),
        start="CALL(first, last)",
    )
    assert {code for _, code, _ in board.verdicts} <= {"incomplete"}


def test_a_stack_protector_may_read_its_guard_early(project):
    guard = "int __stack_chk_guard = 77; void __stack_chk_fail(void) { for (;;) {} }"
    assert not LoneBoard(project, definitions=guard, driver=f"{ARM} -fstack-protector-all").findings


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (("{_estack, reset", "{reset, main, main, main"), "not with a stack pointer"),
        (("{_estack, reset", "{_estack, 0, main, main"), "for its reset handler"),
        (("/* start */", f"{VTOR} = 0x8004000; {ISER} = 2;"), "goes elsewhere"),
        ((".vectors : {", ".vectors (INFO) : {"), "is not loaded"),
    ],
)
def test_a_vector_table_that_is_hardly_one(project, changes, words):
    assert words in LoneBoard(project, *changes).finding("bad-vector-table")["message"]


@pytest.mark.parametrize(
    ("changes", "code"),
    [(("*t++ = 0;", "*t++ = 8;"), "not-zeroed"), (("*t++ = *f++;", "*t++ = *f++ + 1;"), "not-copied")],
)
def test_a_loop_that_stores_the_wrong_values(project, changes, code):
    board = LoneBoard(project, *changes, **TWO)
    assert {each[:2] for each in board.verdicts} == {("error", code)}
    assert "gets the wrong bytes" in board.finding(code)["message"]


def test_a_stack_that_is_an_array(project):
    array = ("extern char _estack[];", "char stack[256];", "{_estack,", "{stack + 256,")
    assert not LoneBoard(project, *array, CLEAR, "CLEAR(_sbss, _ebss)", driver=f"{ARM} -O2").findings


def test_the_listing_and_why(project):
    board = LoneBoard(project, *DEFAULTS, start=f"{ISER} = 2;", driver=f"{ARM} -g")
    found = project.json("startup app")
    assert [(each["kind"], each["name"], each["function"]) for each in found["actions"]] == [
        ("copy", ".data", "reset"),
        ("clear", ".bss", "reset"),
    ]
    vector = next(each for each in found["vectors"] if each["slot"] == 17)
    assert (vector["exception"], vector["handler"], vector["is_default"], vector["is_enabled"]) == (
        "IRQ 1",
        "hang",
        True,
        True,
    )
    assert "IRQ 1  hang   default, enabled" in project.run("keepmark startup app").stdout
    assert any("cleared at startup by `reset` (" in each for each in board.image.why("count").notes)
    project.run("keepmark report app -o report.html")
    assert "<td>IRQ 1<td>" in (project.path / "report.html").read_text()


def test_a_peripherals_value_that_the_clearing_wipes(project):
    board = LoneBoard(project, COPY, f"extern volatile int count; count = {PORT}; {COPY}", **TWO)
    assert board.verdicts == {("error", "overwritten-at-startup", "count")}


@pytest.mark.parametrize(("offset", "codes"), [(0, []), (64, ["gp-not-set"])])
def test_gp_must_hold_what_the_linker_counted_from(project, offset, codes):
    start = f".option push; .option norelax; la gp, __global_pointer$ + {offset}; .option pop; li sp, 0x90000"
    source = f'__asm__(".global _start; _start: {start}; call main; j .");'
    script = "SECTIONS { .text 0x80000 : { *(.text*) } .data : { __global_pointer$ = . + 64; *(.sdata) } }"
    project.write(
        {"a.c": f"{source} volatile int rate = 9; int main(void) {{ return rate; }}", "a.ld": script}
    )
    project.run("riscv64-unknown-elf-gcc -march=rv32imc -mabi=ilp32 -Os -nostdlib a.c -T a.ld -o app")
    assert [
        each.code for each in keepmark.open(project.path / "app").check(image_only=True).findings
    ] == codes


def test_a_build_without_its_startup_file(project):
    board = Board(project, "ENTRY(reset)", "ENTRY(Reset_Handler) EXTERN(main)", "KEEP(*(.isr_vector))", "")
    assert board.verdicts == {("error", "cannot-start", "Reset_Handler")}


def test_an_image_in_flash_with_no_vector_table(project):
    assert LoneBoard(project, "KEEP(*(.isr_vector))", "").verdicts == {("note", "cannot-start", "reset")}


def test_a_table_that_the_script_has_no_rule_for_is_put_first(project):
    board = Board(project, "KEEP(*(.isr_vector))", "KEEP(*(.vectors))")
    project.run("keepmark fix app --unsafe")
    assert "KEEP(*(.isr_vector)) KEEP(*(.vectors))" in (project.path / "board.ld").read_text()
    assert board.change("KEEP(*(.vectors))", "KEEP(*(.isr_vector)) KEEP(*(.vectors))").findings == []


TICKING = {"vectors": ", [15] = tick", "uses": "+ (*(volatile int *)0xE000E010 = 7)"}


def test_an_enabled_interrupt_uses_its_handler(project):
    changes = ("int main(void);", 'int main(void); IN(".fast") void tick(void) {}')
    board = LoneBoard(project, *changes, ram=".fast : { *(.fast) } > RAM AT > FLASH", **TICKING)
    assert board.verdicts == {("error", "not-copied", "tick")}
    assert "it handles SysTick, which `main` turns on" in board.finding("not-copied")["message"]


def test_an_enabled_interrupt_uses_a_table_that_was_wiped(project):
    table = "void tick(void) {} void *volatile moved[16] __attribute__((aligned(128)));"
    move = "moved[15] = tick; *(volatile int *)0xE000ED08 = (int)moved;"
    board = LoneBoard(project, "int main(void);", f"int main(void); {table}", COPY, move + COPY, **TICKING)
    assert board.verdicts == {("error", "overwritten-at-startup", "moved")}


def test_a_table_in_ram_may_be_set_through_an_unknown_pointer(project):
    table = "void tick(void) {} void *volatile moved[16] __attribute__((aligned(128)));"
    start = f"*(volatile int *)0xE000ED08 = (int)moved; ((void *volatile *){PORT})[15] = tick;"
    assert (
        LoneBoard(project, "int main(void);", f"int main(void); {table}", start=start, **TICKING).findings
        == []
    )


def test_an_alignment_does_not_move_what_at_places(project):
    changes = (
        "_sidata = LOADADDR(.data);",
        "_sidata = _etext + 1;",
        "ALIGN(4) { _sdata",
        "AT(_sidata) { _sdata",
    )
    board = Board(project, *changes, "> RAM AT > FLASH", "> RAM", options="-nostdlib -mcpu=cortex-m0")
    assert board.finding("misaligned-bound")["fix"].startswith("Put `. = ALIGN(4);` before `_sidata`")


def test_data_that_is_copied_onto_itself(project):
    assert LoneBoard(project, "> RAM AT > FLASH", "> RAM").verdicts == {("note", "stored-in-ram", ".data")}


def test_a_clearing_that_takes_in_what_is_meant_to_survive_a_reset(project):
    changes = (CLEAR, "CLEAR(_edata, _ebss)", ".bss :", ".noinit (NOLOAD) : { *(.noinit) } > RAM .bss :")
    board = Board(project, *changes, definitions='IN(".noinit") volatile int boots;', uses="+ boots++")
    assert board.verdicts == {("note", "overwritten-at-startup", "boots")}


def test_a_used_variable_that_only_dead_code_sets_is_no_error(project):
    Board(project, definitions="__attribute__((used)) int rate = 64; void update(void) { rate = 8; }")
    assert [(each["name"], each["severity"]) for each in project.json("check app")["findings"]] == [
        ("rate", "note")
    ]


@pytest.mark.parametrize(
    ("changes", "severity"), [((), "error"), ((COPY, "", CLEAR, "", "seed + count", "0"), "note")]
)
def test_a_stack_at_zero(project, changes, severity):
    board = LoneBoard(project, "{_estack,", "{0,", *changes)
    assert board.verdicts == {(severity, "bad-vector-table", "vectors")}


def test_a_stack_at_the_last_byte_of_ram_is_no_fault(project):
    changes = ("LENGTH(RAM);", "LENGTH(RAM) - 1;", "reset /* vectors */", "reset, reset, reset")
    assert LoneBoard(project, *changes).findings == []


def test_an_interrupt_that_the_non_secure_side_takes_needs_no_handler_here(project):
    assert LoneBoard(project, start=f"*(volatile int *)0xE000E380 |= 1; {ISER} = 1;").findings == []


def test_option_bytes_below_ram_are_no_ram(project):
    options = '__attribute__((used, section(".opt"))) volatile int options = 0x55aa;'
    board = LoneBoard(project, definitions=options, ram=".opt 0x1FFFC000 : { KEEP(*(.opt)) }")
    assert board.findings == []


def test_a_copy_that_a_magic_word_guards_is_only_in_doubt(project):
    rule = ".kept : { low = .; *(.kept) to = .; } > RAM AT > FLASH stored = LOADADDR(.kept);"
    start = "extern volatile int magic; if (magic != 77) COPY(stored, low, to)"
    board = Board(project, ram=rule, start=start, definitions='IN(".kept") volatile int magic = 77;')
    assert board.verdicts == {("note", "not-copied", "magic")}


@pytest.mark.parametrize("names", [{"seed", "rate"}, {"rate"}])
def test_a_first_value_in_a_section_that_is_not_loaded(project, names):
    rule = ".fast (NOLOAD) : { *(.fast) } > TCM"
    Board(project, ram=rule, definitions='IN(".fast") volatile int rate = 7, any;', uses="+ rate + any")
    project.build(f"{ARM} -w -Os -c fw.c")
    script = (project.path / "board.ld").read_text()
    project.write({"board.ld": script.replace(".data :", ".data (NOLOAD) :") if "seed" in names else script})
    project.build(f"{ARM} -nostdlib fw.o -T board.ld -o app")
    assert {
        each["name"] for each in project.json("check app")["findings"] if each["code"] == "not-copied"
    } == names


def test_a_function_that_clears_the_stack_it_runs_on(project):
    wipe = 'IN(".text") void pause(void) { asm(""); } IN(".text") void wipe(void) { %s pause(); pause(); }'
    changes = (
        CLEAR,
        "wipe();",
        "int main(void);",
        f"int main(void), room[64]; {wipe % CLEAR}",
        "{_estack,",
        "{room + 64,",
    )
    assert ("error", "cannot-start", "reset") in LoneBoard(project, *changes).verdicts


def test_a_table_with_markers_whose_walker_was_dropped(project):
    table = """
        #define INIT(f, level) void f(void) { count += sizeof level; } \\
            __attribute__((used, section(".init." level))) void (*const at_##f)(void) = f;
        INIT(first, "0") INIT(uart, "1") INIT(last, "6.end")
        void entry(void) { for (void (*const volatile *f)(void) = &at_first; f < &at_last; f++) (*f)(); }
    """
    board = Board(project, definitions=table, flash=".levels : { KEEP(*(SORT(.init.*))) } > FLASH")
    assert board.verdicts == {("note", "never-read", "at_uart")}


def test_an_imx_boot_header_says_where_the_run_starts(project):
    header = (
        "{_estack, reset /* vectors */}",
        "{(void *)0x432000d1, reset}",
        "ENTRY(reset)",
        "ENTRY(vectors)",
    )
    board = LoneBoard(project, *header, "int main(void);", "int main(void); void first(void) {}", **TWO)
    assert not board.findings and board.image.startup().start == "reset"
    assert ("error", "not-copied", "seed") in board.change(COPY, "").verdicts


def test_a_table_that_only_vtor_points_to(project):
    changes = ("{_estack, reset", "{0, 0, main, main, [15] = main")
    start = f"extern void *const vectors[]; {VTOR} = (int)vectors;"
    first = ("KEEP(*(.isr_vector))", "*(.text.reset) . = ALIGN(256); KEEP(*(.isr_vector))")
    assert not LoneBoard(project, *changes, *first, start=start).findings


def test_an_image_alone_names_the_bound_of_the_right_section(project):
    board = LoneBoard(project, COPY, f"extern volatile int seed; {PORT} = seed; {COPY}")
    assert "from `_sdata` to `_edata`" in board.finding("not-copied")["message"]
    assert not board.finding("not-copied")["file"].startswith("<")


def test_a_clearing_that_ends_inside_the_first_variable(project):
    changes = (CLEAR, f"{BOUNDS} for (int i = 0; i < _ebss - _sbss; i++) ((volatile char *)_sbss)[i] = 0;")
    board = LoneBoard(project, *changes, "3, count;", "3, count[200];", "+ count", "+ count[100]")
    assert board.verdicts == {("error", "not-zeroed", "count")}
    assert [each.size for each in board.image.startup().actions] == [4, 200]


@pytest.mark.parametrize("then", ["", f"{ISPR} = 1;", f"{ISPR} = 2; *(volatile unsigned *)0xe000e280 = 2;"])
def test_an_irq_that_nothing_requests_is_a_note(project, then):
    board = LoneBoard(project, *DEFAULTS, start=f"{ISER} = 2; {then}")
    assert board.verdicts == {("note", "default-handler", "IRQ 1")}


def test_a_handler_in_the_wrong_slot_is_named(project):
    tick = (
        "int main(void); ",
        "void sys_tick_isr(void) {} int main(void); ",
        "[14] = hang",
        "[14] = sys_tick_isr",
    )
    finding = LoneBoard(project, *DEFAULTS, *tick, start=SYSTICK_ON).finding("default-handler")
    assert "`sys_tick_isr` is in slot 14" in finding["message"]


def test_vtor_that_points_to_zeros_is_blamed_and_not_the_handler(project):
    start = f"{VTOR} = (int)zeros; {SYSTICK_ON}"
    zeros = ("int main(void); ", "volatile int zeros[64] __attribute__((aligned(256))); int main(void); ")
    board = LoneBoard(project, *DEFAULTS, *zeros, "[14] = hang, hang", "[14] = hang, main", start=start)
    assert board.verdicts == {("error", "bad-vector-table", "vectors")}


def test_a_misaligned_table_in_ram_is_the_one_that_is_named(project):
    table = ("int main(void); ", "void *volatile in_ram[41]; int main(void); ")
    board = LoneBoard(project, *DEFAULTS, *table, start=f"{VTOR} = (int)in_ram;")
    assert board.verdicts == {("error", "bad-vector-table", "in_ram")}


@pytest.mark.parametrize(
    "change",
    [
        ("*t++ = 0;", "*t++ = 0xa5a5a5a4;"),
        (CLEAR, "extern char _sbss[], _ebss[]; __builtin_memset(_sbss, 255, _ebss - _sbss);"),
    ],
)
def test_a_long_loop_that_paints_the_zeros(project, change):
    more = {"definitions": "volatile int before[40], after[40];", "uses": "+ before[20] + after[20]"}
    board = LoneBoard(project, *change, **more, options="-nostartfiles")
    assert {each[:2] for each in board.verdicts} == {("error", "not-zeroed")}


def test_painting_with_a_literal_is_no_copy(project):
    paint = "extern int end[]; for (volatile int *p = end; p < end + 16;) *p++ = 0x55555555;"
    board = LoneBoard(project, start=paint, driver=f"{ARM} -mcpu=cortex-m0")
    assert [(each.kind, each.name) for each in board.image.startup().actions] == [
        ("copy", ".data"),
        ("clear", ".bss"),
    ]


def test_data_that_is_stored_in_ram_and_copied_from_the_end_of_the_code(project):
    board = LoneBoard(project, "> RAM AT > FLASH", "> RAM", COPY, "COPY(_etext, _sdata, _edata)")
    assert board.verdicts == {("error", "stored-in-ram", ".data")}
    assert "where it is not stored" in board.finding("stored-in-ram")["message"]


@pytest.mark.parametrize(("chip", "padding"), [("atmega1284p", 70_000), ("atmega8", 6_000)])
def test_avr_code_that_lies_far_from_the_vectors(project, chip, padding):
    main = "volatile char v = 1; void f(void) { v++; } int main(void) { for (;;) f(); }"
    project.write({"a.c": main, "font.S": f'.section .progmem.data, "a"\n.fill {padding}, 1, 1\n'})
    project.run(f"avr-gcc -mmcu={chip} a.c font.S -o app")
    boot = keepmark.open(project.path / "app").startup()
    assert boot.is_complete and [each.name for each in boot.actions] == [".data"]


def test_a_copy_from_memory_that_the_image_does_not_fill_is_in_doubt(project):
    board = LoneBoard(project, "LOADADDR(.data)", "0x8008000", **TWO)
    assert "does not store it" in board.finding("incomplete")["message"]
    assert not board.change("0x8008000", "LOADADDR(.data) - ORIGIN(FLASH)").findings


def test_a_later_branch_on_the_chip_does_not_excuse_a_missing_clearing(project):
    # The bounds are loaded and not used, and the clock's setup has more ways than are tried.
    mention = f'{BOUNDS} __asm__ volatile("" :: "r"(_sbss), "r"(_ebss)); clock();'
    steps = f"if ({PORT} & 1) {PORT} = 2; for (volatile int i = 1; i < 9999; i *= 2) {PORT} = i;" * 40
    clock = f"int main(void); __attribute__((noinline)) void clock(void) {{ {steps} }}"
    board = LoneBoard(project, "int main(void);", clock, CLEAR, mention)
    assert board.verdicts == {("error", "not-zeroed", "count")}


def test_a_table_behind_a_function_that_states_too_large_a_size(project):
    long = '__asm__(".section .first, \\"ax\\"; .type f, %function; f: nop; nop; .size f, 8");'
    first = ("KEEP(*(.isr_vector))", "KEEP(*(.first)) KEEP(*(.isr_vector))")
    board = LoneBoard(project, *first, "reset /* vectors */", "reset, reset, reset", definitions=long)
    assert board.verdicts == {("error", "bad-vector-table", "vectors")}


def test_a_compressed_call_through_ra(project):
    source = """__asm__(".global _start; _start: la ra, main; c.jalr ra; j .");
        int main(void) { for (;;) {} }"""
    project.write({"a.c": source}).run("riscv64-unknown-elf-gcc -Os -nostdlib a.c -o app")
    assert "`main`" in keepmark.open(project.path / "app").startup().stop


LOADED = """
    .section .boot, "ax"
    .global _start
    _start: mov sp, #0x400000; adr x0, begin; adr x1, end - %d; %s
    bl kernel
    b .
    wipe: str xzr, [x0], #8; cmp x0, x1; b.lo wipe; ret
"""
WIPES = ["1: str xzr, [x0], #8; cmp x0, x1; b.lo 1b", "bl wipe"]


def loaded_image(project, start, source, link=""):
    script = "SECTIONS { .boot : { *(.boot) } .text : { *(.text) } .bss : { begin = .; *(.bss) end = .; } }"
    project.write({"s.S": start, "a.c": source, "a.ld": script})
    project.run("aarch64-linux-gnu-gcc -O1 -ffreestanding -fno-pie -fno-toplevel-reorder -c s.S a.c")
    project.run(f"aarch64-linux-gnu-ld s.o a.o -T a.ld {link} -o app")
    image = keepmark.open(project.path / "app")
    return image, [(each.severity, each.code, each.name) for each in image.check(image_only=True).findings]


@pytest.mark.parametrize("link", ["", "-e _start"])
@pytest.mark.parametrize("wipe", WIPES)
@pytest.mark.parametrize("short", [0, 8])
def test_a_loaded_image_that_clears_its_own_variables(project, link, wipe, short):
    source = """volatile long buffer[16], last; int helper(int x) { return x + 1; }
        void kernel(void) { for (;;) last += buffer[3]; }"""
    image, found = loaded_image(project, LOADED % (short, wipe), source, link)
    assert found == [("error", "not-zeroed", "last")] * bool(short)
    assert image.startup().start == "_start"
    assert [(each.kind, each.size) for each in image.startup().actions] == [("clear", 136 - short)]


def test_a_loaded_program_may_clear_its_first_variable(project):
    source = """volatile long buffer[16], last;
        void kernel(void) { for (int i = 0; i < 16; i++) buffer[i] = 0; for (;;) last++; }"""
    image, found = loaded_image(project, LOADED % (0, ""), source)
    assert not found and not image.startup().actions


def test_an_image_that_moves_itself(project):
    move = "adr x0, _start; mov x1, #0x80000; 1: ldr x2, [x1], #8; str x2, [x0], #8; cmp x0, #96; b.ne 1b"
    image, _ = loaded_image(
        project, LOADED % (0, move), "long last; void kernel(void) { last++; }", "-e _start"
    )
    assert "moves itself" in image.startup().stop


@pytest.mark.parametrize("words", [1, 8, 500])
@pytest.mark.parametrize("specs", ["", "--specs=nano.specs"])
def test_a_library_copy_from_where_nothing_is_stored(project, words, specs):
    start = """extern char _sfast[], _efast[]; __builtin_memcpy(_sfast, (void *)0x7004, _efast - _sfast);"""
    slots = FAST | {"definitions": f'IN(".fast") volatile int gain[{words}] = {{7}};', "uses": "+ gain[0]"}
    board = LoneBoard(project, start=start, options=f"-nostartfiles {specs}", **slots)
    assert "at which the image does not store it" in board.finding("incomplete")["message"]


def test_loops_that_adjoin_are_listed_apart(project):
    more = {"ram": ".more (NOLOAD) : { _smore = .; *(.more) _emore = .; } > RAM"}
    board = LoneBoard(
        project,
        start="CLEAR(_smore, _emore)",
        definitions='IN(".more") int pool[9];',
        **more,
        uses="+ pool[seed]",
    )
    assert [each.name for each in board.image.startup().actions] == [".data", ".bss", ".more"]


@pytest.mark.parametrize("loop", ["", "for (;;)"])
def test_adding_zero_is_no_copy(project, loop):
    board = LoneBoard(project, "return seed + count", f"{loop} seed += count; return 0")
    assert [each.name for each in board.image.startup().actions] == [".data", ".bss"]


def test_a_program_may_clear_what_startup_leaves_alone(project):
    board = Board(
        project,
        "return seed + count",
        "for (int i = 0; i < 16; i++) kept[i] = 0; return seed + count",
        ram=".noinit (NOLOAD) : { *(.noinit) } > RAM",
        definitions='IN(".noinit") volatile int kept[16];',
    )
    assert not board.findings
