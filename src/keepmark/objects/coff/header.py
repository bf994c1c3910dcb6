"""The file header and section headers of one COFF object or PE image. Needs no numpy."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from keepmark.objects.contents import Contents, Format

HEADER = struct.Struct("<HH4xIIH2x")
BIG_HEADER = struct.Struct("<6xH36xIII")
SECTION = struct.Struct("<8sIIII12xI")
SIGNATURE_FIELD = 0x3C
PE32_MAGIC = b"\x0b\x01"
EXPORT_DIRECTORY = 0
DEBUG_DIRECTORY = 6


class Header(NamedTuple):
    machine: int
    sections_offset: int
    section_count: int
    symbols_offset: int
    symbol_count: int  # auxiliary records included
    is_big: bool = False  # /bigobj: section numbers have 32 bits
    optional_offset: int = 0

    @property
    def symbol_size(self) -> int:
        return 20 if self.is_big else 18


class SectionHeader(NamedTuple):
    name: bytes
    memory_size: int
    address: int
    size: int
    offset: int
    flags: int


def read_header(contents: Contents) -> Header:
    if bytes(contents.data[:4]) == b"\0\0\xff\xff":
        machine, count, *symbols = BIG_HEADER.unpack(contents.part(0, BIG_HEADER.size, "the COFF header"))
        return Header(machine, BIG_HEADER.size, count, symbols[0], symbols[1], is_big=True)
    start = 0
    if contents.format is Format.PE:
        start = int.from_bytes(contents.part(SIGNATURE_FIELD, 4, "the DOS header"), "little") + 4
        if bytes(contents.part(start - 4, 4, "the PE header")) != b"PE\0\0":
            raise contents.damaged("no valid PE header")
    machine, count, symbols_offset, symbol_count, optional_size = HEADER.unpack(
        contents.part(start, HEADER.size, "the COFF header")
    )
    start += HEADER.size
    return Header(machine, start + optional_size, count, symbols_offset, symbol_count, optional_offset=start)


def section_headers(contents: Contents, header: Header) -> Iterator[SectionHeader]:
    table = contents.part(header.sections_offset, header.section_count * SECTION.size, "the section table")
    return map(SectionHeader._make, SECTION.iter_unpack(table))


def directory(image: Contents, header: Header, index: int) -> tuple[int, int]:
    """The address and size of one of an image's special tables."""
    is_32_bit = bytes(image.part(header.optional_offset, 2, "the PE header")) == PE32_MAGIC
    entry = header.optional_offset + (96 if is_32_bit else 112) + 8 * index
    return (
        struct.unpack("<II", image.part(entry, 8, "the PE header"))
        if entry < header.sections_offset
        else (0, 0)
    )


def named_sections(contents: Contents, prefix: bytes) -> dict[bytes, memoryview]:
    """The contents of the sections whose long names start so."""
    header = read_header(contents)
    names = bytes(contents.data[header.symbols_offset + header.symbol_count * header.symbol_size :]) + b"\0"
    found = {}
    for section in section_headers(contents, header) if prefix in names else ():
        digits = section.name.rstrip(b"\0").removeprefix(b"/")
        if digits.isdigit() and names.startswith(prefix, start := int(digits)):
            found[names[start : names.index(0, start)]] = contents.part(
                section.offset, section.size, "a section"
            )
    return found
