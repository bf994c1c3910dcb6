"""Where a function depends on an object, in the sense of the ARC specification's rules on liveness.

Dependence passes through arithmetic, loads and results of calls, until it meets an object with an owner of
its own. It passes through a store only to loads from the very same address.
"""

from typing import NamedTuple

from keepmark.ir.arc.identity import is_pointer
from keepmark.ir.arc.intrinsics import Kind, argument, kind_of
from keepmark.ir.arc.timeline import DURING, Timeline, Track, first_between
from keepmark.ir.body import Argument, Call, Constant, Instruction, Operand, Value

_COUNTING = (Kind.RETAIN, Kind.RETAIN_RV, Kind.RELEASE, Kind.AUTORELEASE, Kind.AUTORELEASE_RV)
_SCALARS = ("i1", "i8", "i16", "i32", "i64", "float", "double", "void")


class Dependence(NamedTuple):
    positions: list[float]
    """Sorted. The family's own retains and releases are not among them: those are in its track."""
    stack_store: Instruction | None
    """The first to put it on the stack, as by a block literal, where any later call may use it unseen."""


class Uses:
    def __init__(self, timeline: Timeline) -> None:
        self._timeline, self._identity = timeline, timeline.identity
        self._found: dict[Track, Dependence] = {}
        # Both are of the function before any pair was removed. A pair goes only if its own object is safe.
        self._users = self._identity.users()
        self._owned = timeline.born_owned | {
            timeline.subject[timeline.position[retain]]
            for retain in timeline.retains
            if self._is_prompt(retain)
        }
        self._retained = {timeline.subject[timeline.position[retain]] for retain in timeline.retains}

    def _is_prompt(self, retain: Instruction) -> bool:
        """Nothing can be released between its object's definition and it."""
        timeline = self._timeline
        position = timeline.position[retain]
        root = timeline.subject[position]
        if retain in timeline.claims:
            return timeline.claims[retain] is root
        if (
            not isinstance(root, Instruction)
            or root.block is not retain.block
            or root in self._identity.sources
        ):
            return False
        return first_between(timeline.decrements, timeline.position[root], position) is None

    def _has_owner(self, root: Value) -> bool:
        if root in self._owned:
            return True
        # A result that is released and never retained was returned at +1.
        is_released = any(kind_of(user) in _COUNTING for user, _ in self._users.get(root, ()))
        return isinstance(root, Call) and root not in self._retained and is_released

    def of(self, track: Track) -> Dependence:
        if track not in self._found:
            self._found[track] = self._trace(track.family)
        return self._found[track]

    def first_use(self, track: Track, start: float, end: float) -> Instruction | None:
        first = end
        for positions in (self.of(track).positions, track.retains, track.releases, track.autoreleases):
            first = (positions and first_between(positions, start, first)) or first
        if first == end:
            return None
        return self._timeline.at.get(first) or self._timeline.at[first - DURING]

    def _trace(self, family: list[Value]) -> Dependence:
        members, positions, stack_stores = set(family), [], []
        seen, work = set(family), list(family)
        while work:
            root = work.pop()
            is_member = root in members
            users = self._users.get(root, ())
            self._timeline.draft.spend(len(users))
            for user, operand in users:
                if (delay := self._delay(user, operand, is_member)) is not None:
                    positions.append(self._timeline.position[user] + delay)
                if is_member and self._hides_on_stack(user, operand):
                    stack_stores.append(user)
                derived = [self._identity.root(user)] if _carries_dependence(user) else []
                if is_member and user.opcode == "store" and operand is user.operands[0]:
                    derived = self._reloads(user)
                    positions += [
                        self._timeline.position[load] for load in derived if isinstance(load, Instruction)
                    ]
                fresh = [each for each in derived if each not in seen and not self._has_owner(each)]
                seen.update(fresh)
                work += fresh
        return Dependence(
            sorted(positions), min(stack_stores, key=self._timeline.position.__getitem__, default=None)
        )

    def _reloads(self, store: Instruction) -> list[Value]:
        """The variable may be `__unsafe_unretained`. The specification then promises nothing; LLVM does."""
        users = self._users.get(self._identity.root(store.operands[1].value), ())
        self._timeline.draft.spend(len(users) // 8)
        return [
            load
            for load, _ in users
            if load.opcode == "load"
            and any(kind_of(user) is not Kind.RELEASE for user, _ in self._users.get(load, ()))
        ]

    def _delay(self, user: Instruction, operand: Operand, is_member: bool) -> float | None:
        """How long after `user` begins it still needs the object; None if it does not need it."""
        if isinstance(user, Call):
            return self._call_delay(user, operand, is_member)
        if user.opcode == "icmp":
            return None if any(isinstance(each.value, Constant) for each in user.operands) else 0
        if user.opcode == "store":
            return 0 if is_member or operand is user.operands[1] else None
        return 0 if user.opcode in ("load", "ret", "cmpxchg", "atomicrmw", "va_arg", "resume") else None

    def _call_delay(self, call: Call, operand: Operand, is_member: bool) -> float | None:
        if kind := kind_of(call):
            is_claim = kind is Kind.UNSAFE_CLAIM and not is_member
            if is_claim or (is_member and kind in _COUNTING):
                return None
            return DURING if kind is Kind.SYNC else 0
        if operand is call.callee:
            return 0
        if not isinstance(operand, Argument):
            return DURING
        # A callee must look after the objects that it is given, but it cannot look after a pointer into one.
        index = call.arguments.index(operand)
        if index in self._identity.environment.effects(call).borrowed:
            return DURING
        is_receiver = index == 0 and call.callee.value.ref.startswith("@objc_msgSend")
        return 0 if is_member or is_receiver else DURING

    def _hides_on_stack(self, user: Instruction, operand: Operand) -> bool:
        if user.opcode == "insertvalue" or user.opcode == "insertelement":
            return self._timeline.draft.has_stack_variables
        if user.opcode != "store" or operand is not user.operands[0]:
            return False
        slot = self._identity.root(user.operands[1].value)
        base = self._identity.base(slot)
        if base in self._identity.sources:
            return self._timeline.draft.has_stack_variables
        return isinstance(base, Instruction) and base.opcode == "alloca" and not self._owns(slot, base)

    def _owns(self, slot: Value, variable: Value) -> bool:
        """The slot is read again to be released, so none of the object's own releases stands for the slot's.

        LLVM forwards a store to such a read across a call only if it can see what the callee does.
        """
        for user, operand in self._users.get(variable, ()):
            if isinstance(user, Call) and isinstance(operand, Argument):
                callee = self._identity.environment.function(user.callee.value)
                if "read" in operand.attributes or (
                    callee and "read" in (callee._entity.clause("parameters"))
                ):
                    return False
        loads = (user for user, _ in self._users.get(slot, ()) if user.opcode == "load")
        return any(
            kind_of(user) is Kind.RELEASE and self._identity.root(argument(user)) is load
            for load in loads
            for user, _ in self._users.get(load, ())
        )


def _carries_dependence(user: Instruction) -> bool:
    if not user.ref or user.opcode == "icmp":
        return False
    if isinstance(user, Call) or user.opcode == "load":
        return is_pointer(user.type) or user.type not in _SCALARS
    return True
