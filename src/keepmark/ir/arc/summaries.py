"""What a call of a function in this module can do, read from its body."""

from collections.abc import Iterator
from itertools import takewhile

from keepmark.ir.arc.environment import Environment
from keepmark.ir.arc.intrinsics import ANYTHING, Effects, Kind, argument, kind_of
from keepmark.ir.body import Call, Constant
from keepmark.ir.core.function import Function


def callees_first(starts: list[Function], environment: Environment) -> Iterator[Function]:
    """Each definition that `starts` lead to, after its callees, which are summarised once edited.

    In a cycle of calls, the callee that is not finished yet may do anything.
    """
    seen: set[Function] = set()
    finished: dict[Function, frozenset[int]] = {}  # with the parameters that each borrowed before its edits
    for start in starts:
        stack = [] if start in seen else [(start, callees := _callees(start, environment), iter(callees))]
        seen.add(start)
        while stack:
            function, callees, remaining = stack[-1]
            if callee := next((each for each in remaining if each not in seen), None):
                seen.add(callee)
                stack.append((callee, callees := _callees(callee, environment), iter(callees)))
                continue
            stack.pop()
            for callee in finished.keys() & callees:
                effects = _summary(callee, environment)
                environment.summaries[Constant(callee.ref)] = effects._replace(borrowed=finished.pop(callee))
            borrowed = _borrowed(function, environment)
            yield function
            finished[function] = borrowed


def _callees(function: Function, environment: Environment) -> list[Function]:
    named = map(environment.function, dict.fromkeys(call.callee.value for call in function.body.calls()))
    return [callee for callee in named if callee and callee.is_definition]


def _summary(function: Function, environment: Environment) -> Effects:
    effects, itself = set(), function.ref
    for each in function.body.instructions():
        if not (isinstance(each, Call) and each.callee.value == itself and not each.bundles):
            effects.add(found := environment.effects(each))
            if found.releases:
                return ANYTHING
    if not environment.is_final(function):
        return ANYTHING
    return Effects(
        False, any(each.autoreleases for each in effects), any(each.changes_weak for each in effects)
    )


def _borrowed(function: Function, environment: Environment) -> frozenset[int]:
    """The parameters that are not retained on entry, as `__unsafe_unretained` ones and `void *` are not."""
    entry = takewhile(
        lambda each: not environment.effects(each).releases, function.body.blocks[0].instructions
    )
    retained = {argument(each) for each in entry if kind_of(each) is Kind.RETAIN}
    return frozenset(at for at, each in enumerate(function.body.parameters) if each not in retained)
