"""The relocations of chosen Mach-O sections, a chunk at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from keepmark.graph.arrays import Ints, Mask
from keepmark.objects.macho import constants as macho
from keepmark.objects.macho.reader import MachObjects
from keepmark.objects.places import chunks_of, require_inside, words_at
from keepmark.objects.tables import gather
from keepmark.objects.traits import NO_ROW

ENTRY = np.dtype([("offset", "<u4"), ("details", "<u4")])
IMMEDIATE_BYTES = {
    macho.X86_64_RELOC_SIGNED_1: 1,
    macho.X86_64_RELOC_SIGNED_2: 2,
    macho.X86_64_RELOC_SIGNED_4: 4,
}


class Fixups(NamedTuple):
    """Each names a symbol, or else points to a place in its own file."""

    header: Ints
    offset: Ints  # in the section
    symbol: Ints  # or NO_ROW
    target_atom: Ints  # in its own file, or negative
    target_offset: Ints
    is_subtracted: Mask

    def where(self, chosen: Mask | Ints) -> "Fixups":
        return Fixups(*(column[chosen] for column in self))  # type: ignore[arg-type]


def read_fixups(objects: MachObjects, wanted: Mask) -> Iterator[Fixups]:
    """Those of the `wanted` headers."""
    counts = objects.headers["count"].astype(np.int64)
    headers = np.flatnonzero(wanted & (counts > 0))
    for chunk in chunks_of(counts[headers] * ENTRY.itemsize):
        yield decode(objects, headers[chunk])


def decode(objects: MachObjects, headers: Ints) -> Fixups:
    counts, starts = (
        objects.headers[column][headers].astype(np.int64) for column in ("count", "relocations")
    )
    owners, sizes = objects.file_of_header[headers], counts * ENTRY.itemsize
    require_inside(objects.objects, owners, starts, sizes, "a table of relocations")
    raw = np.frombuffer(gather(objects.objects, owners, starts, sizes), ENTRY)
    homes = np.repeat(headers, counts)
    is_x86 = objects.target.cpu == macho.CPU_TYPE_X86_64
    if not is_x86:  # these hold a number in place of a symbol
        is_real = raw["details"] >> 28 != macho.ARM64_RELOC_ADDEND
        raw, homes = raw[is_real], homes[is_real]
    files, offsets = objects.file_of_header[homes], raw["offset"].astype(np.int64)
    objects.require(
        files, offsets < objects.sizes[homes], "a relocation is scattered, or outside its section"
    )
    numbers, types = (raw["details"] & 0xFFFFFF).astype(np.int64), raw["details"] >> 28
    is_named = raw["details"] >> 27 & 1 == 1

    symbols, atoms, inner = np.full((3, len(raw)), NO_ROW, np.int64)
    named = symbols[is_named] = objects.symbol_at(files[is_named], numbers[is_named])
    atoms[is_named], inner[is_named] = (
        objects.tables.symbols.section[named],
        objects.tables.symbols.value[named],
    )

    rows = np.flatnonzero(~is_named & (numbers != 0))
    addresses = words_at(objects.objects, files[rows], objects.offsets[homes[rows]] + offsets[rows])
    ends = objects.addresses[homes[rows]] + offsets[rows] + 4
    for relocation_type, size in IMMEDIATE_BYTES.items() if is_x86 else ():
        ends[types[rows] == relocation_type] += size
    addresses += ends * (raw["details"][rows] >> 24 & 1)  # relative to the end of the instruction
    sections = objects.header_at(files[rows], numbers[rows])
    atoms[rows], inner[rows] = objects.atom_at(sections, addresses - objects.addresses[sections])
    subtractor = macho.X86_64_RELOC_SUBTRACTOR if is_x86 else macho.ARM64_RELOC_SUBTRACTOR
    return Fixups(homes, offsets, symbols, atoms, inner, types == subtractor)
