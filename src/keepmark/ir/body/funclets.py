"""Funclets: the handlers and cleanups that MSVC's and WebAssembly's exceptions run as separate functions."""

from collections.abc import Sequence

from keepmark.ir.body.values import Block, Bundle, Call, Instruction, Operand

FUNCLET_PADS = ("catchpad", "cleanuppad")


def add_funclet_bundles(blocks: Sequence[Block]) -> None:
    """Code generation takes a call in a funclet to be unreachable unless it names the funclet's pad."""
    for block, pad in _funclets(blocks[0]).items():
        for each in block.instructions if pad else ():
            if isinstance(each, Call) and each._position < 0 and pad and not each.bundle("funclet"):
                each.bundles += (Bundle("funclet", (Operand("token", pad),)),)


def _funclets(entry: Block) -> dict[Block, Instruction | None]:
    """The pad of the funclet that each reachable block is in, or None outside them all."""
    found: dict[Block, Instruction | None] = {}
    pending: list[tuple[Block, object]] = [(entry, None)]
    while pending:
        block, pad = pending.pop()
        if block in found or not block.instructions:
            continue
        pad = next((each for each in block.instructions if each.opcode in FUNCLET_PADS), pad)
        found[block] = pad if isinstance(pad, Instruction) else None
        if block.terminator.opcode == "catchret":  # It leads out through the catchpad and its catchswitch.
            pad = block.terminator
            for _ in range(3):
                pad = pad.operands[0].value if isinstance(pad, Instruction) else None
        pending += [(successor, pad) for successor in block.successors]
    return found
