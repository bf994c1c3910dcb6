"""An image's bytes, cut into the smallest pieces that a reference can mean."""

import numpy as np

from keepmark.analysis.lone.extents import Extents
from keepmark.analysis.lone.symbols import GOT, PLT, holds_content
from keepmark.graph.arrays import Ints, Mask
from keepmark.objects.code.references import References
from keepmark.objects.elf.memory import Memory, row_holding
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

    def __len__(self) -> int:
        return len(self.start)

    def at(self, addresses: Ints) -> Ints:
        return row_holding(self.start, self.end, addresses)
