"""What one object defines. The readers that need numpy are imported on demand."""

import os
from typing import TYPE_CHECKING, NamedTuple

from keepmark.errors import KeepmarkError
from keepmark.objects.contents import Contents, Format, open_contents
from keepmark.objects.elf.defined import defined_in
from keepmark.objects.elf.header import read_header
from keepmark.objects.traits import Binding, SymbolKind, Trait

if TYPE_CHECKING:
    from keepmark.objects.tables import Tables


class DefinedSymbol(NamedTuple):
    name: str
    section: str
    is_function: bool
    is_external: bool
    is_retained: bool
    size: int


def read_tables(contents: Contents) -> "Tables":
    from keepmark.objects.coff import header as coff
    from keepmark.objects.coff.reader import CoffObjects
    from keepmark.objects.elf.reader import ElfObjects
    from keepmark.objects.macho import header as macho
    from keepmark.objects.macho.reader import MachObjects

    if contents.format is Format.ELF:
        return ElfObjects([contents], read_header(contents).target).tables
    if contents.format is Format.MACHO:
        return MachObjects([contents], macho.read_header(contents).target).tables
    if contents.format is Format.COFF:
        return CoffObjects([contents], coff.read_header(contents).machine).tables
    contents.refuse_if_unsupported()
    raise KeepmarkError(f"{contents.label}: not an object file of a format that keepmark reads")


def defined_symbols(path: str | os.PathLike[str]) -> list[DefinedSymbol]:
    contents = open_contents(path)
    if contents.format is Format.ELF:
        return list(map(DefinedSymbol._make, defined_in(contents)))
    if contents.format is not Format.UNIVERSAL:
        return _defined_in(read_tables(contents))
    from keepmark.objects.macho import header as macho

    every_cpu = (_defined_in(read_tables(part)) for part in macho.slices(contents).values())
    return list({symbol.name: symbol for symbols in every_cpu for symbol in symbols}.values())


def _defined_in(tables: "Tables") -> list[DefinedSymbol]:
    symbols, retained = tables.symbols, tables.sections.has(Trait.RETAIN)
    return [
        DefinedSymbol(
            os.fsdecode(tables.names.strings[symbols.name[row]]),
            os.fsdecode(tables.section_names[symbols.section[row]]),
            bool(symbols.kind[row] == SymbolKind.FUNCTION),
            bool(symbols.binding[row] != Binding.LOCAL),
            bool(retained[symbols.section[row]]),
            int(symbols.size[row]),
        )
        for row in ((symbols.section >= 0) & (symbols.kind < SymbolKind.LABEL)).nonzero()[0]
    ]
