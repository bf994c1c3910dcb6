"""`keepmark fix` as a command: what it may touch, and what it does when an edit does not work."""

import json
import os
import re
import shutil
import signal
import stat
import subprocess
import time

import pytest

from support import need

MAIN = "int main(void) { return 0; }\n"
STAMP = '__attribute__((used)) const char stamp[] = "v1";\n'
MENDED = STAMP.replace("(used)", "(used, retain)")
MAKEFILE = "CFLAGS = -O1 -fdata-sections\nLDFLAGS = -Wl,--gc-sections\napp: app.o other.o\n"
LINK = "gcc -O1 -fdata-sections -Wl,--gc-sections"


def states(project, arguments, status):
    fixes = json.loads(project.run(f"keepmark fix --format json {arguments}", status).stdout)["fixes"]
    return {each["name"]: (each["state"], each["obstacle"]) for each in fixes}


def test_diff_writes_nothing_and_an_edit_keeps_encoding_line_ends_and_mode(project):
    source = f"/* caf\xe9 */\n{STAMP}{MAIN}".replace("\n", "\r\n").encode("latin-1")
    project.write({"a.c": source}).build(f"{LINK} a.c -o app")
    path = project.path / "a.c"
    path.chmod(0o640)
    assert f"+{MENDED}" in project.run("keepmark fix app --diff", status=1).stdout
    assert path.read_bytes() == source
    assert states(project, "app", 0) == {"stamp": ("edited", None)}
    assert path.read_bytes() == source.replace(b"(used)", b"(used, retain)")
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


def test_a_build_tries_the_edits_and_takes_back_one_that_breaks_it(project):
    guard = "guard: other.c\n\t! grep -q retain other.c\napp: | guard\n"
    other = STAMP.replace("stamp", "serial")
    project.write(
        {"Makefile": MAKEFILE + guard, "app.c": '#include "v.h"\n' + MAIN, "v.h": STAMP, "other.c": other}
    )
    assert states(project, "-- make", 1) == {
        "stamp": ("mended", None),
        "serial": ("taken-back", "the build then failed"),
    }
    assert [(project.path / name).read_text() for name in ("v.h", "other.c")] == [MENDED, other]
    assert [each["name"] for each in project.json("check app")["findings"]] == ["serial"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_takes_back_what_was_not_tried(project, number):
    wait = "wait:\n\tif grep -q retain app.c; then touch waiting; sleep 60; fi\napp: | wait\n"
    project.write({"Makefile": MAKEFILE + wait, "app.c": STAMP + MAIN, "other.c": ""})
    command = ["env", "--default-signal", "keepmark", "fix", "--", "make"]
    with subprocess.Popen(
        command, cwd=project.path, start_new_session=True, stderr=subprocess.DEVNULL
    ) as process:
        while not (project.path / "waiting").exists():
            assert process.poll() is None
            time.sleep(0.05)
        os.killpg(process.pid, number)
    assert (project.path / "app.c").read_text() == STAMP + MAIN


@pytest.mark.parametrize(
    ("header", "text", "later", "obstacle"),
    [
        ("../v.h", STAMP, "", "lies outside the project"),
        ("v.h", "/* Generated: do not edit. */\n" + STAMP, "", "is generated"),
        ("v.h", STAMP, "/* newer */\n", "has changed since the build"),
    ],
)
def test_files_that_are_not_edited(project, header, text, later, obstacle):
    project.write({header: text, "a.c": f'#include "{header}"\n{MAIN}'}).build(f"{LINK} a.c -o app")
    project.write({header: text + later})
    assert states(project, "app", 1)["stamp"] == ("manual", f"{header} {obstacle}")
    assert (project.path / header).read_text() == text + later


def test_a_guess_needs_unsafe(project):
    hal = "__attribute__((weak)) void on_Tick(void) {} int main(void) { on_Tick(); }"
    project.write({"hal.c": hal, "a.c": "void on_tick(void) {}\n"})
    assert states(project, "-- gcc hal.c a.c -o app", 1) == {"on_tick": ("unsafe", None)}
    assert states(project, "--unsafe -- gcc hal.c a.c -o app", 0) == {"on_tick": ("mended", None)}


def test_an_option_is_given_in_the_terms_of_the_build(project):
    source = "#include <math.h>\nint main(int count, char **words) { return cbrt(count); }"
    project.write({"Makefile": "app: app.o\n", "app.c": source})
    assert "    in Make: LDLIBS += -lm\n" in project.run("keepmark fix -- make", status=1).stdout


def test_sarif_carries_the_edits(project):
    project.write({"a.c": MAIN + STAMP}).build(f"{LINK} a.c -o app")
    (result,) = json.loads(project.run("keepmark check app --format sarif", 1).stdout)["runs"][0]["results"]
    (change,) = result["fixes"][0]["artifactChanges"]
    assert change["artifactLocation"]["uri"] == "a.c"
    assert change["replacements"] == [
        {
            "deletedRegion": {"startLine": 2, "startColumn": 20, "endLine": 2, "endColumn": 20},
            "insertedContent": {"text": ", retain"},
        }
    ]


@pytest.mark.parametrize("linker", ["bfd", "lld"])
def test_a_new_keep_moves_no_code(project, linker):
    script = "ENTRY(_start)\nSECTIONS {\n  .text 0x8000 : { *(.text .text.* .rodata .rodata.*) }\n}\n"
    source = '__attribute__((used)) static const char id[] = "v1";\nvoid _start(void) { for (;;); }\n'
    flags = f"-Os -ffunction-sections -fdata-sections -nostdlib -fuse-ld={linker} -Wl,--gc-sections"
    need("arm-none-eabi-gcc")
    project.write({"a.ld": script, "a.c": source, "bin/.keep": ""})
    os.symlink(shutil.which("ld.lld-22"), project.path / "bin/ld.lld")
    assert states(project, f"-- arm-none-eabi-gcc -Bbin {flags} -T a.ld a.c -o fw", 0) == {
        "id": ("mended", None)
    }
    assert project.run("arm-none-eabi-nm -n fw").stdout.split()[2::3] == ["_start", "id"]


@pytest.mark.parametrize("markers", ["", "-P"])
def test_the_source_of_a_preprocessed_script_is_edited(project, markers):
    script = """
        #define BASE 0x10000
        /* The layout */
        SECTIONS {
          . = BASE;
          .text : { *(.text*) }
        #include "hooks.ldh"
          .data : { *(.data*) }
        }
    """
    hooks = "/* Tables */\n.hooks : { first = .;  *(.hooks) }\n"
    source = """
        __attribute__((used, section(".hooks"))) static const int hook = 1;
        extern int first[]; int _start(void) { return first[0]; }
    """
    makefile = f"app: a.c out/board.ld\n\t{LINK} -nostdlib -static a.c -T out/board.ld -o app\n"
    makefile += f"out/board.ld: ld/board.ld.S ld/hooks.ldh\n\tmkdir -p out; gcc -E {markers} $< -o $@\n"
    project.write({"Makefile": makefile, "ld/board.ld.S": script, "ld/hooks.ldh": hooks, "a.c": source})
    assert "`KEEP(*(.hooks))` at ld/hooks.ldh:2" in project.run("keepmark check -- make", status=1).stdout
    os.utime(project.path / "ld/hooks.ldh")
    assert states(project, "app", 1)["hook"][0] == "manual"
    assert states(project, "-- make", 0) == {"hook": ("mended", None)}
    assert (project.path / "ld/hooks.ldh").read_text() == hooks.replace("*(.hooks)", "KEEP(*(.hooks))")


def test_each_name_in_one_declaration_is_mended(project):
    source = "const int a[] __attribute__((used, retain)) = {1}, b[] __attribute__((used)) = {2};\n"
    source += "__attribute__((used)) static const char c[] = {3},\n  d[] = {4};\n"
    project.write({"a.c": source + MAIN})
    assert states(project, f"-- {LINK} a.c -o app", 0) == dict.fromkeys("bcd", ("mended", None))


def test_an_error_that_another_edit_removed_is_mended(project):
    source = "#define TAG(n) __attribute__((used)) const int n = 1\nTAG(a);\nint x; TAG(b);\n"
    project.write({"a.c": source + MAIN})
    assert states(project, f"-- {LINK} a.c -o app", 0) == dict.fromkeys("ab", ("mended", None))


@pytest.mark.parametrize(("guard", "state"), [("true", "mended"), ("! grep -q retain a.c", "taken-back")])
def test_a_build_that_was_failing_already(project, guard, state):
    makefile = f"all: app\n\tfalse\napp: a.c\n\t{guard}\n\t{LINK} a.c -o app\n"
    project.write({"Makefile": makefile, "a.c": STAMP + MAIN})
    assert states(project, "-- make", 1)["stamp"][0] == state


@pytest.mark.parametrize(
    "rule",
    [
        "EXCLUDE_FILE(*x.o) *(.hooks)",
        "INPUT_SECTION_FLAGS(SHF_ALLOC) EXCLUDE_FILE (*x.o *y.o) *(SORT(.hooks))",
        "SORT(*)(.hooks)",
    ],
)
def test_keep_goes_around_the_whole_description(project, rule):
    script = "SECTIONS { .text : { *(.text*) }\n .hooks : { first = .; *z.o(.hooks) %s } }\n"
    source = '__attribute__((used, section(".hooks"))) static const int hook = 1;\n'
    source += "extern int first[]; int _start(void) { return first[0]; }"
    project.write({"a.ld": script % rule, "a.c": source})
    assert states(project, f"-- {LINK} -nostdlib -static -T a.ld a.c -o app", 0) == {"hook": ("mended", None)}
    assert (project.path / "a.ld").read_text() == script % f"KEEP({rule})"


@pytest.mark.parametrize(("callee", "state"), [("on", "taken-back"), ("absent", "mended")])
def test_a_link_that_the_build_had_not_reached(project, callee, state):
    makefile = "all: app app2\napp: t.o s.o\n\tgcc $^ -o $@\napp2: u.o s.o\n\tgcc $^ -o $@\n"
    caller = "int {0}(void); int main(void) {{ return {0}(); }}".format
    sources = {"s.cpp": "int on() { return 0; }\n", "t.c": caller("on"), "u.cpp": caller(callee)}
    project.write({"Makefile": makefile, **sources})
    assert states(project, "-- make", 1)["on"][0] == state


def test_retain_goes_to_all_that_share_a_section(project):
    source = """
        __attribute__((used, section(".meta"))) const int stamp = 1;
        __attribute__((section(".meta"))) const int board = 2;
        int main(void) { return 0; }
    """
    done = project.write({"a.c": source}).run("keepmark fix -- gcc -Werror -Wl,--gc-sections a.c -o app")
    assert "1 mended" in done.stdout


CMAKE = "cmake_minimum_required(VERSION 3.20)\nproject(x C)\nadd_executable(app a.c)\n"


@pytest.mark.parametrize(
    ("name", "text", "has_line"),
    [
        ("Makefile", "app: a.o\n\t$(CC) $(LDFLAGS) a.o $(LIBS) -o $@\n", True),
        ("Makefile", "app: a.o\n\t$(CC) -o $@ $^ \\\n ${LDFLAGS}\n", True),
        ("Makefile", "include rules.mk\n", True),
        ("Makefile", "app: a.o\n\t$(CC) $(LDFLAGS) $^ -o $@\n", False),
        ("CMakeLists.txt", CMAKE + "target_link_libraries(app pthread)\n", True),
        ("CMakeLists.txt", CMAKE + "target_link_libraries(app PRIVATE pthread)\n", True),
    ],
)
def test_the_line_for_a_build_file_is_one_that_it_obeys(project, name, text, has_line):
    source = "#include <math.h>\nint main(int count, char **words) { return cbrt(count); }"
    project.write({name: text, "a.c": source, "rules.mk": "app: a.o\n\t$(LINK.o) $^ $(APP_LIBS) -o $@\n"})
    if name != "Makefile":
        project.run("cmake -B b")
    build = "make" if name == "Makefile" else "make -C b"
    lines = re.findall(r"    in C?Make: (.*)", project.run(f"keepmark fix -- {build}", status=1).stdout)
    assert len(lines) == has_line
    project.write({name: text + "".join(lines)}).run(build, status=0 if has_line else 2)
