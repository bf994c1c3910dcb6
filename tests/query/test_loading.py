"""Why members are loaded, and what not loading them saves, held against real relinks."""

import pytest

from elf_links import ARM, LINKERS, SPLIT, compile_plainly, ld, why
from macho_links import archive, clang
from macho_links import link as macho_link

UNITS = """
    #ifndef MENDED
    #include <iostream>
    #endif
    int main() {}
"""
# `hold` has an initialiser, and only its being loaded brings that in.
LIBRARY = {
    "front.c": "void hold(void); void front(void) {} void spare(void) { hold(); }",
    "hold.c": """
        volatile char table[4000] = {1};
        void hold(void) {}
        __attribute__((constructor)) static void fill(void) { table[1] = 2; }
    """,
}
MAIN = "void front(void); void hold(void); void work(void) { CALL; } void ENTRY(void) { work(); } UNUSED"


def total(project, image="app"):
    return project.json(f"size {image}")["total"]


def retained(project, name, options=""):
    rows = project.json(f"size app --top 100000 {options}")["rows"]
    return next(row["retained"] for row in rows if row["name"] == name)


def ends(cut):
    return {(each["source"], each["target"]) for each in cut["references"]}


@pytest.mark.parametrize(
    "options", ["-static", "-static -Wl,--gc-sections", "-static-pie -fuse-ld=lld -B/usr/lib/llvm-22/bin"]
)
def test_an_unused_iostream(project, options):
    project.write({"units.cpp": UNITS}).build(f"g++ -O2 -g {options} units.cpp -o app")
    project.run(f"g++ -O2 -DMENDED {options} units.cpp -o small")
    saved = total(project) - int(project.run("size small").stdout.split()[9])
    [found] = why(project, "_ZNSt6localeC1Ev")
    first, *_, last = found["loaded_by"]
    assert (first["file"], "locale_init.o" in last["member"]) == ("units.cpp", True)
    assert {each["file"] for each in found["cut"]["references"]} == {"units.cpp"}
    assert found["cut"]["frees"] == pytest.approx(saved, rel=0.02)


@pytest.mark.parametrize("gc", ["", "-Wl,--gc-sections"])
def test_the_option_that_loads_a_weakly_named_member_is_the_cut(project, gc):
    project.write({"a.c": '#include <stdio.h>\nint main(void) { return printf("%d", 1); }'})
    link = f"{ARM} -Os {SPLIT} --specs=nano.specs --specs=nosys.specs {gc} a.c"
    project.build(f"{link} -u _printf_float -o app", f"{link} -o small")
    saved = total(project) - total(project, "small")
    [found] = why(project, "_dtoa_r")
    assert [(each["need"], each["symbol"]) for each in found["loaded_by"]] == [
        ("option", "_printf_float"),
        ("reference", "_dtoa_r"),
    ]
    assert ends(found["cut"]) == {(None, "_printf_float")}
    assert found["cut"]["frees"] == pytest.approx(saved, rel=0.02)
    assert retained(project, "_printf_float") == pytest.approx(saved, rel=0.02)
    assert "`-u _printf_float`" in project.run("keepmark why app _dtoa_r").stdout
    if gc:
        assert retained(project, "_printf_float", "--by root") == pytest.approx(saved, rel=0.02)


def linked(project, linker, call="front()", unused="", inputs="lib.a"):
    source = MAIN.replace("CALL", call).replace("UNUSED", unused).replace("ENTRY", "_start")
    compile_plainly(project, LIBRARY | {"main.c": source}, f"gcc -O0 {SPLIT}")
    project.run("ar rcs lib.a front.o hold.o")
    return project.build(f"{ld(linker)} --gc-sections main.o {inputs} -o app")


@pytest.mark.parametrize("linker", LINKERS)
def test_collected_code_still_loads_an_initialiser(project, linker):
    [found] = why(linked(project, linker), "hold.o")
    assert [(each["member"], each["source"]) for each in found["loaded_by"]] == [
        ("lib.a(front.o)", "work"),
        ("lib.a(hold.o)", "spare"),
    ]
    assert ends(found["cut"]) == {("spare", "hold")}
    assert found["cut"]["frees"] > 4000
    assert retained(project, "work") > 4000
    assert retained(project, "lib.a(front.o)", "--by file") > 4000


def test_a_member_that_something_else_loads_is_not_counted(project):
    linked(project, "lld", unused="void unused(void) { hold(); }")
    assert retained(project, "work") < 200
    assert why(project, "front")[0]["cut"]["frees"] < 200
    assert ends(why(project, "hold.o")[0]["cut"]) == {("spare", "hold"), ("unused", "hold")}


def test_a_whole_archive_stays(project):
    [found] = why(linked(project, "bfd", inputs="--whole-archive lib.a"), "hold.o")
    assert ([each["need"] for each in found["loaded_by"]], found["cut"]) == (["given"], None)
    assert retained(project, "work") < 200


@pytest.mark.parametrize(
    ("compiler", "command"),
    [
        (clang(), macho_link("main.o lib.a")),
        ("x86_64-w64-mingw32-gcc", "x86_64-w64-mingw32-gcc main.o lib.a -o app.exe"),
        ("gcc -flto", "gcc -flto -O1 -Wl,--gc-sections main.o lib.a -o app"),
    ],
)
def test_other_formats_and_lto(project, compiler, command):
    source = MAIN.replace("CALL", "hold()").replace("UNUSED", "").replace("void ENTRY", "int main")
    compile_plainly(project, LIBRARY, compiler.removesuffix(" -flto"))
    project.write({"main.c": source}).build(f"{compiler} -c main.c")
    archive(project, "lib.a", "hold.o") if "apple" in compiler else project.run("llvm-ar-22 rcs lib.a hold.o")
    [found] = why(project.build(command), "hold.o", command.split()[-1])
    assert [(each["symbol"], each["by"]) for each in found["loaded_by"]] == [("hold", "main.o")]
    assert [each["target"] for each in found["cut"]["references"]] == ["hold"]
    assert found["cut"]["frees"] > 4000
