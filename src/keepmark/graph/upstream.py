"""Questions about one node that read only the part of the graph around it. Needs no numpy."""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, Protocol

Pair = tuple[int, int]  # an edge's source and target


class Index(Protocol):
    """Edges by target, and a spanning tree by parent. The node after the last has an edge to each root."""

    @property
    def first_referrer(self) -> Sequence[int]: ...
    @property
    def referrer(self) -> Sequence[int]: ...
    @property
    def kind(self) -> Sequence[int]: ...
    @property
    def first_child(self) -> Sequence[int]: ...
    @property
    def child(self) -> Sequence[int]: ...


class OutOfStepsError(Exception):
    """The search would read more of the graph than it was allowed."""


class Hop(NamedTuple):
    node: int
    kind: int


class Behind(NamedTuple):
    """The nearest cut for one node, and the nodes that lie between the two."""

    cut: tuple[Pair, ...]
    nodes: tuple[int, ...]


class Upstream:
    NODE_STEPS = 6  # what visiting a node costs, in edges

    def __init__(self, index: Index, steps: float) -> None:
        """`steps` is about how many edges all the searches together may read."""
        self._index = index
        self._steps = steps
        # For the nodes that `freed_by` has met: their children, and the edges to them in both directions
        self._children: dict[int, tuple[int, ...]] = {}
        self._sources: dict[int, tuple[int, ...]] = {}
        self._targets: defaultdict[int, list[int]] = defaultdict(list)
        self.top = len(index.first_referrer) - 1

    def along(self, index: Index) -> "Upstream":
        """A search of other edges between the same nodes, with as many steps as this one has left."""
        return Upstream(index, self._steps)

    def entering(self, node: int) -> list[Hop]:
        start, end = self._span(self._index.first_referrer, node)
        return list(map(Hop, self._index.referrer[start:end], self._index.kind[start:end]))

    def unavoidable(self, path: Sequence[int]) -> list[int]:
        """The nodes of a path from a root that every other path to its end passes too, the end included."""
        position = {node: index for index, node in enumerate(path)} | {self.top: -1}
        seen: set[int] = set()
        found = []
        earliest = len(path)  # the first position from which a path reaches one beyond the current
        for index in reversed(range(len(path))):
            if earliest >= index:
                found.append(path[index])
            pending = [path[index]]
            while pending and earliest >= 0:
                fresh = set(self._referrers(pending.pop())) - seen
                seen |= fresh
                for node in fresh:
                    if node in position:
                        earliest = min(earliest, position[node])
                    else:
                        pending.append(node)
        return found[::-1]

    def nearest_cut(
        self,
        targets: Collection[int],
        can_cut: Callable[[int, int, int], bool],
        known: dict[int, Behind | None] | None = None,
    ) -> set[Pair] | None:
        """The last edges on the way to `targets` that can be cut; None if some path has no such edge.

        `can_cut` is given an edge's source, target and kind. Searches with the same `can_cut` may share
        `known`, so that each stops at the targets of earlier ones.
        """
        known = {} if known is None else known
        found = self._behind(targets, can_cut, known)
        if len(targets) == 1:
            known[next(iter(targets))] = found
        return None if found is None else set(found.cut)

    def _behind(
        self,
        targets: Collection[int],
        can_cut: Callable[[int, int, int], bool],
        known: dict[int, Behind | None],
    ) -> Behind | None:
        behind, pending, cut = set(targets), list(targets), set[Pair]()
        while pending:
            node = pending.pop()
            start, end = self._span(self._index.first_referrer, node)
            for source, kind in zip(
                self._index.referrer[start:end], self._index.kind[start:end], strict=True
            ):
                if source in behind:
                    continue
                if can_cut(source, node, kind):
                    cut.add((source, node))
                elif source == self.top or (source in known and known[source] is None):
                    return None
                elif earlier := known.get(source):
                    self._steps -= len(earlier.cut) + len(earlier.nodes)
                    cut.update(earlier.cut)
                    behind.update(earlier.nodes)
                else:
                    behind.add(source)
                    pending.append(source)
        return Behind(tuple(pair for pair in cut if pair[0] not in behind), tuple(behind))

    def freed_by(self, cut: set[Pair]) -> set[int]:
        """The nodes that no root reaches without these edges. All lie below them in the spanning tree."""
        severed = defaultdict(set)
        for source, target in cut:
            severed[target].add(source)
        below, children, referrers = list(severed), self._children, self._sources
        for node in below:
            if node not in children:
                self._look_around(node)
            for child in children[node]:
                if child not in severed:
                    below.append(child)
        self._spend(self.NODE_STEPS * len(below))

        # What is still entered from outside stays, and so does all that it leads to.
        doubtful = set(below)
        staying = [node for node in below[len(severed) :] if not doubtful.issuperset(referrers[node])]
        staying += (node for node, ended in severed.items() if not set(referrers[node]) - ended <= doubtful)
        doubtful.difference_update(staying)
        for node in staying:
            for target in doubtful.intersection(self._targets.get(node, ())):
                if (node, target) not in cut:
                    doubtful.remove(target)
                    staying.append(target)
        return doubtful

    def ways_to(self, target: int) -> dict[int, Hop]:
        """For each other node that reaches `target`, its next hop on a shortest path."""
        ways: dict[int, Hop] = {}
        pending = deque([target])
        while pending:
            node = pending.popleft()
            for source, kind in self.entering(node):
                if source not in ways and source not in (target, self.top):
                    ways[source] = Hop(node, kind)
                    pending.append(source)
        return ways

    def _referrers(self, node: int) -> Sequence[int]:
        start, end = self._span(self._index.first_referrer, node)
        return self._index.referrer[start:end]

    def _look_around(self, node: int) -> None:
        first_child, first_referrer = self._index.first_child, self._index.first_referrer
        children = tuple(self._index.child[first_child[node] : first_child[node + 1]])
        sources = tuple(self._index.referrer[first_referrer[node] : first_referrer[node + 1]])
        self._spend(2 * self.NODE_STEPS + len(children) + len(sources))
        self._children[node], self._sources[node] = children, sources
        for source in sources:
            self._targets[source].append(node)

    def _span(self, starts: Sequence[int], node: int) -> tuple[int, int]:
        start, end = starts[node], starts[node + 1]
        self._spend(self.NODE_STEPS + end - start)
        return start, end

    def _spend(self, steps: int) -> None:
        self._steps -= steps
        if self._steps < 0:
            raise OutOfStepsError
