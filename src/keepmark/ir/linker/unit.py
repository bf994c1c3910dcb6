"""One input of a link, and one global of its output."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from keepmark.ir.core.sizes import Sizes
from keepmark.ir.core.values import Global
from keepmark.ir.errors import ParseError
from keepmark.ir.module import Module
from keepmark.ir.syntax.lexer import is_numbered, quote_name, unquote_name
from keepmark.ir.syntax.references import GLOBAL, globals_in, nodes_in

_SCOPE = re.compile(r"\bscope: ?!([0-9]+)")
_IDENTITY = re.compile(
    r'(?:distinct )?!DICompositeType\(tag: ?(\w+)(?:[^"]|"[^"]*+")*?\bidentifier: ?("[^"]++")'
)
_LOCAL_SCOPE = re.compile(r"(?:distinct )?!(?:DISubprogram|DILexicalBlock)")


@dataclass(eq=False)
class Symbol:
    unit: Unit
    value: Global
    is_defined: bool = True
    """If not, it is written as a declaration, whatever `value` is."""
    copy_linkage: str | None = None
    """Set if this is a local copy of a definition that lost its name to another."""
    is_referenced: bool = False
    name: str = ""
    """In the output."""
    copies: dict[str, Symbol] = field(default_factory=dict)
    """For an alias: the copies that it points to, by the name of the original."""
    elements: list[tuple[Unit, str]] = field(default_factory=list)
    element_types: list[tuple[Unit, str]] = field(default_factory=list)
    """For an appending array: what all modules so far have put in it."""

    @property
    def linkage(self) -> str:
        if self.is_defined or not self.value.is_definition:
            return self.copy_linkage or self.value.linkage
        return "external"

    @property
    def is_final(self) -> bool:
        """It is defined, and not just for the optimiser to look at."""
        return self.is_defined and self.linkage != "available_externally"


class Unit:
    def __init__(self, module: Module, index: int, layout: str | None) -> None:
        self.module, self.name, self.index, self._layout = module, module.name, index, layout
        self.local: dict[str, Symbol] = {}
        self.nodes = module.metadata._texts
        self.shared_types: dict[int, tuple[Unit, int]] = {}
        """The debug types for which another node stands, here or in another unit."""
        self.identified_types: set[int] = set()
        self.has_associations = "!associated" in module._origin.source
        self._private = {name for name, value in module.globals.items() if _is_private(value)}
        self._walked: set[int] = set()
        self._attached: set[Symbol] = set()

    def is_private(self, name: str) -> bool:
        """Whether the name means nothing to other modules."""
        return name in self._private

    @cached_property
    def _sizes(self) -> Sizes:
        return Sizes(self.module, self._layout)

    def size_of(self, value: Global) -> int:
        return self._sizes.of(value.value_type)

    def undefined(self, name: str) -> ParseError:
        uses = (m for m in GLOBAL.finditer(self.module._origin.source) if m[1] and unquote_name(m[1]) == name)
        position = next((use.start() for use in uses), 0)
        return self.module._origin.error(
            position, f"expected a definition or a declaration of @{quote_name(name)}"
        )

    @cached_property
    def _naming(self) -> dict[int, list[str]]:
        return {n: names for n, text in self.nodes.items() if "@" in text and (names := globals_in(text))}

    def named_by_metadata(self, symbols: Iterable[Symbol], known: set[str]) -> list[str]:
        """The globals, other than the `known`, that the metadata on these symbols leads to."""
        if all(known.issuperset(names) for names in self._naming.values()):
            return []
        fresh = [symbol for symbol in symbols if symbol not in self._attached]
        self._attached.update(fresh)
        texts = [
            symbol.value.text() for symbol in fresh if symbol.is_defined or not symbol.value.is_definition
        ]
        found: list[str] = []
        while frontier := (nodes_in("\n".join(texts)) & self.nodes.keys()) - self._walked:
            self._walked |= frontier
            frontier.difference_update(frontier & self.shared_types.keys())
            found += [
                name for number in sorted(frontier & self._naming.keys()) for name in self._naming[number]
            ]
            texts = [self.nodes[number] for number in frontier]
        return [name for name in found if name not in known]


def _is_private(value: Global) -> bool:
    # An intrinsic's name spells out its structures, whose names may mean other structures elsewhere.
    is_overloaded = value.name.startswith("llvm.") and not value.is_definition and "%" in value.value_type
    return value.is_local or is_numbered(value.name) or is_overloaded


def share_debug_types(units: list[Unit]) -> None:
    """By C++'s one-definition rule, types with one identifier are one type: the first that is complete."""
    twins: dict[tuple[str, ...], list[tuple[bool, int, int]]] = {}
    for unit in units:
        for number, text in unit.nodes.items():
            if "identifier:" in text and (identity := _IDENTITY.match(text)):
                scope = _SCOPE.search(text)
                # A type inside a function belongs to that copy of the function.
                if not (scope and _LOCAL_SCOPE.match(unit.nodes.get(int(scope[1]), ""))):
                    twins.setdefault(identity.groups(), []).append(
                        ("DIFlagFwdDecl" in text, unit.index, number)
                    )
                    unit.identified_types.add(number)
    for nodes in twins.values():
        (_, first_index, first_number), *others = sorted(nodes)
        for _, index, number in others:
            units[index].shared_types[number] = units[first_index], first_number
