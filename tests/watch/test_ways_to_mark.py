"""However a mark is written, or reaches its object, it is followed or its unit says that it is not."""

import pytest

from keepmark.record.locate import open_record
from samples import SPLIT

GC = "-Wl,--gc-sections"
MAIN = "int main(void) { return 0; }\n"
STAMP = '__attribute__((used)) const char stamp[] = "v1";\n'


def units(project, image="app"):
    return [unit for _, unit, _ in open_record(str(project.path / image)).compiled]


def marked(project):
    assert [unit.unread for unit in units(project) if unit.unread] == []
    return {each.name: each for unit in units(project) for each in unit.definitions}


def sections(project):
    return {name: each.section for name, each in marked(project).items()}


def unread(project):
    (reason,) = (unit.unread for unit in units(project) if unit.unread)
    assert "incomplete" in {finding["code"] for finding in project.json("check app")["findings"]}
    return reason


def lost(project):
    return [each["name"] for each in project.json("check app")["marks"] if each["fate"] == "lost"]


@pytest.mark.parametrize(
    ("cc", "source"),
    [
        ("g++ -xc++", '<:<:gnu::used:>:> static const char stamp<::> = "v1";'),
        ("gcc", "%:define KEEP __attribute__((used))\nKEEP const char stamp<:3:> = <% 1 %>;"),
        (
            "gcc",
            "int f(int c) { switch (c) { case'\"': ; } static int stamp __attribute__((used)); return c; }",
        ),
        ("g++ -xc++", "int n = 1'000; int stamp __attribute__((used)) = 0xf'f'f;"),
        ("avr-gcc -mmcu=atmega328p", "const __flash unsigned char stamp[] __attribute__((used)) = {1};"),
        ("avr-gcc -mmcu=atmega2560", "const __memx __uint24 stamp __attribute__((used)) = 1;"),
    ],
)
def test_odd_spellings(project, cc, source):
    project.write({"a.c": f"{source}\n{MAIN}"}).build(f"{cc} {SPLIT} a.c {GC} -o app")
    assert [name.rpartition("::")[2] for name in lost(project)] == ["stamp"] and marked(project)


def test_a_mark_that_cannot_be_placed_is_missing_evidence_and_the_rest_are_followed(project):
    nested = "int main(void) { __attribute__((used)) int inner(void) { return 1; } return 0; }"
    project.write({"a.c": STAMP + nested}).build(f"gcc {SPLIT} a.c {GC} -o app")
    assert unread(project) == "keepmark cannot tell what the `used` at a.c:2 is on"
    assert lost(project) == ["stamp"]


def test_a_source_that_is_only_half_preprocessed(project):
    source = "#include <stdio.h>\n#define KEEP __attribute__((used))\nKEEP int stamp = 1;\n"
    project.write({"a.c": source + MAIN}).run("gcc -E -fdirectives-only a.c -o a.i")
    project.build(f"gcc -fdirectives-only {SPLIT} -c a.i", f"gcc a.o {GC} -o app")
    assert [(each.name, each.file, each.line) for each in marked(project).values()] == [("stamp", "a.c", 3)]


def test_copy_takes_the_marks_of_another_declaration(project):
    source = """
        extern int model __attribute__((section(".table")));
        __attribute__((used)) int first = 1;
        __attribute__((copy(first))) int second = 2;
        __attribute__((__copy__(model))) int third = 3;
        __attribute__((copy(second))) int fourth = 4;
        int plain = 5;
        __attribute__((copy(plain))) int unmarked = 6;
        int main(void) { return 0; }
    """
    project.write({"a.c": source}).build(f"gcc {SPLIT} a.c {GC} -o app")
    used = dict.fromkeys(("first", "second", "fourth"), ("used",))
    assert {name: each.marks for name, each in marked(project).items()} == used | {"third": ("section",)}
    assert list(marked(project.build(f"clang-22 -w {SPLIT} a.c {GC} -o app"))) == ["first"]


PRAGMAS = """
    int before = 1;
    #pragma clang section data=".d" rodata=".r" bss=".b" text=".t"
    int datum = 1, zeros[4];
    static const int dropped = 2;
    __attribute__((section(".own"))) int own = 3;
    int code(void) { static int local = 4; return local++; }
    #pragma clang section data="" rodata="" bss="" text=""
    int after = 1;
    int main(void) { return 0; }
"""


@pytest.mark.parametrize("options", ["", "-flto -fuse-ld=lld", "-xc++"])
def test_clangs_section_pragma(project, options):
    project.write({"a.c": PRAGMAS}).build(f"clang-22 -O1 {options} a.c {GC} -o app")
    expected = {
        "datum": ".d",
        "zeros": ".b",
        "dropped": ".r",
        "own": ".own",
        "code": ".t",
        "code::local": ".d",
    }
    assert sections(project) == expected


@pytest.mark.parametrize("pragma", ['clang section data=".d"', 'section ".d" aw', 'data_seg(".d")'])
def test_a_pragma_that_the_compiler_ignores(project, pragma):
    project.write({"a.c": f"#pragma {pragma}\nint datum = 1;\n{MAIN}"}).build("gcc a.c -o app")
    (finding,) = project.json("check app")["findings"]
    assert (finding["code"], finding["name"], finding["line"]) == ("attribute-ignored", "datum", 1)


def test_microsofts_segment_pragmas(project):
    source = """
        #pragma data_seg(push, outer, ".one")
        int a = 1;
        #pragma data_seg(push, ".two")
        int b = 1;
        #pragma data_seg(pop, outer)
        int c = 1;
        #pragma const_seg(".CRT$XLB")
        int forgot = 1;
        #pragma const_seg()
        #pragma section(".declared", read)
        int main(void) { return 0; }
    """
    link = "-fuse-ld=lld -nostdlib -Wl,/entry:main,/subsystem:console"
    project.write({"a.c": source}).build(f"clang-22 --target=x86_64-pc-windows-msvc {link} a.c -o app.exe")
    (unit,) = units(project, "app.exe")
    assert {each.name: each.section for each in unit.definitions} == {"a": ".one", "b": ".two"}
    assert [(each.code, each.name) for each in unit.findings] == [("mark-on-wrong-subject", "forgot")]


def test_the_elements_of_a_table_entry_are_counted(project):
    source = '#define IN __attribute__((section("t")))\nIN int one = 1, grid[2][3], open[] = {1, 2};\n'
    project.write({"a.c": source + MAIN}).build("gcc a.c -o app")
    assert {name: each.elements for name, each in marked(project).items()} == {"one": 1, "grid": 6, "open": 2}


@pytest.mark.parametrize("cc", ["gcc", "clang-22"])
@pytest.mark.parametrize("search", ["-isystem ../inc", "-idirafter {0}/inc", "-I{0}/inc -isystem{0}/inc"])
def test_the_projects_headers_count_under_any_option(project, cc, search):
    project.write({"inc/v.h": STAMP, "src/a.c": "#include <stdio.h>\n#include <v.h>\n" + MAIN})
    command = f"{cc} {search.format(project.path)} -isystem /usr/include {SPLIT} a.c {GC} -o ../app"
    project.run(f"keepmark run {command}", cwd=project.path / "src")
    assert lost(project) == ["stamp"]
    assert not [path for unit in units(project) for path, _ in unit.sources if path.startswith("/usr")]


def test_a_precompiled_header_with_no_header_beside_it(project):
    files = {"pch.h": STAMP + "#define KEEP __attribute__((used))\n", "a.c": "KEEP int own = 1;\n" + MAIN}
    header, rest = (
        f"gcc {SPLIT} -xc-header pch.h -o out/pch.h.gch",
        f"gcc {SPLIT} -include out/pch.h a.c {GC} -o app",
    )
    project.write(files | {"out/.keep": ""}).build(header, rest)
    assert {name: (each.file.rpartition("/")[2], each.line) for name, each in marked(project).items()} == {
        "stamp": ("pch.h", 1),
        "own": ("a.c", 1),
    }
    project.run(header)
    project.run(f"keepmark run {rest}")
    assert "was not compiled under `keepmark run`" in unread(project)


MODULES = {
    "base.cppm": "export module base;\nexport struct Id { int n; };\n",
    "foo.cppm": """
        module;
        #include <stddef.h>
        export module foo;
        import base;
        [[gnu::used]] extern const char stamp[] = "v1";
        export [[gnu::used]] int number(Id id) { return id.n; }
        export { int f(); [[gnu::used]] Id first = {1}; }
    """,
    "impl.cpp": "module foo;\n[[gnu::used]] int hidden = 1;\nint f() { return 0; }\n",
    "main.cpp": "import foo;\n[[gnu::used]] static int own = 1;\nint main() { return f(); }\n",
}


@pytest.mark.parametrize(
    "steps",
    [
        ["clang++-22 -x c++-module -fmodule-output={0}.pcm -c {0}.cppm"],
        ["clang++-22 --precompile {0}.cppm", "clang++-22 -c {0}.pcm"],
        ["g++ -xc++ -c {0}.cppm"],
    ],
)
def test_modules(project, steps):
    cxx = steps[0].split()[0]
    flags = f"-std=c++20 -O1 {SPLIT} " + ("-fmodules-ts" if cxx == "g++" else "-fprebuilt-module-path=.")
    project.write(MODULES).build(
        *(f"{step.format(name)} {flags}" for name in ("base", "foo") for step in steps)
    )
    project.build(f"{cxx} {flags} -c impl.cpp main.cpp", f"{cxx} base.o foo.o impl.o main.o {GC} -o app")
    assert all(each.symbol for each in marked(project).values())
    assert sorted(name.partition("@")[0] for name in lost(project)) == [
        "first",
        "hidden",
        "number",
        "own",
        "stamp",
    ]


def test_a_private_compile_leaves_gccs_built_module_alone(project):
    source = "export module m;\ntemplate <int N> [[gnu::used]] int id = N;\ntemplate int id<7>;\n"
    project.write({"m.cpp": source}).run(command := "g++ -std=c++20 -fmodules-ts -c m.cpp")
    size = (project.path / "gcm.cache/m.gcm").stat().st_size
    project.build(command)
    assert (project.path / "gcm.cache/m.gcm").stat().st_size == size


def test_a_header_unit_with_marks_is_missing_evidence(project):
    cxx = "g++ -std=c++20 -fmodules-ts"
    project.write({"v.h": "[[gnu::used]] inline int stamp = 1;\n", "a.cpp": 'import "v.h";\n' + MAIN})
    project.build(f"{cxx} -xc++-header v.h", f"{cxx} -c a.cpp", "g++ a.o -o app")
    assert "v.h as a header unit" in unread(project)


def test_a_header_that_is_part_of_one_of_clangs_modules(project):
    files = {
        "v.h": "__attribute__((used)) static int stamp = 1;\n",
        "module.modulemap": 'module V { header "v.h" }',
    }
    project.write(files | {"a.c": '#include "v.h"\n' + MAIN})
    assert list(marked(project.build("clang-22 -fmodules -fmodules-cache-path=built a.c -o app"))) == [
        "stamp"
    ]


def test_distributed_thin_lto(project):
    cc = f"clang-22 -O2 {SPLIT}"
    project.write({"a.c": STAMP + MAIN}).build(
        f"{cc} -flto=thin -c a.c -o a.bc.o",
        f"{cc} -flto=thin -fuse-ld=lld -Wl,--thinlto-index-only a.bc.o -o app",
        f"{cc} -x ir a.bc.o -fthinlto-index=a.bc.o.thinlto.bc -c -o a.o",
        f"{cc} -fuse-ld=lld a.o {GC} -o app",
    )
    assert lost(project) == ["stamp"] == list(marked(project))


@pytest.mark.parametrize(
    ("source", "first", "reason"),
    [
        (STAMP + MAIN, "", "no watched compile made it"),
        (
            '__attribute__((section(".f"))) static int f(void) { return 0; } int main(void) { return f(); }',
            "keepmark run",
            "removed `f`",
        ),
    ],
)
def test_ir_whose_marks_cannot_be_followed(project, source, first, reason):
    project.write({"a.c": source}).run(f"{first} clang-22 -O1 -Xclang -disable-llvm-passes -emit-llvm -c a.c")
    project.run("keepmark run clang-22 -O2 -c a.bc")
    assert reason in unread(project.build("clang-22 a.o -o app"))


def test_assembly_that_was_edited(project):
    project.write({"a.c": STAMP + MAIN}).build("gcc -S a.c")
    project.write({"a.s": (project.path / "a.s").read_bytes() + b"\n"}).build("gcc -c a.s", "gcc a.o -o app")
    assert "changed outside" in unread(project)


@pytest.mark.parametrize("step", ["gcc -c b.s -o a.o", "as a.s -o a.o"])
def test_assembly_that_takes_another_way_to_its_object(project, step):
    project.write({"a.c": STAMP + MAIN}).build("gcc -S a.c")
    project.write({"b.s": (project.path / "a.s").read_bytes() + b"\n"}).build(step, "gcc a.o -o app")
    assert [finding["code"] for finding in project.json("check app")["findings"]] == ["incomplete"]
