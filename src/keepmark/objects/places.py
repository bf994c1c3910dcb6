"""Places in sections and files, for the formats that state no sizes and keep addends in the contents."""

from collections.abc import Sequence

import numpy as np

from keepmark.graph.arrays import Ints, Mask
from keepmark.objects.contents import Contents
from keepmark.objects.tables import require

OFFSET_BITS = 40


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


def require_inside(objects: Sequence[Contents], files: Ints, starts: Ints, sizes: Ints, what: str) -> None:
    lengths = np.array([len(contents.data) for contents in objects], np.int64)[files]
    inside = (sizes == 0) | ((starts >= 0) & (sizes > 0) & (sizes <= lengths - starts))
    require(objects, files, inside, f"{what} lies past the end of the file")


def words_at(objects: Sequence[Contents], files: Ints, starts: Ints) -> Ints:
    """The little-endian, signed 32-bit word at each place. Fastest when the files come in runs."""
    require_inside(objects, files, starts, np.full(len(files), 4), "a relocation")
    words = np.empty(len(files), np.int64)
    runs = np.flatnonzero(np.diff(files, prepend=-1)).tolist()
    for first, end in zip(runs, [*runs[1:], len(files)], strict=False):
        data = objects[files[first]].data
        words[first:end] = np.ndarray(len(data) - 3, "<i4", data, strides=(1,))[starts[first:end]]
    return words
