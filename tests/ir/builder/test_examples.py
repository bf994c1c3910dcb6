"""The manual's two passes, on C++ with debug information and exceptions."""

import re
from pathlib import Path

import pytest

MANUAL = (Path(__file__).parents[3] / "docs/ir-bodies.md").read_text()
PASSES = dict(re.findall(r"```python\n# (\w+\.py)\n(.*?)```", MANUAL, re.DOTALL))

APP = """
    extern "C" int printf(const char *, ...);
    #define MARKED __attribute__((annotate("trace"), annotate("avx2"), noinline))
    struct Loud { const char *name; ~Loud() { printf("~%s ", name); } };
    struct Big { long v[6]; };
    __attribute__((noinline)) void fail(int n) { if (n == 1) throw 1; if (n == 2) throw 2.0; }
    static inline int twice(int x) { int y = x * 2; return y; }
    extern "C" {
    MARKED int pure(int x) { return twice(x); }
    __attribute__((noinline)) void only_calls_pure(int x) { pure(x); pure(x); }
    MARKED int passes(int n) { fail(n); return n ? 5 : 6; }
    MARKED int cleans(int n) { Loud loud{"loud"}; fail(n); return 7; }
    MARKED int catches(int n) { try { fail(n); } catch (int) { return 8; } return 9; }
    MARKED int jumps(int n) { [[clang::musttail]] return pure(n); }
    MARKED Big sum(Big big, bool flag, signed char step) {
        for (long &each : big.v) each += flag * step;
        return big;
    }
    MARKED void add(float *__restrict to, const float *from, int n) {
        for (int i = 0; i < n; i++) to[i] += from[i];
    }
    }
    template <class T> MARKED T same(T x) { return x; }
    int main(int argc, char **) {
        int (*volatile all[])(int) = {passes, cleans, catches};
        for (int i = 0; i < 3; i++)
            for (int n = 0; n < 3; n++)
                try { printf("=%d\\n", all[i](n)); } catch (...) { printf("caught\\n"); }
        printf("=%d\\n", all[0] == passes ? jumps(argc) : 0);
        printf("=%ld\\n", sum(Big{{argc, 2, 3, 4, 5, 6}}, argc, -argc).v[5]);
        float to[64] = {1}, from[64] = {2};
        add(to, from, 63 + argc);
        printf("=%g\\n", to[0]);
        printf("=%d\\n", same(argc));
    }
"""
HOOKS = """
    extern "C" {
    int printf(const char *, ...); char *getenv(const char *);
    void trace_enter(const char *name) { printf(">%s ", name); }
    void trace_exit(const char *name) { printf("<%s ", name); }
    int has_avx2() { printf("? "); return getenv("FAST") && __builtin_cpu_supports("avx2"); }
    }
"""
TRACED = """\
>passes <passes =6
>passes <passes caught
>passes <passes caught
>cleans ~loud <cleans =7
>cleans ~loud <cleans caught
>cleans ~loud <cleans caught
>catches <catches =9
>catches <catches =8
>catches <catches caught
>jumps <jumps >pure <pure =2
>sum <sum =5
>add <add =3
>_Z4sameIiET_S0_ <_Z4sameIiET_S0_ =1
"""


def build(project, passes, options, version):
    project.write({"app.cpp": APP, "hooks.cpp": HOOKS, **PASSES})
    project.run(f"clang++-{version} -g -O2 {options} -S -emit-llvm app.cpp")
    project.run(f"keepmark ir opt app.ll --passes {passes} --verify -o new.ll")
    assert project.run(f"clang++-{version} -g -O2 -c new.ll").stderr == ""
    project.run("llvm-dwarfdump-22 --verify new.o")
    project.run(f"clang++-{version} -O2 new.o hooks.cpp -o app")


RAW = "-Xclang -disable-llvm-passes"
both = pytest.mark.parametrize(("options", "version"), [("", 22), (RAW, 22), (RAW, 14)])


@both
def test_tracing_sees_each_entry_and_exit(project, options, version):
    build(project, "trace.py:Trace", options, version)
    printed = project.run("./app").stdout.splitlines()
    expected = TRACED.splitlines()
    if not options:  # the optimiser has already replaced the last call by its argument
        printed, expected = printed[:-1], expected[:-1]
    assert printed == expected
    assert '("cleans")' in project.run("llvm-dwarfdump-22 --name cleans app").stdout


@both
def test_dispatch_runs_either_copy_alike(project, options, version):
    build(project, "dispatch.py:Dispatch", options, version)
    for variables in ({}, {"FAST": "1"}):
        printed = project.run("./app", env=variables).stdout
        assert printed.replace("? ", "") == re.sub(r"[<>]\w+ ", "", TRACED)
        assert printed.count("?") >= 13
    plain, fast = (project.run(f"objdump -d --disassemble={name} app").stdout for name in ("add", "add.avx2"))
    assert "vaddps" in fast and "vaddps" not in plain and "<add.avx2>" in plain
    assert ("ymm" in fast) == bool(options)  # a loop is vectorised only once
    assert project.run("llvm-dwarfdump-22 --name from app").stdout.count("DW_TAG_formal_parameter") == 2
