"""A check of the pass `arc` that shares none of its data flow.

It follows one object at a time along every path of the function before and after, in step. The net count must
come out the same. Wherever the edit has lowered the count and something may release, it looks for a story in
which the missing reference was the last one: the others were given away earlier, and came back later.
"""

from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

from keepmark.ir.arc.comparison import Comparison, Side, Snapshot, Step
from keepmark.ir.arc.environment import Environment
from keepmark.ir.arc.intrinsics import NOTHING, PREFIX, Effects, Kind, kind_of
from keepmark.ir.arc.summaries import autoreleases_result
from keepmark.ir.arc.transfers import Convention
from keepmark.ir.body import Block, Call, Constant, Instruction, Value
from keepmark.ir.module import Module

MAX_STATES = 200_000
_GAINS: dict[Kind | None, int] = {
    **dict.fromkeys((Kind.RETAIN, Kind.RETAIN_RV, Kind.LOAD_WEAK_RETAINED), 1),
    **dict.fromkeys((Kind.RELEASE, Kind.AUTORELEASE, Kind.AUTORELEASE_RV), -1),
}
_POOLING = (Kind.AUTORELEASE, Kind.AUTORELEASE_RV, Kind.RETAIN_AUTORELEASE, Kind.LOAD_WEAK)


class Fault(NamedTuple):
    function: str
    message: str

    def __str__(self) -> str:
        return f"@{self.function}: {self.message}"


class Verifier:
    """Make one, edit the module, and ask for the `faults`."""

    def __init__(self, module: Module) -> None:
        self._module = module
        functions = module.functions.values()
        self._snapshots = {each: Snapshot(each) for each in functions if PREFIX in each._entity.body_text()}

    def faults(self) -> list[Fault]:
        environment = Environment(self._module)
        _summarise(environment)
        return [
            Fault(function.name, message)
            for function, before in self._snapshots.items()
            for message in _check(Comparison(before, Snapshot(function), environment), environment)
        ]


def _summarise(environment: Environment) -> None:
    """Hope for the best of each final definition, and retreat until the bodies agree."""
    functions = environment.module.functions.values()
    final = {Constant(f.ref): f for f in functions if f.is_definition and environment.is_final(f)}
    environment.summaries = dict.fromkeys(final, NOTHING)
    environment.returns_autoreleased = set(final)
    while True:
        summaries: dict[Value, Effects] = {
            name: Effects(*map(any, zip(*map(environment.effects, each.body.instructions()), strict=True)))
            for name, each in final.items()
        }
        returners: set[Value] = {name for name, f in final.items() if autoreleases_result(f, environment)}
        if (summaries, returners) == (environment.summaries, environment.returns_autoreleased):
            return
        environment.summaries, environment.returns_autoreleased = summaries, returners


def _check(comparison: Comparison, environment: Environment) -> Iterator[str]:
    yield from comparison.faults
    if comparison.faults:
        return
    for origin in comparison.changed_objects():
        try:
            _Walk(comparison, environment, origin).run()
        except _Violation as violation:
            yield f"{origin.ref} {violation}"
    for block, steps in comparison.steps.items():
        for index, step in enumerate(steps):
            is_lost_pool = step.kind is Kind.POOL_PUSH and step.side is Side.BEFORE
            if is_lost_pool and (user := _first_in_pool(comparison, environment, block, index)):
                yield f"the pool {step.instruction.ref} is gone, and `{user}` may use it"


def _first_in_pool(
    comparison: Comparison, environment: Environment, block: Block, index: int
) -> Instruction | None:
    """Something that may autorelease into the pool that this step pushes, and not into an inner one."""
    push = comparison.steps[block][index].instruction
    work: list[tuple[Block, int, Value | None]] = [(block, index + 1, None)]
    for block, start, inner in work:
        for step in comparison.steps[block][start:]:
            if step.kind is Kind.POOL_POP and step.subject is push:
                break
            if step.side is Side.BEFORE:
                continue
            if inner:
                inner = None if step.kind is Kind.POOL_POP and step.subject is inner else inner
            elif step.kind is Kind.POOL_PUSH:
                inner = step.instruction
            elif environment.effects(step.instruction).autoreleases:
                return step.instruction
        else:
            work += [(each, 0, inner) for each in block.successors if (each, 0, inner) not in work]
    return None


class _Violation(Exception):
    pass


class _Handover(Enum):
    """How far an object has come through the return-value handshake."""

    NONE = auto()
    RETURNED = auto()
    """A callee has just autoreleased it."""
    UNCLAIMED = auto()
    """The claim that followed is gone, so an autorelease may go too."""
    UNPOOLED = auto()
    """An autorelease is gone, which only a claim can excuse."""


class _Suspicion(NamedTuple):
    """The story that the object died at `culprit`. It is refuted if the function then releases too often."""

    culprit: Instruction
    consumer: Convention | None
    """What took the other references away in this story, and so cannot be what hands one back."""


class _State(NamedTuple):
    names: frozenset[Value]
    """The values that are the object on this path."""
    held: int = 0
    """The fewest references that the function can hold before the edit, if `consumer` has taken none."""
    unshared: int = 0
    """The same, if it has taken all that it could."""
    consumer: Convention | None = None
    """The last call that may have taken a reference."""
    debt: int = 0
    """How much lower the count is than it was before the edit."""
    suspicion: _Suspicion | None = None
    is_released_early: bool = False
    """Its own release has come sooner, which is harmless until something can observe it."""
    handover: _Handover = _Handover.NONE


class _Walk:
    def __init__(self, comparison: Comparison, environment: Environment, origin: Value) -> None:
        self._comparison, self._environment, self._origin = comparison, environment, origin
        self._is_mortal = not comparison.is_immortal(origin)
        self._most = sum(step.kind in _GAINS for steps in comparison.steps.values() for step in steps) + 2

    def run(self) -> None:
        work, seen = [self._beginning()], set()
        while work:
            block, start, state = work.pop()
            states = [state]
            for step in self._comparison.steps[block][start:]:
                states = list(dict.fromkeys(new for old in states for new in self._advance(old, step)))
            for state in states:
                if not block.successors:
                    self._finish(state, f"at `{block.terminator}`")
                elif state.suspicion and block not in self._comparison.returning:
                    self._accuse(state.suspicion)
                for successor in dict.fromkeys(block.successors):
                    entered = self._cross(state, block, successor)
                    if entered and (successor, entered) not in seen:
                        seen.add((successor, entered))
                        work.append((successor, 0, entered))
            if len(seen) > MAX_STATES:
                raise _Violation("has too many paths to check")

    def _beginning(self) -> tuple[Block, int, _State]:
        origin, state = self._origin, _State(frozenset([self._origin]), 0, 0)
        if not isinstance(origin, Instruction):
            return next(iter(self._comparison.steps)), 0, state
        steps = self._comparison.steps[origin.block]
        index = next(at for at, step in enumerate(steps) if step.instruction is origin)
        is_removed = steps[index].side is Side.BEFORE
        if self._comparison.is_new(origin):
            return origin.block, index + 1, self._gain(state, 1)._replace(debt=int(is_removed))
        if steps[index].kind is Kind.LOAD_WEAK and is_removed:
            state = state._replace(handover=_Handover.UNPOOLED)
        return origin.block, index + 1, self._receive(state, steps[index])

    def _cross(self, state: _State, source: Block, target: Block) -> _State | None:
        comparison = self._comparison
        if comparison.null_on(source, target) in state.names:
            return None
        phis = comparison.phis(source, target)
        names = state.names - phis.keys() | {phi for phi, value in phis.items() if value in state.names}
        names = frozenset(name for name in names if comparison.is_live(name, target))
        if not names or abs(state.debt) > self._most:
            self._finish(state, f"after `{source.terminator}`")
        return state._replace(names=names) if names else None

    def _finish(self, state: _State, where: str) -> None:
        if state.debt:
            raise _Violation(f"has its count changed by {-state.debt:+} {where}")
        if state.handover is _Handover.UNPOOLED:
            raise _Violation(f"is no longer in the pool {where}")
        if state.suspicion:
            self._accuse(state.suspicion)

    def _accuse(self, suspicion: _Suspicion) -> None:
        raise _Violation(f"may die at `{suspicion.culprit}`, which it outlived before")

    def _advance(self, state: _State, step: Step) -> Iterator[_State]:
        """The states after a step: none if it refutes a story, and two if it starts one."""
        is_subject = step.subject in state.names
        gain = (-1 if step.instruction.opcode == "ret" else _GAINS.get(step.kind, 0)) * is_subject
        state = state._replace(handover=self._hand_over(state.handover, step, is_subject))
        if step.side is not Side.AFTER and gain:
            if state.suspicion and state.held + gain < 0:
                return
            state = self._gain(state, gain)
        if step.side is not Side.BOTH:
            debt = state.debt + (gain if step.side is Side.BEFORE else -gain)
            state = state._replace(debt=debt, is_released_early=state.is_released_early and debt > 0)
        if step.side is Side.BEFORE:
            yield state
            return
        is_foreign = step.side is Side.BOTH and not gain
        if is_foreign and step.may_take and not state.suspicion:
            if step.convention is None:
                state = state._replace(held=0)
            elif step.convention != state.consumer:
                state = state._replace(held=state.unshared)
            state = state._replace(unshared=0, consumer=step.convention)
        for each in self._expose(state, step, is_subject):
            if each.suspicion and is_foreign and _can_hand_back(step, each.suspicion):
                self._accuse(each.suspicion)
            if step.instruction is self._origin:  # round a loop: that name now stands for another object
                yield each._replace(names=each.names - {self._origin})
            elif step.instruction.opcode == "select":
                yield each._replace(names=each.names - {step.instruction})
                if not each.names.isdisjoint(self._comparison.arms(step.instruction)):
                    yield each._replace(names=each.names | {step.instruction})
            elif self._comparison.resolve(step.instruction) in each.names:
                yield self._receive(each, step)
            else:
                yield each

    def _expose(self, state: _State, step: Step, is_subject: bool) -> list[_State]:
        """The state, and beside it the story that the object is dead by the end of this step."""
        if state.debt <= 0 or state.suspicion or not self._is_mortal:
            return [state]
        if is_subject and step.kind is Kind.RELEASE:
            return [state._replace(is_released_early=True)]
        is_exposed = (
            step.side is Side.BOTH and step.is_observable if state.is_released_early else step.releases
        )
        if not is_exposed or state.unshared > state.debt:
            return [state]
        suspicion = _Suspicion(step.instruction, None if state.held <= state.debt else state.consumer)
        return [state._replace(held=state.debt, unshared=0, consumer=None, suspicion=suspicion), state]

    def _gain(self, state: _State, gain: int) -> _State:
        held, unshared = (min(max(each + gain, 0), self._most) for each in (state.held, state.unshared))
        return state._replace(held=held, unshared=unshared)

    def _receive(self, state: _State, step: Step) -> _State:
        """The state once a call has returned the object, and any bundle has claimed it."""
        call, (before, after) = step.instruction, step.claims
        if isinstance(call, Call) and call.callee.value in self._environment.returns_autoreleased:
            handover = _Handover.UNCLAIMED if before > after else _Handover.RETURNED
            state = state._replace(handover=handover)
        return self._gain(state, before)._replace(debt=state.debt + before - after)

    def _hand_over(self, handover: _Handover, step: Step, is_subject: bool) -> _Handover:
        is_removed = is_subject and step.side is Side.BEFORE
        if handover is _Handover.UNPOOLED:
            # `clang.arc.noop.use` shows where a claim was before LLVM 14 inlined the call.
            is_claim = is_removed and step.kind in (Kind.RETAIN_RV, Kind.UNSAFE_CLAIM)
            is_pooled = is_subject and step.side is Side.AFTER and step.kind in _POOLING
            if is_claim or is_pooled or (is_subject and step.kind is Kind.NOTE):
                return _Handover.NONE
            if step.side is Side.BOTH and step.releases:
                raise _Violation(f"is no longer in the pool at `{step.instruction}`")
            return handover
        if is_removed and step.kind is Kind.AUTORELEASE_RV:
            return _Handover.NONE if handover is _Handover.UNCLAIMED else _Handover.UNPOOLED
        if is_removed and step.kind is Kind.LOAD_WEAK:
            return handover if kind_of(step.subject) is Kind.LOAD_WEAK else _Handover.UNPOOLED
        if is_removed and step.kind in _POOLING:
            raise _Violation(f"is no longer put in the pool by `{step.instruction}`")
        if is_removed and step.kind is Kind.RETAIN_RV and handover is _Handover.RETURNED:
            return _Handover.UNCLAIMED
        return _Handover.NONE if step.side is not Side.BEFORE and step.is_observable else handover


def _can_hand_back(step: Step, suspicion: _Suspicion) -> bool:
    is_consumer = step.convention is not None and step.convention == suspicion.consumer
    return step.may_hand_back and not is_consumer
