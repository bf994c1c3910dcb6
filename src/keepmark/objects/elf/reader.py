"""Relocatable ELF objects to plain tables.

Like tables of all the objects are joined first and decoded together, so the work per object is a few slices.
A *header* is a row of the joined section headers; only those with contents become rows of `Sections`.
"""

from collections.abc import Sequence

import numpy as np

from keepmark.graph.arrays import Ints, Mask, starts_of
from keepmark.objects.contents import Contents
from keepmark.objects.elf import constants as elf
from keepmark.objects.elf.header import Target, read_header
from keepmark.objects.elf.layout import Records, section_type, symbol_type
from keepmark.objects.strings import NO_NAME, PADDING, Names, Strings
from keepmark.objects.tables import Groups, Sections, Symbols, Tables, gather, require, with_common_sections
from keepmark.objects.traits import ABSOLUTE, NO_ROW, UNDEFINED, Binding, SymbolKind, Trait, Visibility

TRAITS_OF_FLAGS = {
    elf.SHF_ALLOC: Trait.ALLOC,
    elf.SHF_EXECINSTR: Trait.CODE,
    elf.SHF_WRITE: Trait.WRITE,
    elf.SHF_GNU_RETAIN: Trait.RETAIN,
    elf.SHF_MERGE: Trait.MERGE,
}
KINDS_OF_TYPES = {
    **dict.fromkeys(elf.FUNCTION_TYPES, SymbolKind.FUNCTION),
    elf.STT_OBJECT: SymbolKind.DATA,
    elf.STT_COMMON: SymbolKind.DATA,
    elf.STT_TLS: SymbolKind.DATA,
    elf.STT_SECTION: SymbolKind.SECTION,
    elf.STT_FILE: SymbolKind.FILE,
}
LARGEST_SECTION = 1 << 40  # leaves room to sort by section and offset in one 64-bit key


class ElfObjects:
    """The objects of one link, all for `target`. An empty one stands for a file that is not ELF."""

    def __init__(self, objects: Sequence[Contents], target: Target) -> None:
        self.objects = objects
        self.target = target
        names_index = self._join_section_headers()
        self.content_headers = np.flatnonzero(~np.isin(self.types, elf.BOOKKEEPING))
        self.row_of_header = np.full(len(self.headers), NO_ROW, np.int32)
        self.row_of_header[self.content_headers] = np.arange(len(self.content_headers))
        names = Names()
        file_names = names_index[self.file_of_header[self.content_headers]]
        section_names = self._strings(file_names, self.headers["name"][self.content_headers])
        symbols, common = self._symbols(names)
        groups, group_of_row = self._groups(symbols, names, section_names)
        sections = self._sections(section_names, group_of_row)
        is_in_debug = np.append(sections.has(Trait.DEBUG), [False] * 2)[symbols.section]
        symbols.kind[is_in_debug & (symbols.kind < SymbolKind.LABEL)] = SymbolKind.LABEL
        tables = Tables(sections, section_names, symbols, names, groups)
        self.tables = with_common_sections(
            tables, common, b"COMMON", elf.SHT_NOBITS, elf.SHF_ALLOC | elf.SHF_WRITE
        )

    def contents_of(self, headers: Ints, entry_size: int = 1, tail: bytes = b"") -> bytes:
        files, sizes = self.file_of_header[headers], self.sizes[headers]
        self.require(files, sizes % entry_size == 0, "a table ends in the middle of an entry")
        self.require(files, self.types[headers] != elf.SHT_NOBITS, "a table has no contents")
        return gather(self.objects, files, self.offsets[headers], sizes, tail)

    def section_bytes(self, row: int) -> bytes:
        return self.contents_of(self.content_headers[row : row + 1])

    def header_at(self, files: Ints, indices: Ints) -> Ints:
        """The headers that these section indices mean in these files."""
        headers = self.first_header.take(files) + indices
        self.require(files, headers < self.first_header[1:].take(files), "a section index is out of range")
        return headers

    def symbol_at(self, files: Ints, indices: Ints) -> Ints:
        rows = self.first_symbol.take(files) + indices
        self.require(files, rows < self.first_symbol[1:].take(files), "a symbol index is out of range")
        return rows

    def require(self, files: Ints, valid: Mask, cause: str) -> None:
        require(self.objects, files, valid, cause)

    def _join_section_headers(self) -> Ints:
        """Also returns each file's header of section names."""
        places = np.zeros((len(self.objects), 4), np.int64)
        for file, contents in enumerate(self.objects):
            if contents.data:
                header = read_header(contents)
                places[file] = header.sections_offset, header.section_count, header.names_index, header.os_abi
        starts, counts, names_index, self.os_abi = places.T
        files, entry = np.arange(len(self.objects), dtype=np.int32), section_type(self.target)
        self.headers = np.frombuffer(gather(self.objects, files, starts, counts * entry.itemsize), entry)
        self.first_header = starts_of(counts)
        self.file_of_header = np.repeat(files, counts)
        self.types = self.headers["type"].astype(np.uint32)
        self.offsets = self.headers["offset"].astype(np.int64)
        self.sizes = self.headers["size"].astype(np.int64)
        self.sizes[self.types == elf.SHT_NULL] = 0
        self.offsets[self.sizes == 0] = 0
        lengths = np.array([len(contents.data) for contents in self.objects], np.int64)[self.file_of_header]
        inside = (self.offsets >= 0) & (self.sizes <= lengths - self.offsets) | (self.types == elf.SHT_NOBITS)
        inside &= (self.sizes >= 0) & (self.sizes < LARGEST_SECTION)
        self.require(self.file_of_header, inside, "a section lies past the end of the file")
        names_headers: Ints = self.first_header[:-1] + names_index
        return names_headers

    def _strings(self, tables: Ints, offsets: Ints) -> Strings:
        """The strings at these offsets of these headers' contents."""
        is_used = np.zeros(len(self.headers), bool)
        is_used[tables] = True
        used = np.flatnonzero(is_used)
        bases = np.zeros(len(self.headers), np.int64)
        bases[used] = starts_of(self.sizes[used])[:-1]
        if not (is_inside := offsets < self.sizes.take(tables)).all():
            self.require(self.file_of_header[tables], is_inside, "a name lies outside its table")
        return Strings(self.contents_of(used, tail=PADDING), bases.take(tables) + offsets)

    def _symbols(self, names: Names) -> tuple[Symbols, Ints]:
        """Also returns the rows of the common symbols."""
        tables, entry = np.flatnonzero(self.types == elf.SHT_SYMTAB), symbol_type(self.target)
        owners = self.file_of_header[tables]
        self.require(owners[1:], owners[1:] != owners[:-1], "it has two symbol tables")
        raw = np.frombuffer(self.contents_of(tables, entry.itemsize), entry)
        counts = np.zeros(len(self.objects), np.int64)
        counts[owners] = self.sizes[tables] // entry.itemsize
        self.first_symbol = starts_of(counts)
        files = np.repeat(owners, counts[owners])

        string_tables = np.repeat(self.header_at(owners, self.headers["link"][tables]), counts[owners])
        named = np.flatnonzero(raw["name"])
        numbers = np.zeros(len(raw), np.int32)
        numbers[named] = names.intern_all(self._strings(string_tables[named], raw["name"][named]))

        sections, common = self._symbol_sections(raw, files)
        bindings = _bindings(raw["info"] >> 4)
        kinds = _kinds(raw["info"] & 0xF, bindings, numbers, names, self.target)
        values = raw["value"].astype(np.int64) & (LARGEST_SECTION - 1)
        if self.target.machine == elf.EM_ARM:
            values[kinds == SymbolKind.FUNCTION] &= ~1  # the Thumb bit
        hidden = np.isin(raw["other"] & 3, (elf.STV_INTERNAL, elf.STV_HIDDEN))
        visibility = np.where(hidden, np.uint8(Visibility.HIDDEN), np.uint8(Visibility.DEFAULT))
        sizes = raw["size"].astype(np.int64) & (LARGEST_SECTION - 1)
        return Symbols(files, numbers, sections, values, sizes, bindings, kinds, visibility), common

    def _symbol_sections(self, raw: Records, files: Ints) -> tuple[Ints, Ints]:
        indices = raw["section"].astype(np.int64)
        is_common = indices == elf.SHN_COMMON
        if self.target.machine == elf.EM_X86_64:
            is_common |= indices == elf.SHN_X86_64_LCOMMON
        is_special = indices >= elf.SHN_LORESERVE
        for table in np.flatnonzero(self.types == elf.SHT_SYMTAB_SHNDX):
            file = self.file_of_header[table]
            rows = np.arange(self.first_symbol[file], self.first_symbol[file + 1])
            extended = np.frombuffer(self.contents_of(np.array([table]), 4), self.target.order + "I")
            if len(extended) != len(rows):
                raise self.objects[file].damaged("its table of section indices has the wrong length")
            escaped = indices[rows] == elf.SHN_XINDEX
            indices[rows[escaped]], is_special[rows[escaped]] = extended[escaped], False
        sections = self.row_of_header[self.header_at(files, np.where(is_special, 0, indices))]
        sections[(sections == NO_ROW) & (indices != elf.SHN_UNDEF)] = ABSOLUTE
        sections[indices == elf.SHN_UNDEF] = UNDEFINED
        return sections, np.flatnonzero(is_common)

    def _groups(self, symbols: Symbols, names: Names, section_names: Strings) -> tuple[Groups, Ints]:
        """Also returns the group of each section."""
        headers = np.flatnonzero((self.types == elf.SHT_GROUP) & (self.sizes > 0))
        files = self.file_of_header[headers]
        words = np.frombuffer(self.contents_of(headers, 4), self.target.order + "I")
        counts = self.sizes[headers] // 4
        flag_words = starts_of(counts)[:-1]
        groups = np.repeat(np.arange(len(headers), dtype=np.int32), counts - 1)
        members = self.row_of_header[self.header_at(files[groups], np.delete(words, flag_words))]
        group_of_row = np.full(len(self.content_headers), NO_ROW, np.int32)
        group_of_row[members[members != NO_ROW]] = groups[members != NO_ROW]

        signers = self.symbol_at(files, self.headers["info"][headers])
        signatures = symbols.name[signers]
        by_section = (signatures == 0) & (symbols.section[signers] >= 0)
        signatures[by_section] = names.intern(section_names.pick(symbols.section[signers[by_section]]))
        signatures[words[flag_words] & elf.GRP_COMDAT == 0] = NO_NAME
        return Groups(files, signatures), group_of_row

    def _sections(self, names: Strings, group_of_row: Ints) -> Sections:
        headers = self.content_headers
        files, types = self.file_of_header[headers], self.types[headers]
        flags = self.headers["flags"][headers].astype(np.uint32)
        traits = np.zeros(len(headers), np.uint16)
        for flag, trait in TRAITS_OF_FLAGS.items():
            traits[flags & flag != 0] |= trait.value
        traits[types == elf.SHT_NOBITS] |= Trait.ZERO_FILL.value
        traits[names.equal(b".eh_frame", b".sframe")] |= Trait.UNWIND.value
        is_debug = names.start_with(*elf.DEBUG_PREFIXES)
        traits[is_debug & (flags & elf.SHF_ALLOC == 0)] |= Trait.DEBUG.value
        links = np.where(flags & elf.SHF_LINK_ORDER, self.headers["link"][headers], 0)
        linked = self.row_of_header[self.header_at(files, links)]
        alignment = self.headers["alignment"][headers].astype(np.uint32)
        return Sections(files, self.sizes[headers], traits, types, flags, alignment, group_of_row, linked)


def _bindings(raw: Ints) -> Ints:
    table = np.full(16, Binding.GLOBAL, np.uint8)
    table[[elf.STB_LOCAL, elf.STB_WEAK]] = Binding.LOCAL, Binding.WEAK
    return table[raw]


def _kinds(types: Ints, bindings: Ints, numbers: Ints, names: Names, target: Target) -> Ints:
    table = np.full(16, SymbolKind.OTHER, np.uint8)
    table[list(KINDS_OF_TYPES)] = list(KINDS_OF_TYPES.values())
    kinds = table[types]
    mapping = elf.MAPPING_PREFIXES if target.machine in elf.MAPPING_MACHINES else ()
    is_label = names.strings.start_with(b"\0", b".L")[numbers]
    is_label |= names.strings.start_with(*mapping)[numbers] & np.isin(types, elf.MAPPING_TYPES)
    kinds[is_label & (bindings == Binding.LOCAL) & (kinds < SymbolKind.LABEL)] = SymbolKind.LABEL
    if target.machine in elf.ANCHOR_MACHINES:  # An anchor that the assembler kept stands for its section.
        is_anchor = names.strings.start_with(*elf.ANCHOR_PREFIXES)[numbers]
        kinds[is_anchor & (bindings == Binding.LOCAL)] = SymbolKind.SECTION
    return kinds
