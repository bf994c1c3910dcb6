"""What a builder takes as an operand, checked against the type that its place needs."""

from keepmark.ir.body import Constant, Local, Operand, Value
from keepmark.ir.body.values import literal
from keepmark.ir.core.types import Types
from keepmark.ir.core.values import Global
from keepmark.ir.errors import IRError
from keepmark.ir.module import Module
from keepmark.ir.syntax.dialect import address_space_of, cast
from keepmark.ir.syntax.keywords import is_pointer_type

Given = Value | Operand | Global | int | float | bytes


def convert(module: Module, given: Given, wanted: str) -> Value:
    types = Types(module)
    if isinstance(given, int | float):
        return literal(given, types.resolved(wanted))
    if isinstance(given, bytes) and is_pointer_type(wanted):
        name, array = module.fresh_name(".str"), f"[{len(given) + 1} x i8]"
        given = module.add_variable(name, array, given, linkage="private", constant=True)
        given._entity.set_clause("unnamed_addr", "unnamed_addr")
    if isinstance(given, Global):
        given = Constant(module._resolve(given).ref)
    value = given.value if isinstance(given, Operand) else given
    if not isinstance(value, Local | Constant):
        hint = ": pass bytes for a C string, or a Constant for IR" if isinstance(value, str) else ""
        raise IRError(f"expected a value of type {wanted}, not {value!r}{hint}")
    actual = types.find(given)
    if actual is None or types.are_same(actual, wanted):
        return value
    if isinstance(value, Constant) and is_pointer_type(actual) and is_pointer_type(wanted):
        return Constant(cast(value, actual, wanted))
    are_pointers = is_pointer_type(actual) and is_pointer_type(wanted)
    if are_pointers and module._dialect.lacks_ptr and address_space_of(actual) == address_space_of(wanted):
        return value  # The builder casts it.
    raise IRError(f"expected a value of type {wanted}, but {value!r} is of type {actual}")


def int_width(module: Module) -> int:
    return 16 if (module.triple or "").startswith(("avr", "msp430")) else 32


def double_type(module: Module) -> str:
    return "float" if (module.triple or "").startswith("avr") else "double"


def promoted_type(module: Module, given: Given) -> str:
    """Its type as a variadic argument, where Python's values are taken as C would take a literal."""
    if isinstance(given, int):
        widths = (int_width(module), 32)
        return f"i{next((each for each in widths if -(1 << each - 1) <= given < 1 << each - 1), 64)}"
    if isinstance(given, float):
        return double_type(module)
    return module._dialect.pointer_to("i8") if isinstance(given, bytes) else module.type_of(given)
