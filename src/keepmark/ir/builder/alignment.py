"""The alignment that a new load or store may count on. With none stated, LLVM takes that of the type."""

import re

from keepmark.ir.body import Constant, Instruction, Operand, Value
from keepmark.ir.core.types import Types
from keepmark.ir.core.values import Global
from keepmark.ir.module import Module
from keepmark.ir.syntax.lexer import MAX_NESTING

_ALIGN = re.compile(r", ?align ([0-9]+)")
_ADDRESS_OPERAND = {"load": 0, "store": 1}


def stated_alignment(module: Module, pointer: Value | Operand | Global, point: Instruction) -> int | None:
    """None where nothing shows that the pointer may be less aligned than C would have it."""
    value = pointer.value if isinstance(pointer, Operand) else pointer
    instructions = point.block.instructions
    index = instructions.index(point)
    for each in instructions[max(index - 1, 0) : index + 1]:  # The access that is being instrumented
        place = _ADDRESS_OPERAND.get(each.opcode)
        if place is not None and each.operands[place].value == value and (found := _ALIGN.search(str(each))):
            return int(found[1])
    types, is_inside = Types(module), False
    for _ in range(MAX_NESTING):
        if not isinstance(value, Instruction) or value.opcode not in ("getelementptr", "bitcast"):
            break
        if value.opcode == "getelementptr" and _hides_alignment(types, value):
            return 1
        is_inside |= value.opcode == "getelementptr"
        value = value.operands[0].value
    if isinstance(value, Constant) and "getelementptr" in value:
        return 1
    if isinstance(value, Constant) and value.global_name:
        value = module.find(value.global_name) or value
    if isinstance(value, Instruction) and value.opcode == "alloca":
        whole = int(found[1]) if (found := _ALIGN.search(str(value))) else None
    else:
        whole = value.alignment if isinstance(value, Global) else None
    # A part is aligned for its type only if the whole is, which a packed variable is not.
    return whole if whole == 1 or not is_inside else None


def _hides_alignment(types: Types, address: Instruction) -> bool:
    """Whether it counts in bytes, or leads into a packed structure."""
    type_ = types.first_in(address)
    if type_ == "i8":
        return True
    for operand in address.operands[2:]:
        if types.resolved(type_).startswith("<{"):
            return True
        type_ = types._member(type_, operand.value.ref)
    return False
