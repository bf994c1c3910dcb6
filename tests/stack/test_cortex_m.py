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
    ],
)
def test_vtor_may_be_written_through_a_pointer(project, start, moves):
    source = f"""
        typedef volatile struct {{ int id, state; void *vtor; }} Scb;
        typedef struct {{ Scb *scb; }} Driver;
        #define SCB ((Scb *)0xE000ED00)
        OWN void set(Scb *scb) {{ scb->vtor = other; }}
        OWN void pend(Scb *scb) {{ scb->state = 1; }}
        OWN void pass_on(Scb *scb) {{ set(scb); }}
        OWN void use(Driver *d) {{ d->scb->vtor = other; }}
        void reset(void) {{ {start} for (;;); }}"""
    assert built(project, source).stack().one_interrupt.bounded != moves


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
