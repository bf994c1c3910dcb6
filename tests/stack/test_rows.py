"""Rows of small programs: what is resolved, what is refused a bound, and what a declaration changes."""

from pathlib import Path

import pytest

import keepmark
from keepmark.errors import KeepmarkError

GCC = "arm-none-eabi-gcc -mcpu=cortex-m4"
HEADER = Path(keepmark.__file__).parent / "include"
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
    "argument": """OWN void g(Step s) { s(); n = 0; } OWN void h(Step s) { g(s); n = 1; }
        void f(void) { h(small); h(large); }""",
    "operations": """struct Ops { Step open, close; };
        const struct Ops a = {small, small}, b = {small, large};
        OWN void g(const struct Ops *o) { o->close(); } void f(void) { g(n ? &a : &b); }""",
}


@pytest.mark.parametrize("level", ["-O0", "-O2"])
@pytest.mark.parametrize("name", SHOWN)
def test_targets_that_the_image_shows_are_followed(project, name, level):
    row = row_of(project, SHOWN[name], level=level)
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
    row = row_of(project, source, name="fw.cpp", level="-O2 -fno-rtti -fno-exceptions")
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


@pytest.mark.parametrize("driver", [GCC, "clang-22 --target=thumbv7em-none-eabi -fuse-ld=lld"])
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
