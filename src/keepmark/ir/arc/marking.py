"""What a function needs before code is made of it, whether or not anything is fused."""

from keepmark.ir.arc.draft import Draft, placed_like
from keepmark.ir.arc.environment import Environment
from keepmark.ir.arc.identity import Identity
from keepmark.ir.arc.intrinsics import ATTACHED_CALL, IMPRECISE, Kind, intrinsic_of, kind_of
from keepmark.ir.arc.neighbours import Neighbours
from keepmark.ir.arc.remarks import Remarks
from keepmark.ir.body import Instruction, build
from keepmark.ir.core.function import Function

_NOTES = (Kind.USE, Kind.NOTE)


def prepare_for_code(function: Function, environment: Environment, remarks: Remarks) -> None:
    """Doing this twice changes nothing more."""
    _drop_notes(function)
    if environment.marker:
        _insert_markers(Draft(function, is_limited=False), environment, remarks)
        remarks.send()


def _drop_notes(function: Function) -> None:
    """Remove the intrinsics that only speak to an optimiser, keeping what they said."""
    kinds = {call: kind_of(call) for call in function.body.calls()}
    has_uses = Kind.USE in kinds.values()
    for call, kind in kinds.items():
        if has_uses and kind is Kind.RELEASE:
            call.metadata.pop(IMPRECISE, None)
        elif call.bundles and call.opcode == "call" and call.bundle(ATTACHED_CALL):
            call.tail = "notail"  # the claim runs after it returns
    function.body.remove(call for call, kind in kinds.items() if kind in _NOTES)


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
