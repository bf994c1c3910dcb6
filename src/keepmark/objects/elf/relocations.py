"""The relocations of chosen sections, a chunk at a time."""

from collections.abc import Iterator

import numpy as np

from keepmark.errors import KeepmarkError
from keepmark.graph.arrays import Ints, Mask
from keepmark.objects.contents import Contents
from keepmark.objects.elf import addends
from keepmark.objects.elf import constants as elf
from keepmark.objects.elf.header import Target, read_header
from keepmark.objects.elf.layout import relocation_type
from keepmark.objects.elf.reader import ElfObjects
from keepmark.objects.places import chunks_of
from keepmark.objects.tables import Relocations, gather
from keepmark.objects.traits import NO_ROW, Binding, SymbolKind, Trait, Visibility

# By machine: the types that no shared library may have, and those that it may not have to a name that another
# image could replace. Sources: the psABIs. x86-64's are 32, 32S and TPOFF32, then PC32. AArch64's are
# MOVW_UABS_G0_NC and TLSLE_ADD_TPREL_HI12, then ADR_PREL_LO21 and ADR_PREL_PG_HI21.
NOT_FOR_LIBRARIES = {elf.EM_X86_64: ((10, 11, 23), (2,)), elf.EM_AARCH64: ((264, 549), (274, 275))}


def read_relocations(objects: ElfObjects, wanted: Mask, exact: Mask) -> Iterator[Relocations]:
    """Those of `wanted` sections. Addends are worked out where they point into an `exact` section."""
    symbols = objects.tables.symbols
    needs_addend = (symbols.kind == SymbolKind.SECTION) & (symbols.section >= 0)
    needs_addend[needs_addend] = exact[symbols.section[needs_addend]]
    for table_type in (elf.SHT_RELA, elf.SHT_REL, elf.SHT_CREL):
        tables = np.flatnonzero(objects.types == table_type)
        patched = objects.header_at(objects.file_of_header[tables], objects.headers["info"][tables])
        sections = objects.row_of_header[patched]
        chosen = (sections != NO_ROW) & wanted[sections] if len(wanted) else np.zeros(len(tables), bool)
        tables, sections = tables[chosen], sections[chosen]
        if not len(tables):
            continue
        if table_type == elf.SHT_CREL:
            label = objects.objects[objects.file_of_header[tables[0]]].label
            raise KeepmarkError(f"{label}: compact relocations are not supported; build without -Wa,--crel")
        for chunk in chunks_of(objects.sizes[tables]):
            yield _decode(objects, tables[chunk], sections[chunk], table_type == elf.SHT_RELA, needs_addend)


def _decode(objects: ElfObjects, tables: Ints, sections: Ints, rela: bool, needs_addend: Mask) -> Relocations:
    entry = relocation_type(objects.target, rela)
    raw = np.frombuffer(objects.contents_of(tables, entry.itemsize), entry)
    counts = objects.sizes[tables] // entry.itemsize
    indices, types = split_info(raw["info"].astype(np.int64), objects.target)
    symbols = objects.symbol_at(np.repeat(objects.file_of_header[tables], counts), indices)
    found = Relocations(
        np.repeat(sections, counts), raw["offset"].astype(np.int64), symbols, np.zeros_like(symbols)
    )
    rows = np.flatnonzero(needs_addend[symbols])
    if len(rows):
        site = addends.AddendSites(
            types[rows],
            raw["addend"][rows].astype(np.int64) if rela else None,
            _bytes_around(objects, found.section[rows], found.offset[rows]),
            objects.tables.sections.has(Trait.CODE)[found.section[rows]],
        )
        found.addend[rows] = addends.pointed_to(objects.target, site)
    return found


def needs_fixed_address(member: Contents) -> bool:
    """Whether an object has a relocation that no shared library may, as it can without `-fPIC`."""
    target = read_header(member).target
    if target.bits != 64 or target.machine not in NOT_FOR_LIBRARIES:
        return False
    objects, (never, only_to_own) = ElfObjects([member], target), NOT_FOR_LIBRARIES[target.machine]
    sections, symbols = objects.tables.sections, objects.tables.symbols
    tables = np.flatnonzero(objects.types == elf.SHT_RELA)
    patched = objects.header_at(objects.file_of_header[tables], objects.headers["info"][tables])
    tables = tables[np.append(sections.has(Trait.ALLOC), False)[objects.row_of_header[patched]]]
    entry = relocation_type(target, True)
    raw = np.frombuffer(objects.contents_of(tables, entry.itemsize), entry)
    indices, types = split_info(raw["info"].astype(np.int64), target)
    is_preemptible = (symbols.binding != Binding.LOCAL) & (symbols.visibility == Visibility.DEFAULT)
    rows = objects.symbol_at(np.zeros_like(indices), indices)
    return bool((np.isin(types, never) | (np.isin(types, only_to_own) & is_preemptible[rows])).any())


def split_info(info: Ints, target: Target) -> tuple[Ints, Ints]:
    """The symbol's index and the relocation's type."""
    if target.bits == 32:
        return info >> 8, info & 0xFF
    high, low = (info >> 32) & 0xFFFFFFFF, info & 0xFFFFFFFF
    return (low, high) if target == Target(64, "<", elf.EM_MIPS) else (high, low)


def _bytes_around(objects: ElfObjects, sections: Ints, offsets: Ints) -> Ints:
    """A row for each place: the four bytes before it and the four at it."""
    headers = objects.content_headers[sections]
    files, starts = objects.file_of_header[headers], objects.offsets[headers] + offsets - 4
    inside = (offsets >= 0) & (offsets <= objects.sizes[headers]) & (objects.types[headers] != elf.SHT_NOBITS)
    objects.require(files, inside & (starts >= 0), "a relocation lies outside its section")
    lengths = np.array([len(contents.data) for contents in objects.objects])
    data = gather(objects.objects, files, np.minimum(starts, lengths[files] - 8), np.full(len(files), 8))
    return np.frombuffer(data, np.uint8).reshape(-1, 8)
