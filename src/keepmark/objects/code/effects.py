"""What an instruction of a RISC machine does to an address, and the instructions of an image in those terms.

A program repeats its encodings many times over, so each distinct one is decoded once.
"""

from collections.abc import Callable, Iterator
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from keepmark.graph.arrays import Ints, Mask, ranges, starts_of
from keepmark.objects.code.references import Runs
from keepmark.objects.elf.memory import Memory

NO_REGISTER = -1
STACK = 64  # The stack slot at offset n is tracked as the register STACK + n.
BATCH = 1024  # bytes; capstone takes 250 bytes for each instruction that it returns


class Action(IntEnum):
    NONE = 0
    NOP = 1
    # These start a value: `number`, counted from the instruction's place if `anchor` is not 0.
    PART = 2  # the upper or lower bits of an address
    ADDRESS = 3
    LITERAL = 4  # loads the word at that address
    TOUCH = 5  # reads, writes or goes to that address
    THREAD = 6  # the thread pointer
    # These use the value in `source`.
    ADD = 7
    ADD_PART = 8  # The result is still not a whole address.
    ADD_PC = 9
    SET_TOP = 10
    ACCESS = 11  # reads, writes or goes to the value plus `number`
    COPY = 12
    ADD_INDEX = 13  # adds two registers; `number` is the other one
    INDEX = 14  # reads at another register plus the value


class Flow(IntEnum):
    ON = 0
    CALL = 1
    BRANCH = 2  # may go on
    JUMP = 3
    SWITCH = 4  # to an address in a register or table
    STOP = 5


class Effect(NamedTuple):
    action: int = Action.NONE
    result: int = NO_REGISTER
    source: int = NO_REGISTER
    number: int = 0
    anchor: int = 0  # a mask of the instruction's address: -1, or -4 where that is rounded down to a word
    flow: int = Flow.ON
    clobbers: int = 0  # a bit for each further register that it writes


# From the mnemonic, the operands and the address at which capstone decoded it
Interpret = Callable[[str, str, int], Effect]


class Instructions(NamedTuple):
    address: Ints
    run: Ints
    is_conditional: Mask
    effect: Ints  # a row of `effects`
    effects: Ints  # with the columns of `Effect`


def units(memory: Memory, runs: Runs, size: int) -> tuple[Ints, Ints, Ints]:
    """The address, run and value of each `size` bytes. Instructions are little-endian, as data may not be."""
    counts = (runs.end - runs.start) // size
    run = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
    address = ranges(np.zeros_like(counts), counts)
    address *= size
    address += runs.start[run]
    spans = zip(memory.offsets(runs.start).tolist(), (counts * size).tolist(), strict=True)
    data = b"".join(memory.image.contents.data[offset : offset + length] for offset, length in spans)
    return address, run, np.frombuffer(data, f"<u{size}").astype(np.uint32)


def mixed_widths(memory: Memory, runs: Runs, is_wide: Callable[[Ints], Mask]) -> tuple[Ints, Ints, Ints]:
    """Like `units`, for instructions whose first two bytes tell whether they have two more."""
    address, run, halves = units(memory, runs, 2)
    wide, places = is_wide(halves), np.arange(len(halves))
    # After a narrow half there is a start for sure. From there on, wide halves alternate.
    is_sure = np.append(True, ~wide[:-1] | (run[1:] != run[:-1]))[: len(halves)]
    starts = np.flatnonzero((places - np.maximum.accumulate(places * is_sure)) % 2 == 0)
    second = np.append(halves, np.uint32(0))[starts + 1] * wide[starts]
    return address[starts], run[starts], halves[starts] | second << 16


def decode(
    decoder: Any, interpret: Interpret, encodings: Ints, is_wide: Callable[[Ints], Mask] | None = None
) -> tuple[Ints, Ints]:
    """Each instruction's row among the effects, and the effects. One that capstone lacks has none."""
    distinct = np.sort(encodings)
    distinct = distinct[np.diff(distinct, prepend=~distinct[:1]) != 0]
    sizes = np.where(is_wide(distinct & 0xFFFF), 4, 2) if is_wide else np.full(len(distinct), 4)
    data = distinct.astype("<u4").view(np.uint8)[ranges(4 * np.arange(len(sizes)), sizes)].tobytes()
    effects: Any = np.fromiter(
        _effects(decoder, interpret, data, starts_of(sizes).tolist()),
        np.dtype((np.int64, len(Effect._fields))),
        len(distinct),
    )
    return np.searchsorted(distinct, encodings).astype(np.int32), effects


def _effects(decoder: Any, interpret: Interpret, data: bytes, starts: list[int]) -> Iterator[Effect]:
    row, count = 0, len(starts) - 1
    while row < count:
        first, start = row, starts[row]
        for address, size, mnemonic, operands in decoder.disasm_lite(data[start : start + BATCH], start):
            if address + size != starts[row + 1]:
                break
            yield interpret(mnemonic, operands, address)
            row += 1
        if row == first:
            yield Effect()
            row += 1
