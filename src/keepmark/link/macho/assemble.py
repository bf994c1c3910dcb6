"""From the tables of Mach-O objects to a `Link`: symbols resolved, weak atoms coalesced, and every edge."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from keepmark.graph.arrays import Ints, Mask
from keepmark.graph.edges import Edges
from keepmark.graph.kinds import Edge
from keepmark.link import lto, resolve
from keepmark.link.assembly import Assembly
from keepmark.link.facts import NOT_LOADED, InputFile, NameTrait
from keepmark.link.macho.options import Options
from keepmark.link.macho.rules import Rules
from keepmark.link.model import Link
from keepmark.link.nodes import cut
from keepmark.link.pointers import Pointers, distinct_references
from keepmark.objects.contents import Format
from keepmark.objects.macho import constants as macho
from keepmark.objects.macho.reader import EH_FRAME, KEEPING, MachObjects
from keepmark.objects.macho.relocations import Fixups, read_fixups
from keepmark.objects.macho.unwind import read_unwinding
from keepmark.objects.places import UNKNOWN, place_keys
from keepmark.objects.strings import Strings
from keepmark.objects.tables import Tables
from keepmark.objects.traits import NO_ROW, Binding, Trait, Visibility

STRENGTH = (Binding.GLOBAL, Binding.WEAK, Binding.COMMON)
CAN_BE_HIDDEN = macho.N_WEAK_DEF | macho.N_WEAK_REF


def section_bounds(names: Strings, among: Mask) -> dict[bytes, list[int]]:
    """The symbols that the linker could define as bounds, each with the atoms that it bounds."""
    rows = np.flatnonzero(among)
    # The atoms of one section share its name's offset, so only distinct offsets need reading.
    runs = np.flatnonzero(np.diff(names.offsets[rows], prepend=-1))
    bounded: defaultdict[bytes, list[int]] = defaultdict(list)
    for name, atoms in zip(names.pick(rows[runs]), np.split(rows, runs[1:]), strict=False):
        bounded[name.replace(b",", b"$")] += atoms.tolist()
    return {
        side + name: atoms for name, atoms in bounded.items() for side in (b"section$start$", b"section$end$")
    }


class MachAssembly:
    def __init__(
        self, objects: MachObjects, tables: Tables, files: Sequence[InputFile], report: lto.LtoReport | None
    ) -> None:
        self._objects = objects
        self._assembly = Assembly(tables, files, report, bounds=section_bounds)
        self.tables, self._order = self._assembly.tables, self._assembly.order
        self._descriptions = np.zeros(len(self.tables.symbols.file), np.uint16)
        self._descriptions[: len(objects.descriptions)] = objects.descriptions

    def link(self, options: Options, rules: Rules, chosen: Mask, hidden_files: Collection[int]) -> Link:
        """`chosen` are the symbols in the linker's map. They settle ties: it hides its order of loading."""
        tables, (sections, symbols) = self.tables, (self.tables.sections, self.tables.symbols)
        winners = self._winners(chosen)
        self._pieces = pieces = cut(sections, symbols)
        # `ltmp` labels stand for a section's start, and references add an offset to them.
        is_start = tables.names.strings.start_with(b"ltmp")[symbols.name] & (symbols.binding == Binding.LOCAL)
        own_node = pieces.node_at(symbols.section, np.where(is_start, UNKNOWN, symbols.value))
        is_duplicate = self._coalesce(winners, own_node) | resolve.losing_commons(tables, winners)
        self._flag_retained(winners, is_duplicate, rules)
        traits = resolve.name_traits(tables, self._order) & ~np.uint8(NameTrait.HIDDEN)
        traits[self._hidden_names(winners, hidden_files)] |= NameTrait.HIDDEN.value

        winners = self._with_aliases(winners, options)
        self._pointers = Pointers(tables, pieces, own_node, winners, symbols.name)
        edges = self._reference_edges(rules)
        return self._assembly.link(
            Format.MACHO, self._pointers, edges, traits, is_duplicate, options._asdict()
        )

    def _winners(self, chosen: Mask) -> Ints:
        symbols = self.tables.symbols
        no_duplicates = np.zeros(len(self.tables.sections.file), bool)
        winners = resolve.winning_symbols(self.tables, self._order, no_duplicates, STRENGTH)
        ties = self._weak_definitions()
        ties = ties[chosen[ties] & (symbols.binding[winners[symbols.name[ties]]] == Binding.WEAK)]
        ties = ties[~chosen[winners[symbols.name[ties]]]]
        winners[symbols.name[ties]] = ties
        return winners

    def _weak_definitions(self) -> Ints:
        symbols = self.tables.symbols
        is_loaded = self._order[symbols.file] != NOT_LOADED
        return np.flatnonzero((symbols.binding == Binding.WEAK) & (symbols.section >= 0) & is_loaded)

    def _coalesce(self, winners: Ints, own_node: Ints) -> Mask:
        """The atoms that hold nothing but weak definitions that lost. Their winners stand in for them."""
        symbols, weak = self.tables.symbols, self._weak_definitions()
        losers = weak[winners[symbols.name[weak]] != weak]
        is_duplicate = np.zeros(len(self.tables.sections.file) + 2, bool)  # the last two stand for no atom
        is_duplicate[symbols.section[losers]] = True
        rows = np.flatnonzero(is_duplicate[symbols.section])
        keys = place_keys(symbols.section, symbols.value)
        is_duplicate[symbols.section[rows[~np.isin(keys[rows], keys[losers])]]] = False

        losers = losers[is_duplicate[symbols.section[losers]]]
        self._stand_in = np.append(np.arange(len(is_duplicate) - 2 + len(self._pieces.section)), [NO_ROW])
        self._stand_in[own_node[losers]] = own_node[winners[symbols.name[losers]]]
        return is_duplicate[:-2]

    def _flag_retained(self, winners: Ints, is_duplicate: Mask, rules: Rules) -> None:
        """`no_dead_strip` belongs to a symbol: a weak loser may hand it to a weak winner, and to no other."""
        sections, symbols = self.tables.sections, self.tables.symbols
        marked = np.flatnonzero((self._descriptions & KEEPING != 0) & (symbols.section >= 0))
        winner = np.where(symbols.binding[marked] == Binding.LOCAL, marked, winners[symbols.name[marked]])
        has_lost = (winner != marked) & (self._order[symbols.file[marked]] != NOT_LOADED)
        homes = symbols.section[marked[has_lost]]
        homes = homes[~is_duplicate[homes] & (sections.flags[homes] & macho.S_ATTR_NO_DEAD_STRIP == 0)]
        sections.traits[homes] &= ~np.uint16(Trait.RETAIN)
        heirs = winner[has_lost & (symbols.binding[winner] == Binding.WEAK) & rules.passes_marks_on]
        heirs = heirs[sections.file[symbols.section[heirs]] == symbols.file[heirs]]  # LTO makes symbols anew
        sections.traits[symbols.section[np.append(marked[~has_lost], heirs)]] |= Trait.RETAIN.value

    def _hidden_names(self, winners: Ints, hidden_files: Collection[int]) -> Ints:
        """A weak name is hidden only if all its definitions are."""
        symbols, weak = self.tables.symbols, self._weak_definitions()
        files, is_common = symbols.file.copy(), symbols.binding == Binding.COMMON
        files[is_common] = self.tables.sections.file[symbols.section[is_common]]  # LTO makes these anew
        is_hidden = (symbols.visibility == Visibility.HIDDEN) | np.isin(files, list(hidden_files))
        is_hidden |= self._descriptions & CAN_BE_HIDDEN == CAN_BE_HIDDEN
        hidden_names = np.append(is_hidden, False)[winners]
        weak = weak[~is_hidden[weak] & (symbols.binding[winners[symbols.name[weak]]] == Binding.WEAK)]
        weak = weak[~self.tables.sections.has(Trait.PLACEHOLDER)[symbols.section[weak]]]
        hidden_names[symbols.name[weak]] = False
        return np.flatnonzero(hidden_names)

    def _with_aliases(self, winners: Ints, options: Options) -> Ints:
        objects, symbols, find = self._objects, self.tables.symbols, self.tables.names.find
        is_loaded = self._order[symbols.file[objects.aliases]] != NOT_LOADED
        given = np.array([[find(os.fsencode(name)) for name in pair] for pair in options.aliases], int)
        meanings, names = given.reshape(-1, 2).T
        names = np.append(symbols.name[objects.aliases[is_loaded]], names)
        has_won = winners[symbols.name[objects.aliases]] == objects.aliases
        winners[symbols.name[objects.aliases[has_won]]] = NO_ROW
        return resolve.with_fallbacks(winners, names, np.append(objects.aliased[is_loaded], meanings))

    def _reference_edges(self, rules: Rules) -> Iterator[Edges]:
        objects, sections = self._objects, self.tables.sections
        is_loaded = self._order[objects.file_of_header] != NOT_LOADED
        first_atoms = np.searchsorted(objects.header_of_atom, np.arange(len(is_loaded)))
        is_plain = (sections.has(Trait.ALLOC) & ~sections.has(Trait.UNWIND))[first_atoms]
        if not rules.reads_frames:
            is_plain |= objects.header_names.equal(EH_FRAME)
        supports = (sections.flags & macho.S_ATTR_LIVE_SUPPORT != 0)[self._pieces.node_sections()]
        for fixups in read_fixups(objects, is_loaded & is_plain):
            atoms, offsets = objects.atom_at(fixups.header, fixups.offset)
            sources, targets = self._pieces.node_at(atoms, offsets), self._targets(fixups)
            self._pointers.sites.add(sources, targets, offsets, fixups.symbol)
            references = distinct_references(sources, targets)
            yield references
            backwards = references.where(supports[references.sources])
            yield Edges.of(backwards.targets, backwards.sources, Edge.LIVE_SUPPORT)
        for functions, needs in read_unwinding(objects, is_loaded, rules.reads_frames):
            sources = self._pieces.node_at(functions.target_atom, functions.target_offset)
            yield Edges.of(sources, self._targets(needs), Edge.UNWIND)

    def _targets(self, fixups: Fixups) -> Ints:
        nodes = (
            self._pointers.node_of_symbol[fixups.symbol] if len(self._descriptions) else fixups.symbol.copy()
        )
        rows = np.flatnonzero(fixups.symbol == NO_ROW)
        nodes[rows] = self._pieces.node_at(fixups.target_atom[rows], fixups.target_offset[rows])
        return self._stand_in[nodes]
