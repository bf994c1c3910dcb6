"""How much of each mergeable section is left once equal constants are shared."""

from collections import Counter
from itertools import chain
from typing import NamedTuple

import numpy as np

from keepmark.graph.arrays import Ints, Mask
from keepmark.objects.elf.reader import ElfObjects
from keepmark.objects.traits import Trait

SHF_STRINGS = 0x20
MOST_COMPARED_BYTES = 1 << 20  # past this it slows the link, for a tiny share of its image


class Shares(NamedTuple):
    """For some sections, the bytes that each brings to the image."""

    rows: Ints
    alone: Ints  # of constants that no other kept section holds
    shared: Ints  # of the others, where it is the first to hold them


class MergedConstants:
    """Where the mergeable sections lie. Holds none of the objects' large tables."""

    def __init__(self, objects: ElfObjects) -> None:
        sections = objects.tables.sections
        self._rows = np.flatnonzero(
            sections.has(Trait.MERGE) & sections.has(Trait.ALLOC) & ~sections.has(Trait.ZERO_FILL)
        )
        headers = objects.content_headers[self._rows]
        self._objects, self._sizes = objects.objects, objects.sizes[headers]
        self._places = np.column_stack(
            [
                sections.file[self._rows],
                objects.offsets[headers],
                self._sizes,
                objects.headers["entry_size"][headers].astype(np.int64),
                sections.flags[self._rows] & SHF_STRINGS,
            ]
        )

    def shares(self, is_kept: Mask) -> Shares:
        chosen = is_kept[self._rows]
        chosen &= self._sizes[chosen].sum() <= MOST_COMPARED_BYTES
        places = self._places[chosen].tolist()
        held = [self._entries(*place) for place in places]
        holders = Counter(chain.from_iterable(held))
        common = {entry for entry, count in holders.items() if count > 1}
        unclaimed = set(common)
        alone, shared = [], []
        for entries, (*_, entry_size, is_text) in zip(held, places, strict=True):
            end = int(bool(is_text) and entry_size == 1)  # the NUL that splitting took off
            own, claimed = entries - common, entries & unclaimed
            unclaimed -= claimed
            alone.append(sum(map(len, own)) + end * len(own))
            shared.append(sum(map(len, claimed)) + end * len(claimed))
        return Shares(self._rows[chosen], np.array(alone, np.int64), np.array(shared, np.int64))

    def _entries(self, file: int, offset: int, size: int, entry_size: int, is_text: int) -> set[bytes]:
        data = bytes(self._objects[file].data[offset : offset + size])
        if is_text and entry_size == 1:
            return set(data.split(b"\0")) - {b""}
        if is_text or not 0 < entry_size < size:  # wide strings are compared a section at a time
            return {data}
        return {data[start : start + entry_size] for start in range(0, size, entry_size)}
