"""A check of the pass `arc` that shares none of its analysis.

It follows one object at a time along every path of the function before and after, in step. The net count must
come out the same, and nothing may use the object once a release could have taken its last owner.
"""

from collections.abc import Iterator
from typing import NamedTuple

from keepmark.ir.arc.comparison import Comparison, Side, Snapshot, Step
from keepmark.ir.arc.environment import Environment
from keepmark.ir.arc.intrinsics import NOTHING, PREFIX, Kind
from keepmark.ir.body import Block, Constant, Instruction, Value
from keepmark.ir.core.function import Function
from keepmark.ir.module import Module

MAX_STATES = 200_000
_GAINS = {Kind.RETAIN: 1, Kind.RETAIN_RV: 1, Kind.RELEASE: -1, Kind.AUTORELEASE: -1, Kind.AUTORELEASE_RV: -1}
_ALIVE, _EXPOSED, _SEEN_EXPOSED = range(3)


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
        self._snapshots = {
            each: Snapshot(each.body) for each in functions if PREFIX in each._entity.body_text()
        }

    def faults(self) -> list[Fault]:
        environment = Environment(self._module)
        _summarise(environment)
        return [
            Fault(function.name, message)
            for function, before in self._snapshots.items()
            for message in _check(Comparison(before, Snapshot(function.body), environment))
        ]


def _summarise(environment: Environment) -> None:
    """Hope that no final definition releases, and give up each that is found to."""
    hopeful: list[Function] = [
        each
        for each in environment.module.functions.values()
        if each.is_definition and environment.is_final(each)
    ]
    while True:
        environment.summaries = {Constant(each.ref): NOTHING for each in hopeful}
        quiet = [
            f for f in hopeful if not any(environment.effects(i).releases for i in f.body.instructions())
        ]
        if len(quiet) == len(hopeful):
            return
        hopeful = quiet


def _check(comparison: Comparison) -> Iterator[str]:
    yield from comparison.faults
    for origin in [] if comparison.faults else comparison.changed_objects():
        try:
            _Walk(comparison, origin).run()
        except _Violation as violation:
            yield f"{origin.ref} {violation}"


class _Violation(Exception):
    pass


class _State(NamedTuple):
    names: frozenset[Value]
    """The values that are the object on this path."""
    owned: int = 0
    """References that the edited function is known to hold."""
    debt: int = 0
    """How much lower the count is than it was before the edit."""
    exposure: int = _ALIVE


class _Walk:
    def __init__(self, comparison: Comparison, origin: Value) -> None:
        self._comparison, self._origin = comparison, origin
        self._is_mortal = not comparison.is_immortal(origin)
        self._most = sum(step.kind in _GAINS for steps in comparison.steps.values() for step in steps) + 2

    def run(self) -> None:
        block, start, state = self._beginning()
        work, seen = [(block, start, state)], set()
        while work:
            block, start, state = work.pop()
            steps = self._comparison.steps[block]
            for step in steps[start:]:
                state = self._advance(state, step)
            if not block.successors and state.debt:
                raise _Violation(f"has its count changed by {-state.debt:+} at `{block.terminator}`")
            for successor in dict.fromkeys(block.successors):
                entered = self._cross(state, block, successor)
                if entered and (successor, entered) not in seen:
                    seen.add((successor, entered))
                    work.append((successor, 0, entered))
            if len(seen) > MAX_STATES:
                raise _Violation("has too many paths to check")

    def _beginning(self) -> tuple[Block, int, _State]:
        origin, state = self._origin, _State(frozenset([self._origin]))
        if not isinstance(origin, Instruction):
            return next(iter(self._comparison.steps)), 0, state
        steps = self._comparison.steps[origin.block]
        index = next(at for at, step in enumerate(steps) if step.instruction is origin)
        before, after = steps[index].claims
        if self._comparison.is_new(origin):
            before, after = True, steps[index].side is not Side.BEFORE
        return origin.block, index + 1, state._replace(owned=int(after), debt=before - after)

    def _cross(self, state: _State, source: Block, target: Block) -> _State | None:
        comparison = self._comparison
        if comparison.null_on(source, target) in state.names:
            return None
        phis = comparison.phis(source, target)
        names = state.names - phis.keys() | {phi for phi, value in phis.items() if value in state.names}
        names = frozenset(name for name in names if comparison.is_live(name, target))
        if state.debt and (not names or abs(state.debt) > self._most):
            raise _Violation(f"has its count changed by {-state.debt:+} after `{source.terminator}`")
        return state._replace(names=names) if names else None

    def _advance(self, state: _State, step: Step) -> _State:
        is_subject = step.subject in state.names
        gain = 1 if step.kind is Kind.LOAD_WEAK_RETAINED else _GAINS.get(step.kind, 0) if step.kind else 0
        gain *= is_subject
        if step.side is Side.BEFORE:
            if gain and step.is_precise and state.exposure == _SEEN_EXPOSED:
                raise _Violation(f"may be gone before its precise lifetime ends at `{step.instruction}`")
            debt = state.debt + gain
            return state._replace(debt=debt, exposure=state.exposure if debt > 0 else _ALIVE)
        if state.exposure and not state.names.isdisjoint(step.needs):
            raise _Violation(f"may be gone when `{step.instruction}` uses it")
        owned = min(max(state.owned + gain, 0), self._most)
        debt = state.debt - gain * (step.side is Side.AFTER)
        exposure = state.exposure
        if step.releases and debt > 0 and not owned and self._is_mortal:
            exposure = max(exposure, _EXPOSED)
        if exposure and step.side is Side.BOTH and step.is_observable:
            exposure = _SEEN_EXPOSED
        if step.instruction is self._origin:  # round a loop: that name now stands for another object
            return _State(state.names - {self._origin}, owned, debt, exposure)
        if self._comparison.resolve(step.instruction) in state.names and any(step.claims):
            owned, debt = min(owned + step.claims[1], self._most), debt + step.claims[0] - step.claims[1]
        return _State(state.names, owned, debt, exposure)
