"""Random programs in which each function reaches a deep call by one detour that is easy to overlook.

In `painted`, a lost call is hidden unless it lies on the deepest path. Here each has a row of its own.
"""

import random
import re
import subprocess

import keepmark
from emulated import LIBRARY, TARGETS, build
from painted import deepest

DEPTH = 200
PRELUDE = f"""#include <stdint.h>\n#include <stddef.h>\n#include <stdarg.h>
    {LIBRARY.replace("void *mem", "__attribute__((used)) void *mem")}
    #define OWN __attribute__((noinline, used))
    typedef void (*Step)(void); int main(void); void virtual_call(void);
    volatile int sink, hits, zero, one = 1, two = 2, three = 3; volatile char finished;
    OWN void deep(void) {{ volatile char a[{DEPTH}]; a[zero] = a[{DEPTH} - one] = 1; hits++; }}
    OWN void flat(void) {{ sink = 1; }} OWN void even(void) {{ sink = 2; }}
    OWN void put(Step *at, Step step) {{ *at = step; }} OWN void set(int *at) {{ *at = two; }}
    OWN void run(Step step) {{ step(); sink = 0; }}
    OWN void last(int n, ...) {{ va_list v; va_start(v, n); Step s = flat;
        while (n--) s = va_arg(v, Step); va_end(v); s(); }}
"""
CLASSES = """extern "C" void deep(), flat();
    struct A { virtual void one() { flat(); } virtual void two() { flat(); } };
    struct B { virtual void three() { flat(); } };
    struct C : A, B { void three() { deep(); } } c; B b; B *volatile some[] = {&b, &c};
    extern "C" void virtual_call() { some[0]->three(); some[1]->three(); }"""
# In each, `N` is a small number and `@` makes a name unique. The first part stands outside the function.
TABLES = (
    "static const Step a@[] = {flat, even}, b@[] = {deep, even}, c@[] = {even, flat};"
    " OWN void others@(void) { a@[sink](); b@[sink](); c@[sink](); }"
)
DETOURS = {
    "index less": (TABLES, "int i = zero + N; sink = i; b@[sink - N]();"),
    "index plus": (TABLES, "sink = zero - N; b@[sink + N]();"),
    "byte less": (TABLES, "volatile unsigned char i = N; b@[i - N]();"),
    "late in a loop": (TABLES, "for (int i = 0; i < N + 2; i++) if (i >= zero + N) b@[i - N]();"),
    "backwards": (TABLES, "for (const Step *p = b@ + two; p != b@;) (*--p)();"),
    "from the end": (TABLES + " OWN void back@(const Step *end) { end[-two](); }", "back@(b@ + 2);"),
    "masked": (TABLES, "b@[two & 1]();"),
    "remainder": (TABLES, "b@[(unsigned)(three + 1) % 2]();"),
    "chosen table": (TABLES, "(one ? b@ : zero ? a@ : c@)[zero]();"),
    "rows": ("static const Step t@[2][3] = {{flat, even, flat}, {even, flat, deep}};", "t@[one][two]();"),
    "members": (
        "static const struct { int id; Step open, close; } t@[] = {{1, flat, even}, {2, even, deep}};",
        "for (int i = 0; i < 2; i++) if (t@[i].id == two) t@[i].close();",
    ),
    "packed": (
        "static const struct __attribute__((packed)) { char id; Step s; } t@[] = {{1, flat}, {2, deep}};",
        "t@[one].s();",
    ),
    "ended by null": (
        "static const Step t@[] = {flat, even, deep, 0};",
        "for (const Step *p = t@; *p;) (*p++)();",
    ),
    "checked": (
        "static const Step t@[] = {flat, even, deep};",
        "int i = two + N; if (i >= N && i < N + 3) t@[i - N]();",
    ),
    "rotated": (
        "",
        "Step a = flat, b = even, c = deep; for (int i = 0; i < three; i++) { a(); a = b; b = c; }",
    ),
    "changed": ("", "Step s = flat; put(&s, deep); s();"),
    "changed by index": ("", "Step t[2] = {flat, flat}; t[one] = deep; t[1]();"),
    "changed flag": ("", "int flag = 0; set(&flag); if (flag) deep();"),
    "changed byte": ("", "volatile union { int a; char b[4]; } u; u.a = 0; u.b[1] = 1; if (u.a) deep();"),
    "passed": ("", "run(flat); run(one ? deep : even);"),
    "passed in a list": ("", "last(two, flat, deep);"),
    "label": ("", "static void *const t[] = {&&a, &&b}; goto *t[one]; a: flat(); return; b: deep();"),
    "label in RAM": (
        "",
        "static void *volatile t[] = {&&a, &&b}; goto *t[one]; a: flat(); return; b: deep();",
    ),
    "second return": (
        "static void *to@[5]; OWN void leap(void **to) { __builtin_longjmp(to, 1); }",
        "volatile int is_open = 0; if (__builtin_setjmp(to@)) { if (is_open) deep(); return; }"
        " is_open = 1; leap(to@);",
    ),
    "switch": (
        "",
        "switch (three + N) { case N: flat(); case N + 1: even(); break; case N + 2: sink = 7; break;"
        " case N + 3: deep(); break; case N + 4: sink = 9; case N + 5: flat(); break;"
        " default: __builtin_unreachable(); }",
    ),
    "late turn": ("", "for (int i = 0; i < 40; i++) { sink = i; if (i == 20 + N) deep(); }"),
    "two conditions": ("", "int a = two, b = 0; if (a > 1) b = N; sink = b; if (a <= three && b) deep();"),
    "from a float": ("static volatile float x@ = 2;", "sink = 3; if ((int)x@ == 2) deep();"),
    "carry": ("", "unsigned sum; if (__builtin_add_overflow(-1u, (unsigned)two, &sum)) deep();"),
    "wide": ("", "if (((int64_t)one << 33) - 1 > (int64_t)N << 28) deep();"),
    "virtual": ("", "virtual_call();"),
}
CLANG = {
    "cortex-m0": "thumbv6m-none-eabi",
    "cortex-m4": "thumbv7em-none-eabi",
    "arm": "armv7a-none-eabi -mfpu=none",
    "riscv32": "riscv32 -march=rv32imac",
    "riscv64": "riscv64 -march=rv64imac -mcmodel=medany",
}
OPTIONS = (
    "",
    "-fdata-sections -ffunction-sections",
    "-fno-omit-frame-pointer",
    "-funroll-loops",
    "-fno-jump-tables",
)


def target_of(name, pick):
    target = TARGETS[name]
    if name not in CLANG or pick.random() < 0.5:
        return target
    libgcc = subprocess.check_output([*target.compiler.split(), "-print-libgcc-file-name"], text=True)
    folder = libgcc.rpartition("/")[0]
    link = f"-fuse-ld=lld -L{folder} -Wl,--section-start=.ARM.exidx={target.origin + 0x30000:#x}"
    return target._replace(compiler=f"clang-22 --target={CLANG[name]} {link}")


def trial(folder, name, seed, level, count=8):
    """The row of each detour, by its name. The run ends only if each has led to the deep call."""
    pick = random.Random(seed)
    target, options = target_of(name, pick), f"{level} {pick.choice(OPTIONS)}"
    lacking = {"from a float"} if name == "aarch64" else set()
    lacking |= {"second return"} if name.startswith("avr") or "clang" in target.compiler else set()
    lacking |= {"carry"} if name.startswith("avr") else set()
    # A table with the deep call would be a rival of the other tables, and hide their loss.
    tabled = [each for each, (outside, _) in DETOURS.items() if "deep" in outside]
    others = [each for each in DETOURS if each not in tabled and each not in lacking]
    chosen, lines = [pick.choice(tabled), *pick.sample(others, count - 1)], [PRELUDE]
    for number, each in enumerate(chosen):
        outside, body = DETOURS[each]
        text = f"{outside} OWN void detour@(void) {{ {body} {pick.choice(['', 'sink = 0;'])} }}"
        text = re.sub(r"\bN\b", str(pick.randrange(1, 5)), text)
        lines.append(text.replace("@", str(number)))
    calls = " ".join(f"hits = 0; detour{number}(); while (!hits);" for number in range(count))
    lines.append(f"OWN int main(void) {{ {calls} for (;;) finished = 1; }}")
    (folder / "classes.cpp").write_text(CLASSES)
    (folder / "keepmark.toml").write_text("stack.self_contained = true\nstack.calls.leap = []")
    path = build(folder, target, "\n".join(lines), f"{options} -fno-rtti -fno-exceptions classes.cpp")
    assert deepest(name, path) >= DEPTH
    rows = keepmark.open(path).stack("detour*", policy=folder / "keepmark.toml").rows
    return {chosen[int(row.name.removeprefix("detour"))]: row for row in rows}
