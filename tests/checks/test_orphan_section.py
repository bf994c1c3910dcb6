import pytest

from boards import LLD, Board
from elf_links import ARM


def function_in(section):
    return {
        "definitions": f'IN("{section}") int erase(int x) {{ return x * seed; }}',
        "uses": "+ erase(count)",
    }


@pytest.mark.parametrize("driver", [ARM, LLD])
def test_a_ram_function_in_flash(project, driver):
    board = Board(project, driver=driver, **function_in(".RamFunc"))
    assert board.verdicts == {("error", "orphan-section", "erase")}
    assert "in FLASH, not in RAM" in board.finding("orphan-section")["message"]
    assert not board.add_rule("orphan-section").findings


def test_a_name_that_only_holds_the_letters_of_ram_is_a_note(project):
    assert Board(project, **function_in(".program_params")).verdicts == {("note", "orphan-section", "erase")}


def test_a_near_miss_of_a_rule(project):
    board = Board(project, "*(.data*)", "*(.data*) *(.critical_code)", **function_in(".criticalcode"))
    assert board.verdicts == {("error", "orphan-section", "erase")}
    assert board.finding("orphan-section")["fix"].startswith('Write `".critical_code"` at fw.c')


def test_a_name_of_a_region(project):
    board = Board(project, definitions='IN(".tcm_data") volatile char ring[8];', uses="+ ring[0]")
    assert ("error", "orphan-section", "ring") in board.verdicts
    assert "not in TCM" in board.finding("orphan-section")["message"]


def test_a_table_that_is_found_by_its_bounds_needs_no_rule(project):
    entry = '__attribute__((used, section("ram_tests"))) const int entry = 1; extern int __start_ram_tests[];'
    assert not Board(project, definitions=entry, uses="+ __start_ram_tests[count]").findings


def test_names_that_only_mention_a_region_are_notes(project):
    tables = 'IN(".ram_layout") const char map[2] = {1}; IN(".tcm_errors") volatile const char log[2] = {1};'
    board = Board(project, definitions=tables, uses="+ map[count] + log[count]")
    assert {severity for severity, code, _ in board.verdicts if code == "orphan-section"} == {"note"}


def test_a_vector_table_that_does_not_come_first(project):
    board = Board(project, ".vectors : { KEEP(*(.isr_vector)) } > FLASH", "", options="-nostdlib")
    assert board.verdicts == {("error", "orphan-section", "vectors")}
    assert not board.change(".text : {", ".text : { KEEP(*(.isr_vector))").findings
