"""A lost mark is an error only where something depends on it."""

import pytest

from elf_links import ARM, SPLIT

MEMORY = """
    ENTRY(reset)
    MEMORY {
      FLASH (rx) : ORIGIN = 0, LENGTH = 64K
      FUSES (r) : ORIGIN = 0x1FFFF800, LENGTH = 16
      RAM (rwx) : ORIGIN = 0x20000000, LENGTH = 16K
    }
"""
TEXT = ".text : { *(.text .text.* .rodata .rodata.*) } > FLASH"
AT = "#define AT(name) __attribute__((section(name)))\n"
RESET = "void reset(void) { for (;;); }"
WALK = """
    extern const int first[], last[];
    void reset(void) { for (const int *at = first; at < last; at++) *(volatile int *)0 = *at; }
"""
COPY = """
    extern char first[], last[], stored[];
    void reset(void) { for (volatile char *at = first; at < last; at++) *at = stored[at - first]; }
"""
TABLE = TEXT + " .table : { first = .; %s last = .; } > FLASH"
FAST = TEXT + " .fast : { first = .; %s last = .; } > RAM AT > FLASH stored = LOADADDR(.fast);"
DISCARD = "/DISCARD/ : { *(%s) } "


def verdict(project, sections, source, options=""):
    """The severity of the finding about `it`, or None."""
    project.write({"board.ld": f"{MEMORY} SECTIONS {{ {sections} }}", "a.c": AT + source})
    project.build(f"{ARM} -Os -w {SPLIT} {options} -nostdlib -T board.ld -Wl,--gc-sections a.c -o fw")
    assert [each["fate"] for each in project.json("why fw it")["definitions"]] == ["lost"]
    return next(
        (each["severity"] for each in project.json("check fw")["findings"] if each["name"] == "it"), None
    )


CASES = {
    "table without KEEP": (TABLE % "*(.table)", WALK + 'AT(".table") const int it = 1;', "error"),
    "entry not emitted": (TABLE % "KEEP(*(.table))", WALK + 'AT(".table") static const int it = 1;', "error"),
    "bounds that nothing reads": (TABLE % "*(.table)", RESET + 'AT(".table") const int it = 1;', None),
    "bounds around named data": (
        TABLE % "*(.table)",
        WALK + 'AT(".table") const int it = 1; const int *unused(void) { return &it; }',
        None,
    ),
    "bounds of a copy": (FAST % "*(.fast)", COPY + 'AT(".fast") int it = 1;', None),
    "bounds of a copy, under KEEP": (
        FAST % "KEEP(*(.fast))",
        COPY + 'AT(".fast") static const int it = 1; int get(void) { return it; }',
        None,
    ),
    "between markers": (
        TEXT + " .list : { *(SORT(.list_*)) } > FLASH",
        'AT(".list_1") int first[0]; AT(".list_3") int last[0]; AT(".list_2_it") int it = 1;'
        + WALK.replace("extern const", "extern"),
        "error",
    ),
    "a spare marker": (
        TEXT + " .list : { KEEP(*(SORT(.list_*))) } > FLASH",
        'AT(".list_1") int first[0]; AT(".list_3") int last[0]; AT(".list_3") static int it[0];'
        + "int never(void) { return 0 && it; }"
        + WALK.replace("extern const", "extern"),
        None,
    ),
    "entry of .init_array": (TEXT, RESET + 'AT(".init_array") static void (*it)(void) = reset;', "error"),
    "vector table": (TEXT, RESET + 'AT(".vectors") void (*const it[])(void) = { 0, reset };', "error"),
    "fuses": (TEXT + " .fuses : { *(.fuses) } > FUSES", RESET + 'AT(".fuses") const int it = 1;', "error"),
    "header at a fixed address": (
        TEXT + " .header 0x200 : { *(.header) } > FLASH",
        RESET + 'AT(".header") const int it = 1;',
        "error",
    ),
    "mistyped section": (TABLE % "KEEP(*(.commands))", WALK + 'AT(".comands") const int it = 1;', "error"),
    "unused placed function": (FAST % "*(.fast)", COPY + 'AT(".fast") void it(void) {}', None),
    "inlined out of RAM": (
        FAST % "*(.fast)",
        'AT(".fast") static void it(void) { asm("nop"); } void reset(void) { it(); }',
        "note",
    ),
    "used function": (TEXT, RESET + "__attribute__((used)) void it(void) {}", "note"),
    "used function with a dead caller": (
        TEXT,
        RESET + "__attribute__((used, noipa)) void it(void) {} void unused(void) { it(); }",
        None,
    ),
    "used placed function": (TEXT, RESET + '__attribute__((used)) AT(".hook") void it(void) {}', "error"),
    "discarded by name": (
        DISCARD % ".exit" + TEXT,
        RESET + '__attribute__((used)) AT(".exit") int it;',
        None,
    ),
    "discarded by family": (
        DISCARD % ".discard.*" + TEXT,
        RESET + '__attribute__((used)) AT(".discard.check") int it;',
        None,
    ),
    "discarded by a wide wildcard": (
        DISCARD % ".note*" + TEXT,
        RESET + '__attribute__((used)) AT(".notebook") int it;',
        "error",
    ),
    "discarded before its KEEP": (
        DISCARD % ".table" + TABLE % "KEEP(*(.table))",
        RESET + 'AT(".table") const int it = 1;',
        "error",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_severity(project, case):
    sections, source, expected = CASES[case]
    assert verdict(project, sections, source) == expected


def test_the_fix_keeps_a_table_sorted(project):
    assert verdict(project, *CASES["between markers"][:2]) == "error"
    assert "`KEEP(*(SORT(.list_*)))`" in project.json("check fw")["findings"][0]["fix"]


def test_a_mark_that_would_be_discarded_matters_only_beside_an_entry(project):
    held = 'static void hook(void) {} __attribute__((used)) AT(".discard.held") static void *held = hook;'
    entry = r'asm(".pushsection .table, \"a\"\nentry: .long hook\n.popsection");'
    sections = DISCARD % ".discard.*" + TABLE % "KEEP(*(.table))"
    project.write({"board.ld": f"{MEMORY} SECTIONS {{ {sections} }}", "main.c": WALK})
    project.write({"idle.c": AT + held, "driver.c": AT + held + entry}).build(f"{ARM} -Os -c idle.c driver.c")
    project.run("ar rcs lib.a idle.o driver.o")
    (found,) = project.build(f"{ARM} -nostdlib -T board.ld main.c lib.a -o fw").json("check fw")["findings"]
    assert (found["file"], found["severity"]) == ("driver.c", "error")
    assert "`entry`" in found["message"] and "KEEP" not in found["fix"]


def test_lto_drops_an_entry_under_keep(project):
    sections, source = TABLE % "KEEP(*(.table))", WALK + 'AT(".table") const int it = 1;'
    assert verdict(project, sections, "__attribute__((used)) int x;" + source, "-flto") == "error"


def test_entries_lost_to_one_flag_print_as_one_finding(project):
    entry = '__attribute__((used, section("table"))) static int entry%d;'
    project.write({f"e{number}.c": entry % number for number in range(3)})
    project.write(
        {"main.c": "extern int __start_table[] __attribute__((weak)); int main() { return !__start_table; }"}
    )
    project.build("gcc -c e0.c e1.c e2.c main.c").run("ar rcs libentries.a e0.o e1.o e2.o")
    project.build("gcc main.o libentries.a -o app")
    assert project.run("keepmark check app", status=1).stdout.splitlines()[:5] == [
        "e0.c:1: error: 3 marked definitions are lost: nothing made the linker load their members of "
        "libentries.a [member-not-loaded]",
        "    fix: Put libentries.a between `-Wl,--whole-archive` and `-Wl,--no-whole-archive`.",
        "    e0.c:1: entry0",
        "    e1.c:1: entry1",
        "    e2.c:1: entry2",
    ]
    assert len(project.json("check app")["findings"]) == 3


@pytest.mark.parametrize("options", ["-flto", ""])
def test_a_function_is_there_while_a_part_of_it_is(project, options):
    body = "port = v[i]; port = v[i] * 3; port = v[i] ^ i; port = port * 7; port = v[i] / n; port = v[i] % 5;"
    source = f"""
        volatile int port, *volatile one, *volatile two;
        void dump(volatile int *v, int n) {{ if (!v) return; for (int i = 0; i < n; i++) {{ {body * 2} }} }}
        void _start(void) {{ dump(one, port); dump(two, port); }}
    """
    project.write({"a.c": source, "keepmark.toml": 'forbid = ["dump"]'})
    project.build(f"{ARM} -O2 {SPLIT} {options} -nostdlib -Wl,--gc-sections a.c -o fw")
    assert [line.split()[-1] for line in project.run("nm fw").stdout.splitlines() if "dump" in line] == [
        "dump.part.0"
    ]
    assert [each["fate"] for each in project.json("why fw dump")["definitions"]] == ["kept"]
    assert [each["code"] for each in project.json("check fw")["findings"]] == ["forbidden-present"]
