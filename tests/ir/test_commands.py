"""`keepmark ir`, as its users run it."""

import pytest

MODULE = """
    @table = global i32 0
    define i32 @main() #0 {
      %x = call i32 @_ZN3dsp3fftEPf(ptr @table)
      ret i32 %x
    }
    define i32 @_ZN3dsp3fftEPf(ptr %p) #0 {
      ret i32 0
    }
    define void @idle() {
      ret void
    }
    attributes #0 = { noinline optnone "target-cpu"="k8" }
    !llvm.module.flags = !{!0}
    !0 = !{i32 1, !"wchar_size", i32 4}
"""


@pytest.fixture
def run(project):
    project.write({"a.ll": MODULE})
    return lambda arguments, **options: project.run(f"keepmark ir {arguments}", **options)


def test_attributes_are_edited_by_name_place_and_annotation(project, run):
    run("annotations a.ll --add 'dsp::*' simd -o a.ll")
    run("attrs a.ll --annotated 'sim?' --remove 'target-*' --add cold --disable-feature avx -o a.ll")
    run("attrs a.ll --function dsp::fft --on param:0 --add 'align 16' --add noalias -o a.ll")
    run("attrs a.ll --on 'calls:dsp::fft' --add '\"a b\"=\"c\"' -o a.ll")
    run("attrs a.ll --variable table --add data-section=fast -o a.ll --verify")
    assert [line.split(maxsplit=2) for line in run("attrs a.ll").stdout.splitlines()] == [
        ["main", "function", 'noinline optnone "target-cpu"="k8"'],
        ["_ZN3dsp3fftEPf", "function", 'cold noinline optnone "target-features"="-avx"'],
        ["_ZN3dsp3fftEPf", "param:0", "align 16 noalias"],
        ["idle", "function"],
        ["table", "variable", '"data-section"="fast"'],
    ]
    assert project.json("ir attrs a.ll --on calls")["attributes"] == [
        {"name": "main", "place": "calls:_ZN3dsp3fftEPf", "attributes": {"a b": "c"}}
    ]


def test_annotations_flags_and_used_lists(project, run):
    run("annotations a.ll --add '*' one --add main two -o a.ll")
    run("annotations a.ll --remove '[_it]*' one -o a.ll")
    assert run("annotations a.ll").stdout == "main  one\nmain  two\n"
    assert project.json("ir annotations a.ll --text two")["annotations"][0]["value"] == "main"

    run("flags a.ll --remove wchar_size --set libs '!{!\"m\"}' --behaviour append-unique -o a.ll")
    run("flags a.ll --set abi 'lp 64' --add-named mine '!{i8 1}' -o a.ll")
    assert run("flags a.ll").stdout == 'libs  AppendUnique  {"m"}\nabi   Error         "lp 64"\n'
    assert project.json("ir flags a.ll")["named_metadata"] == {"mine": ["!{i8 1}"]}

    run("used a.ll --add table --add 'i*' -o a.ll")
    run("used a.ll --compiler --add main -o a.ll")
    run("used a.ll --remove idle -o a.ll")
    assert project.json("ir used a.ll") == {"version": 1, "used": ["table"], "compiler_used": ["main"]}


def test_opt_converts_and_takes_pipes(project, run):
    text = (project.path / "a.ll").read_text()
    assert run("opt - -o -", stdin=text).stdout == text
    run("opt a.ll -o a.bc")
    assert (project.path / "a.bc").read_bytes().startswith(b"BC")
    assert "define void @idle()" in run("opt a.bc -o -").stdout


def test_why_gives_the_chain_or_says_there_is_none(project, run):
    project.write({"exports": "# the API\r\nmain\r\ngone\r\n"})
    done = run("opt a.ll --exports exports --why dsp::fft --why idle --remarks -o b.ll")
    assert (
        done.stdout == "main  (the entry point)\nrefers to dsp::fft\n\nidle is removed: nothing reaches it\n"
    )
    assert "warning: no global matches the export 'gone'" in done.stderr
    assert "global-dce: idle: removed" in done.stderr
    assert "idle" not in (project.path / "b.ll").read_text()
    (answer,) = project.json("ir link a.ll --export main --why table")["definitions"]
    assert (answer["cause"], [step["edge"] for step in answer["chain"]]) == ("entry", ["root", "reference"])


def test_users_write_their_own_passes(project, run):
    project.write(
        {
            "mine.py": """
            from dataclasses import dataclass

            @dataclass(frozen=True)
            class Align:
                name = "align"
                to: int = 16

                def apply(self, module, report):
                    for function in module.functions.values():
                        function.alignment = self.to
                        report(function.name, f"aligned to {self.to}")

            class Broken:
                def apply(self, module, report):
                    module.functions["absent"]
        """
        }
    )
    done = run("opt a.ll --passes 'upgrade,mine.py:Align<to=64>' --remarks -o -")
    assert (done.stdout.count("align 64"), done.stderr.splitlines()[0]) == (3, "align: main: aligned to 64")
    failure = run("opt a.ll --passes mine.py:Broken -o -", status=2).stderr
    assert "mine.py:15: the pass Broken failed: KeyError: 'absent'" in failure


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("attrs bad.ll --add cold", 2, "bad.ll:2:1: expected a definition or a declaration, found 'oops'"),
        ("link a.ll bad.bc", 2, "bad.bc: cannot read this bitcode"),
        ("link a.ll a.ll", 1, "@main is defined more than once"),
        ("opt absent.ll", 2, "absent.ll: cannot read: No such file"),
        ("opt a.ll --passes nope", 2, "unknown pass 'nope': choose from upgrade"),
        ("opt a.ll --passes 'global-dce<x>'", 2, "has no option 'x'; its options: exports, drop-annotated"),
        ("attrs a.ll --function nobody --add cold", 1, "no function matches 'nobody'"),
        ("attrs a.ll --remove noinline", 2, "cannot edit @main: optnone needs noinline"),
        ("attrs a.ll --on return --add nonnull", 2, "cannot edit @main: nonnull is not an attribute"),
        ("attrs a.ll --add 'memory(none)' --llvm-version 15", 2, "needs LLVM 16"),
        ("flags a.ll --set k '!{!77}'", 2, "expected a definition of !77"),
    ],
)
def test_a_failure_leaves_the_output_as_it_was(project, run, arguments, status, message):
    project.write({"bad.ll": "declare void @f()\noops\n", "bad.bc": b"BC\xc0\xde\x01", "out.ll": "precious"})
    assert message in run(f"{arguments} -o out.ll", status=status).stderr
    assert (project.path / "out.ll").read_text() == "precious"


def test_an_edit_needs_somewhere_to_go(run):
    assert "-o OUT" in run("used a.ll --add main", status=2).stderr


def test_an_alias_chooses_the_function_behind_it(project, run):
    project.write(
        {"z.ll": "@work = alias void (), ptr @z.work\ndefine private void @z.work() { ret void }\n"}
    )
    run("attrs z.ll --function work --enable-feature avx2,fma -o z.ll")
    assert run("attrs z.ll").stdout == 'z.work  function  "target-features"="+avx2,+fma"\n'


@pytest.mark.parametrize(
    "edit", ["function allocsize(0)", "param:0 returned", "param:0 sret(i64)", "param:0 immarg"]
)
def test_an_attribute_that_does_not_fit_the_signature_is_refused(run, edit):
    place, attribute = edit.split()
    done = run(f"attrs a.ll --function dsp::fft --on {place} --add '{attribute}' -o b.ll", status=2)
    assert attribute.partition("(")[0] in done.stderr


def test_a_feature_may_not_part_a_caller_from_a_callee_that_returns_a_wide_vector(project, run):
    source = (
        "typedef float V __attribute__((vector_size(32))); V f(void) { return (V){1}; } void g(void) { f(); }"
    )
    project.write({"v.c": source}).run("clang-22 -w -S -emit-llvm v.c")
    assert "wide vector" in run("attrs v.ll --function g --enable-feature avx2 -o b.ll", status=2).stderr
    run("attrs v.ll --enable-feature avx2 -o b.ll")


def test_an_immediate_in_assembly_keeps_its_name(project, run):
    project.write({"s.ll": 'module asm "movl $stack+64, %esp"\n@stack = global [64 x i8] zeroinitializer'})
    assert "@stack = global" in run("opt s.ll --passes internalize,global-dce -o -").stdout


def test_a_second_place_is_refused_rather_than_taken_for_both_edits(run):
    edit = "attrs a.ll --function dsp::fft --on return --add noundef --on param:0 --add nonnull -o b.ll"
    assert "--on takes one value" in run(edit, status=2).stderr
