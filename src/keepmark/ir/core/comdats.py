"""The module's comdats.

The linker keeps one module's copy of a comdat and discards the others, trusting that all define the same
symbols. An edit that changes what a comdat defines must therefore part it from its namesakes.
"""

import re
from collections.abc import Iterator, Mapping, MutableMapping
from functools import cached_property

from keepmark.ir.core.views import ShownAsDict
from keepmark.ir.errors import IRError
from keepmark.ir.syntax.dialect import Dialect
from keepmark.ir.syntax.document import Document, Kind, Lines, Statement
from keepmark.ir.syntax.entities import GlobalEntity
from keepmark.ir.syntax.keywords import SELECTION_KINDS
from keepmark.ir.syntax.lexer import NAME, quote_name, unquote_name, unused_name

_LINE = re.compile(rf"(\$({NAME}) = comdat )(\w+)(\s*)")


class Comdats(ShownAsDict[str], MutableMapping[str, str]):
    """The selection kind of each comdat, such as `any`."""

    def __init__(self, document: Document, dialect: Dialect) -> None:
        self._document, self._dialect = document, dialect
        self._released: set[str] = set()

    @cached_property
    def _statements(self) -> dict[str, list[Statement]]:
        for run in self._document:
            if run.kind is Kind.COMDAT and isinstance(run, Lines):
                statements = []
                for head, name, selection, newline in _LINE.findall(run.text()):
                    statements.append(Statement(Kind.COMDAT, unquote_name(name), head, selection))
                    statements[-1].trail = newline
                self._document.expand(run, statements)
        return self._document.named(Kind.COMDAT)

    def _members(self) -> list[GlobalEntity]:
        return [each for each in self._document if isinstance(each, GlobalEntity)]

    def _release(self, name: str) -> None:
        """Note that a member has left, so that the comdat may be empty now."""
        self._released.add(name)

    def _keep_always(self, name: str) -> None:
        """Have the linker keep this copy, whatever other modules hold. WebAssembly has no way to ask."""
        if not self._dialect.triple.startswith("wasm"):
            self[name] = "noduplicates" if (self._dialect.version or 13) < 13 else "nodeduplicate"

    def _rename(self, names: Mapping[str, str]) -> None:
        if not (selections := {old: self[old] for old in names if old in self}):
            return
        members = [(each, each.comdat) for each in self._members() if each.comdat in selections]
        for old in selections:
            self._document.remove(self._statements[old][0])
        chosen = {}
        for old, selection in selections.items():
            chosen[old] = unused_name(names[old], self._statements, {})
            self[chosen[old]] = selection
        for member, comdat in members:
            member.set_clause("comdat", f"comdat(${quote_name(chosen[comdat or ''])})")

    def _sweep(self) -> None:
        if self._released:
            self._released -= {each.comdat for each in self._members()}
            for name in self._released & self._statements.keys():
                self._document.remove(self._statements[name][0])
            self._released.clear()

    def __getitem__(self, name: str) -> str:
        return self._statements[name][0].value

    def __setitem__(self, name: str, selection: str) -> None:
        if selection not in SELECTION_KINDS:
            raise IRError(f"unknown comdat selection {selection!r}: choose from {', '.join(SELECTION_KINDS)}")
        if name in self._statements:
            self._statements[name][0].value = selection
        else:
            self._document.insert(Statement(Kind.COMDAT, name, f"${quote_name(name)} = comdat ", selection))

    def __delitem__(self, name: str) -> None:
        """Its members stay, in no comdat."""
        self._document.remove(self._statements[name][0])
        for member in self._members():
            if member.comdat == name:
                member.set_clause("comdat")

    def __iter__(self) -> Iterator[str]:
        self._sweep()
        return iter(list(self._statements))

    def __len__(self) -> int:
        self._sweep()
        return len(self._statements)
