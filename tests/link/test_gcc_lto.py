"""Statics of one name keep their files through GCC's LTO. `make test-newest` runs these on a recent GCC."""

import pytest

PART = """
    extern volatile int v;
    __attribute__((used)) static int table[2] = {{{0}}};
    __attribute__((noinline, section(".fast"))) static int step(int x) {{ return x * {0}1 + v; }}
    __attribute__((section(".fast"))) static int small(int x) {{ return x + {0} * v; }}
    int run{0}(int x) {{ return step(x) + small(x); }}
"""
MAIN = "volatile int v; int run1(int), run2(int), run3(int); int main() { return run3(v)+run1(v)+run2(v); }"


@pytest.mark.parametrize("seed", ["", "-frandom-seed=1"])
@pytest.mark.parametrize("inputs", ["3.o 1.o 2.o", "lib.a"])
def test_each_partition_tells_whose_statics_it_has(project, seed, inputs):
    cc = f"gcc -O2 -flto=1 --param lto-min-partition=10 {seed}"
    project.write({"main.c": MAIN} | {f"{n}.c": PART.format(n) for n in (1, 2, 3, 4)})
    project.build(f"{cc} -c main.c 1.c 2.c 3.c 4.c").run("gcc-ar rcs lib.a 4.o 2.o 1.o 3.o")
    report = project.build(f"{cc} main.o {inputs} -o app").json("check app")
    found = {
        (each["file"], each["name"]): each["fate"] == "kept" or each["cause"] for each in report["marks"]
    }
    fates = {"table": True, "step": True, "small": "inlined"}
    assert (
        found.items() >= {(f"{n}.c", name): fate for n in (1, 2, 3) for name, fate in fates.items()}.items()
    )


@pytest.mark.parametrize(("language", "lto"), [("c", "-flto"), ("c++", "-flto"), ("c++", "")])
def test_avr_gcc_5_says_what_it_inlined(project, language, lto):
    source = """
        #include <avr/interrupt.h>
        volatile char ticks;
        __attribute__((section(".fast"))) static int next(int x) { return x + ticks; }
        ISR(TIMER1_COMPA_vect) { ticks++; }
        int main(void) { for (;;) ticks = next(ticks); }
    """
    cc = f"avr-gcc -mmcu=atmega328p -Os {lto}"
    project.write({"a.c": source}).build(f"{cc} -x {language} -c a.c", f"{cc} a.o -Wl,--gc-sections -o app")
    found = {
        each["name"]: each["fate"] == "kept" or each["cause"] for each in project.json("check app")["marks"]
    }
    assert found == {"__vector_11": True, "next": "inlined"}
    assert sorted(path.name for path in project.path.iterdir()) == ["a.c", "a.o", "app", "app.keepmark"]
