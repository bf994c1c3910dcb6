"""The constants that annotations are made of: strings, and structures of arguments."""

import re
import struct
from collections.abc import Sequence
from functools import cached_property

from keepmark.ir.core.base import BaseModule
from keepmark.ir.core.literals import Verbatim, integer_of
from keepmark.ir.core.values import Global, Variable
from keepmark.ir.errors import IRError
from keepmark.ir.syntax.cursor import items_of, split_typed, tidy
from keepmark.ir.syntax.lexer import decode, encode, quote, quote_name, unquote
from keepmark.ir.syntax.references import first_global

Argument = int | float | str | Verbatim

_FLOAT = re.compile(r"(?:float|double) (?:0x([0-9A-Fa-f]{1,16})|([-+]?[0-9]+\.[0-9]*(?:[eE][-+]?[0-9]+)?))")
_BYTES = re.compile(r"\[[0-9]+ x i8\]")


class Constants:
    """Reads such constants, and makes them, sharing equal ones."""

    def __init__(self, module: BaseModule) -> None:
        self._module = module

    def _variable(self, pointer: str) -> Variable | None:
        value = self._module.find(first_global(pointer))
        return value if isinstance(value, Variable) else None

    def string(self, pointer: str) -> str | None:
        """The text that `pointer` points to, if it points to text."""
        variable = self._variable(pointer)
        value = variable.initializer if variable else None
        if not variable or not value or not _BYTES.fullmatch(variable.value_type):
            return None
        if value.startswith("["):
            data = bytes((integer_of(item) or 0) % 256 for item in items_of(value))
            return decode(data).removesuffix("\0")
        return unquote(value).removesuffix("\0") if value.startswith("c") else ""

    def arguments(self, pointer: str) -> tuple[Argument, ...]:
        variable = self._variable(pointer)
        if not variable or not (value := variable.initializer):
            return ()
        if not variable.value_type.startswith(("{", "<{")):
            return (Verbatim(tidy(pointer)),)
        if value.startswith(("{", "<")):
            return tuple(map(self._argument, items_of(value)))
        return tuple(self._argument(f"{field} {_zero(field)}") for field in items_of(variable.value_type))

    def _argument(self, typed: str) -> Argument:
        if (integer := integer_of(typed)) is not None:
            return integer
        if real := _FLOAT.fullmatch(tidy(typed)):
            return float(struct.unpack(">d", int(real[1], 16).to_bytes(8))[0] if real[1] else real[2])
        variable = self._variable(typed)
        text = self.string(typed) if variable and variable.is_constant and variable.is_local else None
        return Verbatim(tidy(typed)) if text is None else text

    @cached_property
    def _known(self) -> dict[tuple[str, str | None], Variable]:
        return {
            (variable.value_type, variable.initializer): variable
            for variable in self._module.variables.values()
            if variable.section == "llvm.metadata" and variable.is_local and variable.is_constant
        }

    def _constant(self, hint: str, value_type: str, value: str) -> Global:
        known = self._known.get((value_type, value))
        if known is None or self._module.find(known.name) is not known or known.initializer != value:
            name = quote_name(self._module.fresh_name(hint))
            added = self._module.add(
                f'@{name} = private unnamed_addr constant {value_type} {value}, section "llvm.metadata"'
            )
            assert isinstance(added, Variable)
            known = self._known[value_type, value] = added
        return known

    def pointer_to_string(self, text: str, wanted: str) -> str:
        array = f"[{len(encode(text)) + 1} x i8]"
        variable = self._constant(".str", array, "c" + quote(text + "\0"))
        if not (pointer := variable.pointer_as(wanted)).startswith("i8* bitcast"):
            return pointer
        # Tools that read annotations expect the form that clang writes.
        return f"i8* getelementptr inbounds ({array}, {array}* {variable.ref}, i32 0, i32 0)"

    def pointer_to_arguments(self, arguments: Sequence[Argument], wanted: str) -> str:
        if not arguments:
            return f"{wanted} null"
        members = [self._member(argument) for argument in arguments]
        types = ", ".join(split_typed(member)[0] for member in members)
        return self._constant(".args", f"{{ {types} }}", f"{{ {', '.join(members)} }}").pointer_as(wanted)

    def _member(self, argument: Argument) -> str:
        if isinstance(argument, int):
            bits = argument.bit_length() + 1
            return f"i{32 if bits <= 32 else max(64, bits)} {int(argument)}"
        if isinstance(argument, float):
            return "double 0x" + struct.pack(">d", argument).hex().upper()
        if isinstance(argument, str):
            return self.pointer_to_string(argument, self._module._dialect.pointer_to("i8"))
        if isinstance(argument, Verbatim):
            return argument.text
        raise IRError(f"an annotation's argument is a number, a string or a Verbatim, not {argument!r}")


def _zero(field: str) -> str:
    if field in ("float", "double"):
        return "0.0"
    if re.fullmatch("i[0-9]+", field):
        return "0"
    return "null" if field.startswith("ptr") or field.endswith("*") else "zeroinitializer"
