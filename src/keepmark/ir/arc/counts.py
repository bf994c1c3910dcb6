"""How many references to an object the function is sure to own, for removing a pair that lies inside another.

Neither direction is proof alone, because a call or a store can take over or hand back a reference unseen. The
specification lets a pair go where the object is both retained twice and released twice.
"""

from collections.abc import Mapping

from keepmark.ir.arc.timeline import Timeline, between
from keepmark.ir.body import Block, Instruction, Value

Steps = dict[Block, list[tuple[float, int]]]


class Counts:
    """Lower bounds. They stay true when a region that holds no other retain of the root is removed."""

    def __init__(self, timeline: Timeline, root: Value) -> None:
        self._timeline, self._root = timeline, root
        self._home = root.block if isinstance(root, Instruction) else timeline.draft.graph.order[0]
        graph, track = timeline.draft.graph, timeline.track(root)
        self._live = self._live_blocks()
        self._blocks = sorted(self._live, key=graph.rank.__getitem__)
        gains, losses = [track.retains], [track.releases, track.autoreleases]
        initial = int(root in timeline.born_owned)
        self.owned_before = self._solve(self._steps(gains, losses), graph.predecessors, initial, forward=True)
        """At each retain: earlier retains that have not been released."""
        self.owed_after = self._solve(self._steps(losses, gains), graph.successors, 0, forward=False)
        """At each release: releases still to come, that no retain still to come pays for."""

    def _live_blocks(self) -> set[Block]:
        timeline, graph = self._timeline, self._timeline.draft.graph
        track = timeline.track(self._root)
        events = track.retains + track.releases + track.autoreleases
        timeline.draft.spend(len(events) // 16)
        work = [timeline.at[each].block for each in events if timeline.subject[each] == self._root]
        live = {self._home}
        while work:
            timeline.draft.spend()
            if (block := work.pop()) not in live:
                live.add(block)
                work += graph.predecessors[block]
        return live

    def _steps(self, gains: list[list[float]], losses: list[list[float]]) -> Steps:
        """Only the root's own gains count, but a loss under any name in its family may be its own."""
        steps, subject = {}, self._timeline.subject
        for block in self._blocks:
            span = self._timeline.span[block]
            found = [(at, 1) for each in gains for at in between(each, *span) if subject[at] == self._root]
            steps[block] = sorted(found + [(at, -1) for each in losses for at in between(each, *span)])
        return steps

    def _solve(
        self, steps: Steps, sources: Mapping[Block, list[Block]], initial: int, forward: bool
    ) -> dict[float, int]:
        """The least count over all paths, on reaching each step."""
        leaving: dict[Block, int] = {}
        counts: dict[float, int] = {}
        changed = True
        while changed:
            changed = False
            for block in self._blocks if forward else reversed(self._blocks):
                self._timeline.draft.spend(1 + len(steps[block]))
                count = (
                    initial
                    if forward and block is self._home
                    else self._meet(block, sources, leaving, forward)
                )
                if count is None:
                    continue
                for position, step in steps[block] if forward else reversed(steps[block]):
                    counts[position] = count
                    count = max(count + step, 0)
                changed |= leaving.get(block) != count
                leaving[block] = count
        return counts

    def _meet(
        self, block: Block, sources: Mapping[Block, list[Block]], leaving: dict[Block, int], forward: bool
    ) -> int | None:
        is_free_on = self._timeline.identity.is_free_on
        counts = [] if sources[block] else [0]
        for other in sources[block]:
            if is_free_on(self._root, *((other, block) if forward else (block, other))):
                continue
            if not forward and (other is self._home or other not in self._live):
                counts.append(0)
            elif other in leaving:
                counts.append(leaving[other])
        return min(counts, default=None)
