"""Functions, their parameters and their call sites. A body stays text until it is asked for."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from keepmark.ir import clauses as rows
from keepmark.ir.attributes import Attributes, AttributeSet, Place
from keepmark.ir.clauses import Clauses, Order
from keepmark.ir.cursor import Cursor, tidy
from keepmark.ir.document import Kind
from keepmark.ir.errors import IRError, Origin
from keepmark.ir.headers import parameter_clauses, skip_attribute
from keepmark.ir.lexer import unquote_name
from keepmark.ir.references import Rewrite, globals_in
from keepmark.ir.usual import Header
from keepmark.ir.values import GlobalObject

if TYPE_CHECKING:
    from keepmark.ir.body import Body, Call

__all__ = ["CallSite", "Function", "Parameter"]

_ALL = slice(None)


class Function(GlobalObject):
    __slots__ = ("_body", "_opening", "_source", "_span")

    def __init__(
        self, name: str, header: Clauses | Header, opening: str = "", source: str = "", span: slice = _ALL
    ) -> None:
        """A definition's `opening` runs from its header to its `{`, and its body is `source[span]`."""
        super().__init__(Kind.FUNCTION, name, header)
        self._opening, self._source, self._span = opening, source, span
        self._body: Body | None = None

    @property
    def order(self) -> Order:
        return rows.DEFINE_ORDER if self._opening else rows.DECLARE_ORDER

    @property
    def is_definition(self) -> bool:
        return bool(self._opening)

    @property
    def body_text(self) -> str:
        """What stands between the braces; empty for a declaration."""
        return self._body.text() if self._body else self._source[self._span]

    @property
    def body(self) -> Body:
        """Blocks and instructions, parsed on first use. What is changed there is what the module writes."""
        if self._body is None:
            from keepmark.ir.body import Body

            if not self._opening:
                raise IRError(f"{self.ref} is a declaration, and so has no body")
            origin = Origin(f"{self.module.name}, in {self.ref}", self.body_text)
            if self._source is self.module.origin.source:
                origin = self.module.origin.advanced(self._span.start)
            self._body = Body.parse(self.body_text, [each.name for each in self.parameters], origin)
        return self._body

    @property
    def is_parsed(self) -> bool:
        return self._body is not None

    @property
    def is_body_edited(self) -> bool:
        return self.body_text != self._source[self._span]

    def text(self) -> str:
        return f"{self.header()}{self._opening}{self.body_text}}}" if self._opening else self.header()

    def attribute_texts(self) -> tuple[str, ...]:
        return (*self._attribute_spellings(), self.body_text)

    def rewrite(self, change: Rewrite) -> None:
        super().rewrite(change)
        old = self.body_text
        if (new := change(old)) == old:
            return
        if self._body:  # whoever holds its instructions should see the change
            from keepmark.ir.body import Constant

            for instruction in self._body.instructions():
                for operand in instruction.operands:
                    if isinstance(operand.value, Constant):
                        operand.value = Constant(change(operand.value))
            if self._body.text() == new:
                return
        self._body, self._source, self._span = None, new, _ALL

    def references(self) -> list[str]:
        return super().references() + globals_in(self.body_text)

    @property
    def address_space(self) -> int:
        return self.module.address_space(self.clause("addrspace") or 'addrspace("P")')

    @property
    def return_type(self) -> str:
        return tidy(self.clause("type") or "")

    @property
    def value_type(self) -> str:
        types = [each.type for each in self.parameters] + ["..."] * self.is_variadic
        return f"{self.return_type} ({', '.join(types)})"

    @property
    def parameter_rows(self) -> tuple[Clauses, ...]:
        return parameter_clauses(self.clause("parameters") or "")

    @property
    def parameters(self) -> list[Parameter]:
        return [Parameter(self, index) for index in range(len(self.parameter_rows) - 1)]

    @property
    def is_variadic(self) -> bool:
        return rows.find(self.parameter_rows[-1], "ellipsis") is not None

    @property
    def return_attributes(self) -> Attributes:
        def store(spellings: list[str]) -> None:
            self.set_clause("return-attribute", *spellings)

        return _inline(self, "return value", lambda: rows.find_all(self.clauses, "return-attribute"), store)

    @property
    def call_sites(self) -> list[CallSite]:
        return [CallSite(self, call) for call in self.body.calls()] if self.is_definition else []


def _inline(
    owner: Function, subject: str, spellings: Callable[[], list[str]], store: Callable[[list[str]], None]
) -> Attributes:
    """Attributes that are written in place. Those that stay keep their spelling."""

    def write(attributes: AttributeSet) -> None:
        old = {AttributeSet.parse(spelling).members[0]: spelling for spelling in spellings()}
        kept = [spelling for attribute, spelling in old.items() if attribute in attributes.members]
        store(kept + [str(attribute) for attribute in attributes.members if attribute not in old])

    def read() -> AttributeSet:
        return AttributeSet.parse(" ".join(spellings()))

    return Attributes(Place(read, write, subject, owner.module.dialect.require))


class Parameter:
    def __init__(self, function: Function, index: int) -> None:
        self.function, self.index = function, index

    @property
    def _row(self) -> Clauses:
        return self.function.parameter_rows[self.index]

    @property
    def type(self) -> str:
        return tidy(rows.find(self._row, "type") or "")

    @property
    def name(self) -> str | None:
        """Its name or number, if one is written."""
        spelling = rows.find(self._row, "name")
        return unquote_name(spelling[1:]) if spelling else None

    @property
    def attributes(self) -> Attributes:
        return _inline(self.function, "parameter", lambda: rows.find_all(self._row, "attribute"), self._store)

    def _store(self, spellings: list[str]) -> None:
        every = list(self.function.parameter_rows)
        every[self.index] = rows.replace(self._row, rows.PARAMETER_ORDER, "attribute", spellings)
        self.function.set_clause("parameters", "".join(map(rows.join, every)))


class CallSite(NamedTuple):
    """The attributes of one `call`, `invoke` or `callbr`."""

    function: Function
    call: Call

    @property
    def attributes(self) -> Attributes:
        module, call = self.function.module, self.call

        def read() -> AttributeSet:
            return module.attribute_groups.resolve(tuple(_spellings(call.function_attributes)))

        def write(attributes: AttributeSet) -> None:
            old = tuple(_spellings(call.function_attributes))
            call.function_attributes = " ".join(module.attribute_groups.exchange(old, attributes))

        return Attributes(Place(read, write, "function", module.dialect.require))

    @property
    def return_attributes(self) -> Attributes:
        return self._inline("return value", self.call, "return_attributes")

    def argument_attributes(self, index: int) -> Attributes:
        return self._inline("parameter", self.call.arguments[index], "attributes")

    def _inline(self, subject: str, holder: object, field: str) -> Attributes:
        return _inline(
            self.function,
            subject,
            lambda: _spellings(getattr(holder, field)),
            lambda spellings: setattr(holder, field, " ".join(spellings)),
        )


def _spellings(text: str) -> list[str]:
    cursor = Cursor(text)
    spellings = []
    while cursor.kind != "end":
        start = cursor.start
        skip_attribute(cursor)
        spellings.append(text[start : cursor.end])
    return spellings
