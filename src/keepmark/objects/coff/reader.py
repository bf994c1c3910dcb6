"""COFF objects to plain tables.

A section's `type` is its COMDAT selection. A COMDAT section and those associated with it are one group, whose
signature is the section's first symbol if that is external.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from keepmark.graph.arrays import Ints
from keepmark.objects.coff import constants as coff
from keepmark.objects.coff.directives import read_directives
from keepmark.objects.coff.raw import RawCoff
from keepmark.objects.contents import Contents
from keepmark.objects.places import place_keys, require_inside, sizes_by_gaps
from keepmark.objects.strings import NO_NAME, Names, Strings
from keepmark.objects.tables import Groups, Sections, Symbols, Tables, with_common_sections
from keepmark.objects.traits import ABSOLUTE, NO_ROW, UNDEFINED, Binding, SymbolKind, Trait

DEBUG_PREFIXES = (b".debug", b".zdebug", b".stab", b".gnu.debuglto_", b".gnu.linkonce.wi.")
# The linker reads these tables of symbols, and copies none of them.
CONSUMED = (b".drectve", b".sxdata", b".gfids$y", b".giats$y", b".gljmp$y", b".gehcont$y", b".hybmp$x")
COMMON_FLAGS = coff.SCN_CNT_UNINITIALIZED_DATA | coff.SCN_MEM_READ | coff.SCN_MEM_WRITE
LABEL_PREFIXES = (b".", b"$", b"\0", b"?catch$", b"?dtor$")  # the last two are parts of a function
WEAK_DEFAULT_PREFIX = b".weak."


class CoffObjects:
    """The objects of one link, all for `machine`. An empty one stands for a file that is not COFF."""

    def __init__(self, objects: Sequence[Contents], machine: int) -> None:
        self.objects, self.machine = objects, machine
        self.raw = raw = RawCoff(objects)
        # A file's own name goes before its symbols, as `Symbols` has it.
        is_file = raw.field("class", raw.symbols) == coff.CLASS_FILE
        self._records = raw.symbols[np.argsort(raw.file_of_record[raw.symbols] * 2 + ~is_file, kind="stable")]
        self._row_of_record = np.full(len(raw.file_of_record), NO_ROW, np.int32)
        self._row_of_record[self._records] = np.arange(len(self._records))

        names, section_names = Names(), raw.section_names()
        sections = self._sections(section_names)
        symbols = self._symbols(names, sections)
        groups = self._group(sections, symbols)
        self._define_weak_externals(symbols, names)
        is_definition = (symbols.section >= 0) & (symbols.kind < SymbolKind.LABEL)
        symbols.size[:] = sizes_by_gaps(symbols.section, symbols.value, is_definition, sections.size)
        self.directives = self._directives(section_names)
        raw.forget_symbols()
        self._flag_included(sections, symbols, names)

        commons = np.flatnonzero((symbols.section == UNDEFINED) & (symbols.binding == Binding.GLOBAL))
        commons = commons[symbols.value[commons] > 0]
        symbols.size[commons], symbols.value[commons] = symbols.value[commons], 1
        tables = Tables(sections, section_names, symbols, names, groups)
        self.tables = with_common_sections(tables, commons, b"COMMON", 0, COMMON_FLAGS)

    def section_bytes(self, row: int) -> bytes:
        offset, size = self.raw.headers[["offset", "size"]][row].tolist()
        return bytes(self.objects[self.raw.file_of_section[row]].part(offset, size, "a section"))

    def symbol_at(self, files: Ints, indices: Ints) -> Ints:
        records = self.raw.first_record[files] + indices
        self.raw.require(files, records < self.raw.first_record[files + 1], "a symbol index is out of range")
        rows: Ints = self._row_of_record[records]
        self.raw.require(files, rows != NO_ROW, "a symbol index points into another symbol")
        return rows

    def _sections(self, names: Strings) -> Sections:
        headers, files = self.raw.headers, self.raw.file_of_section
        flags, sizes, offsets = headers["flags"], headers["size"].astype(np.int64), headers["offset"]
        require_inside(self.objects, files, offsets.astype(np.int64), sizes * (offsets != 0), "a section")
        is_debug = names.start_with(*DEBUG_PREFIXES)
        is_left_out = is_debug | (flags & coff.SCN_LNK_REMOVE != 0) | names.equal(*CONSUMED)
        traits = np.zeros(len(flags), np.uint16)
        for trait, chosen in {
            Trait.ALLOC: ~is_left_out & ~names.start_with(b".gnu.lto_"),
            Trait.CODE: flags & (coff.SCN_CNT_CODE | coff.SCN_MEM_EXECUTE) != 0,
            Trait.WRITE: flags & coff.SCN_MEM_WRITE != 0,
            Trait.ZERO_FILL: flags & coff.SCN_CNT_UNINITIALIZED_DATA != 0,
            Trait.DEBUG: is_debug,
        }.items():
            traits[chosen] |= trait.value
        alignments = np.uint32(1) << np.maximum(flags >> 20 & 0xF, 1) - 1
        groups, parents = np.full((2, len(flags)), NO_ROW, np.int32)
        return Sections(
            files, sizes, traits, np.zeros(len(flags), np.uint8), flags, alignments, groups, parents
        )

    def _symbols(self, names: Names, sections: Sections) -> Symbols:
        raw, records = self.raw, self._records
        files, numbers = raw.file_of_record[records], raw.section_numbers(records)
        classes, types, values = (raw.field(name, records) for name in ("class", "type", "value"))
        homes = np.where(numbers == 0, np.int32(UNDEFINED), np.int32(ABSOLUTE))
        homes[numbers > 0] = raw.section_at(files[numbers > 0], numbers[numbers > 0])
        bindings = np.zeros(len(records), np.uint8)
        bindings[classes == coff.CLASS_EXTERNAL] = Binding.GLOBAL
        bindings[classes == coff.CLASS_WEAK_EXTERNAL] = Binding.WEAK

        is_static, has_more = classes == coff.CLASS_STATIC, raw.field("auxiliaries", records) > 0
        is_section = is_static & has_more & (types == 0) & (values == 0) & (homes >= 0)
        named = np.zeros(len(records), np.int32)
        named[~is_section] = raw.name_numbers(records[~is_section], names)
        is_label = ~is_static | names.strings.start_with(*LABEL_PREFIXES)[named]
        kinds = np.full(len(records), SymbolKind.DATA, np.uint8)
        kinds[np.append(sections.has(Trait.CODE), [False] * 2)[homes]] = SymbolKind.OTHER
        kinds[types & 0x30 == coff.TYPE_FUNCTION] = SymbolKind.FUNCTION
        kinds[(bindings == Binding.LOCAL) & is_label] = SymbolKind.LABEL
        kinds[classes == coff.CLASS_FILE] = SymbolKind.FILE
        kinds[is_section] = SymbolKind.SECTION
        sources = np.flatnonzero((kinds == SymbolKind.FILE) & has_more)
        named[sources] = names.intern([raw.file_name(record) for record in records[sources].tolist()])
        sizes, visibilities = np.zeros(len(records), np.int64), np.zeros(len(records), np.uint8)
        return Symbols(files, named, homes, values.astype(np.int64), sizes, bindings, kinds, visibilities)

    def _group(self, sections: Sections, symbols: Symbols) -> Groups:
        """Fills in each section's selection, parent and group, and `leaders`: its first symbol, or NO_ROW."""
        in_comdat = np.append(sections.flags & coff.SCN_LNK_COMDAT != 0, [False] * 2)[symbols.section]
        defining = np.flatnonzero(in_comdat & (symbols.kind == SymbolKind.SECTION))[::-1]
        homes, details = symbols.section[defining], self._records[defining] + 1
        sections.type[homes] = selections = self.raw.field("selection", details)
        associated = selections == coff.SELECT_ASSOCIATIVE
        numbers = self.raw.parent_numbers(details[associated])
        parents = self.raw.section_at(symbols.file[defining[associated]], numbers)
        sections.linked[homes[associated]] = parents

        others = np.flatnonzero(in_comdat & (symbols.kind != SymbolKind.SECTION))[::-1]
        self.leaders = np.full(len(sections.file), NO_ROW, np.int32)
        self.leaders[symbols.section[others]] = others
        self.leaders[sections.linked != NO_ROW] = NO_ROW
        heads = np.flatnonzero((sections.flags & coff.SCN_LNK_COMDAT != 0) & (sections.linked == NO_ROW))
        sections.group[heads] = np.arange(len(heads))
        sections.group[:] = sections.group[_last_ancestors(sections.linked)]
        is_external = np.append(symbols.binding != Binding.LOCAL, False)[self.leaders[heads]]
        signatures = np.where(is_external, np.append(symbols.name, [NO_NAME])[self.leaders[heads]], NO_NAME)
        return Groups(sections.file[heads], signatures.astype(np.int32))

    def _define_weak_externals(self, symbols: Symbols, names: Names) -> None:
        """A weak external falls back on its default. If that is defined here, it is a weak definition."""
        is_weak = (symbols.binding == Binding.WEAK) & (symbols.section == UNDEFINED)
        self.weak_externals = np.flatnonzero(is_weak & (self.raw.field("auxiliaries", self._records) > 0))
        tags = self.raw.field("tag", self._records[self.weak_externals] + 1)
        self.weak_defaults = self.symbol_at(symbols.file[self.weak_externals], tags)
        is_here = symbols.section[self.weak_defaults] >= 0
        for column in (symbols.section, symbols.value, symbols.kind):
            column[self.weak_externals[is_here]] = column[self.weak_defaults[is_here]]
        symbols.kind[names.strings.start_with(WEAK_DEFAULT_PREFIX)[symbols.name]] = SymbolKind.LABEL

    def _directives(self, section_names: Strings) -> dict[int, list[tuple[bytes, bytes]]]:
        """By file."""
        found: defaultdict[int, list[tuple[bytes, bytes]]] = defaultdict(list)
        rows = np.flatnonzero(section_names.equal(b".drectve"))
        places = self.raw.headers[["offset", "size"]][rows].tolist()
        for file, (offset, size) in zip(self.raw.file_of_section[rows].tolist(), places, strict=True):
            found[file] += read_directives(bytes(self.objects[file].part(offset, size, "a section")))
        return dict(found)

    def _flag_included(self, sections: Sections, symbols: Symbols, names: Names) -> None:
        """The sections that their own object asks for."""
        asked = [
            (file, names.find(value))
            for file, directives in self.directives.items()
            for name, value in directives
            if name == b"include"
        ]
        if asked:
            rows = np.flatnonzero((symbols.section >= 0) & (symbols.binding != Binding.LOCAL))
            is_asked = np.isin(
                place_keys(symbols.file[rows], symbols.name[rows]), place_keys(*np.array(asked).T)
            )
            sections.traits[symbols.section[rows[is_asked]]] |= Trait.RETAIN.value


def _last_ancestors(parents: Ints) -> Ints:
    """For each section, the end of its chain of parents. A circle, which no linker takes, ends anywhere."""
    ancestors = np.where(parents == NO_ROW, np.arange(len(parents)), parents)
    for _ in range(len(parents).bit_length()):
        further = ancestors[ancestors]
        if np.array_equal(further, ancestors):
            break
        ancestors = further
    return ancestors
