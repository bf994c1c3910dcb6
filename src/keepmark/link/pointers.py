"""From relocations to edges, once symbols are resolved."""

import numpy as np

from keepmark.graph.arrays import Ints
from keepmark.graph.edges import Edges
from keepmark.graph.kinds import NO_NODE, Edge
from keepmark.link.nodes import Pieces
from keepmark.link.sites import SiteLog
from keepmark.objects.places import place_keys
from keepmark.objects.tables import Relocations, Tables
from keepmark.objects.traits import NO_ROW, Binding, SymbolKind, Trait


class Pointers:
    """Which node a relocation points to."""

    def __init__(self, tables: Tables, pieces: Pieces, own_node: Ints, winners: Ints, referred: Ints) -> None:
        symbols = tables.symbols
        self.tables, self.pieces, self.own_node, self.winners = tables, pieces, own_node, winners
        self._node_of_name = np.append(own_node, [NO_NODE]).astype(np.int32)[np.append(winners, [NO_ROW])]
        self.node_of_symbol = np.where(
            symbols.binding == Binding.LOCAL, own_node, self._node_of_name[referred]
        )
        self._is_synthetic = np.append(tables.sections.has(Trait.SYNTHETIC)[pieces.node_sections()], False)
        self._is_code = tables.sections.has(Trait.CODE)
        is_in_split = np.append(pieces.is_split, [False] * 2)[symbols.section]
        self._by_addend = (symbols.kind == SymbolKind.SECTION) & is_in_split
        # What LTO dropped defines nothing, although its placeholder still wins the name.
        leads_nowhere = np.append(tables.sections.has(Trait.PLACEHOLDER)[pieces.node_sections()], True)
        is_unresolved = leads_nowhere[self.node_of_symbol] | (referred != symbols.name)
        starts = pieces.start - place_keys(pieces.section, np.zeros_like(pieces.start))
        self.sites = SiteLog(tables, pieces.node_sections(), starts, is_unresolved & (symbols.name != 0))

    def named(self, name: bytes) -> int:
        return int(self._node_of_name[self.tables.names.find(name)])

    def own(self, relocations: Relocations) -> Ints:
        """In the relocation's own file, whichever definition won."""
        return self._look_up(relocations, self.own_node)

    def resolved(self, relocations: Relocations) -> Ints:
        return self._look_up(relocations, self.node_of_symbol)

    def references(self, relocations: Relocations, has_anchors: bool = False) -> Edges:
        """With `has_anchors`, code that points into a section of variables may mean any of them."""
        sources = self.pieces.node_at(relocations.section, relocations.offset)
        targets = self.resolved(relocations)
        if has_anchors:
            rows, is_code = np.flatnonzero(self._by_addend[relocations.symbol]), self._is_code
            homes = self.tables.symbols.section[relocations.symbol[rows]]
            is_anchor = is_code[relocations.section[rows]] & ~is_code[homes]
            targets[rows[is_anchor]] = homes[is_anchor]
        self.sites.add(sources, targets, relocations.offset, relocations.symbol)
        # GNU ld treats the second use of a section's bound differently from the first.
        is_counted = self._is_synthetic[targets]
        counted = Edges.of(sources[is_counted], targets[is_counted], Edge.REFERENCE)
        targets[is_counted] = NO_NODE
        return Edges.join([distinct_references(sources, targets), counted])

    def _look_up(self, relocations: Relocations, node_of_symbol: Ints) -> Ints:
        nodes = node_of_symbol[relocations.symbol]
        rows = np.flatnonzero(self._by_addend[relocations.symbol])
        symbols, bases = self.tables.symbols, relocations.symbol[rows]
        offsets = relocations.addend[rows] + symbols.value[bases].astype(np.int64)
        nodes[rows] = self.pieces.node_at(symbols.section[bases], offsets)
        return nodes


def distinct_references(sources: Ints, targets: Ints) -> Edges:
    leads_away = (targets != NO_NODE) & (targets != sources)
    pairs = np.sort(sources[leads_away].astype(np.int64) << 32 | targets[leads_away])
    pairs = pairs[np.diff(pairs, prepend=-1) != 0]
    return Edges.of(pairs >> 32, pairs.astype(np.int32), Edge.REFERENCE)
