"""Typed edges: as a list while they are gathered, and indexed by source for searching."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from keepmark.graph.arrays import Ints, Mask, ranges, starts_of
from keepmark.graph.kinds import NO_NODE


class Edges(NamedTuple):
    sources: Ints
    targets: Ints
    kinds: Ints

    @classmethod
    def of(cls, sources: ArrayLike, targets: ArrayLike, kind: ArrayLike) -> "Edges":
        """Edges of one kind, or of a kind each. Loops and those with a missing end are dropped."""
        tails, heads, kinds = np.broadcast_arrays(
            np.asarray(sources, np.int32), np.asarray(targets, np.int32), np.asarray(kind, np.uint8)
        )
        return cls(tails, heads, kinds).where((tails != NO_NODE) & (heads != NO_NODE) & (tails != heads))

    @classmethod
    def join(cls, parts: Iterable["Edges"]) -> "Edges":
        columns = zip(cls.of([], [], []), *parts, strict=True)
        return cls(*(np.concatenate(column) for column in columns))

    def where(self, chosen: Mask | Ints) -> "Edges":
        return Edges(self.sources[chosen], self.targets[chosen], self.kinds[chosen])


class Graph(NamedTuple):
    """Node n's edges are `edges[offsets[n]:offsets[n + 1]]`, in the order they were given."""

    offsets: Ints
    edges: Edges

    @classmethod
    def of(cls, node_count: int, edges: Edges) -> "Graph":
        offsets = starts_of(np.bincount(edges.sources, minlength=node_count))
        return cls(offsets, edges.where(np.argsort(edges.sources, kind="stable")))

    @property
    def node_count(self) -> int:
        return len(self.offsets) - 1

    def leaving(self, nodes: Ints) -> Ints:
        """The indices of every edge out of these nodes."""
        starts = self.offsets[nodes]
        return ranges(starts, self.offsets[nodes + 1] - starts)
