"""`upgrade`, `ext-to-range`, `internalize` and `global-dce`."""

import pytest

from keepmark import ir
from keepmark.ir.marker import MARKER
from keepmark.ir.passes.global_dce import Liveness

LEGACY_ARC = f"""
    %Obj = type opaque
    declare i8* @objc_retain(i8*)
    declare void @objc_release(i8*)
    declare i32 @objc_autorelease(i32)
    @taken = global void (i8*)* @objc_release
    define %Obj* @f(i8* %x, %Obj* %o) {{
      %1 = tail call i8* @objc_retain(i8* %x)
      %2 = call %Obj* bitcast (i8* (i8*)* @objc_retain to %Obj* (%Obj*)*)(%Obj* %o)
      call void @objc_release(i8* %1), !clang.imprecise_release !{{}}
      %3 = call i32 @objc_autorelease(i32 1)
      ret %Obj* %2
    }}
    !{MARKER} = !{{!0, !1}}
    !0 = !{{!"mov\\09fp, fp\\09\\09# marker"}}
    !1 = !{{!"mov\\09fp, fp\\09\\09// another comment"}}
"""


def run(module, passes):
    ir.run_passes(module, ir.parse_passes(passes))
    return module


def upgraded(module):
    once = run(module, "upgrade").text()
    assert run(ir.parse(once), "upgrade").text() == once
    return module


def test_the_arc_marker_becomes_a_flag_and_calls_intrinsics(parse, through_llvm):
    read = through_llvm(upgraded(parse(LEGACY_ARC)), 14)
    assert MARKER not in read.named_metadata
    assert (read.flags[MARKER].behaviour, read.flags[MARKER].value) == (1, "mov\tfp, fp\t\t; marker")
    calls = read.functions["f"].body.calls()
    names = ["llvm.objc.retain", "llvm.objc.retain", "llvm.objc.release", "objc_autorelease"]
    assert [call.callee_name for call in calls] == names
    assert (calls[0].tail, list(calls[2].metadata)) == ("tail", ["clang.imprecise_release"])
    assert ("objc_retain" in read.functions, "objc_release" in read.functions) == (False, True)


def test_without_the_marker_runtime_calls_stay(parse):
    module = parse(LEGACY_ARC.replace(MARKER, "other"))
    assert upgraded(module.copy()).text() == module.text()


def test_markers_with_different_instructions_are_refused(parse):
    with pytest.raises(ir.IRError, match="ARC markers differ: 'mov fp, fp' and 'mov r7, r7'"):
        run(parse(LEGACY_ARC.replace("fp, fp\\09\\09//", "r7, r7\\09\\09@")), "upgrade")


def test_retain_metadata_becomes_llvm_used(parse, through_llvm):
    text = """
        @0 = internal global i8 0, !retain !0
        define internal void @f() !retain !{} { ret void }
        !0 = !{}
    """
    module = upgraded(parse(text))
    assert "!" not in module.text()
    assert through_llvm(module, 14, "globaldce").used == {"retained", "f"}


@pytest.mark.parametrize(
    ("parameter", "expected"),
    [
        ('i32 "zexted"="i16"', "i32 0, 65536"),
        ('i64 "sexted"="i8"', "i64 -128, 128"),
        ('i9 "zexted"="i8"', "i9 0, -256"),
        ('i32 range(i32 -5, 10) "zexted"="i16"', "i32 0, 10"),
        ('i32 "zexted"="i8" "sexted"="i8"', "i32 0, 128"),
        ('i16 "zexted"="i16"', None),
        ('ptr "zexted"="i16"', None),
    ],
)
def test_ext_to_range(parse, through_llvm, parameter, expected):
    module = run(parse(f"declare void @f({parameter})\n"), "ext-to-range")
    assert through_llvm(module).functions["f"].parameters[0].attributes.get("range") == expected


def test_ext_to_range_needs_llvm_19(parse):
    with pytest.raises(ir.IRError, match="needs LLVM 19"):
        run(parse('declare void @f(i8*, i32 "zexted"="i8")\n'), "ext-to-range")


PROGRAM = """
    $pair = comdat any
    $dead_pair = comdat any
    @used = global i8 0
    @compiler_used = global i8 0
    @data = global i8 0, comdat($pair)
    @dead_data = global ptr @dead_pair, comdat($dead_pair)
    @side = global i8 0, !associated !0
    @dead_side = global i8 0, !associated !1
    @alias = alias i8, ptr @init
    @llvm.used = appending global [1 x ptr] [ptr @used]
    @llvm.compiler.used = appending global [1 x ptr] [ptr @compiler_used]
    @llvm.global_ctors = appending global [1 x { i32, ptr, ptr }]
      [{ i32, ptr, ptr } { i32 1, ptr @init, ptr null }]
    declare void @dead_import()
    define void @main() {
      call void @pair()
      ret void
    }
    define linkonce_odr void @pair() comdat { ret void }
    define void @api_one() { ret void }
    define void @init() { call void @after_init() ret void }
    define void @after_init() { ret void }
    define void @noted() { ret void }
    define weak void @dead_pair() #0 comdat {
      call void @dead_import()
      ret void
    }
    attributes #0 = { cold }
    !0 = !{ptr @pair}
    !1 = !{ptr @dead_pair}
"""


@pytest.fixture
def program(parse):
    module = parse(PROGRAM)
    module.annotations.add("noted", "note")
    return run(module, "internalize<exports=main;exports=api_*>")


def test_what_nothing_reaches_goes(program, through_llvm):
    before = set(program.globals)
    read = through_llvm(run(program, "global-dce"))
    assert before - set(read.globals) == {"alias", "dead_data", "dead_side", "dead_import", "dead_pair"}
    visible = {name for name, value in read.globals.items() if value.linkage == "external"}
    assert visible == {"main", "api_one", "used", "compiler_used"}
    assert ("dead" in program.text(), dict(program.attribute_groups), list(program.metadata)) == (
        False,
        {},
        [0],
    )


def test_an_annotation_can_go_with_its_value(program, through_llvm):
    program.annotations.add("main", "stays")
    read = through_llvm(run(program, "global-dce<drop-annotated>"))
    assert [each.text for each in read.annotations] == ["stays"]
    assert "note" not in program.text()


def test_an_exported_member_keeps_its_whole_comdat_visible(parse):
    module = run(parse(PROGRAM), "internalize<exports=data>")
    assert (module.functions["pair"].linkage, module.comdats["pair"]) == ("linkonce_odr", "any")
    assert (module.functions["main"].linkage, module.comdats["dead_pair"]) == ("internal", "nodeduplicate")


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("data", ["main  (the entry point)", "refers to pair", "is in one group with data"]),
        ("side", ["main  (the entry point)", "refers to pair", "is associated with side"]),
        ("after_init", ["init  (a constructor or destructor)", "refers to after_init"]),
        ("compiler_used", ["compiler_used  (marked to be retained)"]),
        ("api_one", ["api_one  (exported)"]),
        ("noted", ["llvm.global.annotations  (not subject to garbage collection)", "annotates noted"]),
        ("dead_side", None),
    ],
)
def test_the_chain_that_kept_a_global(program, name, lines):
    chain = Liveness(program).chain(name)
    assert (chain and chain.lines()) == lines


def test_a_programs_own_memcpy_outlives_dead_code_removal(project):
    """Nothing refers to it until the back end lowers a copy."""
    source = """
        void *memcpy(void *to, const void *from, unsigned long n) { return to; }
        struct big { char bytes[4000]; } a, b;
        void _start(void) { a = b; }
    """
    project.write({"a.c": source})
    project.run("clang-22 --target=x86_64-linux-gnu -ffreestanding -S -emit-llvm a.c")
    project.run("keepmark ir opt a.ll --export _start -o a.ll")
    project.run("clang-22 --target=x86_64-linux-gnu -fuse-ld=lld -nostdlib -static a.ll")
    assert "memcpy" in project.run("llvm-nm-22 --defined-only a.out").stdout
