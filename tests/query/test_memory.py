"""Flash and RAM from an image's own headers, with and without a record, a script or a map."""

import csv
import os
import shutil

import pytest

import keepmark
from boards import LLD
from elf_links import ARM, SPLIT
from keepmark.analysis.listing import read_regions
from keepmark.errors import KeepmarkError
from support import Project

MEMORY = "MEMORY { ROM : org = base, len = 4K  SRAM : org = 0x20000000, len = 8K } ENTRY(_start)"
CODE = ".text : { *(.text*) . = ALIGN(64); _etext = .; } > ROM"
DATA = ".data : { *(.data*) } > SRAM AT > ROM .bss : { *(.bss*) } > SRAM"
SOURCE = """
    char table[N] = {1}, zeros[100];
    __attribute__((section(".more"))) char more[16] = {1};
    int _start(int at) { return table[at] + zeros[at] + more[at]; }
"""


def link(project, sections, options="", image="app", base=0x8000000):
    """Also makes a copy with no record, in `copy/`."""
    project.write({"a.c": SOURCE, "a.ld": f"{MEMORY} SECTIONS {{ {sections} }}"})
    size = "" if "-DN" in options else "-DN=200"
    project.build(
        f"{ARM} -Os {SPLIT} {size} {options} -nostdlib a.c -Wl,--defsym=base={base},-T,a.ld -o {image}"
    )
    (project.path / "copy").mkdir(exist_ok=True)
    return keepmark.open(project.path / image), shutil.copy(project.path / image, project.path / "copy")


def regions(image):
    return [(each.name, each.length, each.used) for each in image.sizes().regions]


def rows(image, region):
    (found,) = image.address_map(region=region)
    return [(each.address - found.origin, each.size, each.kind) for each in found.rows]


PLAIN = f"{CODE} .more : {{ *(.more) }} > ROM {DATA}"


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("memory"))
    link(project, PLAIN, "-Wl,-Map=app.map")
    link(project, PLAIN, "-DN=1200", "large")
    return project


def test_each_kind_of_evidence_gives_the_same_figures(plain):
    copy, declared = plain.path / "copy/app", [("ROM", 4096, 280), ("SRAM", 8192, 300)]
    assert regions(keepmark.open(plain.path / "app")) == declared
    assert regions(keepmark.open(copy, map=plain.path / "app.map")) == declared
    assert regions(keepmark.open(copy, script=plain.path / "a.ld")) == declared
    assert regions(keepmark.open(copy)) == [("FLASH", None, 280), ("RAM", None, 300)]
    assert "\nFLASH 280 bytes\nRAM 300 bytes\n" in plain.run("keepmark size copy/app").stdout


@pytest.mark.parametrize(("budget", "options"), [("RAM", ""), ("SRAM", "--script a.ld")])
def test_a_budget_holds_for_an_image_alone(plain, budget, options):
    plain.write({"budget.toml": f"[budget]\n{budget} = 299"})
    found = plain.json(f"check copy/app --image-only --policy budget.toml {options}")["findings"]
    assert [each["name"] for each in found if each["code"] == "over-budget"] == [budget]


@pytest.mark.parametrize("script", ["SECTIONS { }", "MEMORY { X : org = 0x100, len = 1K }"])
def test_another_programs_script_is_refused(plain, script):
    plain.write({"other.ld": script})
    with pytest.raises(KeepmarkError, match="no MEMORY region that holds"):
        keepmark.open(plain.path / "copy/app", script=plain.path / "other.ld")


@pytest.mark.parametrize("option", ["map", "script"])
def test_a_pipe_and_a_huge_file_are_refused_unread(plain, tmp_path, option):
    os.mkfifo(tmp_path / "pipe")
    with open(tmp_path / "huge", "wb") as stream:
        stream.truncate(1 << 31)
    for name, cause in ("pipe", "regular file"), ("huge", "at most"):
        with pytest.raises(KeepmarkError, match=cause):
            keepmark.open(plain.path / "copy/app", **{option: tmp_path / name})


def test_what_is_stored_at_an_address_counts_even_past_the_regions_end(project):
    stored = ".data : AT(_etext) { *(.data*) } > SRAM .more : AT(_etext + 5000) { *(.more) } > SRAM"
    watched, copy = link(project, f"{CODE} {stored} .bss : {{ *(.bss*) }} > SRAM", "-DN=5000")
    assert regions(watched) == [("ROM", 4096, 5080), ("SRAM", 8192, 5116)]
    assert regions(keepmark.open(copy)) == [("FLASH", None, 5080), ("RAM", None, 5116)]


def test_a_second_ram_is_named_by_its_address(project):
    _, copy = link(project, f"{CODE} {DATA} .more 0x10000000 : AT(_etext + 200) {{ *(.more) }}")
    assert regions(keepmark.open(copy)) == [
        ("FLASH", None, 280),
        ("RAM_10000000", None, 16),
        ("RAM", None, 300),
    ]


def test_two_rams_are_compared_by_address_whichever_is_larger(project):
    sections = f"{CODE} .more : {{ *(.more) }} > ROM .bss : {{ *(.bss*) }} > SRAM"
    sections += " .data 0x10000000 : { *(.data*) } AT > ROM"
    old, new = (keepmark.open(link(project, sections, f"-DN={size}", f"app{size}")[1]) for size in (40, 200))
    assert old.diff(new).regions[1:] == [("RAM_10000000", 40, 200), ("RAM", 100, 100)]
    assert [regions(each)[-1] for each in (old, new)] == [("RAM", None, 100)] * 2


def used_by_the_linker(project, command):
    table = project.run(f"keepmark run -- {command} -Wl,--print-memory-usage").stdout
    return [(name, length, used) for name, used, length in read_regions(table.encode())]


@pytest.mark.parametrize("driver", [ARM, LLD])
@pytest.mark.parametrize(
    ("memory", "sections"),
    [
        ("BANK : org = 0x20000000, len = 1K", PLAIN),
        ("ALL : org = 0x8000000, len = 64K", PLAIN),
        ("PAGE : org = 0x8000800, len = 1K", f"{CODE} {DATA} .more : {{ *(.more) }} > PAGE"),
        ("PAGE : org = 0x8002000, len = 010000", PLAIN),
        ("", f"{PLAIN} .spare (NOLOAD) : {{ . += 256; }} > SRAM AT > ROM"),
    ],
)
def test_the_figures_are_the_linkers(project, driver, memory, sections):
    script = MEMORY.replace("base", "0x8000000").replace("}", f"{memory} }}")
    project.write({"a.c": SOURCE, "a.ld": f"{script} SECTIONS {{ {sections} /DISCARD/ : {{ *(.ARM.*) }} }}"})
    expected = used_by_the_linker(project, f"{driver} -Os {SPLIT} -DN=200 -nostdlib a.c -T a.ld -o app")
    assert regions(keepmark.open(project.path / "app")) == expected
    (project.path / "app.keepmark").rename(project.path / "old.keepmark")
    assert regions(keepmark.open(project.path / "app", script=project.path / "a.ld")) == expected
    assert {each["delta"] for each in project.json("diff app old.keepmark")["regions"]} == {0}


def test_lld_counts_the_hole_below_a_section_that_names_no_region(project):
    script = MEMORY.replace("base", "0x8000000").replace("SRAM :", "SRAM (rw) :")
    sections = f"{PLAIN} .top 0x20001ff0 (NOLOAD) : {{ *(.top) }} /DISCARD/ : {{ *(.ARM.*) }}"
    source = f'{SOURCE} __attribute__((section(".top"))) int top;'
    project.write({"a.c": source, "a.ld": f"{script} SECTIONS {{ {sections} }}"})
    expected = used_by_the_linker(project, f"{LLD} -Os {SPLIT} -DN=200 -nostdlib a.c -T a.ld -o app")
    assert regions(keepmark.open(project.path / "app")) == expected


def test_a_map_does_not_tell_overlapping_regions_apart(project):
    script = MEMORY.replace("base", "0x8000000").replace("}", "BANK : org = 0x20000000, len = 1K }")
    project.write({"a.c": SOURCE, "a.ld": f"{script} SECTIONS {{ {PLAIN} }}"})
    project.run(f"{ARM} -Os {SPLIT} -DN=200 -nostdlib a.c -T a.ld -Wl,-Map=app.map -o app")
    image = keepmark.open(project.path / "app", map=project.path / "app.map")
    assert regions(image)[1:] == [("SRAM", 8192, 300), ("BANK", 1024, 300)]
    assert rows(image, "SRAM")[:2] == rows(image, "BANK")[:2] == [(0, 200, "section"), (200, 100, "section")]


@pytest.mark.parametrize("sections", [f"SECTIONS {{ {PLAIN} }}", ""])
@pytest.mark.parametrize("moved", [("base", "0x8004000"), ("0x20000000", "0x10000000")])
def test_a_script_that_fits_only_in_part_is_refused(plain, sections, moved):
    plain.write({"other.ld": MEMORY.replace(*moved) + sections})
    with pytest.raises(KeepmarkError, match="was not linked with it"):
        keepmark.open(plain.path / "copy/app", script=plain.path / "other.ld")


def test_a_script_may_put_a_section_outside_its_regions(project):
    watched, copy = link(project, f"{CODE} {DATA} .more 0x1fff0000 : AT(0x1fff0000) {{ *(.more) }}")
    assert regions(keepmark.open(copy, script=project.path / "a.ld")) == regions(watched)


def test_an_avr_has_the_memories_of_its_chip(project):
    source = 'char b[99], e[7] __attribute__((section(".eeprom"))) = {1}; int main(void) { return b[b[0]]; }'
    project.write({"a.c": source}).build("avr-gcc -mmcu=atmega328p -Os a.c -o app")
    text, *others = regions(keepmark.open(project.path / "app"))[:3]
    assert [text[:2], *others] == [("text", 32768), ("data", 2048, 99), ("eeprom", 1024, 7)]
    project.write({"keepmark.toml": "[budget]\nFLASH = 1\nRAM = 90"})
    excess = {
        each.name: each.excess
        for each in keepmark.open(project.path / "app").check(policy=project.path / "keepmark.toml").findings
    }
    assert excess == {"FLASH": text[2] - 1, "RAM": 9}
    project.run("keepmark diff app app --region RAM --max-growth FLASH=0x10")
    (project.path / "app.keepmark").unlink()
    alone = regions(keepmark.open(project.path / "app"))
    assert alone == [("FLASH", None, text[2]), ("RAM", None, 99), ("EEPROM", None, 7)]


def test_a_hosted_program_has_no_flash(project):
    project.write({"a.c": "int b = 1; int _start(void) { return b; }"})
    project.run("aarch64-linux-gnu-gcc -static -nostdlib a.c -o app")
    assert regions(keepmark.open(project.path / "app")) == []


@pytest.mark.parametrize(
    ("old", "new", "region"),
    [("app", "copy/large", "ROM"), ("copy/app", "large", "ROM"), ("copy/app", "copy/large", "FLASH")],
)
def test_growth_is_limited_with_or_without_a_record(plain, old, new, region):
    old, new = keepmark.open(plain.path / old), keepmark.open(plain.path / new)
    found = old.diff(new, max_growth={region: hex(999)})
    assert found.exceeded == [(region, 1000, 999)]
    assert [(each.name, each.old, each.new) for each in found.changed] == [("table", 200, 1200)]


def test_a_region_that_one_side_lacks_is_unknown(plain, project):
    """The image starts further into flash, so the other link's regions would not measure it rightly."""
    _, moved = link(project, PLAIN, base=0x8000400)
    command = f"diff {moved} {plain.path}/app"
    assert {"name": "ROM", "old": None, "new": 280, "delta": None} in project.json(command)["regions"]
    assert "ROM unknown -> 280" in project.run(f"keepmark {command}").stdout
    for region in "ROM", "FLASH":
        assert "unknown" in project.run(f"keepmark {command} --max-growth {region}=1M", status=2).stderr
        assert "no region" in project.run(f"keepmark {command} --region {region}", status=2).stderr


RESERVATIONS = {
    "sections": ".heap : { . += 512; } > SRAM .stack : { . += 1024; } > SRAM",
    "one section": "_Min_Heap_Size = 512; _Min_Stack_Size = 1024; _estack = 0x2000072c;"
    "._user_heap_stack : { . += _Min_Heap_Size + _Min_Stack_Size; } > SRAM",
    "not loaded": ".heap (COPY) : { __HeapBase = .; . += 512; __HeapLimit = .; } > SRAM "
    "__StackLimit = 0x2000032c; __StackTop = __StackLimit + 1024;",
    "symbols": "__HeapBase = 0x20000000 + 300; __HeapLimit = __StackTop; __StackLimit = __HeapBase + 512;"
    "__StackTop = __StackLimit + 1024;",
}


@pytest.mark.parametrize("way", RESERVATIONS)
def test_the_address_map(project, way):
    watched, copy = link(project, f"{CODE} .more 0x8000400 : {{ *(.more) }} > ROM {DATA} {RESERVATIONS[way]}")
    flash = [(0, 64, "section"), (64, 960, "gap"), (1024, 16, "section"), (1040, 200, "stored")]
    ram = [(0, 200, "section"), (200, 100, "section"), (300, 512, "heap"), (812, 1024, "stack")]
    assert rows(watched, "ROM") == [*flash, (1240, 2856, "free")]
    assert rows(watched, "SRAM") == [*ram, (1836, 6356, "free")]
    assert (rows(keepmark.open(copy), "FLASH"), rows(keepmark.open(copy), "RAM")) == (flash, ram)


@pytest.mark.parametrize(
    ("reserved", "below"),
    [
        (  # as in picolibc's script
            ".heap (NOLOAD) : { __heap_start = .; . += 16; } > SRAM .stack (NOLOAD) : { . += 1024; } > SRAM "
            "__stack = 0x20002000; __heap_end = __stack - 1024;",
            [(300, 6868, "heap")],
        ),
        (  # as in the Pico SDK's
            ".stack_dummy 0x20001800 (NOLOAD) : { . += 1024; } > SRAM "
            "__StackTop = 0x20002000; __StackBottom = __StackTop - 1024;",
            [(300, 5844, "gap"), (6144, 1024, "section")],
        ),
        (
            RESERVATIONS["one section"].replace("0x2000072c", "0x20002000"),
            [(300, 512, "heap"), (812, 1024, "section"), (1836, 5332, "gap")],
        ),
    ],
)
def test_the_stack_lies_under_its_top_and_not_where_the_script_checks_for_room(project, reserved, below):
    watched, copy = link(project, f"{PLAIN} {reserved}")
    assert (
        rows(watched, "SRAM")[2:] == rows(keepmark.open(copy), "RAM")[2:] == [*below, (7168, 1024, "stack")]
    )


def test_the_address_map_in_each_format(plain):
    text = plain.run("keepmark size app --address-map").stdout
    assert "\n  0x08000050    200  .data, stored for startup to copy\n  0x08000118  3,816  free\nSRAM" in text
    stored = {"address": 0x8000050, "size": 200, "kind": "stored", "name": ".data"}
    assert plain.json("size app --address-map")["regions"][0]["rows"][2] == stored
    table = csv.DictReader(plain.run("keepmark size app --address-map --format csv").stdout.splitlines())
    assert list(table)[2] == {"region": "ROM"} | {key: str(value) for key, value in stored.items()}


BELOW = ".more : { *(.more) } > ROM"
PINNED = {
    "in the region": f"{BELOW} {DATA} .top 0x20001ff0 (NOLOAD) : {{ . += 4; }} > SRAM",
    "in no region": f"{BELOW} {DATA} .top 0x20001ff0 (NOLOAD) : {{ . += 4; }}",
    "fills the rest": f"{BELOW} {DATA} .rest (NOLOAD) : {{ . = ORIGIN(SRAM) + LENGTH(SRAM); }} > SRAM",
}


@pytest.mark.parametrize("size", [1200, 3900])  # The hole gets small with the second.
@pytest.mark.parametrize("way", PINNED)
def test_growth_below_a_pinned_section_is_seen(project, way, size):
    old, new = (link(project, f"{CODE} {PINNED[way]}", f"-DN={n}", f"app{n}") for n in (200, size))
    for script in None, project.path / "a.ld":
        sides = [(each, keepmark.open(copy, script=script)) for each, copy in (old, new)]
        for before, after in zip(*sides, strict=True):
            name = after.sizes().regions[1].name
            assert before.diff(after, max_growth={name: 999}).exceeded == [(name, size - 200, 999)]


def test_a_hole_counts_only_where_the_linker_counts_it(project):
    for way, used in ("in the region", 0x1FF4), ("in no region", 304):
        watched, copy = link(project, f"{CODE} {PINNED[way]}")
        assert regions(watched)[1] == ("SRAM", 8192, used)
        assert regions(keepmark.open(copy))[1] == ("RAM", None, 304)
        assert keepmark.open(copy).diff(watched).regions[1] == ("SRAM", used, used)
        assert (0x1FF0, 4, "section") in rows(watched, "SRAM")


def test_constants_that_an_avr_maps_into_its_data_space_count_once(project):
    source = """
        const char text[200] = "hello";
        char saved[7] __attribute__((section(".eeprom"))) = {1};
        volatile char at;
        int main(void) { return text[at]; }
    """
    options = "-nostdlib -e main -Wl,-Map=app.map,--defsym=__do_copy_data=0,--defsym=__do_clear_bss=0"
    project.write({"a.c": source})
    expected = used_by_the_linker(project, f"avr-gcc -mmcu=avrxmega3 -Os {options} a.c -o app")[:3]
    (project.path / "copy").mkdir()
    copy = shutil.copy(project.path / "app", project.path / "copy")
    for image in keepmark.open(project.path / "app"), keepmark.open(copy, map=project.path / "app.map"):
        assert regions(image)[:3] == expected
        assert [kind for *_, kind in rows(image, "text")] == ["section", "section", "free"]
    assert [used for *_, used in regions(keepmark.open(copy))] == [used for *_, used in expected]


@pytest.mark.parametrize("room", ["", ".room (NOLOAD) : { . = ADDR(.tbss) + SIZEOF(.tbss); } > SRAM"])
def test_a_threads_zeros_count_only_for_the_room_set_aside(project, room):
    project.write({"t.c": "__thread char own[1000];"})
    watched, copy = link(project, f"{PLAIN} .tbss : {{ *(.tbss*) }} > SRAM {room}", "t.c")
    for image in watched, keepmark.open(copy):
        name, _, used = regions(image)[1]
        assert used == image.size_tree(region=name).total == (1300 if room else 300)
    (own,) = (each for each in watched.sizes().rows if each.name == "own")
    assert (own.aliases, own.regions["SRAM"].size) == ([], 1000 if room else 0)


def test_a_script_whose_region_is_too_small_is_refused(plain):
    plain.write({"other.ld": f"{MEMORY.replace('8K', '256')} SECTIONS {{ {PLAIN} }}"})
    with pytest.raises(KeepmarkError, match="past the end of its region SRAM"):
        keepmark.open(plain.path / "copy/app", script=plain.path / "other.ld")


def test_flash_and_ram_mean_the_regions_of_the_code_and_the_variables(plain):
    image = keepmark.open(plain.path / "app")
    assert [image.sizes(region=each).region for each in ("FLASH", "ram")] == ["ROM", "SRAM"]


def test_a_script_that_is_not_used_is_not_passed_over_in_silence(plain):
    assert "`--script` is not used" in plain.run("keepmark size app --script a.ld").stderr
    assert "`--script` is not used" in plain.run("keepmark diff app large --script a.ld").stderr
    assert not plain.run("keepmark diff copy/app large --script a.ld").stderr


REST_IS_HEAP = f"{PLAIN} .heap (NOLOAD) : {{ . = ORIGIN(SRAM) + LENGTH(SRAM); }} > SRAM"


@pytest.mark.parametrize("pair", ["copy/old new", "old copy/new", "copy/old copy/new"])
def test_growth_is_seen_although_a_heap_takes_the_rest(project, pair):
    link(project, REST_IS_HEAP, "-DN=200", "old")
    link(project, REST_IS_HEAP, "-DN=2200", "new")
    assert "grew by 2,000" in project.run(f"keepmark diff {pair} --max-growth RAM=1KiB", status=1).stdout


def test_a_number_that_points_into_a_heap_owns_none_of_it(project):
    project.write({"chip.c": "int is_known(int *id) { return *id == 0x20001411; }"})
    _, copy = link(project, REST_IS_HEAP, "chip.c")
    [row] = (each for each in keepmark.open(copy).sizes().rows if each.name == "is_known")
    assert row.retained == row.size


def test_a_bank_of_a_region_is_neither_overfull_nor_free(project):
    banked = f"}} MEMORY {{ BANK : org = 0x20000000, len = 4K }} SECTIONS {{ {REST_IS_HEAP}"
    image, copy = link(project, banked, f"-Wl,-Map={project.path}/app.map")
    for each in image, keepmark.open(copy, map=project.path / "app.map"):
        assert ("BANK", 4096, 0) in regions(each)
        assert rows(each, "BANK") == [(0, 4096, "section")]


def test_each_of_two_stacks_has_one_row(project):
    checks = ".stack1 (NOLOAD) : { . += 512; } > SRAM .stack0 (NOLOAD) : { . += 512; } > SRAM"
    bounds = "__StackTop = 0x20002000; __StackBottom = 0x20001e00; "
    bounds += "__StackOneTop = 0x20001800; __StackOneBottom = 0x20001600;"
    image, _ = link(project, f"{PLAIN} {checks} {bounds}")
    assert [each[:2] for each in rows(image, "SRAM") if each[2] == "stack"] == [(0x1600, 512), (0x1E00, 512)]


def test_avrs_startup_sections_count_once(project):
    cases = " ".join(f"case {each}: (&PORTB)[{each * 3}] = {each * each}; break;" for each in range(11))
    project.write(
        {"a.c": f"#include <avr/io.h>\nchar n; int main(void) {{ for (;;) switch (PINB + n) {{ {cases} }} }}"}
    )
    project.build("avr-gcc -Os -mmcu=atmega328p -ffunction-sections a.c -Wl,--gc-sections -o app")
    sizes = {each.name: each.size for each in keepmark.open(project.path / "app").sizes().rows}
    assert (sizes["(section .progmem.gcc_sw_table.main)"], sizes["(section .init9)"]) == (22, 8)
    assert "(section .init2)" not in sizes


def test_unused_regions_take_one_line(project):
    spare = "} MEMORY { A : org = 0, len = 0  B : org = 0x30000000, len = 1K } SECTIONS {"
    link(project, f"{spare} {PLAIN}")
    assert project.run("keepmark size app").stdout.endswith("\nunused: A, B\n")
    assert "0 -> 0" not in project.run("keepmark diff app app").stdout


def test_a_hex_file_is_sent_to_its_elf_file(plain):
    plain.run("arm-none-eabi-objcopy -O ihex app app.hex")
    assert "name the ELF file" in plain.run("keepmark size app.hex", status=2).stderr


def test_a_variable_that_changes_region_is_named(project):
    for name, qualifier in ("old", "const"), ("new", ""):
        project.write({"lut.c": f"{qualifier} int lut[64] = {{1}};"})
        link(project, PLAIN.replace("*(.text*)", "*(.text* .rodata*)"), "lut.c", name)
    for pair in ("old new", "copy/old new"):
        moved = project.json(f"diff {pair}")["moved"]
        assert moved == [{"name": "lut", "size": 256, "old": ["ROM"], "new": ["ROM", "SRAM"]}]
    assert "No symbol" not in project.run("keepmark diff old new").stdout


def test_a_heap_and_a_stack_that_are_not_loaded_have_rows(project):
    stack = ".section .stack\n.globl __StackLimit\n__StackLimit: .space 1024\n.size __StackLimit, 1024\n"
    reserved = """
        .heap (COPY) : { __end__ = .; . += 512; __HeapLimit = .; } > SRAM
        .stack_dummy (COPY) : { KEEP(*(.stack*)) } > SRAM
        __StackTop = 0x20002000; __StackLimit = __StackTop - SIZEOF(.stack_dummy);
    """
    image, copy = link(project.write({"s.s": stack}), PLAIN + reserved, "s.s")
    for each in image, keepmark.open(copy):
        assert [row[1:] for row in rows(each, "RAM") if row[2] in ("heap", "stack")] == [
            (512, "heap"),
            (1024, "stack"),
        ]
