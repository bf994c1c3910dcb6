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


@pytest.mark.parametrize("sum", ["a + c", "a"])
def test_an_image_alone_does_not_show_whether_an_orphan_on_the_zeros_is_used(project, sum):
    source = f"""volatile int a = 1, b, c __attribute__((section(".cfg"))) = 7;
        int main(void) {{ for (;;) b += {sum}; }}"""
    assert avr_errors(project, source) == []
    (note,) = project.json("check app --image-only")["findings"]
    assert (note["code"], note["name"]) == ("not-copied", "c") and "only the zeros" in note["message"]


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


@pytest.mark.parametrize(
    ("changes", "code", "words"),
    [
        (("_sdata = .; *(.data*)", "*(.data*) _sdata = .;"), "not-copied", "Move `_sdata`"),
        (("_sbss = .; *(.bss*)", "*(.bss*) _sbss = .;"), "not-zeroed", "Move `_sbss`"),
        (("*(.data*)", ""), "not-copied", "just before `_edata`"),
        (("*(.bss*) *(COMMON)", ""), "not-zeroed", "just before `_ebss`"),
        (("t < stop;) *t++ = 0;", "t < stop;) *++t = 0;"), "not-zeroed", "first store go to `_sbss`"),
        (("t < stop;) *t++ = 0;", "t > stop;) *t++ = 0;"), "not-zeroed", "`_sbss` and `_ebss`, so see"),
    ],
)
def test_the_advice_fits_startup_code_that_is_nearly_right(project, changes, code, words):
    board = Board(project, *changes, options="-nostdlib -O1", **ARRAY)
    assert words in board.finding(code)["fix"]


def test_constructors_that_stand_after_their_end(project):
    board = Board(
        project,
        flash=".init_array : { first = .; last = .; KEEP(*(.init_array)) } > FLASH",
        definitions="__attribute__((constructor)) void early(void) { count++; }",
        start="CALL(first, last)",
    )
    assert board.finding("never-read")["fix"].startswith("Move the rule for `.init_array`")


def test_a_swapped_copy_of_pointers_is_not_taken_for_dma(project):
    swap = (
        "COPY(_sidata, _sdata, _edata)",
        "COPY(_sdata, _sidata, stop)",
        "/* flash */",
        "stop = _sidata + SIZEOF(.data);",
    )
    board = LoneBoard(project, *swap, definitions="volatile int *volatile at = &count;", uses="+ *at")
    assert ("error", "not-copied", "seed") in board.verdicts


def test_an_avrs_constructors_are_in_ctors(project):
    source = (
        "volatile char a; __attribute__((constructor)) void early(void) { a = 1; } int main() { return a; }"
    )
    rules = "KEEP(*(.vectors)) *(.ctors) KEEP(*(.init*)) *(.text*) __ctors_start = .; __ctors_end = .;"
    bss = ".bss 0x800100 : { __bss_start = .; *(.bss* COMMON) __bss_end = .; }"
    project.write({"a.c": source, "a.ld": f"SECTIONS {{ .text : {{ {rules} }} {bss} }}"})
    project.build("avr-gcc -mmcu=atmega328p -Os -ffunction-sections -Wl,--gc-sections a.c -T a.ld -o app")
    (lost,) = (each for each in project.json("check app")["findings"] if each["name"] == "early")
    assert ".ctors" in lost["fix"] and "init_array" not in lost["fix"] + lost["message"]


@pytest.mark.parametrize("chip", ["attiny26", "atmega103", "atmega2560 -Wl,--section-start=.text=0x3e000"])
def test_constructors_on_each_kind_of_avr(project, chip):
    source = """volatile int x; int main(void) { for (;;); }
        __attribute__((constructor)) void one(void) { x = 1; }
        __attribute__((constructor)) void two(void) { x = 2; }"""
    assert not avr_errors(project, source, chip)
    assert {each["name"] for each in project.json("startup app")["actions"]} == {".bss", "one", "two"}


def test_a_table_of_constructors_is_advised_with_its_bounds(project):
    board = Board(
        project,
        start="void __libc_init_array(void); __libc_init_array();",
        definitions="void _init(void) {} __attribute__((constructor)) void early(void) { count = 1; }",
        options="-nostartfiles -Wl,--gc-sections",
    )
    (lost,) = (each for each in project.json("check app")["findings"] if each["name"] == "early")
    board.change("_etext = .;", lost["fix"].split("`")[1])
    assert not project.json("check app")["findings"]
    assert project.json("startup app")["actions"][-1]["name"] == "early"


def test_a_vector_table_that_is_copied_in_part(project):
    start = """extern void *const vectors[]; static void *volatile moved[16] __attribute__((aligned(128)));
        for (int i = 0; i < 4; i++) moved[i] = ((void *const volatile *)vectors)[i];
        *(void *volatile *)0xe000ed08 = (void *)moved; *(volatile int *)0xe000e010 = 7;"""
    tick = ("int main(void);", "int main(void); void tick(void) {}")
    board = LoneBoard(project, *tick, start=start, vectors=", [15] = tick")
    finding = board.finding("default-handler")
    assert "`tick` is in that slot only" in finding["message"] and "Copy all 64 bytes" in finding["fix"]


def test_a_rule_for_the_vectors_goes_outside_the_keep_of_another_name(project):
    board = Board(project, "KEEP(*(.isr_vector))", "KEEP(*(.vectors))")
    (fix,) = project.json("fix app --unsafe")["fixes"]
    assert "KEEP(*(.isr_vector)) KEEP(*(.vectors))" in str(fix["edits"])
    assert not board.change("KEEP(*(.vectors))", "KEEP(*(.isr_vector)) KEEP(*(.vectors))").findings


def test_a_constructors_entry_lacks_no_line(project):
    project.write(
        {"a.c": "int a; __attribute__((constructor)) void early(void) { a = 1; } int main() { return a; }"}
    )
    project.build("gcc -g a.c -o app")
    assert "No lines" not in project.run("keepmark why app early").stdout
