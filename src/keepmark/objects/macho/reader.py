"""Relocatable Mach-O objects to plain tables.

The linker keeps or strips *atoms*, so those are the rows of `Sections`. A section is cut into atoms at its
symbols if its object says `.subsections_via_symbols`, and at each entry if it holds literals or records.
A *header* is a row of the joined section headers of all the objects.
"""

from collections.abc import Collection, Sequence

import numpy as np

from keepmark.graph.arrays import Ints, Mask, ranges, starts_of
from keepmark.objects.contents import Contents
from keepmark.objects.macho import constants as macho
from keepmark.objects.macho.header import Target, read_header
from keepmark.objects.places import OFFSET_BITS, place_keys, require_inside, sizes_by_gaps
from keepmark.objects.strings import PADDING, Names, Strings
from keepmark.objects.tables import Groups, Sections, Symbols, Tables, gather, require, with_common_sections
from keepmark.objects.traits import ABSOLUTE, NO_ROW, UNDEFINED, Binding, SymbolKind, Trait, Visibility

EH_FRAME = b"__TEXT,__eh_frame"
COMPACT_UNWIND = b"__LD,__compact_unwind"
CFSTRINGS = b"__DATA,__cfstring"
CLASS_REFERENCES = b"__DATA,__objc_classrefs"
SELECTOR_REFERENCES = b"__DATA,__objc_selrefs"
WORDS_PER_RECORD = {CFSTRINGS: 4, CLASS_REFERENCES: 1, SELECTOR_REFERENCES: 1}
LITERAL_SIZES = {macho.S_4BYTE_LITERALS: 4, macho.S_8BYTE_LITERALS: 8, macho.S_16BYTE_LITERALS: 16}
# The linker reads these, and copies none of them.
CONSUMED = (b"__LLVM,", b"__DWARF,", b"__LD,", b"__DATA,__llvm_addrsig\0", b"__DATA,__objc_imageinfo\0")
KEEPING = macho.N_NO_DEAD_STRIP | macho.REFERENCED_DYNAMICALLY


class MachObjects:
    """The objects of one link, all for `target`. An empty one stands for a file that is not Mach-O."""

    def __init__(
        self, objects: Sequence[Contents], target: Target, records: Collection[bytes] = (CFSTRINGS,)
    ) -> None:
        """`records` names the sections that the linker cuts into records."""
        self.objects = objects
        self.target = target
        symbol_tables = self._join_section_headers()
        names = Names()
        raw, files, numbers = self._join_symbols(symbol_tables, names)
        self.descriptions: Ints = raw["description"]

        placed = np.flatnonzero((raw["type"] & (macho.N_STAB | macho.N_TYPE)) == macho.N_SECT)
        homes = self.header_at(files[placed], raw["section"][placed].astype(np.int64))
        offsets = raw["value"][placed].astype(np.int64) - self.addresses[homes]
        inside = (offsets >= 0) & (offsets <= self.sizes[homes])
        self.require(files[placed], inside, "a symbol lies outside its section")
        begins = self.descriptions[placed] & macho.N_ALT_ENTRY == 0
        self._cut_atoms(homes[begins], offsets[begins], records)

        atoms = np.full(len(raw), ABSOLUTE, np.int32)
        atoms[(raw["type"] & (macho.N_STAB | macho.N_TYPE)) == macho.N_UNDF] = UNDEFINED
        values = np.zeros(len(raw), np.int64)
        atoms[placed], values[placed] = self.atom_at(homes, offsets)
        sections = self._sections(atoms)
        symbols = self._symbols(raw, files, numbers, atoms, values, sections, names)
        no_groups = Groups(*np.empty((2, 0), np.int32))
        tables = Tables(sections, self.header_names.where(self.header_of_atom), symbols, names, no_groups)
        self.tables = self._with_commons(tables, raw)

    def header_at(self, files: Ints, ordinals: Ints) -> Ints:
        """The headers that these section numbers, which start at 1, mean in these files."""
        headers: Ints = self.first_header[files] + ordinals - 1
        valid = (ordinals > 0) & (headers < self.first_header[files + 1])
        self.require(files, valid, "a section number is out of range")
        return headers

    def symbol_at(self, files: Ints, indices: Ints) -> Ints:
        rows: Ints = self.first_symbol[files] + indices
        self.require(files, rows < self.first_symbol[files + 1], "a symbol index is out of range")
        return rows

    def atom_at(self, headers: Ints, offsets: Ints) -> tuple[Ints, Ints]:
        """The atom that holds each place, or else the nearest one, and the offset within it."""
        keys = place_keys(headers, np.clip(offsets, 0, self.sizes[headers]))
        atoms = np.searchsorted(self._atom_keys, keys, "right") - 1
        return atoms, keys - self._atom_keys[atoms]

    def atom_at_address(self, files: Ints, addresses: Ints) -> tuple[Ints, Ints]:
        """The same of addresses within these objects."""
        filled = np.flatnonzero(self.sizes)
        starts = place_keys(self.file_of_header[filled], self.addresses[filled])
        order = np.argsort(starts)
        headers = filled[order[np.searchsorted(starts[order], place_keys(files, addresses), "right") - 1]]
        self.require(files, self.file_of_header[headers] == files, "unwind data points into no section")
        return self.atom_at(headers, addresses - self.addresses[headers])

    def section_bytes(self, atom: int) -> bytes:
        header, start = divmod(int(self._atom_keys[atom]), 1 << OFFSET_BITS)
        contents = self.objects[self.file_of_header[header]]
        return bytes(
            contents.part(self.offsets[header] + start, self.tables.sections.size[atom], "a section")
        )

    def contents_of(self, headers: Ints) -> bytes:
        return gather(self.objects, self.file_of_header[headers], self.offsets[headers], self.sizes[headers])

    def require(self, files: Ints, valid: Mask, cause: str) -> None:
        require(self.objects, files, valid, cause)

    def _join_section_headers(self) -> Ints:
        """Also returns a row for each file: where its symbols and their names lie."""
        word = f"<u{self.target.word_size}"
        entry = np.dtype(
            [
                *(("name", "S16"), ("segment", "S16"), ("address", word), ("size", word)),
                *((name, "<u4") for name in ("offset", "alignment", "relocations", "count", "flags")),
                ("reserved", f"V{4 + self.target.word_size}"),
            ]
        )
        headers = {file: read_header(each) for file, each in enumerate(self.objects) if each.data}
        facts = np.zeros((len(self.objects), 6), np.int64)
        for file, header in headers.items():
            facts[file] = len(header.sections) // entry.itemsize, header.flags, *header.symbols
        self.headers = np.frombuffer(b"".join(header.sections for header in headers.values()), entry)
        self.first_header = starts_of(facts[:, 0])
        self.file_of_header = files = np.repeat(np.arange(len(facts), dtype=np.int32), facts[:, 0])
        self.is_cut_at_symbols: Mask = facts[:, 1] & macho.MH_SUBSECTIONS_VIA_SYMBOLS != 0
        self.addresses, self.sizes, self.offsets = (
            self.headers[column].astype(np.int64) for column in ("address", "size", "offset")
        )
        self.types = self.headers["flags"] & macho.SECTION_TYPE
        self.require(files, self.headers["size"] < 1 << OFFSET_BITS - 1, "a section is too large")
        is_stored = ~np.isin(self.types, macho.ZERO_FILL_TYPES)
        require_inside(self.objects, files, self.offsets, self.sizes * is_stored, "a section")
        pairs = zip(self.headers["segment"].tolist(), self.headers["name"].tolist(), strict=True)
        self.header_names = Strings.of([segment.partition(b"\0")[0] + b"," + name for segment, name in pairs])
        return facts[:, 2:]

    def _join_symbols(self, tables: Ints, names: Names) -> tuple[np.ndarray, Ints, Ints]:
        """The raw symbols, with the file and the name of each."""
        fields = [("name", "<u4"), ("type", "u1"), ("section", "u1"), ("description", "<u2")]
        entry = np.dtype([*fields, ("value", f"<u{self.target.word_size}")])
        starts, counts, text_starts, text_sizes = tables.T
        owners = np.arange(len(self.objects), dtype=np.int32)
        require_inside(self.objects, owners, starts, counts * entry.itemsize, "the symbol table")
        require_inside(self.objects, owners, text_starts, text_sizes, "the table of names")
        raw = np.frombuffer(gather(self.objects, owners, starts, counts * entry.itemsize), entry)
        self.first_symbol = starts_of(counts)
        files = np.repeat(owners, counts)
        text, bases = gather(self.objects, owners, text_starts, text_sizes, PADDING), starts_of(text_sizes)

        def intern(rows: Ints, offsets: Ints) -> Ints:
            self.require(files[rows], offsets < text_sizes[files[rows]], "a name lies outside its table")
            return names.intern_all(Strings(text, bases[files[rows]] + offsets.astype(np.int64)))

        numbers = np.zeros(len(raw), np.int32)
        named = np.flatnonzero((raw["name"] != 0) & (raw["type"] & macho.N_STAB == 0))
        numbers[named] = intern(named, raw["name"][named])
        # Symbols that stand for whatever another name means, and the numbers of those names
        self.aliases = np.flatnonzero(raw["type"] & ~np.uint8(macho.N_PEXT) == macho.N_INDR | macho.N_EXT)
        self.aliased = intern(self.aliases, raw["value"][self.aliases])
        return raw, files, numbers

    def _cut_atoms(self, homes: Ints, offsets: Ints, records: Collection[bytes]) -> None:
        """`homes` and `offsets` are the places of the symbols that may begin an atom."""
        strides = np.zeros(len(self.headers), np.int64)
        for section_type, size in LITERAL_SIZES.items():
            strides[self.types == section_type] = size
        for name in records:
            strides[self.header_names.equal(name)] = WORDS_PER_RECORD[name] * self.target.word_size
        strides[np.isin(self.types, macho.ZERO_FILL_TYPES)] = 0
        strided = np.flatnonzero(strides)
        counts = self.sizes[strided] // strides[strided]
        entries = ranges(np.zeros_like(counts), counts) * np.repeat(strides[strided], counts)

        texts = np.flatnonzero((self.types == macho.S_CSTRING_LITERALS) & (self.sizes > 0))
        bases = starts_of(self.sizes[texts])
        past_ends = np.flatnonzero(np.frombuffer(self.contents_of(texts), np.uint8)[:-1] == 0) + 1
        text = np.searchsorted(bases, past_ends, "right") - 1

        by_symbols = self.is_cut_at_symbols[self.file_of_header] & (strides == 0)
        by_symbols &= (self.types != macho.S_CSTRING_LITERALS) & ~self.header_names.equal(EH_FRAME)
        keys = np.concatenate(
            [
                place_keys(np.arange(len(self.headers)), np.zeros(len(self.headers), np.int64)),
                place_keys(np.repeat(strided, counts), entries),
                place_keys(texts[text], past_ends - bases[text]),
                place_keys(homes, offsets)[by_symbols[homes]],
            ]
        )
        keys.sort()
        self._atom_keys = keys[np.diff(keys, prepend=-1) != 0]
        self.header_of_atom: Ints = self._atom_keys >> OFFSET_BITS

    def _sections(self, atom_of_symbol: Ints) -> Sections:
        flags, names = self.headers["flags"], self.header_names
        is_code = flags & (macho.S_ATTR_PURE_INSTRUCTIONS | macho.S_ATTR_SOME_INSTRUCTIONS) != 0
        traits = np.zeros(len(flags), np.uint16)
        for trait, chosen in {
            Trait.ALLOC: ~names.start_with(*CONSUMED),
            Trait.CODE: is_code,
            Trait.WRITE: ~names.start_with(b"__TEXT", b"__DATA,__const\0", b"__DATA_CONST,") & ~is_code,
            Trait.ZERO_FILL: np.isin(self.types, macho.ZERO_FILL_TYPES),
            Trait.RETAIN: flags & macho.S_ATTR_NO_DEAD_STRIP != 0,
            Trait.MERGE: np.isin(self.types, (macho.S_CSTRING_LITERALS, *LITERAL_SIZES)),
            Trait.UNWIND: names.equal(EH_FRAME, COMPACT_UNWIND),
            Trait.DEBUG: names.start_with(b"__DWARF,"),
        }.items():
            traits[chosen] |= trait.value
        headers, keys = self.header_of_atom, self._atom_keys
        traits = traits[headers]
        traits[atom_of_symbol[(atom_of_symbol >= 0) & (self.descriptions & KEEPING != 0)]] |= (
            Trait.RETAIN.value
        )
        ends = np.minimum(
            np.append(keys[1:], [np.iinfo(np.int64).max]), place_keys(headers, self.sizes[headers])
        )
        alignments = np.uint32(1) << np.minimum(self.headers["alignment"], 31)
        unrelated = np.full(len(keys), NO_ROW, np.int32)
        columns = (self.types[headers], flags[headers], alignments[headers], unrelated, unrelated)
        return Sections(self.file_of_header[headers], (ends - keys)[: len(keys)], traits, *columns)

    def _symbols(
        self,
        raw: np.ndarray,
        files: Ints,
        numbers: Ints,
        atoms: Ints,
        values: Ints,
        sections: Sections,
        names: Names,
    ) -> Symbols:
        is_external = raw["type"] & (macho.N_STAB | macho.N_EXT) == macho.N_EXT
        weakness = np.where(atoms == UNDEFINED, macho.N_WEAK_REF, macho.N_WEAK_DEF)
        bindings = np.where(self.descriptions & weakness, np.uint8(Binding.WEAK), np.uint8(Binding.GLOBAL))
        bindings[~is_external] = Binding.LOCAL
        in_code = np.append(sections.has(Trait.CODE), [False] * 2)[atoms]
        kinds = np.where(in_code, np.uint8(SymbolKind.FUNCTION), np.uint8(SymbolKind.DATA))
        # A name from C starts with an underscore, which leaves these letters to the compiler.
        kinds[names.strings.start_with(b"\0", b"l", b"L")[numbers] & ~is_external] = SymbolKind.LABEL
        sizes = sizes_by_gaps(atoms, values, (atoms >= 0) & (kinds != SymbolKind.LABEL), sections.size)
        hidden = np.where(
            raw["type"] & macho.N_PEXT, np.uint8(Visibility.HIDDEN), np.uint8(Visibility.DEFAULT)
        )
        return Symbols(files, numbers, atoms, values, sizes, bindings, kinds, hidden)

    def _with_commons(self, tables: Tables, raw: np.ndarray) -> Tables:
        symbols = tables.symbols
        commons = np.flatnonzero((symbols.section == UNDEFINED) & (raw["value"] != 0))
        symbols.size[commons] = raw["value"][commons].astype(np.int64) & (1 << OFFSET_BITS) - 1
        symbols.value[commons] = 1 << (self.descriptions[commons] >> 8 & 0xF).astype(np.int64)
        return with_common_sections(tables, commons, b"__DATA,__common", macho.S_ZEROFILL, macho.S_ZEROFILL)
