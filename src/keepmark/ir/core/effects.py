"""Dropping the attributes that new code may make untrue.

The optimiser infers `memory(none)` and the like for a function, and from those for its callers. If they
stayed on a function that now calls a tracer, the next optimiser would delete or merge its calls.
"""

from keepmark.ir.core.attributes import Attributes
from keepmark.ir.core.base import BaseModule
from keepmark.ir.core.function import Function
from keepmark.ir.core.values import Alias, Global
from keepmark.ir.syntax.keywords import words

_OF_FUNCTIONS = words(
    "memory readnone readonly writeonly argmemonly inaccessiblememonly inaccessiblemem_or_argmemonly "
    "nofree nosync norecurse speculatable willreturn"
)
_OF_POINTERS = words("captures nocapture readnone readonly writeonly nofree initializes")


def weaken(function: Function, pointers: bool) -> bool:
    """With `pointers`, its parameters lose their promises too. Returns whether anything was dropped."""
    dropped = [_drop(each.attributes, _OF_POINTERS) for each in function.parameters] if pointers else []
    return _drop(function.attributes, _OF_FUNCTIONS) or any(dropped)


def weaken_callers(module: BaseModule, weakened: dict[Function, bool]) -> None:
    """Follow the calls backwards from each of `weakened`, which is emptied. Its values are as `pointers`."""
    users: dict[str, list[Global]] = {}
    for user in (*module.functions.values(), *module.aliases.values()):
        for name in set(user.references()):
            users.setdefault(name, []).append(user)
    pending: dict[Global, bool] = dict(weakened.items())
    weakened.clear()
    callees: dict[Function, dict[str, bool]] = {}
    seen: set[tuple[Global, bool]] = set()
    while pending:
        callee, pointers = item = pending.popitem()
        for user in users.get(callee.name, ()) if item not in seen else ():
            if isinstance(user, Function):
                names = callees.setdefault(user, {})
                names[callee.name] = pointers or names.get(callee.name, False)
            if isinstance(user, Alias) or (isinstance(user, Function) and weaken(user, pointers)):
                pending[user] = pointers or pending.get(user, False)
        seen.add(item)
    for caller, names in callees.items():
        for site in caller.call_sites:
            if (name := site.call.callee_name or "") in names:
                _drop(site.attributes, _OF_FUNCTIONS)
                for index in range(len(site.call.arguments)) if names[name] else ():
                    _drop(site.argument_attributes(index), _OF_POINTERS)


def _drop(attributes: Attributes, keywords: frozenset[str]) -> bool:
    old = attributes.frozen
    if present := [key for key in old if key in keywords]:
        attributes.frozen = old.without(*present)
    return bool(present)
