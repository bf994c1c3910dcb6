"""`.eh_frame`: which exception table and personality routine each function needs."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from keepmark.graph.arrays import Ints, Mask, starts_of
from keepmark.objects.elf.reader import ElfObjects
from keepmark.objects.elf.relocations import read_relocations
from keepmark.objects.frames import frame_entries
from keepmark.objects.tables import Relocations, rows_of
from keepmark.objects.traits import NO_ROW

FUNCTION_FIELD = 8  # where an FDE holds its function's address


class Unwinding(NamedTuple):
    """Relocations in pairs: each of `functions` needs what the same row of `needs` points to."""

    functions: Relocations
    needs: Relocations
    is_personality: Mask


def read_unwinding(objects: ElfObjects, loaded: Mask, exact: Mask) -> Unwinding:
    wanted = objects.tables.section_names.equal(b".eh_frame") & loaded
    rows, entries = np.flatnonzero(wanted), []
    headers = objects.content_headers[rows]
    joined, bounds = objects.contents_of(headers), starts_of(objects.sizes[headers]).tolist()
    for section, (first, end) in zip(rows.tolist(), pairwise(bounds), strict=True):
        # Without one of these augmentations, an FDE points to nothing but its own function.
        if b"zP" in (data := joined[first:end]) or b"zL" in data:
            entries += [(section, start, cie) for start, cie in frame_entries(data, objects.target.order)]
        else:
            wanted[section] = False
    nothing = Relocations(*[np.empty(0, np.int64)] * 4)
    if not entries:
        return Unwinding(nothing, nothing, np.empty(0, bool))
    chunks = zip(nothing, *read_relocations(objects, wanted, exact), strict=True)
    relocations = Relocations(*map(np.concatenate, chunks))

    sections, starts, cie_starts = np.array(entries).T
    keys = _key(sections, starts)
    entry = np.searchsorted(keys, _key(relocations.section, relocations.offset), "right") - 1
    cie = np.searchsorted(keys, _key(sections, cie_starts), "right") - 1
    in_cie = cie[entry] == entry
    is_function = ~in_cie & (relocations.offset == starts[entry] + FUNCTION_FIELD)
    # RISC-V and LoongArch also relocate a function's length and rows, with labels inside the function.
    symbols = objects.tables.symbols
    function_of, personality_of = np.full((2, len(keys)), NO_ROW)
    function_of[entry[is_function]] = np.flatnonzero(is_function)
    personality_of[entry[in_cie]] = np.flatnonzero(in_cie)
    homes = symbols.section[relocations.symbol]
    tables = np.flatnonzero(~in_cie & (function_of[entry] != NO_ROW) & (homes != homes[function_of[entry]]))
    with_personality = np.flatnonzero((function_of != NO_ROW) & (personality_of[cie] != NO_ROW))
    functions = np.concatenate([function_of[entry[tables]], function_of[with_personality]])
    needs = np.concatenate([tables, personality_of[cie[with_personality]]])
    is_personality = np.arange(len(needs)) >= len(tables)
    return Unwinding(rows_of(relocations, functions), rows_of(relocations, needs), is_personality)


def _key(sections: Ints, offsets: Ints) -> Ints:
    return sections.astype(np.int64) << 32 | offsets
