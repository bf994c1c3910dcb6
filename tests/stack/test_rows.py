"""Rows of small programs: what is resolved, what is refused a bound, and what a declaration changes."""

from pathlib import Path

import pytest

import keepmark
from emulated import TARGETS, build
from keepmark.errors import KeepmarkError
from support import need

GCC = "arm-none-eabi-gcc -mcpu=cortex-m4"
CLANG = "clang-22 --target=thumbv7em-none-eabi -fuse-ld=lld"
HEADER = Path(keepmark.__file__).parent / "include"
CONTAINED = "stack.self_contained = true"
SCRIPT = """
    ENTRY(reset)
    SECTIONS {
      .text 0x8000000 : { KEEP(*(.vectors)) *(.text*) }
      .rodata : { *(.rodata*) first = .; KEEP(*(.set)) last = .; }
      .data 0x20000000 : { *(.data*) *(.bss*) }
      /DISCARD/ : { *(.ARM.exidx*) }
    }
"""
COMMON = """
    #include <keepmark.h>
    #define OWN __attribute__((noinline))
    #define TAKES(bytes) { volatile char a[bytes]; a[n] = 1; }
    #ifdef __cplusplus
    extern "C" {
    #endif
    typedef void (*Step)(void);
    volatile int n;
    OWN void small(void) TAKES(16)
    OWN void large(void) TAKES(400)
    OWN void tick(void) TAKES(40)
    void reset(void) { for (;;) n; }
    __attribute__((used, section(".vectors"))) const Step vectors[] = {(Step)0x20004000, reset, tick, tick};
    #ifdef __cplusplus
    }
    #endif
"""


def built(project, source, policy="", level="-Os", name="fw.c", driver=GCC, is_watched=False):
    project.write({name: COMMON + source, "board.ld": SCRIPT, "keepmark.toml": policy})
    command = f"{driver} {level} -g -w -I{HEADER} -nostdlib {name} -T board.ld -o app"
    (project.build if is_watched else project.run)(command)
    return keepmark.open(project.path / "app")


def row_of(project, source, policy="", **options):
    (row,) = built(project, source, policy, **options).stack("f", policy=project.path / "keepmark.toml").rows
    assert row.worst == row.context + sum(each.frame + each.recursion for each in row.path)
    return row


SHOWN = {
    "table": "const Step t[] = {small, 0, large}; void f(void) { t[n](); }",
    "structures": """const struct { int id; Step run; const char *name; }
        t[] = {{1, small, "a"}, {2, large, "b"}};
        void f(void) { t[n].run(); n = 0; }""",
    "gathered": """extern const Step first[], last[];
        __attribute__((used, section(".set"))) const Step a = small, b = small, c = large, d = small;
        void f(void) { for (const Step *p = first; p < last; p++) (*p)(); }""",
    "index less two": """extern const Step a[2], b[2], c[2];
        const Step a[] = {small, tick}, b[] = {large, small}, c[] = {tick, small};
        __attribute__((noipa)) void g(int i) { b[i - 2](); } void f(void) { g(n); }""",
    "one of three": """const Step a[] = {small, small}, b[] = {tick, tick}, c[] = {tick, large};
        void f(void) { const Step *t = a; if (n) t = b; if (n) t = c; t[n](); n = 0; }""",
    "equal to a counter": """const Step t[] = {small, tick, large, small};
        void f(void) { int chosen = n; for (int i = 0; i < 4; i++) { n = i; if (i == chosen) t[i](); } }""",
    "sought": """const Step t[] = {small, tick, large};
        void f(void) { unsigned i = 0; while (i != n) i++; t[i](); n = 0; }""",
    **{
        test: f"""const Step t[] = {{small, [{slot}] = large, tick}};
            void f(void) {{ unsigned i = n, j = n; if ({test}) t[i](); n = 0; }}"""
        for test, slot in [("i == j >> 4", 2), ("i == !!j", 1), ("i % 37 == 0", 37), ("0x21u >> i & 1", 5)]
    },
    "wait for an interrupt": """volatile int *volatile flag;
        void f(void) { volatile int done = 0; flag = &done; while (!done); large(); }""",
    "weak alias": """void hook(void) __attribute__((weak, alias("large"))); void f(void) { hook(); }""",
    "computed goto": """void f(void) { static void *const to[] = {&&a, &&b}; goto *to[n];
        a: small(); return; b: large(); n = 0; }""",
    "naked": """__attribute__((naked)) void f(void) { __asm__("push {r4, lr}; bl large; pop {r4, pc}"); }""",
    "runs on": """__asm__(".text; .global f; .type f, %function; f: bl small; .size f, 4;"
        ".type g, %function; g: bl large; b .; .size g, 6");""",
    "argument": """OWN void g(Step s) { s(); n = 0; } OWN void h(Step s) { g(s); n = 1; }
        void f(void) { h(small); h(large); }""",
    "operations": """struct Ops { Step open, close; };
        const struct Ops a = {small, small}, b = {small, large};
        OWN void g(const struct Ops *o) { o->close(); } void f(void) { g(n ? &a : &b); }""",
}


@pytest.mark.parametrize(("driver", "level"), [(GCC, "-O0"), (GCC, "-O2 -fdata-sections"), (CLANG, "-O2")])
@pytest.mark.parametrize("name", SHOWN)
def test_targets_that_the_image_shows_are_followed(project, name, driver, level):
    row = row_of(project, SHOWN[name], level=level, driver=driver)
    assert row.bounded and row.path[-1].name == "large" and 400 <= row.worst < 500


def test_a_callback_counts_only_for_the_caller_that_passes_it(project):
    source = """__attribute__((noipa)) void g(Step s) { if (s) s(); n = 0; }
        void f(void) { g(small); g(0); } void other(void) { g(large); }"""
    row = row_of(project, source)
    assert row.bounded and [each.name for each in row.path] == ["f", "g", "small"]


def test_a_virtual_call_reaches_its_slot_in_every_class(project):
    source = """
        struct A { virtual void one(); virtual void two(); }; struct B : A { void one(); void two(); };
        void A::one() TAKES(8) void A::two() TAKES(16) void B::one() TAKES(900) void B::two() TAKES(200)
        A a; B b; A *volatile some = &a; void f() { some->two(); }"""
    row = row_of(project, source, CONTAINED, name="fw.cpp", level="-O2 -fno-rtti -fno-exceptions")
    assert row.bounded and row.path[-1].name == "B::two"


HIDDEN = {
    "variable": ("indirect-call", "Step s = small; void f(void) { s(); }"),
    "table in RAM": ("indirect-call", "Step t[] = {small, small}; void f(void) { t[n](); }"),
    "one of two": ("indirect-call", "Step s; void f(void) { (n ? s : small)(); n = 0; }"),
    "changed by a callee": (
        "indirect-call",
        "__attribute__((noipa)) void g(Step *s) { *s = large; } void f(void) { Step s = small; g(&s); s(); }",
    ),
    "changed by index": (
        "indirect-call",
        "void f(void) { Step t[2] = {small, small}; t[n] = large; t[1](); n = 0; }",
    ),
    "table with ROM": (
        "indirect-call",
        "const Step t[] = {small, (Step)0x1fff0001}; void f(void) { t[n](); }",
    ),
    "ROM": ("outside-image", "void f(void) { ((Step)0x1fff0001)(); n = 0; }"),
    "alloca": ("dynamic-frame", "void f(void) { *(volatile char *)__builtin_alloca(n) = 1; small(); }"),
    "array in a loop": ("dynamic-frame", "void f(void) { while (n) { volatile char a[n]; a[0] = 1; } }"),
    "pushes in a loop": (
        "dynamic-frame",
        'void f(void) { while (n) __asm__ volatile("push {r0}"); for (;;); }',
    ),
    "changed before longjmp": (
        "indirect-call",
        """__attribute__((noipa)) int setjmp(void *b) { return n; }
        void f(void) { volatile Step s = small; if (setjmp(0)) s(); else { s = large; tick(); } n = 0; }""",
    ),
    "changed by an interrupt": (
        "indirect-call",
        "volatile Step *volatile at; void f(void) { volatile Step s; at = &s; s = small; s(); n = 0; }",
    ),
    "changed by a nested function": (
        "indirect-call",
        "void f(void) { Step s = small; __attribute__((noipa)) void g(void) { s = large; } g(); s(); }",
    ),
    "return that is a jump": (
        "indirect-jump",
        """Step s; __attribute__((naked)) void f(void) { __asm__("ldr r0, =s; ldr lr, [r0]; bx lr"); }""",
    ),
    "constant that a tool fills in": (
        "indirect-call",
        """extern const Step s; void f(void) { s(); }
        __asm__(".section .rodata; .align 2; .type s, %object; s: .word 0; .size s, 4; .text");""",
    ),
    "recursion": ("recursion", "void f(void) { if (n) f(); n = 1; }"),
    "recursion by pointer": (
        "recursion",
        "__attribute__((noipa)) void g(Step s) { s(); n = 1; } void f(void) { if (n) g(f); }",
    ),
}


@pytest.mark.parametrize("level", ["-O0", "-O2"])
@pytest.mark.parametrize("name", HIDDEN)
def test_what_is_not_known_leaves_no_bound(project, name, level):
    reason, source = HIDDEN[name]
    row = row_of(project, source, level=level)
    assert not row.bounded and {each.reason for each in row.unbounded} == {reason}
    assert all(each.file.endswith("fw.c") and each.line for each in row.unbounded)


def test_declarations_give_bounds(project):
    calls = row_of(project, HIDDEN["variable"][1], 'stack.calls.f = ["small", "lar*"]')
    assert calls.bounded and calls.worst == 400
    rom = row_of(project, HIDDEN["variable"][1], "stack.calls.f = []\nstack.frame.f = 90")
    assert rom.bounded and rom.worst == 90
    frame = row_of(project, HIDDEN["alloca"][1], "stack.frame.f = 100")
    assert frame.bounded and frame.worst == 116
    source = "void f(void); OWN void g(void) { f(); n = 2; } OWN void f(void) { n ? g() : large(); n = 1; }"
    turns = row_of(project, source, "stack.recursion.f = 5")
    assert turns.bounded and turns.worst == 4 * (8 + 8) + 8 + 400


def test_a_cycle_that_avoids_the_declared_function_has_no_bound(project):
    source = "void f(void); OWN void g(void) { n ? f() : g(); n = 2; } OWN void f(void) { g(); n = 1; }"
    assert not row_of(project, source, "stack.recursion.f = 5").bounded


def test_tail_calls_in_a_cycle_take_no_stack(project):
    source = "void f(void); OWN void g(void) { n ? f() : large(); } OWN void f(void) { if (n) g(); }"
    row = row_of(project, source, level="-O2")
    assert (row.bounded, row.worst) == (True, 400)


@pytest.mark.parametrize(
    ("policy", "error"),
    [
        ('stack.calls.f = ["larg"]', "no function `larg` for `stack.calls`; did you mean `large`"),
        ("stack.recursion.f = 0", "whole number"),
        ("stack.budgets.f = 1", "did you mean `budget`"),
        ("stack.budget = 1", "must be a table"),
    ],
)
def test_a_mistake_in_the_policy_is_an_error(project, policy, error):
    with pytest.raises(KeepmarkError, match=error):
        row_of(project, HIDDEN["variable"][1], policy)


def test_the_rows_are_reset_handlers_and_tasks(project):
    source = """__attribute__((noipa)) void xTaskCreate(Step s) { n = (int)s; }
        __attribute__((noipa)) void start(Step s) { xTaskCreate(s); }
        Step some; void f(void) { start(large); xTaskCreate(some); }"""
    built(project, source)
    found = project.json("stack app")
    assert [(row["kind"], row["name"], row["worst"], row["bounded"]) for row in found["rows"]] == [
        ("reset", "reset", 0, True),
        ("handler", "tick", 36 + 40, True),
        ("task", "large", 80 + 400, True),
        ("task", "(a task that f starts)", 0, False),
    ]
    assert (found["one_interrupt"]["worst"], found["all_nested"]["worst"]) == (76, 2 * 76)
    assert "stack.tasks" in project.run("keepmark stack app").stdout


def verdicts(project):
    found = project.json("check app")["findings"]
    errors = {(each["code"], each["name"]) for each in found if each["severity"] == "error"}
    return {each for each in errors if each[0].startswith(("stack", "incomplete"))}


def test_a_budget_is_passed_only_by_a_bound(project):
    policy = 'stack.budget = {f = 9000, "sm*" = 16, large = 399, gone = 1}'
    built(project, HIDDEN["recursion"][1], policy, is_watched=True)
    over = {("stack-over-budget", "f"), ("stack-over-budget", "large")}
    assert verdicts(project) == {*over, ("incomplete", "gone")}


@pytest.mark.parametrize("driver", [GCC, CLANG])
def test_annotations_declare_and_set_budgets(project, driver):
    source = """#define LIMIT 300
        const volatile Step *const at = (const volatile Step *)0x40000000;
        KEEPMARK_STACK_BUDGET(LIMIT) KEEPMARK_STACK_CALLS(small, large) void f(void) { (*at)(); }
        KEEPMARK_STACK_BUDGET(LIMIT) KEEPMARK_STACK_RECURSION(3) OWN void g(void) { if (n) g(); n = 1; }"""
    built(project, source, driver=driver, is_watched=True)
    assert verdicts(project) == {("stack-over-budget", "f")}


def test_a_long_cycle_of_calls_is_followed(project):
    count = 3000
    steps = (
        f".type g{n}, %function; g{n}: push {{r4, lr}}; bl g{(n + 1) % count}; pop {{r4, pc}}; .size g{n}, 8"
        for n in range(count)
    )
    source = f'__asm__(".text; .thumb; {"; ".join(steps)}"); void g0(void); void f(void) {{ g0(); }}'
    row = row_of(project, source, "stack.recursion.g0 = 2")
    assert (row.bounded, row.worst) == (True, 2 * 8 * count)


@pytest.mark.parametrize("driver", [GCC, CLANG])
@pytest.mark.parametrize("body", ["Guard guard; fail();", "try { fail(); } catch (...) { large(); }"])
def test_a_landing_pad_counts(project, body, driver):
    names = "_Unwind_Resume __cxa_end_cleanup __cxa_begin_catch __cxa_end_catch __gxx_personality_v0"
    names += " __aeabi_unwind_cpp_pr0 __aeabi_unwind_cpp_pr1 _ZSt9terminatev"
    runtime = "".join(f".global {each}; .type {each}, %function; {each}: bx lr; " for each in names.split())
    source = f"""__asm__(".text; .thumb; {runtime} .global fail; .type fail, %function; fail: b .");
        extern "C" [[noreturn]] void fail(); struct Guard {{ ~Guard() {{ large(); }} }};
        void f() {{ {body} }}"""
    row = row_of(project, source, name="fw.cpp", level="-O2", driver=driver)
    assert row.bounded and row.path[-1].name == "large"


def test_declared_calls_do_not_hide_the_cases_of_a_jump(project):
    source = """void f(void) { static void *volatile to[] = {&&a, &&b}; goto *to[n];
        a: small(); return; b: large(); }"""
    row = row_of(project, source, "stack.calls.f = []", level="-O2")
    assert row.bounded and row.worst >= 400


@pytest.mark.parametrize(
    ("case", "named"), [("bl small", '"large"'), ("sub sp, #400; str r0, [sp]; add sp, #400", "")]
)
def test_the_targets_of_a_jump_can_be_declared(project, case, named):
    source = f"""Step s; __attribute__((naked)) void f(void) {{
        __asm__("push {{r4, lr}}; ldr r0, =s; ldr r0, [r0]; bx r0; {case}; pop {{r4, pc}}; .ltorg"); }}"""
    (gap,) = row_of(project, source).unbounded
    assert gap.reason == "indirect-jump" and "stack.calls.f" in gap.fix
    row = row_of(project, source, f"stack.calls.f = [{named}]")
    assert (row.bounded, row.worst) == (True, 408)


def test_where_a_builtin_long_jump_lands_is_followed(project):
    source = """void *to[5]; OWN void leap(void) { __builtin_longjmp(to, 1); }
        void f(void) { if (__builtin_setjmp(to)) large(); else leap(); }"""
    row = row_of(project, source, "stack.calls.leap = []", level="-O0")
    assert row.bounded and row.path[-1].name == "large"


def test_a_table_of_functions_that_have_lost_their_symbols_is_not_cut_short(project):
    source = """static void own(void) TAKES(900)
        static const Step t[] = {small, own}; void f(void) { t[n](); n = 0; }"""
    row = row_of(project, source, level="-Os -Wl,-x")
    assert not row.bounded or row.worst > 900


def test_a_subroutine_of_libgcc_that_returns_for_its_caller_is_followed(project):
    source = "volatile double x; void f(void) { x = x / x * x + 1; }"
    libgcc = project.run(f"{GCC} -print-libgcc-file-name").stdout.strip()
    row = row_of(project, source, level=f"-Os -u __aeabi_ddiv -u __aeabi_dadd {libgcc}")
    assert row.bounded and row.worst == row.frame + 16


def test_a_switch_goes_by_its_own_check_and_not_by_an_earlier_one(project):
    cases = "cmp r0, #100; bhi 9f; cmp r0, #47; bls 9f; subs r0, #48; cmp r0, #1; bhi 9f"
    source = f"""__attribute__((naked)) void f(int x) {{ __asm__("push {{r4, lr}}; uxtb r0, r0; {cases};"
        "tbb [pc, r0]; 1: .byte (2f - 1b) / 2, (9f - 1b) / 2; 2: bl small; 9: pop {{r4, pc}}"); }}
        void after(void) {{ large(); large(); tick(); large(); n = 0; }}"""
    row = row_of(project, source)
    assert (row.bounded, row.worst) == (True, 8 + 16)


def test_an_fpu_adds_to_what_the_hardware_pushes(project):
    source = """volatile float x; __attribute__((noipa)) void xTaskCreate(Step s) { n = (int)s; }
        void f(void) { xTaskCreate(large); x *= x; }"""
    rows = built(project, source, level="-Os -mfpu=fpv4-sp-d16 -mfloat-abi=hard").stack().rows
    assert [row.context for row in rows] == [0, 26 * 4 + 4, 26 * 4 + 4 + 11 * 4 + 16 * 4]


def test_handlers_in_a_table_in_ram_must_be_declared(project):
    source = "Step in_ram[32]; void f(void) { in_ram[15] = large; *(Step *volatile *)0xE000ED08 = in_ram; }"
    common = COMMON.replace("void reset(void) {", "void f(void); void reset(void) { f();")
    for policy, expected in ("", (84, False)), ('stack.handlers = ["large"]', (444, True)):
        project.write({"fw.c": common + source, "board.ld": SCRIPT, "keepmark.toml": policy})
        project.run(f"{GCC} -Os -I{HEADER} -nostdlib fw.c -T board.ld -o app")
        assert tuple(project.json("stack app")["one_interrupt"].values()) == expected


TASK = """volatile int n; typedef void (*Step)(void);
    __attribute__((noinline)) void large(void) { volatile char a[200]; a[n] = 1; }
    __attribute__((noinline, noclone)) void xTaskCreate(Step s) { n = (int)(long)s; }
    void task(void) { for (;;) n++; } int main(void) { xTaskCreate(task); for (;;); }"""


def rows_on(project, name, source):
    need(TARGETS[name].compiler.split()[0])
    image = keepmark.open(build(project.path, TARGETS[name], source, "-Os"))
    return {row.name: row for row in image.stack().rows}


@pytest.mark.parametrize(("name", "kind"), [("avr", "signal"), ("riscv32", "interrupt")])
def test_handlers_may_nest_on_the_stack_of_a_task(project, name, kind):
    handlers = (f"__attribute__(({kind})) void __vector_{each}(void) {{ large(); }}" for each in (3, 4))
    rows = rows_on(project, name, TASK + "".join(handlers))
    assert rows["task"].bounded and rows["task"].context > 400
    assert rows["task"].context == rows["__vector_3"].worst + rows["__vector_4"].worst


def test_a_task_has_no_bound_where_the_handlers_are_not_known(project):
    assert [each.reason for each in rows_on(project, "aarch64", TASK)["task"].unbounded] == [
        "unknown-context"
    ]


def test_avrs_reset_path_runs_through_a_naked_initialiser(project):
    source = """volatile char n; __attribute__((noinline)) void early(void) { n = 1; }
        __attribute__((naked, used, section(".init3"))) void start(void) { early(); }
        int main(void) { volatile char a[200]; a[n] = 1; for (;;); }"""
    reset, *_ = rows_on(project, "avr", source).values()
    assert reset.bounded and reset.path[-1].name == "main"


def test_a_return_from_a_trap_may_be_a_call(project):
    source = """volatile int n; void large(void) { volatile char a[400]; a[n] = 1; }
        __attribute__((noipa)) void enter(void (*f)(void)) {
            __asm__ volatile(".insn i 0x73, 1, x0, %0, 0x341; mret" :: "r"(f)); __builtin_unreachable(); }
        int main(void) { enter(large); }"""
    reset, *_ = rows_on(project, "riscv32", source).values()
    assert reset.path[-1].name == "large"


def test_a_register_that_a_callee_leaves_alone_keeps_its_value(project):
    source = """volatile int n; void large(void) { volatile char a[400]; a[n] = 1; } void leaf(void) {}
        int main(void) { __asm__ volatile("adr x13, large; bl leaf; blr x13"); for (;;); }"""
    reset, *_ = rows_on(project, "aarch64", source).values()
    assert reset.bounded and reset.path[-1].name == "large"


def test_aarch64s_return_from_an_exception_may_be_a_call(project):
    source = """volatile int n; void large(void) { volatile char a[400]; a[n] = 1; }
        __attribute__((noipa)) void enter(void (*f)(void)) {
            __asm__ volatile("msr elr_el1, %0; eret" :: "r"(f)); __builtin_unreachable(); }
        int main(void) { enter(large); }"""
    reset, *_ = rows_on(project, "aarch64", source).values()
    assert reset.path[-1].name == "large"


FOLDED = """const Step a[] = {small, small}, b[] = {%s, tick}, c[] = {small, small};
    void others(void) { a[n](); b[n](); c[n](); }
    void f(void) { const Step *t; __asm__("ldr %%0, =b %s 8" : "=r"(t)); t[n](); %s }"""


@pytest.mark.parametrize("after", ["", "n = 0;"])
@pytest.mark.parametrize("sign", "-+")
def test_an_offset_that_is_folded_into_a_tables_address_hides_no_table(project, sign, after):
    row = row_of(project, FOLDED % ("large", sign, after), level="-Os -fno-toplevel-reorder")
    assert row.bounded and row.path[-1].name == "large"


@pytest.mark.parametrize("driver", [GCC, CLANG, "clang-22 --target=riscv32 -fuse-ld=lld"])
@pytest.mark.parametrize(
    "body", ["b[n - 2]();", "b[n + 2]();", "for (int i = 0; i < 4; i++) if (i >= n) b[i - 2]();", "g(b + 2);"]
)
def test_the_offsets_that_compilers_fold_hide_no_table(project, driver, body):
    source = f"""const Step a[] = {{small, small}}, b[] = {{large, tick}}, c[] = {{small, small}};
        OWN void g(const Step *end) {{ end[n](); n = 0; }}
        void others(void) {{ a[n](); b[n](); g(c); }} void f(void) {{ {body} n = 0; }}"""
    row = row_of(project, source, driver=driver)
    assert not row.bounded or row.path[-1].name == "large"


def test_a_rival_table_with_no_bound_is_ruled_out_by_a_declaration(project):
    source, level = "void f(void);" + FOLDED % ("f", "-", "n = 0;"), "-Os -fno-toplevel-reorder"
    assert [each.reason for each in row_of(project, source, level=level).unbounded] == ["unchecked-index"]
    row = row_of(project, source, "stack.calls.f = []", level=level)
    assert (row.bounded, row.worst) == (True, 8 + 16)


@pytest.mark.parametrize("driver", [GCC, CLANG])
@pytest.mark.parametrize(
    ("kind", "call"), [("static", "t[n]();"), ("", "unsigned i = n; if (i < 2) t[i]();")]
)
def test_a_table_that_cannot_be_meant_is_no_rival(project, driver, kind, call):
    other = f"void large(void), tick(void); {kind} void (*const u[])(void) = {{large, tick}};"
    project.write({"other.c": other + "void g(int i) { u[i](); }"})
    source = f"const Step t[] = {{small, tick}}; void f(void) {{ {call} }}"
    row = row_of(project, source, level="-Os other.c", driver=driver)
    assert row.bounded and row.path[-1].name == "tick"


def test_a_cached_answer_is_not_given_for_another_policy(project):
    source = "Step s; void f(void) { s(); n = 0; }"
    image, policy = built(project, source), project.path / "keepmark.toml"
    assert image.stack("f", policy=policy) == image.stack("f", policy=policy)
    policy.write_text('stack.calls.f = ["large"]')
    assert image.stack("f", policy=policy).rows[0].worst == 408


def test_diff_why_and_the_report_show_depths(project):
    source = "OWN void deep(void) TAKES(%d) __attribute__((noipa)) void xTaskCreate(Step s) { n = (int)s; }"
    source += "void task(void) { deep(); n = 0; } void f(void) { xTaskCreate(task); }"
    built(project, source % 16)
    project.run("cp app old")
    built(project, source % 400)
    assert "+384  task (104 -> 488), mostly in deep" in project.run("keepmark diff old app").stdout
    assert "| 104 | 488 | +384 | `deep` |" in project.run("keepmark diff old app --format markdown").stdout
    assert project.json("diff app app")["stack"] == []
    assert "frame 400 bytes of stack" in project.run("keepmark why app deep").stdout
    project.run("keepmark report app -o app.html")
    assert '<span class="amount">488</span>' in (project.path / "app.html").read_text()


def test_a_stripped_image_is_refused(project):
    built(project, "", level="-Os -s")
    assert "with symbols" in project.run("keepmark stack app", status=2).stderr


LINKS = [(GCC, "-Os"), (GCC, "-Os -flto"), (CLANG, "-Os"), (CLANG, "-Os -flto"), (CLANG, "-Os -flto=thin")]
OTHER = """#include <keepmark.h>
    #define OWN __attribute__((noinline))
    extern volatile int n; extern void (*volatile s)(void); void large(void);
"""
KEPT = "__attribute__((used)) OWN"


@pytest.mark.parametrize(("driver", "level"), [*LINKS[:2], LINKS[3]])
@pytest.mark.parametrize("own", ["OWN", "inline __attribute__((always_inline))"])
@pytest.mark.parametrize(
    ("mark", "body"),
    [("CALLS(tick)", "s();"), ("FRAME(64)", "TAKES(n)"), ("RECURSION(3)", "if (n) again();")],
)
def test_an_annotation_is_not_about_a_namesake(project, mark, body, own, driver, level):
    body = body.replace("TAKES(n)", "volatile char a[n]; a[n] = 1;")
    text = "void {0}(void); {1} static {2} void run(void) {{ {3} n = {4}; }}"
    text += "{5} void {0}(void) {{ run(); n++; }}"
    project.write({"other.c": OTHER + text.format("g", "", "OWN", body.replace("again", "g"), 1, KEPT)})
    source = text.format("f", f"KEEPMARK_STACK_{mark}", own, body.replace("again", "f"), 2, KEPT)
    image = built(
        project, "Step volatile s;" + source, level=f"{level} other.c", driver=driver, is_watched=True
    )
    assert [row.bounded for row in image.stack("f", "g").rows] == [own == "OWN", False]


@pytest.mark.parametrize(("driver", "level"), LINKS)
@pytest.mark.parametrize("is_over", [False, True])
def test_a_budget_is_not_about_a_namesake(project, driver, level, is_over):
    text = "static OWN void run(void) {{ volatile char a[{}]; a[n] = 1; }} {} void {}(void) {{ run(); n++; }}"
    project.write({"other.c": OTHER + "KEEPMARK_STACK_BUDGET(900) " * is_over + text.format(400, KEPT, "g")})
    source = "KEEPMARK_STACK_BUDGET(100) " + text.format(200 if is_over else 8, KEPT, "f")
    image = built(project, source, level=f"{level} other.c", driver=driver, is_watched=True)
    found = [(each.code, each.file) for each in image.check().findings if "`run`" in each.message]
    assert [(code, Path(file).name) for code, file in found] == [("stack-over-budget", "fw.c")] * is_over


@pytest.mark.parametrize(
    ("driver", "level"), [*LINKS, (GCC, "-O2 -ffunction-sections -Wl,--gc-sections,-uf")]
)
@pytest.mark.parametrize("where", ["static", "external", "retained", "another file"])
def test_the_marks_of_an_inlined_function_count_in_its_host(project, driver, level, where):
    kind = {"static": "static", "retained": "__attribute__((used, retain))"}.get(where, "")
    fire = f"KEEPMARK_STACK_CALLS(large) {kind} void fire(void) {{ s(); }}"
    is_apart = where == "another file"
    project.write({"other.c": OTHER + fire * is_apart})
    source = f"""Step volatile s, t; {"void fire(void);" if is_apart else fire}
        __attribute__((used)) Step both[] = {{small, large}};
        static void between(void) {{ fire(); }}
        KEEPMARK_STACK_CALLS(small) {KEPT} void f(void) {{ t(); between(); n = 1; }}"""
    level += ",-uboth" * ("gc-sections" in level)
    image = built(project, source, level=f"{level} other.c", driver=driver, is_watched=True)
    (row,) = image.stack("f").rows
    assert row.bounded and row.path[-1].name == "large"


@pytest.mark.parametrize("driver", [GCC, CLANG])
def test_the_policys_calls_of_an_inlined_function_count_in_its_host(project, driver):
    source = "Step volatile s, t; void fire(void) { s(); } void f(void) { t(); fire(); n = 1; }"
    row = row_of(project, source, 'stack.calls = {f = ["small"], fire = ["large"]}', driver=driver)
    assert row.bounded and row.path[-1].name == "large"


def test_the_declared_frame_of_an_inlined_function_adds_to_its_hosts(project):
    source = """KEEPMARK_STACK_FRAME(600) static inline __attribute__((always_inline)) void g(void) TAKES(n)
        KEEPMARK_STACK_FRAME(40) void f(void) { volatile char a[n]; g(); a[n] = 1; }"""
    row = row_of(project, source, is_watched=True)
    assert (row.bounded, row.worst) == (True, 640)


@pytest.mark.parametrize("chip", ["atmega328p", "atmega2560"])
@pytest.mark.parametrize("kind", ["char", "int"])
def test_a_masked_index_bounds_a_table_in_avrs_flash(project, chip, kind):
    source = f"""#include <avr/pgmspace.h>
        typedef void (*Step)(void); volatile {kind} n;
        void small(void) {{}} void large(void) {{ volatile char a[400]; a[0] = 1; }}
        const Step t[] PROGMEM = {{small, small, small, large}};
        int main(void) {{ ((Step)pgm_read_word(&t[n & 3]))(); for (;;); }}"""
    project.write({"a.c": source}).run(f"avr-gcc -mmcu={chip} -Os a.c -o app")
    (row,) = keepmark.open(project.path / "app").stack("main").rows
    assert row.bounded and row.path[-1].name == "large"


SIGNED_LOADS = ["ldrsb", "ldursb", "ldtrsb", "ldrsh", "ldursh", "ldtrsh"]


@pytest.mark.parametrize("register", ["w0", "x0"])
def test_a_signed_load_does_not_rule_out_a_branch_that_is_taken(project, register):
    start = "stp x29, x30, [sp, #-32]!; mov w1, #-5"
    end = f"cmn {register}, #5; b.ne 1f; bl large; 1: ldp x29, x30, [sp], #32; ret"
    lines = [
        ".globl _start; _start: ret; .type large, %function; large: sub sp, sp, 400; add sp, sp, 400; ret"
    ]
    for each in SIGNED_LOADS:
        body = f"{start}; str{each[-1]} w1, [sp, 16]; {each} {register}, [sp, 16]; {end}"
        lines.append(f".type f_{each}, %function; f_{each}: {body}; .size f_{each}, . - f_{each}")
    project.write({"a.s": "\n".join(lines) + "\n"}).run("aarch64-linux-gnu-gcc -static -nostdlib a.s -o app")
    assert [row["worst"] for row in project.json("stack app f_*")["rows"]] == [432] * len(SIGNED_LOADS)


def test_a_budget_is_reported_under_the_name_that_it_was_given(project):
    source = 'void a(void) __attribute__((alias("large"), weak));'
    image = built(project, source, "stack.budget.a = 8")
    findings = image.check(policy=project.path / "keepmark.toml", image_only=True).findings
    assert [each.message[:3] for each in findings if each.code == "stack-over-budget"] == ["`a`"]


@pytest.mark.parametrize(
    ("compiler", "table"),
    [
        ("riscv64-unknown-elf-gcc -march=rv32imac -mabi=ilp32", "Step table[4];"),
        ("riscv64-unknown-elf-gcc", "__thread Step table[4];"),
        (GCC + " -ffixed-r9", 'register Step *table __asm__("r9");'),
        ("aarch64-linux-gnu-gcc -static -ffixed-x18", 'register Step *table __asm__("x18");'),
    ],
)
def test_a_callers_declaration_does_not_cover_its_callee(project, compiler, table):
    source = f"""typedef void (*Step)(void); {table} Step volatile s; volatile int n; char pad[64] = {{1}};
        void small(void) {{}} void large(void) {{ volatile char a[400]; a[n] = 1; }}
        __attribute__((noinline)) void g(void) {{ table[n & 3](); n = 0; }}
        void _start(void) {{ s(); g(); n = 1; }}"""
    project.write({"a.c": source, "keepmark.toml": 'stack.calls._start = ["small"]'})
    project.run(f"{compiler} -Os -w -nostdlib a.c -o app")
    (row,) = project.json("stack app _start")["rows"]
    assert [(each["reason"], each["function"]) for each in row["unbounded"]] == [("indirect-call", "g")]
    project.write({"keepmark.toml": 'stack.calls = {_start = ["small"], g = ["large"]}'})
    (row,) = project.json("stack app _start")["rows"]
    assert row["bounded"] and row["worst"] > 400


def test_a_frame_whose_size_is_read_through_gp_is_its_functions_own(project):
    source = """volatile int n; char pad[64] = {1};
        __attribute__((noinline)) void g(int i) { volatile char a[n]; a[0] = 1; if (i) g(i - 1); n = 0; }
        void _start(void) { g(n); }"""
    project.write({"a.c": source, "keepmark.toml": "stack = {frame.g = 100, recursion.g = 3}"})
    project.run("riscv64-unknown-elf-gcc -march=rv32imac -mabi=ilp32 -Os -nostdlib a.c -o app")
    (row,) = project.json("stack app _start")["rows"]
    assert (row["bounded"], row["worst"]) == (True, 300)


@pytest.mark.parametrize(
    "compiler",
    [
        "arm-none-eabi-gcc -march=armv4t -mthumb -Os",
        "arm-none-eabi-gcc -march=armv4t -mthumb -Os -ffunction-sections",
        f"{CLANG} -Oz",
        "clang-22 --target=aarch64-none-elf -fuse-ld=lld -Oz",
    ],
)
def test_a_call_that_a_stub_makes_is_its_callers(project, compiler):
    source = "void (*volatile s)(int, int, int); volatile int n;"
    source += "void large(void) { volatile char a[400]; a[n] = 1; } void _start(void) {}"
    source += "".join(f"void f{at}(void) {{ n = {at}; s(n, 77, 1234); n = {at}; }}" for at in range(6))
    project.write({"a.c": source, "keepmark.toml": 'stack.calls.f1 = ["large"]'})
    project.run(f"{compiler} -nostdlib a.c -lgcc -o app".replace("-lgcc", "-lgcc" * ("gcc" in compiler)))
    first, second = project.json("stack app f0 f1")["rows"]
    assert [(each["reason"], each["function"]) for each in first["unbounded"]] == [("indirect-call", "f0")]
    assert second["bounded"] and second["worst"] > 400


@pytest.mark.parametrize("chip", ["atmega328p", "atmega2560"])
def test_each_function_of_avr_libcs_libm_has_a_bound(project, chip):
    names = "acos asin atan cbrt ceil cos cosh exp floor log log10 lrint lround round sin sinh sqrt tan tanh"
    pairs = "atan2 fdim fmax fmin fmod hypot ldexp pow"
    calls = [*(f"{each}(x)" for each in names.split()), *(f"{each}(x, y)" for each in pairs.split())]
    body = "".join(f"void f{at}(void) {{ x = {each} + x; }}" for at, each in enumerate(calls))
    project.write({"a.c": f"#include <math.h>\nvolatile float x, y; {body} int main(void) {{}}"})
    project.run(f"avr-gcc -mmcu={chip} -Os a.c -lm -o app")
    rows = keepmark.open(project.path / "app").stack(*(f"f{at}" for at in range(len(calls)))).rows
    assert {
        call: row.unbounded[0].message for call, row in zip(calls, rows, strict=True) if not row.bounded
    } == {}


def test_the_guides_declarations_give_snprintf_a_bound(project):
    guide = (Path(__file__).parents[2] / "docs/stack.md").read_text()
    project.write({"keepmark.toml": guide.split("```toml\n")[1].split("```")[0]})
    source = '#include <stdio.h>\nchar b[9]; int main(int n) { return snprintf(b, 9, "%f", 1.5 * n); }'
    project.write({"a.c": source}).run(f"{GCC} -Os -w --specs=nosys.specs a.c -o app")
    (row,) = project.json("stack app snprintf")["rows"]
    assert row["bounded"] and "_dtoa_r" in [each["name"] for each in row["path"]]


@pytest.mark.parametrize("driver", [GCC, GCC.replace("m4", "m0"), CLANG.replace("7em", "6m")])
def test_a_veneer_leads_on_to_a_function_in_ram(project, driver):
    source = 'OWN __attribute__((section(".data.fast"))) void far(void) { large(); n = 0; }'
    row = row_of(project, source + "void f(void) { far(); n = 1; }", driver=driver)
    assert (row.bounded, row.worst) == (True, 8 + 8 + 400)
    assert [each.name for each in row.path][::2] == ["f", "far", "large"]


def test_tasks_are_not_lost_in_silence_when_lto_inlines_their_creator(project):
    source = """Step volatile pxCurrentTCB; void xTaskCreate(Step s) { pxCurrentTCB = s; }
        __attribute__((used)) void f(void) { xTaskCreate(large); }"""
    *_, row = built(project, source, level="-O2 -flto").stack().rows
    assert (row.kind, [each.reason for each in row.unbounded]) == ("task", ["unknown-entry"])


@pytest.mark.parametrize("chip", ["atmega328p", "atmega2560", "atxmega128a1"])
def test_avrs_constructors_count(project, chip):
    source = """volatile char n; int main(void) { for (;;) n++; }
        __attribute__((constructor)) void early(void) { volatile char a[50]; a[0] = n; }"""
    project.write({"a.c": source}).run(f"avr-gcc -mmcu={chip} -Os a.c -o app")
    reset, *_ = keepmark.open(project.path / "app").stack().rows
    assert reset.bounded and reset.path[-1].name == "early" and 54 <= reset.worst <= 58


@pytest.mark.parametrize(
    ("compiler", "call"),
    [
        ("avr-gcc -mmcu=atmega328p -Os", "static volatile float x; x = __builtin_sin(x); big();"),
        ("arm-none-eabi-gcc -mcpu=cortex-m4 -nostartfiles -e main", "undo(&steps[2], 3);"),
    ],
    ids=["after a function whose symbol overlaps another", "by a negative index"],
)
def test_a_deep_call_is_not_overlooked(project, compiler, call):
    source = """
        __attribute__((noinline)) void big(void) { volatile char b[300]; b[0] = b[299] = 1; }
        void small(void) {} void tiny(void) {} void (*const steps[])(void) = {big, small, tiny};
        void undo(void (*const *last)(void), int n) { for (int i = 0; i < n; i++) last[-i](); }
        __attribute__((noinline)) void job(void) { %s } int main(void) { for (;;) job(); }
    """
    project.write({"a.c": source % call}).run(f"{compiler} a.c -lm -o app")
    (row,) = project.json("stack app job")["rows"]
    assert row["bounded"] and row["worst"] >= 300


@pytest.mark.parametrize("name", ["setjmp", "save"])
@pytest.mark.parametrize("way", ["", "OUTLINED_FUNCTION_0", "wrapper"])
def test_a_second_return_is_followed(project, name, way):
    source = f"""int jump[2]; int {way or name}(int *) __attribute__((returns_twice));
        #define CODE(name, text) __asm__(".text; .thumb_func; .type " #name ", %function;" #name ":" text)
        CODE({name}, "mov r1, sp; stm r0!, {{r1, lr}}; movs r0, #0; bx lr; .size {name}, . - {name}");
        CODE({way or "unused"}, "b {name}; .size {way or "unused"}, 2");
        void f(void) {{
            volatile int is_open = 0;
            if ({way or name}(jump)) {{ if (is_open) large(); return; }}
            is_open = 1; small();
        }}"""
    row = row_of(project, source)
    assert row.bounded and row.path[-1].name == "large"


@pytest.mark.parametrize(
    ("source", "count"),
    [
        ("ISR(INT0_vect) BODY ISR(INT1_vect, ISR_ALIASOF(INT0_vect));", 2),
        ("ISR(INT0_vect) {} ISR(BADISR_vect) BODY", 24),
    ],
)
def test_an_avr_handler_nests_once_for_each_vector(project, source, count):
    start = "#include <avr/interrupt.h>\n#define BODY { volatile char a[200]; a[0] = 1; }\n"
    project.write({"a.c": start + source + " int main(void) { for (;;); }"})
    project.run("avr-gcc -mmcu=atmega328p -Os a.c -o app")
    stacks = keepmark.open(project.path / "app").stack()
    assert stacks.all_nested.worst // max(each.worst for each in stacks.rows) == count


@pytest.mark.parametrize(
    ("inlined", "is_known"),
    [
        ("prvCreateTask(second);", True),
        ("pxPortInitialiseStack(0, 0, second);", True),
        ("stack[0] = second; stack[1] = prvTaskExitError;", False),
        ("stack[0] = second; prvAddNewTaskToReadyList();", False),
        ("stack[0] = prvIdleTask;", False),
    ],
)
def test_a_creator_may_be_inlined_into_only_some_callers(project, inlined, is_known):
    source = f"""#define KEPT __attribute__((noipa)) void
        void *pxCurrentTCB; Step volatile stack[2];
        KEPT {"prvIdleTask" if "Idle" in inlined else "second"}(void) TAKES(80)
        KEPT prvTaskExitError(void) {{}}
        KEPT xTaskCreate(Step s) {{}} KEPT prvCreateTask(Step s) {{}} KEPT prvAddNewTaskToReadyList(void) {{}}
        KEPT pxPortInitialiseStack(int top, int end, Step s) {{}}
        KEPT f(void) {{ xTaskCreate(small); }} KEPT g(void) {{ {inlined} }}"""
    tasks = [each for each in built(project, source).stack().rows if each.kind == "task"]
    assert [each.bounded for each in tasks] == [True, is_known]


def test_diff_keeps_namesakes_apart(project):
    work = """static __attribute__((noipa)) void work(void) {{ volatile char a[{}]; a[0] = 1; }}
        void {}(void) {{ work(); }}"""
    project.write({"other.c": work.format(500, "g")})
    built(project, work.format(8, "f"), level="-Os other.c")
    project.run("cp app old")
    built(project, work.format(200, "f"), "[stack]\nbudget.work = 600", level="-Os other.c")
    assert "work (8 -> 200)" in project.run("keepmark diff old app").stdout


def test_a_function_and_its_parts_fail_a_budget_once(project):
    source = """OWN static void part(void) __asm__("f.part.0"); static void part(void) { large(); n = 0; }
        void f(void) { if (n) part(); }"""
    image = built(project, source, "[stack]\nbudget.f = 64")
    findings = image.check(policy=project.path / "keepmark.toml", image_only=True).findings
    (finding,) = (each for each in findings if each.code == "stack-over-budget")
    assert [each[0] for each in finding.chain] == ["f", "large"]
    assert [each.name for each in image.stack("f").rows] == ["f"]


@pytest.mark.parametrize("chip", ["atmega328p", "atmega2560", "atxmega128a1", "attiny85", "atmega128"])
def test_avrs_longjmp_leads_back_to_its_setjmp(project, chip):
    source = """#include <setjmp.h>
        jmp_buf back; volatile char n;
        __attribute__((noinline)) void fail(void) { longjmp(back, 1); }
        __attribute__((noinline)) void work(void) { if (n) fail(); n = 0; }
        __attribute__((noinline)) void large(void) { volatile char a[400]; a[0] = 1; }
        int main(void) { if (setjmp(back)) large(); else work(); for (;;); }"""
    project.write({"a.c": source})
    project.run(f"avr-gcc -mmcu={chip} -Os a.c -o app")
    reset = keepmark.open(project.path / "app").stack().rows[0]
    assert reset.bounded and 400 < reset.worst < 420


@pytest.mark.parametrize(
    "loop",
    [
        "dls lr, r0; 1: nop; le lr, 1b; bl large",
        "wls lr, r0, 2f; pop {r4, pc}; 2: bl large",
        "b 2f; 1: bl large; pop {r4, pc}; 2: dls lr, r0; le lr, 1b",
        "b 2f; 1: bl large; pop {r4, pc}; 2: le 1b",
    ],
)
def test_the_loops_of_armv8_1_m_are_followed(project, loop):
    source = f'__attribute__((naked)) void f(void) {{ __asm__("push {{r4, lr}}; {loop}; pop {{r4, pc}}"); }}'
    row = row_of(project, source, driver="arm-none-eabi-gcc -mcpu=cortex-m55+nomve")
    assert (row.bounded, row.worst) == (True, 408)


def test_an_unknown_instruction_is_shown(project):
    (gap,) = row_of(project, 'void f(void) { __asm__(".inst.w 0xf020e001"); }').unbounded
    assert gap.message.endswith("20 f0 01 e0")


@pytest.mark.parametrize("cpu", ["cortex-m4", "cortex-r5 -marm", "cortex-r5 -mthumb"])
@pytest.mark.parametrize(
    ("text", "worst"),
    [("vpush {s0-s31}; vpop {s0-s31}", 128), (".inst 0xecc66a57", None), (".inst 0xed2d0b00", None)],
)
def test_a_long_list_of_float_registers_is_no_crash(project, cpu, text, worst):
    project.write({"a.c": f'void _start(void) {{ __asm__("{text}"); }}'})
    project.run(f"arm-none-eabi-gcc -mcpu={cpu} -mfpu=vfpv3xd -mfloat-abi=hard -Os -nostdlib a.c -o app")
    (row,) = keepmark.open(project.path / "app").stack("_start").rows
    assert (row.worst if row.bounded else None) == worst


@pytest.mark.parametrize(
    ("driver", "size"),
    [
        *(("avr-gcc -mmcu=attiny2313", each) for each in (50, 60, 140)),
        ("arm-none-eabi-gcc -mcpu=cortex-a9 -marm -mapcs-frame -nostdlib -e main", 40),
    ],
)
def test_unusual_prologues_have_the_frames_that_gcc_states(project, driver, size):
    need(driver.split()[0])
    source = f"""volatile int n; __attribute__((noinline)) void g(void) {{ n = 0; }}
        __attribute__((noinline)) void f(void) {{ volatile char a[{size}]; a[n] = 1; g(); n = a[0]; }}
        int main(void) {{ f(); for (;;); }}"""
    project.write({"a.c": source})
    project.run(f"{driver} -Os -fstack-usage -c a.c")
    project.run(f"{driver} a.o -o app")
    (row,) = keepmark.open(project.path / "app").stack("f").rows
    assert row.bounded and f":f\t{row.frame}\t" in (project.path / "a.su").read_text()


def test_diff_blames_the_frame_that_grew_in_a_recursion(project):
    source = """OWN void value(int); OWN void array(int d) { value(d - 1); n = 1; }
        OWN void value(int d) { volatile char a[SIZE]; a[0] = 1; if (d) array(d); n = a[0]; }
        void f(void) { array(n); n = 0; }"""
    policy = "[stack]\nrecursion.value = 5\nbudget.f = 9000"
    built(project, source, policy, "-Os -DSIZE=16")
    project.run("cp app old")
    built(project, source, policy, "-Os -DSIZE=116")
    assert "mostly in value" in project.run("keepmark diff old app").stdout


def test_a_name_may_follow_an_option(project):
    built(project, "")
    shown = project.run("keepmark stack app --paths small --format text large").stdout
    assert shown == project.run("keepmark stack app small large").stdout


CLASS = """struct B { virtual void one() { n = 1; } virtual void two() { large(); } };
    B b; B *volatile some = &b;"""
CXX = "-O2 -fno-rtti -fno-exceptions"


@pytest.mark.parametrize("driver", [GCC, CLANG])
@pytest.mark.parametrize(
    "call",
    [
        "B *o = (B *)device; o->two();",
        "struct Ops { Run first, run; } **d = (Ops **)device; (*d)->run(d);",
        "void ***d = (void ***)device; ((Run)(*d)[1])(d);",
    ],
)
def test_a_virtual_call_may_lead_into_rom_until_it_is_declared_not_to(project, driver, call):
    source = f"""{CLASS} typedef void (*Run)(void *); void *volatile device;
        void f() {{ {{ {call} }} some->one(); n = 0; }}"""
    options = {"name": "fw.cpp", "level": CXX, "driver": driver}
    row = row_of(project, source, **options)
    assert [each.reason for each in row.unbounded] == ["virtual-call"] and row.worst >= 400
    row = row_of(project, source, CONTAINED, **options)
    assert row.bounded and row.worst >= 400


def test_a_table_behind_a_cast_may_hold_a_pointer_from_a_packed_structure(project):
    source = """struct B { virtual void one() { n = 1; } virtual void two() { n = 2; } } b;
        struct __attribute__((packed)) Command { char id; Step run; } command = {1, large};
        void ***volatile device; void f() { void ***d = device; ((void (*)(void *))(*d)[1])(d); }"""
    row = row_of(project, source, CONTAINED, name="fw.cpp", level=CXX)
    assert not row.bounded or row.worst >= 400


@pytest.mark.parametrize("name", ["aarch64", "riscv64"])
def test_neither_a_string_nor_a_page_is_a_function(project, name):
    need(TARGETS[name].compiler.split()[0])
    source = """volatile int n; const char *volatile text;
        struct B { virtual void one() { n = 2; } } b; B *volatile some = &b;
        extern "C" __attribute__((noinline)) void f() { some->one(); n = 0; }
        extern "C" __attribute__((section(".first"))) void _start() { for (;;) { f(); text = "hello"; } }"""
    script = """SECTIONS { .text 0x40200000 : { *(.first) *(.text*) *(.*rodata*) }
        .data 0x40300000 : { *(.*data*) } }"""
    project.write({"a.cpp": source, "a.ld": script, "keepmark.toml": CONTAINED})
    project.run(f"{TARGETS[name].compiler} {CXX} -g -nostdlib -T a.ld a.cpp -o app")
    assert project.json("stack app f")["rows"][0]["bounded"]


def test_each_creator_of_chibios_starts_a_task(project):
    source = """typedef struct { const char *name; int priority; Step entry; } Described;
        #define KERNEL __attribute__((noipa)) void
        KERNEL chThdCreate(const Described *d) {}
        KERNEL chThdCreateFromHeap(int a, int b, int c, int d, Step e) {}
        KERNEL chThdCreateFromMemoryPool(int a, int b, int c, Step e) {}
        void third(void) { n = 3; } const Described d = {"d", 1, third};
        void f(void) { chThdCreateFromHeap(0, 0, 0, 0, small); chThdCreateFromMemoryPool(0, 0, 0, large);
            chThdCreate(&d); }"""
    rows = built(project, source).stack().rows
    assert {each.name for each in rows if each.kind == "task"} == {"small", "large", "third"}


def test_what_an_unknown_kernel_may_start_has_a_row(project):
    source = "void worker(void) { for (;;) large(); } Step threads[] = {worker, small};"
    (row,) = (each for each in built(project, source).stack().rows if each.kind == "function")
    assert row.name == "worker" and row.worst >= 400


@pytest.mark.parametrize("gap", [".org table + 28", ".rept 6; nop; .endr", ".rept 6; mret; .endr"])
def test_a_table_for_mtvec_goes_on_after_a_gap(tmp_path, gap):
    target = TARGETS["riscv32"]
    need(target.compiler.split()[0])
    source = f"""void tick(void) {{ for (;;); }} void fault(void) {{ for (;;); }}
        __asm__(".text; .option push; .option norvc; .option norelax; .balign 64;"
            "table: j fault; {gap}; j tick; .option pop");
        int main(void) {{ __asm__(".option arch, +zicsr; la t0, table + 1; csrw mtvec, t0"); for (;;); }}"""
    rows = keepmark.open(build(tmp_path, target, source, "-O0")).stack().rows
    assert {"tick", "fault"} <= {each.name for each in rows if each.kind == "handler"}
