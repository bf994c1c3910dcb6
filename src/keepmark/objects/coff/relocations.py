"""The relocations of chosen COFF sections, a chunk at a time."""

from collections.abc import Iterator

import numpy as np

from keepmark.graph.arrays import Ints, Mask, ranges
from keepmark.objects.coff import constants as coff
from keepmark.objects.coff.reader import CoffObjects
from keepmark.objects.places import (
    UNKNOWN,
    chunks_of,
    items_at,
    require_inside,
    words_at,
    x86_immediate_sizes,
)
from keepmark.objects.tables import Relocations
from keepmark.objects.traits import SymbolKind, Trait

ENTRY = np.dtype([("offset", "<u4"), ("symbol", "<u4"), ("type", "<u2")])
# The types whose place holds the offset as it is: absolute, or from the start of the image or section
PLAIN_TYPES = {
    coff.MACHINE_AMD64: (0x1, 0x2, 0x3, 0xB),
    coff.MACHINE_ARM64: (0x1, 0x2, 0x8, 0xE),
    coff.MACHINE_I386: (0x6, 0x7, 0xB),
    coff.MACHINE_ARMNT: (0x1, 0x2, 0xF),
}
AMD64_REL32 = 0x4
I386_REL32 = 0x14
ARM64_PAGEBASE_REL21 = 0x4
AMD64_FUNCTION_ENTRY = 12  # in `.pdata`: the start, the end, and the unwind data


def read_relocations(objects: CoffObjects, wanted: Mask, exact: Mask) -> Iterator[Relocations]:
    """Those of `wanted` sections. Addends are worked out where they point into an `exact` section."""
    headers, symbols = objects.raw.headers, objects.tables.symbols
    needs_addend = (symbols.kind == SymbolKind.SECTION) & np.append(exact, [False] * 2)[symbols.section]
    sections = np.flatnonzero(wanted[: len(headers)] & (headers["count"] > 0))
    files = objects.raw.file_of_section[sections]
    starts, counts = (headers[column][sections].astype(np.int64) for column in ("relocations", "count"))
    # Where 16 bits are too few, the first entry holds the count.
    spills = (headers["flags"][sections] & coff.SCN_LNK_NRELOC_OVFL != 0) & (counts == 0xFFFF)
    counts[spills] = words_at(objects.objects, files[spills], starts[spills]) - 1
    starts[spills] += ENTRY.itemsize
    sizes = counts * ENTRY.itemsize
    require_inside(objects.objects, files, starts, sizes, "a table of relocations")
    for chunk in chunks_of(sizes):
        # Each section has a small table of its own, so taking entries is faster than joining tables.
        homes, owners = np.repeat(sections[chunk], counts[chunk]), np.repeat(files[chunk], counts[chunk])
        places = ranges(np.zeros_like(chunk), counts[chunk]) * ENTRY.itemsize + np.repeat(
            starts[chunk], counts[chunk]
        )
        raw = items_at(objects.objects, owners, places, ENTRY)
        targets = objects.symbol_at(owners, raw["symbol"])
        offsets = raw["offset"].astype(np.int64) - headers["address"][homes]
        addends = np.zeros(len(raw), np.int64)
        rows = np.flatnonzero(needs_addend[targets])
        addends[rows] = _pointed_to(objects, homes[rows], offsets[rows], raw["type"][rows])
        yield Relocations(homes, offsets, targets, addends)


def _pointed_to(objects: CoffObjects, sections: Ints, offsets: Ints, types: Ints) -> Ints:
    """The linker does not care where in a section, but a chain has to name the right static there."""
    files, tables, machine = objects.raw.file_of_section[sections], objects.tables, objects.machine
    last = np.maximum(tables.sections.size[sections] - 4, 0)
    starts = objects.raw.headers["offset"][sections] + np.clip(offsets, 0, last)
    words, in_code = words_at(objects.objects, files, starts), tables.sections.has(Trait.CODE)[sections]
    addends = np.where(np.isin(types, PLAIN_TYPES.get(machine, ())), words, UNKNOWN)
    if machine == coff.MACHINE_AMD64:
        rows = np.flatnonzero((types == AMD64_REL32) & in_code)
        before = words_at(objects.objects, files[rows], starts[rows] - 4).astype("<i4")
        addends[rows] = words[rows] + x86_immediate_sizes(before.view(np.uint8).reshape(-1, 4))
        is_end = tables.section_names.where(sections).start_with(b".pdata") & (
            offsets % AMD64_FUNCTION_ENTRY == 4
        )
        addends[is_end] -= 1
    elif machine == coff.MACHINE_ARM64:
        is_page = types == ARM64_PAGEBASE_REL21
        addends[is_page] = (words >> 29 & 0x3 | words >> 3 & 0x1FFFFC)[is_page]
    elif machine == coff.MACHINE_I386:
        addends = np.where((types == I386_REL32) & in_code, words, addends)
    return addends
