"""Where in a section a relocation points, when it names the section and not a symbol.

The linker does not care, but a chain does: it has to name the right one of several statics in that section.
"""

from typing import NamedTuple

import numpy as np

from keepmark.graph.arrays import Ints, Mask
from keepmark.objects.elf import constants as elf
from keepmark.objects.elf.header import Target

# No symbol lies here, so the reference is put down to the section as a whole.
UNKNOWN = -(1 << 41)

X86_64_PC_RELATIVE = (2, 4)  # PC32, PLT32
X86_IMMEDIATE_BYTES = {0x69: 4, 0x6B: 1, 0x80: 1, 0x81: 4, 0x83: 1, 0xC0: 1, 0xC1: 1, 0xC6: 1, 0xC7: 4}
X86_TEST_IMMEDIATE_BYTES = {0xF6: 1, 0xF7: 4}
I386_WORDS = (1, 9)  # 32, GOTOFF
I386_PC_RELATIVE = (2, 4)  # PC32, PLT32
ARM_WORDS = (2, 24, 38)  # ABS32, GOTOFF32, TARGET1
ARM_PREL31 = 42


class Sites(NamedTuple):
    type: Ints
    addend: Ints | None  # None where the addend is stored in the place itself
    around: Ints  # a row each: the four bytes before the place and the four at it
    in_code: Mask


def pointed_to(target: Target, sites: Sites) -> Ints:
    if sites.addend is not None:
        return _x86_64(sites, sites.addend) if target.machine == elf.EM_X86_64 else sites.addend
    words = np.ascontiguousarray(sites.around[:, 4:]).view(target.order + "i4")[:, 0].astype(np.int64)
    if target.machine == elf.EM_386:
        is_call = np.isin(sites.type, I386_PC_RELATIVE) & sites.in_code
        return np.select([np.isin(sites.type, I386_WORDS), is_call], [words, words + 4], UNKNOWN)
    if target.machine == elf.EM_ARM:
        kinds = [np.isin(sites.type, ARM_WORDS), sites.type == ARM_PREL31]
        return np.select(kinds, [words, words & 0x7FFFFFFF], UNKNOWN)
    return np.full(len(words), UNKNOWN)


def _x86_64(sites: Sites, addend: Ints) -> Ints:
    """An instruction counts from its own end, which lies past the displacement and any immediate."""
    prefix, opcode, modrm = sites.around[:, 1], sites.around[:, 2], sites.around[:, 3]
    immediate = np.zeros(len(addend), np.int64)
    for code, size in X86_IMMEDIATE_BYTES.items():
        immediate[opcode == code] = size
    for code, size in X86_TEST_IMMEDIATE_BYTES.items():
        immediate[(opcode == code) & (modrm == 0x05)] = size
    immediate[(immediate == 4) & (prefix == 0x66)] = 2
    immediate[(modrm & 0xC7 != 0x05) | (prefix == 0x0F)] = 0
    is_relative = np.isin(sites.type, X86_64_PC_RELATIVE)
    # In data, such as a jump table, it counts from a base that the relocation does not give.
    return np.select([is_relative & sites.in_code, is_relative], [addend + 4 + immediate, UNKNOWN], addend)
