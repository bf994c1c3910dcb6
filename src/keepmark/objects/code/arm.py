"""Arm and Thumb: literal pools, `movw`/`movt` pairs, and sums with the program counter."""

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
    units,
)
from keepmark.objects.code.references import References, Runs
from keepmark.objects.code.trace import trace
from keepmark.objects.elf.memory import Memory

REGISTERS = {f"r{n}": n for n in range(9)} | {
    "sb": 9,
    "sl": 10,
    "fp": 11,
    "ip": 12,
    "sp": 13,
    "lr": 14,
    "pc": 15,
}
IP, SP, LR, PC = 12, 13, 14, 15
PRESERVED = 0x0FF0  # r4 to r11
ALWAYS = 0xE
THUMB_NOP = 0xBF00
BRANCH = re.compile(r"b(eq|ne|hs|lo|mi|pl|vs|vc|hi|ls|ge|lt|gt|le)|cbn?z")
MEMORY = re.compile(r"\[(\w+)(?:, (?:#(-?\w+)|(\w+)))?(.?)")
WRITES_NOTHING = re.compile(r"cm[pn]|tst|teq|str(?!ex).*|push|stm.*|pl[di].*|mcr.*|msr")
WRITES_TWO = re.compile(r"ldr(ex)?d|[us]m(ul|la|aa)l.*|vmov")


def thumb_references(memory: Memory, runs: Runs) -> Iterator[References]:
    address, run, encodings = mixed_widths(memory, runs, _is_wide)
    # `it` makes up to four instructions conditional. capstone would apply it to whatever it decodes next.
    blocks = np.flatnonzero((encodings & 0xFFFFFF00 == THUMB_NOP) & (encodings & 0xF != 0))
    is_conditional = np.zeros(len(address) + 4, bool)
    for distance in range(1, 5):
        is_conditional[blocks[encodings[blocks] & (0x1F >> distance) != 0] + distance] = True
    encodings[blocks] = THUMB_NOP
    decoder = capstone.Cs(capstone.CS_ARCH_ARM, capstone.CS_MODE_THUMB | capstone.CS_MODE_V8)
    effects = decode(decoder, partial(_effect, 4), encodings, _is_wide)
    return trace(memory, runs, Instructions(address, run, is_conditional[:-4], *effects), PRESERVED)


def arm_references(memory: Memory, runs: Runs) -> Iterator[References]:
    address, run, encodings = units(memory, runs, 4)
    is_conditional = encodings >> 28 < ALWAYS
    encodings[is_conditional] = encodings[is_conditional] & 0x0FFFFFFF | ALWAYS << 28
    effects = decode(capstone.Cs(capstone.CS_ARCH_ARM, capstone.CS_MODE_ARM), partial(_effect, 8), encodings)
    return trace(memory, runs, Instructions(address, run, is_conditional, *effects), PRESERVED)


def _is_wide(halves: Ints) -> Mask:
    return halves >> 11 >= 0b11101


def _effect(ahead: int, mnemonic: str, text: str, address: int) -> Effect:
    """The program counter reads as `ahead` bytes past the instruction."""
    name, operands = mnemonic.partition(".")[0], text.split(", ")
    if name in ("b", "bl", "blx") or BRANCH.fullmatch(name):
        flow = Flow.JUMP if name == "b" else Flow.CALL if name in ("bl", "blx") else Flow.BRANCH
        if not operands[-1].startswith("#"):
            return Effect(flow=flow)
        anchor = -4 if name == "blx" else -1
        distance = (int(operands[-1][1:], 0) - (address & anchor) + 2**31) % 2**32 - 2**31
        return Effect(Action.TOUCH, number=distance, anchor=anchor, flow=flow)
    if name == "nop" or text == "r8, r8":
        return Effect(Action.NOP if name in ("nop", "mov") else Action.NONE)
    if text == "pc" and name == "bx":  # A stub goes on in Arm code.
        return Effect(Action.TOUCH, number=ahead, anchor=-4, flow=Flow.STOP)
    if name in ("bx", "tbb", "tbh", "udf"):
        return Effect(flow=Flow.STOP if text == "lr" or name == "udf" else Flow.SWITCH)
    if "{" in text:
        listed = (REGISTERS.get(each) for each in re.findall(r"\w+", text.partition("{")[2]))
        written = sum(1 << each for each in listed if each is not None) if name[:3] in ("pop", "ldm") else 0
        base = REGISTERS.get(operands[0][:-1], NO_REGISTER) if operands[0].endswith("!") else NO_REGISTER
        return Effect(result=base, flow=Flow.STOP if written >> PC else Flow.ON, clobbers=written)

    result = NO_REGISTER if WRITES_NOTHING.fullmatch(name) else REGISTERS.get(operands[0], NO_REGISTER)
    effect = (
        _transfer(name, text, result, ahead) if "[" in text else _arithmetic(name, operands, result, ahead)
    )
    if WRITES_TWO.fullmatch(name) and len(operands) > 2 and operands[1] in REGISTERS and result >= 0:
        effect = effect._replace(clobbers=effect.clobbers | 1 << REGISTERS[operands[1]])
    if result == PC:
        return effect._replace(flow=Flow.STOP if operands[1] in ("lr", "[sp]") else Flow.SWITCH)
    return effect


def _transfer(name: str, text: str, result: int, ahead: int) -> Effect:
    place = MEMORY.search(text)
    if not place or place[1] not in REGISTERS:
        return Effect(result=result)
    base, offset = REGISTERS[place[1]], int(place[2] or "0", 0)
    if place[3]:
        index = REGISTERS.get(place[3], NO_REGISTER) if name == "ldr" and place[4] == "]" else NO_REGISTER
        if base == PC:
            return Effect(Action.ADD_PC, NO_REGISTER, index, ahead, clobbers=1 << max(result, 0))
        return Effect(Action.INDEX, result, index)
    if base == PC:
        return Effect(
            Action.LITERAL if name == "ldr" else Action.TOUCH, result, NO_REGISTER, ahead + offset, -4
        )
    is_plain = text.endswith("]")
    if base == SP and is_plain and offset >= 0 and name in ("ldr", "str"):
        slot, register = STACK + offset, REGISTERS[text.partition(",")[0]]
        return Effect(Action.COPY, *((register, slot) if name == "ldr" else (slot, register)))
    return Effect(Action.ACCESS, result, base, offset, clobbers=0 if is_plain else 1 << base)


def _arithmetic(name: str, operands: list[str], result: int, ahead: int) -> Effect:
    if name == "add" and operands[-1].startswith("lsl #") and "pc" not in operands:
        return Effect(Action.ADD_INDEX, result, REGISTERS.get(operands[1], NO_REGISTER), NO_REGISTER)
    sources = [REGISTERS.get(each, NO_REGISTER) for each in operands[1:] if not each.startswith("#")]
    if result == NO_REGISTER or NO_REGISTER in sources or len(operands) < 2:
        return Effect(result=result)
    if not operands[-1].startswith("#"):
        if name == "add" and PC in sources:
            return Effect(Action.ADD_PC, result, min(sources) if len(sources) > 1 else result, ahead)
        return Effect(Action.COPY, result, sources[0]) if name in ("mov", "movs") else Effect(result=result)
    if name in ("movw", "movt", "adr"):
        number = int(operands[1][1:], 0)
        if name == "adr":
            return Effect(Action.ADDRESS, result, number=ahead + number, anchor=-4)
        return Effect(Action.PART if name == "movw" else Action.SET_TOP, result, result, number)
    if name[:3] not in ("add", "sub"):
        return Effect(result=result)
    number, *rotation = (int(each[1:], 0) for each in operands[1 + len(sources) :])
    if rotation:
        number = (number >> rotation[0] | number << 32 - rotation[0]) & 0xFFFFFFFF
    number, source = -number if name[:3] == "sub" else number, sources[0] if sources else result
    # An entry of the PLT sums its slot's address in `ip`, with rotations that no compiler writes.
    is_part = result == IP and ahead == 8 and (bool(rotation) or number % 0x1000 == 0)
    if source == PC:
        return Effect(Action.PART if is_part else Action.ADDRESS, result, NO_REGISTER, ahead + number, -4)
    return Effect(Action.ADD_PART if is_part else Action.ADD, result, source, number)
