"""Constants that a user gives, checked against their type and written as the module's LLVM reads them."""

import re

from keepmark.ir.body.values import literal
from keepmark.ir.core.base import BaseModule
from keepmark.ir.core.types import Types
from keepmark.ir.core.values import Global
from keepmark.ir.errors import IRError
from keepmark.ir.syntax.cursor import Cursor, items_of, printed_type, split_typed
from keepmark.ir.syntax.dialect import cast, has_ptr, with_typed_pointers
from keepmark.ir.syntax.keywords import is_pointer_type
from keepmark.ir.syntax.lexer import INERT, NAME, decode, encode, quote, unquote, unquote_name
from keepmark.ir.syntax.references import globals_in

_SEQUENCE = re.compile(r"[\[<]([0-9]{1,20}) x (.*)[\]>]", re.DOTALL)
_ADDRESS = re.compile(rf"{INERT}|(?<![-\w$.%@!])(ptr(?: addrspace\([^)]*\))?) @({NAME})")
_SCALED_INDEX = re.compile(r"getelementptr[a-z ]*\((?!i8,)")


def checked_constant(module: BaseModule, type_: str, given: str | float | bytes | Global) -> str:
    """The text of a constant of this type. Bytes fill an array of `i8`, and zeros follow them."""
    resolved = Types(module).resolved(type_)
    if isinstance(given, int | float):
        return literal(given, resolved)
    if isinstance(given, bytes):
        array = _SEQUENCE.fullmatch(resolved)
        if not array or array[2] != "i8" or len(given) > int(array[1]):
            raise IRError(f"{len(given)} bytes are not a value of type {type_}")
        return "c" + quote(decode(given.ljust(int(array[1]), b"\0")))
    cursor = Cursor(module._resolve(given).ref if isinstance(given, Global) else given)
    text = cursor.take_constant()
    cursor.expect_end()
    module._dialect.check_words(text)
    for name in globals_in(text):
        module._resolve(name)
    return as_type(module, type_, text)


def as_type(module: BaseModule, type_: str, text: str) -> str:
    """The constant `text`, with the casts that it needs in order to be of this type."""
    resolved = Types(module).resolved(type_)
    if text.startswith(("[", "{", "<")):
        return _aggregate(module, resolved, text)
    if text.startswith("@") and is_pointer_type(resolved):
        return cast(text, module._resolve(unquote_name(text[1:])).pointer_type, resolved)
    if re.fullmatch(r"-?[0-9]{1,400}", text):
        return literal(int(text), resolved)
    if re.fullmatch(r"-?[0-9]+\.[0-9]*(?:[eE][-+]?[0-9]+)?", text):
        return literal(float(text), resolved)
    is_wrong = (
        resolved != f"[{len(encode(unquote(text)))} x i8]"
        if text.startswith('c"')
        else text.startswith(("@", "null")) and not is_pointer_type(resolved)
    )
    if is_wrong:
        raise IRError(f"{text[:60]} is not a value of type {type_}")
    if not (module._dialect.lacks_ptr and has_ptr(text)):
        return text
    expression = with_typed_addresses(module, text)
    return cast(expression, "i8*", resolved) if resolved.endswith("*") else expression


def with_typed_addresses(module: BaseModule, text: str) -> str:
    """The text with `i8*` for each `ptr`, and a cast around each global that has that type in front."""
    if _SCALED_INDEX.search(text):
        raise IRError(f"{module.name} has typed pointers: write the pointer's own type in {text[:60]!r}")

    def address(match: re.Match[str]) -> str:
        if not match[1]:
            return match[0]
        return module._resolve(unquote_name(match[2])).pointer_as(with_typed_pointers(match[1]))

    return with_typed_pointers(_ADDRESS.sub(address, text))


def _aggregate(module: BaseModule, type_: str, text: str) -> str:
    items, sequence = items_of(text), _SEQUENCE.fullmatch(type_)
    fields = items_of(type_) if type_.startswith(("{", "<{")) else None
    if sequence and int(sequence[1]) == len(items):
        fields = [sequence[2]] * len(items)
    if fields is None or len(fields) != len(items) or text[0] != type_[0]:
        raise IRError(f"{text[:60]} is not a value of type {type_}")
    members = []
    for field, item in zip(fields, items, strict=True):
        written, value = split_typed(item)
        if not (has_ptr(written) and has_ptr(field) != has_ptr(written)) and not Types(module).are_same(
            written, field
        ):
            raise IRError(f"expected a value of type {field}, not {item[:60]}")
        members.append(f"{field} {as_type(module, printed_type(field), value)}")
    inside = ", ".join(members)
    if sequence:
        return f"{type_[0]}{inside}{type_[-1]}"
    return f"<{{ {inside} }}>" if type_[0] == "<" else f"{{ {inside} }}"
