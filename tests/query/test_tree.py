"""`size --tree`."""

import shutil

import pytest

import keepmark
from samples import FIRMWARE, SPLIT
from support import Project

PLACES = {"startup.c": "board/startup.c", "main.c": "src/app/main.c", "ring.c": "src/lib/io/ring.c"}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """It is compiled by absolute paths, as CMake does."""
    project = Project(tmp_path_factory.mktemp("tree"))
    project.write({PLACES.get(name, name): text for name, text in FIRMWARE.items()})
    sources = " ".join(str(project.path / each) for each in PLACES.values())
    return project.build(
        f"arm-none-eabi-gcc -mcpu=cortex-m4 -Os -g {SPLIT} --specs=nano.specs --specs=nosys.specs {sources} "
        "-nostartfiles -T board.ld -Wl,--gc-sections -o fw.elf"
    )


def leaves(parent, path=()):
    for each in parent.children:
        assert each.kind == "symbol" or each.size == sum(child.size for child in each.children)
        yield from leaves(each, (*path, each.name)) if each.children else [((*path, each.name), each.size)]


@pytest.mark.parametrize("is_alone", [False, True])
def test_paths_start_at_the_project_wherever_it_is_asked_from(built, tmp_path, monkeypatch, is_alone):
    monkeypatch.chdir(tmp_path)
    path = shutil.copy(built.path / "fw.elf", tmp_path) if is_alone else built.path / "fw.elf"
    tree = keepmark.open(path).size_tree()
    sizes = dict(leaves(tree))
    [line] = (
        each for each in built.run("arm-none-eabi-nm -S fw.elf").stdout.splitlines() if "ring_push" in each
    )
    assert sizes["src", "lib/io", "ring.c", "ring_push"] == int(line.split()[1], 16)
    assert (
        tree.total
        == sum(each.size for each in tree.children)
        == int(built.run("size fw.elf").stdout.split()[9])
    )
    assert (tree.root, tree.children[0].name) == (str(built.path), "(toolchain)")
    assert [path[0] for path in sizes if path[-1] == "_malloc_r"] == ["(toolchain)"]


def test_a_library_is_not_given_to_the_last_file_that_has_stabs(project):
    source = '#include <stdio.h>\nchar text[9]; int main(int n) { return sprintf(text, "%d", n); }'
    project.write({"src/a.c": source}).run("avr-gcc -mmcu=atmega328p -Os -gstabs src/a.c -o app")
    sizes = dict(leaves(keepmark.open(project.path / "app").size_tree()))
    assert ["a.c" in path for path in sizes if path[-1] == "vfprintf"] == [False]


def test_text_and_json_of_one_region(built):
    tree = built.json("size fw.elf --tree --region ram --depth 1 --top 1")
    [toolchain] = tree["children"]
    assert tree["total"] == built.json("size fw.elf --region RAM")["total"]
    assert (toolchain["size"] + tree["omitted"]["size"], toolchain["children"]) == (tree["total"], [])
    rows = [
        line.split() for line in built.run("keepmark size fw.elf --tree --region RAM").stdout.splitlines()
    ]
    assert rows[1] == [str(tree["total"]), "100.0%", "RAM"]
    assert ["4", f"{4 / tree['total']:.1%}", "ring_slot"] in rows
    assert "--by does not apply" in built.run("keepmark size fw.elf --tree --by file", status=2).stderr


SPREAD = {
    "main.c": """
        extern const char table[]; int net(int), ui(int); volatile int at;
        __attribute__((used)) void _start(void) { for (;;) at = net(at) + ui(at) + table[at]; }
    """,
    "data/table.c": "const char table[3000] = {1, 2, 3};",
    "net/util.c": """
        volatile char pool[2000];
        __attribute__((noinline, used)) static int help(int i) { return pool[i]++; }
        int net(int i) { return help(i); }
    """,
    "ui/util.c": "int ui(int i) { static volatile char line[1000]; return line[i]++; }",
    "fw.ld": "SECTIONS { .text 0 : { LONG(0) *(.text*) *(.rodata*) } .bss 0x20000 : { *(.bss*) } "
    "/DISCARD/ : { *(.ARM.exidx*) } }",
}


def thousands_by_directory(project, options=""):
    rows = project.json(f"size fw --by directory {options}")["rows"]
    return {each["name"]: each["size"] // 1000 for each in rows if each["size"] >= 1000}


@pytest.mark.parametrize("options", ["-gdwarf-2", "-gdwarf-4 -flto", "-gdwarf-5 -gz", "-gdwarf-5 -flto"])
@pytest.mark.parametrize(
    "compiler",
    [
        "gcc -no-pie",
        "arm-none-eabi-gcc -mcpu=cortex-m0",
        "riscv64-unknown-elf-gcc",
        "clang-22 --target=thumbv7m-none-eabi -fuse-ld=lld",
        "clang-22 --target=aarch64_be-none-elf -fuse-ld=lld",
    ],
)
def test_debug_information_gives_each_variable_its_directory(project, compiler, options):
    project.write(SPREAD)
    sources = " ".join(each for each in SPREAD if each.endswith(".c"))
    project.run(f"{compiler} -O1 {options} -nostdlib -Wl,--build-id=none -Tfw.ld {sources} -o fw")
    assert thousands_by_directory(project) == {"data": 3, "net": 2, "ui": 1}


def test_a_map_does_not_join_members_of_one_name(project):
    project.write(SPREAD)
    for source in ("data/table", "net/util", "ui/util"):
        project.run(f"gcc -O1 -g -c {source}.c -o {source}.o")
    project.run("ar qcs libapp.a data/table.o net/util.o ui/util.o")
    project.run("gcc -O1 -g -nostdlib -no-pie main.c libapp.a -Wl,-Map=fw.map -o fw")
    assert thousands_by_directory(project, "--map fw.map") == {"data": 3, "net": 2, "ui": 1}
    [archive, *_] = project.json("size fw --map fw.map --by archive --sort own")["rows"]
    assert (archive["name"], archive["size"] // 1000) == ("libapp.a", 6)
