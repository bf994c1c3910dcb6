"""What is said of startup code that is there, and wrong."""

import pytest

from boards import Board, LoneBoard

ARRAY = {
    "definitions": "volatile int some[8] = {1, 2}, none[8];",
    "uses": "+ some[1] + some[2] + none[1] + none[2]",
}
CASES = {
    "a clearing with gaps": (
        ("*t++ = 0;", "*t = 0, t += 2;"),
        "not-zeroed",
        "stores only 4 of every 8 bytes",
    ),
    "a copy of bytes by words": (
        ("*t++ = *f++;", "*(volatile char *)t++ = *f++;"),
        "not-copied",
        "stores only 1 of every 4 bytes",
    ),
    "a copy onto itself": (("LOADADDR(.data)", "ADDR(.data)"), "not-copied", "`LOADADDR(.data)`"),
    "a test the wrong way round": (
        ("t < stop;) *t++ = *f++", "t > stop;) *t++ = *f++"),
        "not-copied",
        "right test",
    ),
    "a read before the clearing": (
        (
            "CLEAR(_sbss, _ebss)",
            "extern volatile int count; *(volatile int *)0x40000004 = count; CLEAR(_sbss, _ebss)",
        ),
        "not-zeroed",
        "`.noinit`",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_loop_that_is_wrong(project, name):
    changes, code, words = CASES[name]
    finding = Board(project, *changes, **ARRAY).finding(code)
    assert finding["severity"] == "error" and words in finding["message"] + finding["fix"]


def test_a_rule_goes_inside_a_section_whose_bounds_stand_outside(project):
    board = Board(
        project,
        "_sbss = .; *(.bss*) *(COMMON) . = ALIGN(4); _ebss = .; } > RAM",
        "*(.bss.none) *(.bss) } > RAM _sbss = ADDR(.bss); _ebss = ADDR(.bss) + SIZEOF(.bss);",
        **ARRAY,
    )
    assert not board.change("*(.bss)", board.finding("not-zeroed")["fix"].split("`")[1]).findings


def test_a_build_id_before_the_vectors(project):
    board = Board(project, vectors=", reset, reset", options="-nostdlib -Wl,--build-id")
    statement = board.finding("bad-vector-table")["fix"].split("`")[1]
    assert not board.change(".text : {", statement + " .text : {").findings


def test_data_that_is_not_stored_in_flash(project):
    board = Board(project, " AT > FLASH", "")
    assert board.verdicts == {("error", "stored-in-ram", ".data")}
    assert board.change("FLASH (rx)", "FLASH (rwx)").verdicts == {("note", "stored-in-ram", ".data")}


def test_a_stack_for_which_the_variables_leave_no_room(project):
    board = LoneBoard(
        project, "ORIGIN(RAM) + LENGTH(RAM)", "_ebss + 4", uses="+ ({ volatile int a[4]; a[0] = 1; a[0]; })"
    )
    assert "more room" in board.finding("bad-vector-table")["fix"]


def avr_errors(project, source, chip="atmega328p"):
    project.write({"a.c": source}).run(f"avr-gcc -mmcu={chip} -Os a.c -o app")
    return [
        each["code"]
        for each in project.json("check app --image-only")["findings"]
        if each["severity"] == "error"
    ]


DEEP = """
    #include <avr/io.h>
    volatile char big[%d];
    __attribute__((noinline)) void deep(void) { volatile char own[400]; own[0] = 7; }
    int main(void) { %s deep(); for (;;) big[3]++; }
"""


@pytest.mark.parametrize(
    ("size", "first", "errors"), [(1900, "", ["stack-overflow"]), (1600, "", []), (1900, "SP = 0x7fff;", [])]
)
def test_the_stack_of_an_avr(project, size, first, errors):
    assert avr_errors(project, DEEP % (size, first)) == errors


def test_an_orphan_on_the_zeros_of_an_avr(project):
    source = """volatile int a = 1, b, c __attribute__((section(".cfg"))) = 7;
        int main(void) { for (;;) b += a + c; }"""
    assert avr_errors(project, source) == ["not-copied"]


def test_a_constructor_behind_a_trampoline(project):
    tables = "".join(f"const char t{n}[30000] __attribute__((progmem)) = {{1}};" for n in range(5))
    source = """volatile int x; __attribute__((constructor)) void setup(void) { x = 1; }
        int main(void) { for (;;); }"""
    assert not avr_errors(project, tables + source, "atmega2560")
    assert [each["name"] for each in project.json("startup app")["actions"]] == [".bss", "setup"]


def test_two_weak_defaults_are_not_taken_for_each_other(project):
    alias = '__attribute__((weak, used, alias("hang")))'
    names = f"void hang(void) {{}} void UART5_IRQHandler(void) {alias}, USART5_IRQHandler(void) {alias};"
    Board(project, definitions=names)
    assert not any("Rename" in each["fix"] for each in project.json("check app --all")["findings"])
