"""Giving the copy that GNUstep's retain makes of a stack block back to its release.

Recent releases of LLVM declare that a retain returns its argument, so their optimiser makes each release take
the stack block itself, and the copy leaks with all that it captured.
"""

from collections.abc import Callable

from keepmark.ir.arc.draft import Draft
from keepmark.ir.arc.environment import Environment, retain_may_copy
from keepmark.ir.arc.identity import Identity
from keepmark.ir.arc.intrinsics import PREFIX, Kind, argument, kind_of
from keepmark.ir.arc.regions import Matcher
from keepmark.ir.arc.timeline import Timeline
from keepmark.ir.body import Block, Call, FlowGraph, Instruction, Value
from keepmark.ir.core.function import Function
from keepmark.ir.module import Module


def may_be_stack_block(value: Value, identity: Identity) -> bool:
    """No function returns a stack block."""
    is_returned = isinstance(identity.root(value), Call)
    return retain_may_copy(identity.draft.function.module) and not is_returned


def loses_copies(module: Module) -> bool:
    retain = module.functions.get(PREFIX + "retain")
    return retain_may_copy(module) and retain is not None and "returned" in retain.parameters[0].attributes


def release_copies(function: Function, environment: Environment) -> None:
    """Make the releases that follow a retain take its result, where nothing else uses that.

    For any other object the result is the argument. For a stack block it is a copy that only these releases
    know of, and no path runs more than one of them.
    """
    identity = Identity(Draft(function, is_limited=False), environment)
    timeline, used = Timeline(identity), set(function.body.uses())
    matcher = Matcher(timeline, lambda track: track.releases)
    for retain in reversed(timeline.retains):
        if kind_of(retain) is Kind.RETAIN and may_be_stack_block(argument(retain), identity):
            for release in _own_releases(retain, matcher):
                timeline.forget(release)  # An earlier retain must not take it too.
                if retain not in used and isinstance(release, Call):
                    release.arguments[0].value = retain


def _own_releases(retain: Instruction, matcher: Matcher) -> list[Instruction]:
    """The first release on each path from a retain, if that is the only way to it."""
    first, graph = matcher.opened_by(retain), matcher.graph
    if first.closer or not matcher.timeline.track(first.root).releases:
        return [first.closer] if first.closer else []
    releases: dict[Block, Instruction] = {}

    def goes_on(block: Block) -> bool:
        if release := matcher.segment(block, first.root).closer:
            releases[block] = release
        return not release and bool(matcher.awaited(first.root, block))

    _walk([retain.block], retain.block, graph, goes_on)
    twice = _walk(list(releases), retain.block, graph, lambda block: bool(matcher.awaited(first.root, block)))
    return [
        each
        for block, each in releases.items()
        if block not in twice and graph.dominates(retain.block, block)
    ]


def _walk(
    starts: list[Block], barrier: Block, graph: FlowGraph, goes_on: Callable[[Block], bool]
) -> set[Block]:
    """The blocks that follow `starts`, without entering `barrier`."""
    seen = {barrier}
    while starts:
        fresh = [each for each in dict.fromkeys(graph.successors[starts.pop()]) if each not in seen]
        seen.update(fresh)
        starts += filter(goes_on, fresh)
    return seen
