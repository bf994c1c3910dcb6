"""Whose the bytes of an image alone are, with and without a map, and who refers to them."""

import pytest

import keepmark
from boards import LLD
from elf_links import ARM, SPLIT

SCRIPT = """
    ENTRY(reset)
    MEMORY { FLASH : org = 0x8000000, len = 64K  RAM : org = 0x20000000, len = 16K }
    SECTIONS {
      .text : { *(.text*) } > FLASH
      .rodata : { *(.rodata*) . = ALIGN(4); } > FLASH
      .data : { _sdata = .; *(.data*) _edata = .; } > RAM AT > FLASH
      .bss : { _sbss = .; *(.bss*) _ebss = .; } > RAM
      _sidata = LOADADDR(.data);
      /DISCARD/ : { *(.ARM.exidx*) }
    }
"""
SOURCES = {
    "a.ld": SCRIPT,
    "app/start.c": "int api(int), plain(int); int reset(int x) { return api(x) + plain(x); }",
    "src/plain.c": "int plain(int x) { return x + 1; }",
    "src/api.c": "int look(int); __attribute__((noinline)) int api(int x) { return look(x) + 1; }",
    "src/look.c": "extern char font[]; __attribute__((noinline)) int look(int x) { return font[x]++; }",
    "src/font.c": "char font[4000] = {1}; const int other[3] = {1};",
}
NAMES = ("start", "plain", "api", "look", "font")


def compile_all(project, folder="build", driver=ARM, options="", watch=False):
    (project.path / folder).mkdir(exist_ok=True)
    for name, path in zip(NAMES, list(SOURCES)[1:], strict=True):
        command = f"{driver} -g -Os {SPLIT} {options * (name != 'plain')} -c {path} -o {folder}/{name}.o"
        (project.build if watch else project.run)(command)
    return " ".join(f"{folder}/{name}.o" for name in NAMES)


def link_command(inputs, driver=ARM, image="fw"):
    return f"{driver} -Os {SPLIT} -nostdlib -T a.ld -Wl,--gc-sections,-Map={image}.map {inputs} -o {image}"


@pytest.mark.parametrize("archive", ["l.a", "a_library_with_quite_a_long_name.a"])
def test_only_a_member_that_no_file_asked_for_is_a_root(project, archive):
    objects = compile_all(project.write(SOURCES))
    project.run(f"ar rcs {archive} {' '.join(reversed(objects.split()))}")
    project.run(link_command(f"-u plain {archive}"))
    image = keepmark.open(project.path / "fw", map=project.path / "fw.map")
    roots = {
        name: {kind for each in image.why(name, all=True)[0].roots for kind in each.kinds}
        for name in ("look", "plain")
    }
    assert roots == {"look": {"entry"}, "plain": {"entry", "command-line"}}


@pytest.mark.parametrize("way", ["objects", "ld -r", "gcc -flto", "clang -flto", "clang -flto=thin"])
def test_a_map_never_hides_a_directorys_bytes(project, way, monkeypatch):
    monkeypatch.chdir(project.path)
    driver, lto = LLD if "clang" in way else ARM, way.split()[-1] * ("lto" in way)
    objects = compile_all(project.write(SOURCES), driver=driver, options=lto)
    if way == "ld -r":
        project.run(f"arm-none-eabi-ld -r {objects} -o build/all.o")
        objects = "build/all.o"
    project.run(link_command(f"{lto} {objects}", driver))

    def verdicts(budget):
        project.write({"keepmark.toml": f"[budget.directory]\nsrc = {budget}"})
        images = (keepmark.open("fw", map=each) for each in (None, "fw.map"))
        return [
            [each for each in image.check(image_only=True).findings if each.name == "src"] for image in images
        ]

    assert all(verdicts(1000))
    assert not any(verdicts(5000))
    [[alone], [mapped]] = verdicts(1)
    assert mapped.excess >= alone.excess >= 4000


def test_an_archives_budget_does_not_pass_when_lto_hides_its_members(project):
    start, members = compile_all(project.write(SOURCES), options="-flto").split(" ", 1)
    project.run(f"arm-none-eabi-gcc-ar rcs l.a {members}")
    project.run(link_command(f"-flto {start} l.a"))
    project.write({"keepmark.toml": '[budget.archive]\n"l.a" = 1000'})
    found = project.json("check fw --image-only --map fw.map")["findings"]
    assert [each["code"] for each in found if each["name"] == "l.a"] == ["incomplete"]


def changes(project, arguments):
    found = project.json(f"diff {arguments}")["changed"]
    return {each["name"]: (each["old"], each["new"]) for each in found if not each["name"].startswith("(")}


def test_a_file_is_one_row_of_a_diff_wherever_it_was_built(project):
    project.write(SOURCES).build(link_command(compile_all(project, "one", watch=True), image="one/fw"))
    project.write({"src/font.c": "char font[5000] = {1};"})
    project.build(link_command(compile_all(project, "two", watch=True), image="two/fw"))
    for by in "file", "archive":
        assert changes(project, f"one/fw two/fw --by {by}") == {"two/font.o": (4000, 5000)}


@pytest.mark.parametrize("kept", ["", "+ other(x)"])
def test_a_file_is_one_row_of_a_diff_against_an_image_alone(project, kept):
    project.write(
        SOURCES | {"app/start.c": f"int F(int), other(int); int reset(int x) {{ return F(x) {kept}; }}"}
    )
    project.write({"src/plain.c": "int F(int x) { return x + 1; } int other(int x) { return x * x; }"})
    objects = "start.o plain.o"
    project.run(f"{ARM} -g -Os {SPLIT} -DF=gone -c app/start.c src/plain.c")
    project.run(link_command(objects, image="old"))
    project.build(f"{ARM} -g -Os {SPLIT} -DF=come -c app/start.c src/plain.c", link_command(objects))
    assert changes(project, "old fw --by file") == changes(project, "fw old --by file") == {}


COPY = """
    copy: cmp r2, r3; bhs copied; ldm r1!, {r0}; stm r2!, {r0}; b copy
    copied:
"""
CLEAR = """
    ldr r2, =_sbss; movs r0, #0; b test
    fill: stm r2!, {r0}
    test: ldr r3, =_ebss; cmp r2, r3; blo fill
    bl main
"""
LOAD = "ldr r1, =_sidata; ldr r2, =_sdata; b more\nmore: ldr r3, =_edata"
TABLE = "_sidata, _sdata, _edata, 0"
STARTUPS = {
    "sized": f"{LOAD} {COPY} {CLEAR} .size reset, . - reset",
    "pool inside": f"{LOAD} {COPY} {CLEAR} .ltorg; .size reset, . - reset",
    "unsized": f"{LOAD} {COPY} {CLEAR}",
    "table": f"adr r4, table; ldm r4!, {{r1-r3}} {COPY} {CLEAR} .ltorg; table: .word {TABLE}",
    "apart": f"{LOAD} {COPY} bl clear; .ltorg; .size reset, . - reset; .thumb_func; clear: {CLEAR}",
}


@pytest.mark.parametrize(
    "change",
    [
        ("", ""),
        ("0x20000000", "0x200000c0"),
        (".bss : { _sbss = .;", ".tbss (NOLOAD) : { _sbss = .; *(.tbss*) } > RAM .bss : {"),
    ],
)
@pytest.mark.parametrize("way", STARTUPS)
def test_startup_code_means_the_bounds_and_not_the_first_variables(project, way, change):
    source = """
        int data[1000] = {1}, zeros[2000];
        __attribute__((noipa)) int feature(int x) { return data[x]++ + zeros[x]++; }
        int main(int x, char **unused) { return feature(x); }
    """
    start = f".syntax unified; .thumb; .global reset; .thumb_func; reset: {STARTUPS[way]}\n"
    project.write({"a.ld": SCRIPT.replace(*change), "start.s": start, "main.c": source})
    project.run(link_command("start.s main.c"))
    for options in "", "--map fw.map":
        assert project.json(f"size fw --without feature {options}")["regions"]["RAM"] == 12000
