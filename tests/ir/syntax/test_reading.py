"""Text in, the same text out; and what bad input gets."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keepmark import ir
from keepmark.ir.syntax import usual
from keepmark.ir.syntax.cursor import Cursor
from keepmark.ir.syntax.headers import read_variable
from keepmark.ir.syntax.lexer import MAX_NESTING

BY_HAND = r"""; a comment with a { brace and a " quote
source_filename="x;y"   target triple = "x86_64-unknown-linux-gnu"
%"a b" = type
  { i32, ; first
    ptr }
$c=comdat any
@0 = private constant [3 x i8] c"}\0A;" @"7" = global i32 1,
   section "s", ; why
   align 4
@al = alias i32, ptr @"7"
declare !note !0 void @d(i32, ...)
    nounwind
define
internal { i32, i32 } @"\66"(%"a b" %s,   ; the struct
   i32 signext %n)  noinline "k" = "v" comdat($c) prefix { i8 } { i8 1 }
{ ; }
  call void asm "
}", ""() #0
  ret { i32, i32 } zeroinitializer } define void @one() { ret void }
attributes #0 = { nounwind
}
!list = !{ !0 }
!0 = !{!"}", ; )
  ! 1}
!1 = distinct !{} ; no newline at the end"""

SOURCE = """
#include <stdarg.h>
struct S { long a[4]; virtual int f(); };
int S::f() { try { throw 1; } catch (int x) { return x; } }
template <int N> inline int count() { static int n; return n++ + count<N - 1>(); }
template <> inline int count<0>() { return 0; }
S pass(S s, const char *t = "}\\n", ...) { count<120>(); return s; }
"""


def parse_everything(module):
    for function in module.functions.values():
        assert not function.is_definition or function.body.blocks
    for number in module.metadata:
        module.metadata.node(f"!{number}")


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_hand_written_text_comes_back_byte_for_byte(newline, through_llvm):
    text = BY_HAND.replace("\n", newline)
    module = ir.parse(text)
    parse_everything(module)
    assert module.text() == text
    assert list(module.globals) == ["0", '"7"', "al", "d", "f", "one"]
    assert module.functions["f"].attributes == {"noinline": True, "k": "v"}
    assert module.functions["d"].attributes == {"nounwind": True}
    assert (module.functions["f"].comdat, module.variables['"7"'].section) == ("c", "s")

    module.functions["one"].attributes["x"] = "y"
    module.variables['"7"'].alignment = None
    module.used.add("f")
    module.flags.set("new", 1)
    assert "; why" in module.text()
    assert module.text().count("\n") == module.text().count(newline)
    read = through_llvm(module)
    assert (read.functions["one"].attributes["x"], list(read.used), read.flags["new"].value) == (
        "y",
        ["f"],
        1,
    )


@pytest.mark.parametrize(("version", "newline"), [(14, "\n"), (22, "\n"), (22, "\r\n")])
def test_compiler_output_changes_only_where_it_is_edited(project, version, newline, through_llvm):
    project.write({"a.cpp": SOURCE}).run(f"clang++-{version} -g -S -emit-llvm a.cpp")
    text = (project.path / "a.ll").read_text().replace("\n", newline)
    module = ir.parse(text)
    assert module.llvm_version == version
    assert module.text() == text
    module.functions["_Z5countILi7EEiv"].section = "hot"
    module.flags.set("wchar_size", 2)
    assert len(set(module.text().splitlines()) ^ set(text.splitlines())) == 4
    module.functions["_Z5countILi7EEiv"].section = None
    module.flags.set("wchar_size", 4)
    parse_everything(module)
    assert len(module.comdats) > 240
    assert module.text() == text

    module.functions["_Z5countILi7EEiv"].comdat = "other"
    assert "_Z5countILi7EEiv" not in through_llvm(module, version).comdats


def test_bytes_that_are_not_utf8_survive(tmp_path):
    data = b'; caf\xe9\n@s = constant [2 x i8] c"\xff\xfe"\n'
    (tmp_path / "a.ll").write_bytes(data)
    ir.load(tmp_path / "a.ll").save(tmp_path / "b.ll")
    assert (tmp_path / "b.ll").read_bytes() == data
    assert ir.parse(ir.parse(data).bitcode()).variables["s"].initializer == r'c"\FF\FE"'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "declare void @f()\nnonsense here\n",
            "2:1: expected a definition or a declaration, found 'nonsense'",
        ),
        ("define void @f(i32 %a i32 %b) {\n ret void\n}\n", "1:23: expected ',' or ')', found 'i32'"),
        ("define void @f(ptr ptr) {\n ret void\n}\n", "1:20: expected ',' or ')', found 'ptr'"),
        ("define @f() {\n ret void\n}\n", "1:8: expected a type, found '@f'"),
        ("define void @f() {\n ret void\n", "3:1: expected '}' to close the body of @f, found the end"),
        ("define void @f() {\n ret void\ndefine void @g() {\n ret void\n}\n", "3:1: expected '}' to close"),
        ('@s = constant [1 x i8] c"a\n', "1:25: expected '\"' to close this string"),
        ("@a = global [1 x i8] [i8 1\n@b = global i8 0\n", "2:4: expected ']', found '='"),
        ("@a = global i32\n@b = global i8 0\n", "2:4: expected a definition or a declaration, found '='"),
        ("@a = globl i32 0\n", "1:6: expected 'global' or 'constant' or 'alias' or 'ifunc'"),
        ("@a = global i32 0, align x\n", "1:26: expected a whole number"),
        ("declare void @f()\ndeclare void @f()\n", "2:1: expected a new name: @f is already defined"),
        ("attributes #0 = { nounwind\n!0 = !{}\n", "2:1: expected an attribute or '}'"),
        ('!0 = !DIFile(filename: "a"\n', "2:1: expected ')', found the end"),
        ("!0 = i32 1\n", "1:6: expected a metadata node"),
        ("\x7fELF\x02", "1:1: expected a definition or a declaration"),
    ],
)
def test_bad_text_is_located(text, message):
    with pytest.raises(ir.ParseError) as error:
        ir.parse(text, "t.ll")
    assert str(error.value).startswith(f"t.ll:{message}")


def test_errors_in_what_is_parsed_late_point_into_the_file(parse):
    module = parse("\n; one\ndefine void @f() {\n  frob\n}\n!llvm.module.flags = !{!9}\n")
    with pytest.raises(ir.ParseError, match=r"^t\.ll:3:3: expected"):
        _ = module.functions["f"].body
    with pytest.raises(ir.ParseError, match=r"^t\.ll:5:24: expected a definition of !9"):
        module.flags.all()


@pytest.mark.parametrize(
    "template",
    ["@g = external global {}i8{}", "%T = type {}i8{}", "declare void @f({}i8{})", "!0 = !{}!{{}}{}"],
)
def test_deep_nesting_meets_the_limit(template):
    opener = "{!" if template[0] == "!" else "{"
    template = template.replace("!{{}}", "{{}}")
    ir.parse(template.format(opener * 150, "}" * 150))
    with pytest.raises(ir.ParseError, match=f"deeper than the limit of {MAX_NESTING}"):
        ir.parse(template.format(opener * 50_000, "}" * 50_000))


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(st.integers(0, len(BY_HAND)), st.integers(0, 12), st.text('{}()[]<>"@%!#$;=,0a \n', max_size=3))
def test_damaged_text_is_refused_or_kept_whole(start, length, insertion):
    text = BY_HAND[:start] + insertion + BY_HAND[start + length :]
    try:
        module = ir.parse(text)
        assert module.text() == text
        parse_everything(module)
        for value in module.functions.values():
            value.attributes["a"] = "b"
            module.annotations.add(value, "note")
        assert '"a"="b"' in module.text()
    except ir.IRError as error:
        assert str(error).startswith("<text>")


def test_bitcode_is_read_written_and_verified(project):
    project.write({"a.c": "int f(int *p) { return *p; }"}).run("clang-14 -c -emit-llvm a.c")
    module = ir.load(project.path / "a.bc")
    module.functions["f"].attributes["memory"] = "read"
    module.save(project.path / "b.bc")
    assert "memory(read)" in project.run("llvm-dis-22 b.bc -o -").stdout

    with pytest.raises(ir.IRError, match="does not dominate"):
        ir.parse("define void @f() {\n%a = add i8 %b, 1\n%b = add i8 1, 1\nret void\n}").verify()
    module = ir.parse("define i8 @f() {\n  ret i32 0\n}\n", "t.ll")
    module.used.add("f")
    with pytest.raises(ir.ParseError, match=r"^t\.ll:2:7: value doesn't match"):
        module.verify()


def test_damaged_bitcode_gets_a_message():
    data = ir.parse("define void @f() { ret void }").bitcode()
    for damaged in (data[:4], data[: len(data) // 2], data[:40] + b"\xff" * 400 + data[440:]):
        with pytest.raises(
            ir.IRError, match=r"x\.bc: cannot read this bitcode; it is damaged, or from a newer"
        ):
            ir.parse(damaged, "x.bc")


def test_a_usual_variable_is_split_as_by_the_full_grammar():
    for text in [
        '@.s = private unnamed_addr constant [4 x i8] c"a, b", section "x, y", comdat, align 1, !dbg !3',
        '@"a = b" = linkonce_odr dso_local hidden local_unnamed_addr global %"c d"** null, comdat',
        "@0 = internal global [2 x %t] zeroinitializer, align 16",
        "@global = global double 0x3FF0000000000000",
        "@n = weak_odr constant i64 -1",
    ]:
        assert usual.VARIABLE.match(text + "\n@")
        assert usual.variable_clauses(text) == read_variable(Cursor(text))
