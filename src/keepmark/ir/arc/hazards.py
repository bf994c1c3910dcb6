"""Whether an object could die too soon if its count were one lower over some segments."""

from collections.abc import Iterator
from typing import NamedTuple

from keepmark.ir.arc.regions import Segment
from keepmark.ir.arc.timeline import Timeline, first_between
from keepmark.ir.arc.uses import Uses
from keepmark.ir.body import Instruction


class Hazard(NamedTuple):
    release: Instruction
    """What may release the object."""
    need: Instruction
    """What needs it afterwards."""
    why: str
    segment: Segment


class Hazards:
    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self.uses = Uses(timeline)

    def exposures(self, starts: list[Segment]) -> Iterator[tuple[Segment, Instruction | None, float]]:
        """Each segment that `starts` lead to, with any possible release so far, and from where that holds.

        A segment comes a second time if a path with a release reaches it after one without.
        """
        timeline = self._timeline
        seen: dict[Segment, bool] = {}
        work: list[tuple[Segment, Instruction | None]] = [(segment, None) for segment in reversed(starts)]
        while work:
            segment, release = work.pop()
            if segment in seen and (seen[segment] or not release):
                continue
            seen[segment] = release is not None
            start = segment.start
            if not release and (first := first_between(timeline.decrements, start, segment.end)):
                release, start = timeline.at[first], first
            yield segment, release, start
            work += [(following, release) for following in segment.following.values()]

    def within(self, segment: Segment, release: Instruction, start: float) -> Hazard | None:
        track = self._timeline.track(segment.root)
        if use := self.uses.first_use(track, start, segment.end):
            return Hazard(release, use, "uses it", segment)
        if segment.closer and self._timeline.draft.is_precise(segment.closer):
            return Hazard(release, segment.closer, "ends its precise lifetime", segment)
        store = self.uses.of(track).stack_store
        if store and (self._timeline.position[store] < segment.end or self._timeline.draft.graph.has_cycle):
            return Hazard(release, store, "puts it on the stack, where any call may use it", segment)
        return None

    def first(self, segments: list[Segment]) -> Hazard | None:
        if len(segments) == 1 and not segments[0].following:  # by far the commonest
            [only] = segments
            at = first_between(self._timeline.decrements, only.start, only.end)
            return self.within(only, self._timeline.at[at], at) if at else None
        for segment, release, start in self.exposures(segments):
            if release and (hazard := self.within(segment, release, start)):
                return hazard
        return None
