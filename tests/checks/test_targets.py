"""feature-leak, attribute-changed, wrap-bypassed, and the target in `why`."""

import re

import pytest

from elf_links import ARM, SPLIT, gcc_with, why

MIDPOINT = "[[gnu::noinline]] inline float midpoint(float a, float b) { return (a + b) / 2; }"
MAIN = (
    "float fast(float), plain(float); volatile int has; int main() { return has ? fast(has) : plain(has); }"
)
PLAIN = "float plain(float a) { return midpoint(a, a + 2); }"
BARE = "-nostdlib -static -Wl,-e,main"


def findings(project, code):
    return [each for each in project.json("check app")["findings"] if each["code"] == code]


def dispatch(project, header, compiler="g++", feature="-mavx2", link="", before="", main=""):
    project.write(
        {
            "shared.h": header,
            "fast.cpp": '#include "shared.h"\nfloat fast(float a) { return midpoint(a, a + 1); }',
            "plain.cpp": f'#include "shared.h"\n{before} {PLAIN}',
            "main.cpp": MAIN,
        }
    )
    project.build(
        f"{compiler} {feature} -c fast.cpp", f"{compiler} -c plain.cpp", f"{compiler} {main} -c main.cpp"
    )
    return findings(project.build(f"{compiler} main.o fast.o plain.o {link} -o app"), "feature-leak")


@pytest.mark.parametrize(
    ("compiler", "link"),
    [
        ("g++ -O1 -flto", ""),
        ("clang++-22 -O1 -flto", "-fuse-ld=lld"),
        ("clang++-22 --target=x86_64-apple-macos11", "-fuse-ld=lld -nostdlib -Wl,-undefined,dynamic_lookup"),
        (
            "clang++-22 --target=x86_64-windows-msvc",
            "-fuse-ld=lld -nostdlib -Wl,-entry:main,-alternatename:_fltused=main",
        ),
    ],
)
def test_a_copy_with_avx_reaches_the_fallback(project, compiler, link):
    (leak,) = dispatch(project, MIDPOINT, compiler, link=link)
    assert (leak["severity"], leak["name"]) == ("error", "midpoint")
    assert re.search(r"fast.cpp, built with `-mavx2`, and needs AVX .*`plain` .* plain.cpp", leak["message"])


def test_a_leak_behind_another_copy_and_its_fix(project):
    header = MIDPOINT.replace("midpoint", "inner") + "inline int outer() { return inner(1, 2); }"
    header += "inline int twice() { return outer() + outer(); }\n#define midpoint(a, b) twice()"
    assert {each["name"] for each in dispatch(project, header)} == {"inner", "outer"}
    assert why(project, "inner")[0]["target"] == ["-mavx2"] and why(project, "plain")[0]["target"] == []
    assert "compiled with -mavx2" in project.run("keepmark why app fast").stdout
    assert project.run("qemu-x86_64 -cpu Nehalem ./app", status=None).returncode < 0
    assert not findings(project.build("g++ main.o plain.o fast.o -o app"), "feature-leak")
    assert project.run("qemu-x86_64 -cpu Nehalem ./app", status=None).returncode >= 0


def test_atomics_on_aarch64(project):
    header = "int n; inline float midpoint(float, float) { return __atomic_fetch_add(&n, 1, 0); }"
    compiler = "clang++-22 --target=aarch64-none-elf"
    (leak,) = dispatch(project, f"inline {header}", compiler, "-march=armv8.1-a", f"-fuse-ld=lld {BARE}")
    assert leak["severity"] == "error" and "needs ATOMICS (`ldadd`)" in leak["message"]


@pytest.mark.parametrize(
    ("header", "before"),
    [
        ("inline int count(int a) { return a + 1; }\n#define midpoint(a, b) count(3)", ""),
        (f'__attribute__((target("avx2"))) {MIDPOINT.partition("]] ")[2]}', ""),
        (MIDPOINT, '\n#pragma GCC target("avx2")\n'),
    ],
    ids=["no such instruction", "asked for in the copy", "asked for in the caller"],
)
def test_healthy_dispatch(project, header, before):
    assert not dispatch(project, header, before=before)


def test_a_program_that_needs_the_feature_anyway(project):
    assert [each["severity"] for each in dispatch(project, MIDPOINT, main="-mavx2")] == ["note"]


def test_why_shows_a_target_attribute(project):
    source = """
        __attribute__((noinline, target("avx2," "fma"))) static int wide(int a) { return a; }
        int late(int) __attribute__((__target__("sse4.2")));
        int late(int a) { return a; }
        int target(const char *name) { return *name; }
        int main(int a) { return wide(a) + late(a) + target("x"); }
    """
    found = why(project.write({"a.c": source}).build("gcc a.c -o app"), "*")
    targets = {each["name"]: each["target"] for each in found if each["target"]}
    assert targets == {"wide": ['target("avx2,fma")'], "late": ['target("sse4.2")']}


HARD = "-mfloat-abi=hard -mfpu=fpv4-sp-d16"
LOONGARCH = "clang-22 --target=loongarch64-linux-gnu -mabi=lp64s -mno-lsx -fuse-ld=lld -w"
RISCV = "--target=riscv64-unknown-elf -march=rv64gc -mabi=lp64d -fuse-ld=lld -w"


def optimise(project, compiler, linker):
    project.write({"a.c": "volatile float x; int main(void) { x = x * x; }"})
    project.build(
        f"{compiler} -O1 -flto -c a.c", f"{linker} -O1 -flto a.o {BARE} {'-lgcc' * ('gcc' in linker)} -o app"
    )
    return findings(project, "attribute-changed")


@pytest.mark.parametrize(
    ("compiler", "linker", "words"),
    [
        (f"{ARM} {HARD}", ARM, "hard-float, and LTO generated code for soft-float"),
        (LOONGARCH, LOONGARCH, "lp64s"),
    ],
)
def test_an_abi_that_does_not_reach_the_code_generator(project, compiler, linker, words):
    (error,) = (each for each in optimise(project, compiler, linker) if each["severity"] == "error")
    assert error["file"] == "a.c" and words in error["message"]
    assert not optimise(project, compiler, f"{linker} {re.search('`(.*?)`', error['fix'])[1]}")


def test_a_wrong_header_over_right_code_is_a_note(project):
    found = optimise(project, f"clang-14 {RISCV}", f"clang-14 {RISCV}")
    assert found and all(each["severity"] == "note" and "marked as" in each["message"] for each in found)
    assert not optimise(project, f"clang-22 {RISCV}", f"clang-22 {RISCV}")


CLOCK = "volatile int ticks = 7; %s int now(void) { return ticks; } int late(void) { return now() > 6; }"
TEST = "int late(void), now(void), __real_now(void); int __wrap_now(void) { return __real_now() - 7; }"


def wrapped(project, driver, files):
    project.write(files).build(f"{driver} {' '.join(files)} -Wl,--wrap=now -o app")
    return findings(project, "wrap-bypassed"), project.run("./app", status=None).returncode


@pytest.mark.parametrize(
    ("linker", "options", "attribute"),
    [
        ("bfd", "-O0", ""),
        ("gold", f"-O2 {SPLIT}", "__attribute__((noinline))"),
        ("lld", "-O0", ""),
        ("lld", "-O2", ""),
    ],
)
def test_a_call_within_the_defining_file(project, linker, options, attribute):
    files = {"clock.c": CLOCK % attribute, "test.c": TEST + "int main(void) { return late(); }"}
    found, is_bypassed = wrapped(project, f"{gcc_with(linker)} {options}", files)
    assert is_bypassed == ((linker, options) != ("lld", "-O0"))
    assert [(each["severity"], each["file"]) for each in found] == [("error", "clock.c")] * is_bypassed


@pytest.mark.parametrize(
    ("driver", "attribute"),
    [("gcc", ""), ("gcc", "__attribute__((noinline))"), ("clang-22", ""), ("clang-22 -fuse-ld=lld", "")],
)
def test_a_call_across_files_under_lto(project, driver, attribute):
    clock, timer = (CLOCK % attribute).split("int late")
    files = {"clock.c": clock, "timer.c": f"int now(void); int late{timer}"}
    found, is_bypassed = wrapped(
        project, f"{driver} -O2 -flto", files | {"test.c": TEST + "int main(void) { return late(); }"}
    )
    assert is_bypassed == ("lld" not in driver)
    assert [(each["severity"], "LTO" in each["message"]) for each in found] == [("error", True)] * is_bypassed


def test_a_caller_that_nothing_runs_is_a_note(project):
    found, _ = wrapped(
        project, "gcc", {"clock.c": CLOCK % "", "test.c": TEST + "int main(void) { return now(); }"}
    )
    assert [each["severity"] for each in found] == ["note"]
