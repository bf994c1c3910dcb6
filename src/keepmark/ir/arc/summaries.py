"""What a call of a function in this module can do, read from its body."""

from collections.abc import Iterator
from itertools import takewhile

from keepmark.ir.arc.draft import Draft, TooComplex
from keepmark.ir.arc.environment import Environment
from keepmark.ir.arc.hazards import Hazards
from keepmark.ir.arc.identity import Identity, is_pointer
from keepmark.ir.arc.intrinsics import ANYTHING, Effects, Kind, argument, kind_of
from keepmark.ir.arc.regions import Matcher
from keepmark.ir.arc.timeline import Timeline
from keepmark.ir.body import Call, Constant, Value
from keepmark.ir.core.function import Function


def callees_first(starts: list[Function], environment: Environment) -> Iterator[Function]:
    """Each definition that `starts` lead to, after its callees, which are summarised once edited.

    In a cycle of calls, the callee that is not finished yet may do anything.
    """
    seen: set[Function] = set()
    finished: set[Function] = set()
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
            for callee in finished.intersection(callees):
                finished.remove(callee)
                environment.summaries[Constant(callee.ref)] = _summary(callee, environment)
            yield function
            finished.add(function)


def _callees(function: Function, environment: Environment) -> list[Function]:
    named = map(environment.function, dict.fromkeys(call.callee.value for call in function.body.calls()))
    return [callee for callee in named if callee and callee.is_definition]


def _summary(function: Function, environment: Environment) -> Effects:
    effects, itself = set(), function.ref
    for each in function.body.instructions():
        if not (isinstance(each, Call) and each.callee.value == itself and not each.bundles):
            effects.add(found := environment.effects(each))
            if found.releases:
                return ANYTHING._replace(borrowed=_borrowed(function, environment))
    if not environment.is_final(function):
        return ANYTHING
    return Effects(
        False, any(each.autoreleases for each in effects), any(each.changes_weak for each in effects)
    )


def _borrowed(function: Function, environment: Environment) -> frozenset[int]:
    """The parameters that rely on the caller to stay alive, as `__unsafe_unretained` ones and `void *` do."""
    guarded = _retained_on_entry(function, environment)
    others = [index for index, each in enumerate(function.body.parameters) if each not in guarded]
    pointers = [index for index in others if is_pointer(function.parameters[index].type)]
    if not pointers:
        return frozenset()
    try:
        timeline = Timeline(Identity(Draft(function), environment))
        matcher, hazards = Matcher(timeline, lambda track: track.retains), Hazards(timeline)
        return frozenset(
            at for at in pointers if _is_borrowed(function.body.parameters[at], matcher, hazards)
        )
    except TooComplex:
        return frozenset(pointers)


def _retained_on_entry(function: Function, environment: Environment) -> set[Value]:
    """Most parameters are, which spares the search."""
    entry = takewhile(
        lambda each: not environment.effects(each).releases, function.body.blocks[0].instructions
    )
    return {argument(each) for each in entry if kind_of(each) is Kind.RETAIN}


def _is_borrowed(parameter: Value, matcher: Matcher, hazards: Hazards) -> bool:
    """Is there a hazard between the entry and the first retain? A release there shows that it is consumed."""
    graph, timeline = matcher.graph, matcher.timeline
    segments = {graph.order[0]: matcher.segment(graph.order[0], parameter)}
    work = list(segments.values())
    for segment in work:
        timeline.draft.spend()
        if timeline.first(timeline.track(parameter).releases, parameter, segment.start, segment.end):
            return False
        for block in () if segment.closer else graph.successors[segment.block]:
            if block not in segments:
                segments[block] = matcher.segment(block, parameter)
                work.append(segments[block])
            segment.following[block] = segments[block]
    return hazards.first(work[:1]) is not None
