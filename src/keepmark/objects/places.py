"""Places in sections and files: their order, their extent, and what relocations there point to."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keepmark.graph.arrays import Ints, Mask
from keepmark.objects.contents import Contents
from keepmark.objects.tables import require

OFFSET_BITS = 40
CHUNK_BYTES = 4 << 20
# No symbol lies here, so the reference is put down to the section as a whole.
UNKNOWN = -(1 << 41)

X86_IMMEDIATE_BYTES = {0x69: 4, 0x6B: 1, 0x80: 1, 0x81: 4, 0x83: 1, 0xC0: 1, 0xC1: 1, 0xC6: 1, 0xC7: 4}
X86_TEST_IMMEDIATE_BYTES = {0xF6: 1, 0xF7: 4}


def place_keys(sections: Ints, offsets: Ints) -> Ints:
    """Numbers that sort by section, then by offset."""
    return (sections.astype(np.int64) << OFFSET_BITS) + offsets


def sizes_by_gaps(homes: Ints, offsets: Ints, counts: Mask, section_sizes: Ints) -> Ints:
    """Each symbol that `counts` runs up to the next such, or to the end of its section."""
    rows = np.flatnonzero(counts)
    starts, place = np.unique(place_keys(homes[rows], offsets[rows]), return_inverse=True)
    gaps = np.diff(starts, append=np.iinfo(np.int64).max)[place]
    sizes = np.zeros(len(homes), np.int64)
    sizes[rows] = np.clip(section_sizes[homes[rows]] - offsets[rows], 0, gaps)
    return sizes


def chunks_of(sizes: Ints) -> list[Ints]:
    """The indices of tables of these sizes, in runs that are small enough to decode at once."""
    return np.split(np.arange(len(sizes)), np.flatnonzero(np.diff(np.cumsum(sizes) // CHUNK_BYTES)) + 1)


def require_inside(objects: Sequence[Contents], files: Ints, starts: Ints, sizes: Ints, what: str) -> None:
    lengths = np.array([len(contents.data) for contents in objects], np.int64)[files]
    inside = (sizes == 0) | ((starts >= 0) & (sizes > 0) & (sizes <= lengths - starts))
    require(objects, files, inside, f"{what} lies past the end of the file")


def items_at(objects: Sequence[Contents], files: Ints, starts: Ints, item: np.dtype[Any]) -> NDArray[Any]:
    """The item at each place, which must lie within its file. Fastest when the files come in runs."""
    items = np.empty(len(files), f"V{item.itemsize}")
    runs = np.flatnonzero(np.diff(files, prepend=-1)).tolist()
    for first, end in zip(runs, [*runs[1:], len(files)], strict=False):
        data = objects[files[first]].data
        everywhere = np.ndarray(len(data) - item.itemsize + 1, items.dtype, data, strides=(1,))
        items[first:end] = everywhere[starts[first:end]]
    return items.view(item)


def words_at(objects: Sequence[Contents], files: Ints, starts: Ints) -> Ints:
    """The little-endian, signed 32-bit word at each place."""
    require_inside(objects, files, starts, np.full(len(files), 4), "a relocation")
    return items_at(objects, files, starts, np.dtype("<i4")).astype(np.int64)


def x86_immediate_sizes(before: Ints) -> Ints:
    """How many bytes follow a RIP-relative displacement, given a row of the four bytes before each."""
    prefix, opcode, modrm = before[:, 1], before[:, 2], before[:, 3]
    immediate = np.zeros(len(before), np.int64)
    for code, size in X86_IMMEDIATE_BYTES.items():
        immediate[opcode == code] = size
    for code, size in X86_TEST_IMMEDIATE_BYTES.items():
        immediate[(opcode == code) & (modrm == 0x05)] = size
    immediate[(immediate == 4) & (prefix == 0x66)] = 2
    immediate[(modrm & 0xC7 != 0x05) | (prefix == 0x0F)] = 0
    return immediate
