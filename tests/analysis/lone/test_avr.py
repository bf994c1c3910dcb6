"""An AVR image with no record, whose flash, RAM and functions all count from 0."""

import shutil

import pytest

import keepmark
from elf_links import SPLIT

PROGRAM = """
    #include <avr/interrupt.h>
    #include <avr/pgmspace.h>
    #include <stdio.h>
    #define APART __attribute__((noinline, noclone))
    volatile int sink, ticks = 1;
    volatile float ratio;
    char history[90], text[20];
    const char pins[] PROGMEM = {3, 1, 4, 1, 5, 9, 2, 6};
    APART void called() { sink = 1; }
    APART void pointed_at() { sink = 3; }
    APART void in_table() { sink = 4; }
    APART void in_flash_table() { sink = 5; }
    APART void in_case(int n) { sink = n; }
    APART void virtual_method() { sink = 6; }
    APART void scale() { ratio = ratio * 3; }
    APART void print() { sprintf(text, "%d", sink); }
    void (*volatile hook)();
    void (*table[])() = {0, in_table};
    const struct { char key; void (*run)(); } commands[] PROGMEM = {{'a', in_flash_table}};
    struct shape { APART shape(); virtual void draw(); } instance;
    shape::shape() { sink = 7; }
    void shape::draw() { virtual_method(); }
    APART void choose(int n) {
        switch (n) {
        case 0: sink = pgm_read_byte(pins + sink); break;
        case 1: in_case(history[sink]); break;
        case 2: history[sink] = 7; break;
        case 3: sink = pgm_read_word(&commands[sink].run); break;
        case 4: hook = pointed_at; break;
        case 5: table[sink](); break;
        case 6: scale(); break;
        case 7: print(); break;
        case 8: sink = (int)&instance; break;
        }
    }
    ISR(INT0_vect) { ticks++; }
    int main() { for (;;) { called(); choose(sink); } }
"""
REFERRERS = {
    "called": {"main"},
    "in_case": {"choose"},
    "history": {"choose"},
    "pins": {"choose"},
    "pointed_at": {"choose"},
    "table": {"choose"},
    "in_table": {"table"},
    "in_flash_table": {"commands"},
    "ticks": {"__vector_1"},
    "__vector_1": {"__vectors"},
    "vtable for shape": {"shape::shape"},
    "shape::draw": {"vtable for shape"},
    "virtual_method": {"shape::draw"},
}


@pytest.mark.parametrize(
    ("options", "vector_bytes"),
    [
        ("-mmcu=atmega328p -Os", 104),
        ("-mmcu=atmega8 -O2 -mcall-prologues", 38),
        ("-mmcu=atmega2560 -O1 -mrelax", 228),
    ],
)
def test_references_and_savings_are_those_of_the_watched_link(
    project, tmp_path_factory, options, vector_bytes
):
    project.write({"a.cpp": PROGRAM}).build(f"avr-g++ {options} {SPLIT} -Wl,--gc-sections a.cpp -o app")
    watched = keepmark.open(project.path / "app")
    image = keepmark.open(shutil.copy(project.path / "app", tmp_path_factory.mktemp("alone")))
    found = {name: image.why(name, all=True)[0] for name in REFERRERS}
    assert {name: {step.name for step in each.referrers} for name, each in found.items()} == REFERRERS
    assert "unexplained" not in {each.cause for each in found.values()}
    assert [each.size for each in image.sizes().rows if each.name == "__vectors"] == [vector_bytes]
    for name in "scale", "print":
        assert image.without(name).frees == pytest.approx(watched.without(name).frees, rel=0.05)
    assert image.why("main")[0].cut is None
    assert "may be missed" in image.basis


def test_stabs_give_no_function_to_a_header_that_it_inlined(project):
    header = "extern volatile int v; static inline void put(int n) { v = n; }"
    source = (
        '#include "a.h"\nvolatile int v; static char own[30];\nint main(int n) { put(own[n]++); return v; }'
    )
    project.write({"a.h": header, "a.c": source + "\nint other(void) { return v * 3; }"})
    project.run("avr-gcc -mmcu=atmega328p -Os -gstabs a.c -o app")
    files = [each.name.rpartition("/")[2] for each in keepmark.open(project.path / "app").sizes("file").rows]
    assert (files.count("a.c"), files.count("a.h")) == (1, 0)


def test_a_library_has_no_line_of_the_last_file_with_stabs(project):
    source = """#include <stdio.h>
        const __flash char filler[5000] = {1}; char text[9];
        int main(int n) { return sprintf(text, "%d", filler[n]); }"""
    project.write({"a.c": source}).run("avr-gcc -mmcu=atmega328p -Os -gstabs a.c -o app")
    image = keepmark.open(project.path / "app")
    assert [image.why(name)[0].line for name in ("main", "vfprintf")] == [3, None]
