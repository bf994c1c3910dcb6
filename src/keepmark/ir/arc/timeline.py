"""A function as positions on one line, so that "is there a release between these two?" is a bisection.

Blocks follow one another in reverse post-order. Instructions stand at whole numbers, new ones between.
"""

import math
from bisect import bisect_left, bisect_right, insort
from dataclasses import dataclass, field

from keepmark.ir.arc.environment import ACTIVE
from keepmark.ir.arc.identity import Identity
from keepmark.ir.arc.intrinsics import Kind, argument, attached_kind, kind_of
from keepmark.ir.arc.neighbours import Neighbours
from keepmark.ir.body import Block, Call, Instruction, Value

_RETAINS = (Kind.RETAIN, Kind.RETAIN_RV)
_AUTORELEASES = (Kind.AUTORELEASE, Kind.AUTORELEASE_RV)
_BORN_OWNED = (Kind.RETAIN_BLOCK, Kind.LOAD_WEAK_RETAINED)


def between(positions: list[float], start: float, end: float) -> list[float]:
    return positions[bisect_right(positions, start) : bisect_left(positions, end)]


def first_between(positions: list[float], start: float, end: float) -> float | None:
    index = bisect_right(positions, start)
    return positions[index] if index < len(positions) and positions[index] < end else None


@dataclass(eq=False, slots=True)
class Track:
    """Where the objects of one family are counted. Each list is sorted."""

    family: list[Value]
    retains: list[float] = field(default_factory=list)
    releases: list[float] = field(default_factory=list)
    autoreleases: list[float] = field(default_factory=list)
    stores: list[float] = field(default_factory=list)
    """Only for contraction: the assignments that could do their own retain."""


class Timeline:
    def __init__(self, identity: Identity) -> None:
        self.identity, self.draft = identity, identity.draft
        self.position: dict[Instruction, float] = {}
        self.at: dict[float, Instruction] = {}
        self.span: dict[Block, tuple[float, float]] = {}
        self.decrements: list[float] = []
        """Where any object may be released."""
        self.subject: dict[float, Value] = {}
        """The root that is counted at each position in a track."""
        self.claims: dict[Instruction, Call] = {}
        """Retains that must stay, because they take a result from its callee, with that call."""
        self.born_owned: set[Value] = set()
        self.retains: list[Instruction] = []
        self._tracks: dict[Value, Track] = {}
        self._insertions = 0
        self.prefixed: set[Block] = set()
        """The blocks that have had something inserted at their start."""
        neighbours, effects, position = Neighbours(identity), identity.environment.effects, 0
        for block in self.draft.graph.order:
            start = position + 0.55
            for instruction in self.draft.code(block):
                position += 1
                self.position[instruction], self.at[position] = position, instruction
                if instruction.opcode in ACTIVE:
                    if effects(instruction).releases:
                        self.decrements.append(position)
                    if isinstance(instruction, Call):
                        self._enter(instruction, neighbours)
            self.span[block] = start, position + 0.5

    def _enter(self, call: Call, neighbours: Neighbours) -> None:
        kind = kind_of(call)
        if kind is None:
            is_claimed = call.bundles and attached_kind(call) is Kind.RETAIN_RV
            if is_claimed or self.identity.environment.allocates(call):
                self.born_owned.add(call)
        elif kind in _BORN_OWNED:
            self.born_owned.add(call)
        elif kind is Kind.RELEASE or kind in _RETAINS or kind in _AUTORELEASES:
            self._count(call, kind)
            if kind is Kind.RETAIN_RV and (producer := neighbours.producer(call)):
                self.claims[call] = producer

    def _list_of(self, position: float, kind: Kind | None) -> list[float]:
        track = self.track(self.subject[position])
        if kind in _RETAINS:
            return track.retains
        return track.autoreleases if kind in _AUTORELEASES else track.releases

    def _count(self, call: Instruction, kind: Kind | None) -> None:
        position = self.position[call]
        self.subject[position] = self.identity.root(argument(call))
        insort(self._list_of(position, kind), position)
        if kind in _RETAINS:
            self.retains.append(call)

    def track(self, root: Value) -> Track:
        if root not in self._tracks:
            track = Track(self.identity.family(root))
            self._tracks.update(dict.fromkeys(track.family, track))
        return self._tracks[root]

    def first(self, positions: list[float], root: Value, start: float, end: float) -> float | None:
        """The first of a track's positions between `start` and `end` that is about `root`."""
        index = bisect_right(positions, start)
        while index < len(positions) and positions[index] < end:
            if self.subject[positions[index]] == root:
                return positions[index]
            self.draft.spend()
            index += 1
        return None

    def last(self, positions: list[float], root: Value, start: float, end: float) -> float | None:
        for index in reversed(range(bisect_right(positions, start), bisect_left(positions, end))):
            if self.subject[positions[index]] == root:
                return positions[index]
            self.draft.spend()
        return None

    def forget(self, call: Instruction) -> None:
        """Take out a retain, release or autorelease."""
        position, kind = self.position[call], kind_of(call)
        positions = self._list_of(position, kind)
        del positions[bisect_left(positions, position)]
        if kind is Kind.RELEASE:
            del self.decrements[bisect_left(self.decrements, position)]

    def remove(self, call: Instruction) -> None:
        self.forget(call)
        self.draft.remove(call)

    def add(self, new: list[Instruction], root: Value, block: Block, at_start: bool) -> Instruction:
        """Insert casts of `root` and then a retain or release, at one end of a block."""
        self._insertions += 1
        nudge = 0.1 * self._insertions / (self._insertions + 1000)
        if at_start:
            self.prefixed.add(block)
            anchor = self.at[math.ceil(self.span[block][0])]
            while anchor.opcode == "phi":
                anchor = self.at[self.position[anchor] + 1]
        else:
            anchor = block.terminator
        self.draft.insert(new, anchor, first=at_start)
        for instruction in new:
            self.identity.add_copy(instruction, root)
        call = new[-1]
        position = self.position[call] = self.position[anchor] + (-0.3 - nudge if at_start else -0.2 + nudge)
        self.at[position] = call
        self._count(call, kind_of(call))
        if kind_of(call) is Kind.RELEASE:
            insort(self.decrements, position)
        return call
