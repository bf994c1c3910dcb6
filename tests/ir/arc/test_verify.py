"""The verifier must refuse edits that are wrong, or its silence means nothing."""

import pytest

from keepmark.ir.arc.intrinsics import intrinsic_of
from keepmark.ir.arc.verify import Verifier

HAZARD = "call void @opaque() | call void @use(ptr %x)"


@pytest.mark.parametrize(
    ("body", "removed", "fault"),
    [
        ("$retain(%x) | $release(%x) | ret void", [0], "count changed by -1"),
        (
            "$retain(%x) | br i1 %c, label %a, label %b | a: | $release(%x) | ret void | b: | ret void",
            [0, 1],
            "-1",
        ),
        ("br label %l | l: | $release(%x) | br i1 %c, label %l, label %l", [0], "count changed by +"),
        (f"$retain(%x) | {HAZARD} | $release~(%x) | ret void", [0, 1], "may die at `call void @opaque"),
        (
            "$retain(%x) | $release(%y) | load i8, ptr %x | $release~(%x) | ret void",
            [0, 2],
            "may die at `call void @llvm.objc.release(ptr %y",
        ),
        ("$retain(%x) | call void @use(ptr %x) | $release~(%x) | ret void", [0, 1], "may die at"),
        (
            f"$retain(%x) | $retain(%x) | store ptr %x, ptr @g | {HAZARD} | call ptr @same(ptr %x) | "
            "$release~(%x) | $release~(%x) | ret void",
            [1, 2],
            "may die at `call void @opaque",
        ),
        (
            "$retain(%x) | $retain(%x) | call void @use(ptr %x) | call void @other(ptr %x) | "
            "$release~(%x) | $release~(%x) | ret void",
            [1, 2],
            "may die at",
        ),
        (
            f"$retain(%x) | br label %l | l: | $retain(%x) | {HAZARD} | $release~(%x) | br label %l",
            [1, 2],
            "may die at",
        ),
        (
            "call ptr @same(ptr %x) | $retain(%x) | $autoreleaseReturnValue(%x) | ret void",
            [0, 1],
            "no longer in the pool",
        ),
        (
            "%v = call ptr @make() | $retainAutoreleasedReturnValue(%v) | $autoreleaseReturnValue(%v) | "
            "ret void",
            [0, 1],
            "no longer in the pool",
        ),
        ("$retain(%x) | $autorelease(%x) | ret void", [0, 1], "no longer put in the pool"),
        ("$loadWeak(@g) | ret void", [0], "no longer in the pool"),
        (
            "%p = $autoreleasePoolPush() | $release(%x) | $autoreleasePoolPop(%p) | ret void",
            [0, 2],
            "may use it",
        ),
        (
            "br label %h | h: | $retain(%x) | br label %l | l: | %p = phi ptr [ %x, %h ], [ %y, %l ] | "
            "br i1 %c, label %l, label %e | e: | $release(%p) | ret void",
            [0, 1],
            "count changed",
        ),
        (
            "$loadWeakRetained(@g) | call void @opaque() | $loadWeakRetained(@g) | ret void",
            [1],
            "count changed by -1",
        ),
        (
            f"$retain(%x) | $retain(%x) | {HAZARD} | $release~(%x) | $release~(%x) | ret void",
            [1, 2],
            "may die",
        ),
        (
            "$retain(%x) | $retain(%x) | call void @use(ptr %x) | $release~(%x) | $release~(%x) | ret void",
            [1, 2],
            None,
        ),
    ],
)
def test_removing_calls(arc, body, removed, fault):
    module = arc.module(body)
    verifier = Verifier(module)
    code = module.functions["f"].body
    calls = [call for call in code.calls() if intrinsic_of(call)]
    code.remove(calls[index] for index in reversed(removed))
    faults = "; ".join(map(str, verifier.faults()))
    assert fault in faults if fault else not faults


def test_other_changes_are_faults(arc):
    module = arc.module(f"$retain(%x) | {HAZARD} | ret void")
    verifier = Verifier(module)
    code = module.functions["f"].body
    _, opaque, use = code.calls()
    code.remove([opaque])
    use.arguments[0].value = code.parameters[1]
    assert [fault.message.split("` ")[1] for fault in verifier.faults()] == [
        "is no intrinsic, and was added or removed",
        "has other operands than before",
    ]
