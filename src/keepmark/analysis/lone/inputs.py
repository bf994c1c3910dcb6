"""An image's atoms, put back together as the input sections that the linker kept or dropped whole.

Each atom is a section of its own, unless a map or the symbol table shows that several were one.
"""

import re

import numpy as np

from keepmark.analysis.lone.avr_layout import startup_code
from keepmark.analysis.lone.extents import Extents
from keepmark.analysis.lone.graph import ImageGraph
from keepmark.analysis.lone.mapfile import LinkMap
from keepmark.analysis.lone.neighbours import extent_sources, listed_together, shares_section
from keepmark.analysis.lone.origins import has_reserved_name
from keepmark.analysis.lone.padding import MOST_PADDING
from keepmark.analysis.lone.symbols import SymbolTable
from keepmark.analysis.lone.x86_sections import shares_x86_section
from keepmark.graph.arrays import Ints, Mask
from keepmark.hosts import as_bytes
from keepmark.names import MERGED_SECTION
from keepmark.objects.elf import constants as elf
from keepmark.objects.elf.memory import OVERLAY_SPACING, Memory, row_holding
from keepmark.objects.strings import Strings
from keepmark.objects.tables import Sections
from keepmark.objects.traits import NO_ROW, Trait

PADDED_STRING = re.compile(rb"([\t-\r -~]{2,}\0)\0{1,7}")
TRAITS = {elf.SHF_ALLOC: Trait.ALLOC, elf.SHF_EXECINSTR: Trait.CODE, elf.SHF_WRITE: Trait.WRITE}


class ListedInputs:
    """The input sections of a map that take room, in order of address. With no map there are none."""

    def __init__(self, listed: LinkMap, memory: Memory) -> None:
        shifts = {each.name: each.shift for each in memory.areas}
        placed = (each for each in listed.inputs if each.size and each.output in shifts)
        self.rows = sorted(placed, key=lambda each: each.address + shifts[each.output])
        self.start = np.array([each.address + shifts[each.output] for each in self.rows], np.int64)
        ends = self.start + np.array([min(each.size, OVERLAY_SPACING) for each in self.rows], np.int64)
        # GNU ld may list merged constants with the size that they had before.
        self.end = np.minimum(ends, np.append(self.start[1:], ends[-1:]))
        # The last stands for NO_ROW.
        self.has_file = np.array([*(bool(each.file) for each in self.rows), False])
        self.is_whole = self.has_file & np.array(
            [*(not re.search(MERGED_SECTION, each.name) for each in self.rows), False]
        )
        self.is_merged = self.has_file & ~self.is_whole
        self.is_merged &= np.array([*(not each.has_grown for each in self.rows), False])
        self.has_strings = np.array([*(b".str" in each.name for each in self.rows), False])
        self.file = np.unique([*(each.file for each in self.rows), ""], return_inverse=True)[1]

    def at(self, addresses: Ints) -> Ints:
        return row_holding(self.start, self.end, addresses)


class InputSections:
    def __init__(
        self,
        memory: Memory,
        symbols: SymbolTable,
        extents: Extents,
        graph: ImageGraph,
        listed: ListedInputs,
        roots: list[Ints],
    ) -> None:
        self._memory, self._symbols, self._extents, self._graph = memory, symbols, extents, graph
        self._listed, self._input = listed, listed.at(graph.atoms.start)
        self.atoms = np.flatnonzero(~graph.atoms.is_stub & ~self._is_padding(roots))  # those that are in one
        is_first = ~self._joins_previous()
        firsts = self._with_constants_pooled(self.atoms[is_first][np.cumsum(is_first) - 1])
        if listed.is_merged.any():
            firsts = self._with_merged_sections(firsts)
        self.firsts, self.section = np.unique(firsts, return_inverse=True)
        start, end, extent = (
            each[self.atoms] for each in (graph.atoms.start, graph.atoms.end, graph.atoms.extent)
        )
        self.sizes = np.minimum(end, np.append(extents.filled_end, end.max(initial=0))[extent]) - start
        self._trim_strings()
        # Those of a symbol's bytes that are not its own still belong to its section.
        self.own_sizes = np.minimum(
            self.sizes, np.append(extents.own_end, end.max(initial=0))[extent] - start
        )

    def mixed(self, files: Ints) -> Ints:
        """The sections whose unnamed bytes came from several files, as the strings do that LTO gathers."""
        is_unnamed = self._graph.atoms.extent[self.atoms] == NO_ROW
        pairs = np.unique(self.section[is_unnamed] << 32 | files[self.atoms[is_unnamed]]) >> 32
        several: Ints = pairs[1:][np.diff(pairs) == 0]
        return several

    def table(self, files: Ints, slots: dict[str, Ints]) -> tuple[Sections, Strings]:
        """`files` has a row for each atom, and `slots` the entries of the initialiser arrays."""
        atoms, areas, firsts = self._graph.atoms, self._memory.areas, self.firsts
        area, inputs = atoms.area[firsts], self._input[firsts]
        names = np.array([as_bytes(each.name) for each in areas], object)[area]
        for start, end in np.transpose(startup_code(self._memory, self._symbols))[:1]:
            names[(atoms.start[firsts] >= start) & (atoms.start[firsts] < end)] = b".init"
        for name, addresses in slots.items():
            names[np.isin(atoms.start[firsts], addresses)] = as_bytes(name)
        listed = np.array([*(each.name for each in self._listed.rows), b""], object)
        names = np.where(inputs == NO_ROW, names, listed[inputs])
        flags = np.array([each.flags for each in areas], np.uint64)[area]
        kinds = np.array([each.type for each in areas], np.uint32)[area]
        traits = (kinds == elf.SHT_NOBITS) * Trait.ZERO_FILL.value
        for flag, trait in TRAITS.items():
            traits |= (flags & flag != 0) * trait.value
        sizes, none = np.bincount(self.section, self.sizes, len(firsts)), np.full(len(firsts), NO_ROW)
        sections = Sections(
            files[firsts], sizes.astype(np.int64), traits, kinds, flags, np.ones_like(none), none, none
        )
        return sections, Strings.of(names.tolist())

    def _trim_strings(self) -> None:
        """The zeros that align the next string count as padding, as they do in a watched link."""
        memory, atoms = self._memory, self._graph.atoms
        end = atoms.end[self.atoms]
        is_unnamed = (atoms.extent[self.atoms] == NO_ROW) & ~np.isin(self.atoms, self._graph.arcs.source)
        is_stored = np.array([each.type == elf.SHT_PROGBITS for each in memory.areas], bool)[
            atoms.area[self.atoms]
        ]
        rows = np.flatnonzero(is_unnamed & is_stored & (end % 4 == 0) & (memory.read(end - 2, "u2") == 0))
        for row, offset in zip(
            rows.tolist(), memory.offsets(atoms.start[self.atoms[rows]]).tolist(), strict=True
        ):
            if text := PADDED_STRING.fullmatch(memory.image.contents.data[offset : offset + self.sizes[row]]):
                self.sizes[row] = text.end(1)

    def _is_padding(self, roots: list[Ints]) -> Mask:
        """Bytes with no name and no use, which alignment or the script left."""
        atoms, arcs = self._graph.atoms, self._graph.arcs
        is_used = np.isin(np.arange(len(atoms)), np.concatenate([arcs.source, arcs.target, *roots]))
        is_spare: Mask = ~is_used & (atoms.extent == NO_ROW)
        if self._listed.rows:
            is_spare &= ~self._listed.has_file[self._input]
            return is_spare
        aligns = atoms.end - atoms.start < np.minimum(atoms.end & -atoms.end, MOST_PADDING)
        is_spare &= (atoms.is_zero | aligns) & bool(len(self._extents.start))
        return is_spare

    def _joins_previous(self) -> Mask:
        graph, symbols, extents = self._graph, self._symbols, self._extents
        extent, area, inputs = (
            each[self.atoms] for each in (graph.atoms.extent, graph.atoms.area, self._input)
        )
        if self._listed.rows:
            joins: Mask = self._listed.is_whole[inputs] & (inputs == np.roll(inputs, 1))
        else:
            is_unused = symbols.is_function & ~np.isin(graph.vertex_of, graph.arcs.target)
            is_reserved = has_reserved_name(symbols, symbols.is_function & bool(len(extents.marks)))
            shares = shares_section(symbols, extents, extents.having(is_unused), extents.having(is_reserved))
            if self._memory.target.machine == elf.EM_X86_64:
                shares |= shares_x86_section(self._memory, symbols, extents, graph)
            is_listed, is_one = listed_together(self._memory, extents)
            shares = np.where(is_listed, is_one, shares)
            joins = (
                np.append(shares, False)[extent]
                & (np.roll(extent, 1) == extent - 1)
                & (area == np.roll(area, 1))
            )
        joins[:1] = False
        return joins

    def _with_constants_pooled(self, firsts: Ints) -> Ints:
        """Strings and the like that one section alone uses came in a section of its object, all together."""
        graph, arcs = self._graph, self._graph.arcs
        home = np.full(graph.size, NO_ROW)
        home[self.atoms] = firsts
        lowest, highest = np.full(graph.size, graph.size), np.full(graph.size, NO_ROW)
        np.minimum.at(lowest, arcs.target, home[arcs.source])
        np.maximum.at(highest, arcs.target, home[arcs.source])
        is_constant = (graph.atoms.extent == NO_ROW) & ~self._listed.is_whole[self._input]
        is_constant &= ~np.isin(np.arange(len(graph.atoms)), arcs.source)
        rows = np.flatnonzero(
            (is_constant[self.atoms]) & ((lowest == highest) & (lowest != NO_ROW))[self.atoms]
        )
        keys = lowest[self.atoms[rows]] * len(self._memory.areas) + graph.atoms.area[self.atoms[rows]]
        _, first, pool = np.unique(keys, return_index=True, return_inverse=True)
        firsts[rows] = self.atoms[rows[first[pool]]]
        return firsts

    def _with_merged_sections(self, firsts: Ints) -> Ints:
        """GNU ld keeps a section of constants whole too, less those that it found in another."""
        atoms, listed, arcs = self._graph.atoms, self._listed, self._graph.arcs
        arcs = arcs.where((arcs.source < len(atoms)) & (arcs.target < len(atoms)))
        files = listed.file[self._input]
        is_own = listed.is_merged[self._input] & (atoms.extent == NO_ROW)
        # Another file's use is of its own copy, and so may be a use of a string's tail.
        is_own[arcs.target[files[arcs.source] != files[arcs.target]]] = False
        rows = np.flatnonzero(is_own & listed.has_strings[self._input])
        is_inner = atoms.start[rows] > listed.start[self._input[rows]]
        is_own[rows[is_inner & (self._memory.read(atoms.start[rows] - 1, "u1") != 0)]] = False
        # After `ld -r` an object has several sources, and each had its own copy as well.
        sources = np.append(extent_sources(self._symbols, self._extents), [NO_ROW])[atoms.extent]
        arcs = arcs.where(is_own[arcs.target] & (sources[arcs.source] != NO_ROW))
        lowest, highest = np.full(len(atoms), len(self._symbols.start)), np.full(len(atoms), NO_ROW)
        np.minimum.at(lowest, arcs.target, sources[arcs.source])
        np.maximum.at(highest, arcs.target, sources[arcs.source])
        is_own &= lowest >= highest
        # The section is of the source whose constant comes first in it.
        known = np.flatnonzero(is_own & (highest != NO_ROW))[::-1]
        usual = np.full(len(listed.file), NO_ROW)
        usual[self._input[known]] = highest[known]
        is_own &= (highest == NO_ROW) | (highest == usual[self._input])
        keys = np.where(is_own[self.atoms], -1 - self._input[self.atoms], firsts)
        _, first, pool = np.unique(keys, return_index=True, return_inverse=True)
        return self.atoms[first[pool]]
