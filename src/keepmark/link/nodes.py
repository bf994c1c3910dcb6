"""Cutting sections into the nodes that chains are told in."""

from typing import NamedTuple

import numpy as np

from keepmark.graph.arrays import Ints, Mask
from keepmark.graph.edges import Edges
from keepmark.graph.kinds import NO_NODE, Edge
from keepmark.objects.places import place_keys
from keepmark.objects.tables import Sections, Symbols
from keepmark.objects.traits import SymbolKind


class Pieces(NamedTuple):
    """The pieces of the split sections, in order of section and offset."""

    is_split: Mask  # by section
    section: Ints
    start: Ints  # as `place_keys` gives it
    size: Ints

    def node_at(self, sections: Ints, offsets: Ints) -> Ints:
        """The node that holds each place. A section that is no row gives NO_NODE."""
        nodes = np.maximum(sections, NO_NODE).astype(np.int32)
        rows = np.flatnonzero(np.append(self.is_split, False)[nodes])
        keys = place_keys(sections[rows], offsets[rows])
        piece = np.maximum(np.searchsorted(self.start, keys, "right") - 1, 0)
        past = keys - self.start[piece]
        inside = (
            (self.section[piece] == sections[rows]) & (past >= 0) & (past < np.maximum(self.size[piece], 1))
        )
        nodes[rows[inside]] = len(self.is_split) + piece[inside]
        return nodes

    def node_sections(self) -> Ints:
        return np.concatenate([np.arange(len(self.is_split)), self.section]).astype(np.int32)

    def node_sizes(self, sections: Sections) -> Ints:
        covered = np.bincount(self.section, self.size, len(self.is_split)).astype(np.int64)
        return np.concatenate([sections.size - covered, self.size])

    def edges(self) -> Edges:
        """A section is kept whole, so it and each of its pieces keep each other."""
        nodes = len(self.is_split) + np.arange(len(self.section))
        both_ways = [(nodes, self.section), (self.section, nodes)]
        return Edges.join(Edges.of(source, target, Edge.SAME_SECTION) for source, target in both_ways)


def is_definition(symbols: Symbols) -> Mask:
    return (symbols.section >= 0) & (symbols.kind < SymbolKind.LABEL)


def cut(sections: Sections, symbols: Symbols) -> Pieces:
    rows = np.flatnonzero(is_definition(symbols))
    homes = symbols.section[rows]
    room = np.maximum(sections.size[homes] - symbols.value[rows], 0)
    sizes = np.minimum(symbols.size[rows], room)
    is_whole = (symbols.value[rows] == 0) & ((sizes == 0) | (sizes == room))
    is_split = np.zeros(len(sections.size), bool)
    is_split[homes[~is_whole]] = True

    chosen = is_split[homes]
    keys = place_keys(homes[chosen], symbols.value[rows[chosen]])
    starts, first, piece = np.unique(keys, return_index=True, return_inverse=True)
    stated = np.zeros(len(starts), np.int64)
    np.maximum.at(stated, piece, sizes[chosen])
    # A symbol of no stated size, as in assembly, runs up to the next.
    gap = np.minimum(np.diff(starts, append=np.iinfo(np.int64).max), room[chosen][first])
    return Pieces(is_split, homes[chosen][first], starts, np.where(stated > 0, np.minimum(stated, gap), gap))
