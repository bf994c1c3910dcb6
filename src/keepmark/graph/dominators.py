"""What each node alone keeps: the dominator tree of a whole graph, and the same for groups of nodes."""

from collections import defaultdict, deque
from typing import NamedTuple

import numpy as np

from keepmark.graph.arrays import Ints, starts_of


class Dominators(NamedTuple):
    """The last node is the top of the tree, and its own parent. A node that it cannot reach is its child."""

    parent: Ints

    @classmethod
    def of(cls, top: int, sources: Ints, targets: Ints) -> "Dominators":
        import rustworkx

        graph: rustworkx.PyDiGraph[None, None] = rustworkx.PyDiGraph(
            node_count_hint=top + 1, edge_count_hint=len(sources)
        )
        graph.add_nodes_from([None] * (top + 1))
        graph.extend_from_edge_list(zip(sources.tolist(), targets.tolist(), strict=True))
        found = rustworkx.immediate_dominators(graph, top)
        parent = np.full(top + 1, top, np.int64)
        parent[np.fromiter(found.keys(), np.int64, len(found))] = np.fromiter(
            found.values(), np.int64, len(found)
        )
        return cls(parent)

    @property
    def top(self) -> int:
        return len(self.parent) - 1

    def depths(self) -> Ints:
        depth, above = np.ones(len(self.parent), np.int64), self.parent
        depth[self.top] = 0
        while (above != self.top).any():
            depth, above = depth + depth[above], above[above]
        return depth

    def summits(self) -> Ints:
        """For each node, the child of the top that it lies under."""
        summit = np.where(self.parent == self.top, np.arange(len(self.parent)), self.parent)
        while (summit != (higher := summit[summit])).any():
            summit = higher
        return summit

    def retained(self, weights: Ints) -> Ints:
        """Each node's weight with that of all it dominates. `weights` has a row for each node but the top."""
        depths = self.depths()
        levels = np.split(np.argsort(depths), starts_of(np.bincount(depths))[1:-1])
        sums = np.concatenate([weights, np.zeros((1, *weights.shape[1:]), np.int64)])
        for level in reversed(levels[1:]):
            np.add.at(sums, self.parent[level], sums[level])
        return sums[:-1]


def retained_by_group(top: int, sources: Ints, targets: Ints, groups: Ints, weights: Ints) -> Ints:
    """For each group, the weight of the nodes that no chain reaches without passing one of its members.

    A dominator tree cannot say this: two functions of a file may keep together what neither keeps alone.
    """
    distinct: defaultdict[int, int] = defaultdict(lambda: len(distinct))
    numbers = [distinct[each] for each in _groups_passed(top, sources, targets, groups)]
    sums = np.zeros((len(distinct), *weights.shape[1:]), np.int64)
    np.add.at(sums, numbers, weights)
    pairs = []
    for passed, number in distinct.items():
        while passed:
            pairs.append((group := passed.bit_length() - 1, number))
            passed ^= 1 << group
    holders, held = np.array(pairs, np.int64).reshape(-1, 2).T
    retained = np.zeros((int(groups.max(initial=0)) + 1, *weights.shape[1:]), np.int64)
    np.add.at(retained, holders, sums[held])
    return retained


def _groups_passed(top: int, sources: Ints, targets: Ints, groups: Ints) -> list[int]:
    """For each node, the groups that every chain to it passes, as bits."""
    starts = starts_of(np.bincount(sources, minlength=top + 1)).tolist()
    successors = targets[np.argsort(sources)].tolist()
    bits = [1 << group for group in range(int(groups.max(initial=0)) + 1)]
    own = [bits[group] for group in groups.tolist()]
    unreached = -1  # every bit
    passed = [unreached] * top + [0]
    pending, is_pending = deque([top]), bytearray(top + 1)
    while pending:
        node = pending.popleft()
        is_pending[node], here = False, passed[node]
        for successor in successors[starts[node] : starts[node + 1]]:
            before = passed[successor]
            if before is not own[successor] and (after := before & here | own[successor]) != before:
                passed[successor] = own[successor] if after == own[successor] else after
                if not is_pending[successor]:
                    is_pending[successor] = True
                    pending.append(successor)
    return [bit if found == unreached else found for found, bit in zip(passed, own, strict=False)]
