"""What a function needs before code is made of it, whether or not anything is fused."""

from itertools import pairwise

from keepmark.ir.arc.draft import Draft, placed_like
from keepmark.ir.arc.environment import ADDRESS_USE, EMPTY_USE, Environment
from keepmark.ir.arc.identity import Identity
from keepmark.ir.arc.intrinsics import ATTACHED_CALL, IMPRECISE, PREFIX, Kind, intrinsic_of, kind_of
from keepmark.ir.arc.neighbours import Neighbours
from keepmark.ir.arc.remarks import Remarks
from keepmark.ir.body import Call, Instruction, build
from keepmark.ir.core.function import Function

_NOTES = (Kind.USE, Kind.NOTE)


def prepare_for_code(function: Function, environment: Environment, remarks: Remarks) -> None:
    """Doing this twice changes nothing more. LLVM may still optimise the result, as it does under LTO."""
    _drop_notes(function)
    claims = [call for call in function.body.calls() if call.bundles and call.bundle(ATTACHED_CALL)]
    for call in claims:
        _protect_claim(call, environment)
    if claims:
        _pin_callees(function, claims, environment)
    if environment.marker:
        _insert_markers(Draft(function, is_limited=False), environment, remarks)
        remarks.send()


def _drop_notes(function: Function) -> None:
    """Remove the intrinsics that only speak to an optimiser, keeping what they said."""
    kinds = {call: kind_of(call) for call in function.body.calls()}
    if Kind.USE in kinds.values():
        for call, kind in kinds.items():
            if kind is Kind.RELEASE:
                call.metadata.pop(IMPRECISE, None)
    function.body.splice({call: _stand_ins(call) for call, kind in kinds.items() if kind in _NOTES})


def _stand_ins(note: Call) -> list[Instruction]:
    """Without `clang.arc.noop.use`, LLVM may make a callee return void while a bundle claims its result."""
    if note.callee_name != PREFIX + "clang.arc.noop.use":
        return []
    return [
        placed_like(build(f"call void {EMPTY_USE}({each.type} %result) nounwind", result=each.value), note)
        for each in note.arguments
    ]


def _protect_claim(call: Call, environment: Environment) -> None:
    """The claim runs after the call returns, so the call must stay a call.

    LLVM's inliner knows only the intrinsics (`inlineRetainOrClaimRVCalls` in InlineFunction.cpp). It drops a
    bundle that names the runtime's function, and it cannot cancel a callee's fused or lowered autorelease.
    """
    if call.opcode == "call":
        call.tail = "notail"
    attributes = environment.call_attributes(call)
    if "alwaysinline" in attributes:
        call.function_attributes = f"{attributes.without('alwaysinline')} noinline"
    elif "noinline" not in attributes:
        call.function_attributes += " noinline"


def _pin_callees(function: Function, claims: list[Call], environment: Environment) -> None:
    """Take each callee's address, so that LTO leaves its type alone.

    Where a callee returns its argument, LLVM gives the result's users that argument. It then makes the callee
    return void although the bundle still claims the result, and the link aborts.
    """
    pairs = pairwise(function.body.calls())
    pinned = {call for before, call in pairs if before.callee.value == ADDRESS_USE}
    edits: dict[Instruction, list[Instruction]] = {}
    for call in claims:
        callee = environment.function(call.callee.value)
        if callee and call not in pinned and not callee.name.startswith("objc_msgSend"):
            pin = build(f"call void {ADDRESS_USE}({callee.pointer_type} {callee.ref}) nounwind")
            edits[call] = [placed_like(pin, call), call]
    function.body.splice(edits)


def _insert_markers(draft: Draft, environment: Environment, remarks: Remarks) -> None:
    neighbours = Neighbours(Identity(draft, environment))
    for block in draft.graph.order:
        is_marked = False
        for instruction in block.instructions:
            claims = kind_of(instruction) in (Kind.RETAIN_RV, Kind.UNSAFE_CLAIM)
            if claims and not is_marked and neighbours.producer(instruction) and _needs_marker(instruction):
                draft.insert(
                    [placed_like(build(f"call void {environment.marker}()"), instruction)], instruction
                )
                remarks.say(instruction, "inserted the return-value marker")
            is_marked = environment.is_marker(instruction) or (
                is_marked and environment.is_codeless(instruction)
            )
    draft.commit()


def _needs_marker(claim: Instruction) -> bool:
    """`objc_claimAutoreleasedReturnValue` is recognised by its return address, which a marker would move."""
    intrinsic = intrinsic_of(claim)
    return intrinsic is not None and intrinsic.name != "claimAutoreleasedReturnValue"
