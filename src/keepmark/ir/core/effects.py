"""Dropping the attributes that an edit may make untrue.

The optimiser infers `memory(none)` and the like for a function, and from those for its callers. If they
stayed on a function that now calls a tracer, the next optimiser would delete or merge its calls.
"""

import re
from enum import IntEnum

from keepmark.ir.core.abi import abi_of
from keepmark.ir.core.arrays import LISTS
from keepmark.ir.core.attributes import Attributes
from keepmark.ir.core.base import BaseModule
from keepmark.ir.core.function import CallSite, Function
from keepmark.ir.core.values import Alias, Global, Variable
from keepmark.ir.syntax.keywords import words
from keepmark.ir.syntax.references import called_global


class Change(IntEnum):
    """How much of a function's behaviour an edit may have changed. Each includes those before it."""

    EFFECTS = 1  # It may touch any memory, or fail to return.
    POINTERS = 2  # It may also do anything with the pointers that it is given or returns.
    RESULT = 3  # It may also return another value.


_OF_FUNCTIONS = words(
    "memory readnone readonly writeonly argmemonly inaccessiblememonly inaccessiblemem_or_argmemonly "
    "nocallback nofree nosync norecurse speculatable willreturn"
)
_OF_ALLOCATORS = words("allocsize allockind alloc-family")
_OF_POINTERS = words("captures nocapture readnone readonly writeonly nofree initializes")
_OF_RESULTS = words("align dereferenceable dereferenceable_or_null noalias nofpclass nonnull range")
_OF_ONE_CALLEE = _OF_FUNCTIONS | _OF_ALLOCATORS | words("builtin nounwind noreturn")
_METADATA_OF_RESULTS = words("range nonnull align dereferenceable dereferenceable_or_null")
_METADATA_OF_MEMORY = words("alias.scope noalias tbaa tbaa.struct")


def note_change(function: Function, change: Change) -> None:
    """Weaken the function's attributes now, and those of its callers when the module is next settled."""
    _weaken(function, change)
    note_callers(function, change)  # A call may promise more than its callee does, as through an alias.


def note_callers(callee: Global, change: Change) -> None:
    pending = callee.module._weakened
    pending[callee] = max(change, pending.get(callee, change))


def forget_callee(site: CallSite) -> None:
    """Drop all that a call says about its callee and its values, but for how the values are passed."""
    _weaken_call(site, Change.RESULT)
    _drop(site.attributes, _OF_ONE_CALLEE)
    for attributes in (site.return_attributes, *_arguments_of(site)):
        attributes.frozen = abi_of(attributes.frozen)
    note_change(site.function, Change.RESULT)


def weaken_callers(module: BaseModule, weakened: dict[Global, Change]) -> None:
    """Follow the calls backwards from each of `weakened`, which is emptied."""
    users: dict[str, list[Global]] = {}
    for user in module._globals.values():
        for name in set(user.references()):
            users.setdefault(name, []).append(user)
    promising = _with_promising_indirect_calls(module)
    edited, pending = list(weakened), list(weakened.items())
    weakened.clear()
    changes: dict[str, Change] = {}
    callers: dict[Function, None] = {}
    while pending:
        callee, change = pending.pop()
        if changes.get(callee.name, 0) >= change:
            continue
        changes[callee.name] = change
        own = users.get(callee.name, [])
        if any(isinstance(each, Variable) and each.name not in LISTS for each in own):
            changes[""] = max(change, changes.get("", change))  # An indirect call names no callee.
            own = own + promising
        for user in (each for each in own if not isinstance(each, Variable)):
            if isinstance(user, Function):
                callers[user] = None
            has_alias = any(isinstance(each, Alias) for each in users.get(user.name, ()))
            if not isinstance(user, Function) or _weaken(user, change) or has_alias:
                pending.append((user, change))
    exposed = {
        each for each in edited if isinstance(each, Function) and changes[each.name] >= Change.POINTERS
    }
    for caller in callers:
        for site in caller.call_sites:
            if found := changes.get(called_global(site.call.callee.value.ref)):
                _weaken_call(site, found)
                exposed.update([caller] * (found >= Change.POINTERS))
    for function in exposed:
        _drop_tail_marks(function)
    if module._addresses_changed and "!callees" in module._origin.source:
        _forget_indirect_callees(module)
    module._addresses_changed = False


def _drop_tail_marks(function: Function) -> None:
    """`tail` promises that the callee does not touch this frame, to which a pointer may now be kept."""
    for call in function.body.calls() if function.is_definition and function._has_frame() else ():
        # Intrinsics touch only what they are given, and ARC's entry points need the mark.
        if call.tail == "tail" and not re.match(r"llvm\.|objc_(?!msg)", call.callee_name or ""):
            call.tail = ""


def _with_promising_indirect_calls(module: BaseModule) -> list[Global]:
    """A call of a virtual function that is `pure` says so itself, whatever the vtable now holds."""
    groups = [str(number) for number, each in module._groups.sets.items() if _OF_FUNCTIONS.intersection(each)]
    call = re.compile(rf"(?:call|invoke) [^@\n]*\) #(?:{'|'.join(groups)})\b")
    return [each for each in module.functions.values() if groups and call.search(each._entity.body_text())]


def _forget_indirect_callees(module: BaseModule) -> None:
    """`!callees` lists all that an indirect call can reach, and a pointer may now lead elsewhere."""
    for function in module.functions.values():
        for site in function.call_sites if "!callees" in function._entity.body_text() else ():
            site.call.metadata.pop("callees", None)


def _weaken(function: Function, change: Change) -> bool:
    """Returns whether anything was dropped."""
    parameters = [each.attributes for each in function.parameters]
    return _drop_all(function.attributes, function.return_attributes, parameters, change)


def _weaken_call(site: CallSite, change: Change) -> None:
    _drop_all(site.attributes, site.return_attributes, _arguments_of(site), change)
    for kind in _METADATA_OF_MEMORY | _METADATA_OF_RESULTS if change is Change.RESULT else ():
        site.call.metadata.pop(kind, None)


def _arguments_of(site: CallSite) -> list[Attributes]:
    return [site.argument_attributes(index) for index in range(len(site.call.arguments))]


def _drop_all(own: Attributes, result: Attributes, values: list[Attributes], change: Change) -> bool:
    dropped = [_drop(own, _OF_FUNCTIONS), _drop(own, words("allockind alloc-family"))]
    if change >= Change.POINTERS:
        dropped += [_drop(result, words("noalias")), *(_drop(each, _OF_POINTERS) for each in values)]
    if change >= Change.RESULT:
        dropped.append(_drop(own, words("mustprogress")))  # A new branch may make a loop that halts.
        dropped += [_drop(own, _OF_ALLOCATORS), _drop(result, _OF_RESULTS)]
        dropped += [_drop(each, words("returned allocalign allocptr")) for each in values]
    return any(dropped)


def _drop(attributes: Attributes, keywords: frozenset[str]) -> bool:
    old = attributes.frozen
    if present := [key for key in old if key in keywords]:
        attributes.frozen = old.without(*present)
    return bool(present)
