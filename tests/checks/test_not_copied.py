import pytest

from boards import LLD, Board
from elf_links import ARM

FAST = {
    "ram": "_sifast = LOADADDR(.fast); .fast : { _sfast = .; *(.fast) _efast = .; } > TCM AT > FLASH",
    "definitions": 'IN(".fast") int step(int x) { return x * seed; }',
    "uses": "+ step(count)",
}
TABLE = ".table : { rows = .; LONG(LOADADDR(.fast)) LONG(ADDR(.fast)) LONG(SIZEOF(.fast)) } > FLASH"
MISSED = {("error", "not-copied", "step")}


@pytest.mark.parametrize("driver", [ARM, f"{ARM} -flto", LLD])
def test_a_second_section_needs_its_own_copy(project, driver):
    board = Board(project, driver=driver, **FAST)
    assert board.verdicts == MISSED
    assert "`.fast` (board.ld:15), which is stored at 0x0800" in board.finding("not-copied")["message"]
    assert "from `_sifast` to the range from `_sfast` to `_efast`" in board.finding("not-copied")["fix"]
    assert not board.change("/* start */", "COPY(_sifast, _sfast, _efast)").findings


def test_a_copy_table_counts_only_if_it_is_read(project):
    board = Board(project, flash=TABLE, **FAST)
    assert board.verdicts == MISSED
    walk = (
        "extern int *rows[]; for (int i = 0; i < (int)rows[2] / 4; i++) ((volatile int *)rows[1])[i] = "
        "rows[0][i];"
    )
    assert not board.change("/* start */", walk).findings


def test_an_orphan_past_the_end_of_the_data(project):
    board = Board(project, definitions='IN(".tuning") volatile int gain = 5;', uses="+ gain")
    assert board.verdicts == {("error", "not-copied", "gain"), ("note", "orphan-section", "gain")}
    assert not board.add_rule("not-copied").findings


def test_contents_after_the_end_symbol(project):
    board = Board(project, "_edata = .;", "_edata = .; *(.fast)", **FAST | {"ram": ""})
    assert board.verdicts == MISSED
    assert "Move `_edata` (board.ld:13) to the end of `.data`" in board.finding("not-copied")["fix"]


def test_a_source_that_is_not_the_load_address(project):
    board = Board(project, "COPY(_sidata", "COPY(_etext")
    assert not board.findings
    board.change("/* flash */", ".tag : { LONG(1) LONG(2) } > FLASH")
    assert board.verdicts == {("error", "not-copied", "seed")}
    assert "`LOADADDR(.data)`, not from `_etext`" in board.finding("not-copied")["fix"]


def test_a_buffer_with_no_initial_value_is_only_a_note(project):
    board = Board(project, **FAST | {"definitions": 'IN(".fast") volatile char dma[64];', "uses": "+ dma[0]"})
    assert board.verdicts == {("note", "not-copied", "dma")}
    assert not board.change(".fast : {", ".fast (NOLOAD) : {").findings


def test_an_image_that_copies_nothing(project):
    assert Board(project, "COPY(_sidata, _sdata, _edata)", "").verdicts == {("error", "not-copied", "seed")}


def test_a_size_and_an_alias_of_flash_are_healthy(project):
    loop = "extern char _sidata[], _sdata[], data_size[];"
    loop += "for (int i = 0; i < (int)data_size; i++) ((volatile char *)_sdata)[i] = _sidata[i];"
    board = Board(
        project,
        *("COPY(_sidata, _sdata, _edata)", loop),
        ram="data_size = SIZEOF(.data); .alias 0x208000 : AT(0x8008000) { *(.alias) }",
        definitions='IN(".alias") int step(int x) { return x * seed; }',
        uses="+ step(count)",
    )
    assert not board.findings


def test_data_that_is_stored_in_ram_is_a_note(project):
    rule = ".fast : { *(.fast) } > TCM"
    board = Board(project, "TCM :", "TCM (rwx) :", **FAST | {"ram": rule})
    assert board.verdicts == {("note", "stored-in-ram", ".fast")}
    assert "`AT >`" in board.finding("stored-in-ram")["fix"]


def test_a_header_tells_a_boot_loader_what_to_copy(project):
    board = Board(project, ".text :", f"{TABLE} .text :", **FAST)
    assert board.verdicts == {("note", "not-copied", "step")}


def test_an_empty_data_section_still_shows_that_the_image_copies(project):
    assert Board(project, "seed = 3", "seed", "COPY(_sidata", "COPY(_etext", **FAST).verdicts == MISSED


def test_a_record_whose_image_is_gone_answers_what_it_can(project):
    Board(project, **FAST)
    (project.path / "app").unlink()
    found = {
        (each["severity"], each["code"]): each for each in project.json("check app.keepmark")["findings"]
    }
    assert found["error", "not-copied"]["name"] == "step"
    assert "is gone" in found["note", "incomplete"]["message"]


def test_a_start_that_alignment_leaves_behind(project):
    changes = (".data : ALIGN(4) { _sdata = .;", ".pad (NOLOAD) : { . += 4; } > RAM _sdata = .; .data : {")
    board = Board(project, *changes, "volatile int seed", "volatile _Alignas(8) int seed")
    assert "Set `_sdata` (board.ld:13) inside the braces of `.data`" in board.finding("not-copied")["fix"]


def test_constructors_whose_table_is_not_copied(project):
    board = Board(
        project,
        flash=".early : { a = .; b = .; } > FLASH"
        " .init_array : { c = .; KEEP(*(.init_array)) d = .; } > TCM AT > FLASH",
        start="CALL(a, b) CALL(c, d)",
        definitions="__attribute__((constructor)) void first(void) { count++; }",
    )
    assert board.verdicts == {("error", "not-copied", ".init_array")}


def test_an_orphan_that_avr_libcs_script_puts_on_the_zeros(project):
    source = (
        'volatile char a __attribute__((section(".cfg"))) = 3, b = 1, z[4]; int main() { return a + b + *z; }'
    )
    project.write({"a.c": source}).build("avr-gcc -mmcu=atmega328p -Os a.c -o app")
    (error,) = (each for each in project.json("check app")["findings"] if each["severity"] == "error")
    assert (error["code"], error["name"]) == ("not-copied", "a") and "on top of `.bss`" in error["message"]


def test_a_variable_that_is_left_in_flash_and_changed(project):
    board = Board(
        project, flash=".fonts : { *(.data.font) } > FLASH", definitions="int font = 5;", uses="+ font"
    )
    assert not board.findings
    assert board.change("+ font", "+ font++").verdicts == {("error", "not-copied", "font")}
    assert not board.change("int font", 'IN(".data.font") int font').findings
