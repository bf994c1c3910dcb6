import json

import pytest

from elf_links import SPLIT, START, compile_plainly

LINK = f"gcc -O2 {SPLIT} -nostdlib -static -Wl,--gc-sections"
TABLE = "extern int __start_table[]; int _start(void) { return __start_table[0]; }\n"


def findings(report):
    return {(each["name"], each["code"], each["severity"]) for each in report["findings"]}


def test_severities_and_exit_status(project):
    source = """
        __attribute__((used)) static int stamp = 1;
        __attribute__((section(".placed"))) int placed = 1;
        __attribute__((section(".fast"))) void fast(void) {}
        __attribute__((used, retain)) static int held = 1;
        __attribute__((used)) void guarded(void) {}
    """
    project.write({"a.c": source + START}).build(f"{LINK} a.c -o app")
    assert findings(project.json("check app")) == {
        ("stamp", "unreferenced", "error"),
        ("guarded", "unreferenced", "note"),
    }
    assert {name for name, _, _ in findings(project.json("check app --all"))} == {
        "stamp",
        "guarded",
        "placed",
        "fast",
    }
    assert {severity for _, _, severity in findings(project.json("check app --strict"))} == {"error"}
    lines = project.run("keepmark check app", status=1).stdout.splitlines()
    assert lines[0].startswith("a.c:1: error: `stamp` (used) is lost")
    assert lines[-2] == "5 marked definitions: 1 kept, 4 lost. 1 error, 1 note."
    project.run("keepmark check app --exit-zero", status=0)


def test_a_healthy_static_cxx_program_is_clean(project):
    files = {
        "shared.h": "[[gnu::used, gnu::retain]] inline int shared() { return 1; }",
        "a.cpp": """
            #include <iostream>
            #include "shared.h"
            [[gnu::weak, gnu::used]] void hook() {}
            int main() { hook(); std::cout << 1; }
        """,
        "b.cpp": '#include "shared.h"\nvoid hook() {}',
    }
    project.write(files).build(
        f"g++ -O1 {SPLIT} -c a.cpp b.cpp", "g++ -static a.o b.o -Wl,--gc-sections -o app"
    )
    report = project.json("check app --all")
    assert findings(report) == {("hook", "overridden", "note")}
    assert [each["fate"] for each in report["marks"] if each["name"] == "shared"] == ["kept"]
    assert (report["unexplained"], report["unwatched_objects"]) == (0, 0)


def test_an_unwatched_object_is_counted_and_read_by_its_own_flags(project):
    source = """
        __attribute__((section(".table"))) int entry = 1;
        __attribute__((retain)) int held = 1;
        __attribute__((used)) int unseen;
    """
    compile_plainly(project, {"unwatched.c": START + source})
    report = project.build(f"{LINK} unwatched.o -o app").json("check app")
    assert {each["name"]: (each["marks"], each["fate"]) for each in report["marks"]} == {
        "entry": (["section"], "lost"),
        "held": (["retain"], "kept"),
    }
    assert report["unwatched_objects"] == 1
    assert "1 object had no sure record" in project.run("keepmark check app", status=1).stdout


def test_a_vector_table_in_assembly_counts_as_marked(project):
    project.write(
        {"a.c": START, "vectors.s": '.section .vectors,"a"\n.globl vectors\nvectors: .quad _start\n'}
    )
    report = project.build(f"{LINK} -z noexecstack a.c vectors.s -o app").json("check app")
    assert findings(report) == {("vectors", "unreferenced", "error")}


def test_a_function_inlined_only_into_dead_code_does_not_live_on(project):
    source = (
        '__attribute__((section(".ram"))) static void wait(void) { asm("nop"); } void dead(void) { wait(); }'
    )
    report = project.write({"a.c": START + source}).build(f"{LINK} a.c -o app").json("check app --all")
    assert findings(report) == {("wait", "unreferenced", "note")}


def test_a_placed_static_local_may_go_with_its_function(project):
    source = """
        #define INFO(name) static int name __attribute__((section(".info"))) = 1
        int unused(void) { INFO(with_dead); return with_dead++; }
        int _start(void) { INFO(with_live); return 0; }
    """
    report = project.write({"a.c": source}).build(f"{LINK} a.c -o app").json("check app")
    assert findings(report) == {("_start::with_live", "not-emitted", "note")}


def test_unmarked_handlers_that_replace_nothing(project):
    defaults = "".join(
        f"__attribute__((weak, noipa)) void {name}(void) {{}}" for name in ("on_tick", "on_key", "on_idle")
    )
    files = {
        "start.c": defaults + "void _start(void) { on_tick(); on_key(); on_idle(); }",
        "tick.cpp": "void on_tick() {}",
        "key.c": "void on_key(void) {}",
    }
    project.write(files).build(f"{LINK} -c {' '.join(files)}").run("ar rcs libkey.a key.o")
    report = project.build(f"{LINK} start.o tick.o libkey.a -o app").json("check app")
    assert findings(report) == {("on_tick", "unreferenced", "note"), ("on_key", "member-not-loaded", "error")}


def test_a_constructor_that_lto_runs_is_folded(project):
    files = {
        "a.c": "extern int ready; int _start(void) { return ready; } int five(void) { return 5; }",
        "b.c": """
            int ready, five(void);
            __attribute__((constructor)) static void setup(void) { ready = five(); }
        """,
    }
    command = "clang-22 -O2 -flto -fuse-ld=lld -nostdlib -static a.c b.c -o app"
    assert findings(project.write(files).build(command).json("check app --all")) == {
        ("setup", "folded", "note")
    }


def test_a_command_with_no_link(project):
    project.write({"a.c": "__attribute__((retain)) static int silent;"})
    done = project.run("keepmark check -- clang-22 -w -c a.c", status=1)
    assert done.stdout.startswith("a.c:1: error: `silent` (retain) is lost")


@pytest.mark.parametrize(
    ("files", "compiler", "expected"),
    [
        (
            {"a.c": TABLE + '__attribute__((section("table"))) static int it = 1;'},
            LINK,
            ("it", "not-emitted"),
        ),
        ({"a.c": TABLE + '__attribute__((section("tables"))) int it = 1;'}, LINK, ("it", "undefined-symbol")),
        (
            {"a.c": TABLE + '__attribute__((section("table"))) int it = 1;'},
            f"clang-22 {SPLIT} -fuse-ld=lld -nostdlib -Wl,--gc-sections",
            ("it", "start-stop-gc"),
        ),
        (
            {"a.c": "void isr(void); void _start(void) { isr(); }", "b.cpp": "void isr() {}"},
            LINK,
            ("isr", "undefined-symbol"),
        ),
        (
            {"a.c": "void isr(void); void _start(void) { isr(); }", "b.cpp": "void isr() {}"},
            f"{LINK} -fuse-ld=gold",
            ("isr", "undefined-symbol"),
        ),
        (
            {"a.c": "void isr(void); void _start(void) { isr(); }", "b.cpp": "void isr() {}"},
            f"{LINK} -fuse-ld=mold",
            ("isr", "undefined-symbol"),
        ),
    ],
)
def test_a_link_that_fails_on_an_undefined_symbol(project, files, compiler, expected):
    project.write(files)
    done = project.run(f"keepmark check --format json -- {compiler} {' '.join(files)} -o app", status=1)
    findings = {(each["name"], each["code"]) for each in json.loads(done.stdout)["findings"]}
    assert findings >= {expected, (expected[0], "undefined-symbol")}
    assert not (project.path / "app").exists()


def test_an_archive_before_its_user(project):
    compile_plainly(
        project, {"a.c": "void isr(void); void _start(void) { isr(); }", "b.c": "void isr(void) {}"}
    )
    project.run("ar rcs libb.a b.o")
    assert (
        "Put the archive after" in project.run(f"keepmark check -- {LINK} libb.a a.o -o app", status=1).stdout
    )


def test_a_failure_that_no_mark_explains(project):
    project.write({"a.c": "void _start(void) { broken }"})
    assert "failed with status 1" in project.run(f"keepmark check -- {LINK} a.c -o app", status=2).stderr
