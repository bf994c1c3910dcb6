import csv
import re

import pytest

from samples import LINKERS, ODD_SHOWN, SPLIT, row_named
from support import Project

PROGRAM = {
    "main.c": """
        int feature(int), common(int);
        const char *greeting(void);
        int main(int count, char **words) {
        #ifndef CUT
            count += feature(count);
        #endif
            return common(count) + *greeting();
        }
    """,
    "feature.c": """
        int common(int), left(int), right(int);
        static volatile char table[6000] = {1}, scratch[3000];
        const char *volatile sink;
        int feature(int at) {
            sink = ALONE;
            sink = SHARED;
            return table[at] + scratch[at] + common(at);
        }
        __attribute__((used, retain)) int probe(int at) { return left(at) + right(at); }
    """,
    "pair.c": """
        int heavy(int);
        int left(int at) { return heavy(at) + 1; }
        int right(int at) { return heavy(at) + 2; }
    """,
    "heavy.c": "static volatile char load[2000] = {1}; int heavy(int at) { return load[at]; }",
    "common.c": """
        static volatile char state[1500] = {1};
        __attribute__((used, retain, noinline)) int common(int at) { return state[at]; }
        const char *greeting(void) { return SHARED; }
    """,
    "texts.h": f'#define ALONE "{"a" * 700}"\n#define SHARED "{"s" * 900}"\n',
}
OBJECTS = "feature.o pair.o heavy.o common.o"


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("program")).write(PROGRAM)
    compiler = f"gcc -O1 {SPLIT} -include texts.h -c"
    project.run(f"{compiler} main.c feature.c pair.c heavy.c common.c")
    project.run(f"{compiler} -DCUT main.c -o cut.o")
    project.run("ar rcs libparts.a pair.o heavy.o")
    return project.build("gcc main.o feature.o common.o libparts.a -Wl,--gc-sections -o app")


def berkeley(project, image):
    """Text, data and bss, as binutils counts them."""
    return list(map(int, project.run(f"size {image}").stdout.splitlines()[1].split()[:3]))


@pytest.mark.parametrize("linker", LINKERS)
def test_removing_a_reference_saves_what_was_predicted(program, linker):
    link = f"clang-22 {LINKERS[linker]} -Wl,--gc-sections -Wl,-z,norelro {OBJECTS}"
    program.build(f"{link} main.o -o {linker}").run(f"{link} cut.o -o cut")
    sizes = program.json(f"size {linker}")
    assert sizes["total"] == sum(berkeley(program, linker)) == sum(row["size"] for row in sizes["rows"])
    assert min(row["size"] for row in sizes["rows"]) > 0

    predicted = row_named(sizes, "feature")["retained"]
    saved = sizes["total"] - sum(berkeley(program, "cut"))
    assert predicted > 6000 + 3000 + 650
    assert 0 <= saved - predicted < 150  # the call itself, an unwind entry and padding
    frees = program.json(f"why {linker} feature")["definitions"][0]["cut"]["frees"]
    assert predicted < frees == pytest.approx(saved, abs=100)  # A cut counts the unwind entry too.


def test_a_file_retains_what_its_functions_keep_together(program):
    by_symbol, by_file = program.json("size app"), program.json("size app --by file")
    assert row_named(by_symbol, "left")["retained"] == row_named(by_symbol, "left")["size"]
    pair, heavy = (row_named(by_file, f"libparts.a({name}.o)") for name in ("pair", "heavy"))
    together = pair["size"] + heavy["size"]
    assert 2000 < together <= pair["retained"] < together + 200  # with their unwind data and padding
    by_archive = program.json("size app --by archive")
    assert row_named(by_archive, "libparts.a")["size"] == together
    for sizes in (by_file, by_archive):
        assert sum(row["size"] for row in sizes["rows"]) == sizes["total"]


def test_a_mark_costs_what_would_go_without_it(program):
    sizes = program.json("size app --by root")
    probe, common = row_named(sizes, "probe"), row_named(sizes, "common")
    assert probe["roots"] == common["roots"] == ["retain"]
    assert 2000 < probe["retained"] < 2200
    assert common["retained"] == 0  # main calls it anyway
    assert sum(row["retained"] for row in sizes["rows"]) == sizes["total"]


def test_top_says_what_it_left_out(program):
    sizes = program.json("size app --top 3")
    retained = [row["retained"] for row in sizes["rows"]]
    assert len(retained) == 3
    assert retained == sorted(retained, reverse=True)
    assert sum(row["size"] for row in sizes["rows"]) + sizes["omitted"]["size"] == sizes["total"]
    assert "'-1' is not a count" in program.run("keepmark size app --top=-1", status=2).stderr


def test_an_assert_costs_what_ndebug_saves(firmware):
    sizes = firmware.json("size fw.elf")
    saved = sum(berkeley(firmware, "fw.elf")) - sum(berkeley(firmware, "quiet.elf"))
    assert row_named(sizes, "__assert_func")["retained"] == pytest.approx(saved, rel=0.05)


def test_flash_and_ram_are_told_apart(firmware):
    sizes = firmware.json("size fw.elf")
    sections = dict(re.findall(r"(?m)^(\.\S+) +(\d+) +[1-9]", firmware.run("size -A fw.elf").stdout))
    data, bss = int(sections[".data"]), int(sections[".bss"])
    stored = re.search(r"(?m)^ *LOAD +\w+ 0x2\w+ (\w+)", firmware.run("readelf -lW fw.elf").stdout)[1]
    assert [(each["name"], each["length"], each["used"]) for each in sizes["regions"]] == [
        ("FLASH", 256 << 10, int(stored, 16) + data - sizes["regions"][0]["origin"]),  # gaps count
        ("RAM", 64 << 10, data + bss),
    ]
    for name, size in (("FLASH", sizes["total"] - bss), ("RAM", data + bss)):
        assert sum(row["regions"][name]["size"] for row in sizes["rows"]) == size

    def own(name):
        return [each["size"] for each in row_named(sizes, name)["regions"].values()]

    assert own("ring_slot") == [0, 4]
    assert own("vector_table") == [12, 0]
    assert own("sample") == [row_named(sizes, "sample")["size"]] * 2  # stored in flash, and run from RAM
    assert re.search(rf"RAM {data + bss} of 65,536 bytes", firmware.run("keepmark size fw.elf").stdout)


def test_folded_code_is_counted_once_and_kept_by_either_name(project):
    body = "(volatile int *p) { " + "*p += 3; " * 50 + "return *p; }"
    source = f"""
        __attribute__((noinline)) int one{body}
        __attribute__((noinline)) int two{body}
        __attribute__((noinline)) int first(int *p) {{ return one(p) + 1; }}
        __attribute__((noinline)) int second(int *p) {{ return two(p) * 7; }}
        int main(int count, char **words) {{ return first(&count) + second(&count); }}
    """
    project.write({"a.c": source}).build(f"clang-22 -O1 {SPLIT} a.c -fuse-ld=lld -Wl,--gc-sections,--icf=all")
    sizes = project.json("size a.out")
    (twin,) = (row for row in sizes["rows"] if row["name"] in ("one", "two"))
    assert twin["size"] > 150
    assert all(row_named(sizes, name)["retained"] < 50 for name in ("first", "second"))


def test_names_stay_text(odd):
    rows = list(csv.DictReader(odd.run("keepmark size app --format csv").stdout.splitlines()))
    (row,) = (row for row in rows if "onerror" in row["name"])
    assert row["name"] == "'" + ODD_SHOWN
    assert int(row["retained"]) == int(row["size"]) + 4000
    assert ODD_SHOWN in odd.run("keepmark size app").stdout
