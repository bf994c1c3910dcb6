"""Flash and RAM from an image's own headers, with and without a record, a script or a map."""

import csv
import os
import shutil

import pytest

import keepmark
from elf_links import ARM, SPLIT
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
    assert old.diff(new).regions[1:] == [("RAM", 40, 200), ("RAM_20000000", 100, 100)]


def test_an_avr_has_the_memories_of_its_chip(project):
    source = 'char b[99], e[7] __attribute__((section(".eeprom"))) = {1}; int main(void) { return b[b[0]]; }'
    project.write({"a.c": source}).build("avr-gcc -mmcu=atmega328p -Os a.c -o app")
    text, *others = regions(keepmark.open(project.path / "app"))[:3]
    assert [text[:2], *others] == [("text", 32768), ("data", 2048, 99), ("eeprom", 1024, 7)]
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
    found = old.diff(new, max_growth={region: 999})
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
    "one section": "_Min_Heap_Size = 512; _Min_Stack_Size = 1024; _estack = 0x20002000;"
    "._user_heap_stack : { . += _Min_Heap_Size + _Min_Stack_Size; } > SRAM",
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


def test_the_address_map_in_each_format(plain):
    text = plain.run("keepmark size app --address-map").stdout
    assert "\n  0x08000050    200  .data, stored for startup to copy\n  0x08000118  3,816  free\nSRAM" in text
    stored = {"address": 0x8000050, "size": 200, "kind": "stored", "name": ".data"}
    assert plain.json("size app --address-map")["regions"][0]["rows"][2] == stored
    table = csv.DictReader(plain.run("keepmark size app --address-map --format csv").stdout.splitlines())
    assert list(table)[2] == {"region": "ROM"} | {key: str(value) for key, value in stored.items()}
