import re
from pathlib import Path

import pytest

from keepmark import ir
from keepmark.ir.arc.intrinsics import INTRINSICS

DATA = Path(__file__).parent / "data"
OPAQUE = "call void @opaque()"
ASSIGN = (
    "$retain(%x) | {} | %old = load ptr, ptr @g | {} | store ptr %x, ptr @g | {} | $release(%old) | ret void"
)
NOTHING = "add i8 0, 0"
FLAG = """!llvm.module.flags = !{!1}
!1 = !{i32 1, !"clang.arc.retainAutoreleasedReturnValueMarker", !"mov\\09r7, r7"}"""

CASES = {
    "storeStrong": (ASSIGN.format(NOTHING, "store ptr null, ptr @h", NOTHING), "storeStrong"),
    "a release before the retain would": (
        ASSIGN.format("$release(%y)", NOTHING, NOTHING),
        "retain release release",
    ),
    "the variable may change": (ASSIGN.format(NOTHING, "store ptr null, ptr %y", NOTHING), "retain release"),
    "the old value is used": (ASSIGN.format(NOTHING, NOTHING, "load i8, ptr %old"), "retain release"),
    "volatile": (
        ASSIGN.format(NOTHING, NOTHING, NOTHING).replace("store", "store volatile"),
        "retain release",
    ),
    "retainAutorelease": ("$retain(%x) | load i8, ptr %x | $autorelease(%x) | ret void", "retainAutorelease"),
    "the pool's order": (f"$retain(%x) | {OPAQUE} | $autorelease(%x) | ret void", "retain autorelease"),
    "another pool": (
        "$retain(%x) | $autoreleasePoolPop(%y) | $autorelease(%x) | ret void",
        "retain autoreleasePoolPop autorelease",
    ),
    "a return": ("$retain(%x) | $autoreleaseReturnValue(%x) | ret void", "retainAutoreleaseReturnValue"),
    "a return after releases": (
        "$retain(%x) | $release(%y) | $autoreleaseReturnValue(%x) | ret void",
        "retain release autoreleaseReturnValue",
    ),
    "a return after a call": (
        f"$retain(%x) | {OPAQUE} | $autoreleaseReturnValue(%x) | ret void",
        "retain autoreleaseReturnValue",
    ),
    "only on one path": (
        "$retain(%x) | br i1 %c, label %a, label %b | a: | $autorelease(%x) | br label %b | b: | ret void",
        "retain a:autorelease",
    ),
    "a weak variable that starts as null": (
        "$initWeak(%y, null) | $storeWeak(%y, null) | ret void",
        "storeWeak",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_fusing(arc, case):
    assert arc.left(CASES[case][0], "arc-contract") == CASES[case][1]


def test_a_dropped_use_still_holds_if_arc_runs_again(arc):
    body = f"$retain(%x) | {OPAQUE} | $clang.arc.use(%x) | $release~(%x) | ret void"
    assert arc.left(body, "arc-contract,arc") == "retain release"


@pytest.mark.parametrize("passes", ["arc-contract", "arc-contract,arc-contract,arc-lower", "arc-lower"])
def test_one_marker_follows_each_claimed_call_and_invoke(arc, passes):
    body = """%a = call ptr @make() | $retainAutoreleasedReturnValue(%a) | $retainAutoreleasedReturnValue(%x)
    %b = invoke ptr @make() to label %n unwind label %u
    n: | $unsafeClaimAutoreleasedReturnValue(%b) | ret void
    u: | %pad = cleanuppad within none [] | %d = call ptr @make() [ "funclet"(token %pad) ]
    call ptr @llvm.objc.retainAutoreleasedReturnValue(ptr %d) [ "funclet"(token %pad) ]
    cleanupret from %pad unwind to caller"""
    module = arc.module(body, FLAG, header="personality ptr @__CxxFrameHandler3")
    arc.run(module, passes)
    marked = re.findall(r'asm sideeffect "mov\\09r7, r7", ""\(\)(.*)\n.*\(ptr (%\w)\)', module.text())
    assert marked == [("", "%a"), ("", "%b"), (' [ "funclet"(token %pad) ]', "%d")]


@pytest.mark.parametrize("release", [14, 22])
@pytest.mark.parametrize(
    ("target", "marker"), [("armv7-apple-ios9", "r7, r7"), ("arm64-apple-ios14", "x29, x29")]
)
def test_the_marker_is_in_the_assembly_of_linked_modules(project, release, target, marker):
    source = "id make(); void use(id); void NAME() { use(make()); @try { use(make()); } @catch (id) {} }"
    options = f"-target {target} -O2 -fobjc-arc -S -emit-llvm -mllvm -enable-objc-arc-opts=false"
    for name in "ab":
        project.write({f"{name}.m": source}).run(f"clang-{release} {options} -DNAME={name} {name}.m")
    project.run(f"{'keepmark ir link' if release == 22 else 'llvm-link-14 -S'} a.ll b.ll -o ab.ll")
    project.run("keepmark ir opt ab.ll --passes arc,arc-contract,arc-lower -o out.ll")
    assembly = project.run(f"llc-{release} out.ll -o -").stdout
    assert (
        len(re.findall(rf"\tmov\t{marker}.*\n(?:\t[@;].*\n)*\tblx?\t_objc_retainAutoreleasedR", assembly))
        == 4
    )


def test_a_legacy_marker_is_upgraded_first(project):
    project.run(f"keepmark ir opt {DATA}/legacy/a.ll --passes arc-contract,arc-lower -o out.ll")
    assert "mov\tx29, x29" in project.run("llc-22 out.ll -o -").stdout


def calls_of(text):
    return re.findall(r"^ +(?:%\d+ = )?(.*call .*@objc_.*)", text, re.MULTILINE)


def test_lowering_agrees_with_llvm(project):
    """LLVM's printer adds the `returned` that its table has."""
    text = project.run(f"opt-22 -S {DATA}/intrinsics.ll").stdout
    assert set(re.findall(r"declare .*@llvm\.objc\.([\w.]+)", text)) == set(INTRINSICS)
    assert len(INTRINSICS) == 32
    ours = project.run("keepmark ir opt - --passes arc-lower -o -", stdin=text).stdout
    theirs = project.run("opt-22 -S -passes=pre-isel-intrinsic-lowering", stdin=text).stdout
    assert calls_of(ours) == calls_of(theirs) and len(calls_of(ours)) == 26
    assert "llvm.objc" not in ours
    for name, function in ir.Module(ours).functions.items():
        assert dict(function.attributes) == dict(ir.Module(theirs).functions[name].attributes)


def test_every_entry_point_is_a_direct_call_on_x86_64_darwin(project):
    text = (DATA / "intrinsics.ll").read_text().replace("arm64-apple-ios17.0.0", "x86_64-apple-macosx14")
    lowered = project.run("keepmark ir opt - --passes arc-lower -o -", stdin=text).stdout
    assert "returned" not in lowered
    called = re.findall(r"(?:callq|jmp)\t_(\w+)", project.run("llc-22", stdin=lowered).stdout)
    assert sorted(called) == sorted(each.runtime_name for each in INTRINSICS.values() if each.runtime_name)


def test_lowering_keeps_notail_and_rewrites_bundles(arc):
    body = "notail $retain(%x) | tail $autorelease(%y) | %v = tail call ptr @make() CLAIM | ret void"
    module = arc.module(body)
    arc.run(module, "arc-contract,arc-lower")
    assert [str(call) for call in module.functions["f"].body.calls()] == [
        "notail call ptr @objc_retain(ptr %x)",
        "notail call ptr @objc_autorelease(ptr %y)",
        'call void asm sideeffect "", "X"(ptr @make) nounwind',
        "%v = notail call ptr @make() noinline "
        '[ "clang.arc.attachedcall"(ptr @objc_retainAutoreleasedReturnValue) ]',
    ]


def test_lowering_casts_a_runtime_function_that_has_another_type(project):
    text = """declare void @objc_release(i32*)
    declare void @llvm.objc.release(i8*)
    define void @f(i8* %x) { call void @llvm.objc.release(i8* %x) ret void }"""
    lowered = project.run("keepmark ir opt - --passes arc-lower -o -", stdin=text).stdout
    assert "objc_release" in project.run("llc-14", stdin=lowered).stdout


@pytest.mark.parametrize(
    ("triple", "is_returned"), [("arm64-apple-macosx", True), ("x86_64-linux-gnu", False)]
)
def test_gnusteps_retain_may_return_a_copy(parse, triple, is_returned):
    module = parse(f"""
        target triple = "{triple}"
        declare ptr @llvm.objc.retain(ptr returned)
        define ptr @f(ptr %block) {{
          %kept = call ptr @llvm.objc.retain(ptr %block)
          ret ptr %kept
        }}
    """)
    ir.run_passes(module, ir.parse_passes("arc-lower"))
    assert ("returned" in module.text()) == is_returned


@pytest.mark.parametrize(("triple", "is_moved"), [("arm64-apple-macosx", True), ("x86_64-linux-gnu", False)])
def test_a_retain_that_may_copy_stays_with_its_result(parse, triple, is_moved):
    module = parse(f"""
        target triple = "{triple}"
        declare ptr @llvm.objc.retain(ptr)
        declare void @llvm.objc.release(ptr)
        declare void @use(ptr)
        define void @f(ptr %block, i1 %skip) {{
          %kept = call ptr @llvm.objc.retain(ptr %block)
          br i1 %skip, label %end, label %run
        run:
          call void @use(ptr %kept)
          br label %end
        end:
          call void @llvm.objc.release(ptr %kept)
          ret void
        }}
    """)
    ir.run_passes(module, ir.parse_passes("arc"))
    assert ("release(ptr %kept)" not in module.text()) == is_moved
