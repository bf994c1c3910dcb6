"""What a call of a function in this module can do, read from its body."""

import re
from collections.abc import Iterator

from keepmark.ir.arc.draft import NULL
from keepmark.ir.arc.environment import Environment
from keepmark.ir.arc.identity import uncast
from keepmark.ir.arc.intrinsics import ANYTHING, Effects, Kind, argument, attached_kind, kind_of
from keepmark.ir.body import Call, Constant
from keepmark.ir.core.function import Function

# Apple's ABI names a method `-[Class(Category) selector]`, and GNUstep's `_i_Class_Category_selector`.
_OWNING_METHOD = re.compile(
    r"(\x01?[-+]\[\S+ |_[ic]_[^\W_]+_[^\W_]*_)_*(alloc|copy|init|mutableCopy|new)(?![a-z])"
)


def callees_first(starts: list[Function], environment: Environment) -> Iterator[Function]:
    """Each definition that `starts` lead to, after its callees, which are summarised once edited.

    In a cycle of calls, the callee that is not finished yet may do anything.
    """
    seen: set[Function] = set()
    unsummarised: set[Function] = set()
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
            for callee in unsummarised.intersection(callees):
                unsummarised.remove(callee)
                environment.summaries[Constant(callee.ref)] = _summary(callee, environment)
                if environment.is_final(callee) and autoreleases_result(callee, environment):
                    environment.returns_autoreleased.add(Constant(callee.ref))
            yield function
            unsummarised.add(function)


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


def returns_owned(function: Function) -> bool:
    """Whether it is a method whose return consumes a reference, as `init` and `copy` do.

    The language ties that to the selector (clang's ARC specification, "Method families"). A method that opts
    out autoreleases its result.
    """
    if not _OWNING_METHOD.match(function.name):
        return False
    kinds = set(map(kind_of, function.body.calls()))
    return kinds.isdisjoint({Kind.AUTORELEASE, Kind.AUTORELEASE_RV, Kind.RETAIN_AUTORELEASE})


def autoreleases_result(function: Function, environment: Environment) -> bool:
    """Whether each object that it returns has just been put in the pool.

    Other functions may return one that only a variable owns, as nonatomic getters and code without ARC do.
    """
    for block in function.body.blocks:
        end = block.terminator
        result = uncast(end.operands[0].value) if end.opcode == "ret" and end.operands else NULL
        if result == NULL:
            continue
        code = (each for each in reversed(block.instructions[:-1]) if not environment.is_codeless(each))
        last = next(code, None)
        if not isinstance(last, Call) or attached_kind(last):
            return False
        if kind_of(last) in (Kind.AUTORELEASE, Kind.AUTORELEASE_RV, Kind.RETAIN_AUTORELEASE):
            same = argument(last)
        elif last.callee.value in environment.returns_autoreleased:
            same = environment.returned_argument(last) or last
        else:
            return False
        if result not in (last, uncast(same)):
            return False
    return True
