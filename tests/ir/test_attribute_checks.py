"""Whatever keyword `ir attrs` accepts, LLVM's verifier accepts."""

from itertools import combinations

import pytest

from keepmark.cli.main import build_parser
from keepmark.errors import KeepmarkError
from keepmark.ir.syntax.keywords import ATTRIBUTES

MODULE = """
declare i32 @g(i32)
define void @sink(ptr %p, ptr %q) {
  ret void
}
define i32 @f(i32 %n, ptr %p, float %x) {
  %r = call i32 @g(i32 %n)
  ret i32 %r
}
"""
VALUES = {
    **dict.fromkeys(("align", "alignstack", "dereferenceable", "dereferenceable_or_null"), "8"),
    **dict.fromkeys(("byref", "byval", "elementtype", "inalloca", "preallocated", "sret"), "i32"),
    "allockind": '"free"',
    "allocsize": "0",
    "captures": "none",
    "initializes": "(0, 4)",
    "memory": "read",
    "nofpclass": "nan",
    "range": "i64 0, 5",
    "vscale_range": "1,2",
}


@pytest.fixture
def accepts(project, monkeypatch):
    monkeypatch.chdir(project.write({"a.ll": MODULE}).path)

    def edit(function, place, *names):
        spelled = (f"{each}={VALUES[each]}" if each in VALUES else each for each in names)
        words = f"ir attrs a.ll --llvm-version 22 --function {function} --on {place} -o b.ll".split()
        arguments = build_parser(["ir"]).parse_args([*words, *(f"--add={each}" for each in spelled)])
        try:
            arguments.run(arguments)
        except KeepmarkError:
            return False
        if (done := project.run("llvm-as-22 b.ll", status=None)).returncode:
            edit.faults.append(f"{names}: {done.stderr[:120]}")
        return True

    edit.faults = []
    return edit


@pytest.mark.slow
@pytest.mark.parametrize("place", ["function", "return", "param:0", "param:1", "param:2", "calls"])
def test_each_keyword_in_each_place(accepts, place):
    assert [name for name in ATTRIBUTES if accepts("f", place, name)]
    assert "".join(accepts.faults) == ""


@pytest.mark.slow
def test_each_pair_on_a_pointer(accepts):
    names = [name for name in ATTRIBUTES if accepts("sink", "param:1", name)]
    assert [pair for pair in combinations(names, 2) if accepts("sink", "param:1", *pair)]
    assert accepts.faults == []


def test_bad_values_are_refused(accepts):
    names = (
        "allockind",
        "allocsize",
        "memory",
        "uwtable",
        "vscale_range",
        "frame-pointer",
        "warn-stack-size",
    )
    assert not [name for name in names if accepts("f", "function", f"{name}=readonly")]
    good = ("memory=read, argmem: readwrite", "uwtable=sync", "frame-pointer=all", "warn-stack-size=9")
    assert all(accepts("f", "function", each) for each in good) and not accepts.faults


@pytest.mark.parametrize(
    ("target", "options", "status"),
    [
        ("x86_64-linux-gnu", "--add cpu=pentium4", 2),
        ("i686-linux-gnu", "--add cpu=pentium4", 0),
        ("armv7a-none-eabi", "--add cpu=cortex-m4", 2),
        ("armv7a-none-eabi", "--add cpu=cortex-m4 --add thumb", 0),
    ],
)
def test_a_processor_must_run_the_functions_kind_of_code(project, target, options, status):
    project.write({"a.c": "int f(int x) { return x; }"}).run(f"clang-22 --target={target} -S -emit-llvm a.c")
    project.run(f"keepmark ir attrs a.ll {options} -o b.ll", status)
    project.run("llc-22 b.ll", status=1 if status else 0)


def test_an_infinite_annotation_argument_is_valid_json(project):
    project.write({"a.c": '__attribute__((annotate("top", __builtin_inf()))) double x;'})
    project.run("clang-22 -S -emit-llvm a.c")
    (found,) = project.json("ir annotations a.ll")["annotations"]
    assert found["arguments"] == [{"ir": "double 0x7FF0000000000000"}]
