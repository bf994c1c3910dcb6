import os
import pty
import shutil
import subprocess
import sys

import pytest

from elf_links import LINKERS, SPLIT, START, causes, compile_plainly, fate, gcc_with, ld
from spies import write_spy

MAIN = "int spare = 1; int main(void) { return 0; }"


def snapshot(project):
    return {path.name: path.read_bytes() for path in project.path.iterdir() if path.suffix != ".keepmark"}


@pytest.mark.parametrize("linker", LINKERS)
@pytest.mark.parametrize(
    "options",
    ["-Wl,-Map,app.map -s", "-Xlinker --print-gc-sections -Wl,--trace", "-Wl,--dependency-file=app.d"],
)
def test_the_users_own_reports_are_untouched(project, linker, options):
    compile_plainly(project, {"a.c": MAIN})
    threads = "-Wl,--no-threads" * (linker == "mold")  # or its lines come in any order
    command = f"{gcc_with(linker)} a.o -Wl,--gc-sections {threads} {options} -o app"
    plain, files = project.run(command), snapshot(project)
    watched = project.run(f"keepmark run -- {command}")
    assert (watched.stdout, watched.stderr, snapshot(project)) == (plain.stdout, plain.stderr, files)
    assert causes(project, "spare") == {"spare": "unreferenced"}


@pytest.mark.parametrize("linker", LINKERS)
def test_response_files_and_awkward_paths(project, linker):
    project.write(
        {
            "my (old) lib/a b.c": "int spare = 1; void used(void) {}",
            "main.c": "void used(void); int main(void) { used(); }",
        }
    )
    project.run(f"gcc {SPLIT} -c 'my (old) lib/a b.c' main.c")
    project.run("ar rcs 'my (old) lib/libé (1).a' 'a b.o'")
    project.write(
        {"outer": "main.o -Wl,@inner -o 'the app'", "inner": "--gc-sections 'my (old) lib/libé (1).a'"}
    )
    project.build(f"{gcc_with(linker)} @outer")
    assert causes(project, image="'the app'").items() >= {"spare": "unreferenced", "used": "entry"}.items()


@pytest.mark.parametrize("linker", LINKERS)
def test_a_failing_link_fails_alike(project, linker):
    compile_plainly(project, {"a.c": "void nowhere(void); int main(void) { nowhere(); }"})
    plain = project.run(command := f"{gcc_with(linker)} a.o -o app", status=1)
    watched = project.run(f"keepmark run -- {command}", status=1)
    assert (watched.stdout, watched.stderr) == (plain.stdout, plain.stderr)
    assert [path.name for path in project.path.glob("app*")] == ["app.keepmark"]


def test_marks_pass_through_a_relocatable_link(project):
    files = {
        "x/part.c": "__attribute__((used, retain)) static int tag = 1;",
        "y/part.c": '__attribute__((used, section(".y"))) static int tag = 2;' + START,
    }
    project.write(files | {"w/part.c": "static int tag = 0;"})
    project.build(*(f"gcc -c {name}/part.c -o {name}.o" for name in "wxy"), "ld -r w.o x.o y.o -o both.o")
    report = project.build("ld --gc-sections both.o -o app").json("check app")
    assert {each["file"]: each["fate"] for each in report["marks"]} == {
        "x/part.c": "kept",
        "y/part.c": "lost",
    }
    assert not (project.path / "both.o.keepmark").exists()


def test_a_weak_definition_that_loses_within_a_relocatable_link(project):
    project.write({"a.c": "__attribute__((weak, used)) int level = 1;", "b.c": "int level = 2;" + START})
    project.build("gcc -c a.c b.c", "ld -r a.o b.o -o both.o", "ld both.o -o app")
    found = project.json("why app level")["definitions"]
    assert [(each["fate"], each["marks"]) for each in found] == [("kept", []), ("lost", ["used"])]
    assert found[1]["cause"] == "overridden"


@pytest.mark.parametrize("linker", ["bfd", "lld"])
def test_raw_inputs_and_outputs(project, linker):
    compile_plainly(project, {"a.c": START + "int spare = 1;", "logo.bin": b"\x89PNG {"})
    project.build(f"{ld(linker)} --gc-sections --oformat binary a.o -b binary logo.bin -o app")
    assert fate(project, "spare") == ("lost", "unreferenced")


def test_an_unknown_linker_costs_one_warning(project):
    compile_plainly(
        project,
        {"a.c": START, "ld": '#!/bin/sh\n[ "$1" = --version ] && exec echo Acme Linker 3\nexec ld.bfd "$@"'},
    )
    write_spy(project, "ld", (project.path / "ld").read_text())
    (warning,) = project.run("keepmark run -- ./ld a.o -o app").stderr.splitlines()
    assert "./ld: unknown linker (Acme Linker 3)" in warning
    assert [path.name for path in project.path.glob("app*")] == ["app"]


def test_a_damaged_member_that_the_linker_never_reads_costs_one_warning(project):
    compile_plainly(project, {"a.c": START, "b.c": "int other;"})
    project.run("ar rcs libb.a b.o")
    archive = bytearray((project.path / "libb.a").read_bytes())
    archive[archive.index(b"\x7fELF") + 42] = 0x7F  # its section table now lies far away
    project.write({"libb.a": bytes(archive)})
    (warning,) = project.run(f"keepmark run -- {ld('gold')} a.o libb.a -o app").stderr.splitlines()
    assert "libb.a(b.o): damaged or truncated" in warning


def test_more_inputs_than_file_descriptors(project):
    compile_plainly(project, {"a.c": START, "big.c": "static char __attribute__((used)) big[300000] = {1};"})
    for number in range(80):
        shutil.copy(project.path / "big.o", project.path / f"big{number}.o")
    project.run(
        ["bash", "-c", f"ulimit -Sn 64; keepmark run -- {ld('lld')} --gc-sections a.o big?*.o -o app"]
    )
    assert len(project.json("why app big")["definitions"]) == 80


def test_progress_shows_on_a_terminal_when_the_work_is_slow(project):
    compile_plainly(project, {"a.c": START, "ld": '#!/bin/sh\n[ "$2" = -t ] && sleep 2.3\nexec ld.bfd "$@"'})
    write_spy(project, "ld", (project.path / "ld").read_text())
    reader, terminal = pty.openpty()
    stripping = ["keepmark", "run", "./ld", "a.o", "-s", "-o", "app"]  # which takes a second link
    subprocess.run(stripping, cwd=project.path, stderr=terminal, check=True)
    os.close(terminal)
    assert b"keepmark: following the link" in os.read(reader, 4096)


def test_zig(project):
    pytest.importorskip("ziglang", reason="needs the extra `toolchain`")
    project.write({"my dir/a.c": START + "__attribute__((used)) static int stamp = 1;"})
    zig = f"{sys.executable} -m ziglang cc -target aarch64-freestanding -O2 -nostdlib {SPLIT}"
    project.build(f"{zig} -c 'my dir/a.c' -o 'my dir/a.o'", f"{zig} 'my dir/a.o' -Wl,--gc-sections -o app")
    assert causes(project, "stamp") == {"stamp": "unreferenced"}
    assert project.json("check app")["marks"][0]["marks"] == ["used"]


@pytest.mark.parametrize("driver", ["gcc", "clang-22"])
def test_a_dollar_in_an_argument(project, driver):
    compile_plainly(project, {"a.c": "int api$v2(void) { return 7; }" + MAIN, "o$x/empty": ""})
    project.build(f"{driver} a.o -Wl,--gc-sections '-Wl,-u,api$v2' -o 'o$x/app'")
    assert causes(project, "api$v2", "'o$x/app'") == {"api$v2": "command-line"}


@pytest.mark.parametrize("linker", LINKERS)
def test_newlines_in_paths_and_slashes_in_member_names(project, linker):
    sources = {
        "a.c": "void b(void), c(void); int main(void) { b(); c(); }",
        "b.c": "void b(void) {} int spare_b = 1;",
        "c.c": "void c(void) {} int spare_c = 1;",
    }
    compile_plainly(project, sources | {"two\n lines/empty": "", "sub/empty": ""})
    project.run("mv b.o 'two\n lines'")
    project.run("mv c.o sub")
    project.run("ar rcsP 'two\n lines/libc2.a' sub/c.o")
    project.build(
        f"{gcc_with(linker)} a.o 'two\n lines/b.o' '-Ltwo\n lines' -lc2 -Wl,--gc-sections -o 'ap\np'"
    )
    found = causes(project, image="'ap\np'")
    assert [found[name] for name in ("b", "c", "spare_b", "spare_c")] == ["entry"] * 2 + ["unreferenced"] * 2


@pytest.mark.parametrize("driver", ["gcc", "clang-22 -fuse-ld=lld -s"])
def test_a_command_too_long_to_run_without_its_response_file(project, driver):
    compile_plainly(project, {"a.c": MAIN, "e.c": ""})
    padded = "./" * 1900 + "e.o"
    project.write({"inputs": f"{padded} -Wl,--gc-sections,-z,now -Xlinker -O1\n" * 600})
    project.build(f"{driver} a.o @inputs -o app")
    assert causes(project, "spare") == {"spare": "unreferenced"}


def test_old_gnu_ld_says_removing_with_a_capital(project):
    project.write({"a.c": MAIN}).build(f"avr-gcc -mmcu=atmega328p -Os {SPLIT} a.c -Wl,--gc-sections -o app")
    assert causes(project, "spare") == {"spare": "unreferenced"}


@pytest.mark.parametrize(
    ("hidden", "name", "expected"),
    [("libb", "b", "kept"), ("spare", "spare", "lost"), ("[ab]\\.[ao]", "spare", "lost")],
)
def test_the_images_symbols_overrule_a_listing_that_we_misread(project, hidden, name, expected):
    """The wrapper leaves lines out of the listing, and tells of no --gc-sections on its command line."""
    wrapper = f"""
        #!/bin/bash
        ld.bfd "$@" --gc-sections 2> /dev/null | grep -v '{hidden}'; exit ${{PIPESTATUS[0]}}
    """
    sources = {"a.c": "void b(void); void _start(void) { b(); } int spare = 1;", "b.c": "void b(void) {}"}
    compile_plainly(project, sources | {"ld": wrapper})
    write_spy(project, "ld", (project.path / "ld").read_text())
    project.run("ar rcs libb.a b.o")
    assert fate(project.build("./ld a.o libb.a -o app"), name) == (expected, "unexplained")


def test_a_link_that_is_cut_short_leaves_no_earlier_record(project):
    killer = '#!/bin/sh\ncase "$*" in *--verbose*) [ -e armed ] && kill -9 $PPID;; esac\nexec ld.bfd "$@"'
    compile_plainly(project, {"a.c": START, "ld": killer})
    write_spy(project, "ld", (project.path / "ld").read_text())
    project.build("./ld a.o -o app").write({"armed": ""}).run("keepmark run -- ./ld a.o -o app", status=-9)
    assert project.run("keepmark check app", status=None).returncode
    (project.path / "armed").unlink()
    project.build("./ld a.o -o app")
    assert sorted(path.name for path in project.path.glob("app*")) == ["app", "app.keepmark"]


def test_a_compile_error_leaves_the_image_its_record(project):
    project.write({"a.c": MAIN}).build("gcc a.c -o app")
    project.run("keepmark run -- gcc -Dspare=+ a.c -o app", status=1)
    assert project.json("check app")["findings"] == []


def test_webassembly_gets_one_line(project):
    project.write({"a.c": START})
    (warning,) = project.run(
        "keepmark run -- clang-22 --target=wasm32 -nostdlib a.c -o app"
    ).stderr.splitlines()
    assert "app: WebAssembly is not supported" in warning
    assert "WebAssembly is not supported" in project.run("keepmark check app", status=2).stderr
