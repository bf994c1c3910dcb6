"""Proving that a function owns a second reference to an object, all the way through a retain and release.

The accounts follow Swift's ownership SSA. A retain or a claim makes a reference *owned*. A release, an
autorelease or the return from an `init` method *consumes* it. Loads and tests only *borrow*.

Unlike Swift's, LLVM's IR does not record the other conventions: `ns_consumed`, `ns_returns_retained` and the
bridging casts leave no trace, and any other pointer may be the same object. So every store and call may take
a reference away, and every call may *hand one back*, whether or not it is seen to be given the object.

A second reference is certain if the function has yet to consume one after the pair, and cannot be handed one
in the meantime.
"""

from bisect import bisect_left, bisect_right, insort
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from keepmark.ir.arc.regions import Region
from keepmark.ir.arc.summaries import returns_owned
from keepmark.ir.arc.timeline import Timeline, between
from keepmark.ir.arc.transfers import Convention, convention_of, may_hand_back, may_take
from keepmark.ir.body import Block, Instruction, Value

NEEDED = 2  # references: a pair's own, and one more
_MIXED: Convention = ()
"""Stands for transfers that could take a reference away and later hand one back."""


class _Account(NamedTuple):
    """What holds on every path, from the object's definition to some point or from there to the end."""

    references: int = 0
    """Going forward, those that were gained. Going backward, those that are still to be consumed."""
    transfers: Convention | None = None
    """Going forward, what may have taken some of them. Going backward, what may yet hand some back."""

    def meet(self, other: "_Account") -> "_Account":
        return _Account(min(self.references, other.references), _joined(self.transfers, other.transfers))


def _joined(first: Convention | None, second: Convention | None) -> Convention | None:
    if first is None or second is None:
        return second if first is None else first
    return first if first == second else _MIXED


def _least(accounts: list[_Account | None]) -> _Account:
    least, *others = [each or _Account() for each in accounts] or [_Account()]
    for each in others:
        least = least.meet(each)
    return least


class Ownership:
    def __init__(self, timeline: Timeline) -> None:
        self.timeline, self._identity = timeline, timeline.identity
        self._ledgers: dict[Value, _Ledger] = {}
        self._places: dict[bool, list[float]] = {}  # of the transfers that matter in each direction

    def has_second_reference(self, region: Region) -> bool:
        """The region must have one root, and hold no other retain or autorelease of it."""
        root = region[0].root
        track = self.timeline.track(root)
        if len(track.releases) + len(track.autoreleases) + len(self.returns.get(root, ())) < NEEDED:
            return False
        ledger = self._ledgers[root] = self._ledgers.get(root) or _Ledger(self, root)
        owed = _least([ledger.owed.get(each.start) for each in region if each.opener])
        if owed.references < NEEDED or owed.transfers == _MIXED:
            return False
        if owed.transfers is None:
            return True
        # One call is made over and over. If it hands references back then it takes none, and in that case
        # those that were gained are still there.
        gained = _least([ledger.gained.get(each.end) for each in region if each.closer])
        return gained.references >= NEEDED and gained.transfers in (None, owed.transfers)

    def forget(self, root: Value) -> None:
        """Call this after any edit but the removal of a region that `has_second_reference` could be given."""
        self._ledgers.pop(root, None)

    def add(self, call: Instruction) -> None:
        """Take in a retain or release that has just been put in the timeline."""
        for forward, places in self._places.items():
            if self._transfers(call, forward):
                insort(places, self.timeline.position[call])

    @cached_property
    def returns(self) -> dict[Value, list[float]]:
        """For each root, the returns that consume a reference to it."""
        draft, returns = self.timeline.draft, dict[Value, list[float]]()
        for block in draft.graph.order if returns_owned(draft.function) else ():
            if (end := block.terminator).opcode == "ret" and end.operands:
                root = self._identity.root(end.operands[0].value)
                returns.setdefault(root, []).append(self.timeline.position[end])
        return returns

    def _transfers(self, instruction: Instruction, forward: bool) -> bool:
        return (may_take if forward else may_hand_back)(instruction, self._identity.environment)

    def transfers_between(self, start: float, end: float, forward: bool) -> Convention | None:
        timeline, found = self.timeline, None
        if forward not in self._places:
            places = timeline.position.items()
            self._places[forward] = sorted(at for each, at in places if self._transfers(each, forward))
        positions = self._places[forward]
        index = bisect_right(positions, start)
        while found != _MIXED and index < bisect_left(positions, end):
            timeline.draft.spend()
            if (instruction := timeline.at[positions[index]]) in timeline.draft.removed:
                del positions[index]
                continue
            convention = convention_of(instruction, self._identity.environment, self._identity.root)
            found, index = _joined(found, convention or _MIXED), index + 1
        return found


class _Ledger:
    """The accounts of one root, on reaching each of its retains and releases."""

    def __init__(self, ownership: Ownership, root: Value) -> None:
        self._ownership, self._root = ownership, root
        timeline = self._timeline = ownership.timeline
        self._graph, track = timeline.draft.graph, timeline.track(root)
        self._home = root.block if isinstance(root, Instruction) else self._graph.order[0]
        timeline.draft.spend((len(track.retains) + len(track.releases)) // 16)
        self._changes = {at: 1 for at in track.retains if timeline.subject[at] == root}
        self._changes |= {
            at: -1 for at in track.releases + track.autoreleases if timeline.subject[at] == root
        }
        self._changes |= dict.fromkeys(ownership.returns.get(root, ()), -1)
        self._positions = sorted(self._changes)
        self._live = self._live_blocks()

    @cached_property
    def gained(self) -> dict[float, _Account]:
        return self._solve(forward=True)

    @cached_property
    def owed(self) -> dict[float, _Account]:
        return self._solve(forward=False)

    def _live_blocks(self) -> set[Block]:
        work, live = [self._timeline.at[each].block for each in self._positions], {self._home}
        while work:
            self._timeline.draft.spend()
            if (block := work.pop()) not in live:
                live.add(block)
                work += self._graph.predecessors[block]
        return live

    def _steps(self, block: Block, forward: bool) -> list[tuple[Convention | None, float]]:
        """Each stretch of the block in turn: the transfers in it, and the position that ends it."""
        start, end = self._timeline.span[block]
        if isinstance(self._root, Instruction) and block is self._home:
            start = self._timeline.position[self._root]
        gaps = list(pairwise([start, *between(self._positions, start, end), end]))
        return [
            (self._ownership.transfers_between(first, last, forward), last if forward else first)
            for first, last in (gaps if forward else reversed(gaps))
        ]

    def _solve(self, forward: bool) -> dict[float, _Account]:
        blocks = sorted(self._live, key=self._graph.rank.__getitem__, reverse=not forward)
        steps = {block: self._steps(block, forward) for block in blocks}
        leaving: dict[Block, _Account] = {}
        accounts: dict[float, _Account] = {}
        changed = True
        while changed:
            changed = False
            for block in blocks:
                self._timeline.draft.spend(len(steps[block]))
                if (account := self._entering(block, leaving, forward)) is None:
                    continue
                for transfers, position in steps[block]:
                    account = accounts[position] = _Account(account[0], _joined(account[1], transfers))
                    change = self._changes.get(position, 0)
                    references = max(account.references + (change if forward else -change), 0)
                    account = _Account(references, account.transfers)
                    # What comes after the last release cannot have paid for it. Going forward nothing is
                    # forgotten, since a pointer may be given out first and retained for its taker afterwards.
                    if not forward and (not references or references == -change):
                        account = _Account(references)
                account = account.meet(leaving.get(block, account))
                changed |= leaving.get(block) != account
                leaving[block] = account
            if not changed and len(leaving) < len(blocks):  # a loop with no way out owes nothing
                leaving |= {block: _Account() for block in blocks if block not in leaving}
                changed = True
        return accounts

    def _entering(self, block: Block, leaving: dict[Block, _Account], forward: bool) -> _Account | None:
        if forward and block is self._home:
            return _Account(int(self._root in self._timeline.born_owned))
        others = (self._graph.predecessors if forward else self._graph.successors)[block]
        accounts: list[_Account | None] = [] if others else [None]
        for other in others:
            edge = (other, block) if forward else (block, other)
            if self._timeline.identity.is_free_on(self._root, *edge):
                continue
            if not forward and (other is self._home or other not in self._live):
                accounts.append(None)
            elif other in leaving:
                accounts.append(leaving[other])
        return _least(accounts) if accounts else None
