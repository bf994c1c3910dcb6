"""Symbol resolution: which definition of each name stays.

Modules are taken in order, by the rules of `llvm-link`. What has external or weak linkage is linked at once;
what is linkonce, internal or available_externally only when something linked refers to it.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from keepmark.ir.core.arrays import CONSTRUCTORS, DESTRUCTORS, array_of
from keepmark.ir.core.values import Alias, Global, Variable
from keepmark.ir.linker.comdats import ComdatChoices, Winner
from keepmark.ir.linker.problems import Problem, grouped
from keepmark.ir.linker.unit import Symbol, Unit
from keepmark.ir.syntax.cursor import items_of, split_typed
from keepmark.ir.syntax.keywords import LINKONCE_LINKAGES, VISIBILITIES, WEAK_LINKAGES
from keepmark.ir.syntax.references import first_global, globals_in

_REPLACEABLE = LINKONCE_LINKAGES | WEAK_LINKAGES | {"common", "extern_weak"}
_OVERRIDABLE = ("weak", "linkonce")  # Under the one-definition rule, any other copy will do.
_ON_DEMAND = LINKONCE_LINKAGES | {"available_externally"}
_UNNAMED_ADDR = ("", "local_unnamed_addr", "unnamed_addr")


@dataclass
class SymbolTable:
    problems: list[Problem]
    exports: set[str]
    visible: dict[str, Symbol] = field(default_factory=dict)
    local: list[Symbol] = field(default_factory=list)
    comdats: ComdatChoices = field(default_factory=ComdatChoices)
    duplicates: dict[str, list[str]] = field(default_factory=dict)
    passed_over: dict[str, str] = field(default_factory=dict)
    """The file of each linkonce definition that nothing needed at the time."""
    aliases: dict[Symbol, list[Symbol]] = field(default_factory=dict)
    """The aliases of each definition that may yet lose its name to a later module."""

    def add(self, unit: Unit) -> None:
        _Arrival(self, unit).link()

    def finish(self) -> None:
        for name, files in self.duplicates.items():
            message = f"{self.visible[name].value.ref} is defined more than once"
            values = grouped(("defined in", file) for file in files)
            self.problems.append(Problem("error", "duplicate-definition", name, message, values))
        for name, symbol in self.visible.items():
            if not symbol.is_defined and symbol.is_referenced and name in self.passed_over:
                message = (
                    f"{symbol.value.ref} stays undefined: nothing had referred to the linkonce definition in "
                    f"{self.passed_over[name]} when that was linked. Put that file after {symbol.unit.name}"
                )
                self.problems.append(Problem("warning", "definition-passed-over", name, message))
        for symbol in (*self.visible.values(), *self.local):
            if symbol.is_defined and isinstance(symbol.value, Alias) and (flaw := self._flaw(symbol)):
                message = f"{symbol.value.ref} from {symbol.unit.name} would {flaw}"
                self.problems.append(Problem("error", "broken-alias", symbol.value.name, message))
            if (
                symbol.is_defined
                and symbol.unit.has_associations
                and _is_associated_with_itself(symbol.value)
            ):
                message = f"{symbol.value.ref} in {symbol.unit.name} is !associated with itself"
                self.problems.append(Problem("error", "self-association", symbol.value.name, message))

    def find(self, unit: Unit, name: str) -> Symbol | None:
        """What a name means in a unit."""
        return unit.local.get(name) or (None if unit.is_private(name) else self.visible.get(name))

    def _flaw(self, symbol: Symbol) -> str | None:
        seen = []
        while symbol.is_defined and isinstance(symbol.value, Alias) and (name := symbol.value.target):
            seen.append(symbol)
            target = symbol.copies.get(name) or self.find(symbol.unit, name)
            if target in seen:
                return "be an alias of itself"
            if not target or not target.is_defined:
                return f"point to @{name}, whose definition went with a comdat that was replaced"
            symbol = target
        return None


class _Arrival:
    """The linking of one more module."""

    def __init__(self, table: SymbolTable, unit: Unit) -> None:
        self._table, self._unit = table, unit
        self._values = dict(unit.module.globals)
        self._wanted: dict[Global, None] = {}
        self._pending: list[Symbol] = []
        self._linked: dict[str, Symbol] = {}
        self._copies: dict[str, Symbol] = {}
        self._seen: set[str] = set()
        self._lazy_members: dict[str, list[Global]] = {}
        self._winners: dict[str, Winner] = {}

    def link(self) -> None:
        self._winners = self._table.comdats.choose(self._unit, self._table.visible, self._table.problems)
        for value in self._values.values():
            if value.linkage in LINKONCE_LINKAGES and (comdat := value.effective_comdat):
                self._lazy_members.setdefault(comdat, []).append(value)
            elif value.linkage == "private" and self._winners.get(value.comdat or "") is Winner.EARLIER:
                value.comdat = None
        for value in self._values.values():
            self._consider(value)
        for value in list(self._wanted):
            self._want_comdat_of(value)
        for value in list(self._wanted):
            self._reach(value.name)
        self._drain()
        # Metadata that is attached to linked code brings in the globals that it names.
        while names := self._unit.named_by_metadata(self._linked.values(), self._seen):
            for name in names:
                self._refer_to(name)
            self._drain()
        for name, value in self._values.items():
            if name not in self._seen and value.linkage in LINKONCE_LINKAGES:
                self._table.passed_over.setdefault(name, self._unit.name)

    def _rival(self, value: Global) -> Symbol | None:
        return None if self._unit.is_private(value.name) else self._table.visible.get(value.name)

    def _consider(self, value: Global) -> None:
        rival, linkage = self._rival(value), value.linkage
        if rival and linkage != "appending":
            _reconcile(rival, value)
        elif not rival and (
            value.is_local or (linkage in _ON_DEMAND and value.name not in self._table.exports)
        ):
            return
        winner = self._winners.get(value.effective_comdat or "")
        if not value.is_definition or winner is Winner.EARLIER:
            return
        beats = not rival or self._beats(value, rival)
        if rival and rival.is_defined and winner is Winner.BOTH:
            self._keep_contents(rival if beats else Symbol(self._unit, value))
        if beats:
            self._wanted[value] = None

    def _beats(self, value: Global, rival: Symbol) -> bool:
        new, old = value.linkage, rival.linkage
        if "appending" in (new, old):
            return True
        if new == "available_externally":
            return not rival.is_defined
        if not rival.is_final:
            return True
        if new == "common" and old == "common":
            return self._unit.size_of(value) > rival.unit.size_of(rival.value)
        if new == "common":
            return old in _REPLACEABLE
        if new in _REPLACEABLE:
            return old in LINKONCE_LINKAGES and new in WEAK_LINKAGES
        if old not in _REPLACEABLE:
            self._table.duplicates.setdefault(value.name, [rival.unit.name]).append(self._unit.name)
        return old in _REPLACEABLE

    def _keep_contents(self, loser: Symbol) -> None:
        """In a `nodeduplicate` comdat, the bytes of a definition stay even when its name goes to another."""
        if isinstance(loser.value, Variable):
            copy = Symbol(loser.unit, loser.value, copy_linkage="private")
            self._table.local.append(copy)
            if loser.unit is self._unit:
                self._pending.append(copy)
        elif loser.linkage in _REPLACEABLE:
            message = f"{loser.value.ref} is defined twice in a nodeduplicate comdat, and is not a variable"
            self._table.problems.append(Problem("error", "comdat-conflict", loser.value.name, message))

    def _want_comdat_of(self, value: Global) -> list[Global]:
        members = self._lazy_members.pop(value.effective_comdat or "", [])
        wanted = [each for each in members if not (rival := self._rival(each)) or self._beats(each, rival)]
        self._wanted.update(dict.fromkeys(wanted))
        return wanted

    def _takes(self, value: Global) -> bool:
        """Whether this module's definition is the one, now that something needs it."""
        if value in self._wanted or value.is_local:
            return True
        rival = self._rival(value)
        if (rival and rival.is_final) or value.linkage not in _ON_DEMAND:
            return False
        self._wanted[value] = None
        for member in self._want_comdat_of(value):
            self._reach(member.name)
        return True

    def _refer_to(self, name: str) -> None:
        self._reach(name)
        if symbol := self._table.visible.get(name):
            symbol.is_referenced = True

    def _reach(self, name: str) -> None:
        if name in self._seen:
            return
        self._seen.add(name)
        value = self._values.get(name)
        if value is None:
            raise self._unit.undefined(name)
        rival, is_taken = self._rival(value), self._takes(value)
        if rival and not is_taken:
            return
        symbol = self._linked[name] = Symbol(self._unit, value, is_taken)
        if self._unit.is_private(name):
            self._unit.local[name] = symbol
            self._table.local.append(symbol)
        else:
            symbol.is_referenced = bool(rival and rival.is_referenced)
            if rival and rival.is_defined:
                self._keep_for_aliases(rival)
            self._table.visible[name] = symbol
        if is_taken and "appending" in (value.linkage, rival and rival.linkage):
            self._append(symbol, rival)
        if is_taken:
            self._pending.append(symbol)

    def _drain(self) -> None:
        while self._pending:
            symbol = self._pending.pop()
            value = symbol.value
            if comdat := value.comdat:
                self._table.comdats.enrol(comdat, symbol)
            if isinstance(value, Alias):
                self._follow_alias(symbol)
                continue
            own = " ".join(element for unit, element in symbol.elements if unit is self._unit)
            names = globals_in(own) if value.linkage == "appending" else value.references()
            for name in dict.fromkeys(names):
                self._refer_to(name)

    def _follow_alias(self, alias: Symbol) -> None:
        """An alias stands for its own module's definition. If that lost, an internal copy of it is linked."""
        assert isinstance(alias.value, Alias)
        for name in alias.value.references():
            target = self._values.get(name)
            if target is None or not target.is_definition or self._takes(target):
                self._refer_to(name)
                if target and target.linkage in _OVERRIDABLE and not alias.value.is_ifunc:
                    self._table.aliases.setdefault(self._linked[name], []).append(alias)
                continue
            if name not in self._copies:
                self._copies[name] = Symbol(self._unit, target, copy_linkage="internal")
                self._table.local.append(self._copies[name])
                self._pending.append(self._copies[name])
            alias.copies[name] = self._copies[name]

    def _keep_for_aliases(self, loser: Symbol) -> None:
        if aliases := self._table.aliases.pop(loser, None):
            copy = Symbol(loser.unit, loser.value, copy_linkage="internal", copies=loser.copies)
            self._table.local.append(copy)
            for alias in aliases:
                alias.copies[loser.value.name] = copy

    def _append(self, symbol: Symbol, rival: Symbol | None) -> None:
        if rival and rival.is_defined:
            for old, new in zip(_traits(rival.value), _traits(symbol.value), strict=True):
                if old != new:
                    name, values = (
                        symbol.value.name,
                        grouped([(old, rival.unit.name), (new, symbol.unit.name)]),
                    )
                    message = f"{symbol.value.ref} cannot be appended to, because its parts differ"
                    self._table.problems.append(Problem("error", "appending-conflict", name, message, values))
                    return
            symbol.elements, symbol.element_types = rival.elements, rival.element_types
        if isinstance(symbol.value, Variable) and symbol.linkage == "appending":
            element_type, elements = array_of(symbol.value)
            if symbol.value.name in (CONSTRUCTORS, DESTRUCTORS):
                elements = [element for element in elements if self._is_key_linked(element)]
            symbol.element_types.append((self._unit, element_type))
            symbol.elements += [(self._unit, element) for element in elements]

    def _is_key_linked(self, element: str) -> bool:
        """A constructor runs only if the data that it sets up comes from its own module."""
        value = split_typed(element)[1]
        fields = items_of(value) if value.startswith("{") else []
        key = self._values.get(first_global(" ".join(fields[2:])))
        return key is None or self._takes(key)


def _is_associated_with_itself(value: Global) -> bool:
    node = value.metadata.get("associated")
    return node is not None and value.name in globals_in(value.module.metadata.text_of(node))


def _reconcile(rival: Symbol, new: Global) -> None:
    """Whichever wins, it may promise no more than both did."""
    old = rival.value
    if isinstance(old, Variable) and isinstance(new, Variable):
        if not (rival.is_defined or new.is_definition or new.is_constant):
            old._entity.set_clause("keyword", "global")
        if rival.linkage == new.linkage == "common":
            old.alignment = new.alignment = max(old.alignment or 0, new.alignment or 0) or None
    if old.visibility != new.visibility:
        old.visibility = new.visibility = max(old.visibility, new.visibility, key=VISIBILITIES.index)
    claims = old._entity.clause("unnamed_addr"), new._entity.clause("unnamed_addr")
    if claims[0] != claims[1]:
        for value in (old, new):
            value._entity.set_clause("unnamed_addr", min(claims, key=_UNNAMED_ADDR.index))


def _traits(array: Global) -> list[str]:
    """What two arrays must agree on to be joined."""
    return [
        f"linkage {array.linkage}",
        array._entity.clause("keyword"),
        f"alignment {array.alignment or 'none'}",
        f"visibility {array.visibility}",
        array._entity.clause("unnamed_addr") or "no unnamed_addr",
        f"section {array.section or 'none'}",
        f"address space {array.address_space}",
    ]
