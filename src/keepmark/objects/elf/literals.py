"""On 32-bit Arm, code reaches an address through a word in a literal pool. The line is that of the load."""

import struct
from collections import defaultdict
from itertools import pairwise


def literal_loads(code: bytes, start: int = 0) -> dict[int, list[int]]:
    """By the offset of a word, those of the instructions that load it. `code` lies at offset `start`.

    The encodings are in the Arm Architecture Reference Manual, under LDR (literal). The instruction set is
    not known, so both are tried: a false match would have to hit a relocated word.
    """
    loads = defaultdict(list)
    for index, (first, second) in enumerate(pairwise(_halves(code))):
        at = start + 2 * index
        if first & 0xF800 == 0x4800:
            loads[(at + 4 & ~3) + (first & 0xFF) * 4].append(at)
        elif first & 0xFF7F == 0xF85F:
            loads[(at + 4 & ~3) + (second & 0xFFF) * (1 if first & 0x80 else -1)].append(at)
        if at % 4 == 0 and second & 0x0F7F == 0x051F and second >> 12 != 0xF:
            loads[at + 8 + (first & 0xFFF) * (1 if second & 0x80 else -1)].append(at)
    return loads


def referring_offsets(code: bytes, start: int, offsets: list[int]) -> dict[int, list[int]]:
    """For each offset of a reference, those of the instructions that make it: a load, B, BL or MOVW."""
    loads, halves = literal_loads(code, start), _halves(code)
    loading = {at for each in loads.values() for at in each}

    def is_instruction(offset: int) -> bool:
        first, second = [*halves[(index := (offset - start) // 2) : index + 2], 0, 0][:2]
        is_thumb = first & 0xF800 in (0xF000, 0xE000)
        return offset in loading or is_thumb or second & 0x0E00 == 0x0A00 or second & 0x0FB0 == 0x0300

    return {offset: loads.get(offset) or [offset] * is_instruction(offset) for offset in offsets}


def _halves(code: bytes) -> list[int]:
    return [*struct.unpack_from(f"<{len(code) // 2}H", code), 0]
