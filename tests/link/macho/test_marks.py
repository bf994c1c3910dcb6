"""Marks in C and Objective-C. Each kind of fix is applied, and then the definition survives."""

import pytest

from elf_links import causes, chain, compile_plainly, fate, why
from fixing import edit, is_kept, lost
from macho_links import MAIN, archive, clang, link

READER = 'extern int first[] __asm("section$start$__DATA$__table"); int main(void) { return first[0]; }\n'
CLASS = """
    __attribute__((objc_root_class)) @interface Shape @end
"""
CATEGORY = """
    @interface Shape (Drawing) @end
    @implementation Shape (Drawing)
    - (id)draw { return @"drawn"; }
    @end
"""


@pytest.mark.parametrize(
    ("options", "definition", "cause"),
    [
        ("", 'MARKS(section("__DATA,__table")) int it = 1;', "start-stop-gc"),
        ("", 'MARKS(section("__DATA,__other")) int it = 1;', "unreferenced"),
        ("", 'MARKS(section("__DATA,__table")) static int it = 1;', "not-emitted"),
        ("", "MARKS(retain) static int it = 1;", "not-emitted"),
        ("-flto", 'MARKS(section("__DATA,__table")) int it = 1;', "lto-dropped"),
    ],
)
def test_used_is_all_that_it_takes(project, options, definition, cause):
    project.write({"a.c": f"#define MARKS(...) __attribute__((__VA_ARGS__))\n{READER}{definition}"})
    project.build(command := link(f"-O2 {options} a.c"))
    fix, _ = lost(project, "it", cause)
    assert fix in ("Add `used`.", "Add `used` beside `retain`.")
    edit(project, "a.c", "\nMARKS(", "\nMARKS(used, ")
    assert is_kept(project, command, "it")


def test_used_does_nothing_for_a_common_symbol(project):
    project.write({"a.c": f"{MAIN}__attribute__((used)) int it;"}).build(command := link("-fcommon a.c"))
    assert lost(project, "it", "unreferenced")[0] == "Give it an initialiser."
    edit(project, "a.c", "it;", "it = 0;")
    assert is_kept(project, command, "it")


@pytest.mark.parametrize(("linkage", "option"), [("", "-Wl,-u,_it"), ("static", "-Wl,-force_load,liba.a")])
def test_loading_a_member(project, linkage, option):
    compile_plainly(project, {"main.c": MAIN, "a.c": f"__attribute__((used)) {linkage} int it = 1;"}, clang())
    archive(project, "liba.a", "a.o")
    project.build(link("main.o liba.a"))
    assert project.json("check app")["findings"][0]["name"] == "it"
    assert lost(project, "it", "member-not-loaded")[1] == [option, *["liba.a"] * bool(linkage)]
    assert is_kept(project, link(f"main.o {option} {'' if linkage else 'liba.a'}"), "it")


def test_a_handler_without_extern_c(project):
    default = "__attribute__((weak)) void handler(void) {} int main(void) { handler(); }"
    compile_plainly(project, {"main.c": default, "a.cpp": "void handler() {}"}, clang())
    project.build(link("main.o a.o"))
    assert lost(project, "handler", "unreferenced")[1] == ['extern "C"']


def test_a_category_in_an_archive(project):
    main = f"{CLASS} @implementation Shape @end {MAIN}"
    project.write({"main.m": main, "drawing.m": CLASS + CATEGORY}).build(f"{clang()} -c main.m drawing.m")
    archive(project, "libdrawing.a", "drawing.o")
    project.build(link("main.o libdrawing.a"))
    (finding,) = project.json("check app")["findings"]
    assert (finding["name"], finding["code"], finding["file"]) == (
        "Shape(Drawing)",
        "member-not-loaded",
        "drawing.m",
    )
    forced, replaced, other = lost(project, "-[Shape(Drawing) draw]", "member-not-loaded")[1]
    assert (forced, replaced, other) == ("-Wl,-force_load,libdrawing.a", "libdrawing.a", "-ObjC")
    for inputs in (forced, f"{other} libdrawing.a"):
        assert is_kept(project, link(f"main.o {inputs}"), "-[Shape(Drawing) draw]")
        assert project.json("check app")["findings"] == []


def test_methods(project):
    source = f"""{CLASS}
        static int corners(void) {{ return 4; }}
        @implementation Shape
        - (int)sides __attribute__((used)) {{ return corners(); }}
        + (id)named:(id)name size:(int)size __attribute__((annotate("factory"))) {{
            return size ? name : @"shape";
        }}
        - (int)unsent __attribute__((objc_direct, section("__TEXT,__rare"))) {{ return 0; }}
        @end
        id label(void) {{ return @"never shown"; }}
        {MAIN}"""
    project.write({"a.m": source}).build(link("-w -fobjc-arc a.m", "x86_64"))
    marks = {each["name"]: (each["marks"], each["fate"]) for each in project.json("check app")["marks"]}
    assert marks == {
        "-[Shape sides]": (["used"], "kept"),
        "+[Shape named:size:]": (["annotate"], "kept"),
        "-[Shape unsent]": (["section"], "lost"),
    }
    assert causes(project)["label"] == "unreferenced"
    assert chain(project, "corners")[-2:] == [
        (chain(project, "-[Shape sides]")[-1]),
        ("reference", "corners"),
    ]


def test_objects_that_were_not_watched_show_only_the_users_marks(project):
    source = f"{CLASS} @implementation Shape @end {CATEGORY} {MAIN}"
    source += '__attribute__((section("__DATA,__mine"))) int it = 1;'
    compile_plainly(
        project,
        {"a.c": source + " _Thread_local int spare; const int other = 1; int zero;"},
        f"{clang()} -ObjC",
    )
    project.build(link("a.o"))
    assert [each["name"] for each in project.json("check app")["marks"]] == ["it"]
    assert why(project, "_it")[0]["name"] == "it"
    assert fate(project, "spare") == ("lost", "unreferenced")


def test_categories_that_the_linker_merges_into_their_class(project):
    compile_plainly(
        project, {"a.c": f"{CLASS} @implementation Shape @end {CATEGORY} {MAIN}"}, f"{clang()} -ObjC"
    )
    project.build(link("a.o -Wl,-objc_category_merging"))
    assert causes(project)["-[Shape(Drawing) draw]"] == "retain"
