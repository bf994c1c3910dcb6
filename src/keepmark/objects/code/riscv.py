"""RISC-V: `auipc` and `lui` with the instructions that complete them, and offsets from `gp` and `tp`."""

import re
from collections.abc import Iterator
from functools import partial

import capstone
import numpy as np

from keepmark.graph.arrays import Ints, Mask
from keepmark.objects.code.effects import (
    NO_REGISTER,
    STACK,
    Action,
    Effect,
    Flow,
    Instructions,
    decode,
    mixed_widths,
)
from keepmark.objects.code.references import USES_THREAD_POINTER, References, Runs
from keepmark.objects.code.trace import trace
from keepmark.objects.elf.memory import Memory

NAMES = "zero ra sp gp tp t0 t1 t2 s0 s1 a0 a1 a2 a3 a4 a5 a6 a7 s2 s3 s4 s5 s6 s7 s8 s9 s10 s11 t3 t4 t5 t6"
REGISTERS = {name: number for number, name in enumerate(NAMES.split()) if number}
PRESERVED = sum(1 << number for name, number in REGISTERS.items() if name.startswith("s"))
STORES = ("sb", "sh", "sw", "sd", "swsp", "sdsp")
SPILLS = ("lw", "ld", "lwsp", "ldsp", *STORES[2:])
MEMORY = re.compile(r"(-?\w+)\((\w+)\)")
# The major opcodes that write `rd`: OP-IMM, OP-IMM-32, OP and OP-32
ARITHMETIC = (0x13, 0x1B, 0x33, 0x3B)


def references(memory: Memory, runs: Runs, global_pointer: int | None) -> Iterator[References]:
    address, run, encodings = mixed_widths(memory, runs, _is_wide)
    width = capstone.CS_MODE_RISCV64 if memory.word_size == 8 else capstone.CS_MODE_RISCV32
    decoder = capstone.Cs(capstone.CS_ARCH_RISCV, width | capstone.CS_MODE_RISCVC)
    bases = {"tp": memory.thread_pointer} | ({} if global_pointer is None else {"gp": global_pointer})
    rows, effects = decode(decoder, partial(_effect, bases), encodings, _is_wide)
    # capstone 5 lacks the bit-manipulation instructions, which must still end the value that they overwrite.
    unknown = np.flatnonzero((effects == Effect()).all(axis=1)[rows] & np.isin(encodings & 0x7F, ARITHMETIC))
    effects[rows[unknown], Effect._fields.index("result")] = encodings[unknown] >> 7 & 31
    return trace(memory, runs, Instructions(address, run, np.zeros(len(run), bool), rows, effects), PRESERVED)


def _is_wide(halves: Ints) -> Mask:
    is_wide: Mask = halves & 3 == 3
    return is_wide


def _effect(bases: dict[str, int], mnemonic: str, text: str, _: int) -> Effect:
    """`bases` are the registers that hold the same value everywhere."""
    name, operands = mnemonic.removeprefix("c."), text.split(", ")
    if name.startswith(("j", "b")) or name.endswith("ret"):
        return _control(name, operands)
    result = NO_REGISTER if name in STORES else REGISTERS.get(operands[0], NO_REGISTER)
    if name in ("lui", "auipc"):
        number = ((int(operands[1], 0) ^ 0x80000) - 0x80000) << 12
        return Effect(Action.PART, result, number=number, anchor=-(name == "auipc"))
    if place := MEMORY.fullmatch(operands[-1]):
        offset, base = int(place[1], 0), place[2]
        if base == "sp" and name in SPILLS and operands[0] in REGISTERS and offset >= 0:
            slot, register = STACK + offset, REGISTERS[operands[0]]
            return Effect(Action.COPY, *((slot, register) if name in STORES else (register, slot)))
        if base in bases:
            return Effect(Action.TOUCH, result, number=bases[base] + offset)
        return Effect(Action.ACCESS, result, REGISTERS.get(base, NO_REGISTER), offset)
    if name not in ("addi", "add", "mv"):
        return Effect(Action.NOP if name == "nop" else Action.NONE, result)
    base = operands[1] if name == "mv" else operands[-2]
    source = REGISTERS.get(base, NO_REGISTER)
    if name == "add" and "tp" in operands[1:]:
        return Effect(Action.TOUCH, result, number=USES_THREAD_POINTER, anchor=0)
    if name == "add":
        return Effect(Action.ADD_INDEX, result, source, REGISTERS.get(operands[-1], NO_REGISTER))
    offset = int(operands[-1], 0) if name == "addi" else 0
    if base in bases and result != source and mnemonic != "c.mv":
        return Effect(Action.ADDRESS, result, number=bases[base] + offset)
    # Where an address has no low bits, its `addi` reads as a move.
    return Effect(Action.COPY if name == "mv" and result != source else Action.ADD, result, source, offset)


def _control(name: str, operands: list[str]) -> Effect:
    # Through `t0` a function calls the routine that saves its registers, and that changes no others.
    linked = operands[0] if len(operands) > 1 else "ra"
    calls = Flow.JUMP if linked == "zero" else Flow.ON if linked == "t0" else Flow.CALL
    if name in ("jr", "jalr"):
        base, offset = (operands[1], int(operands[2], 0)) if len(operands) > 2 else (operands[0], 0)
        flow = calls if name == "jalr" and linked in ("ra", "t0") else Flow.SWITCH
        flow = Flow.STOP if flow == Flow.SWITCH and base in ("ra", "t1", "t3") else flow
        return Effect(Action.ACCESS, NO_REGISTER, REGISTERS.get(base, NO_REGISTER), offset, flow=flow)
    if name.endswith("ret"):
        return Effect(flow=Flow.STOP)
    flow = Flow.JUMP if name == "j" else calls if name == "jal" else Flow.BRANCH
    return Effect(Action.TOUCH, number=int(operands[-1], 0), anchor=-1, flow=flow)
