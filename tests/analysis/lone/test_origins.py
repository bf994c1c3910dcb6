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


def sizes_by(image, by):
    return {each.name: each for each in image.sizes(by=by).rows}


@pytest.mark.parametrize("has_map", [False, True])
def test_a_projects_own_startup_assembly_is_not_the_toolchains(project, monkeypatch, has_map):
    monkeypatch.chdir(project.path)
    code = ".thumb; .text; .global reset, _entry; .thumb_func; reset: _entry:\n.rept 100\nnop\n.endr\n"
    table = '.section .text.vectors, "ax"; .global _vectors; _vectors: nop; .fill 99, 2, 0\n'
    project.write({"a.ld": SCRIPT, "os/crt0.S": code, "os/vectors.S": table})
    project.run(f"{ARM} -g -c os/crt0.S os/vectors.S")
    project.run(link_command("crt0.o vectors.o -u _vectors"))
    tree = keepmark.open("fw", map="fw.map" if has_map else None).size_tree()
    assert tree.children[0].name == "os"
    assert tree.children[0].size > 200
    assert "(toolchain)" not in [each.name for each in tree.children]


def test_strings_that_lto_gathered_belong_to_no_one_file(project, monkeypatch):
    monkeypatch.chdir(project.path)
    names = 'const char *const {0}s[] = {{"a{1}", "b{1}"}}; const char *{0}(int i) {{ return {0}s[i]; }}'
    main = "const char *net(int), *ui(int); int reset(int i) { return *net(i) + *ui(i); }"
    sources = {"net/net.c": names.format("net", "y" * 100), "ui/ui.c": names.format("ui", "x" * 900)}
    project.write({"a.ld": SCRIPT, "main.c": main, **sources})
    for order in (1, -1):
        project.run(link_command(f"-g -flto main.c {' '.join(list(sources)[::order])}"))
        rows = sizes_by(keepmark.open("fw", map="fw.map"), "directory")
        assert rows["net"].size < 300
        assert rows["ui"].size < 1900


def test_a_map_gives_each_part_of_init_to_its_file(project):
    project.write({"a.c": "int main(void) { return 0; }"})
    project.run(f"{ARM} --specs=nosys.specs a.c -Wl,--gc-sections,-Map=fw.map -o fw")
    rows = sizes_by(keepmark.open(project.path / "fw", map=project.path / "fw.map"), "file")
    assert [each.size for name, each in sorted(rows.items()) if name.endswith(("crti.o", "crtn.o"))] == [
        8,
        16,
    ]


def test_a_literal_pool_after_a_label_is_its_files(project):
    loads = "".join(f"ldr r0, =0x1234567{each}\n" for each in range(10))
    code = f".thumb; .global reset; .type reset, %function; reset: nop\nagain: {loads} b again\n"
    project.write({"a.ld": SCRIPT, "a.s": f"{code}.size reset, . - reset\n"})
    project.build(f"{ARM} -c a.s", link_command("a.o"))
    assert sizes_by(keepmark.open(project.path / "fw"), "file")["a.o"].size == 64


def test_the_padding_in_a_section_retains_only_itself(project):
    source = """
        const char table[10000] = {1};
        #define PLACED __attribute__((section(".text.all"), noipa, aligned(8)))
        PLACED void pause(void) {}
        PLACED int look(int at) { pause(); return table[at]; }
        PLACED int reset(int at) { return look(at) + 1; }
    """
    project.write({"a.ld": SCRIPT.replace("*(.text*)", "KEEP(*(.text*))"), "a.c": source}).build(
        link_command("a.c")
    )
    image = keepmark.open(project.path / "fw")
    spare = sizes_by(image, "symbol")["(section .text.all)"]
    unnamed = sizes_by(image, "namespace")["(strings and other unnamed data)"]
    assert spare.retained == spare.size == unnamed.retained


def test_a_raw_copy_is_not_called_patched(project):
    project.build(link_command(compile_all(project.write(SOURCES), watch=True)))
    project.run("arm-none-eabi-objcopy -O binary fw fw.bin")
    assert project.run("keepmark size fw.bin").stderr == ""


def test_a_saving_leaves_out_reserved_room_and_what_every_linker_keeps(project):
    source = """
        extern char end[]; const char table[2000] = {1}; volatile int at;
        __attribute__((noinline)) void _init(void) { at = table[at]; }
        __attribute__((noinline)) char *grow(void) { _init(); return end; }
        int reset(void) { return *grow(); }
    """
    room = ".room : { end = .; . += 0x2000; } > RAM _sidata ="
    project.write({"a.ld": SCRIPT.replace("_sidata =", room), "a.c": source})
    project.run(link_command("a.c", LLD))
    assert keepmark.open(project.path / "fw").without("grow").frees < 100


def test_an_inline_function_belongs_to_the_file_whose_copy_was_kept(project):
    header = "inline auto get() { return +[](int i) { return i * i + 7; }; }"
    sources = {f"{each}.cpp": f"{header} int (*f{each}())(int) {{ return get(); }}" for each in "abc"}
    main = "int (*fa())(int), (*fb())(int), (*fc())(int);"
    main += 'extern "C" int reset() { return fa()(1) + fb()(2) + fc()(3); }'
    project.write({"a.ld": SCRIPT, "m.cpp": main, **sources})
    project.run(f"{ARM} -Os -g -fno-exceptions -c a.cpp b.cpp c.cpp m.cpp")
    project.run(link_command("a.o b.o c.o m.o"))
    rows = sizes_by(keepmark.open(project.path / "fw", map=project.path / "fw.map"), "file")
    assert {each for each in rows if each[0] != "("} == {"a.o", "b.o", "c.o", "m.o"}


def test_two_literals_are_not_read_as_one_address(project):
    pool = "ldr r0, 1f; ldr r1, 2f; bx lr; .balign 4; 1: .word 0x40010000; 2: .word 0x40010800"
    source = f"""
        __attribute__((naked)) void reset(void) {{ __asm__("bl user; {pool}"); }}
        __attribute__((noipa, section(".far"))) void victim(void) {{}}
        void user(void) {{ victim(); }}
    """
    project.write({"a.ld": SCRIPT, "a.c": source}).run(link_command("a.c -Wl,--section-start=.far=0x8004000"))
    [victim] = keepmark.open(project.path / "fw").why("victim", all=True)
    assert [each.name for each in victim.referrers] == ["user"]


def test_a_glob_of_any_folders_also_fits_none(project, monkeypatch):
    monkeypatch.chdir(project.path)
    project.run(link_command(compile_all(project.write(SOURCES))))
    project.write({"keepmark.toml": '[budget.directory]\n"**/src" = 1000'})
    assert "over-budget" in [each.code for each in keepmark.open("fw").check(image_only=True).findings]
