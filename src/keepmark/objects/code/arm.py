"""Arm and Thumb: literal pools, `movw`/`movt` pairs, and sums with the program counter or a base register."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from keepmark.graph.arrays import Ints
from keepmark.objects.code.arm_forms import ARM, LR, PC, SP, THUMB
from keepmark.objects.code.effects import (
    NO_REGISTER,
    Action,
    Flow,
    Instructions,
    decode,
    instruction_starts,
    units,
)
from keepmark.objects.code.references import References, Runs
from keepmark.objects.code.trace import CallRegisters, trace
from keepmark.objects.elf.memory import Memory

SB = 9  # the static base
CONVENTION = CallRegisters(first_result=0, arguments=0xF, preserved=0x0FF0)  # r4 to r11
ALWAYS = 0xE
LONGEST_TABLE = 2048  # bytes
THUMB_NOP, THUMB_UDF, ARM_UDF = 0xBF00, 0xDE00, 0xE7F000F0


class Bases(NamedTuple):
    static: int  # what `r9` holds, in code that is built to keep it
    thread_reader: int | None  # the function that returns the thread pointer, where no register holds it


def references(memory: Memory, runs: Runs, bases: Bases, is_thumb: bool, has_marks: bool) -> References:
    """Without mapping symbols the runs hold data too, so they are decoded again once that is known."""
    size, read, undefined = (2, _thumb, THUMB_UDF) if is_thumb else (4, _arm, ARM_UDF)
    address, run, encodings = units(memory, runs, size)
    code = read(address, run, encodings)
    if not has_marks:
        is_data = np.isin(address & -4, _literals(runs, code, 2 * size))
        encodings[is_data | np.isin(address, list(_branch_tables(memory, runs, code)))] = undefined
        code = read(address, run, encodings)
    return _trace(memory, runs, code, bases, 2 * size)


def _arm(address: Ints, run: Ints, encodings: Ints) -> Instructions:
    return Instructions(address, run, encodings >> 28 < ALWAYS, decode(ARM, encodings))


def _thumb(address: Ints, run: Ints, halves: Ints) -> Instructions:
    is_wide = halves >> 11 >= 0b11101
    starts = instruction_starts(run, is_wide)
    first, second = halves[starts], np.append(halves, np.uint32(0))[starts + 1]
    encodings = np.where(is_wide[starts], first << 16 | second, first)
    # `it` makes up to four instructions conditional.
    blocks = np.flatnonzero((encodings >> 8 == THUMB_NOP >> 8) & (encodings & 0xF != 0))
    is_conditional = np.zeros(len(starts) + 4, bool)
    for distance in range(1, 5):
        is_conditional[blocks[encodings[blocks] & (0x1F >> distance) != 0] + distance] = True
    encodings[blocks] = THUMB_NOP
    code = Instructions(address[starts], run[starts], is_conditional[:-4], decode(THUMB, encodings))

    # With `-mexecute-only`, Armv6-M builds an address from a `movs`, and thrice `lsls #8` and `adds`.
    rows = np.flatnonzero(encodings[:-6] >> 11 == 0b00100)
    register, value = encodings[rows] >> 8 & 7, encodings[rows] & 0xFF
    is_address = np.ones(len(rows), bool)
    for step in (1, 3, 5):
        is_address &= encodings[rows + step] == 8 << 6 | register << 3 | register
        is_address &= encodings[rows + step + 1] >> 8 == 0b00110000 | register
        value = value << 8 | encodings[rows + step + 1] & 0xFF
    code.effect.change(rows[is_address] + 6, action=Action.ADDRESS, source=NO_REGISTER)
    code.effect.number[rows[is_address] + 6] = value[is_address]
    return code


def _literals(runs: Runs, code: Instructions, ahead: int) -> Ints:
    """The words that instructions load from their own run. A literal may look like such a load itself."""
    rows = np.flatnonzero((code.effect.anchor == -4) & (code.effect.flow == Flow.ON))
    words: Ints = (code.address[rows] + ahead + code.effect.number[rows]) & -4
    is_real = is_own = words < runs.end[code.run[rows]]
    for _ in range(2):
        is_real = is_own & ~np.isin(code.address[rows] & -4, words[is_real])
    return words[is_real]


def _branch_tables(memory: Memory, runs: Runs, code: Instructions) -> Iterator[int]:
    """The halfwords of the table after each `tbb` or `tbh`. A table ends where its nearest case starts."""
    rows = np.flatnonzero((code.effect.flow == Flow.SWITCH) & (code.effect.source == PC))
    for row in rows.tolist():
        start, width = int(code.address[row]) + 4, int(code.effect.number[row])
        end = min(int(runs.end[code.run[row]]), start + LONGEST_TABLE)
        places = np.arange(start, end, width)
        cases = start + 2 * memory.read(places, f"u{width}")
        is_entry = places < np.minimum.accumulate(np.append(end, np.where(cases > places, cases, end)))[:-1]
        yield from (places[is_entry] & -2).tolist()


def _trace(memory: Memory, runs: Runs, code: Instructions, bases: Bases, ahead: int) -> References:
    """The program counter reads as `ahead` bytes past the instruction."""
    effect = code.effect
    effect.change(effect.clobbers >> PC & 1 == 1, flow=Flow.STOP)
    flow = np.where((effect.source == LR) | (effect.source == SP), Flow.STOP, Flow.SWITCH)
    effect.change(effect.result == PC, flow=flow, result=NO_REGISTER)
    for old, new in ((Action.ADD, Action.ADDRESS), (Action.ADD_PART, Action.PART)):
        effect.change(
            (effect.action == old) & (effect.source == PC), action=new, source=NO_REGISTER, anchor=-4
        )
    effect.add_base(np.arange(len(code.run)), PC, 0, anchor=-1)
    effect.change(effect.anchor != 0, number=effect.number + ahead)

    # With `-frwpi` or `-msingle-pic-base`, a function reads `r9` and never writes it.
    function = runs.function[code.run]
    keeps_base = ~np.isin(function, function[(effect.result == SB) | (effect.clobbers >> SB & 1 == 1)])
    copies_base = keeps_base & np.isin(effect.action, (Action.COPY, Action.ADD_INDEX))
    copies_base &= (effect.source == SB) | (effect.other == SB)
    effect.add_base(np.flatnonzero(keeps_base), SB, bases.static)
    is_call = (effect.flow == Flow.CALL) & (effect.anchor != 0)
    reads_thread = is_call & ((code.address & effect.anchor) + effect.number == bases.thread_reader)
    effect.change(reads_thread, result=0, flow=Flow.ON)  # The run-time ABI has it preserve r1 to r3.
    held = np.where(reads_thread | (effect.action == Action.THREAD), memory.thread_pointer, 0)
    effect.change(effect.action == Action.THREAD, action=Action.NONE)
    return trace(memory, runs, code, CONVENTION, np.where(copies_base, bases.static, held))
