"""`--export` keeps what a linker's LTO keeps, and a link takes archives."""

import re
from pathlib import Path

import pytest

from keepmark import ir
from support import need

# z/OS's and Accelerate's names for libm, and Arm64EC's for ordinary functions
OTHERS = re.compile(r"@@.*|v\w+f|#(calloc|free|malloc|__mem\w+_chk)")

TABLE = """
    #define IN(name) __attribute__((section(name)))
    extern "C" IN("commands") const int help = 1;
    IN("commands") __attribute__((used)) static const int quit = 2;
    template <int N> struct Command { IN("commands") static const int entry; };
    template <int N> const int Command<N>::entry = N;
    const int *unused() { return &Command<4>::entry; }
    IN(".data.other") int idle = 8;
    extern "C" const int __start_commands[], __stop_commands[];
    int main() {
        int sum = 0;
        for (auto *p = __start_commands; p < __stop_commands; p++) sum += *p;
        return sum;
    }
"""


@pytest.mark.parametrize("command", ["opt", "link"])
def test_a_table_that_is_read_from_its_bounds_survives_the_next_optimiser(project, command):
    project.write({"a.cpp": TABLE}).run("clang++-22 -O1 -S -emit-llvm a.cpp")
    project.run("clang++-22 a.ll -o app")
    project.run("./app", status=7)
    why = project.run(f"keepmark ir {command} a.ll --export main --why help --why idle -o b.ll").stdout
    assert "__start_commands" in why or "__stop_commands" in why
    assert "idle is removed" in why
    project.run("clang++-22 -O2 b.ll -o app")
    project.run("./app", status=7)


def test_opt_and_link_keep_the_same(project):
    text = """
        @stamp = internal global i32 1, !retain !0
        @inline = linkonce_odr global i32 1, !retain !0
        @idle = global i32 1
        define i32 @__aeabi_idiv(i32, i32) { ret i32 0 }
        define linkonce_odr void @api() { ret void }
        define linkonce_odr float @sinf(float) { ret float 0.0 }
        define i32 @main() { ret i32 0 }
        !0 = !{}
    """
    project.write({"a.ll": text})
    for command in ("opt", "link"):
        project.run(f"keepmark ir {command} a.ll --export main --export api -o b.ll")
        kept = ir.parse(project.run("opt-22 -S -passes=globaldce b.ll").stdout).globals
        assert set(kept) == {"stamp", "inline", "__aeabi_idiv", "api", "sinf", "main", "llvm.used"}
    module = ir.load(project.path / "a.ll")
    ir.run_passes(module, ir.parse_passes("internalize,global-dce"))
    assert list(module.variables) == ["stamp", "inline"]


@pytest.mark.parametrize("thin", ["", "--thin"])
def test_an_archive_stands_for_all_its_members(project, thin):
    sources = {"main.c": "int one(void); int main(void) { return one(); }", "two.c": "int two = 2;"}
    project.write(sources | {"one.c": "int one(void) { return 9; }"})
    project.run("clang-22 -c -emit-llvm main.c one.c two.c")
    project.run(f"llvm-ar-22 {thin} rc lib.a one.bc two.bc")
    project.run("keepmark ir link main.bc lib.a -o ours.ll")
    theirs = ir.parse(project.run("llvm-link-22 -S main.bc lib.a").stdout)
    assert set(ir.load(project.path / "ours.ll").globals) == set(theirs.globals) == {"main", "one", "two"}
    project.run("clang-22 ours.ll -o app")
    project.run("./app", status=9)

    project.run("clang-22 -c two.c")
    project.run("llvm-ar-22 rc native.a two.o")
    assert "native.a(two.o)" in project.run("keepmark ir link main.bc native.a -o x.ll", status=2).stderr
    (project.path / "cut.a").write_bytes((project.path / "native.a").read_bytes()[:-40])
    assert "cut.a" in project.run("keepmark ir link cut.a -o x.ll", status=2).stderr


def test_what_later_passes_call_is_kept(project):
    source = """
        int printf(const char *, ...); int seen;
        #define PLAIN __attribute__((no_instrument_function))
        PLAIN int puts(const char *text) { return seen += 1; }
        PLAIN void __cyg_profile_func_enter(void *function, void *site) { seen += 10; }
        PLAIN void __cyg_profile_func_exit(void *function, void *site) {}
        int main(void) { printf("text\\n"); return *(volatile int *)&seen; }
    """
    project.write({"a.c": source})
    project.run("clang-22 -O2 -Xclang -disable-llvm-passes -finstrument-functions -S -emit-llvm a.c")
    project.run("keepmark ir opt a.ll --export main -o b.ll")
    project.run("clang-22 -O2 b.ll -o app")
    project.run("./app", status=11)


@pytest.mark.parametrize("name", ["api", "_api", "ap*"])
def test_an_export_finds_a_name_that_an_assembly_label_gives(project, name):
    project.write({"a.c": 'int f(void) __asm__("_api"); int f(void) { return 1; } int idle;'})
    project.run("clang-22 --target=arm64-apple-macos -S -emit-llvm a.c")
    assert project.run(f"keepmark ir opt a.ll --export {name} -o b.ll").stderr == ""
    assert list(ir.load(project.path / "b.ll").globals) == ["\1_api"]


@pytest.mark.parametrize(
    ("target", "hook"), [("aarch64-linux", "_mcount"), ("armv7a-linux-gnueabi -meabi gnu", "__gnu_mcount_nc")]
)
def test_the_profilers_hook_is_kept(project, target, hook):
    project.write(
        {"a.c": f"__attribute__((no_instrument_function)) void {hook}(void) {{}} int main(void) {{}}"}
    )
    project.run(f"clang-22 --target={target} -pg -S -emit-llvm -Xclang -disable-llvm-passes a.c")
    assert f"void @{hook}(" in project.run("keepmark ir opt a.ll --export main -o -").stdout


def test_a_replaced_allocator_still_serves_the_library(project):
    source = """
        #include <string>
        char heap[4096];
        void *operator new(unsigned long) { return heap; }
        void operator delete(void *) noexcept {}
        void operator delete(void *, unsigned long) noexcept {}
        int main() { return std::string().append(100, 'x').data() != heap; }
    """
    project.write({"a.cpp": source}).run("clang++-22 -S -emit-llvm a.cpp")
    project.run("keepmark ir link a.ll --export main -o b.ll")
    project.run("clang++-22 b.ll -o app")
    project.run("./app")


def test_each_routine_that_a_code_generator_may_call_is_kept(project):
    """LLVM's list also has the C library's ordinary functions, which its optimiser alone knows."""
    need("llvm-config-22")
    headers = Path(project.run("llvm-config-22 --includedir").stdout.strip()) / "llvm"

    def names(header, table):
        text = (headers / header).read_text()
        return set(re.findall(r'"(.+?)\\0"', text[text.index(table) :].partition(";")[0]))

    routines = names("IR/RuntimeLibcalls.inc", "RuntimeLibcallImplNameTableStorage")
    routines -= names("Analysis/TargetLibraryInfo.inc", "StandardNamesStrTableStorage")
    assert len(routines) > 2000
    module = ir.parse("".join(f'define void @"{name}"() {{ ret void }}\n' for name in [*routines, "idle"]))
    ir.run_passes(module, ir.parse_passes("internalize,global-dce"))
    lost = {name for name in routines - set(module.functions) if not OTHERS.fullmatch(name)}
    assert not lost and "idle" not in module.functions


def test_an_entry_of_init_array_still_runs(project):
    source = """
        static int state; static void start(void) { state = 7; } int main(void) { return state; }
        __attribute__((section(".init_array"))) void (*entry)(void) = start;
    """
    project.write({"a.c": source}).run("clang-22 -S -emit-llvm a.c")
    project.run("keepmark ir opt a.ll --export main -o b.ll")
    project.run("clang-22 -O2 b.ll -o app")
    project.run("./app", status=7)
