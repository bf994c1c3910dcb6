import pytest

from coff_links import MINGW_GCC, MINGW_LINKERS, mingw_link
from elf_links import causes, chain, compile_plainly, fate, symbols
from fixing import edit, is_kept, lost
from generated import generate, kept_functions, named
from support import need

APP = "app.exe"
START = "int start(void) { return 0; }\n"
each_linker = pytest.mark.parametrize("linker", MINGW_LINKERS)


@pytest.fixture(autouse=True)
def mingw():
    need("x86_64-w64-mingw32-gcc")


@each_linker
def test_generated_project_with_the_runtime(project, linker):
    stems, reached = generate(project, exceptions=False)
    flags = "-w -fno-exceptions -fno-rtti -fno-threadsafe-statics"
    project.run(f"{MINGW_LINKERS[linker]} {flags} -c {named(stems, 'cpp')}")
    project.run(f"llvm-ar-22 qcs libparts.a {named(stems[3:], 'o')}")
    project.build(f"{MINGW_LINKERS[linker]} main.o part0.o part1.o -L. -lparts -Wl,--gc-sections -o app")
    assert kept_functions(project, APP) == reached


@each_linker
def test_cxx_with_exceptions_and_the_standard_library(project, linker):
    need("x86_64-w64-mingw32-g++")
    source = """
        extern "C" int puts(const char *);
        struct Failure { virtual ~Failure() {} };
        inline int risky(int v) { if (v) throw Failure(); return v; }
        int unused(int v) { return risky(v); }
        int main(int count, char **) { try { return risky(count); } catch (Failure &) { return puts("no"); } }
    """
    compiler = MINGW_LINKERS[linker].replace("-fno-asynchronous-unwind-tables", "")
    compile_plainly(project, {"a.cpp": source}, compiler)
    project.build(f"{compiler} a.o -static -lstdc++ -Wl,--gc-sections -o app.exe")
    assert causes(project, "unused", APP) == {"unused": "script-keep" if linker == "bfd" else "unreferenced"}


@each_linker
@pytest.mark.parametrize(
    ("marked", "options", "exported"),
    [("", "", {"api", "other"}), ("__declspec(dllexport)", "", {"api"}), ("", "a.def", {"other"})],
)
def test_what_a_dll_exports(project, linker, marked, options, exported):
    files = {
        "a.c": f"{START} {marked} void api(void) {{}} void other(void) {{}}",
        "a.def": "EXPORTS\nother\n",
    }
    compile_plainly(project, files, MINGW_GCC if linker == "bfd" else f"{MINGW_LINKERS[linker]} -w")
    project.build(mingw_link(linker, f"-shared a.o {options} -Wl,--out-implib,liba.dll.a"))
    assert {name for name, cause in causes(project, "*", APP).items() if cause == "exported"} == exported


@each_linker
def test_data_imported_without_dllimport(project, linker):
    files = {
        "lib.c": f"{START} int shared = 1;",
        "a.c": "extern int shared; int start(void) { return shared; }void _pei386_runtime_relocator(void) {}",
    }
    compile_plainly(project, files, f"{MINGW_LINKERS[linker]} -w")
    project.run(
        mingw_link(linker, "-shared lib.o -Wl,--out-implib,liblib.dll.a").replace("app.exe", "lib.dll")
    )
    for library in ("-L. -llib", "lib.dll"):
        project.build(mingw_link(linker, f"a.o {library}"))
        assert causes(project, "start", APP) == {"start": "entry"}


@each_linker
def test_the_option_that_keeps_a_name(project, linker):
    project.write({"a.c": f"{START} __attribute__((used)) void it(void) {{}}"}).build(
        mingw_link(linker, "a.c")
    )
    option = lost(project, "it", "unreferenced", APP)[1][0]
    assert is_kept(project, mingw_link(linker, f"a.c {option}"), "it", APP)


@each_linker
def test_undefined_and_wrap(project, linker):
    files = {
        "a.c": "int real(void); int start(void) { return real(); }"
        "int __wrap_real(void) { return 1; } void asked(void) {}",
        "b.c": "int real(void) { return 2; }",
        "c.c": "void member(void) {}",
    }
    compile_plainly(project, files, f"{MINGW_LINKERS[linker]} -w")
    project.run("llvm-ar-22 qcs libc.a c.o")
    project.build(mingw_link(linker, "a.o b.o libc.a -Wl,--wrap=real,-u,asked,-u,member"))
    found = causes(project, "*", APP)
    assert (found["__wrap_real"], found["real"], found["member"]) == ("entry", "unreferenced", "command-line")
    assert found["asked"] == ("command-line" if linker == "bfd" else "unreferenced")


@pytest.mark.parametrize("is_stripped", [False, True])
def test_unwind_data_agrees_with_llds_list_of_sections(project, is_stripped):
    need("x86_64-w64-mingw32-g++")
    source = "inline int one() { return 1; } inline int two() { return 2; } int unused() { return two(); }"
    source += 'int data = 1, zero; extern "C" int start() { return one(); }'  # lld lists no empty section
    compile_plainly(project, {"a.cpp": source}, "x86_64-w64-mingw32-g++")
    if is_stripped:
        project.run("x86_64-w64-mingw32-strip --strip-unneeded a.o")
    project.build(mingw_link("lld", "a.o -Wl,-Map=own.map"))
    assert project.json(f"check {APP}")["sections"]["kept"] == (project.path / "own.map").read_text().count(
        "a.o:("
    )


def test_chains_name_the_right_static_in_a_shared_section(project):
    source = """
        static volatile int first = 1, second = 2, third = 3;
        __attribute__((noinline)) static void setter(void) { second = 9; }
        void other(void) { first = third; }
        int start(void) { setter(); return 0; }
    """
    compile_plainly(project, {"a.c": source}, "x86_64-w64-mingw32-gcc -O1 -ffunction-sections -Wa,-mbig-obj")
    project.build(mingw_link("bfd", "a.o"))
    assert chain(project, "second", APP) == [
        ("root", "start"),
        ("reference", "setter"),
        ("reference", "second"),
    ]


def test_section_bounds_keep_only_the_first_section(project):
    entry = '__attribute__((section("table"))) int {} = 1;'
    main = "extern int __start_table[]; int start(void) { return __start_table[0]; }"
    compile_plainly(
        project, {"main.c": main, "a.c": entry.format("first"), "b.c": entry.format("second")}, MINGW_GCC
    )
    project.build(mingw_link("bfd", "main.o a.o b.o"))
    found = causes(project, "*", APP)
    assert (found["first"], found["second"]) == ("start-stop", "start-stop-gc")


def test_a_script_of_ones_own(project):
    script = "ENTRY(begin)\nSECTIONS {\n .text 0x140001000 : { *(.text*) }\n"
    script += " .data ALIGN(0x1000) : { *(.data*) *(.table) }\n}\n"
    source = 'int begin(void) { return 0; } __attribute__((section(".table"))) int it = 1;'
    compile_plainly(project, {"a.c": source, "own.ld": script}, MINGW_GCC)
    project.build(command := mingw_link("bfd", "a.o -T own.ld").replace(",-e,start", ""))
    assert causes(project, "begin", APP) == {"begin": "entry"}
    (keep,) = lost(project, "it", "unreferenced", APP)[1]
    project.write({"own.ld": script.replace("*(.table)", keep)})
    assert is_kept(project, command, "it", APP)


def test_gcc_lto_and_stripping(project):
    files = {
        "a.c": "int small(int); volatile int sink; int start(void) { return small(sink); }",
        "b.c": "int small(int v) { return v * 3; } int dropped(void) { return 1; }"
        "__attribute__((used)) void late(void) {}",
    }
    project.write(files).build(f"{MINGW_GCC} -O2 -flto -c a.c b.c", mingw_link("bfd", "-O2 -flto a.o b.o"))
    found = causes(project, "*", APP)
    assert [found[name] for name in ("small", "dropped", "late")] == [
        "inlined",
        "lto-dropped",
        "unreferenced",
    ]
    assert "late" not in symbols(project, APP)
    project.run("x86_64-w64-mingw32-strip app.exe")
    assert fate(project, "start", APP) == ("kept", "entry")


def test_gnu_ld_cannot_be_asked_for_a_weak_definition(project):
    project.write({"a.c": f"{START}__attribute__((used, weak)) int it = 1;"}).build(mingw_link("bfd", "a.c"))
    word, option = lost(project, "it", "unreferenced", APP)[1]
    project.build(command := mingw_link("bfd", f"a.c {option}"))
    assert causes(project, "it", APP) == {"it": "unreferenced"}
    edit(project, "a.c", f", {word}", "")
    assert is_kept(project, command, "it", APP)
