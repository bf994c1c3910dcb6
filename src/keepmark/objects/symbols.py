"""The symbols that a linked image defines, with their addresses."""

from typing import NamedTuple

import numpy as np

from keepmark.graph.arrays import Ints, Mask
from keepmark.hosts import as_text
from keepmark.objects.contents import Contents, Format
from keepmark.objects.elf import constants as elf
from keepmark.objects.elf.image import LinkedElf
from keepmark.objects.macho import constants as macho
from keepmark.objects.macho import header as macho_header
from keepmark.objects.strings import PADDING, Strings
from keepmark.objects.traits import ABSOLUTE, NO_ROW

UNKNOWN_SIZE = -1


class ImageSymbols(NamedTuple):
    names: Strings
    address: Ints
    size: Ints
    section: Ints  # a row of `Layout.sections`, ABSOLUTE, or NO_ROW where `address` is not one in memory
    is_global: Mask
    source: Ints  # the row in `sources` of the file symbol that it follows, or NO_ROW
    sources: list[bytes]
    exports: list[bytes] | None  # None where they are not known
    is_blank: Mask | None = None  # writable, and stored as zeros; only in a static ELF image
    entry: Ints | None = None  # its index in an ELF image's table

    def absolute_values(self) -> dict[str, int]:
        """Of the global symbols that lie in no section."""
        rows = np.flatnonzero((self.section == ABSOLUTE) & self.is_global)
        return dict(zip(map(as_text, self.names.pick(rows)), self.address[rows].tolist(), strict=True))


def read_symbols(image: Contents) -> ImageSymbols:
    """A stripped image has none, and those of a PE image are not read."""
    if image.format is Format.ELF:
        return _elf_symbols(LinkedElf(image))
    if image.format is Format.MACHO:
        return _macho_symbols(image)
    none = np.zeros(0, np.int64)
    return ImageSymbols(Strings.of([]), none, none, none, none.astype(bool), none, [], None)


def _elf_symbols(image: LinkedElf) -> ImageSymbols:
    table, names = image.symbol_table()
    kinds = table["info"] & 0xF
    files = np.flatnonzero(kinds == elf.STT_FILE)
    is_named = (table["name"] != 0) & (kinds != elf.STT_FILE) & (kinds != elf.STT_SECTION)
    rows = np.flatnonzero(is_named & (table["section"] != elf.SHN_UNDEF))
    table, kinds = table[rows], kinds[rows]

    in_memory = [index for index, each in enumerate(image.sections) if each.flags & elf.SHF_ALLOC]
    row_of_section = np.full(max(len(image.sections), elf.SHN_XINDEX + 1), NO_ROW)
    row_of_section[in_memory] = np.arange(len(in_memory))
    row_of_section[elf.SHN_LORESERVE :] = NO_ROW
    row_of_section[elf.SHN_ABS] = ABSOLUTE
    addresses = table["value"].astype(np.uint64)
    if image.header.target.machine == elf.EM_ARM:  # Bit 0 of a function's value marks Thumb code (AAELF32).
        addresses[kinds == elf.STT_FUNC] &= ~np.uint64(1)
    homes = np.where(kinds == elf.STT_TLS, NO_ROW, row_of_section[table["section"]])
    # A script's symbol keeps its value in a section that is empty or `(COPY)`, though that is not loaded.
    homes[(homes == NO_ROW) & (kinds == elf.STT_NOTYPE)] = ABSOLUTE
    return ImageSymbols(
        names=names.where(rows),
        address=addresses,
        size=table["size"].astype(np.int64),
        section=homes,
        is_global=table["info"] >> 4 != elf.STB_LOCAL,
        source=np.searchsorted(files, rows) - 1,
        sources=names.pick(files),
        exports=image.dynamic_symbols().defined,
        is_blank=None if image.is_dynamic else _blank_symbols(image, table),
        entry=rows,
    )


def _blank_symbols(image: LinkedElf, table: "np.typing.NDArray[np.void]") -> Mask:
    is_blank = np.zeros(len(table), bool)
    for index, section in enumerate(image.sections):
        if section.type == elf.SHT_PROGBITS and section.flags & elf.SHF_WRITE:
            data = np.frombuffer(image.contents.part(section.offset, section.size, "a section"), np.uint8)
            rows, filled = np.flatnonzero(table["section"] == index), np.flatnonzero(data)
            starts = (table["value"][rows].astype(np.uint64) - np.uint64(section.address)).astype(np.int64)
            ends = starts + table["size"][rows].astype(np.int64)
            is_blank[rows] = (ends > starts) & (filled.searchsorted(starts) == filled.searchsorted(ends))
    return is_blank


def _macho_symbols(image: Contents) -> ImageSymbols:
    header = macho_header.read_header(image)
    where, word = header.symbols, f"<u{header.target.word_size}"
    entry = np.dtype([("name", "<u4"), ("type", "u1"), ("section", "u1"), ("flags", "<u2"), ("value", word)])
    table = np.frombuffer(image.part(where.offset, where.entries * entry.itemsize, "the symbol table"), entry)
    table = table[table["type"] & (macho.N_STAB | macho.N_TYPE) == macho.N_SECT]
    if (table["name"] > where.strings_size).any():
        raise image.damaged("a name lies outside its table")
    text = bytes(image.part(where.strings_offset, where.strings_size, "the table of names"))
    names = Strings(text + PADDING, table["name"].astype(np.int64))

    numbered = enumerate(header.section_headers(), 1)
    in_memory = [number for number, each in numbered if not each.flags & macho.S_ATTR_DEBUG]
    row_of_section = np.full(max([0xFF, *in_memory]) + 1, NO_ROW)
    row_of_section[in_memory] = np.arange(len(in_memory))
    is_global = table["type"] & (macho.N_EXT | macho.N_PEXT) == macho.N_EXT
    return ImageSymbols(
        names=names,
        address=table["value"].astype(np.uint64),
        size=np.full(len(table), UNKNOWN_SIZE),
        section=row_of_section[table["section"]],
        is_global=is_global,
        source=np.full(len(table), NO_ROW),
        sources=[],
        exports=names.pick(np.flatnonzero(is_global)),
    )
