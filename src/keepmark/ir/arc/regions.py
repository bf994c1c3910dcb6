"""Matching retains with releases over the control-flow graph.

A *region* is the set of program points between some retains and some releases, closed so that every path
enters it by one of the retains and leaves by one of the releases. Removing them all lowers the count by one
inside the region and changes nothing outside. The object may change its name at a phi, and where it is null a
path may enter or leave for free.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from keepmark.ir.arc.identity import is_defined_in
from keepmark.ir.arc.timeline import Timeline, Track, first_between
from keepmark.ir.body import Block, Instruction, Phi, Value


@dataclass(eq=False, slots=True)
class Segment:
    """A region's stretch of one block. Without an opener or closer it runs to that end of the block."""

    block: Block
    root: Value
    start: float
    end: float
    opener: Instruction | None
    closer: Instruction | None
    following: dict[Block, "Segment"] = field(default_factory=dict)


Region = list[Segment]


def first_release(timeline: Timeline, segments: Iterable[Segment]) -> Instruction | None:
    """Something in them that may release an object, and so free one whose count were lower there."""
    for segment in segments:
        if at := first_between(timeline.decrements, segment.start, segment.end):
            return timeline.at[at]
    return None


class Unmatched(Exception):
    """A retain has no region. `at` is the terminator of the path that is to blame."""

    def __init__(self, at: Instruction, has_release: bool) -> None:
        self.at, self.has_release = at, has_release


class Matcher:
    """`closers` says what ends a region: releases, or for contraction autoreleases or stores."""

    def __init__(self, timeline: Timeline, closers: Callable[[Track], list[float]]) -> None:
        self.timeline, self.identity, self.graph = timeline, timeline.identity, timeline.draft.graph
        self._closers = closers
        self._awaited: dict[Track, dict[Block, dict[Value, None]]] = {}

    def segment(self, block: Block, root: Value, opener: Instruction | None = None) -> Segment:
        timeline = self.timeline
        start, end = timeline.span[block]
        if opener:
            start = timeline.position[opener]
        close = timeline.first(self._closers(timeline.track(root)), root, start, end)
        return Segment(block, root, start, close or end, opener, timeline.at[close] if close else None)

    def opened_by(self, retain: Instruction) -> Segment:
        return self.segment(retain.block, self.timeline.subject[self.timeline.position[retain]], retain)

    def awaited(self, root: Value, block: Block) -> dict[Value, None]:
        """The names in the family of `root` for which a closer lies ahead of the entry to `block`."""
        track = self.timeline.track(root)
        if track not in self._awaited:
            self._awaited[track] = self._liveness(track)
        return self._awaited[track].get(block, {})

    def _liveness(self, track: Track) -> dict[Block, dict[Value, None]]:
        timeline = self.timeline
        live: dict[Block, dict[Value, None]] = {}
        work = [(timeline.at[each].block, timeline.subject[each]) for each in self._closers(track)]
        while work:
            block, root = work.pop()
            timeline.draft.spend()
            if not is_defined_in(root, block) and root not in live.setdefault(block, {}):
                live[block][root] = None
                for predecessor in self.graph.predecessors[block]:
                    earlier = self.identity.name_before(root, block, predecessor)
                    if not self.identity.is_inert(earlier):
                        work.append((predecessor, earlier))
        return live

    def region(self, first: Segment) -> Region:
        """The region that `first` is part of."""
        if first.closer:
            return [first]
        search = _Search(self, prefers_phis=True)
        try:
            return search.run(first)
        except Unmatched:
            if not search.had_choice:
                raise
        return _Search(self, prefers_phis=False).run(first)


class _Search:
    def __init__(self, matcher: Matcher, prefers_phis: bool) -> None:
        self._matcher, self._identity, self._timeline = matcher, matcher.identity, matcher.timeline
        self._prefers_phis = prefers_phis
        self.had_choice = False
        self._segments: dict[tuple[float, Value], Segment] = {}  # by their ends, so that overlaps show
        self._forward: list[Segment] = []
        self._backward: list[Segment] = []

    def run(self, first: Segment) -> Region:
        """Forward first, so that a path that is in the region does not look for a retain of its own."""
        self._adopt(Segment(first.block, first.root, first.start, first.end, first.opener, None))
        while self._forward or self._backward:
            if self._forward:
                self._leave(self._forward.pop())
            else:
                self._enter(self._backward.pop())
        return list(self._segments.values())

    def _adopt(self, segment: Segment) -> Segment:
        self._timeline.draft.spend(3)
        known = self._segments.setdefault((segment.end, segment.root), segment)
        if known.start != segment.start:
            raise Unmatched(segment.block.terminator, has_release=True)
        if known is segment and not segment.closer:
            self._forward.append(segment)
        if known is segment and not segment.opener:
            self._backward.append(segment)
        return known

    def _leave(self, segment: Segment) -> None:
        block = segment.block
        successors = self._matcher.graph.successors[block]
        if not successors:
            raise Unmatched(block.terminator, has_release=False)
        for successor in successors:
            if successor not in segment.following and not self._identity.is_free_on(
                segment.root, block, successor
            ):
                name = self._name_after(segment, successor)
                segment.following[successor] = self._adopt(self._matcher.segment(successor, name))

    def _name_after(self, segment: Segment, successor: Block) -> Value:
        awaited = self._matcher.awaited(segment.root, successor)
        if len(awaited) == 1 and segment.root in awaited and not isinstance(segment.root, Phi):
            return segment.root
        self._timeline.draft.spend(len(awaited))
        names = [
            name
            for name in awaited
            if self._identity.name_before(name, successor, segment.block) == segment.root
        ]
        if not names:
            raise Unmatched(segment.block.terminator, has_release=False)
        self.had_choice |= len(names) > 1
        return max(
            names, key=lambda name: (isinstance(name, Phi) and name.block is successor) == self._prefers_phis
        )

    def _enter(self, segment: Segment) -> None:
        block = segment.block
        predecessors = self._matcher.graph.predecessors[block]
        if not predecessors or is_defined_in(segment.root, block):
            raise Unmatched(block.terminator, has_release=True)
        for predecessor in predecessors:
            root = self._identity.name_before(segment.root, block, predecessor)
            if self._identity.is_free_on(root, predecessor, block):
                continue
            tail = self._segments.get((self._timeline.span[predecessor][1], root)) or self._tail(
                predecessor, root
            )
            if tail.following.setdefault(block, segment) is not segment:
                raise Unmatched(predecessor.terminator, has_release=True)

    def _tail(self, block: Block, root: Value) -> Segment:
        """From the block's last retain, or else its start, to its end."""
        timeline = self._timeline
        last = timeline.last(timeline.track(root).retains, root, *timeline.span[block])
        tail = self._matcher.segment(block, root, timeline.at[last] if last else None)
        if tail.closer or tail.opener in timeline.claims:
            raise Unmatched(block.terminator, has_release=True)
        return self._adopt(tail)
