"""A function's body: reading it, editing it and writing it back."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from keepmark.ir.body.parser import BodyReader, build
from keepmark.ir.body.values import Block, Call, Constant, Instruction, Local, Operand, Value
from keepmark.ir.body.words import PADS
from keepmark.ir.errors import IRError, Origin, ParseError
from keepmark.ir.syntax.lexer import is_numbered, unquote_name, unused_name


class Body:
    """`blocks[0]` is the entry. What was not edited keeps its text."""

    def __init__(
        self, text: str, parameters: Sequence[str | None] = (), origin: Origin | None = None
    ) -> None:
        """Read what stands between a function's braces. An unnamed parameter is None, or its number."""
        reader = BodyReader(text, origin or Origin("<body>", text))
        self.parameters = reader.parameters(parameters)
        self._first_number, unnamed_parameters = reader.next_number, len(reader.unnamed)
        self._opening = reader.rest_of_line(0)
        reader.kept = len(self._opening)
        self.blocks = reader.blocks()
        self._origin = reader.origin
        self._newline = "\r\n" if "\r\n" in reader.text else "\n"
        self._unnamed = reader.unnamed[unnamed_parameters:]
        self._closing = reader.text[reader.kept :]
        self._locals = reader.locals
        self._suffixes: dict[str, int] = {}
        # `uselistorder` directives hold only while every use stays as it is.
        self._ordered_uses = self._used_values() if reader.tokens[reader.at] else None

    def instructions(self) -> Iterator[Instruction]:
        for block in self.blocks:
            yield from block.instructions

    def calls(self) -> list[Call]:
        return [each for block in self.blocks for each in block.instructions if isinstance(each, Call)]

    def uses(self) -> dict[Value, list[tuple[Instruction, Operand]]]:
        """Every use of every value, as things are now."""
        uses: dict[Value, list[tuple[Instruction, Operand]]] = {}
        for instruction in self.instructions():
            for operand in instruction.operands:
                uses.setdefault(operand.value, []).append((instruction, operand))
        return uses

    def error(self, instruction: Instruction, message: str) -> ParseError:
        """An error at the place in the file that `instruction` was read from."""
        return self._origin.error(max(instruction._position, 0), message)

    @cached_property
    def _names(self) -> set[str]:
        return {unquote_name(ref[1:]) for ref in self._locals}

    def fresh_name(self, hint: str) -> str:
        """A name that was not in the text, and that this method has not given before."""
        name = unused_name(f'"{hint}"' if is_numbered(hint) else hint, self._names, self._suffixes)
        self._names.add(name)
        return name

    def _rewrite_constants(self, change: Callable[[str], str]) -> None:
        for instruction in self.instructions():
            for operand in instruction.operands:
                if isinstance(operand.value, Constant):
                    operand.value = Constant(change(operand.value))

    def replace_uses(self, replacements: Mapping[Value, Value]) -> None:
        """Make each use of a key use its value instead, in one sweep."""
        for instruction in self.instructions():
            for operand in instruction.operands:
                if operand.value in replacements:
                    operand.value = replacements[operand.value]

    def splice(self, edits: Mapping[Instruction, Sequence[Instruction]]) -> None:
        """Put each list where its key stands: `[]` removes the key, and `[new, key]` inserts before it."""
        for block in {instruction.block for instruction in edits}:
            result: list[Instruction] = []
            comments = ""
            for old in block.instructions:
                if old not in edits and not comments:
                    result.append(old)
                    continue
                indent = old._lead[len(old._lead.rstrip(" \t")) :]
                comments += old._lead.removesuffix(indent)
                old._lead = indent
                for new in edits.get(old, (old,)):
                    if new is not old:
                        new.block, new._lead = block, indent or " "
                        new._trail = new._trail if new._trail.endswith("\n") else self._newline
                    new._lead, comments = comments + new._lead, ""
                    result.append(new)
            block.instructions = result

    def remove(self, instructions: Iterable[Instruction]) -> None:
        self.splice(dict.fromkeys(instructions, ()))

    def add_block(self, hint: str, instructions: Iterable[Instruction], after: Block | None = None) -> Block:
        """A new block, named after `hint`, at the end or `after` another."""
        block = Block("%")
        block.name = self.fresh_name(hint)
        block._lead = self._newline
        for instruction in instructions:
            instruction.block, instruction._lead, instruction._trail = block, "  ", self._newline
            block.instructions.append(instruction)
        self.blocks.insert(self.blocks.index(after) + 1 if after else len(self.blocks), block)
        return block

    def split_edge(self, source: Block, target: Block) -> Block:
        """Lead every edge from `source` to `target` through a new block, and return it."""
        edges = [operand for operand in source.terminator.targets if operand.value is target]
        phis = target.phis
        if not edges:
            raise IRError(f"there is no edge from {source.ref} to {target.ref}")
        if target.instructions[len(phis)].opcode in PADS or source.terminator.opcode == "indirectbr":
            raise IRError(f"the edge from {source.ref} to {target.ref} cannot be split")
        middle = self.add_block("split", [build("br label %target", target=target)], after=source)
        for edge in edges:
            edge.value = middle
        for phi in phis:
            merged = {(value, middle): None for value, block in phi.incoming if block is source}
            phi.incoming = [*(pair for pair in phi.incoming if pair[1] is not source), *merged]
        return middle

    def _renamed_blocks(self) -> dict[str, str]:
        """Old and new `ref` of each block that `text` no longer writes as it was read."""
        return {
            block._written_ref: block.ref
            for block in self.blocks
            if block._written_ref not in (block.ref, "%")
        }

    def text(self) -> str:
        """What stands between the braces now."""
        defined = self._number()
        out = [self._opening]
        for block in self.blocks:
            if not block.instructions or not block.terminator.is_terminator:
                raise IRError(f"the block {block.ref} does not end with a terminator")
            if block.ref == block._written_ref or not (block._head or block.name):
                out += (block._lead, block._head, block._trail)
            else:
                out += (block._lead, block.ref[1:], ":", block._trail or self._newline)
            for instruction in block.instructions:
                for operand in instruction.operands:
                    if operand.value not in defined and isinstance(operand.value, Local):
                        raise IRError(f"`{instruction}` uses a value that is not in the function")
                out += (instruction._lead, str(instruction), instruction._trail)
        if self._ordered_uses is None or self._ordered_uses == self._used_values():
            out.append(self._closing)
        return "".join(out)

    def _used_values(self) -> list[Value]:
        return [operand.value for instruction in self.instructions() for operand in instruction.operands]

    def _number(self) -> set[Local]:
        """Give unnamed values their numbers, unless they are the same ones as before. Returns all locals."""
        defined: list[Local] = []
        for block in self.blocks:
            defined.append(block)
            defined += [instruction for instruction in block.instructions if instruction.ref]
        unnamed = [value for value in defined if value.ref == "%" or value.ref[1:].isdigit()]
        if unnamed != self._unnamed or any(value.ref == "%" for value in unnamed):
            for number, value in enumerate(unnamed, self._first_number):
                value.ref = f"%{number}"
            self._unnamed = unnamed
        defined += self.parameters
        if len({value.ref for value in defined}) < len(defined):
            [(ref, _)] = Counter(value.ref for value in defined).most_common(1)
            raise IRError(f"two values are named {ref}")
        return set(defined)
