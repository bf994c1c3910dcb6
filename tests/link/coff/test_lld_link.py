import pytest

from coff_links import MAIN, clang, link
from elf_links import causes, chain, compile_plainly, fate, why
from fixing import edit, is_kept, lost
from generated import generate, kept_functions, named
from optimised import assert_conflict_is_reported, assert_stages_are_told_apart
from spies import write_spy

APP = "app.exe"
RUNTIME = "-Wl,/alternatename:__CxxFrameHandler3=main"
MANIFEST = '<assembly xmlns="urn:schemas-microsoft-com:asm.v1" manifestVersion="1.0"/>'
NO_RUNTIME = "-fno-rtti -fno-threadsafe-statics"


def test_generated_project(project):
    stems, reached = generate(project)
    project.run(f"{clang()} -w {NO_RUNTIME} -c {named(stems, 'cpp')}")
    project.run(f"llvm-lib-22 /out:parts.lib {named(stems[3:], 'o')}")
    project.build(link(f"main.o part0.o part1.o -lparts {RUNTIME}"))
    assert kept_functions(project, APP) == reached


def test_generated_project_through_clang_cl_for_arm64(project):
    stems, reached = generate(project)
    driver = "clang-cl-22 --target=aarch64-pc-windows-msvc"
    project.run(f"{driver} /w /Gy /Gw /GR- /GS- /EHsc /Zl /Zc:threadSafeInit- /c {named(stems, 'cpp')}")
    options = "/ENTRY:main /SUBSYSTEM:console /ALTERNATENAME:__CxxFrameHandler3=main /DEBUG /OPT:REF"
    project.build(f"{driver} -fuse-ld=lld {named(stems, 'obj')} /Feapp.exe /link {options}")
    assert kept_functions(project, APP) == reached


@pytest.mark.parametrize("kind", ["full", "thin"])
def test_generated_project_with_lto(project, kind):
    stems, reached = generate(project, 2000)
    project.run(f"{clang()} -w {NO_RUNTIME} -flto={kind} -c {named(stems[1:], 'cpp')}")
    project.run(f"{clang()} -c main.cpp")
    project.run(f"llvm-lib-22 /out:parts.lib {named(stems[3:], 'o')}")
    project.build(link(f"main.o part0.o part1.o -lparts {RUNTIME}"))
    assert kept_functions(project, APP) == reached


@pytest.mark.parametrize(("kind", "cpu"), [("full", "aarch64"), ("thin", "x86_64")])
def test_stages_of_loss_with_lto(project, kind, cpu):
    command = link(f"-flto={kind} -O2 INPUTS -Wl,/Brepro,/lldltocache:cache", cpu)
    assert_stages_are_told_apart(project, f"{clang(cpu)} -O2", kind, command, APP)


def test_module_flags_that_conflict(project):
    assert_conflict_is_reported(project, clang("aarch64"), link("a.o liba.a", "aarch64"))


def test_clang_cl_compiles_and_links_at_once(project):
    source = f"""
        namespace app {{ struct Log {{ __attribute__((used)) static int flush(int) {{ return 1; }} }}; }}
        __attribute__((used)) static int hidden = 1;
        {MAIN}"""
    project.write({"app.cpp": source})
    project.build("clang-cl-22 /O2 /Gw /Zl -fuse-ld=lld app.cpp /link /entry:main /subsystem:console")
    marks = [(each["name"], each["symbol"], each["cause"]) for each in project.json(f"check {APP}")["marks"]]
    assert sorted(marks) == [
        ("app::Log::flush", "?flush@Log@app@@SAHH@Z", "retain"),
        ("hidden", "hidden", "unreferenced"),
    ]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("/debug", "no-gc"),
        ("/debug,/OPT:REF", "unreferenced"),
        ("/opt:noref", "no-gc"),
        ("/export:other=it", "exported"),
        ("/def:a.def", "exported"),
    ],
)
def test_options(project, options, cause):
    definitions = 'NAME app ; it\r\nEXPORTS\r\n  "other" = it @ 4 NONAME DATA\r\nSTACKSIZE 4096\r\n'
    compile_plainly(project, {"a.c": f"{MAIN} int it = 1, other = 2;", "a.def": definitions}, clang())
    project.build(link(f"a.o -Wl,{options}"))
    assert causes(project, "*", APP) == {
        "main": "entry",
        "it": cause,
        "other": cause.replace("exported", "unreferenced"),
    }


def test_directives_initialisers_and_associated_sections(project):
    source = """
        int compute(), spare();
        template <int N> struct Lazy { static int value; };
        template <int N> int Lazy<N>::value = N ? compute() : spare();
        int unused() { return Lazy<0>::value; }
        int compute() { return 1; }
        int spare() { return 2; }
        extern "C" {
        void early() {}
        #pragma section(".CRT$XCT", read)
        __declspec(allocate(".CRT$XCT")) void (*early_entry)() = early;
        #pragma comment(linker, "\\"/alternatename:hook=default_hook\\" /EXPORT:api")
        int hook();
        int default_hook() { return 3; }
        int api() { return 4; }
        }
        int main() { return Lazy<1>::value + hook(); }
    """
    compile_plainly(project, {"a.cpp": source}, f"{clang()} -fms-extensions")
    project.build(link("a.o"))
    found = causes(project, "*", APP)
    assert [found[name] for name in ("early", "default_hook", "api")] == ["init-fini", "entry", "exported"]
    assert chain(project, "compute", APP)[:3] == [
        ("root", "main"),
        ("reference", "Lazy<1>::value"),
        ("associated", ".CRT$XCU"),
    ]


@pytest.mark.parametrize(("inputs", "expected"), [("a.o", ["entry"]), ("a.o b.o", ["entry", "overridden"])])
def test_weak_externals(project, inputs, expected):
    weak = "__attribute__((weak)) int hook(void) { return 1; } extern int absent __attribute__((weak));"
    compile_plainly(
        project,
        {
            "a.c": f"{weak} int main(void) {{ return hook() + !&absent; }}",
            "b.c": "int hook(void) { return 2; }",
        },
        clang(),
    )
    project.build(link(inputs))
    assert [each["cause"] for each in why(project, "hook", APP)] == expected
    assert why(project, "hook", APP)[0]["object"] == inputs[-3:]


def test_the_largest_comdat_wins(project):
    section = '.section .rdata,"dr",largest,table\n.globl table\ntable: .quad {}\n'
    main = "extern long long table; int extra; int main(void) { return table; }"
    compile_plainly(
        project,
        {"main.c": main, "a.s": section.format("0"), "b.s": section.format("0, extra")},
        f"{clang()} -w",
    )
    project.build(link("main.o a.o b.o"))
    assert [name for _, name in chain(project, "extra", APP)] == ["main", "table", "extra"]


def test_identical_code_is_kept_under_both_names(project):
    source = """
        int one(int v) { return v * 7; }
        int two(int v) { return v * 7; }
        int main(void) { return one(1) + two(2); }
    """
    compile_plainly(project, {"a.c": source}, clang())
    project.build(link("a.o"))
    found = [(each["fate"], each["aliases"]) for each in why(project, "[ot]??", APP)]
    assert found == [("kept", ["two"]), ("kept", ["one"])]


def test_import_libraries_and_dlls(project):
    files = {
        "lib.c": "__declspec(dllexport) int api(void) { return 1; } int inner;"
        "int _DllMainCRTStartup(void) { return 1; }",
        "main.c": "__declspec(dllimport) int api(void); int main(void) { return api(); }",
    }
    compile_plainly(project, files, clang())
    project.build(
        "lld-link-22 /dll lib.o",
        "lld-link-22 main.o lib.lib /entry:main /subsystem:console /out:app.exe",
    )
    assert causes(project, "*", "lib.dll") == {
        "api": "exported",
        "inner": "unreferenced",
        "_DllMainCRTStartup": "entry",
    }
    found = causes(project, "*", APP)
    assert (found["main"], found["__IMPORT_DESCRIPTOR_lib"]) == ("entry", "member-not-loaded")


def test_more_sections_and_relocations_than_16_bits_count(project):
    text = """
        .macro function
        .section .text,"xr",one_only,f\\@
        f\\@: ret
        .endm
        .rept 66000
        function
        .endr
        .data
        .rept 66000
        .quad f7
        .endr
        .quad f65999
    """
    compile_plainly(project, {"main.c": MAIN, "a.s": text}, f"{clang()} -w")
    project.build(link("main.o a.o -Wl,/opt:noicf"))
    assert causes(project, "f6599[89]", APP) == {"f65998": "unreferenced", "f65999": "no-gc"}


def test_used_protects_only_external_names(project):
    project.write({"a.c": f"{MAIN}__attribute__((used)) static int it = 1;"}).build(command := link("a.c"))
    (found,) = why(project, "it", APP)
    assert "only external names" in found["reason"]
    assert found["fix"] == "Remove `static`, or build with `keepmark run --enforce`."
    assert fate(project.build(command, options="--enforce"), "it", APP)[0] == "kept"
    edit(project, "a.c", "static ", "")
    assert is_kept(project, command, "it", APP)


@pytest.mark.parametrize(("linkage", "option"), [("", "/include:it"), ("static", "/wholearchive:a.lib")])
def test_loading_a_member(project, linkage, option):
    source = f"__attribute__((constructor)) {linkage} void it(void) {{}}"
    compile_plainly(project, {"main.c": MAIN, "a.c": source}, clang())
    project.run("llvm-lib-22 /out:a.lib a.o")
    project.build(link("main.o a.lib"))
    assert lost(project, "it", "member-not-loaded", APP)[1][0] == f"-Wl,{option}"
    assert is_kept(project, link(f"main.o a.lib -Wl,{option}"), "it", APP)


def test_members_of_one_name_and_lazy_objects(project):
    project.write({"main.c": "int wanted(void); int main(void) { return wanted(); }", "lazy.c": "int lazy;"})
    for name in ("spare", "wanted"):
        project.write({f"{name}/x.c": f"int {name}(void) {{ return 1; }}"})
        project.run(f"{clang()} -c {name}/x.c -o {name}/x.o")
        project.run(f"llvm-ar-22 qcs {name}/a.lib {name}/x.o")
    project.run(f"{clang()} -c main.c lazy.c")
    project.build(link("main.o spare/a.lib wanted/a.lib -Wl,/start-lib,lazy.o,/end-lib"))
    assert causes(project, "*", APP) == {
        "main": "entry",
        "wanted": "entry",
        "spare": "member-not-loaded",
        "lazy": "member-not-loaded",
    }


def test_watching_changes_nothing(project):
    compile_plainly(project, {"a.c": f"{MAIN} __declspec(dllexport) int api;"}, f"{clang()} -g")

    def outcome(launcher):
        done = project.run(
            f"{launcher} {link('a.o -Wl,/Brepro,/debug,/map,/implib:own.lib,/verbose,/lldmap:own.txt')}"
        )
        return done.stdout, done.stderr, {path.name: path.read_bytes() for path in project.path.iterdir()}

    plain, watched = outcome(""), outcome("keepmark run --")
    del watched[2]["app.exe.keepmark"]
    assert watched == plain
    project.run("llvm-strip-22 app.exe")
    assert fate(project, "api", APP) == ("kept", "exported")


def test_commands_that_make_no_image(project):
    compile_plainly(project, {"a.c": MAIN, "a.def": "LIBRARY a\nEXPORTS\nmain\n"}, clang())
    for command in ("/lib a.o /out:a.lib", "/def:a.def /machine:x64 /out:import.lib"):
        done = project.run(f"keepmark run -- lld-link-22 {command}")
        assert done.stdout + done.stderr == ""
    assert not list(project.path.glob("*.keepmark"))


def test_an_embedded_manifest_and_a_resource(project):
    compile_plainly(project, {"a.c": MAIN, "a.rc": '1 RCDATA { "data" }\n', "a.xml": MANIFEST}, clang())
    project.run("llvm-rc-22 -no-preprocess a.rc")
    project.build(link("a.o -Wl,a.res,/manifest:embed,/manifestinput:a.xml,/manifestuac:no"))
    assert causes(project, "*", APP) == {"main": "entry"}


def test_a_link_that_fails_for_want_of_extern_c(project):
    compile_plainly(
        project,
        {"main.c": "void handler(void); int main(void) { handler(); }", "a.cpp": "void handler() {}"},
        clang(),
    )
    assert 'extern "C"' in project.run(f"keepmark check -- {link('main.o a.o')}", status=None).stdout


def test_a_disagreement_is_unexplained(project):
    """This linker keeps one symbol more than its command line says."""
    write_spy(project, "bin/lld-link", '#!/bin/sh\nexec lld-link-22 "$@" /include:spare\n')
    compile_plainly(project, {"a.c": f"{MAIN} int spare = 1;"}, clang())
    project.build("bin/lld-link a.o /entry:main /subsystem:console /out:app.exe")
    assert fate(project, "spare", APP) == ("kept", "unexplained")
    assert project.json(f"check {APP}")["unexplained"] == 1


def test_32_bit_x86_and_an_older_release(project):
    source = f"{MAIN} __declspec(dllexport) int api; __attribute__((used)) int stamp; int spare;"
    compile_plainly(project, {"a.c": source}, clang("i686"))
    project.build("lld-link-14 a.o /entry:main /subsystem:console /out:app.exe")
    assert causes(project, "*", APP) == {
        "main": "entry",
        "api": "exported",
        "stamp": "retain",
        "spare": "unreferenced",
    }


def test_a_map_of_several_megabytes(project):
    names = [f"{'v' * 500}{number}" for number in range(6000)]
    source = f"{MAIN} int spare = 1;" + "".join(f"__attribute__((used)) int {name} = 1;" for name in names)
    compile_plainly(project, {"a.c": source}, clang())
    project.build("lld-link-22 a.o /entry:main /subsystem:console /out:app.exe")
    assert causes(project, "s*", APP) == {"spare": "unreferenced"}
    assert project.json(f"check {APP}")["unexplained"] == 0
