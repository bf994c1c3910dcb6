"""The type of any value, where the text does not spell it out."""

import re
from collections.abc import Iterable

from keepmark.ir.body import Block, Constant, Instruction, Local, Operand, Parameter
from keepmark.ir.body.words import CASTS
from keepmark.ir.core.base import BaseModule
from keepmark.ir.core.values import Global
from keepmark.ir.errors import IRError
from keepmark.ir.syntax.cursor import Cursor, items_of, printed_type, tidy
from keepmark.ir.syntax.dialect import address_space_of
from keepmark.ir.syntax.document import Kind
from keepmark.ir.syntax.keywords import is_pointer_type
from keepmark.ir.syntax.lexer import MAX_NESTING, unquote_name

_SEQUENCE = re.compile(r"[\[<]((?:vscale x )?\w+) x (.*)[\]>]", re.DOTALL)
_INDEX = re.compile(r"(?:.*i32 )?([0-9]{1,10})[>)]?|zeroinitializer", re.DOTALL)
_LITERALS = {"true": "i1", "false": "i1", "none": "token"}


class Types:
    def __init__(self, module: BaseModule) -> None:
        self._module = module

    def of(self, value: object) -> str:
        if found := self.find(value):
            return found
        raise IRError(f"{value!r} has no type of its own: give it one, as in Operand('i32', 7)")

    def find(self, value: object) -> str | None:
        """None for what takes its type from where it is used."""
        if isinstance(value, Instruction):
            return self._result(value) if value.ref else "void"
        if isinstance(value, Operand):  # a callee's own `type` is what the call returns
            is_named = isinstance(value.value, Local) or value.value.global_name
            return self.find(value.value) if is_named and value.type != "metadata" else value.type
        if isinstance(value, Global):
            return value.pointer_type
        if isinstance(value, Constant):
            return self._constant(value)
        if isinstance(value, Parameter):
            return value._type
        return "label" if isinstance(value, Block) else None

    def resolved(self, type_: str) -> str:
        """What a named type stands for."""
        named = self._module._document.named(Kind.TYPE)
        for _ in range(MAX_NESTING):
            if type_[:1] != "%" or is_pointer_type(type_) or type_[-1] == ")":
                return type_
            if not (found := named.get(unquote_name(type_[1:]))):
                raise IRError(f"{self._module.name} has no type named {type_}")
            type_ = printed_type(found[0].value)
        raise IRError(f"{self._module.name}: types nest deeper than the limit of {MAX_NESTING}")

    def are_same(self, one: str, other: str) -> bool:
        """Where `ptr` is known, LLVM reads `i8*` as that. Only a structure's name makes a type of its own."""
        if one == other:
            return True
        pair = [self.resolved(printed_type(each)) for each in (one, other)]
        if all(map(is_pointer_type, pair)) and any(each.startswith("ptr") for each in pair):
            return address_space_of(pair[0]) == address_space_of(pair[1])
        if pair[0].startswith(("{", "<{", "opaque")):
            return printed_type(one) == printed_type(other)
        return pair[0] == pair[1]

    def _constant(self, constant: Constant) -> str | None:
        if name := constant.global_name:
            return self._module._resolve(name).pointer_type
        cursor = Cursor(constant)
        if cursor.take() not in CASTS or not cursor.accept("("):
            return _LITERALS.get(constant)
        cursor.take_type()
        cursor.take_constant()
        cursor.expect("to")
        return printed_type(cursor.take_type())

    def _result(self, instruction: Instruction) -> str:
        opcode, operands = instruction.opcode, instruction.operands
        if opcode in ("icmp", "fcmp"):
            return self._shaped_like(operands, "i1")
        if instruction.type:
            return instruction.type
        if opcode == "cmpxchg":
            return f"{{ {operands[1].type}, i1 }}"
        if opcode == "extractelement":
            return self._member(operands[0].type, "0")
        if opcode == "shufflevector":
            return self._shaped_like(operands[2:], self._member(operands[0].type, "0"))
        if opcode == "extractvalue":
            type_ = operands[0].type
            for index in tidy(str(instruction._parts[-1])).split(",")[1:]:
                type_ = self._member(type_, index.strip())
            return type_
        return self._address(instruction)

    @staticmethod
    def first_in(instruction: Instruction) -> str:
        """The type that an `alloca` allocates, or that a `getelementptr` indexes."""
        cursor = Cursor(str(instruction._parts[0]))
        while not cursor.at_type():
            cursor.take()
        return printed_type(cursor.take_type())

    def pointee(self, pointer: object) -> str | None:
        """The type of what a pointer points to, where the pointer's own definition shows it."""
        value = pointer.value if isinstance(pointer, Operand) else pointer
        if isinstance(value, Constant) and value.global_name:
            value = self._module._resolve(value.global_name)
        if isinstance(value, Global):
            return value.value_type
        if not isinstance(value, Instruction) or value.opcode not in ("alloca", "getelementptr"):
            return None
        type_ = self.first_in(value)
        for operand in value.operands[2:]:
            type_ = self._member(type_, operand.value.ref)
        return type_

    def _address(self, instruction: Instruction) -> str:
        """The result of an `alloca` or a `getelementptr`."""
        pointee, dialect = self.first_in(instruction), self._module._dialect
        if instruction.opcode == "alloca":
            space = re.search(r", ?addrspace ?\([^)]*\)", tidy(str(instruction._parts[-1])))
            return dialect.pointer_to(pointee, self._module._address_space(space[0] if space else ""))
        pointer = self.resolved(instruction.operands[0].type)
        pointer = pointer if is_pointer_type(pointer) else self._member(pointer, "0")
        if pointer.endswith("*"):
            pointee = self.pointee(instruction) or pointee
            number = address_space_of(pointer)
            pointer = f"{pointee} addrspace({number})*" if number else f"{pointee}*"
        return self._shaped_like(instruction.operands, pointer)

    def _shaped_like(self, operands: Iterable[Operand], element: str) -> str:
        """A vector of `element`, as long as the first operand that is a vector; or else just `element`."""
        for operand in operands:
            if vector := _SEQUENCE.fullmatch(self.resolved(operand.type)):
                return f"<{vector[1]} x {element}>"
        return element

    def _member(self, aggregate: str, index: str) -> str:
        type_ = self.resolved(aggregate)
        if sequence := _SEQUENCE.fullmatch(type_):
            return sequence[2]
        fields = items_of(type_) if type_.startswith(("{", "<{")) else []
        number = _INDEX.fullmatch(index)
        if not number or int(number[1] or 0) >= len(fields):
            raise IRError(f"{self._module.name}: the type {aggregate} has no member {index}")
        return fields[int(number[1] or 0)]
