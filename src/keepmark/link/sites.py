"""Where in its section each reference stands, so that a question can later ask for its line."""

from typing import NamedTuple

import numpy as np

from keepmark.graph.arrays import Ints, Mask
from keepmark.graph.kinds import NO_NODE
from keepmark.objects.tables import Tables
from keepmark.objects.traits import UNDEFINED, Trait


class Sites(NamedTuple):
    source: Ints
    target: Ints
    offset: Ints  # in the source's section

    @classmethod
    def join(cls, parts: list["Sites"]) -> "Sites":
        empty = np.zeros(0, np.int32)
        return cls(*map(np.concatenate, zip((empty, empty, empty), *parts, strict=True)))


class SiteLog:
    """Gathers them as the relocations are read. A file with no debug information costs next to nothing."""

    def __init__(self, tables: Tables, node_sections: Ints, piece_starts: Ints, is_unresolved: Mask) -> None:
        """`is_unresolved` has the symbols whose name leads to no definition, or to another name's."""
        sections, self._names = tables.sections, tables.symbols.name
        has_lines = np.isin(sections.file, sections.file[sections.has(Trait.DEBUG)], kind="table")
        self._has_lines = np.append(has_lines[node_sections], False) if has_lines.any() else None
        self._is_by_name = np.append(is_unresolved & (tables.symbols.section == UNDEFINED), False)
        self.piece_starts = piece_starts
        self.to_nodes: list[Sites] = []
        self.to_names: list[Sites] = []  # imported, undefined or wrapped ones, as the object spells them

    def add(self, sources: Ints, targets: Ints, offsets: Ints, symbols: Ints) -> None:
        rows = np.flatnonzero(self._is_by_name[symbols])
        rows = rows[sources[rows] != NO_NODE]
        self.to_names.append(Sites(sources[rows], self._names[symbols[rows]], offsets[rows]))
        if self._has_lines is not None:
            rows = np.flatnonzero(self._has_lines[sources] & (targets != NO_NODE) & (targets != sources))
            self.to_nodes.append(Sites(sources[rows], targets[rows], offsets[rows].astype(np.uint32)))
