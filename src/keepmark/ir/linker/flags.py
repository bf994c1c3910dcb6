"""Merging module flags, one key at a time, so that one conflict hides no other."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from keepmark.ir.core.flags import Behaviour, Flag, check_value, show
from keepmark.ir.core.metadata import Node
from keepmark.ir.errors import IRError
from keepmark.ir.linker.options import BRANCH_PROTECTION, OPTIONS, PROTECTIONS, describe
from keepmark.ir.linker.problems import Problem, grouped
from keepmark.ir.marker import MARKER, instruction_of
from keepmark.ir.module import Module
from keepmark.ir.syntax.lexer import quote

_EXTREMES = (Behaviour.MIN, Behaviour.MAX)
_LISTS = (Behaviour.APPEND, Behaviour.APPEND_UNIQUE)
_CLASS_PROPERTIES = "Objective-C Class Properties"


class Carried(NamedTuple):
    flag: Flag
    module: Module


@dataclass
class Merged:
    flag: Flag
    module: Module
    """In whose terms `flag.text` is written."""
    items: list[tuple[str, Module]] = field(default_factory=list)
    """For Append and AppendUnique: the operands, each in the terms of its own module."""


def flag_problems(modules: Iterable[Module]) -> list[Problem]:
    """Every conflict among the flags of these modules, and each warning, without linking or changing them."""
    return merge_flags(list(modules))[1]


def merge_flags(modules: Sequence[Module]) -> tuple[list[Merged], list[Problem]]:
    by_key: dict[str, list[Carried]] = {}
    requirements: dict[str, list[Carried]] = {}
    flagged = []
    for module in modules:
        flags = _as_llvm_reads(module)
        flagged += [module] * bool(flags)
        for flag in flags:
            is_requirement = flag.behaviour is Behaviour.REQUIRE
            table, key = (requirements, flag.text) if is_requirement else (by_key, flag.key)
            table.setdefault(key, []).append(Carried(flag, module))
    problems: list[Problem] = []
    merged = {key: _Key(carried, flagged, problems).merge() for key, carried in by_key.items()}
    for required in requirements.values():
        problems += _unmet(required, merged, by_key)
    return [*merged.values(), *(Merged(*required[0]) for required in requirements.values())], problems


def _as_llvm_reads(module: Module) -> list[Flag]:
    """LLVM has changed the behaviour of some flags over the years, and changes them as it reads a module."""
    flags = []
    for flag in module.flags.all():
        key, behaviour, value = flag.key, flag.behaviour, flag.value
        try:
            check_value(key, behaviour, value)
        except IRError as error:
            raise module._origin.error_at("!" + quote(key), str(error)) from None
        was_error = behaviour is Behaviour.ERROR and isinstance(value, int)
        was_max = behaviour is Behaviour.MAX
        if (was_error and key in BRANCH_PROTECTION) or ((was_error or was_max) and key == "PIC Level"):
            flag = replace(flag, behaviour=Behaviour.MIN)
        elif was_error and key == "PIE Level":
            flag = replace(flag, behaviour=Behaviour.MAX)
        elif key == "Objective-C Image Info Section" and isinstance(value, str):
            flag = replace(flag, value=value.replace(" ", ""), text="!" + quote(value.replace(" ", "")))
        elif key == "Objective-C Garbage Collection" and value in range(0x80) and flag.text != f"i8 {value}":
            flag = replace(flag, behaviour=Behaviour.ERROR, text=f"i8 {value}")
        flags.append(flag)
    keys = {flag.key for flag in flags}
    if "Objective-C Image Info Version" in keys and _CLASS_PROPERTIES not in keys:
        flags.append(Flag(_CLASS_PROPERTIES, Behaviour.OVERRIDE, 0, "i32 0"))
    return flags


def _equal(a: Flag, b: Flag) -> bool:
    if a.key == MARKER and isinstance(a.value, str) and isinstance(b.value, str):
        return instruction_of(a.value) == instruction_of(b.value)
    return a.text == b.text


def _items(carried: Carried) -> list[tuple[str, Module]]:
    is_list = carried.flag.behaviour in _LISTS
    return [(item, carried.module) for item in Node.parse(carried.flag.text).operands] if is_list else []


class _Key:
    """The flags of one key, merged in the order of the modules."""

    def __init__(self, carried: list[Carried], modules: list[Module], problems: list[Problem]) -> None:
        self._carried, self._modules, self._problems = carried, modules, problems
        self._key = carried[0].flag.key
        self._result = Merged(*carried[0], _items(carried[0]))
        self._error: str | None = None
        self._warning: str | None = None

    def merge(self) -> Merged:
        for each in self._carried[1:]:
            self._add(each)
        result, missing = self._result, []
        if result.flag.behaviour is Behaviour.MIN:
            having = {each.module for each in self._carried}
            missing = [module for module in self._modules if module not in having]
            if missing:
                result.flag = replace(result.flag, value=0, text=result.flag.text.split()[0] + " 0")
        if result.flag.behaviour is Behaviour.APPEND_UNIQUE and len(self._carried) > 1:
            first: dict[str, Module] = {}
            result.items = [
                (item, first.setdefault(item, m)) for item, m in result.items if item not in first
            ]
        if self._error:
            self._report("error", "flag-conflict", self._error)
        elif weakening := self._weakening():
            self._report("warning", "flag-weakened", weakening, missing)
        elif self._warning:
            self._report("warning", "flag-differs", f"{self._warning}; {show(result.flag.value)} is used")
        return result

    def _add(self, new: Carried) -> None:
        old, flag = self._result.flag, new.flag
        behaviours = {old.behaviour, flag.behaviour}
        differs = not _equal(old, flag)
        if Behaviour.OVERRIDE in behaviours:
            if old.behaviour is not Behaviour.OVERRIDE:
                self._result = Merged(*new)
            elif len(behaviours) == 1 and differs:
                self._error = self._error or "is overridden with different values"
        elif len(behaviours) > 1 and not (Behaviour.WARNING in behaviours and behaviours & set(_EXTREMES)):
            self._error = "has conflicting behaviours"
        elif old.behaviour is Behaviour.ERROR and differs:
            self._error = self._error or "has conflicting values"
        elif behaviours & set(_EXTREMES):
            self._take_extreme(flag, max(behaviours))
        self._result.items += _items(new) if self._result.flag.behaviour in _LISTS else []
        if differs and Behaviour.WARNING in behaviours:
            self._warning = "has different values"

    def _take_extreme(self, flag: Flag, behaviour: Behaviour) -> None:
        old = self._result.flag
        if not isinstance(old.value, int) or not isinstance(flag.value, int):
            self._error = f"is {behaviour.label}, and so needs integers"
        else:
            wins = flag.value < old.value if behaviour is Behaviour.MIN else flag.value > old.value
            self._result.flag = replace(flag if wins else old, behaviour=behaviour)

    def _weakening(self) -> str | None:
        """What the merge takes from some module, which LLVM would do without a word."""
        result = self._result.flag
        if all(_equal(each.flag, result) or each.flag.value == result.value for each in self._carried):
            return None
        if result.behaviour is Behaviour.OVERRIDE:
            return f"is overridden with {show(result.value)}"
        if result.behaviour is not Behaviour.MIN:
            return None
        if self._key in PROTECTIONS:
            is_off = result.value == 0
            return "is Min, so this branch protection is turned off for the whole module" if is_off else None
        return f"is Min, so it is lowered to {show(result.value)}"

    def _report(self, severity: str, code: str, message: str, missing: Sequence[Module] = ()) -> None:
        values = _values(self._carried) + [("not set", module.name) for module in missing]
        message = f"the module flag {quote(self._key)} {message}"
        self._problems.append(
            Problem(severity, code, self._key, message, grouped(values), OPTIONS.get(self._key))
        )


def _values(carried: list[Carried]) -> list[tuple[str, str]]:
    """Each value, with as much about it as tells it from the others."""
    flags = [each.flag for each in carried]
    behaviours_differ = len({flag.behaviour for flag in flags}) > 1
    types_differ = len({flag.text for flag in flags}) > len({flag.value for flag in flags})
    values = []
    for flag, module in carried:
        value = flag.text if types_differ else describe(flag)
        values.append((f"{value} as {flag.behaviour.label}" if behaviours_differ else value, module.name))
    return values


def _unmet(
    required: list[Carried], merged: dict[str, Merged], by_key: dict[str, list[Carried]]
) -> list[Problem]:
    requirement = required[0].flag
    assert isinstance(requirement.value, tuple)
    key, value = str(requirement.value[0]), requirement.value[1]
    wanted = Flag(key, Behaviour.REQUIRE, value, Node.parse(requirement.text).operands[1])
    result = merged.get(key)
    if result:
        is_list = result.flag.behaviour in _LISTS
        text = str(Node("", tuple(item for item, _ in result.items))) if is_list else result.flag.text
        if _equal(wanted, replace(result.flag, text=text)):
            return []
    values = [(f"{describe(wanted)} is required", module.name) for _, module in required]
    values += _values(by_key.get(key, []))
    message = f"the module flag {quote(key)} " + (
        "does not have the required value" if result else "is not set"
    )
    return [Problem("error", "flag-required", key, message, grouped(values), OPTIONS.get(key))]
