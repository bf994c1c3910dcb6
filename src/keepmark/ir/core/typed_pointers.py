"""Translating new IR that says `ptr` for a module with typed pointers, whose LLVM cannot read that.

Each `ptr` first becomes `i8*`. Where an instruction demands another pointer type, as a `load` does, its
operand takes that type. Last, each value that is not of its operand's type gets a `bitcast`.
"""

from collections.abc import Sequence

from keepmark.ir.body import Block, Call, Constant, Instruction, Operand, Phi, build
from keepmark.ir.core.base import BaseModule
from keepmark.ir.core.function import Function
from keepmark.ir.core.typed_constants import as_type, with_typed_addresses
from keepmark.ir.core.types import Types
from keepmark.ir.core.values import Global, Variable
from keepmark.ir.errors import IRError
from keepmark.ir.syntax.dialect import address_space_of, cast, has_ptr, with_typed_pointers
from keepmark.ir.syntax.keywords import LITERALS


def translate_global(module: BaseModule, value: Global) -> None:
    entity = value._entity
    if isinstance(value, Variable):
        entity.set_clause("type", with_typed_pointers(entity.clause("type")))
        if value.initializer:
            entity.set_clause("value", as_type(module, value.value_type, value.initializer))
    elif isinstance(value, Function):
        entity.clauses = tuple(
            each._replace(text=with_typed_addresses(module, each.text)) for each in entity.clauses
        )
        if value.is_definition:
            translate_code(value, list(value.body.instructions()))
    else:
        raise IRError(f"{module.name} has typed pointers: write the alias {value.ref} with them")


def translate_code(function: Function, instructions: Sequence[Instruction]) -> None:
    for instruction in instructions:
        respell(function.module, instruction)
    add_casts(function, instructions)


def respell(module: BaseModule, instruction: Instruction) -> None:
    """Write `i8*` for each `ptr`."""
    for index, part in enumerate(instruction._parts):
        if isinstance(part, str):
            instruction._parts[index] = with_typed_pointers(part)
            continue
        part._type = with_typed_pointers(part._type)
        if isinstance(part.value, Constant) and has_ptr(part.value):
            part.value = Constant(as_type(module, part._type, part.value))
    instruction._type = instruction._type and with_typed_pointers(instruction._type)
    if isinstance(instruction, Phi):
        instruction._opening = with_typed_pointers(instruction._opening)


def add_casts(function: Function, instructions: Sequence[Instruction]) -> None:
    """Make the pointers that these instructions use have the types that they demand."""
    for instruction in instructions:
        for operand, type_ in _demands(function, instruction):
            if operand.type != type_ and operand.type.endswith(("*", ")")):
                _retype(instruction, operand, type_)
    for instruction in instructions:
        for index in range(len(instruction.operands)):
            _cast_operand(function, instruction, index)


def _pointer_like(pointer: str, pointee: str) -> str:
    space = address_space_of(pointer)
    return f"{pointee} addrspace({space})*" if space else f"{pointee}*"


def _demands(function: Function, instruction: Instruction) -> list[tuple[Operand, str]]:
    """The operands whose type follows from something else, each with that type."""
    opcode, operands = instruction.opcode, instruction.operands
    if opcode == "ret" and operands:
        return [(operands[0], function.return_type)]
    if isinstance(instruction, Call):
        callee = function._module.find(instruction.callee_name or "")
        if not isinstance(callee, Function):
            return []
        pairs = zip(instruction.arguments, (each.type for each in callee.parameters), strict=False)
        demands: list[tuple[Operand, str]] = [pair for pair in pairs if pair[1].endswith("*")]
        if callee.is_variadic or callee.return_type.endswith("*"):
            demands.append(
                (instruction.callee, callee.value_type if callee.is_variadic else callee.return_type)
            )
        return demands
    if opcode == "load":
        pointer, pointee = operands[0], instruction.type or ""
    elif opcode == "store":
        pointer, pointee = operands[1], operands[0].type
    elif opcode in ("atomicrmw", "cmpxchg"):
        pointer, pointee = operands[0], operands[1].type
    elif opcode == "getelementptr":
        pointer, pointee = operands[0], Types.first_in(instruction)
    else:
        return []
    return [(pointer, _pointer_like(pointer.type, pointee))]


def _retype(instruction: Instruction, operand: Operand, type_: str) -> None:
    """Change the type that is written before an operand."""
    parts, old = instruction._parts, operand.type
    for index in reversed(range(parts.index(operand))):
        before, found, after = str(parts[index]).rpartition(old)
        if found and isinstance(parts[index], str):
            parts[index], operand._type = before + type_ + after, type_
            break
    value = operand.value
    if isinstance(instruction, Call) and operand is instruction.callee:
        instruction._type = build(f"call {operand.type} undef()").type
    elif isinstance(value, Constant) and not value.global_name and value not in LITERALS:
        operand.value = Constant(cast(value, old, operand.type))


def _cast_operand(function: Function, instruction: Instruction, index: int) -> None:
    operand = instruction.operands[index]
    value, wanted = operand.value, operand.type
    if isinstance(value, Block) or (isinstance(value, Constant) and not value.global_name):
        return
    actual = Types(function.module).of(value)
    if isinstance(instruction, Call) and operand is instruction.callee:
        arguments = ", ".join(each.type for each in instruction.arguments)
        wanted = _pointer_like(actual, f"{wanted} ({arguments})" if wanted == instruction.type else wanted)
    if actual == wanted or not (actual.endswith("*") and wanted.endswith("*")):
        return
    if isinstance(value, Constant):
        operand.value = Constant(cast(value, actual, wanted))
        return
    # A phi's value is cast in the block that it comes from.
    source = instruction.operands[index + 1].value if isinstance(instruction, Phi) else None
    user = source.terminator if isinstance(source, Block) else instruction
    operand.value = conversion = build(f"bitcast {actual} %value to {wanted}", value=value)
    conversion.name = function.body.fresh_name("cast")
    if location := user.metadata.get("dbg"):
        conversion.metadata["dbg"] = location
    function.body._adopt(conversion, user.block)
    user.block.instructions.insert(user.block.instructions.index(user), conversion)
