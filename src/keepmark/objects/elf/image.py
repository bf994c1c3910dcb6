"""Linked ELF files: what a shared library defines and needs, and what an image holds."""

import os
import struct
from functools import cached_property
from typing import NamedTuple

import numpy as np

from keepmark.hosts import as_text
from keepmark.objects.contents import Contents
from keepmark.objects.elf import constants as elf
from keepmark.objects.elf.debug_link import debug_file
from keepmark.objects.elf.header import SectionHeader, read_header, section_headers
from keepmark.objects.elf.layout import Records, relocation_type, symbol_type
from keepmark.objects.strings import PADDING, Strings

VER_NDX_GLOBAL = 1
VERSYM_HIDDEN = 0x8000


class DynamicSymbols(NamedTuple):
    defined: list[bytes]
    undefined: list[bytes]


class LinkedElf:
    def __init__(self, contents: Contents) -> None:
        self.contents = contents
        self.header = read_header(contents)
        self.sections = list(section_headers(contents, self.header))

    @cached_property
    def debug(self) -> Contents:
        """The file with its debug information. If that is another, its symbols serve where this has none."""
        return debug_file(self.contents)

    @property
    def soname(self) -> str:
        return next(iter(self._dynamic_strings(elf.DT_SONAME)), os.path.basename(self.contents.path))

    @property
    def needed(self) -> list[str]:
        return self._dynamic_strings(elf.DT_NEEDED)

    @property
    def run_path(self) -> list[str]:
        lists = self._dynamic_strings(elf.DT_RUNPATH) or self._dynamic_strings(elf.DT_RPATH)
        return [folder for each in lists for folder in each.split(":")]

    @property
    def is_dynamic(self) -> bool:
        return self._of_type(elf.SHT_DYNAMIC) is not None

    @property
    def has_initialisers(self) -> bool:
        """Beyond the one that `crtbegin` gives every library, which shows by its use of `__cxa_finalize`."""
        table = self._of_type(elf.SHT_INIT_ARRAY)
        entries = table.size // (self.header.target.bits // 8) if table else 0
        return entries > (b"__cxa_finalize" in self.dynamic_symbols().undefined)

    def unused_exports(self) -> list[bytes]:
        """The strong definitions that none of its own dynamic relocations names."""
        symbols, names = self.symbol_table(elf.SHT_DYNSYM)
        is_idle = (
            (symbols["info"] >> 4 == elf.STB_GLOBAL)
            & (symbols["section"] != elf.SHN_UNDEF)
            & (symbols["size"] > 0)
        )
        for section in (each for each in self.sections if each.type in (elf.SHT_REL, elf.SHT_RELA)):
            entry = relocation_type(self.header.target, section.type == elf.SHT_RELA)
            info = np.frombuffer(self._data(section), entry, section.size // entry.itemsize)["info"]
            used = symbols["value"][
                np.minimum(info >> (8 if self.header.target.bits == 32 else 32), len(symbols) - 1)
            ]
            is_idle &= ~np.isin(symbols["value"], used)
        return names.pick(np.flatnonzero(is_idle))

    def dynamic_symbols(self) -> DynamicSymbols:
        """Leaves out definitions of old versions, which no unversioned name can meet."""
        symbols, names = self.symbol_table(elf.SHT_DYNSYM)
        is_global = symbols["info"] >> 4 != elf.STB_LOCAL
        is_defined = symbols["section"] != elf.SHN_UNDEF
        is_current = self._versions(len(symbols)) & VERSYM_HIDDEN == 0
        return DynamicSymbols(
            names.pick(np.flatnonzero(is_global & is_defined & is_current)),
            names.pick(np.flatnonzero(is_global & ~is_defined)),
        )

    def unversioned_imports(self) -> list[bytes]:
        """The names that it cannot load without, and that no library with versions defined at its link."""
        symbols, names = self.symbol_table(elf.SHT_DYNSYM)
        is_needed = (symbols["info"] >> 4 == elf.STB_GLOBAL) & (symbols["section"] == elf.SHN_UNDEF)
        return names.pick(np.flatnonzero(is_needed & (self._versions(len(symbols)) <= VER_NDX_GLOBAL)))

    def _versions(self, count: int) -> Records:
        if versions := self._of_type(elf.SHT_GNU_VERSYM):
            data = self.contents.part(versions.offset, 2 * count, "the table of versions")
            return np.frombuffer(data, self.header.target.order + "H")
        return np.zeros(count, np.uint16)

    def symbol_table(self, table_type: int = elf.SHT_SYMTAB) -> tuple[Records, Strings]:
        entry = symbol_type(self.header.target)
        table = self._of_type(table_type)
        if table is None and table_type == elf.SHT_SYMTAB and self.debug is not self.contents:
            return self._separate_symbols()
        if table is None:
            return np.empty(0, entry), Strings.of([])
        symbols = np.frombuffer(self._data(table), entry, table.size // entry.itemsize)
        return symbols, self.strings(table.link, symbols["name"])

    def _separate_symbols(self) -> tuple[Records, Strings]:
        """Stripping may renumber the sections, but it keeps those that are loaded, and their order."""
        other = LinkedElf(self.debug)
        symbols, names = other.symbol_table()
        ours, theirs = (
            [
                index
                for index, each in enumerate(file.sections[: elf.SHN_LORESERVE])
                if each.flags & elf.SHF_ALLOC
            ]
            for file in (self, other)
        )
        if len(ours) != len(theirs):
            raise self.debug.damaged(f"its sections are not those of {self.contents.label}")
        numbers = np.arange(elf.SHN_XINDEX + 1)
        numbers[: elf.SHN_LORESERVE] = elf.SHN_UNDEF
        numbers[theirs] = ours
        symbols = symbols.copy()
        symbols["section"] = numbers[symbols["section"]]
        return symbols, names

    def strings(self, table_index: int, offsets: Records) -> Strings:
        if table_index >= len(self.sections) or (offsets > self.sections[table_index].size).any():
            raise self.contents.damaged("a name lies outside its table")
        return Strings(b"".join([self._data(self.sections[table_index]), PADDING]), offsets.astype(np.int64))

    def _of_type(self, section_type: int) -> SectionHeader | None:
        return next((section for section in self.sections if section.type == section_type), None)

    def _data(self, section: SectionHeader) -> memoryview:
        return self.contents.part(section.offset, section.size, "a section")

    def dynamic_values(self, *tags: int) -> list[int]:
        dynamic = self._of_type(elf.SHT_DYNAMIC)
        if dynamic is None:
            return []
        entry = struct.Struct(self.header.target.order + 2 * self.header.target.word)
        entries = entry.iter_unpack(self._data(dynamic)[: dynamic.size - dynamic.size % entry.size])
        return [value for found, value in entries if found in tags]

    def _dynamic_strings(self, tag: int) -> list[str]:
        dynamic, offsets = self._of_type(elf.SHT_DYNAMIC), np.array(self.dynamic_values(tag), np.uint64)
        names = self.strings(dynamic.link, offsets).pick(slice(None)) if dynamic else []
        return list(map(as_text, names))
