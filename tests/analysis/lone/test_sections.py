"""What an image and its map show of the input sections, and so of what goes together."""

import pytest

import keepmark
from elf_links import SPLIT

THUMB = "arm-none-eabi-gcc -mcpu=cortex-m3 -nostdlib -Wl,--gc-sections"


def last_edge(image, name):
    [found] = image.why(name)
    return found.cause, found.chain[-1].edge


def retained(image):
    return {row.name: row.retained for row in image.sizes().rows}


def test_a_number_does_not_refer_to_another_files_static(project):
    first = """
        void set(unsigned), count(void);
        void _start(void) { set(0x20000004); count(); }
    """
    second = """
        static volatile int counts[4] = {1};
        void set(unsigned n) { __asm__ volatile("" :: "r"(n)); }
        void count(void) { counts[1]++; }
    """
    project.write({"a.c": first, "b.c": second})
    project.run(f"{THUMB} -O2 {SPLIT} -Wl,-Tdata=0x20000000 a.c b.c -o app")
    [found] = keepmark.open(project.path / "app").why("counts", all=True)
    assert [step.name for step in found.referrers] == ["count"]


@pytest.mark.parametrize("options", ["", SPLIT, f"{SPLIT} -fuse-ld=gold"])
def test_padding_shows_which_x86_functions_share_a_section(project, options):
    source = """
        static volatile int state;
        __attribute__((retain)) int spare(void) { return state; }
        __attribute__((retain)) void empty(void) {}
        int used(void) { return state + 1; }
    """
    project.write({"a.c": "int used(void); int _start(void) { return used() + 1; }", "b.c": source})
    flags = "-O2 -fno-toplevel-reorder -fcf-protection=none -nostdlib -static -Wno-attributes"
    project.run(f"gcc {flags} {options or '-Dretain=used'} a.c b.c -o app")
    expected = ("unexplained", "root") if options else ("entry", "same-section")
    assert last_edge(keepmark.open(project.path / "app"), "spare") == expected


def test_a_short_jump_stays_in_its_section(project):
    source = """
        __attribute__((noipa)) static int target(int n) { return n * 3; }
        int spare(int n) { return n + 7; }
        int _start(int n) { return target(n + 1); }
    """
    project.write({"a.c": source}).run("gcc -Os -fno-toplevel-reorder -nostdlib -static a.c -o app")
    assert last_edge(keepmark.open(project.path / "app"), "spare") == ("entry", "same-section")


def test_a_librarys_unused_function_came_with_its_neighbours(project):
    project.write({"a.c": "char *strerror(int); char *_start(int n) { return strerror(n); }"})
    project.run(f"{THUMB} -mcpu=cortex-m0 -O2 a.c -lc -lgcc -o app")
    assert last_edge(keepmark.open(project.path / "app"), "strerror_l") == ("entry", "same-section")


@pytest.mark.parametrize("options", ["", "-fdata-sections"])
def test_mapping_symbols_show_which_statics_share_a_section(project, options):
    source = """
        __attribute__((used)) static const int before[4] = {1}, table[4] = {2, 3};
        int _start(int n) { return table[n]; }
        int other(void) { return 1; }
        int third(void) { return 2; }
    """
    project.write({"a.c": source})
    project.run(f"{THUMB} -O2 -fno-section-anchors {options} -Wl,--no-gc-sections a.c -o app")
    expected = ("unexplained", "root") if options else ("entry", "same-section")
    assert last_edge(keepmark.open(project.path / "app"), "before") == expected


def test_a_map_shows_that_strings_go_together(project):
    source = f"""
        void say(const char *);
        __attribute__((noinline)) void one(void) {{ say("{"a" * 200}"); }}
        __attribute__((noinline)) void two(void) {{ say("{"b" * 200}"); }}
        __attribute__((weak)) void say(const char *text) {{}}
        void _start(void) {{ one(); two(); }}
    """
    project.write({"a.c": source}).run(f"clang-22 --target=thumbv7m-none-eabi -O2 {SPLIT} -c a.c")
    project.run(f"{THUMB} a.o -Wl,-Map=app.map -o app")
    sizes = retained(keepmark.open(project.path / "app", map=project.path / "app.map"))
    assert sizes["one"] < 200 and sizes["two"] < 200 and sizes["_start"] > 400


def test_a_member_retains_its_unwind_entries(project):
    steps = "".join(f"__attribute__((noipa)) int step{n}(int n) {{ return n + {n}; }}\n" for n in range(20))
    calls = " + ".join(f"step{n}(n)" for n in range(20))
    project.write({"b.c": f"{steps} int work(int n) {{ return {calls}; }}"})
    project.write({"a.c": "int work(int); int main(int n) { return work(n) + 1; }"})
    project.run("gcc -O2 -c b.c")
    project.run("ar rc libb.a b.o")
    project.write({"without.c": "int main(int n) { return n + 1; }"})
    for name in ("a", "without"):
        project.run(f"gcc -O2 {name}.c libb.a -Wl,--gc-sections,-Map={name}.map -o {name}")
    image, without = (
        keepmark.open(project.path / name, map=project.path / f"{name}.map") for name in ("a", "without")
    )
    saved = image.sizes().total - without.sizes().total
    assert retained(image)["main"] == pytest.approx(saved, rel=0.05)


@pytest.mark.parametrize("compiler", [THUMB, "gcc -nostdlib -static -Wl,--gc-sections"])
@pytest.mark.parametrize("options", ["", SPLIT, "-gz"])
def test_debug_information_shows_which_functions_share_a_section(project, compiler, options):
    library = "volatile int v, big[250]; int one(int n) { return big[n]; } int two(int n) { return v + n; }"
    project.write(
        {"a.c": "int one(int), two(int); int _start(int n) { return one(two(n)); }", "b.c": library}
    )
    project.run(f"{compiler} -Os -g {options} a.c b.c -o app")
    assert keepmark.open(project.path / "app").without("one").stays == ["one"] * (options != SPLIT)


def test_a_headers_function_counts_for_the_file_that_was_compiled(project):
    header = "static __attribute__((noipa)) int helper(int n) { return n * 77; }"
    source = '#include "../drv/d.h"\nint _start(int n) { return helper(n) + 1; }'
    project.write({"drv/d.h": header, "app/m.c": source})
    project.run(f"{THUMB} -Os -g -Wl,-Ttext=0x8000000 app/m.c -o fw")
    image = keepmark.open(project.path / "fw")
    assert [each.name.rpartition("/")[2] for each in image.sizes("file").rows if "/" in each.name] == ["m.c"]
    assert image.why("helper")[0].file.endswith("drv/d.h")


def test_a_size_that_is_too_great_does_not_take_in_the_next_file(project):
    """newlib's `strcmp` counts its size from code before its label."""
    assembly = """.syntax unified; .thumb; .globl early; .type early, %function
        1: nop; nop; early: b 1b; .size early, . - 1b"""
    project.write({"a.s": assembly, "b.c": "int early(void); int _start(int n) { return early() * n + 9; }"})
    project.run(f"{THUMB} -Os a.s b.c -o app")
    image = keepmark.open(project.path / "app")
    assert (image.why("_start")[0].object, image.without("early").stays) == ("b.c", [])


@pytest.mark.parametrize(("stores", "line"), [(1, 3), (3000, None)])
def test_code_near_address_0_has_its_line_unless_dropped_code_hides_it(project, stores, line):
    source = (
        f"volatile int v;\nvoid dropped(void) {{ {'v = 1; ' * stores} }}\nint _start(void) {{ return v; }}"
    )
    project.write({"a.c": source})
    project.run(f"{THUMB} -Os -g {SPLIT} -Wl,-Ttext={0x1100 if line is None else 0x100:#x} a.c -o app")
    assert keepmark.open(project.path / "app").why("_start")[0].line == line
