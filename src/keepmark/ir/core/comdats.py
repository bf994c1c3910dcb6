"""The module's comdats."""

import re
from collections.abc import Iterator, MutableMapping
from functools import cached_property

from keepmark.ir.core.views import ShownAsDict
from keepmark.ir.errors import IRError
from keepmark.ir.syntax.document import Document, Kind, Lines, Statement
from keepmark.ir.syntax.entities import GlobalEntity
from keepmark.ir.syntax.keywords import SELECTION_KINDS
from keepmark.ir.syntax.lexer import NAME, quote_name, unquote_name

_LINE = re.compile(rf"(\$({NAME}) = comdat )(\w+)(\s*)")


class Comdats(ShownAsDict[str], MutableMapping[str, str]):
    """The selection kind of each comdat, such as `any`."""

    def __init__(self, document: Document) -> None:
        self._document = document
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
