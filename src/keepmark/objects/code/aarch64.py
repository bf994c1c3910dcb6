"""AArch64: `adrp` and the instructions that complete it."""

import re
from collections.abc import Iterator

import capstone
import numpy as np

from keepmark.objects.code.effects import (
    NO_REGISTER,
    STACK,
    Action,
    Effect,
    Flow,
    Instructions,
    decode,
    units,
)
from keepmark.objects.code.references import References, Runs
from keepmark.objects.code.trace import trace
from keepmark.objects.elf.memory import Memory

REGISTERS = {f"{width}{n}": n for width in "xw" for n in range(31)} | {"fp": 29, "lr": 30}
PRESERVED = 0x3FF80000  # x19 to x29
PAGE = -0x1000
BRANCHES = ("b.", "bc.", "cbz", "cbnz", "tbz", "tbnz")
MEMORY = re.compile(r"\[(\w+)(?:, #(-?\w+))?\](.?)")
WRITES_NOTHING = re.compile(r"c?cm[pn]|tst|st(?!l?x).*|prf.*|msr")


def references(memory: Memory, runs: Runs) -> Iterator[References]:
    address, run, encodings = units(memory, runs, 4)
    effects = decode(capstone.Cs(capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM), _effect, encodings)
    return trace(memory, runs, Instructions(address, run, np.zeros(len(run), bool), *effects), PRESERVED)


def _distance(operand: str, address: int) -> int:
    return (int(operand[1:], 0) - address + 2**63) % 2**64 - 2**63


def _effect(name: str, text: str, address: int) -> Effect:
    operands = text.split(", ")
    if name in ("b", "bl") or name.startswith(BRANCHES):
        flow = Flow.CALL if name == "bl" else Flow.JUMP if name == "b" else Flow.BRANCH
        return Effect(Action.TOUCH, NO_REGISTER, NO_REGISTER, _distance(operands[-1], address), -1, flow)
    if name.startswith(("blr", "br", "ret", "udf")):
        is_switch = name.startswith("br") and name != "brk"
        return Effect(flow=Flow.CALL if name[1] == "l" else Flow.SWITCH if is_switch else Flow.STOP)
    result = NO_REGISTER if WRITES_NOTHING.fullmatch(name) else REGISTERS.get(operands[0], NO_REGISTER)
    if "[" in text:
        return _transfer(name, text, operands, result)
    if name == "adrp":
        return Effect(Action.PART, result, number=_distance(operands[1], address & PAGE), anchor=PAGE)
    if name in ("adr", "ldr", "ldrsw"):
        is_word = name == "ldr" and text.startswith("x")
        action = Action.ADDRESS if name == "adr" else Action.LITERAL if is_word else Action.TOUCH
        return Effect(action, result, number=_distance(operands[1], address), anchor=-1)
    return _arithmetic(name, operands, result) if text.startswith("x") else Effect(name == "nop", result)


def _arithmetic(name: str, operands: list[str], result: int) -> Effect:
    source = REGISTERS.get(operands[1], NO_REGISTER) if len(operands) > 1 else NO_REGISTER
    if name in ("add", "sub") and operands[2].startswith("#"):
        number = int(operands[2][1:], 0) * (1 if name == "add" else -1)
        if len(operands) > 3:
            return Effect(Action.ADD_PART, result, source, number << 12)
        return Effect(Action.ADD, result, source, number)
    if name == "add":
        return Effect(
            Action.ADD_INDEX,
            result,
            source,
            REGISTERS.get(operands[2], NO_REGISTER) if len(operands) == 3 else NO_REGISTER,
        )
    if name == "mov":
        return Effect(Action.COPY, result, source)
    # A linker turns the offset of a thread's variable into `movz x0, #0, lsl #16` and `movk x0, #OFFSET`.
    if operands[1:] in (["tpidr_el0"], ["#0", "lsl #16"]) and name in ("mrs", "movz"):
        return Effect(Action.THREAD, result)
    if name == "movk" and len(operands) == 2:
        return Effect(Action.ADD, result, result, int(operands[1][1:], 0))
    return Effect(result=result)


def _transfer(name: str, text: str, operands: list[str], result: int) -> Effect:
    second = REGISTERS.get(operands[1]) if name.startswith(("ld", "swp")) and len(operands) > 2 else None
    clobbers = 0 if second is None else 1 << second
    place = MEMORY.search(text)
    if not place:
        return Effect(result=result, clobbers=clobbers)
    offset, moves_base = int(place[2] or "0", 0), bool(place[3])
    if place[1] == "sp":
        if name in ("ldr", "str") and operands[0] in REGISTERS and not moves_base:
            slot, register = STACK + offset, REGISTERS[operands[0]]
            return Effect(Action.COPY, *((register, slot) if name == "ldr" else (slot, register)))
        return Effect(result=result, clobbers=clobbers)
    base = REGISTERS.get(place[1], NO_REGISTER)
    return Effect(Action.ACCESS, result, base, offset, clobbers=clobbers | moves_base << max(base, 0))
