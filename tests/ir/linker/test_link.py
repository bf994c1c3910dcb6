"""Linking, with `llvm-link` as the judge wherever it has an opinion."""

import itertools

import pytest

from keepmark import ir


def link(*texts, **options):
    modules = [ir.parse(text, f"{name}.ll") for name, text in zip("abcdef", texts, strict=False)]
    return ir.link(modules, **options)


def problems_of(*texts):
    with pytest.raises(ir.LinkError) as error:
        link(*texts)
    return error.value.problems


def facts(module):
    clauses = ["keyword", "unnamed_addr", "value"]
    return {
        name: [
            each.linkage,
            each.visibility,
            each.alignment,
            each.value_type,
            *map(each._entity.clause, clauses),
        ]
        for name, each in module.globals.items()
        if not each.is_local
    }


def llvm_link(project, *texts):
    project.write({f"{index}.ll": text for index, text in enumerate(texts)})
    done = project.run(["llvm-link-22", "-S", *(f"{index}.ll" for index in range(len(texts)))], status=None)
    return None if done.returncode else ir.parse(done.stdout)


def test_every_pair_of_linkages_resolves_as_in_llvm(project, through_llvm):
    kinds = ["", "weak", "weak_odr", "linkonce", "linkonce_odr", "common", "available_externally", "internal"]
    kinds += ["external", "extern_weak"]
    texts = ["", ""]
    pairs = itertools.product(kinds, kinds, [0, 1], [0, 1])
    for number, (*linkages, first_uses, second_uses) in enumerate(each for each in pairs if any(each[:2])):
        for side, (linkage, uses) in enumerate(zip(linkages, (first_uses, second_uses), strict=True)):
            value = "" if linkage.startswith("extern") else "zeroinitializer"
            extra = ["unnamed_addr", "" if linkage == "internal" else "hidden"][side]
            texts[side] += (
                f"@g{number} = {linkage} {extra} global [{side + 1} x i8] {value}, align {4 >> side}\n"
            )
            texts[side] += f"@use{number}.{side} = global ptr @g{number}\n" * uses
    ours, theirs = facts(through_llvm(link(*texts, warn=lambda _: None))), facts(llvm_link(project, *texts))
    assert ours.keys() == theirs.keys()
    assert [name for name in ours if name[0] == "g" and ours[name] != theirs[name]] == []


@pytest.mark.parametrize(
    ("first", "second"),
    [
        *itertools.product(["any", "largest", "samesize", "exactmatch"], ["i32 1", "i32 2", "i64 3"]),
        ("mixed", "i32 1"),
    ],
)
def test_comdats_are_selected_as_in_llvm(project, first, second):
    template = "$c = comdat {}\n@c = global {}, comdat\n@{} = global ptr @c, comdat($c)\n"
    kinds = ["any", "samesize"] if first == "mixed" else [first, first]
    texts = template.format(kinds[0], "i32 1", "one"), template.format(kinds[1], second, "two")
    if expected := llvm_link(project, *texts):
        assert facts(link(*texts)) == facts(expected)
    else:
        assert [problem.code for problem in problems_of(*texts)] == ["comdat-conflict"]


def test_sizes_follow_the_data_layout():
    layout = 'target datalayout = "e-p:32:32-i64:64"\n%S = type { i8, i64 }\n'
    for other, winner in [
        ("[3 x ptr]", "%S"),
        ("<{ i8, i64, i64 }>", "<{ i8, i64, i64 }>"),
        ("[2 x double]", "%S"),
    ]:
        linked = link(*(f"{layout}@c = common global {each} zeroinitializer\n" for each in ("%S", other)))
        assert linked.variables["c"].value_type == winner


def test_a_replaced_comdat_leaves_declarations_for_its_users(through_llvm):
    linked = link(
        "$c = comdat largest\n@c = global i8 0, comdat\n@p = global ptr @f\n@q = global ptr @a\n"
        "@a = alias void (), ptr @f\ndefine void @f() comdat($c) { ret void }",
        "$c = comdat largest\n@c = global i64 0, comdat",
    )
    assert {name: each.is_definition for name, each in through_llvm(linked).functions.items()} == {
        "f": False,
        "a": False,
    }


def test_internals_and_types_give_way_but_locals_keep_their_names(through_llvm):
    template = """
        %0 = type {{ {0} }}
        %T = type {{ {0}, {0} }}
        %Same = type {{ i1 }}
        @0 = private constant %0 zeroinitializer
        define internal {0} @helper(%T %T, %Same) {{
          %2 = load %0, ptr @0
          %3 = extractvalue %T %T, 1
          ret {0} %3
        }}
        @{1} = global ptr @helper
    """
    linked = link(template.format("i8", "one"), template.format("i64", "two"), "@helper = global i8 0")
    read = through_llvm(linked)
    helpers = [read.functions[read.variables[name].references()[0]] for name in ("one", "two")]
    assert [read.types[each.parameters[0].type[1:]] for each in helpers] == ["{ i8, i8 }", "{ i64, i64 }"]
    assert [each.parameters[0].name for each in helpers] == ["T", "T"]
    assert [read.variables[each.references()[0]].value_type for each in helpers] == ["%0", "%1"]
    assert (len(read.types), read.variables["helper"].linkage) == (5, "external")


def test_an_alias_keeps_its_own_modules_definition(through_llvm):
    resolver = "@i = ifunc void (), ptr @r\ndefine internal ptr @r() { ret ptr null }\n"
    read = through_llvm(
        link("@v = global i8 1\n", f"@v = weak global i8 2\n@a = alias i8, ptr @v\n{resolver}")
    )
    assert (read.variables["v"].initializer, read.aliases["a"].base.initializer) == ("1", "2")
    assert read.functions[read.aliases["i"].target].is_definition


def test_arrays_asm_groups_and_metadata_are_merged(through_llvm):
    def module(name, cpu):
        one = ir.parse(f"""
            module asm "# {name}"
            $key = comdat any
            @key = linkonce_odr global i8 0, comdat
            @llvm.global_ctors = appending global [2 x {{ i32, ptr, ptr }}] [
              {{ i32, ptr, ptr }} {{ i32 1, ptr @{name}, ptr null }},
              {{ i32, ptr, ptr }} {{ i32 2, ptr @init, ptr @key }}]
            define internal void @init() #1 comdat($key) {{ ret void }}
            define internal void @{name}() #0 !note !1 {{ ret void }}
            attributes #0 = {{ "target-cpu"="{cpu}" }}
            attributes #1 = {{ "target-cpu"="k8" }}
            !list = !{{!0, !2}}
            !0 = !{{!"equal"}}
            !1 = !{{!0, !0}}
            !2 = distinct !{{!2}}
        """)
        one.used.add(name)
        one.annotations.add(name, f"on {name}")
        return one

    inputs = [module("a", "k8"), module("b", "znver4")]
    before = [each.text() for each in inputs]
    linked = ir.link(inputs)
    assert [each.text() for each in inputs] == before
    assert (len(linked.attribute_groups), len(linked.metadata)) == (2, 4)
    read = through_llvm(linked)
    assert [read.functions[name].attributes["target-cpu"] for name in "ab"] == ["k8", "znver4"]
    assert read.variables["llvm.global_ctors"].references() == ["a", "init", "key", "b"]
    assert (read.used, read.asm, len(read.named_metadata["list"])) == ({"a", "b"}, ("# a", "# b"), 3)
    assert [(each.value, each.text) for each in read.annotations] == [("a", "on a"), ("b", "on b")]


def test_annotations_of_old_and_new_layouts_link(through_llvm):
    old, new = (
        ir.parse('@a = global i8* null\n!0 = !{!"clang version 9.0.0"}'),
        ir.parse("@b = global ptr null"),
    )
    old.annotations.add("a", "old")
    new.annotations.add("b", "new", arguments=[1])
    read = through_llvm(ir.link([old, new]))
    assert [(each.text, each.arguments) for each in read.annotations] == [("old", ()), ("new", (1,))]


def test_every_conflict_is_reported():
    first = "@x = global i8 0\n@y = global i8 0\n@l = appending global [0 x i8] []\n"
    second = "@x = global i8 0\n@y = global i8 0\n@l = appending global [0 x i16] []\n"
    problems = problems_of(first, second, "@x = global i8 0")
    assert [(problem.code, problem.subject, problem.values) for problem in problems] == [
        ("duplicate-definition", "x", (("defined in", ("a.ll", "b.ll", "c.ll")),)),
        ("duplicate-definition", "y", (("defined in", ("a.ll", "b.ll")),)),
        ("appending-conflict", "l", (("i8", ("a.ll",)), ("i16", ("b.ll",)))),
    ]


def test_different_targets_are_reported():
    with pytest.warns(
        ir.LinkWarning, match="different target triples.*\n  x86_64-linux: a.ll\n  riscv64: b.ll"
    ):
        link('target triple = "x86_64-linux"', 'target triple = "riscv64"')
    with pytest.warns(ir.LinkWarning, match="different data layouts"):
        link('target datalayout = "e"', 'target datalayout = "E"')
    found = []
    linked = link(*(f'target triple = "arm64-apple-ios{n}.0.0"' for n in (9, 17, 12)), warn=found.append)
    assert (linked.triple, found) == ("arm64-apple-ios17.0.0", [])


def test_a_linkonce_definition_that_comes_too_early_is_not_lost_in_silence():
    texts = "@v = linkonce global i8 0", "@v = external global i8\n@p = global ptr @v"
    with pytest.warns(ir.LinkWarning, match="Put that file after b.ll"):
        assert not link(*texts).variables["v"].is_definition
    assert link(*texts, exports=["v"]).variables["v"].is_definition


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n@p = global ptr @gone", "2:17: expected a definition or"),
        ("\n@v = global i8 0, !a !4", "2:22: expected a"),
    ],
)
def test_an_undefined_name_is_located(text, message):
    with pytest.raises(ir.ParseError, match=f"a.ll:{message}"):
        link(text)


def test_long_chains_need_no_recursion(through_llvm):
    types = "".join(f"%t{n} = type {{ %t{n + 1} }}\n" for n in range(3000)) + "%t3000 = type {}\n"
    nodes = "".join(f"!{n} = !{{!{n + 1}}}\n" for n in range(3000)) + "!3000 = !{}\n"
    linked = link(*(f"{types}@{name} = global %t0 undef, !a !0\n{nodes}" for name in "ab"))
    assert len(linked.types) == len(through_llvm(linked).metadata) == 3001


HEADER = """
struct Shape { virtual ~Shape() {} virtual int area() const = 0; static inline int made = 0; };
template <class T> T twice(T x) { struct Box { T v; } box{x}; static int calls; return box.v + x + calls++; }
Shape *make(int);
extern "C" int printf(const char *, ...);
"""
MAIN = """
#include "shape.h"
namespace { struct Local { int n = 1; } local; }
static int helper() { return local.n; }
int main() {
  try { make(-1); } catch (int thrown) { printf("%d ", thrown); }
  int area = make(3)->area();
  printf("%d %d %d %d\\n", area, twice(10), helper(), Shape::made);
}
"""
SQUARE = """
#include "shape.h"
namespace { struct Local { double n = 2; Local() { Shape::made = 100; } } local; }
static int helper() { return local.n; }
struct Square : Shape { int side; int area() const override { return side * side + twice(0); } };
Shape *make(int n) { if (n < 0) throw helper(); auto s = new Square; s->side = n; Shape::made++; return s; }
void unused() { printf("unused"); }
"""


@pytest.mark.parametrize(("first", "form"), [(22, "-S"), (14, "-S"), (14, "-c")])
def test_a_program_with_debug_information_runs(project, first, form):
    project.write({"shape.h": HEADER, "main.cpp": MAIN, "square.cpp": SQUARE})
    project.run(f"clang++-{first} -std=c++17 -g -fstandalone-debug {form} -emit-llvm main.cpp -o main.ir")
    project.run("clang++-22 -std=c++17 -g -fstandalone-debug -S -emit-llvm square.cpp")
    project.run("keepmark ir link main.ir square.ll --export main -o app.ll")
    text = (project.path / "app.ll").read_text()
    assert (text.count('identifier: "_ZTS5Shape"'), text.count("!DICompileUnit"), "unused" in text) == (
        1,
        2,
        False,
    )
    assert project.run("clang++-22 -g -Wno-override-module app.ll -o app").stderr == ""
    assert project.run("./app").stdout == "2 9 21 1 101\n"
    assert "square.cpp:5" in project.run("llvm-symbolizer-22 -e app _Z4makei").stdout


def test_an_export_is_found_by_its_name_in_the_source():
    inline = "define linkonce_odr void @_ZN3dsp3fftEv() { ret void }\n"
    assert list(link(inline, "", exports=["dsp::fft"]).functions) == ["_ZN3dsp3fftEv"]
    assert list(link(inline, "", exports=["dsp::other"]).functions) == []


def test_a_type_in_an_attribute_group_follows_its_renaming(through_llvm):
    caller = """
        %T = type { i32, i32 }
        declare token @llvm.call.preallocated.setup(i32)
        declare ptr @llvm.call.preallocated.arg(token, i32)
        declare void @take(ptr preallocated(%T))
        define void @f() {
          %token = call token @llvm.call.preallocated.setup(i32 1)
          %p = call ptr @llvm.call.preallocated.arg(token %token, i32 0) #0
          call void @take(ptr preallocated(%T) %p) ["preallocated"(token %token)]
          ret void
        }
        attributes #0 = { preallocated(%T) }
    """
    linked = through_llvm(link("%T = type { i8 }\n@v = global %T zeroinitializer\n", caller))
    type_name = linked.functions["f"].call_sites[1].attributes["preallocated"]
    assert linked.types[type_name[1:]] == "{ i32, i32 }"


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_only_real_references_to_nodes_are_renumbered(through_llvm, newline):
    text = """
        @g = global i8 0, !a ! 07 ; !7
        define void @f() { ret void, !a !8 ; "!9 @g
        }
        !7 = !{!"!8 @f #0 %t ;", !8, /* !9 */ !7}
        !8 = !{!"two
        lines", ptr @g, !7}
    """.replace("\n", newline)
    linked = link("@other = global i8 0, !a !7\n!7 = !{i32 7}", text)
    assert '; "!9 @g' in linked.text()
    nodes = through_llvm(linked).metadata.values()
    assert len(nodes) == 3 and any('!"!8 @f #0 %t ;"' in node for node in nodes)


def test_text_with_the_old_inrange_links(project):
    source = 'struct A { virtual int f() { return *", inrange i8"; } }; int main() { return A().f() != 44; }'
    project.write({"a.cpp": source}).run("clang++-14 -S -emit-llvm a.cpp")
    assert (project.path / "a.ll").read_text().count(", inrange i") == 2
    project.run("keepmark ir link a.ll --verify -o b.ll")
    assert (project.path / "b.ll").read_text().count(", inrange i") == 1
    project.run("clang++-22 b.ll -o app")
    project.run("./app")


@pytest.mark.parametrize("order", [1, -1])
def test_an_alias_of_an_overridden_function_runs_as_in_a_native_link(project, order):
    project.write(
        {
            "a.c": """
                __attribute__((weak)) int fallback(void) { return 1; }
                int first(void) __attribute__((alias("fallback")));
                int main(void) { return 10 * first() + fallback(); }
            """,
            "b.c": "int fallback(void) { return 2; }",
        }
    )
    project.run("clang-22 a.c b.c -o native")
    project.run("clang-22 -S -emit-llvm a.c b.c")
    ir.link([project.path / "a.ll", project.path / "b.ll"][::order]).save(project.path / "all.ll")
    project.run("clang-22 all.ll -o linked")
    project.run("./native", status=12)
    project.run("./linked", status=12)


READS_COUNT = """
    static int __attribute__((used)) count = {};
    int {}(void) {{ int read; asm("nop\\n\\tmovl count(%%rip), %0" : "=r"(read)); return read; }}
"""


def compiled(project, **sources):
    project.write({f"{name}.c": text for name, text in sources.items()})
    project.run(["clang-22", "-S", "-emit-llvm", *(f"{name}.c" for name in sources)])
    return [project.path / f"{name}.ll" for name in sources]


def test_a_static_that_assembly_mentions_keeps_its_name(project):
    first = "static volatile int count = 1; int b(void); int main(void) { return count + b(); }"
    ir.link(compiled(project, a=first, b=READS_COUNT.format(20, "b"))).save(project.path / "all.ll")
    project.run("clang-22 all.ll -o linked")
    project.run("./linked", status=21)


@pytest.mark.parametrize("other", [READS_COUNT.format(1, "a"), "int count = 1;"], ids=["static", "external"])
def test_assembly_that_would_reach_a_namesake_is_a_conflict(project, other):
    with pytest.raises(ir.LinkError) as error:
        ir.link(compiled(project, a=other, b=READS_COUNT.format(20, "b")))
    assert [(each.code, each.subject) for each in error.value.problems] == [("assembly-name", "count")]


def test_export_keeps_what_inline_assembly_mentions(project):
    compiled(
        project,
        a="int count = 7;",
        b='int main(void) { int r; asm("movl count(%%rip), %0" : "=r"(r)); return r; }',
    )
    project.run("keepmark ir link a.ll b.ll --export main -o all.ll")
    project.run("clang-22 -O2 all.ll -o linked")
    project.run("./linked", status=7)


@pytest.mark.parametrize("command", ["opt", "link"])
@pytest.mark.parametrize(
    "exports", ["dsp::*", "dsp::level --export dsp::id --export dsp::own_id --export dsp::next"]
)
def test_an_export_brings_what_cxx_shares_with_it(project, command, exports):
    project.write(
        {
            "dsp.h": """
                namespace dsp { int next(), own_id(); extern thread_local int level;
                inline int id() { static int first = next(); return first; } }
            """,
            "dsp.cpp": """
                #include "dsp.h"
                static volatile int seven = 7;
                namespace dsp { int next() { static int count; return ++count; }
                thread_local int level = seven; int own_id() { return id(); } }
            """,
            "main.cpp": """
                #include "dsp.h"
                int main() { int own = dsp::own_id(); return dsp::level * 10 + dsp::id() - own; }
            """,
        }
    )
    project.run("clang++-22 -S -emit-llvm dsp.cpp")
    project.run(f"keepmark ir {command} dsp.ll --export {exports} -o small.ll")
    project.run("clang++-22 -O2 small.ll main.cpp -o program")
    project.run("./program", status=70)


@pytest.mark.parametrize(
    ("options", "source"),
    [
        ("", '#pragma clang section data="tbl"\nint kept = 1;'),
        ("-m32 -fstack-protector-all -mstack-protector-guard-symbol=kept", "int kept = 1;"),
        ("--target=x86_64-windows-msvc -Dkept=_tls_index", "int kept = 1;"),
        ("--target=arm64-apple-macos", "int kept(void) { return 0; }"),
    ],
    ids=["pragma", "guard", "thread", "label"],
)
def test_export_keeps_what_is_reached_by_another_spelling(project, options, source):
    user = (
        'int other(void) __asm__("_kept"); int main(void) { return other(); }'
        if "apple" in options
        else "int main() {}"
    )
    project.write({"a.c": source, "b.c": user}).run(f"clang-22 {options} -S -emit-llvm a.c b.c")
    project.run("keepmark ir link a.ll b.ll --export main -o all.ll")
    assert (
        ir.load(project.path / "all.ll").globals[options.partition("-Dkept=")[2] or "kept"].linkage
        == "external"
    )


def test_export_keeps_what_a_linker_pragma_or_a_checked_copy_needs(project):
    source = """
        #pragma comment(linker, "/include:kept")
        int kept = 1, unused = 2;
        void *__memcpy_chk(void *to, const void *from, size_t n, size_t room) { return to; }
        int main(int n, char **v) { __builtin___strcpy_chk(v[0], "text", n); }
    """
    project.write({"a.c": source}).run("clang-22 -w --target=x86_64-windows-msvc -S -emit-llvm a.c")
    said = project.run("keepmark ir opt a.ll --export main --why kept -o b.ll").stdout
    assert {"kept", "unused", "__memcpy_chk"} - set(ir.load(project.path / "b.ll").globals) == {"unused"}
    assert "no export names it" in said


def test_split_bitcode_is_not_called_damaged(project):
    project.write({"a.cpp": "struct A { virtual int f(); }; int A::f() { return 1; }"})
    project.run("clang++-22 -O2 -flto=thin -fwhole-program-vtables -c a.cpp")
    assert "two modules" in project.run("keepmark ir opt a.o -o b.ll", status=2).stderr
    project.run("clang++-22 -O2 -flto=full -fwhole-program-vtables -c a.cpp")
    project.run("keepmark ir opt a.o -o b.ll")
