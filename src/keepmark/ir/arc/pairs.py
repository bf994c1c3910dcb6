"""Removing retains with their releases, where the object is sure to live just as long without them."""

from functools import cached_property

from keepmark.ir.arc.intrinsics import IMPRECISE, Kind, argument, kind_of
from keepmark.ir.arc.ownership import Ownership
from keepmark.ir.arc.regions import Matcher, Region, Segment, Unmatched, first_release
from keepmark.ir.arc.remarks import Remarks
from keepmark.ir.arc.sinking import Move, Sinker, can_hoist, is_jump
from keepmark.ir.arc.stack_blocks import loses_copies, may_be_stack_block
from keepmark.ir.arc.timeline import Timeline, Track, first_between
from keepmark.ir.body import Block, Call, Instruction, Phi, Value


class Pairs:
    def __init__(self, timeline: Timeline, remarks: Remarks) -> None:
        self._timeline, self._remarks = timeline, remarks
        self._draft, self._identity = timeline.draft, timeline.identity
        self._matcher = Matcher(timeline, lambda track: track.releases)
        self._ownership = Ownership(timeline)
        self._precise: set[Track] = set()
        self._work: list[Instruction] = []
        self._waiting: dict[Instruction, list[Instruction]] = {}
        """Retains, by a call that forces them to stay."""
        self.obstacles: dict[Instruction, Instruction | Unmatched] = {}
        """For each retain that stays: what may release its object, or why no release matches it."""

    def run(self) -> None:
        """Later retains first, so that inner pairs go before the ones around them."""
        retains = [each for each in self._timeline.retains if each not in self._timeline.claims]
        self._work += retains
        self._drain()
        if len(self._draft.graph.order) == 1 or self._has_funclets:
            return
        for retain in reversed(retains):
            move = None if retain in self._draft.removed else Sinker(self._matcher, retain).plan()
            if move and not self._may_be_copied(retain):
                self._sink(retain, move)
                self._drain()
        for phi in self._identity.incoming:
            self._split_release(phi)
        self._drain()

    def _may_be_copied(self, retain: Instruction) -> bool:
        """A moved retain loses its result, which the release needs if that is a copy of a stack block."""
        is_needed = retain in self._used or loses_copies(self._draft.function.module)
        return is_needed and may_be_stack_block(argument(retain), self._identity)

    @cached_property
    def _used(self) -> set[Value]:
        return set(self._draft.body.uses())

    @cached_property
    def _has_funclets(self) -> bool:
        """A call in one needs a bundle, which nothing at the place that it moves to may show."""
        return any(each.opcode in ("catchswitch", "cleanuppad") for each in self._timeline.position)

    def _drain(self) -> None:
        while self._work:
            retain = self._work.pop()
            self._draft.spend()
            if retain not in self._draft.removed and (obstacle := self._try(retain)):
                self.obstacles[retain] = obstacle
                if isinstance(obstacle, Instruction):
                    self._waiting.setdefault(obstacle, []).append(retain)

    def _try(self, retain: Instruction) -> Instruction | Unmatched | None:
        first = self._matcher.opened_by(retain)
        track = self._timeline.track(first.root)
        if not track.releases:
            return Unmatched(retain.block.terminator, has_release=False)
        try:
            region = self._matcher.region(first)
        except Unmatched as unmatched:
            return unmatched.with_traceback(None)
        is_simple = all(self._is_simple(segment, first.root) for segment in region)
        if self._identity.is_immortal(first.root) and all(segment.root == first.root for segment in region):
            why = "the object is never deallocated"
        elif not (release := first_release(self._timeline, region)):
            why = "nothing between them can release the object"
        elif is_simple and self._ownership.has_second_reference(region):
            why = "another reference keeps the object alive"
        else:
            return release
        self._remove(region, why)
        for segment in () if is_simple else region:
            self._ownership.forget(segment.root)
        return None

    def _is_simple(self, segment: Segment, root: Value) -> bool:
        timeline = self._timeline
        retain = timeline.first(timeline.track(root).retains, root, segment.start, segment.end)
        autorelease = first_between(timeline.track(root).autoreleases, segment.start, segment.end)
        return segment.root == root and retain is None and autorelease is None

    def _remove(self, region: Region, why: str) -> None:
        retains = [segment.opener for segment in region if segment.opener]
        releases = [segment.closer for segment in region if segment.closer]
        self._remarks.removed(retains + releases, why)
        self._discard(retains + releases)

    def _discard(self, calls: list[Instruction]) -> None:
        timeline = self._timeline
        track = timeline.track(timeline.subject[timeline.position[calls[0]]])
        is_precise = any(kind_of(call) is Kind.RELEASE and self._draft.is_precise(call) for call in calls)
        for call in calls:
            timeline.remove(call)
            self._work += self._waiting.pop(call, ())
        # Retains are not labelled, so a release that is left may now be what ends the precise lifetime.
        if is_precise and track not in self._precise:
            self._precise.add(track)
            for position in track.releases:
                self._draft.make_precise(timeline.at[position])

    def _copy(
        self, model: Instruction, value: tuple[str, Value], block: Block, at_start: bool
    ) -> Instruction:
        is_release = kind_of(model) is Kind.RELEASE
        new = self._draft.call("release" if is_release else "retain", model, value)
        call = new[-1]
        assert isinstance(call, Call) and isinstance(model, Call)
        call.function_attributes = model.function_attributes
        if is_release and not self._draft.is_precise(model):
            call.metadata[IMPRECISE] = model.metadata[IMPRECISE]
        root = self._identity.root(value[1])
        self._timeline.add(new, root, block, at_start)
        self._ownership.forget(root)
        self._ownership.add(call)
        return call

    def _sink(self, retain: Instruction, move: Move) -> None:
        root = self._identity.root(argument(retain))
        value = retain.operands[1].type, argument(retain)
        if move.release_at_end and not (typed := self._identity.typed(root)):
            return
        for blocks, at_start in ((move.retain_at_start, True), (move.retain_at_end, False)):
            self._work += [self._copy(retain, value, block, at_start) for block in blocks]
        for block, release in move.release_at_end:
            assert typed
            self._copy(release, typed, block, at_start=False)
        self._ownership.forget(root)
        self._remarks.moved([retain, *move.releases], "into the branches that need the object kept alive")
        self._discard([retain, *move.releases])

    def _split_release(self, phi: Phi) -> None:
        """Release a phi's one real value in its predecessor, so that paths that bring null skip it."""
        timeline, block = self._timeline, phi.block
        position = timeline.first(timeline.track(phi).releases, phi, *timeline.span[block])
        if position is None:
            return
        release, roots = timeline.at[position], self._identity.incoming[phi]
        real = [each for each, root in roots.items() if not self._identity.is_free_on(root, each, block)]
        if len(real) == 1 < len(roots) and is_jump(real[0].terminator) and can_hoist(release, timeline):
            value = next(value for value, source in phi.incoming if source is real[0])
            self._copy(release, (phi.type or "", value), real[0], at_start=False)
            self._remarks.moved([release], "into the one branch where its object is not null")
            self._ownership.forget(phi)
            self._discard([release])
