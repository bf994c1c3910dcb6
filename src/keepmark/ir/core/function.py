"""Functions, their parameters and their call sites. A body stays text until it is asked for."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from keepmark.ir.core.attributes import Attributes, AttributeSet
from keepmark.ir.core.metadata import node_number
from keepmark.ir.core.values import GlobalObject
from keepmark.ir.errors import IRError, Origin
from keepmark.ir.readonly import FixedList, read_only
from keepmark.ir.syntax import clauses as rows
from keepmark.ir.syntax.clauses import Clauses
from keepmark.ir.syntax.cursor import printed_type
from keepmark.ir.syntax.dialect import has_ptr
from keepmark.ir.syntax.entities import FunctionEntity
from keepmark.ir.syntax.headers import split_attributes
from keepmark.ir.syntax.lexer import unquote_name

if TYPE_CHECKING:
    from keepmark.ir.body import Body, Call, Instruction

# LLVM makes calls of these from code that does their job, except in the function of that name.
# Source: LoopIdiomRecognize.cpp and DeadStoreElimination.cpp.
_IDIOMS = ("memset", "memcpy", "memmove", "strlen", "wcslen", "calloc")


class Function(GlobalObject):
    __slots__ = ()
    _entity: FunctionEntity

    def _stand_in_for(self, name: str) -> None:
        """Its code was written under that name, and must not be turned into a call of it."""
        if name in _IDIOMS and self.is_definition:
            self.attributes[f"no-builtin-{name}"] = ""

    @property
    def is_definition(self) -> bool:
        return bool(self._entity.opening)

    @property
    def body(self) -> Body:
        """Blocks and instructions, parsed on first use. What is changed there is what the module writes."""
        from keepmark.ir.body import Body

        entity, module = self._entity, self._module
        if not isinstance(entity.body, Body):
            if not entity.opening:
                raise IRError(f"{self.ref} is a declaration, and so has no body")
            text = entity.body_text()
            origin = Origin(f"{module.name}, in {self.ref}", text)
            if entity.source is module._origin.source:
                origin = module._origin._replace(offset=entity.span.start)
            entity.body = Body(text, [each.name for each in self.parameters], origin)
            entity.body._header = self
            for value, parameter in zip(entity.body.parameters, self.parameters, strict=True):
                value._type = parameter.type
        return entity.body

    def _location(self, at_entry: bool) -> str | None:
        """A debug location in this function: its opening brace, or else line 0, which means no line."""
        subprogram = self.metadata.get("dbg")
        if not subprogram or node_number(subprogram) is None:
            return None
        line = self._module.metadata.node(subprogram).fields.get("scopeLine", 0) if at_entry else 0
        return f"!DILocation(line: {line}, scope: {subprogram})"

    def _suit_dialect(self, added: list[Instruction]) -> None:
        """Translate or refuse what the module's LLVM could not read in these new instructions."""
        dialect = self._module._dialect
        if not dialect.is_older:
            return
        present = set(self.body.instructions())
        texts = {each: str(each) for each in added if each in present}
        dialect.check_words("\n".join(texts.values()))
        if dialect.lacks_ptr and (opaque := [each for each, text in texts.items() if has_ptr(text)]):
            self.module._translate_code(self, opaque)

    def _has_frame(self) -> bool:
        """Whether it has stack memory whose address it can take."""
        by_value = re.search("byval|inalloca|preallocated", self._entity.clause("parameters"))
        return bool(by_value) or any(each.opcode == "alloca" for each in self.body.instructions())

    def drop_body(self) -> None:
        """Make it an external declaration, so that the linker takes the definition from elsewhere."""
        self.module._drop_body(self)

    @property
    def calling_convention(self) -> str:
        """As in IR, where `ccc` is the default. Assigning changes each call of the function as well."""
        return self._entity.clause("convention") or "ccc"

    @calling_convention.setter
    def calling_convention(self, convention: str) -> None:
        self.module._set_convention(self, convention)

    def _rename_parameter(self, index: int, ref: str) -> None:
        Parameter(self, index)._set("name", [ref])

    @property
    def address_space(self) -> int:
        return self._module._address_space(self._entity.clause("addrspace") or 'addrspace("P")')

    @property
    def return_type(self) -> str:
        return printed_type(self._entity.clause("type"))

    @property
    def value_type(self) -> str:
        types = [each.type for each in self.parameters] + ["..."] * self.is_variadic
        return f"{self.return_type} ({', '.join(types)})"

    @property
    def parameters(self) -> list[Parameter]:
        return FixedList(Parameter(self, index) for index in range(len(self._entity.parameter_rows()) - 1))

    @property
    def is_variadic(self) -> bool:
        return bool(rows.find(self._entity.parameter_rows()[-1], "ellipsis"))

    @property
    def return_attributes(self) -> Attributes:
        entity = self._entity
        return _inline(
            self,
            "return value",
            self.return_type,
            lambda: rows.find_all(entity.clauses, "return-attribute"),
            lambda texts: entity.set_clause("return-attribute", *texts),
        )

    @property
    def call_sites(self) -> list[CallSite]:
        return FixedList(CallSite(self, call) for call in (self.body.calls() if self.is_definition else ()))


def _inline(
    owner: Function,
    subject: str,
    type_: str,
    texts: Callable[[], Sequence[str]],
    store: Callable[[list[str]], None],
) -> Attributes:
    """Attributes that are written in place. Those that stay are written as they were."""

    def write(attributes: AttributeSet) -> None:
        old = {AttributeSet.parse(text).members[0]: text for text in texts()}
        kept = [text for attribute, text in old.items() if attribute in attributes.members]
        store(kept + [str(attribute) for attribute in attributes.members if attribute not in old])

    def read() -> AttributeSet:
        return AttributeSet.parse(" ".join(texts()))

    return Attributes(read, write, subject, owner._module._dialect, type_)


class Parameter:
    """A parameter as the header has it. The value that instructions use is in `function.body.parameters`."""

    function: Function = read_only("_function")
    index: int = read_only("_index")

    def __init__(self, function: Function, index: int) -> None:
        self._function, self._index = function, index

    @property
    def _row(self) -> Clauses:
        return self.function._entity.parameter_rows()[self.index]

    @property
    def type(self) -> str:
        return printed_type(rows.find(self._row, "type"))

    @property
    def name(self) -> str | None:
        """Its name or number, if one is written."""
        text = rows.find(self._row, "name")
        return unquote_name(text[1:]) if text else None

    @property
    def attributes(self) -> Attributes:
        return _inline(
            self.function,
            "parameter",
            self.type,
            lambda: rows.find_all(self._row, "attribute"),
            partial(self._set, "attribute"),
        )

    def _set(self, kind: str, texts: list[str]) -> None:
        every = list(self.function._entity.parameter_rows())
        every[self.index] = rows.replace(self._row, rows.PARAMETER_ORDER, kind, texts)
        self.function._entity.set_clause("parameters", "".join(map(rows.join, every)))

    def __repr__(self) -> str:
        return f"<Parameter {self.index} of {self.function.ref}>"


class CallSite:
    """The attributes of one `call`, `invoke` or `callbr`."""

    function: Function = read_only("_function")
    call: Call = read_only("_call")

    def __init__(self, function: Function, call: Call) -> None:
        self._function, self._call = function, call

    @property
    def attributes(self) -> Attributes:
        module, call = self.function._module, self.call

        def read() -> AttributeSet:
            return module._groups.resolve(split_attributes(call.function_attributes))

        def write(attributes: AttributeSet) -> None:
            old = split_attributes(call.function_attributes)
            call.function_attributes = " ".join(module._groups.exchange(old, attributes))

        return Attributes(read, write, "call", module._dialect)

    @property
    def return_attributes(self) -> Attributes:
        return self._inline("return value", self.call.type or "", self.call, "return_attributes")

    def argument_attributes(self, index: int) -> Attributes:
        argument = self.call.arguments[index]
        return self._inline("parameter", argument.type, argument, "attributes")

    def redirect(self, callee: Function) -> None:
        """Make this call reach another function, by the rules of `Module.replace_uses`."""
        self.function.module._redirect(self, callee)

    def _inline(self, subject: str, type_: str, holder: object, field: str) -> Attributes:
        return _inline(
            self.function,
            subject,
            type_,
            lambda: split_attributes(getattr(holder, field)),
            lambda texts: setattr(holder, field, " ".join(texts)),
        )

    def __repr__(self) -> str:
        return f"<CallSite {self.call}>"
