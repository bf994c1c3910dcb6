"""Comdat selection: of two groups with one name, which stays."""

from enum import Enum, auto

from keepmark.ir.core.values import Alias, Variable
from keepmark.ir.linker.problems import Problem, grouped
from keepmark.ir.linker.unit import Symbol, Unit
from keepmark.ir.syntax.cursor import tidy


class Winner(Enum):
    EARLIER = auto()
    LATER = auto()
    BOTH = auto()


class _ConflictError(Exception):
    """Its arguments are the reason, and what the earlier and the later module say."""


class ComdatChoices:
    def __init__(self) -> None:
        self.selections: dict[str, str] = {}
        self._members: dict[str, list[Symbol]] = {}

    def enrol(self, comdat: str, member: Symbol) -> None:
        if comdat not in member.unit.module.comdats:
            raise member.unit.module._origin.error_at(
                member.value.ref, f"expected a definition of the comdat ${comdat}"
            )
        self.selections[comdat] = _selection(member.unit, comdat)
        self._members.setdefault(comdat, []).append(member)

    def choose(self, unit: Unit, visible: dict[str, Symbol], problems: list[Problem]) -> dict[str, Winner]:
        """The winner of each of this unit's comdats that was seen before. Members of those it replaces go."""
        winners = {}
        for name in unit.module.comdats:
            if name not in self.selections:
                continue
            try:
                winners[name] = self._winner(name, unit, visible.get(name))
            except _ConflictError as conflict:
                reason, earlier, later = conflict.args
                values = grouped([(earlier, self._members[name][0].unit.name), (later, unit.name)])
                problems.append(
                    Problem("error", "comdat-conflict", name, f"the comdat ${name} {reason}", values)
                )
                winners[name] = Winner.EARLIER
            if winners[name] is Winner.LATER:
                self._drop(name, visible)
        return winners

    def _winner(self, name: str, unit: Unit, symbol: Symbol | None) -> Winner:
        earlier, later = self.selections[name], _selection(unit, name)
        if earlier != later and {earlier, later} != {"any", "largest"}:
            raise _ConflictError("has different selection kinds", earlier, later)
        if earlier == later and later in ("any", "nodeduplicate"):
            return Winner.EARLIER if later == "any" else Winner.BOTH
        old_unit = symbol.unit if symbol else self._members[name][0].unit
        old, new = _leader(old_unit, name), _leader(unit, name)
        if not old or not new:
            found = ("a variable" if leader else "no such variable" for leader in (old, new))
            raise _ConflictError("is chosen by its data, and so needs a variable of its name", *found)
        old_size, new_size = old_unit.size_of(old), unit.size_of(new)
        if "largest" in (earlier, later):
            return Winner.LATER if new_size > old_size else Winner.EARLIER
        if old_size != new_size:
            raise _ConflictError(
                f"is {later}, but its sizes differ", f"{old_size} bytes", f"{new_size} bytes"
            )
        contents = [tidy(leader.initializer or "") for leader in (old, new)]
        if later == "exactmatch" and contents[0] != contents[1]:
            raise _ConflictError("is exactmatch, but its contents differ", *(text[:80] for text in contents))
        return Winner.EARLIER

    def _drop(self, name: str, visible: dict[str, Symbol]) -> None:
        members = self._members.pop(name)
        del self.selections[name]
        for unit in {member.unit for member in members}:
            for alias in unit.module.aliases.values():
                symbol = unit.local.get(alias.name) or visible.get(alias.name)
                if alias.effective_comdat == name and symbol and symbol.value is alias:
                    members.append(symbol)
        for member in members:
            member.is_defined = False
            if not member.is_referenced and visible.get(member.value.name) is member:
                del visible[member.value.name]


def _selection(unit: Unit, name: str) -> str:
    return unit.module.comdats[name].replace("noduplicates", "nodeduplicate")


def _leader(unit: Unit, name: str) -> Variable | None:
    value = unit.module.find(name)
    value = value.base if isinstance(value, Alias) else value
    return value if isinstance(value, Variable) else None
