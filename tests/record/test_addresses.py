"""Addresses and regions, against the tools that show them."""

import shlex

import pytest

from elf_links import ARM, LINKERS, SPLIT, compile_plainly, ld, printed_region_use, region_use, why
from keepmark.record.addresses import Addresses
from keepmark.record.reader import Record

MEMORY = "MEMORY { FLASH : org = 0x8000000, len = 32K  RAM : org = 0x20000000, len = 4K } ENTRY(_start)"
CODE = ".text : { *(.text*) } > FLASH"
BSS = ".bss : { *(.bss*) } > RAM"
LAYOUTS = {
    "copied": f"{CODE} .data : {{ _sdata = .; *(.a .b) }} > RAM AT > FLASH {BSS}",
    "gap": f"{CODE} .a 0x8001000 : {{ *(.a) }} > FLASH .b : ALIGN(512) {{ *(.b) }} > FLASH {BSS}",
    "overlay": f"{CODE} OVERLAY : AT(0x8001000) {{ .a {{ *(.a) }} .b {{ *(.b) }} }} > RAM {BSS}",
    "empty last": f"{CODE} .data : {{ *(.a .b) }} > RAM AT > FLASH {BSS} .e : ALIGN(2K) {{ end = .; }} > RAM",
    "reserved": f"{CODE} .a : {{ *(.a .b) }} > FLASH {BSS} .stack (NOLOAD) : {{ . += 1K; }} > RAM",
}
FIRMWARE = """
    __attribute__((section(".a"))) char a[1000] = {1};
    __attribute__((section(".b"))) char b[600] = {1};
    int count, spare;
    int _start(void) { return a[count] + b[count]; }
"""


def link_firmware(project, layout, linker="arm-none-eabi-ld"):
    compile_plainly(project, {"a.c": FIRMWARE, "a.ld": f"{MEMORY} SECTIONS {{ {layout} }}"}, f"{ARM} {SPLIT}")
    command = f"{linker} --gc-sections -T a.ld a.o -o app"
    assert project.run(f"keepmark run -- {command}").stdout == ""
    return shlex.split(command)


@pytest.mark.parametrize("linker", ["arm-none-eabi-ld", "ld.lld-22"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_regions_use_is_the_linkers(project, layout, linker):
    command = link_firmware(project, LAYOUTS[layout], linker)
    # A linker leaves out what `AT(address)` stores.
    stored = {"FLASH": 0x1000 + 1000 + 600} if layout == "overlay" else {}
    assert region_use(project, "app") == printed_region_use(project, command) | stored


@pytest.mark.parametrize("layout", ["copied", "gap"])
def test_a_regions_use_where_the_linker_prints_none(project, layout):
    command = link_firmware(project, LAYOUTS[layout], "ld.lld-14")
    assert region_use(project, "app") == printed_region_use(project, ["ld.lld-22", *command[1:]])


def test_why_says_where_it_runs_and_where_it_is_stored(project):
    link_firmware(project, LAYOUTS["copied"])
    start, b, spare = (why(project, name)[0] for name in ("_start", "b", "spare"))
    assert (start["address"], start["region"], start["load_region"]) == (0x8000000, "FLASH", "FLASH")
    assert (b["address"], b["region"], b["load_region"]) == (0x20000000 + 1000, "RAM", "FLASH")
    assert b["load_address"] == 0x8000000 + start["size"] + 1000
    assert (spare["address"], spare["region"]) == (None, None)
    line = f"lies at 0x200003e8 in RAM, stored at {b['load_address']:#010x} in FLASH"
    assert line in project.run("keepmark why app b").stdout
    assert Addresses(Record(str(project.path / "app.keepmark"))).value("_sdata") == 0x20000000


@pytest.mark.parametrize("linker", LINKERS)
def test_statics_of_one_name_are_told_apart(project, linker):
    static = "static volatile char twin[%d] = {1}; int %s(void) { return twin[0] + %s; }"
    files = {"a.c": "int f(void);" + static % (8, "_start", "f()"), "b.c": static % (24, "f", "0")}
    compile_plainly(project, files)
    project.build(f"{ld(linker)} a.o b.o -o app")
    listed = [line.split() for line in project.run("nm -S app").stdout.splitlines() if line.endswith(" twin")]
    assert {each["size"]: each["address"] for each in why(project, "twin")} == {
        int(size, 16): int(address, 16) for address, size, *_ in listed
    }
