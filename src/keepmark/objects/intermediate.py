"""ELF and COFF objects that carry intermediate code for link-time optimisation."""

import re
import sys
from typing import NamedTuple

from keepmark.objects.coff import header as coff
from keepmark.objects.contents import Contents, Format
from keepmark.objects.elf.header import read_header, section_headers
from keepmark.objects.modules import LtoModule, ModuleSymbol
from keepmark.objects.traits import Binding

GCC_TABLE = b".gnu.lto_.symtab"
GCC_TYPES = b".gnu.lto_.ext_symtab"
GCC_PREFIX = b".gnu.lto_"
GCC_BODY = re.compile(rb"\.gnu\.lto_\*?([^.].*?)\.(\d+)(?:\.[0-9a-f]{8,})?")
LLVM_SECTION = b".llvm.lto"
# Name, comdat, kind, then visibility, size and slot
GCC_SYMBOL = re.compile(rb"([^\0]*)\0([^\0]*)\0([\0-\4])(.)(.{8}).{4}", re.DOTALL)
GCC_KINDS = (
    (Binding.GLOBAL, True),
    (Binding.WEAK, True),
    (Binding.GLOBAL, False),
    (Binding.WEAK, False),
    (Binding.COMMON, True),
)
GCC_FUNCTION = 1
GCC_HIDDEN = (2, 3)  # `GCCPV_INTERNAL` and `GCCPV_HIDDEN` in lto-symtab.h


class GccModule(NamedTuple):
    module: LtoModule  # lists no statics
    unit_ids: list[int]  # as the optimiser's dumps call its units
    orders: dict[bytes, int]  # each function's place among the symbols of its unit; and some variables'


def named_sections(contents: Contents, prefix: bytes) -> dict[bytes, memoryview]:
    if contents.format is Format.COFF:  # MinGW's GCC writes the same sections
        return coff.named_sections(contents, prefix)
    header = read_header(contents)
    if not header.section_count:
        return {}
    (table,) = section_headers(contents, header, header.names_index, 1)
    names = bytes(contents.part(table.offset, table.size, "the table of section names")) + b"\0"
    if prefix not in names:
        return {}
    return {
        names[each.name : names.index(0, each.name)]: contents.part(each.offset, each.size, "a section")
        for each in section_headers(contents, header)
        if names.startswith(prefix, each.name)
    }


def read_gcc_module(contents: Contents) -> GccModule | None:
    sections = named_sections(contents, GCC_PREFIX)
    symbols, unit_ids = [], []
    for name in (name for name in sections if name.startswith(GCC_TABLE)):
        unit = name.removeprefix(GCC_TABLE)
        unit_ids += [int(digits, 16) for digits in re.findall(rb"[0-9a-f]+", unit)]
        types = bytes(sections.get(GCC_TYPES + unit, b""))[1::2]  # a version, then two bytes a symbol
        for index, (symbol, comdat, kind, visibility, size) in enumerate(GCC_SYMBOL.findall(sections[name])):
            is_function = types[index : index + 1] == bytes([GCC_FUNCTION])
            common_size = int.from_bytes(size, sys.byteorder) & 0xFFFFFFFF
            found = ModuleSymbol(symbol, *GCC_KINDS[kind[0]], is_function, comdat, common_size=common_size)
            symbols.append(found._replace(is_hidden=found.is_defined and visibility[0] in GCC_HIDDEN))
    orders = {body[1]: int(body[2]) for body in map(GCC_BODY.fullmatch, sections) if body}
    module = LtoModule(
        b"", symbols, tuple(orders), has_kinds=any(name.startswith(GCC_TYPES) for name in sections)
    )
    return GccModule(module, unit_ids, orders) if sections else None
