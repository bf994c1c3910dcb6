"""Where in a section a relocation points, when it names the section and not a symbol.

The linker does not care, but a chain does: it has to name the right one of several statics in that section.
"""

from typing import NamedTuple

import numpy as np

from keepmark.graph.arrays import Ints, Mask
from keepmark.objects.elf import constants as elf
from keepmark.objects.elf.header import Target
from keepmark.objects.places import UNKNOWN, x86_immediate_sizes

X86_64_PC_RELATIVE = (2, 4)  # PC32, PLT32
I386_WORDS = (1, 9)  # 32, GOTOFF
I386_PC_RELATIVE = (2, 4)  # PC32, PLT32
ARM_WORDS = (2, 24, 38)  # ABS32, GOTOFF32, TARGET1
ARM_PREL31 = 42
XTENSA_WORD = 1  # 32


class AddendSites(NamedTuple):
    type: Ints
    addend: Ints | None  # None where the addend is stored in the place itself
    around: Ints  # a row each: the four bytes before the place and the four at it
    in_code: Mask


def pointed_to(target: Target, sites: AddendSites) -> Ints:
    if sites.addend is not None and target.machine != elf.EM_XTENSA:
        return _x86_64(sites, sites.addend) if target.machine == elf.EM_X86_64 else sites.addend
    words = np.ascontiguousarray(sites.around[:, 4:]).view(target.order + "i4")[:, 0].astype(np.int64)
    if sites.addend is not None:  # GNU ld adds the word too: see `elf_xtensa_do_reloc` in elf32-xtensa.c.
        return sites.addend + np.where(sites.type == XTENSA_WORD, words, 0)
    if target.machine == elf.EM_386:
        is_call = np.isin(sites.type, I386_PC_RELATIVE) & sites.in_code
        return np.select([np.isin(sites.type, I386_WORDS), is_call], [words, words + 4], UNKNOWN)
    if target.machine == elf.EM_ARM:
        kinds = [np.isin(sites.type, ARM_WORDS), sites.type == ARM_PREL31]
        return np.select(kinds, [words, words & 0x7FFFFFFF], UNKNOWN)
    return np.full(len(words), UNKNOWN)


def _x86_64(sites: AddendSites, addend: Ints) -> Ints:
    """An instruction counts from its own end, which lies past the displacement and any immediate."""
    is_relative = np.isin(sites.type, X86_64_PC_RELATIVE)
    in_code = addend + 4 + x86_immediate_sizes(sites.around)
    # In data, such as a jump table, it counts from a base that the relocation does not give.
    return np.select([is_relative & sites.in_code, is_relative], [in_code, UNKNOWN], addend)
