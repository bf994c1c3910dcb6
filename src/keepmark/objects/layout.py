"""A linked image's own table of sections, whatever its format."""

import struct
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from keepmark.hosts import as_text
from keepmark.objects.coff import constants as coff
from keepmark.objects.coff import header as coff_header
from keepmark.objects.contents import Contents, Format
from keepmark.objects.elf import constants as elf
from keepmark.objects.elf.image import LinkedElf
from keepmark.objects.macho import constants as macho
from keepmark.objects.macho import header as macho_header
from keepmark.objects.traits import Trait

PE_TRAITS = {
    coff.SCN_CNT_CODE: Trait.CODE,
    coff.SCN_CNT_UNINITIALIZED_DATA: Trait.ZERO_FILL,
    coff.SCN_MEM_WRITE: Trait.WRITE,
}
LONGEST_NAME = 256


class OutputSection(NamedTuple):
    name: str
    address: int
    load_address: int  # where its bytes are stored, if start-up code copies them
    size: int
    traits: int  # of CODE, WRITE, ZERO_FILL and THREAD_LOCAL


class Layout(NamedTuple):
    sections: list[OutputSection]  # those that take room in the running program
    imports: list[str]  # the symbols that an ELF image leaves to shared libraries
    # By name: the load addresses that an ELF image's headers give to sections with nothing to store
    unstored: Mapping[str, int] = {}


def read_layout(contents: Contents) -> Layout:
    if contents.format is Format.ELF:
        return _elf_layout(LinkedElf(contents))
    if contents.format is Format.PE:
        return Layout(list(_pe_sections(contents)), [])
    if contents.format is Format.UNIVERSAL:
        contents = next(iter(macho_header.slices(contents).values()))
    return Layout(list(_macho_sections(contents)), [])


def joined_by_name(sections: list[OutputSection]) -> list[OutputSection]:
    """Sections of one name count as one."""
    by_name: dict[str, OutputSection] = {}
    for section in sections:
        first = by_name.get(section.name)
        by_name[section.name] = first._replace(size=first.size + section.size) if first else section
    return list(by_name.values())


def _name(field: bytes) -> str:
    return as_text(field.partition(b"\0")[0])


def _elf_layout(image: LinkedElf) -> Layout:
    headers = [each for each in image.sections if each.flags & elf.SHF_ALLOC]
    if not headers:
        return Layout([], [])
    names = image.strings(image.header.names_index, np.array([each.name for each in headers]))
    target = image.header.target
    # Of each program header: type, offset, address, load address, and size in the file and in memory
    entry = struct.Struct(target.order + ("I4xQQQQQ8x" if target.bits == 64 else "IIIIII8x"))
    table = image.contents.part(
        image.header.segments_offset, image.header.segment_count * entry.size, "a header"
    )
    segments = [fields for kind, *fields in entry.iter_unpack(table) if kind == elf.PT_LOAD]
    sections, unstored = [], {}
    for row, header in enumerate(headers):
        is_zero = header.type == elf.SHT_NOBITS
        stored = (
            load_address + header.offset - offset
            for offset, _, load_address, size, _ in segments
            if offset <= header.offset < offset + size and not is_zero
        )
        traits = (
            Trait.CODE * bool(header.flags & elf.SHF_EXECINSTR)
            | Trait.WRITE * bool(header.flags & elf.SHF_WRITE)
            | Trait.ZERO_FILL * is_zero
            | Trait.THREAD_LOCAL * bool(header.flags & elf.SHF_TLS)
        )
        name = as_text(names[row])
        for _, address, load_address, _, size in segments if is_zero else ():
            if address <= header.address < address + size:
                unstored[name] = load_address + header.address - address
        sections.append(
            OutputSection(name, header.address, next(stored, header.address), header.size, traits)
        )
    return Layout(sections, [as_text(name) for name in image.dynamic_symbols().undefined], unstored)


def _macho_sections(contents: Contents) -> Iterator[OutputSection]:
    for section in macho_header.read_header(contents).section_headers():
        segment = _name(section.segment)
        traits = (
            Trait.CODE
            * bool(section.flags & (macho.S_ATTR_PURE_INSTRUCTIONS | macho.S_ATTR_SOME_INSTRUCTIONS))
            | Trait.WRITE * (segment != "__TEXT")
            | Trait.ZERO_FILL * (section.flags & macho.SECTION_TYPE in macho.ZERO_FILL_TYPES)
        )
        if not section.flags & macho.S_ATTR_DEBUG:
            name = f"{segment},{_name(section.name)}"
            yield OutputSection(name, section.address, section.address, section.size, traits)


def _pe_sections(contents: Contents) -> Iterator[OutputSection]:
    header = coff_header.read_header(contents)
    for section in coff_header.section_headers(contents, header):
        name = _name(section.name)
        if name.startswith("/") and name[1:].isdecimal():  # a long name, in the string table
            offset = header.symbols_offset + header.symbol_count * header.symbol_size + int(name[1:])
            name = _name(bytes(contents.data[offset : offset + LONGEST_NAME]))
        if not name.startswith((".debug", ".stab")):
            traits = sum(trait for flag, trait in PE_TRAITS.items() if section.flags & flag)
            yield OutputSection(name, section.address, section.address, section.memory_size, traits)
