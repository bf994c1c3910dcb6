"""The instructions that a function can reach, found without running it."""

from collections.abc import Iterator
from typing import Protocol

from keepmark.machine.firmware import Firmware
from keepmark.machine.instructions import Do, Instruction

UNNAMED_EXTENT = 0x400  # how far code with no symbol is taken to reach
TIGHT_LOOP = 16  # instructions


class Decoder(Protocol):
    """The part of a `Processor` that reads code."""

    firmware: Firmware

    def decode(self, address: int, is_thumb: bool) -> Instruction | None: ...
    def ran_as_thumb(self, address: int) -> bool: ...


def successors(instruction: Instruction) -> Iterator[int]:
    """Where it can go on within its function. A call is taken to return."""
    is_skippable = False
    for op in instruction.ops:
        is_skippable |= op.do is Do.SKIP
        if op.do is Do.JUMP and isinstance(op.a, int):
            yield op.a
        if op.do in (Do.JUMP, Do.RETURN) and op.b == 1 and not is_skippable:
            return
    yield instruction.end


def reachable(processor: Decoder, start: int, is_thumb: bool) -> Iterator[tuple[int, Instruction | None]]:
    """Each address with its instruction, which is None outside the function or where it cannot be decoded.

    What follows a call at the function's end is left out, since that call does not return.
    """
    symbol = processor.firmware.symbol_at(start)
    extent = (
        range(symbol.address, symbol.end) if symbol else range(start - UNNAMED_EXTENT, start + UNNAMED_EXTENT)
    )
    pending, seen = [start], {start}
    while pending:
        address = pending.pop()
        found = processor.decode(address, is_thumb) if address in extent else None
        yield address, found
        if found and not (found.does(Do.CALL) and _is_past_code(processor, found.end, extent)):
            following = [each for each in successors(found) if each not in seen]
            seen.update(following)
            pending += following


def can_return(processor: Decoder, start: int, is_thumb: bool, depth: int = 3) -> bool:
    """Whether a function may come back, by itself or through one that it jumps to. In doubt, it may."""
    function = processor.firmware.symbol_at(start)
    for address, found in reachable(processor, start, is_thumb):
        if found is None:
            is_elsewhere = processor.firmware.symbol_at(address) not in (None, function)
            if not (is_elsewhere and depth) or can_return(processor, address, is_thumb, depth - 1):
                return True
        elif any(op.detail == "software_udf" for op in found.ops):
            continue
        elif any(op.do in (Do.JUMP, Do.RETURN) and isinstance(op.a, str) for op in found.ops):
            return True
    return False


def _is_past_code(processor: Decoder, address: int, extent: range) -> bool:
    """A literal pool may follow a function's last instruction, after two bytes of padding."""
    return address + 2 >= extent.stop or bool({address, address + 2} & processor.firmware.pools)


def is_in_tight_loop(processor: Decoder, address: int) -> bool:
    """Whether an instruction that has run leads back to itself within a few others, with no call."""
    is_thumb, front = processor.ran_as_thumb(address), {address}
    for _ in range(TIGHT_LOOP):
        decoded = (processor.decode(each, is_thumb) for each in front)
        front = {after for each in decoded if each and not each.does(Do.CALL) for after in successors(each)}
        if address in front:
            return True
    return False
