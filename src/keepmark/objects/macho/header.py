"""The header and load commands of one Mach-O file, and the slices of a universal one. Needs no numpy."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from keepmark.objects.contents import Contents, Format
from keepmark.objects.macho import constants as macho

HEADER = struct.Struct("<7I")
COMMAND = struct.Struct("<II")
SYMBOL_TABLE = struct.Struct("<8x4I")
SEGMENTS = {macho.LC_SEGMENT: struct.Struct("<48xI4x"), macho.LC_SEGMENT_64: struct.Struct("<64xI4x")}
SECTIONS = {4: struct.Struct("<16s16sIIIIIII8x"), 8: struct.Struct("<16s16sQQIIIII12x")}


class Target(NamedTuple):
    cpu: int
    subtype: int
    word_size: int


class SectionHeader(NamedTuple):
    name: bytes
    segment: bytes
    address: int
    size: int
    offset: int
    alignment: int
    relocations_offset: int
    relocation_count: int
    flags: int


class SymtabCommand(NamedTuple):
    offset: int = 0
    entries: int = 0
    strings_offset: int = 0
    strings_size: int = 0


class Header(NamedTuple):
    target: Target
    type: int
    flags: int
    sections: bytes  # their headers, from every segment
    symbols: SymtabCommand

    def section_headers(self) -> Iterator[SectionHeader]:
        return map(SectionHeader._make, SECTIONS[self.target.word_size].iter_unpack(self.sections))


def read_header(contents: Contents) -> Header:
    fields = HEADER.unpack(contents.part(0, HEADER.size, "the Mach-O header"))
    magic, cpu, subtype, file_type, count, size, flags = fields
    if magic not in (macho.MH_MAGIC, macho.MH_MAGIC_64):
        raise contents.damaged("no valid Mach-O header")
    word_size = 8 if magic == macho.MH_MAGIC_64 else 4
    commands = contents._replace(data=contents.part(24 + word_size, size, "the load commands"))
    sections, symbols, position = b"", SymtabCommand(), 0
    for _ in range(count):
        kind, length = COMMAND.unpack(commands.part(position, COMMAND.size, "a load command"))
        if length < COMMAND.size:
            raise contents.damaged("a load command has no length")
        if layout := SEGMENTS.get(kind):
            (section_count,) = layout.unpack(commands.part(position, layout.size, "a segment"))
            table_size = section_count * SECTIONS[word_size].size
            sections += commands.part(position + layout.size, table_size, "the section table")
        elif kind == macho.LC_SYMTAB:
            symbols = SymtabCommand(
                *SYMBOL_TABLE.unpack(commands.part(position, SYMBOL_TABLE.size, "a table"))
            )
        position += length
    return Header(
        Target(cpu, subtype & macho.CPU_SUBTYPE_BITS, word_size), file_type, flags, sections, symbols
    )


def slices(contents: Contents) -> dict[tuple[int, int], Contents]:
    """The parts of a universal file, by CPU type and subtype."""
    magic, count = struct.unpack(">II", contents.part(0, 8, "the universal header"))
    entry = struct.Struct(">IIQQ8x" if magic == macho.FAT_MAGIC_64 else ">IIII4x")
    table = contents.part(8, count * entry.size, "the table of slices")
    if not count:
        raise contents.damaged("it is universal, and has no slice")
    return {
        (cpu, subtype & macho.CPU_SUBTYPE_BITS): contents._replace(data=contents.part(start, size, "a slice"))
        for cpu, subtype, start, size in entry.iter_unpack(table)
    }


def slice_for(contents: Contents, target: Target) -> Contents | None:
    """The file itself, unless it is universal. Failing the very subtype, another of the same CPU serves."""
    if contents.format is not Format.UNIVERSAL:
        return contents
    parts = slices(contents)
    related = (part for (cpu, _), part in parts.items() if cpu == target.cpu)
    return parts.get((target.cpu, target.subtype)) or next(related, None)
