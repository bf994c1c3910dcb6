"""An image's bytes, cut into the smallest pieces that a reference can mean."""

import numpy as np

from keepmark.analysis.lone.extents import Extents
from keepmark.analysis.lone.symbols import GOT, PLT, holds_content
from keepmark.graph.arrays import Ints, Mask
from keepmark.objects.code.references import References
from keepmark.objects.elf import constants as elf
from keepmark.objects.elf.memory import Area, Memory, row_holding
from keepmark.objects.traits import NO_ROW


class Atoms:
    """A symbol is one atom. Bytes with no symbol, such as strings, are cut wherever something points."""

    def __init__(self, memory: Memory, extents: Extents, found: References, more_cuts: Ints) -> None:
        slots = [
            np.arange(each.start, each.end, memory.word_size) for each in memory.areas if each.name in GOT
        ]
        inner = np.unique(np.concatenate([found.target, more_cuts, *slots]))
        inner = inner[extents.at(inner) == NO_ROW]
        cuts = np.unique(np.concatenate([memory.starts, memory.ends, extents.start, extents.end, inner]))
        areas = memory.area_at(cuts)
        rows = np.flatnonzero(np.array([*map(holds_content, memory.areas), False])[areas])
        self.start, self.end, self.area = cuts[rows], cuts[rows + 1], areas[rows]
        self.extent = extents.at(self.start)  # or NO_ROW
        # References pass through these, and chains leave them out, as those of a watched link do.
        self.is_stub: Mask = (
            memory.where(self.start, *GOT, *PLT) | np.append(extents.is_stub, False)[self.extent]
        )
        # lld stores zeros for a section that only sets room aside, unless the script says NOLOAD.
        named = set(self.area[self.extent != NO_ROW].tolist())
        is_zero = [
            each.type == elf.SHT_NOBITS or (row not in named and _is_blank(memory, each))
            for row, each in enumerate(memory.areas)
        ]
        self.is_zero: Mask = np.array(is_zero, bool)[self.area]

    def __len__(self) -> int:
        return len(self.start)

    def at(self, addresses: Ints) -> Ints:
        return row_holding(self.start, self.end, addresses)


def _is_blank(memory: Memory, area: Area) -> bool:
    if (
        area.type != elf.SHT_PROGBITS
        or not area.flags & elf.SHF_WRITE
        or area.name in GOT
        or memory.image.is_dynamic
    ):
        return False
    [offset] = memory.offsets(np.array([area.start])).tolist()
    return not np.frombuffer(memory.image.contents.data[offset : offset + area.size], np.uint8).any()
