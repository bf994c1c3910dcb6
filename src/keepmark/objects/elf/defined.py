"""What one ELF object defines. Each compile with marks asks, so this does without importing numpy."""

import os
import struct
from collections.abc import Iterator
from itertools import repeat

from keepmark.objects.contents import Contents
from keepmark.objects.elf import constants as elf
from keepmark.objects.elf.header import SectionHeader, Target, read_header, section_headers

# The name, type and binding, section and size of a symbol, in the order of ELF64 and of ELF32.
SYMBOL_FIELDS = {64: "IBxH8xQ", 32: "I4xIBxH"}


def defined_in(contents: Contents) -> Iterator[tuple[str, str, bool, bool, bool, int]]:
    """The fields of each `DefinedSymbol`."""
    header = read_header(contents)
    target, sections = header.target, list(section_headers(contents, header))
    table = next((each for each in sections if each.type == elf.SHT_SYMTAB), None)
    if table is None:
        return
    try:
        names = bytes(_bytes_of(contents, sections[table.link]))
        section_names = bytes(_bytes_of(contents, sections[header.names_index]))
        for name_at, info, index, size in _entries(contents, table, sections, target):
            kind, is_local = info & 0xF, info >> 4 == elf.STB_LOCAL
            if kind in (elf.STT_SECTION, elf.STT_FILE) or not index:
                continue
            name = _string(names, name_at)
            if is_local and _is_label(name, kind, target):
                continue
            if index == -elf.SHN_COMMON or (index, target.machine) == (
                -elf.SHN_X86_64_LCOMMON,
                elf.EM_X86_64,
            ):
                yield os.fsdecode(name), "COMMON", False, True, False, size
            elif index > 0 and (home := sections[index]).type not in elf.BOOKKEEPING:
                section = _string(section_names, home.name)
                if home.flags & elf.SHF_ALLOC or not section.startswith(elf.DEBUG_PREFIXES):
                    traits = kind in elf.FUNCTION_TYPES, not is_local, bool(home.flags & elf.SHF_GNU_RETAIN)
                    yield os.fsdecode(name), os.fsdecode(section), *traits, size
    except (IndexError, ValueError, struct.error) as error:
        raise contents.damaged("its symbol table is not valid") from error


def _entries(
    contents: Contents, table: SectionHeader, sections: list[SectionHeader], target: Target
) -> Iterator[tuple[int, int, int, int]]:
    """A reserved section index, such as SHN_ABS, is negated."""
    entries = struct.iter_unpack(target.order + SYMBOL_FIELDS[target.bits], _bytes_of(contents, table))
    if target.bits == 32:
        entries = ((name, info, index, size) for name, size, info, index in entries)
    wide = next((each for each in sections if each.type == elf.SHT_SYMTAB_SHNDX), None)
    escapes = struct.iter_unpack(target.order + "I", _bytes_of(contents, wide)) if wide else repeat((0,))
    for (name, info, index, size), (escape,) in zip(entries, escapes, strict=wide is not None):
        yield (
            name,
            info,
            escape if index == elf.SHN_XINDEX else -index if index >= elf.SHN_LORESERVE else index,
            size,
        )


def _is_label(name: bytes, kind: int, target: Target) -> bool:
    is_mapping = kind in elf.MAPPING_TYPES and target.machine in elf.MAPPING_MACHINES
    return not name or name.startswith((b".L", *elf.MAPPING_PREFIXES * is_mapping))


def _bytes_of(contents: Contents, section: SectionHeader) -> memoryview:
    return contents.part(section.offset, section.size, "a section")


def _string(table: bytes, offset: int) -> bytes:
    return table[offset : table.index(0, offset)]
