"""Making definitions roots by editing an ELF object's flags. Sections are never renamed or split."""

import os
import struct
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from keepmark.objects.contents import Contents
from keepmark.objects.elf import constants as elf
from keepmark.objects.elf.header import read_header
from keepmark.objects.elf.reader import ElfObjects
from keepmark.objects.traits import SymbolKind, Trait

FLAGS_OFFSET = 8  # in a section header
OS_ABI_NONE, OS_ABI_GNU = 0, 3


class Riders(NamedTuple):
    """What stays in the image only because it shares a section with a retained definition."""

    symbol: str  # the first retained definition there
    section: str
    size: int
    symbols: list[str]


class Flagged(NamedTuple):
    data: bytes
    symbols: set[str]  # those that are now roots; a common symbol has no section to flag
    riders: list[Riders]


def flag_retained(contents: Contents, wanted: Collection[str]) -> Flagged:
    header = read_header(contents)
    objects = ElfObjects([contents], header.target)
    tables = objects.tables
    symbols, sections = tables.symbols, tables.sections
    is_placed = (symbols.section >= 0) & (symbols.section < len(objects.content_headers))
    by_section: dict[int, dict[str, tuple[int, int]]] = {}
    for row in np.flatnonzero(is_placed & (symbols.kind < SymbolKind.LABEL)):
        name = os.fsdecode(tables.names.strings[symbols.name[row]])
        by_section.setdefault(int(symbols.section[row]), {})[name] = symbols.value[row], symbols.size[row]
    data, flagged, riders = bytearray(contents.data), set(), []
    flags = struct.Struct(header.target.order + header.target.word)
    for section, extents in by_section.items():
        retained = [name for name in extents if name in wanted]
        flagged.update(retained)
        if not retained or sections.traits[section] & Trait.RETAIN:
            continue
        index = int(objects.content_headers[section])
        offset = header.sections_offset + index * header.target.section_header.size + FLAGS_OFFSET
        flags.pack_into(data, offset, flags.unpack_from(data, offset)[0] | elf.SHF_GNU_RETAIN)
        if others := dict(_others(extents, retained)):
            size = sum(int(size) for _, size in set(others.values()))
            riders.append(Riders(retained[0], os.fsdecode(tables.section_names[section]), size, list(others)))
    if flagged and header.os_abi == OS_ABI_NONE and data != contents.data:  # GNU ld and gold need this too
        data[elf.EI_OSABI] = OS_ABI_GNU
    return Flagged(bytes(data), flagged, riders)


def _others(
    extents: dict[str, tuple[int, int]], retained: list[str]
) -> Iterator[tuple[str, tuple[int, int]]]:
    taken = {extents[name] for name in retained}  # so that aliases do not count
    return ((name, extent) for name, extent in extents.items() if extent not in taken and extent[1])
