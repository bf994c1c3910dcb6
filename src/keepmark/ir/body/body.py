"""A function's body: reading it, editing it and writing it back."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Protocol

from keepmark.ir.body.funclets import FUNCLET_PADS, add_funclet_bundles
from keepmark.ir.body.parser import BodyReader, build
from keepmark.ir.body.values import (
    Block,
    Call,
    Constant,
    Instruction,
    Local,
    Operand,
    Parameter,
    Value,
    as_value,
)
from keepmark.ir.body.words import PADS
from keepmark.ir.errors import IRError, Origin, ParseError
from keepmark.ir.readonly import FixedList, read_only
from keepmark.ir.syntax.lexer import is_numbered, unquote_name, unused_name


class Header(Protocol):
    """What a body needs of its function."""

    def _location(self, at_entry: bool) -> str | None: ...
    def _rename_parameter(self, index: int, ref: str) -> None: ...
    def _suit_dialect(self, added: list[Instruction]) -> None: ...


class Body:
    """`blocks[0]` is the entry. What was not edited keeps its text."""

    parameters: list[Parameter] = read_only("_parameters")

    def __init__(
        self, text: str, parameters: Sequence[str | None] = (), origin: Origin | None = None
    ) -> None:
        """Read what stands between a function's braces. An unnamed parameter is None, or its number."""
        reader = BodyReader(text, origin or Origin("<body>", text))
        self._header: Header | None = None
        self._parameters = FixedList(reader.parameters(parameters))
        self._parameter_refs = [each.ref for each in self._parameters]
        self._opening = reader.rest_of_line(0)
        reader.kept = len(self._opening)
        self.blocks = reader.blocks()
        for block in self.blocks:
            block._body = self
        self._origin = reader.origin
        self._newline = "\r\n" if "\r\n" in reader.text else "\n"
        self._unnamed = reader.unnamed
        self._closing = reader.text[reader.kept :]
        self._locals = reader.locals
        self._suffixes: dict[str, int] = {}
        self._added: list[Instruction] = []  # These have not yet been checked against the module's LLVM.
        self._may_have_funclets = "within" in text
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

    def _suit_dialect(self) -> None:
        if self._added and self._header:
            self._header._suit_dialect(self._added)
            self._added = []

    def _naming_text(self) -> str:
        """All the text that can name a global. It is many times as quick to get as the whole."""
        self._suit_dialect()
        instructions = list(self.instructions())
        values = [operand.value for each in instructions for operand in each._operands]
        texts: list[str] = [value for value in values if isinstance(value, str) and "@" in value]
        for each in instructions:
            if each._metadata is not None:
                texts += each._metadata.values()
            else:
                texts += [node for _, node, _ in each._attachments if "@" in node]
        return "\n".join([*texts, self._closing])

    def _rewrite_constants(self, change: Callable[[str], str]) -> None:
        for instruction in self.instructions():
            for operand in instruction.operands:
                if isinstance(operand.value, Constant):
                    operand.value = Constant(change(operand.value))
            instruction._attachments = tuple(
                (kind, change(node), change(text)) for kind, node, text in instruction._attachments
            )
            if metadata := instruction._metadata:
                metadata.update({kind: change(node) for kind, node in metadata.items()})
        self._closing = change(self._closing)

    def replace_uses(self, replacements: Mapping[Value, Value | float]) -> None:
        """Make each use of a key use its value instead, in one sweep."""
        for value in (*replacements, *replacements.values()):
            if not isinstance(value, Local | str | int | float):
                raise TypeError(f"expected a Local or a Constant, not {value!r}")
        for instruction in self.instructions():
            for operand in instruction.operands:
                if operand.value in replacements:
                    operand.value = as_value(replacements[operand.value], operand._type)

    def splice(self, edits: Mapping[Instruction, Sequence[Instruction]]) -> None:
        """Put each list where its key stands: `[]` removes the key, and `[new, key]` inserts before it."""
        blocks = {key._home: None for key in edits}
        present = {each for block in blocks if block and block._body is self for each in block.instructions}
        if not present.issuperset(edits):  # it may have been moved by editing `instructions`
            self._adopt_strays()
            blocks = {key._home: None for key in edits}
            present = set(self.instructions())
        for key in edits:
            if key not in present:
                raise IRError(f"`{key}` is not in the function")
        for block in filter(None, blocks):
            result: list[Instruction] = []
            comments = ""
            for old in block.instructions:
                if old not in edits and not comments:
                    result.append(old)
                    continue
                indent = _indent_of(old)
                comments += old._lead.removesuffix(indent)
                old._lead = indent
                for new in edits.get(old, (old,)):
                    if new is not old:
                        self._adopt(new, block, indent or " ", old)
                    new._lead, comments = comments + new._lead, ""
                    result.append(new)
            block.instructions = result

    def _adopt(
        self, new: Instruction, block: Block, indent: str = "  ", near: Instruction | None = None
    ) -> None:
        """Prepare an instruction for its place in `block`."""
        # LLVM drops a module's debug information over one call that could be inlined and has no location.
        if new._home is None and isinstance(new, Call) and "dbg" not in new.metadata:
            location = (near and near.metadata.get("dbg")) or self._location(block)
            if location:
                new.metadata["dbg"] = location
        if new._home is None:
            self._added.append(new)
            self._may_have_funclets |= new._opcode in FUNCLET_PADS
        new.block = new._home = block
        new._lead = indent
        new._trail = new._trail if new._trail.endswith("\n") else self._newline

    def _location(self, block: Block) -> str | None:
        """For code in `block` that stands for no source. None in a function without debug information."""
        return self._header._location(block is self.blocks[0]) if self._header else None

    def _adopt_strays(self) -> None:
        """Take in what was put straight into a block's `instructions`."""
        for block in self.blocks:
            block._body = self
            for instruction in block.instructions:
                if instruction._home is not block:
                    self._adopt(instruction, block, instruction._lead or "  ")
                elif instruction.block is not block:
                    raise IRError(f"assigning `block` does not move `{instruction}`: use `splice`")

    def remove(self, instructions: Iterable[Instruction]) -> None:
        self.splice(dict.fromkeys(instructions, ()))

    def add_block(self, hint: str, instructions: Iterable[Instruction], after: Block | None = None) -> Block:
        """A new block, named after `hint`, at the end or `after` another."""
        block = Block("%")
        block.name = self.fresh_name(hint)
        block._lead, block._body = self._newline, self
        for instruction in instructions:
            self._adopt(instruction, block)
            block.instructions.append(instruction)
        self.blocks.insert(self.blocks.index(after) + 1 if after else len(self.blocks), block)
        return block

    def _split_block(self, first: Instruction, hint: str) -> Block:
        """Move `first` and all after it to a new block. The old one is left without a terminator."""
        block = first.block
        index = block.instructions.index(first)
        moved = block.instructions[index:]
        # LLVM wants the list of the variables that a `__try` shares with its handlers in the entry block.
        calls = (each for each in moved if isinstance(each, Call)) if block is self.blocks[0] else ()
        staying = [each for each in calls if each.callee_name == "llvm.localescape"]
        if any(operand.value in moved for each in staying for operand in each.operands):
            raise IRError(f"{block.ref} cannot be split before the variables that a `__try` uses")
        rest = self.add_block(hint, (), after=block)
        rest.instructions = [each for each in moved if each not in staying]
        block.instructions = [*block.instructions[:index], *staying]
        for instruction in rest.instructions:
            instruction.block = instruction._home = rest
        for successor in set(rest.successors):
            for phi in successor.phis:
                for operand in phi.operands[1::2]:
                    if operand.value is block:
                        operand.value = rest
        return rest

    def split_edge(self, source: Block, target: Block) -> Block:
        """Lead every edge from `source` to `target` through a new block, and return it."""
        edges = [operand for operand in source.terminator.targets if operand.value is target]
        phis = target.phis
        if not edges:
            raise IRError(f"there is no edge from {source.ref} to {target.ref}")
        # Up to LLVM 14, an `asm goto` is also given the address of each block that it may jump to.
        by_address = source.terminator.opcode == "indirectbr" or (
            source.terminator.opcode == "callbr"
            and target is not source.successors[0]
            and any(each.value.ref.startswith("blockaddress") for each in source.terminator.operands)
        )
        if target.instructions[len(phis)].opcode in PADS or by_address:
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
        self._adopt_strays()
        self._suit_dialect()
        if self._may_have_funclets:
            add_funclet_bundles(self.blocks)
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
                for operand in instruction._operands:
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
        defined: list[Local] = [*self._parameters]
        for block in self.blocks:
            defined.append(block)
            defined += [instruction for instruction in block.instructions if instruction.ref]
        unnamed = [value for value in defined if value.ref == "%" or value.ref[1:].isdigit()]
        if unnamed != self._unnamed or any(value.ref == "%" for value in unnamed):
            for number, value in enumerate(unnamed):
                value.ref = f"%{number}"
            self._unnamed = unnamed
        if len({value.ref for value in defined}) < len(defined):
            [(ref, _)] = Counter(value.ref for value in defined).most_common(1)
            raise IRError(f"two values are named {ref}")
        for index, parameter in enumerate(self._parameters):
            if parameter.ref != self._parameter_refs[index] and self._header:
                self._header._rename_parameter(index, parameter.ref)
                self._parameter_refs[index] = parameter.ref
        return set(defined)


def _indent_of(instruction: Instruction) -> str:
    return instruction._lead[len(instruction._lead.rstrip(" \t")) :]
