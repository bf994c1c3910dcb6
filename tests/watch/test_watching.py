"""Watching one step changes nothing, and its marks reach the link."""

import os
import shutil
import subprocess
import sys

import pytest

from support import Project, need

MAIN = """
    #include "a.h"
    __attribute__((used)) static int stamp = 1;
    __attribute__((section(".fast"))) static int twice(int v) { return v * 2; }
    int main(int argc, char **argv) { int unused; return twice(argc); }
"""
FILES = {"a.c": MAIN, "a.h": "", "b c.c": "int other;\n", "bad.c": "int x = ;\n", "flags": "-c 'b c.c' a.c"}
GC = "-fdata-sections -Wl,--gc-sections"


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".keepmark")
    return {path.name: path.read_bytes() for path in files}


def fates(project, image="app"):
    return {mark["name"]: mark["cause"] for mark in project.json(f"check {image}")["marks"]}


@pytest.mark.parametrize(
    "command",
    [
        "gcc -O2 -Wall -g -MD -MP -save-temps -fstack-usage -Wa,-adhln=a.lst -c a.c",
        "gcc -O2 -Wp,-DX,-MMD,deps -fopt-info-inline=inlined -gsplit-dwarf -c a.c -o out.o",
        "clang-22 -O2 -Wall -MMD -MF deps -MJ entry.json -Rpass=inline --serialize-diagnostics d @flags",
        "gcc -O2 -Wall -MD a.c 'b c.c' -Wl,-Map=app.map -o app",
        "gcc -E a.c",
        "gcc -c bad.c a.c",
        "gcc -Wall -x c -c - -o piped.o",
        "gcc -c missing.c",
        "gcc -O2 -c a.c --dumpbase",
    ],
)
def test_outputs_messages_and_status_are_the_plain_commands(project, command):
    outcomes = []
    for launcher in ("", "keepmark run "):
        shutil.rmtree(project.path)
        done = project.write(FILES).run(launcher + command, status=None, stdin=MAIN)
        files = contents(project.path)
        files = {name: data if name != "app.map" else len(data) for name, data in files.items()}
        outcomes.append((done.returncode, done.stdout, done.stderr, files))
    assert outcomes[0] == outcomes[1]


@pytest.mark.parametrize(
    "locale", [{}, {"LANG": "C"}, {"LC_CTYPE": "C"}, {"LC_ALL": "C"}, {"LANG": "C.UTF-8"}]
)
def test_the_compiler_sees_the_users_locale(project, locale):
    project.write({"é.c": "void f(void) { int unused; }\n"})
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("LC_", "LANG"))}
    plain, watched = (
        subprocess.run(
            [*launcher, "gcc", "-Wall", "-c", "é.c"],
            cwd=project.path,
            env=environment | locale,
            capture_output=True,
        )
        for launcher in ([], ["keepmark", "run"])
    )
    assert b"unused" in plain.stderr
    assert watched.stderr == plain.stderr


@pytest.mark.parametrize("name", ["-", "/dev/stdin"])
def test_marks_come_from_standard_input(project, name):
    project.write(FILES).run(f"keepmark run gcc -I. -O2 {GC} -x c {name} -o app", stdin=MAIN)
    assert fates(project) == {"stamp": "unreferenced", "twice": "inlined"}


def test_marks_survive_ccache_a_move_and_an_archive(project, tmp_path, monkeypatch):
    monkeypatch.setenv("CCACHE_DIR", str(tmp_path / "ccache"))
    project.write(FILES).run("ccache gcc -O2 -fdata-sections -c a.c")
    project.build("ccache gcc -O2 -fdata-sections -c a.c")
    (project.path / "a.o").rename(project.path / "moved.o")
    project.run("ar rcs lib.a moved.o")
    project.build(f"gcc lib.a {GC} -o app")
    assert fates(project) == {"stamp": "unreferenced", "twice": "inlined"}


@pytest.mark.parametrize("cc", ["gcc", "clang-22"])
def test_marks_pass_through_assembly_unless_it_is_edited(project, cc):
    project.write(FILES).build(f"{cc} -O2 -fdata-sections -S a.c", f"{cc} -c a.s", f"{cc} a.o {GC} -o app")
    assert fates(project) == {"stamp": "unreferenced", "twice": "inlined"}
    project.write({"a.s": (project.path / "a.s").read_bytes() + b"\n.text\nnop\n"}).build(
        f"{cc} a.s {GC} -o app"
    )
    assert fates(project) == {}


def test_assembly_that_is_not_for_an_assembler_costs_no_warning(project):
    project.write({"a.c": '__attribute__((used)) static void f(void) { asm("->SIZE 4"); }'}).build(
        "gcc -S a.c"
    )


@pytest.mark.parametrize("stage", ["-S", "-c"])
def test_marks_are_read_when_clang_writes_ir(project, stage):
    done = project.write(FILES).run(f"keepmark check --all -- clang-22 -O2 {stage} -emit-llvm a.c")
    assert "`twice` (section) is lost" in done.stdout and done.stderr == ""


@pytest.mark.parametrize(
    "option",
    ["-fsanitize=cfi -fno-sanitize-ignorelist", "-fwhole-program-vtables -fvirtual-function-elimination"],
)
def test_options_that_clang_allows_only_under_lto(project, option):
    cc = f"clang-22 -O2 -flto -fvisibility=hidden {option}"
    project.write(FILES).build(f"{cc} -c a.c", f"{cc} -fuse-ld=lld a.o {GC} -o app")
    assert fates(project) == {"stamp": "unreferenced", "twice": "inlined"}


def test_a_constructor_is_kept_by_whichever_of_its_symbols_lives(project):
    source = """
        struct K { __attribute__((used, noinline)) K() { asm(""); } };
        struct D : K {};
        int main() { D d; }
    """
    project.write({"a.cpp": source}).build(f"clang++-22 -ffunction-sections a.cpp {GC} -o app")
    assert fates(project) == {"K::K": "entry"}


def test_an_external_constructor_that_clang_ran_is_no_error(project):
    source = (
        "int ready; __attribute__((constructor)) void setup(void) { ready = 5; } int main() { return ready; }"
    )
    project.write({"a.c": source}).build(f"clang-22 -O2 -ffunction-sections a.c {GC} -o app")
    assert fates(project) == {"setup": "folded"}
    project.run("keepmark check app")


def test_a_probe_leaves_no_record(project):
    project.write({"conftest.c": "int main(void) { return 0; }"}).build("gcc conftest.c -o conftest")
    assert sorted(contents(project.path)) == sorted(path.name for path in project.path.iterdir())


def test_a_compile_without_marks_imports_nothing_heavy(project):
    need("gcc")
    project.write({"a.c": "#include <stdio.h>\nint used;\n"})
    done = project.run([sys.executable, "-X", "importtime", "-m", "keepmark", "run", "gcc", "-c", "a.c"])
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "keepmark.record.cache" in imported
    assert imported.isdisjoint({"subprocess", "numpy", "clang", "keepmark.ir", "rich"})


def test_a_compile_with_marks_needs_no_numpy(project):
    need("gcc")
    project.write({"a.c": "__attribute__((used)) int kept;\n"})
    done = project.run([sys.executable, "-X", "importtime", "-m", "keepmark", "run", "gcc", "-c", "a.c"])
    assert "keepmark.watch.compile.matching" in done.stderr and "numpy" not in done.stderr


def test_a_missing_command(tmp_path):
    done = Project(tmp_path).run("keepmark run no-such-gcc -v", status=127)
    assert done.stderr == "keepmark: error: cannot run no-such-gcc: No such file or directory\n"
    assert "use `sh -c`" in Project(tmp_path).run("keepmark run 'make -j2'", status=127).stderr


def test_a_script_needs_no_interpreter_line(project):
    project.write({"build": 'echo "$1"; exit 3'})
    (project.path / "build").chmod(0o755)
    assert project.run("keepmark run ./build 'a b'", status=3).stdout == "a b\n"


def test_the_status_survives_a_parent_that_ignores_its_children(project):
    project.run("env --ignore-signal=CHLD keepmark run sh -c 'exit 3'", status=3)
