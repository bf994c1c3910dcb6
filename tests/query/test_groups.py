"""`size` and `diff` by directory, namespace, template and section, and within a region."""

import re

import pytest

from samples import SPLIT, row_named
from support import Project

SOURCES = {
    "src/net/tcp/socket.cpp": """
        namespace net { namespace tcp { volatile char window[3000] = {1}; }
        struct Peer { virtual int id(); }; int Peer::id() { return 7; }
        int poll(int at) { static Peer peer; Peer *volatile p = &peer; return tcp::window[at] + p->id(); } }
    """,
    "src/main.cpp": """
        namespace net { int poll(int); }
        namespace util { template <class T> struct Ring {
            static volatile T slots[100];
            __attribute__((noinline)) bool operator<(int at) { return slots[at]; } };
        template <class T> volatile T Ring<T>::slots[100]; }
        struct Plain { __attribute__((noinline)) bool operator<(int at) { return at > 9; } };
        int main(int at, char **) {
            static volatile int calls;
            calls = Plain() < at;
            return net::poll(at) + (util::Ring<char>() < at) + (util::Ring<MORE>() < at);
        }
    """,
}


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    """Two checkouts, compiled by absolute paths; `new` has a second instance of the template."""
    project = Project(tmp_path_factory.mktemp("groups"))
    for folder, more in (("old", "char"), ("new", "long")):
        inside = Project(project.path / folder).write(SOURCES)
        paths = " ".join(str(inside.path / name) for name in SOURCES)
        inside.build(
            f"g++ -O1 {SPLIT} -DMORE={more} -c {paths}", "g++ socket.o main.o -Wl,--gc-sections -o app"
        )
    return project


@pytest.mark.parametrize("by", ["directory", "namespace", "template", "section"])
def test_rows_add_up(builds, by):
    sizes = builds.json(f"size new/app --by {by} --sort own")
    own = [row["size"] for row in sizes["rows"]]
    assert sum(own) == sizes["total"]
    assert own == sorted(own, reverse=True)
    diff = builds.json(f"diff old/app new/app --by {by}")
    assert sum(each["delta"] for each in diff["changed"]) == diff["total"]["delta"] > 800


def test_what_the_rows_are(builds):
    def size(options, name):
        return row_named(builds.json(f"size new/app {options}"), name)["size"]

    assert 3000 < size("--by directory", "new/src/net/tcp") < 3300
    assert size("--by directory --depth 2", "new/src") > 3900
    assert size("--by namespace --depth 2", "net::tcp") == 3000
    assert 900 < size("--by template", "util::Ring<>") == size("--by namespace", "util") < 1000
    names = {
        by: {row["name"] for row in builds.json(f"size new/app --by {by}")["rows"]}
        for by in ("namespace", "template")
    }
    assert {name for name in names["namespace"] if name[0] != "("} == {"net", "util", "Plain"}
    assert {name for name in names["template"] if name[0] != "("} == {"util::Ring<>"}
    stated = next(
        line for line in builds.run("size -A new/app").stdout.splitlines() if line.startswith(".data ")
    )
    assert size("--by section", ".data") == int(stated.split()[1])


def test_two_checkouts_have_the_same_directories(builds):
    changed = builds.json("diff old/app new/app --by directory")["changed"]
    assert [each["name"] for each in changed if each["name"][0] != "("] == ["src"]
    assert "Changed in size, by template" in builds.run("keepmark diff old/app new/app --by template").stdout


def test_a_region_counts_only_its_own_bytes(firmware):
    sizes = firmware.json("size fw.elf --region RAM --sort own")
    assert sum(row["size"] for row in sizes["rows"]) == sizes["total"] == sizes["regions"][0]["used"]
    assert row_named(sizes, "ring_slot")["size"] == 4
    assert row_named(sizes, "ring_push")["size"] == 0
    diff = firmware.json("diff quiet.elf fw.elf --region RAM")
    grown = sum(each["size"] for each in diff["appeared"]) + sum(each["delta"] for each in diff["changed"])
    assert grown == next(each["delta"] for each in diff["regions"] if each["name"] == "RAM")
    assert "FLASH, RAM" in firmware.run("keepmark size fw.elf --region ROM", status=2).stderr


def test_growth_past_a_limit_fails(firmware):
    def diff(limits, status):
        return firmware.run(f"keepmark diff quiet.elf fw.elf {limits}", status=status)

    found = firmware.json("diff quiet.elf fw.elf")
    total, ram = found["total"]["delta"], found["regions"][1]["delta"]
    diff(f"--max-growth {total} --max-growth ram={ram}", 0)
    assert f"past the limit of {total - 1:,}" in diff(f"--max-growth {total - 1}", 1).stdout
    assert "`RAM` grew" in diff("--max-growth 1MiB --max-growth RAM=50% --format markdown", 1).stdout
    firmware.run("keepmark diff fw.elf quiet.elf --max-growth 0")
    assert "did you mean `FLASH`" in diff("--max-growth FLASHH=1", 2).stderr
    assert "must be a size" in diff("--max-growth lots", 2).stderr


RISCV = f"riscv64-unknown-elf-gcc -march=rv32ec -mabi=ilp32e -Os {SPLIT} -nostdlib"
ALIGNED = {
    "trap.S": ".align 6\n.globl trap\ntrap: .rept 20\ncall back\n.endr\nret\n.size trap, . - trap\n",
    "main.c": f"""
        void trap(void); const char *volatile text; volatile int a, b;
        __attribute__((section(".text.startup"))) void back(void) {{ text = "{"long " * 40}"; }}
        __attribute__((noipa)) int leaf(void) {{ return a * 5 + b; }}
        __attribute__((section(".text.startup"))) void _start(void)
        {{ for (;;) {{ trap(); a = leaf() / b; }} }}
    """,
    "a.ld": """
        ENTRY(_start)
        SECTIONS { .text 0x8000000 : { *(.text.startup) *(.text) *(.text.*) *(.rodata*) }
                   .bss 0x20000000 : { *(.sbss* .bss*) } }
    """,
}


def test_relaxed_and_nested_assembly_has_the_size_that_the_linker_gave_it(project):
    link = f"{RISCV} main.o trap.o -lgcc -T a.ld -Wl,--gc-sections,-Map=app.map -o app"
    project.write(ALIGNED).build(f"{RISCV} -c main.c trap.S", link)
    listed = (project.path / "app.map").read_text().partition("Linker script and memory map")[2]
    rows = project.json("size app --by file")["rows"]
    for name in ("trap.o", "(div.o)"):
        [size] = re.findall(rf"\n \.text +0x\w+ +(0x\w+) \S*{re.escape(name)}", listed)
        assert [each["size"] for each in rows if each["name"].endswith(name)] == [int(size, 16)]
    saving = project.json("size app --without leaf")
    assert 0 <= saving["frees"] - saving["rows"][0]["size"] < 4


def test_a_root_does_not_retain_a_member_that_collected_code_still_loads(project):
    project.write(
        {
            "pool.c": "volatile char big[4000]; int pool(int i) { return big[i]; }",
            "user.c": "int pool(int); __attribute__((used, retain)) int user(int i) { return pool(i) + 1; }",
            "main.c": "__attribute__((weak)) int pool(int); int main(int n) { return pool ? pool(n) : 0; }",
        }
    ).build(f"gcc -O1 {SPLIT} -c pool.c user.c main.c")
    project.run("ar rc libpool.a pool.o")
    project.build("gcc main.o user.o libpool.a -Wl,--gc-sections -o app")
    [row] = (each for each in project.json("size app --by root")["rows"] if each["name"] == "user")
    assert row["retained"] < 100
