"""Where the user's own link gives the evidence, its outputs are those of the plain link."""

import os
import re
import shutil

import pytest

from samples import SPLIT
from support import need

FILES = {
    "main.c": """
        __attribute__((used)) static const char stamp[] = "1";
        char *gets(char *), line[9];
        int api(void);
        int main(void) { return api() + !gets(line); }
    """,
    "api.c": '__attribute__((section(".fast"))) int api(void) { return 1; }',
    "idle.c": "__attribute__((used)) int idle = 1;",
}
PROGRAMS = {"bfd": "ld.bfd", "gold": "ld.gold", "mold": "ld.mold", "lld": "ld.lld-22"}


def prepared(project, cc, linker, script=""):
    """The link's command. Each run of the linker leaves a line in `runs`."""
    need(cc.split()[0], PROGRAMS[linker])
    real = shutil.which(PROGRAMS[linker])
    spy = f'#!/bin/sh\n{script}\n[ "$1" = --version ] || echo "$*" >>runs\nexec {real} "$@"\n'
    project.write(FILES | {f"bin/ld.{linker}": spy})
    (project.path / f"bin/ld.{linker}").chmod(0o755)
    project.build(f"{cc} -O2 -gdwarf-4 {SPLIT} -c main.c api.c idle.c").run("ar rcs lib.a api.o idle.o")
    return f"{cc} -O2 -gdwarf-4 -Bbin -fuse-ld={linker} main.o lib.a -Wl,--gc-sections -o app"


def outputs(project, command, status=0, **settings):
    (project.path / "runs").write_text("")
    done = project.run(command, status, **settings)
    runs = [run for run in (project.path / "runs").read_text().splitlines() if "--version" not in run]
    files = {p.name: p.read_bytes() for p in project.path.glob("*") if p.is_file() and p.name != "runs"}
    files.pop("app.keepmark", None)
    # GNU ld's warnings name the optimiser's temporary object.
    return len(runs), (done.stdout, re.sub(r"\S*(ltrans|lto-llvm|generated)\S*", "", done.stderr), files)


def fates(project):
    check = project.json("check app")
    return check["unexplained"], {mark["name"]: mark["cause"] for mark in check["marks"]}


@pytest.mark.parametrize(
    ("cc", "linker", "options"),
    [
        ("gcc", "bfd", "-Wl,-Map=app.map,--cref,--print-memory-usage"),
        ("gcc", "gold", "-Wl,--icf=all"),
        ("gcc", "mold", ""),
        ("clang-22", "lld", "-Wl,--print-memory-usage"),
        ("gcc -flto", "bfd", ""),
        ("gcc -flto", "gold", ""),
        ("gcc -flto", "mold", ""),
        ("clang-22 -flto", "bfd", ""),
        ("clang-22 -flto", "gold", ""),
        ("clang-22 -flto", "lld", ""),
        ("clang-22 -flto=thin", "lld", "-Wl,-Map=app.map"),
    ],
)
def test_one_link_gives_what_two_do(project, cc, linker, options):
    command = f"{prepared(project, cc, linker)} {options}"
    assert outputs(project, command) == outputs(project, f"keepmark run {command}")
    found = fates(project)
    assert outputs(project, f"keepmark run {command} -Wl,--no-print-gc-sections")[0] == 2
    assert found == fates(project) and found[1]["idle"] == "member-not-loaded"


def test_mold_takes_from_a_shared_library_what_a_later_archive_has_too(project):
    command = prepared(project, "gcc", "mold").replace("lib.a", "./libapi.so lib.a")
    project.run("gcc -shared -fPIC api.c -o libapi.so")
    assert outputs(project, f"keepmark run {command}")[0] == 1
    assert (fates(project)[0], fates(project)[1]["api"]) == (0, "member-not-loaded")


@pytest.mark.parametrize("option", ["-Wl,-rpath", "-fdump-final-insns", "-ftest-coverage -frandom-seed=1"])
def test_an_option_that_ours_could_disturb(project, option):
    """The first lacks its value, and the others write files beside the image."""
    command = f"{prepared(project, 'gcc -flto', 'bfd')} {option}"
    before, results = set(project.path.iterdir()), []
    for launcher in ("", "keepmark run"):
        status = project.run(f"{launcher} {command}", status=None).returncode
        made = {path for path in set(project.path.iterdir()) - before if path.suffix != ".keepmark"}
        results.append((status, made, (project.path / "app").read_bytes() if "-Wl" in option else b""))
        list(map(os.unlink, made))
    assert results[0] == results[1]


def test_fatal_warnings_are_the_users_alone(project):
    command = prepared(project, "gcc", "bfd") + " -Wl,--fatal-warnings"
    assert outputs(project, f"keepmark run {command}", status=1)[1] == outputs(project, command, status=1)[1]
    project.write({"gets.c": "char *gets(char *line) { return line; }"}).build("gcc -c gets.c")
    assert outputs(project, f"keepmark run {command} gets.o") == outputs(project, f"{command} gets.o")


def test_output_that_may_not_be_ours_comes_from_a_plain_link(project):
    command = prepared(project, "gcc", "bfd", script='case "$*" in *--version*) ;; *) echo Linking;; esac')
    assert outputs(project, command)[1] == outputs(project, f"keepmark run {command}")[1]
    assert fates(project)[1]["stamp"] == "unreferenced"


def test_thin_lto_in_a_link_that_says_full(project):
    command = prepared(project, "clang-22 -flto=thin", "lld") + " -flto=full"
    assert outputs(project, command)[1] == outputs(project, f"keepmark run {command}")[1]
    assert fates(project)[0] == 0


def namesakes(project, sources, options=""):
    """How often ThinLTO links files that are all called `part.c`. The answers are those of two links."""
    command = prepared(project, f"clang-22 -flto=thin {options}", "lld")
    for number, source in enumerate(sources):
        project.write({f"{number}/part.c": source})
        project.build(f"clang-22 -flto=thin -O2 {SPLIT} {options} -c {number}/part.c -o {number}/part.o")
        command += f" {number}/part.o"
    runs, watched = outputs(project, f"keepmark run {command}")
    assert watched == outputs(project, command)[1]
    project.build(command)
    found = project.json("check app --all")["marks"], project.json("why app start")
    assert outputs(project, f"keepmark run {command} -Wl,--no-print-gc-sections")[0] == 2
    assert found == (project.json("check app --all")["marks"], project.json("why app start"))
    return runs


START = 'int puts(char *); __attribute__((constructor)) static void start(void) {{ puts("{0}"); }}'


def test_thin_lto_tells_sources_of_one_name_apart_by_what_they_define(project):
    own = "__attribute__((used)) int own{0}(void) {{ return {0}; }}"
    sources = [(START + own).format(number) for number in range(6)]
    assert namesakes(project, [*sources, "int dropped;", "int dropped_too;"]) == 1


def test_thin_lto_runs_again_for_sources_that_cannot_be_told_apart(project):
    assert namesakes(project, [START.format(number) for number in range(3)]) == 2


def test_thin_lto_runs_again_where_a_part_goes_through_full_lto(project):
    source = START.format(0) + "void (*volatile hook)(void) = start; int calls(void) { hook(); return 1; }"
    options = "-fsanitize=cfi-icall -fno-sanitize-ignorelist -fvisibility=hidden"
    assert namesakes(project, [source], options) == 2


def test_thin_lto_leaves_the_users_cache_as_it_would_be(project):
    command = prepared(project, "clang-22 -flto=thin", "lld") + " -Wl,--thinlto-cache-dir=theirs"
    project.build(command)
    assert len(list(project.path.glob("theirs/llvmcache-*"))) == 2 and fates(project)[0] == 0


def test_a_comma_in_the_temporary_folder(project):
    command = prepared(project, "clang-22 -flto", "lld")
    os.mkdir(folder := project.path / "a,b")
    assert outputs(project, command) == outputs(
        project, f"keepmark run {command}", env={"TMPDIR": str(folder)}
    )


def test_a_limit_on_file_size_does_not_reach_our_listing(project):
    names = "".join(f"int {'n' * 200}{number} = 1;" for number in range(300))
    command = prepared(project, "gcc", "bfd") + " many.o"
    project.write({"many.c": names}).build(f"gcc {SPLIT} -c many.c")
    project.run(["keepmark", "run", "sh", "-c", f"prlimit --fsize=50000 {command}"])
    assert fates(project)[1]["stamp"] == "unreferenced"
