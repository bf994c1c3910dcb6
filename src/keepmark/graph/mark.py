"""The mark phase: a breadth-first search from each kind of root in turn.

Each node remembers the edge that first reached it, so the decision and its explanation come from one
traversal. Start/stop edges wait for their kind's turn: whatever an ordinary chain keeps is put down to it.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from keepmark.graph.arrays import Ints, Mask
from keepmark.graph.edges import Graph
from keepmark.graph.kinds import NO_NODE, UNREACHED, Edge, Root


class Marking(NamedTuple):
    """For each node: its `Root` or `UNREACHED`, the node before it, and the `Edge` between them."""

    cause: Ints
    parent: Ints
    edge: Ints

    @property
    def live(self) -> Mask:
        return self.cause > UNREACHED


def mark(graph: Graph, roots: Mapping[Root, ArrayLike], earlier: Marking | None = None) -> Marking:
    """Given an `earlier` marking of fewer edges, it goes on from there and keeps those chains."""
    count = graph.node_count
    marking = earlier or Marking(
        np.zeros(count, np.uint8), np.full(count, NO_NODE, np.int32), np.zeros(count, np.uint8)
    )
    for kind in Root:
        if kind is Root.START_STOP:
            waiting = np.flatnonzero(graph.edges.kinds == Edge.START_STOP)
            waiting = waiting[marking.live[graph.edges.sources[waiting]]]
            _spread(graph, marking, _follow(graph, marking, waiting, kind), kind)
        nodes = np.unique(np.asarray(roots.get(kind, ()), np.int64))
        nodes = nodes[nodes != NO_NODE]
        nodes = nodes[marking.cause[nodes] == UNREACHED]
        marking.cause[nodes] = kind
        _spread(graph, marking, np.flatnonzero(marking.cause == kind) if earlier else nodes, kind)
    return marking


def _spread(graph: Graph, marking: Marking, frontier: Ints, kind: Root) -> None:
    while len(frontier):
        leaving = graph.leaving(frontier)
        if kind < Root.START_STOP:
            leaving = leaving[graph.edges.kinds[leaving] != Edge.START_STOP]
        frontier = _follow(graph, marking, leaving, kind)


def _follow(graph: Graph, marking: Marking, edge_indices: Ints, kind: Root) -> Ints:
    """Mark the unreached targets of these edges, each by its first edge, and return them."""
    sources, targets, kinds = graph.edges
    edge_indices = edge_indices[marking.cause[targets[edge_indices]] == UNREACHED]
    reached, first = np.unique(targets[edge_indices], return_index=True)
    marking.cause[reached] = kind
    marking.parent[reached] = sources[edge_indices[first]]
    marking.edge[reached] = kinds[edge_indices[first]]
    return reached
