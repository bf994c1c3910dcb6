"""What a Cortex-M puts on which stack: its vectors, its two stack pointers, and its extensions."""

import pytest

import keepmark

SCRIPT = """
    ENTRY(reset)
    SECTIONS {
      .vectors 0x8000000 : { KEEP(*(SORT(.vectors.*))) }
      .text : { *(.text*) *(.rodata*) }
      .stack 0x20000000 (NOLOAD) : { . += 1024; top = .; }
      .other (NOLOAD) : { . += 4096; other = .; }
      .data : { *(.data*) *(.bss*) }
      %s
    }
"""
COMMON = """
    #define OWN __attribute__((noipa))
    #define TABLE(order) __attribute__((used, section(".vectors." #order))) void *const table##order[]
    extern char top[], other[];
    void reset(void);
    OWN void work(void) { volatile char a[2000]; a[0] = 1; }
    void uart(void) { volatile char a[500]; a[0] = 1; }
    void idle(void) { for (;;); }
    TABLE(0) = {top, reset, idle, idle, [15] = idle};
"""
IDLES = "void reset(void) { for (;;); }"


def built(project, source, options="-mcpu=cortex-m4", script=""):
    project.write({"a.c": COMMON + source, "board.ld": SCRIPT % script})
    project.run(f"arm-none-eabi-gcc {options} -Os -w -nostdlib -T board.ld a.c -o app")
    return keepmark.open(project.path / "app")


def row(stacks, name):
    return next(each for each in stacks.rows if each.name == name)


@pytest.mark.parametrize(
    ("write", "remaps"), [("= 3", True), ("|= 3", True), ("= MODE & ~3 | mode", True), ("|= 1 << 9", False)]
)
def test_ram_that_an_stm32f0_maps_to_zero_may_hold_other_handlers(project, write, remaps):
    source = f"""#define MODE (*(volatile unsigned *)0x40010000)
        int mode; void reset(void) {{ MODE {write}; for (;;); }}"""
    stacks = built(project, source, "-mcpu=cortex-m0").stack()
    assert [gap.reason for each in stacks.rows for gap in each.unbounded] == ["unknown-handlers"] * remaps
    assert stacks.one_interrupt.bounded != remaps


@pytest.mark.parametrize("slots", ["[1] = uart, [37] = idle", "[60] = uart"])
def test_a_sparse_second_array_is_part_of_the_table(project, slots):
    stacks = built(project, f"{IDLES} TABLE(1) = {{{slots}}};").stack()
    assert row(stacks, "uart").kind == "handler" and stacks.one_interrupt.worst == 540


@pytest.mark.parametrize(
    ("options", "script"),
    [
        ("-mcpu=cortex-m55+nofp -mfloat-abi=softfp", ""),
        ("-mcpu=cortex-m4", "/DISCARD/ : { *(.ARM.attributes) }"),
    ],
)
def test_the_long_frame_counts_unless_the_attributes_rule_it_out(project, options, script):
    stacks = built(project, f"{IDLES} TABLE(1) = {{uart}};", options, script).stack()
    assert row(stacks, "uart").context == 108


@pytest.mark.parametrize(
    ("start", "overflows"),
    [
        ("set_psp(other); set_control(2); work();", False),
        ("set_psp(other); SET(control, 2); work();", False),
        ("SET(psp, other); SET(control, 2); work();", False),
        ("SET(psp, top); SET(control, 2); work();", True),
        ("SET(psp, top); SET(control, 2); set_psp(other); work();", False),
        ("SET(psp, top); SET(control, 2); sleep();", True),
        ("SET(psp, top); SET(control, 2); on_other();", False),
        ("SET(msp, other); work();", False),
        ("on_other();", False),
        ("set_psp(other); SET(control, 0); work();", True),
        ("SET(msp, top); work();", True),
    ],
)
def test_only_code_that_stays_on_a_stack_overflows_it(project, start, overflows):
    source = f"""
        #define SET(name, value) __asm__ volatile("msr " #name ", %0" :: "r"(value))
        OWN void set_psp(void *to) {{ SET(psp, to); }}
        OWN void set_control(int to) {{ SET(control, to); }}
        OWN void on_other(void) {{ __asm__ volatile("mov sp, %0" :: "r"(other)); work(); for (;;); }}
        OWN void sleep(void) {{ volatile char a[2000]; on_other(); a[0] = 1; }}
        void reset(void) {{ {start} for (;;); }}"""
    findings = built(project, source).check(image_only=True).findings
    assert any(each.code == "stack-overflow" for each in findings) == overflows


@pytest.mark.parametrize(
    ("start", "moves"),
    [
        ("set(SCB);", True),
        ("pass_on(SCB);", True),
        ("static Driver d = {SCB}; use(&d);", True),
        ("static Scb *volatile scb = SCB; scb->vtor = other;", True),
        ("static Driver d; d.scb = SCB; use(&d);", True),
        ("pend(SCB);", False),
        ("VECTORS[16] = uart;", True),
        ("for (int i = 16; i < SCB->id; i++) VECTORS[i] = uart;", True),
        ("(SCB->id ? VECTORS : (void **)other)[16] = uart;", True),
        ("install(VECTORS, SCB->id);", True),
        ("install_in(SCB);", True),
        ("vectors()[16] = uart;", True),
        ("static void **volatile kept; kept = VECTORS; kept[16] = uart;", True),
        ("SCB->state = VECTORS[11] == uart;", False),
        ("SCB->state = peek(VECTORS);", False),
        ("get()->vtor = other;", True),
        ("get()->state = 1;", False),
        ("static Scb *volatile some; (SCB->id ? SCB : some)->vtor = other;", True),
        ("static Scb *volatile some; (SCB->id ? some : SCB)->vtor = other;", True),
        ("static void **volatile some; (SCB->id ? some : VECTORS + 16)[1] = uart;", True),
        ("set_or_not(SCB);", True),
        ("forward()->vtor = other;", True),
        ("choose(SCB->id)->vtor = other;", True),
        ("(SCB->id ? SCB : NON_SECURE)->vtor = other;", True),
        ("static Driver d = {SCB}; member(&d)->vtor = other;", True),
        ("static Scb *(*const t[])(void) = {get, get}; t[SCB->id]()->vtor = other;", True),
    ],
)
def test_vtor_may_be_written_through_a_pointer(project, start, moves):
    source = f"""
        typedef volatile struct {{ int id, state; void *vtor; }} Scb;
        typedef struct {{ Scb *scb; }} Driver;
        #define SCB ((Scb *)0xE000ED00)
        #define NON_SECURE ((Scb *)0xE002ED00)
        #define VECTORS ((void *volatile *)SCB->vtor)
        OWN void install(void **table, int count) {{ while (count--) *table++ = uart; }}
        OWN void install_in(Scb *scb) {{ ((void **)scb->vtor)[16] = uart; }}
        OWN void **vectors(void) {{ return VECTORS; }}
        OWN int peek(int *table) {{ return table[3]; }}
        OWN Scb *get(void) {{ return SCB; }}
        OWN Scb *forward(void) {{ return get(); }}
        OWN Scb *choose(int is_secure) {{ return is_secure ? SCB : NON_SECURE; }}
        OWN Scb *member(Driver *d) {{ return d->scb; }}
        OWN void set(Scb *scb) {{ scb->vtor = other; }}
        OWN void set_or_not(Scb *scb) {{ static Scb *volatile some; (scb->id ? some : scb)->vtor = other; }}
        OWN void pend(Scb *scb) {{ scb->state = 1; }}
        OWN void pass_on(Scb *scb) {{ set(scb); }}
        OWN void use(Driver *d) {{ d->scb->vtor = other; }}
        void reset(void) {{ {start} for (;;); }}"""
    assert built(project, source).stack().one_interrupt.bounded != moves


@pytest.mark.parametrize(
    ("options", "context"), [("-mcpu=cortex-m23", 76), ("-mcpu=cortex-m33 -mfloat-abi=hard", 212)]
)
def test_an_interrupt_of_secure_code_pushes_a_larger_frame(project, options, context):
    source = IDLES + "TABLE(1) = {uart}; __attribute__((cmse_nonsecure_entry)) void sign(void) {}"
    image = built(project, source, f"{options} -mcmse -Wl,--section-start=.gnu.sgstubs=0x8001000")
    assert row(image.stack(), "uart").context == context


def test_a_virtual_call_does_not_hide_an_overflow(project):
    classes = """extern "C" void work(); struct A { virtual void run() { work(); } } a; A *volatile some = &a;
        extern "C" void reset() { for (;;) some->run(); }"""
    project.write({"b.cpp": classes})
    image = built(project, "", "-mcpu=cortex-m4 -fno-rtti -fno-exceptions b.cpp")
    assert "stack-overflow" in [each.code for each in image.check(image_only=True).findings]


def test_a_long_reset_path_is_judged_and_a_skipped_comparison_is_stated(project):
    source = 'void reset(void) { __asm__(".rept 70000; nop; .endr"); work(); for (;;); }'
    image = built(project, source)
    assert "stack-overflow" in [each.code for each in image.check(image_only=True).findings]
    assert "Stack depths were not compared" in project.run("keepmark diff app app").stdout
    assert project.run("keepmark stack app").stderr == ""
    project.run("keepmark report app -o app.html")
    assert "Stack depths were not measured" in (project.path / "app.html").read_text()


def test_a_secure_entry_function_runs_on_the_main_stack(project):
    source = IDLES + "__attribute__((cmse_nonsecure_entry)) void sign(void) { work(); }"
    stacks = built(
        project, source, "-mcpu=cortex-m23 -mcmse -Wl,--section-start=.gnu.sgstubs=0x8001000"
    ).stack()
    entry = row(stacks, "__acle_se_sign")
    assert entry.bounded and entry.worst > 2000
    assert stacks.one_interrupt.worst == 2 * entry.worst + 76 and not stacks.all_nested.bounded


def test_a_call_of_non_secure_code_saves_the_fpu_in_its_frame(project):
    source = """typedef void __attribute__((cmse_nonsecure_call)) Other(void);
        void reset(void) { (*(Other **)0x200004)(); for (;;); }"""
    (reset,) = (
        built(project, source, "-mcpu=cortex-m33 -mcmse -u __gnu_cmse_nonsecure_call -lgcc")
        .stack("reset")
        .rows
    )
    assert [each.reason for each in reset.unbounded] == ["indirect-call"] and reset.worst == 8 + 32 + 136 + 8


@pytest.mark.parametrize(
    ("section", "words", "is_vector"),
    [
        ('.vectors.1, "a"', ".word idle, -1, uart", True),
        ('.vectors.1, "a"', ".fill 20, 4, 0x12345678; .word uart", True),
        ('.vectors.1, "ax"', ".global device; device: .word 0, 0xF108F85F, uart", True),
        ('.device, "a"', ".word 0, uart", True),
        ('.device, "a"', ".type t, %object; t: .word table0, uart; .size t, 8", False),
        ('.init_array, "aw", %init_array', ".word uart", False),
    ],
)
def test_the_table_goes_on_past_reserved_words_and_sections(project, section, words, is_vector):
    script = SCRIPT.replace(".text :", ".device : { *(.device) } .init_array : { *(.init_array) } .text :")
    project.write({"a.c": COMMON + IDLES, "b.s": f".section {section}; {words}\n", "board.ld": script % ""})
    project.run("arm-none-eabi-gcc -mcpu=cortex-m4 -Os -w -nostdlib -T board.ld a.c b.s -o app")
    assert keepmark.open(project.path / "app").stack().one_interrupt.worst == (540 if is_vector else 36)


def test_a_table_in_ram_may_be_changed_in_place(project):
    source = COMMON + "void reset(void) { ((void *volatile *)table0)[15] = uart; for (;;); } int zero;"
    script = """ENTRY(reset) SECTIONS {
        .text 0x20000000 : { *(.vectors.*) *(.text*) } .bss : { *(.bss) } top = . + 4096; }"""
    project.write({"a.c": source, "board.ld": script})
    project.run("arm-none-eabi-gcc -mcpu=cortex-m4 -Os -w -nostdlib -T board.ld a.c -o app")
    assert not keepmark.open(project.path / "app").stack().one_interrupt.bounded


@pytest.mark.parametrize(
    ("memory", "rest", "severity"),
    [
        (
            "",
            "top = 0x20004000; __StackLimit = top - 1024; .heap : { . = ABSOLUTE(__StackLimit); } > RAM",
            "error",
        ),
        ("", "top = 0x20004000; __StackLimit = top - 1024;", "note"),
        (
            "",
            "top = 0x20004000; __StackLimit = top - 4096; .heap : { . = ABSOLUTE(__StackLimit); } > RAM",
            None,
        ),
        ("CCM : o = 0x10000000, l = 1K", "top = 0x10000400;", "error"),
        ("CCM : o = 0x20010000, l = 1K", "top = 0x20010400;", "error"),
        ("CCM : o = 0x20004000, l = 1K", "top = 0x20004400;", None),
        ("CCM : o = 0x10000000, l = 4K", "top = 0x10001000;", None),
    ],
)
def test_the_room_ends_with_its_memory_or_at_a_limit(project, memory, rest, severity):
    script = f"""ENTRY(reset)
        MEMORY {{ FLASH : o = 0x8000000, l = 64K  RAM : o = 0x20000000, l = 16K {memory} }}
        SECTIONS {{ .text : {{ KEEP(*(.vectors.*)) *(.text*) }} > FLASH
        .bss : {{ *(.bss) }} > RAM {rest} }}"""
    project.write({"a.c": COMMON + "int count; void reset(void) { work(); for (;;); }", "board.ld": script})
    project.build("arm-none-eabi-gcc -mcpu=cortex-m4 -Os -w -nostdlib -T board.ld a.c -o app")
    findings = keepmark.open(project.path / "app").check().findings
    assert next((each.severity for each in findings if each.code == "stack-overflow"), None) == severity
