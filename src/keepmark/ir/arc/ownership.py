"""Proving that a function owns a second reference to an object, all the way through a retain and release.

The accounts follow Swift's ownership SSA. A retain or a claim makes a reference *owned*. A release, an
autorelease or the return from an `init` method *consumes* it. Loads, stores into the object and null tests
only *borrow*. LLVM IR does not record the other conventions: `ns_consumed`, `ns_returns_retained` and the
bridging casts leave no trace. So wherever the pointer is passed on, a reference may go with it, and a callee
may also *hand one back*.

A second reference is certain if the function still has to consume one after the pair, and cannot have come by
it in the meantime. The one assumption is that a reference changes hands only together with its pointer.
"""

from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from keepmark.ir.arc.draft import NULL
from keepmark.ir.arc.intrinsics import kind_of
from keepmark.ir.arc.regions import Region
from keepmark.ir.arc.summaries import returns_owned
from keepmark.ir.arc.timeline import Timeline, Track, between, first_between
from keepmark.ir.body import Block, Call, Instruction, Operand, Value

Convention = tuple[int | Value, ...]
"""Which argument of which call. Equal calls move references alike: both consume, or neither does."""

_UNKNOWN: frozenset[Convention] = frozenset({()})
"""Stands for conventions that could consume a reference and then hand one back."""


class _Step(NamedTuple):
    position: float
    change: int = 0
    conventions: frozenset[Convention] = frozenset()
    is_call: bool = False


class _Account(NamedTuple):
    """What holds on every path, from the object's definition to some point or from there to the end."""

    references: int = 0
    """Going forward, those that were gained. Going backward, those that are still to be consumed."""
    conventions: frozenset[Convention] = frozenset()
    """Going forward, what may have taken some of them. Going backward, what may yet supply some."""
    has_calls: bool = False

    def meet(self, other: "_Account") -> "_Account":
        conventions = _joined(self.conventions, other.conventions)
        return _Account(
            min(self.references, other.references), conventions, self.has_calls or other.has_calls
        )


def _joined(first: frozenset[Convention], second: frozenset[Convention]) -> frozenset[Convention]:
    return both if len(both := first | second) <= 1 else _UNKNOWN


class Ownership:
    def __init__(self, timeline: Timeline) -> None:
        self._timeline, self._identity = timeline, timeline.identity
        self._ledgers: dict[Track, dict[Value, _Ledger]] = {}

    def has_second_reference(self, region: Region) -> bool:
        """The region must have one root, and hold no other retain or autorelease of it."""
        root = region[0].root
        track = self._timeline.track(root)
        is_constant = self._identity.is_held_for_ever(root)
        returns = self._returns.get(root, [])
        if not is_constant and len(track.releases) + len(track.autoreleases) + len(returns) < 2:
            return False
        ledgers = self._ledgers.setdefault(track, {})
        if root not in ledgers:
            ledgers[root] = _Ledger(self._timeline, root, self._transfers.get(track, {}), returns)
        gained = _least([ledgers[root].gained.get(each.end) for each in region if each.closer])
        owed = _least([ledgers[root].owed.get(each.start) for each in region if each.opener])
        needed = 1 if is_constant else 2  # a constant has the second reference itself
        if owed.references < needed:
            return False
        if gained.references < needed:
            # The other reference came unseen. With no call ahead, it must have come already.
            return not owed.has_calls and not owed.conventions
        # It could be missing here only if one callee took it away, and a different one hands it back.
        return not owed.conventions or _joined(gained.conventions, owed.conventions) != _UNKNOWN

    def forget(self, track: Track) -> None:
        """Call this after any edit but the removal of a region that `has_second_reference` could be given."""
        self._ledgers.pop(track, None)

    @cached_property
    def _returns(self) -> dict[Value, list[float]]:
        """For each root, the returns that consume a reference to it."""
        draft, returns = self._timeline.draft, dict[Value, list[float]]()
        for block in draft.graph.order if returns_owned(draft.function) else ():
            if (end := block.terminator).opcode == "ret" and end.operands:
                root = self._identity.root(end.operands[0].value)
                returns.setdefault(root, []).append(self._timeline.position[end])
        return returns

    @cached_property
    def _transfers(self) -> dict[Track, dict[float, frozenset[Convention]]]:
        """For each family, the places where a reference may change hands unseen."""
        timeline = self._timeline
        transfers: dict[Track, dict[float, frozenset[Convention]]] = {}
        for instruction, position in timeline.position.items():
            for index, operand in self._passed_on(instruction):
                track = timeline.track(self._identity.base(operand.value))
                if track.retains:
                    places = transfers.setdefault(track, {})
                    convention = self._convention(instruction, index)
                    places[position] = _joined(places.get(position, frozenset()), convention)
        return transfers

    def _passed_on(self, instruction: Instruction) -> Iterator[tuple[int, Operand]]:
        """The operands that the instruction does more with than borrow them."""
        identity, opcode, operands = self._identity, instruction.opcode, instruction.operands
        if isinstance(instruction, Call):
            if not kind_of(instruction) and not identity.environment.only_looks(instruction):
                yield from enumerate(operands)
        elif opcode == "store":
            yield 0, operands[0]
        elif opcode in ("phi", "select"):
            # The result is of the same family, unless it is a pointer into the object.
            inner = (each for each in operands if identity.base(each.value) != identity.root(each.value))
            yield from enumerate(inner)
        elif opcode == "icmp":
            # Where two pointers are equal, LLVM may write either for the other.
            yield from () if any(each.value == NULL for each in operands) else enumerate(operands)
        elif opcode not in ("load", "bitcast", "getelementptr", "ret") and not instruction.is_debug_record:
            yield from enumerate(operands)

    def _convention(self, instruction: Instruction, index: int) -> frozenset[Convention]:
        if not isinstance(instruction, Call) or self._identity.environment.may_hand_back(instruction):
            return _UNKNOWN
        operands = instruction.callee, *instruction.arguments
        return frozenset({(index, *(self._identity.root(each.value) for each in operands))})


def _least(accounts: list[_Account | None]) -> _Account:
    least, *others = [each or _Account() for each in accounts] or [_Account()]
    for each in others:
        least = least.meet(each)
    return least


class _Ledger:
    """The accounts of one root, on reaching each of its retains and releases."""

    def __init__(
        self,
        timeline: Timeline,
        root: Value,
        transfers: Mapping[float, frozenset[Convention]],
        returns: list[float],
    ) -> None:
        self._returns = returns
        self._timeline, self._root, self._graph = timeline, root, timeline.draft.graph
        self._transfers, self._transfer_places = transfers, sorted(transfers)
        self._home = root.block if isinstance(root, Instruction) else self._graph.order[0]
        self._live = self._live_blocks()
        self._blocks = sorted(self._live, key=self._graph.rank.__getitem__)
        self.gained = self._solve(forward=True)
        self.owed = self._solve(forward=False)

    def _live_blocks(self) -> set[Block]:
        timeline = self._timeline
        track = timeline.track(self._root)
        events = track.retains + track.releases + track.autoreleases
        timeline.draft.spend(len(events) // 16)
        work = [timeline.at[each].block for each in events if timeline.subject[each] == self._root]
        work += [timeline.at[each].block for each in self._returns]
        live = {self._home}
        while work:
            timeline.draft.spend()
            if (block := work.pop()) not in live:
                live.add(block)
                work += self._graph.predecessors[block]
        return live

    def _steps(self, block: Block, forward: bool) -> list[_Step]:
        """Only the root's own calls add to a count, but one under any name in its family may lower it."""
        timeline, span = self._timeline, self._timeline.span[block]
        track = timeline.track(self._root)
        retains = between(track.retains, *span)
        consumers = between(track.releases, *span) + between(track.autoreleases, *span)
        gains, losses = (retains, consumers) if forward else (consumers, retains)
        steps = [_Step(at, 1) for at in gains if timeline.subject[at] == self._root]
        steps += [_Step(at, -1) for at in losses]
        steps += [] if forward else [_Step(at, 1) for at in between(self._returns, *span)]
        steps += [
            _Step(at, conventions=self._transfers[at])
            for at in between(self._transfer_places, *span)
            if forward or timeline.at[at].opcode != "store"  # a store hands nothing back
        ]
        for start, end in () if forward else pairwise(sorted([*span, *retains, *consumers])):
            if call := first_between(timeline.calls, start, end):
                steps.append(_Step(call, is_call=True))
        return sorted(steps, key=lambda step: step.position, reverse=not forward)

    def _solve(self, forward: bool) -> dict[float, _Account]:
        steps = {block: self._steps(block, forward) for block in self._blocks}
        leaving: dict[Block, _Account] = {}
        accounts: dict[float, _Account] = {}
        changed = True
        while changed:
            changed = False
            for block in self._blocks if forward else reversed(self._blocks):
                self._timeline.draft.spend(1 + len(steps[block]))
                if (account := self._entering(block, leaving, forward)) is None:
                    continue
                for step in steps[block]:
                    accounts[step.position] = account
                    count = max(account.references + step.change, 0)
                    # What comes after the last release cannot have supplied it. Going forward nothing is
                    # forgotten, since a pointer may be given out first and retained for its taker afterwards.
                    conventions = _joined(account.conventions, step.conventions)
                    account = _Account(count, conventions, account.has_calls or step.is_call)
                    account = account if count or forward else _Account()
                account = account.meet(leaving.get(block, account))
                changed |= leaving.get(block) != account
                leaving[block] = account
            if not changed and len(leaving) < len(self._blocks):  # a loop with no way out owes nothing
                leaving |= {block: _Account() for block in self._blocks if block not in leaving}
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
