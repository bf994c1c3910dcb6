"""A linked image's own table of sections, whatever its format."""

import os
import struct
from collections.abc import Iterator
from typing import NamedTuple

from keepmark.objects.contents import Contents
from keepmark.objects.elf import constants as elf
from keepmark.objects.traits import Trait

MACHO_MAGIC = b"\xcf\xfa\xed\xfe"
MACHO_HEADER = struct.Struct("<16xI12x")  # the count of load commands
MACHO_COMMAND = struct.Struct("<II")
MACHO_SEGMENT = struct.Struct("<60xII4x")  # initial protection, count of sections
MACHO_SECTION = struct.Struct("<16s16sQQ16xI12x")
LC_SEGMENT_64 = 0x19
VM_PROT_WRITE = 2
S_ZERO_FILLS = (0x01, 0x0C, 0x12)
S_ATTR_INSTRUCTIONS = 0x80000400
S_ATTR_DEBUG = 0x02000000

PE_POINTER = struct.Struct("<60xI")
PE_HEADER = struct.Struct("<6xH4xIIH2x")  # sections, symbol table, symbols, size of the optional header
PE_SECTION = struct.Struct("<8sII20xI")
PE_SYMBOL_SIZE = 18
PE_TRAITS = {0x20: Trait.CODE, 0x80: Trait.ZERO_FILL, 0x80000000: Trait.WRITE}


class OutputSection(NamedTuple):
    name: str
    address: int
    load_address: int  # where its bytes are stored, if start-up code copies them
    size: int
    traits: int  # of CODE, WRITE and ZERO_FILL


class Layout(NamedTuple):
    sections: list[OutputSection]  # those that take room in the running program
    imports: list[str]  # the symbols that an ELF image leaves to shared libraries


def read_layout(contents: Contents) -> Layout:
    if bytes(contents.data[:4]) == MACHO_MAGIC:
        return Layout(list(_macho_sections(contents)), [])
    if bytes(contents.data[:2]) == b"MZ":
        return Layout(list(_pe_sections(contents)), [])
    return _elf_layout(contents)


def _unpack(contents: Contents, layout: struct.Struct, offset: int) -> tuple[int, ...]:
    return layout.unpack(contents.part(offset, layout.size, "a header"))


def _name(field: bytes) -> str:
    return os.fsdecode(field.partition(b"\0")[0])


def _elf_layout(contents: Contents) -> Layout:
    import numpy as np

    from keepmark.objects.elf.image import LinkedElf

    image = LinkedElf(contents)
    headers = [each for each in image.sections if each.flags & elf.SHF_ALLOC]
    if not headers:
        return Layout([], [])
    names = image.strings(image.header.names_index, np.array([each.name for each in headers]))
    target = image.header.target
    # Of each program header: type, offset, address, load address and size in the file
    entry = struct.Struct(target.order + ("I4xQQQQ16x" if target.bits == 64 else "IIIII12x"))
    table = contents.part(image.header.segments_offset, image.header.segment_count * entry.size, "a header")
    segments = [fields for kind, *fields in entry.iter_unpack(table) if kind == elf.PT_LOAD]
    sections = []
    for row, header in enumerate(headers):
        is_zero = header.type == elf.SHT_NOBITS
        stored = (
            load_address + header.offset - offset
            for offset, _, load_address, size in segments
            if offset <= header.offset < offset + size and not is_zero
        )
        traits = (
            Trait.CODE * bool(header.flags & elf.SHF_EXECINSTR)
            | Trait.WRITE * bool(header.flags & elf.SHF_WRITE)
            | Trait.ZERO_FILL * is_zero
        )
        name = os.fsdecode(names[row])
        sections.append(
            OutputSection(name, header.address, next(stored, header.address), header.size, traits)
        )
    return Layout(sections, [os.fsdecode(name) for name in image.dynamic_symbols().undefined])


def _macho_sections(contents: Contents) -> Iterator[OutputSection]:
    offset = MACHO_HEADER.size
    for _ in range(_unpack(contents, MACHO_HEADER, 0)[0]):
        command, length = _unpack(contents, MACHO_COMMAND, offset)
        if length < MACHO_COMMAND.size:
            raise contents.damaged("a load command is too short")
        if command == LC_SEGMENT_64:
            protection, count = _unpack(contents, MACHO_SEGMENT, offset)
            table = contents.part(offset + MACHO_SEGMENT.size, count * MACHO_SECTION.size, "a segment")
            for name, segment, address, size, flags in MACHO_SECTION.iter_unpack(table):
                traits = (
                    Trait.CODE * bool(flags & S_ATTR_INSTRUCTIONS)
                    | Trait.WRITE * bool(protection & VM_PROT_WRITE)
                    | Trait.ZERO_FILL * (flags & 0xFF in S_ZERO_FILLS)
                )
                if not flags & S_ATTR_DEBUG:
                    yield OutputSection(f"{_name(segment)},{_name(name)}", address, address, size, traits)
        offset += length


def _pe_sections(contents: Contents) -> Iterator[OutputSection]:
    (start,) = _unpack(contents, PE_POINTER, 0)
    count, symbols, symbol_count, optional_size = _unpack(contents, PE_HEADER, start)
    table = contents.part(
        start + PE_HEADER.size + optional_size, count * PE_SECTION.size, "the section table"
    )
    for field, size, address, flags in PE_SECTION.iter_unpack(table):
        name = _name(field)
        if name.startswith("/") and name[1:].isdecimal():  # a long name, in the string table
            offset = symbols + symbol_count * PE_SYMBOL_SIZE + int(name[1:])
            name = _name(bytes(contents.data[offset : offset + 256]))
        if not name.startswith((".debug", ".stab")):
            traits = sum(trait for flag, trait in PE_TRAITS.items() if flags & flag)
            yield OutputSection(name, address, address, size, traits)
