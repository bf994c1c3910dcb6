import pytest

from elf_links import causes, chain, compile_plainly, fate, why
from generated import generate, kept_functions, named
from macho_links import CPUS, MAIN, archive, clang, link

CALLS_FIRST = "void first(void); int main(void) { first(); return 0; }\n"
ASSEMBLY = """
    .globl _first, _inner, _second
    _first: nop
    .alt_entry _inner
    _inner: ret
    _second: ret
"""


@pytest.mark.parametrize("cpu", CPUS)
def test_generated_project(project, cpu):
    stems, reached = generate(project)
    project.run(f"{clang(cpu)} -w -c {named(stems, 'cpp')}")
    archive(project, "libparts.a", named(stems[3:], "o"))
    project.build(link("main.o part0.o part1.o -L. -lparts", cpu))
    assert kept_functions(project, "app") == reached


@pytest.mark.parametrize(
    ("directive", "second"), [(".subsections_via_symbols", "unreferenced"), ("", "entry")]
)
def test_atoms_begin_at_symbols_only_if_the_object_says_so(project, directive, second):
    compile_plainly(project, {"main.c": CALLS_FIRST, "a.s": f"{ASSEMBLY}{directive}\n"}, clang())
    project.build(link("main.o a.o"))
    assert causes(project) == {"main": "entry", "first": "entry", "inner": "entry", "second": second}
    assert chain(project, "inner") == [("root", "main"), ("reference", "first"), ("same-section", "inner")]


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("unwinding", ["", "-fno-omit-frame-pointer -DDWARF_ONLY"])
def test_unwind_data_keeps_what_a_live_function_catches(project, cpu, unwinding):
    source = """
        #ifdef DWARF_ONLY
        #define UNUSUAL asm volatile(".cfi_escape 0")
        #else
        #define UNUSUAL
        #endif
        struct Caught {}; struct Missed {};
        void risky();
        extern "C" void __gxx_personality_v0() {}
        void unused() { UNUSUAL; try { risky(); } catch (Missed &) {} }
        int main() { UNUSUAL; try { risky(); } catch (Caught &) {} }
    """
    compile_plainly(project, {"a.cpp": source}, f"{clang(cpu)} {unwinding}")
    project.build(link("a.o", cpu))
    found = causes(project)
    assert (found["typeinfo for Caught"], found["typeinfo for Missed"]) == ("entry", "unreferenced")
    assert chain(project, "__gxx_personality_v0") == [("root", "main"), ("unwind", "__gxx_personality_v0")]


@pytest.mark.parametrize(
    ("options", "exported"),
    [
        ("", set()),
        ("-Wl,-export_dynamic", {"api_open", "other"}),
        ("-dynamiclib", {"api_open", "other", "main"}),
        ("-bundle -Wl,-unexported_symbol,_oth*", {"api_open", "main"}),
        ("-dynamiclib -Wl,-exported_symbols_list,exports", {"api_open", "api_hidden"}),
        ("-Wl,-exported_symbol,_other", {"other"}),
    ],
)
def test_export_lists(project, options, exported):
    source = f'{MAIN} int api_open, other; __attribute__((visibility("hidden"))) int api_hidden;'
    compile_plainly(project, {"a.c": source, "exports": "# the API\r\n  _api_*  # all of it\r\n"}, clang())
    project.build(link(f"a.o {options}"))
    assert {name for name, cause in causes(project).items() if cause == "exported"} == exported


def test_roots_on_the_command_line(project):
    source = "int start(void) { return 0; } int asked, aliased, spare;"
    source += "__attribute__((destructor)) void last(void) {}"
    compile_plainly(project, {"a.c": source}, clang())
    project.build(link("a.o -Wl,-e,_start,-u,_asked,-alias,_aliased,_other"))
    found = causes(project)
    assert [found[name] for name in ("start", "asked", "aliased", "spare", "last")] == [
        *("entry", "command-line", "command-line", "unreferenced", "init-fini")
    ]
    project.build(link("a.o -Wl,-e,_start").replace("-dead_strip,", ""))
    assert fate(project, "spare") == ("kept", "no-gc")


def test_the_weak_definition_that_was_loaded_first_wins(project):
    """ld64.lld lists a member before the one that needed it."""
    weak = "__attribute__((weak)) int setting = 1;"
    files = {
        "main.c": "extern int setting; int outer(void); int main(void) { return outer() + setting; }",
        "outer.c": f"{weak} int inner(void); int outer(void) {{ return inner(); }}",
        "inner.c": f"{weak} int inner(void) {{ return 0; }}",
    }
    compile_plainly(project, files, clang())
    archive(project, "liba.a", "inner.o outer.o")
    project.build(link("liba.a main.o"))
    found = [(each["object"], each["cause"]) for each in why(project, "setting")]
    assert found == [("liba.a(outer.o)", "entry"), ("liba.a(inner.o)", "overridden")]


@pytest.mark.parametrize(("options", "cause"), [("", "retain"), ("-flto", "unreferenced")])
def test_a_weak_loser_hands_its_mark_to_a_winner_that_lto_leaves_alone(project, options, cause):
    compile_plainly(project, {"a.c": f"{MAIN} __attribute__((weak)) int it = 1;"}, f"{clang()} {options}")
    compile_plainly(project, {"b.c": "__attribute__((weak, used)) int it = 2;"}, clang())
    project.build(link("a.o b.o"))
    assert causes(project)["it"] == cause


def test_identical_code_is_kept_under_both_names(project):
    source = """
        int one(int v) { return v * 7; }
        int two(int v) { return v * 7; }
        int main(void) { return one(1) + two(2); }
    """
    compile_plainly(project, {"a.c": source}, clang())
    project.build(link("a.o -Wl,--icf=all"))
    assert [(each["fate"], each["aliases"]) for each in why(project, "[ot]??")] == [
        ("kept", ["two"]),
        ("kept", ["one"]),
    ]


def test_an_older_release_of_lld(project):
    source = "struct Caught {}; void risky(); void spare() {}"
    source += "int main() { try { risky(); } catch (Caught &) {} }"
    compile_plainly(project, {"a.cpp": source}, "clang-14 -target x86_64-apple-macos12")
    project.build(
        "ld64.lld-14 -arch x86_64 -platform_version macos 12 12 -demangle "
        "-undefined dynamic_lookup -dead_strip a.o -o app"
    )
    found = causes(project)
    assert (found["typeinfo for Caught"], found["spare"]) == ("entry", "unreferenced")


def test_a_disagreement_is_unexplained(project):
    """This linker keeps one symbol more than its command line says."""
    project.write({"bin/ld64.lld": '#!/bin/sh\nexec ld64.lld-22 "$@" -u _spare\n'}).run(
        "chmod +x bin/ld64.lld"
    )
    compile_plainly(project, {"a.c": f"{MAIN} int spare = 1;"}, clang())
    project.build(link("a.o --ld-path=bin/ld64.lld -mlinker-version=700"))
    assert fate(project, "spare") == ("kept", "unexplained")
    assert project.json("check app")["unexplained"] == 1
