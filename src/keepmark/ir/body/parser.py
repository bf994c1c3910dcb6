"""Text to blocks: labels, results, numbering, and the comments in between."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from sys import intern

from keepmark.ir.body import words
from keepmark.ir.body.grammar import InstructionReader
from keepmark.ir.body.values import Block, Instruction, Local, Parameter, Value, as_value
from keepmark.ir.errors import Origin
from keepmark.ir.syntax.lexer import COMMENT, is_numbered, quote_name, unquote_name

_REST_OF_LINE = re.compile(rf"(?>(?:[ \t]++|{COMMENT})*)(?:\r\n?|\n)?")


@lru_cache(maxsize=4096)
def _usual_ref(spelling: str) -> str:
    """`x`, `"x"` and `"\\78"` are one name."""
    if spelling[:1] == '"':
        return "%" + quote_name(unquote_name(spelling)) if spelling[1:] not in ("", '"') else "%"
    return "%" + ((spelling.lstrip("0") or "0") if is_numbered(spelling) else quote_name(spelling))


class BodyReader(InstructionReader):
    def __init__(self, text: str, origin: Origin) -> None:
        super().__init__(text, origin)
        self.locals: dict[str, Local] = {}
        self.unnamed: list[Local] = []
        self.next_number = 0
        self.kept = 0  # the text before this offset belongs to something already

    def parameters(self, names: Sequence[str | None]) -> list[Parameter]:
        parameters = [Parameter("%" + quote_name(name) if name else "%") for name in names]
        for parameter in parameters:
            self.define(parameter, 0)
        return parameters

    def blocks(self) -> list[Block]:
        blocks = [self.block()]
        while self.tokens[self.at] and self.tokens[self.at] not in words.DIRECTIVES:
            blocks.append(self.block())
        self.resolve(self.locals)
        return blocks

    def block(self) -> Block:
        at = self.at
        label = self.tokens[at]
        block = Block("%")
        if label.endswith(":"):
            self.at += 1
            block.ref, block._head = _usual_ref(label[:-1]), label
            block._lead, block._trail = self.surroundings(at)
        self.define(block, at)
        block._written_ref = block.ref
        while True:
            instruction = self.statement()
            instruction.block = instruction._home = block
            block.instructions.append(instruction)
            if instruction._opcode in words.TERMINATORS:
                return block

    def statement(self) -> Instruction:
        at = self.at
        result = self.tokens[at]
        is_assigned = result[:1] == "%"
        if is_assigned:
            self.at += 1
            self.take("=")
        head = self.text[self.starts[at] : self.starts[self.at]]
        instruction = self.instruction()
        instruction._position, instruction._head = self.starts[at], head
        instruction._lead, instruction._trail = self.surroundings(at)
        if instruction._type != "void" and instruction._opcode not in words.WITHOUT_RESULT:
            instruction.ref = _usual_ref(result[1:]) if is_assigned else "%"
            self.define(instruction, at)
        elif is_assigned:
            raise self.error(f"expected no name: this '{instruction._opcode}' has no result", at)
        else:
            instruction.ref = ""
        instruction._written_ref = instruction.ref
        return instruction

    def surroundings(self, first: int) -> tuple[str, str]:
        """The text before token `first` that nothing owns, and the rest of the line after the last token."""
        lead, end = self.text[self.kept : self.starts[first]], self.ends[self.at - 1]
        trail = "\n" if self.text[end : end + 1] == "\n" else self.rest_of_line(end)
        self.kept = end + len(trail)
        return intern(lead), trail

    def rest_of_line(self, offset: int) -> str:
        match = _REST_OF_LINE.match(self.text, offset)
        return match[0] if match else ""

    def define(self, value: Local, at: int) -> None:
        if value.ref == "%":
            value.ref = f"%{self.next_number}"
        if value.ref[1:].isdigit():
            if len(value.ref) > 11 or int(value.ref[1:]) < self.next_number:
                raise self.error(f"expected the number %{self.next_number}, found {value.ref[:40]}", at)
            self.next_number = int(value.ref[1:]) + 1
            self.unnamed.append(value)
        elif value.ref in self.locals:
            raise self.error(f"expected a new name: {value.ref} is already defined", at)
        self.locals[value.ref] = value

    def resolve(self, values: Mapping[str, Value | float]) -> None:
        for operand, at in self.unresolved:
            written = self.tokens[at]
            value = values.get(written)
            if value is None:
                value = values.get(_usual_ref(written[1:]))
                if value is None:
                    raise self.error(f"expected a value of this function: {written} is not defined", at)
                operand._spelling = (as_value(value, operand._type).ref, written)
            if (operand._type == "label") != isinstance(value, Block):
                what = "a block" if operand._type == "label" else "a value that is not a block"
                raise self.error(f"expected {what}, found {written}", at)
            operand.value = value if isinstance(value, Local) else as_value(value, operand._type)


def build(text: str, /, **values: Value | float) -> Instruction:
    """A new instruction, for `Body.splice`. In `text`, `%x` stands for the value passed as `x`.

    `build("add i32 %x, 1", x=value)` has an unnamed result, and `build("%sum = add ...")` a named one.
    """
    reader = BodyReader(text, Origin("<instruction>", text))
    instruction = reader.statement()
    if reader.tokens[reader.at]:
        raise reader.expected("the end of the instruction")
    reader.resolve({f"%{name}": value for name, value in values.items()})
    if instruction.ref and instruction.name is None:
        instruction.ref, instruction._written_ref, instruction._head = "%", "%", "% = "
    instruction._lead = instruction._trail = ""
    instruction._position, instruction._home = -1, None
    return instruction
