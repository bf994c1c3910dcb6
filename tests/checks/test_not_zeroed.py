import pytest

from boards import LLD, Board
from elf_links import ARM

MISSED = {("error", "not-zeroed", "count")}


@pytest.mark.parametrize("driver", [ARM, f"{ARM} -flto -s"])
def test_a_script_that_lacks_the_wildcard(project, driver):
    board = Board(project, "*(.bss*)", "*(.bss)", driver=driver)
    assert board.verdicts == MISSED
    assert "the script has no rule for" in board.finding("not-zeroed")["message"]
    assert not board.add_rule("not-zeroed").findings


@pytest.mark.parametrize("driver", [ARM, f"{LLD} -s"])
def test_commons_after_the_end_symbol(project, driver):
    moved = ("*(COMMON) . = ALIGN(4); _ebss = .;", "_ebss = .; *(COMMON)")
    board = Board(project, *moved, driver=f"{driver} -fcommon")
    assert board.verdicts == MISSED
    assert "Move `*(COMMON)` (board.ld:14) to just before `_ebss`" in board.finding("not-zeroed")["fix"]


def test_bounds_of_any_name(project):
    names = ("_sbss = .", "lo = .", "_ebss = .", "hi = .", "CLEAR(_sbss, _ebss)", "CLEAR(lo, hi)")
    board = Board(
        project, *names, "*(.bss*)", "*(.bss.count)", definitions="volatile int other;", uses="+ other"
    )
    assert board.verdicts == {("error", "not-zeroed", "other")}
    assert not board.add_rule("not-zeroed").findings


def test_a_second_bank(project):
    bank = "/* flash */", ".bank : { bank_start = .; *(.bss.count) bank_end = .; } > TCM"
    board = Board(project, *bank, definitions="volatile int other;", uses="+ other")
    assert board.verdicts == MISSED
    assert not board.change("/* start */", "CLEAR(bank_start, bank_end)").findings


def test_what_is_left_alone_on_purpose(project):
    board = Board(
        project,
        flash=".dma (NOLOAD) : { a = .; *(.bss.ring) b = .; } > TCM .keep : { *(.bss.noinit) } > TCM",
        ram=".noinit : { *(.noinit) } > RAM",
        definitions='volatile int ring, IN(".noinit") boots, IN(".bss.noinit") why;',
        uses="+ ring + boots + why",
    )
    assert not board.findings


def test_no_clear_at_all(project):
    assert Board(project, "CLEAR(_sbss, _ebss)", "").verdicts == MISSED


def test_a_range_with_an_oddly_named_end_stops_there(project):
    bank = ".bank : { bank_clear = .; *(.bank) bank_free = .; } > TCM"
    board = Board(project, "*(.bss*)", "*(.bss)", ram=bank, start="CLEAR(bank_clear, bank_free)")
    assert board.verdicts == MISSED


def test_startup_in_assembly_whose_literals_lie_outside_its_function(project):
    clear = (
        '__asm__(".section .text.clear; .thumb_func; clear: ldr r0, =_sbss; ldr r1, =_ebss; movs r2, #0;"'
        '"1: cmp r0, r1; it hs; bxhs lr; stm r0!, {r2}; b 1b; .size clear, . - clear; .ltorg");'
        "void clear(void); void tick(void) { static volatile int ticks; ticks++; } int main(void);"
    )
    changes = ("int main(void);", clear, "CLEAR(_sbss, _ebss)", "clear();", "/* vectors */", ", tick")
    board = Board(project, *changes, "*(.bss*)", "*(.bss .bss.count)")
    assert {each[:2] for each in board.verdicts} == {("error", "not-zeroed")}


def test_a_whole_file_in_a_bank_that_is_not_loaded(project):
    assert Board(project, flash=".bank (NOLOAD) : { *.o(.bss .bss.*) } > TCM").verdicts == MISSED
