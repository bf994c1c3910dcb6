"""x86-64, where one instruction holds a whole address."""

import re
from array import array
from collections.abc import Iterator

import capstone
import numpy as np

from keepmark.objects.code.references import Basis, References, Runs
from keepmark.objects.elf.memory import Memory, signed

RELATIVE = re.compile(r"rip(?: ([-+]) (\w+))?\]")
NUMBER = re.compile(r"(- ?)?(0x[0-9a-f]{4,})")
# A thread's variables lie just below its pointer: `fs:[-8]`, or `mov rax, -8` and then `fs:[rax]`.
BELOW_THREAD_POINTER = re.compile(r"(?:fs:\[|^r\w+, )(0xffffffffff[0-9a-f]{6})")
LONGEST_INSTRUCTION = 15
BATCH = 1 << 16  # bytes; capstone takes 250 bytes for each instruction that it returns


def references(memory: Memory, runs: Runs) -> Iterator[References]:
    decoder = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
    decoder.skipdata = True
    found, data = array("q"), memory.image.contents.data
    places = zip(runs.start.tolist(), runs.end.tolist(), memory.offsets(runs.start).tolist(), strict=True)
    thread_pointer = memory.thread_pointer
    for start, end, offset in places:
        while start < end:
            code = bytes(data[offset : offset + min(end - start, BATCH + LONGEST_INSTRUCTION)])
            done = _scan(decoder, code, start, not memory.is_relocated, thread_pointer, found)
            start, offset = start + done, offset + done
    yield References.of(*np.frombuffer(found, np.int64).reshape(-1, 4).T)


def _scan(
    decoder: capstone.Cs, code: bytes, start: int, is_fixed: bool, thread_pointer: int, found: "array[int]"
) -> int:
    """Add a row to `found` for each reference, and return how many bytes were decoded."""

    def add(field: int, target: int, basis: Basis) -> None:
        site = code.find((field & 0xFFFFFFFF).to_bytes(4, "little"), at, at + size)
        found.extend((start + at, start + max(site, at), signed(target), basis))

    uses_threads = b"\x64" in code and bool(re.search(rb"\x64[\x40-\x4f\x66\x0f\x80-\x8b\xc6\xc7]", code))
    for at, size, mnemonic, operands in decoder.disasm_lite(code, 0):
        if at >= BATCH:
            return int(at)
        if "0" not in operands and "rip" not in operands:
            continue
        if operands[0] == "0" and mnemonic != "push":
            if (target := int(operands.partition(",")[0], 0)) >= len(code):
                add(target - at - size, start + target, Basis.BRANCH)
            continue
        if "rip" in operands and (place := RELATIVE.search(operands)):
            distance = int(place[1] + place[2], 0) if place[1] else 0
            add(distance, start + at + size + distance, Basis.CERTAIN)
            operands = operands[place.end() :]
        if (uses_threads or "fs:" in operands) and (place := BELOW_THREAD_POINTER.search(operands)):
            is_sure = "fs:" in place[0]
            if is_sure or mnemonic == "mov":
                add(
                    int(place[1], 0),
                    thread_pointer + int(place[1], 0),
                    Basis.CERTAIN if is_sure else Basis.OPERAND,
                )
        if is_fixed and size > 4:
            for sign, digits in NUMBER.findall(operands):
                value = -int(digits, 0) if sign else int(digits, 0)
                add(value, value, Basis.OPERAND)
    return len(code)
