"""What an instruction of a RISC machine does to an address, in terms that all such machines share.

Each machine has a table of forms, written as its manual draws them. In `"01001 ttt i*8"`, digits are fixed
bits, a dot is any bit, each letter names a field, and `*8` repeats. A form is applied to all its instructions
at once, so the fields are arrays. Asking capstone for the same operands takes 20 µs for each instruction.
"""

import re
from collections.abc import Callable
from enum import IntEnum
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from keepmark.graph.arrays import Ints, Mask, ranges
from keepmark.objects.code.references import Runs
from keepmark.objects.elf.memory import Memory

NO_REGISTER = -1
STACK = 64  # The stack slot at offset n is tracked as the register STACK + n.

Column = Any  # an array with a number for each instruction, or one number for them all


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
    ADD_BASE = 9  # The value is an offset from `number`, which is counted as above.
    ACCESS = 10  # reads, writes or goes to the value plus `number`
    COPY = 11
    # These use the values in `source` and `other`.
    ADD_INDEX = 12
    INDEX = 13  # reads or writes at their sum


class Flow(IntEnum):
    ON = 0
    CALL = 1
    BRANCH = 2  # may go on
    JUMP = 3
    SWITCH = 4  # to an address in a register or table
    STOP = 5


class Effect(NamedTuple):
    action: Column = Action.NONE
    result: Column = NO_REGISTER
    source: Column = NO_REGISTER
    number: Column = 0
    other: Column = NO_REGISTER
    anchor: Column = 0  # a mask of the instruction's address: -1, or -4 where that is rounded down to a word
    flow: Column = Flow.ON
    clobbers: Column = 0  # a bit for each further register that it writes
    stored: Column = 0  # a bit for each register whose value it writes to memory

    def change(self, rows: Mask | Ints, **columns: Column) -> None:
        values = {name: each[rows] if np.ndim(each) else each for name, each in columns.items()}
        for name, each in values.items():
            getattr(self, name)[rows] = each

    def add_base(self, rows: Ints, register: Column, base: Column, anchor: int = 0) -> None:
        """Where these instructions add `register` to another, say that it holds `base`."""
        action, source, other = self.action[rows], self.source[rows], self.other[rows]
        is_sum = (action >= Action.ADD_INDEX) & ((source == register) | (other == register))
        self.number[rows[is_sum]] = np.broadcast_to(base, len(rows))[is_sum]
        self.source[rows[is_sum]] = (source + other - register)[is_sum]
        # What a load gives is not the sum.
        loads = rows[is_sum & (action == Action.INDEX) & (self.result[rows] != NO_REGISTER)]
        self.clobbers[loads] |= 1 << self.result[loads]
        self.result[loads] = NO_REGISTER
        self.change(rows[is_sum], action=Action.ADD_BASE, other=NO_REGISTER, anchor=anchor)


class Instructions(NamedTuple):
    address: Ints
    run: Ints
    is_conditional: Mask
    effect: Effect


class Fields:
    """The fields of one form's instructions. `fields.ab` has the bits marked `a`, then those marked `b`."""

    def __init__(self, pattern: str, encodings: Ints) -> None:
        self._pattern, self._encodings = pattern, encodings

    def __getattr__(self, letters: str) -> Column:
        value: Column = 0
        for letter in letters:
            shift = len(self._pattern)
            for mark, bits in groupby(self._pattern):
                shift -= (width := len(list(bits)))
                if mark == letter:
                    value = value << width | self._encodings >> shift & (1 << width) - 1
        return value

    def signed(self, letters: str) -> Column:
        sign = 1 << sum(map(self._pattern.count, letters)) - 1
        return (getattr(self, letters) ^ sign) - sign


Forms = dict[str, Callable[[Fields], Effect]]


def decode(forms: Forms, encodings: Ints) -> Effect:
    """The first form that an instruction fits gives its effect. One that fits no form has none."""
    distinct, rows = np.unique(encodings, return_inverse=True)
    table = [np.full(len(distinct), each, np.int64) for each in Effect()]
    is_left = np.ones(len(distinct), bool)
    for spaced, interpret in forms.items():
        pattern = expanded(spaced).rjust(32, "0")
        mask, bits = (int("".join("01"[each in marks] for each in pattern), 2) for marks in ("01", "1"))
        fitting = np.flatnonzero(is_left & (distinct & mask == bits))
        is_left[fitting] = False
        effect = interpret(Fields(pattern, distinct[fitting].astype(np.int64)))
        for column, values in zip(table, effect, strict=True):
            column[fitting] = values
    return Effect(*(column[rows] for column in table))


def expanded(pattern: str) -> str:
    return re.sub(r"(.)\*(\d+)", lambda found: found[1] * int(found[2]), pattern).replace(" ", "")


def choose(condition: Column, chosen: Effect, otherwise: Effect) -> Effect:
    return Effect(*(np.where(condition, *pair) for pair in zip(chosen, otherwise, strict=True)))


def only_if(condition: Column, register: Column) -> Column:
    return np.where(condition, register, NO_REGISTER)


def start(action: Column, result: Column, number: Column, anchor: Column = 0) -> Effect:
    return Effect(action, result, number=number, anchor=anchor)


def branch(flow: Column, distance: Column, anchor: Column = -1) -> Effect:
    return Effect(Action.TOUCH, number=distance, anchor=anchor, flow=flow)


def spill(is_load: Column, register: Column, offset: Column) -> Effect:
    """A load or store of a register at an offset from the stack pointer."""
    slot = STACK + offset
    return Effect(Action.COPY, np.where(is_load, register, slot), np.where(is_load, slot, register))


def units(memory: Memory, runs: Runs, size: int) -> tuple[Ints, Ints, Ints]:
    """The address, run and value of each `size` bytes. Instructions are little-endian, as data may not be."""
    counts = (runs.end - runs.start) // size
    run = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
    address = ranges(np.zeros_like(counts), counts) * size + runs.start[run]
    spans = zip(memory.offsets(runs.start).tolist(), (counts * size).tolist(), strict=True)
    data = b"".join(memory.image.contents.data[offset : offset + length] for offset, length in spans)
    return address, run, np.frombuffer(data, f"<u{size}").astype(np.uint32)


def instruction_starts(run: Ints, is_wide: Mask) -> Ints:
    """The halfwords that start an instruction, where the first tells whether a second follows."""
    places = np.arange(len(run))
    # After a narrow half there is a start for sure. From there on, wide halves alternate.
    is_sure = np.append(True, ~is_wide[:-1] | (run[1:] != run[:-1]))[: len(run)]
    return np.flatnonzero((places - np.maximum.accumulate(places * is_sure)) % 2 == 0)
