"""The file header and section headers of one ELF file. Needs no numpy."""

import struct
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from keepmark.objects.contents import Contents
from keepmark.objects.elf import constants as elf

IDENT_SIZE = 16


class Target(NamedTuple):
    """Files can be linked together only if these agree."""

    bits: int
    order: str  # `<` or `>`
    machine: int

    @property
    def word(self) -> str:
        return "Q" if self.bits == 64 else "I"

    @property
    def section_header(self) -> struct.Struct:
        return _layout(self, "IIwwwwIIww")


@cache
def _layout(target: Target, codes: str) -> struct.Struct:
    """In `codes`, `w` stands for the target's word."""
    return struct.Struct(target.order + codes.replace("w", target.word))


class SectionHeader(NamedTuple):
    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


class Header(NamedTuple):
    target: Target
    type: int
    os_abi: int
    segments_offset: int
    segment_count: int
    sections_offset: int
    section_count: int
    names_index: int
    flags: int
    entry: int


def read_header(contents: Contents) -> Header:
    ident = bytes(contents.part(0, IDENT_SIZE, "the ELF header"))
    if ident[:4] != b"\x7fELF" or ident[4] not in (1, 2) or ident[5] not in (1, 2):
        raise contents.damaged("no valid ELF header")
    target = Target(32 * ident[4], "<" if ident[5] == 1 else ">", 0)
    layout = _layout(target, "HHIwwwIHHHHHH")
    fields = layout.unpack(contents.part(IDENT_SIZE, layout.size, "the ELF header"))
    file_type, machine, _, start, segments, sections, flags, _, _, segment_count, _, count, names = fields
    entry = target.section_header
    if sections and (count == 0 or names == elf.SHN_XINDEX):  # too many sections for the header's 16 bits
        first = SectionHeader(*entry.unpack(contents.part(sections, entry.size, "the section table")))
        count, names = count or first.size, first.link if names == elf.SHN_XINDEX else names
    contents.part(sections, count * entry.size, "the section table")
    if count and names >= count:
        raise contents.damaged("the table of section names is missing")
    target = Target(target.bits, target.order, machine)
    return Header(
        target, file_type, ident[elf.EI_OSABI], segments, segment_count, sections, count, names, flags, start
    )


def section_headers(
    contents: Contents, header: Header, first: int = 0, count: int | None = None
) -> Iterator[SectionHeader]:
    entry = header.target.section_header
    size = (header.section_count if count is None else count) * entry.size
    table = contents.part(header.sections_offset + first * entry.size, size, "the section table")
    return map(SectionHeader._make, entry.iter_unpack(table))
