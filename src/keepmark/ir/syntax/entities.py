"""The text of each global, as an entity of the document. `core` gives it its meaning."""

from collections.abc import Callable
from typing import Protocol

from keepmark.ir.syntax import clauses as rows
from keepmark.ir.syntax.clauses import Clause, Clauses, Order
from keepmark.ir.syntax.cursor import Cursor
from keepmark.ir.syntax.document import Entity, Kind
from keepmark.ir.syntax.headers import parameter_clauses
from keepmark.ir.syntax.lexer import unquote_name
from keepmark.ir.syntax.references import Rewrite, globals_in
from keepmark.ir.syntax.usual import Header, variable_clauses

_ALL = slice(None)


class ParsedBody(Protocol):
    """A function's body, once `body` has parsed it."""

    def text(self) -> str: ...
    def _naming_text(self) -> str: ...
    def _rewrite_constants(self, change: Rewrite) -> None: ...
    def _renamed_blocks(self) -> dict[str, str]: ...


class GlobalEntity(Entity):
    """A variable, alias or ifunc, or the header of a function."""

    __slots__ = ("_clauses", "_deferred", "_unsplit", "name")

    def __init__(self, kind: Kind, name: str, unsplit: Header | str | None, clauses: Clauses = ()) -> None:
        """What is given `unsplit` becomes clauses only when they are needed."""
        Entity.__init__(self, kind)
        self.name, self._unsplit, self._clauses = name, unsplit, clauses
        self._deferred: Callable[[], None] | None = None

    @property
    def clauses(self) -> Clauses:
        if unsplit := self._unsplit:
            self.clauses = variable_clauses(unsplit) if isinstance(unsplit, str) else unsplit.clauses()
        elif deferred := self._deferred:
            self._deferred = None
            deferred()
        return self._clauses

    @clauses.setter
    def clauses(self, clauses: Clauses) -> None:
        self._clauses, self._unsplit, self._deferred = clauses, None, None

    def defer(self, update: Callable[[], None]) -> None:
        """Have `update` bring the clauses up to date when they are next read, so that many edits cost one."""
        self._deferred = update

    def still_has(self, clauses: Clauses) -> bool:
        return self._clauses is clauses

    @property
    def order(self) -> Order:
        return rows.VARIABLE_ORDER

    def clause(self, kind: str) -> str:
        """Empty if it has none of this kind."""
        return rows.find(self.clauses, kind)

    def set_clause(self, kind: str, *texts: str | None) -> None:
        self.clauses = rows.replace(self.clauses, self.order, kind, [text for text in texts if text])

    @property
    def comdat(self) -> str | None:
        text = self.clause("comdat")
        if text in ("", "comdat"):
            return self.name if text else None
        return unquote_name(Cursor(text, position=len("comdat")).take_items()[0][1:])

    def attribute_texts(self) -> tuple[str, ...]:
        if isinstance(self._unsplit, Header):
            return self._unsplit.attributes
        return () if self._unsplit else tuple(rows.find_all(self.clauses, "attribute"))

    def set_attribute_texts(self, texts: tuple[str, ...]) -> None:
        if isinstance(self._unsplit, Header):
            self._unsplit.set_attributes(texts)
        else:
            self.set_clause("attribute", *texts)

    def header(self) -> str:
        return str(self._unsplit) if self._unsplit else rows.join(self.clauses)

    def text(self) -> str:
        return self.header()

    def naming_text(self) -> str:
        """Text that names all the globals that `text` does, and leaves out the rest where that is quicker."""
        return self.header()

    def rewrite(self, change: Rewrite) -> None:
        header = self.header()
        if change(header) != header:
            self.clauses = tuple(Clause(kind, space, change(text)) for kind, space, text in self.clauses)

    def references(self) -> list[str]:
        return globals_in(" ".join([text for kind, _, text in self.clauses if kind != "name"]))


class FunctionEntity(GlobalEntity):
    """A definition's `opening` runs from its header to its `{`. Its body is `source[span]` until parsed."""

    __slots__ = ("body", "opening", "source", "span")

    def __init__(self, name: str, unsplit: Header | None, clauses: Clauses = ()) -> None:
        GlobalEntity.__init__(self, Kind.FUNCTION, name, unsplit, clauses)
        self.opening, self.source, self.span = "", "", _ALL
        self.body: ParsedBody | None = None

    @property
    def order(self) -> Order:
        return rows.DEFINE_ORDER if self.opening else rows.DECLARE_ORDER

    def parameter_rows(self) -> tuple[Clauses, ...]:
        return parameter_clauses(self.clause("parameters"))

    def body_text(self) -> str:
        """What stands between the braces; empty for a declaration."""
        return self.body.text() if self.body else self.source[self.span]

    def text(self) -> str:
        body = self.body_text()  # first, as it settles the parameters' names
        return f"{self.header()}{self.opening}{body}}}" if self.opening else self.header()

    def _body_names(self) -> str:
        return self.body._naming_text() if self.body else self.source[self.span]

    def naming_text(self) -> str:
        return f"{self.header()}\n{self._body_names()}"

    def rewrite(self, change: Rewrite) -> None:
        super().rewrite(change)
        if (new := change(old := self._body_names())) == old:
            return
        if self.body:  # whoever holds its instructions should see the change
            self.body._rewrite_constants(change)
        else:
            self.source, self.span = new, _ALL

    def references(self) -> list[str]:
        return super().references() + globals_in(self._body_names())
