"""Metadata. Nodes stay text, in runs of lines, until one is asked for."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, MutableMapping, Sequence
from functools import cached_property, lru_cache, partial
from itertools import islice
from types import MappingProxyType
from typing import NamedTuple

from keepmark.ir.core.views import ShownAsDict
from keepmark.ir.errors import IRError, Origin, ParseError
from keepmark.ir.syntax.cursor import Cursor
from keepmark.ir.syntax.document import Document, Entity, Kind, Lines, Statement
from keepmark.ir.syntax.lexer import quote_metadata_name, unquote
from keepmark.ir.syntax.references import NODE, Rewrite, globals_in, nodes_in

_LINE_START = re.compile(r"\n!([0-9]++) = ")
_MAYBE_NODE = re.compile(r"!\s*([0-9]{1,20})")
_FIELD = re.compile(r"(\w+):\s*(.*)", re.DOTALL)


class Node(NamedTuple):
    """A node taken apart. Its operands are text: `!7`, `!"name"`, `i32 4`, `null`, `line: 3`."""

    kind: str
    """Such as `DISubprogram`; empty for a tuple."""
    operands: tuple[str, ...]
    is_distinct: bool = False

    @staticmethod
    @lru_cache(maxsize=1024)
    def parse(text: str) -> "Node":
        cursor = Cursor(text)
        is_distinct = cursor.accept("distinct")
        kind = "" if cursor.accept("!") else cursor.expect_kind("metadata", "a metadata node")[1:]
        if cursor.token != (opener := "(" if kind else "{"):
            raise cursor.expected(f"'{opener}'")
        operands = tuple(cursor.take_items())
        cursor.expect_end()
        return Node(kind, operands, is_distinct)

    @property
    def fields(self) -> Mapping[str, str]:
        """The named operands of debug information."""
        return MappingProxyType({each[1]: each[2] for each in map(_FIELD.fullmatch, self.operands) if each})

    def __str__(self) -> str:
        inside = ", ".join(self.operands)
        return "distinct " * self.is_distinct + (f"!{self.kind}({inside})" if self.kind else f"!{{{inside}}}")


def _parse_given(text: str) -> Node:
    try:
        return Node.parse(text)
    except ParseError as error:
        raise IRError(f"bad metadata node {text[:80]!r}: {error.message}") from None


def node_number(operand: str) -> int | None:
    """7 for `!7`; None for any other operand."""
    digits = operand[1:].strip()
    return int(digits) if operand[:1] == "!" and digits.isdecimal() and len(digits) <= 20 else None


def string_of(operand: str) -> str | None:
    """The text of `!"text"`; None for any other operand."""
    return unquote(operand) if operand[:1] == "!" and operand[1:].lstrip()[:1] == '"' else None


def null_operands(text: str, names: Collection[str]) -> str:
    """The node `text` with null for each operand that mentions one of these globals."""
    node = Node.parse(text)
    operands = []
    for operand in node.operands:
        if any(name in names for name in globals_in(operand)):
            field, colon, _ = operand.partition(":")
            operand = f"{field}: null" if node.kind and colon else "null"
        operands.append(operand)
    return str(node._replace(operands=tuple(operands)))


def _nodes_in(entity: Entity) -> tuple[list[int], list[str]]:
    """Their numbers, and their texts."""
    if isinstance(entity, Statement):
        return [int(entity.name)], [entity.value]
    lines = "\n" + entity.text()
    pieces = _LINE_START.split(lines.replace("\r\n", "\n") if "\r" in lines else lines)
    return list(map(int, pieces[1::2])), pieces[2::2]


def _without_lines(numbers: set[int], lines: str) -> str:
    kept = [line for line in lines.split("\n") if int(line[1 : line.index(" ")]) not in numbers]
    return "\n".join(kept).removesuffix("\r")


class Metadata(MutableMapping[int, str]):
    """The text of each numbered node, such as `!{i32 1, !"wchar_size", i32 4}`."""

    def __init__(self, document: Document, origin: Origin, suit_dialect: Rewrite) -> None:
        self._document, self._origin, self._suit_dialect = document, origin, suit_dialect
        self._released: set[int] = set()
        self._next = 0

    @cached_property
    def _texts(self) -> dict[int, str]:
        """Every node, for reading many quickly. Only this class may change it."""
        texts: dict[int, str] = {}
        for entity in self._document:
            if entity.kind is Kind.METADATA:
                numbers, values = _nodes_in(entity)
                before = len(texts)
                texts.update(zip(numbers, values, strict=True))
                if len(texts) < before + len(numbers):
                    raise self._redefinition(entity, numbers, set(islice(texts, before)))
        self._next = max(self._next, max(texts, default=-1) + 1)
        return texts

    @cached_property
    def _homes(self) -> dict[int, Entity]:
        entities = (entity for entity in self._document if entity.kind is Kind.METADATA)
        return {number: entity for entity in entities for number in _nodes_in(entity)[0]}

    def _redefinition(self, entity: Entity, numbers: list[int], earlier: set[int]) -> ParseError:
        number = next(n for n in numbers if n in earlier or numbers.count(n) > 1)
        position = entity.position[0] + max(entity.text().rfind(f"!{number} ="), 0)
        return self._origin.error(position, f"expected a new number: !{number} is already defined")

    def _forget_index(self) -> None:
        """The text was rewritten behind this table's back."""
        vars(self).pop("_texts", None)
        vars(self).pop("_homes", None)

    def text_of(self, operand: str) -> str:
        """The node that `!7` stands for. Any other operand stands for itself."""
        number = node_number(operand)
        if number is None:
            return operand
        if number not in self._texts:
            raise self._undefined(number)
        return self._texts[number]

    def _undefined(self, number: int) -> IRError:
        uses = (use for use in NODE.finditer(self._origin.source) if use[1] and int(use[1]) == number)
        message = f"expected a definition of !{number}"
        return self._origin.error(use.start(), message) if (use := next(uses, None)) else IRError(message)

    def node(self, operand: str) -> Node:
        """The node `!7`, or one written in place, taken apart."""
        text = self.text_of(operand)
        try:
            return Node.parse(text)
        except ParseError as error:
            if (offset := self._origin.source.find(text)) < 0:
                raise
            raise self._origin.error(offset + error.column - 1, error.message) from None

    def add(self, node: str | Node) -> str:
        """Define a node, and return how to refer to it: `!7`."""
        _ = self._texts
        number = self._next
        self[number] = str(node)
        return f"!{number}"

    def _replace_if_unshared(self, reference: str, text: str) -> bool:
        """Change a node where it stands, if only one thing refers to it."""
        number = node_number(reference)
        mention = re.compile(rf"!\s*0*{number}(?![0-9])")
        if number is None or sum(len(mention.findall(entity.text())) for entity in self._document) > 2:
            return False
        self._release(self[number])
        self[number] = text
        return True

    def _release(self, text: str) -> None:
        """Note that `text` is gone from the module, so that the nodes it names may be unused now."""
        self._released |= nodes_in(text)

    def _sweep(self) -> None:
        """Remove the nodes that only released text led to."""
        if not self._released:
            return
        doomed = self._reach(self._released, set(self._texts))
        self._released = set()
        held: set[int] = set()
        for entity in self._document:
            if entity.kind is not Kind.METADATA:
                held |= nodes_in(entity.text())
        others = "\n".join([text for number, text in self._texts.items() if number not in doomed])
        held.update(map(int, _MAYBE_NODE.findall(others)))
        self._remove(doomed - self._reach(held, doomed))

    def _reach(self, roots: set[int], within: set[int]) -> set[int]:
        reached = frontier = roots & within
        while frontier:
            text = "\n".join([self._texts[number] for number in frontier])
            frontier = (within & nodes_in(text)) - reached
            reached |= frontier
        return reached

    def _remove(self, numbers: set[int]) -> None:
        texts, homes = self._texts, self._homes
        for entity in {homes.pop(number) for number in numbers}:
            if numbers.issuperset(_nodes_in(entity)[0]):
                self._document.remove(entity)
            else:
                entity.rewrite(partial(_without_lines, numbers))
        for number in numbers:
            del texts[number]

    def __getitem__(self, number: int) -> str:
        return self._texts[number]

    def __setitem__(self, number: int, text: str) -> None:
        texts, homes = self._texts, self._homes
        text = self._suit_dialect(str(_parse_given(text)))
        home = homes.get(number)
        if isinstance(home, Lines):
            text = text.replace("\n", "\\0A").replace("\r", "\\0D")
            line = re.compile(rf"(?m)^(!0*{number} = )[^\r\n]*")
            home.rewrite(partial(line.sub, lambda match: match[1] + text, count=1))
        elif isinstance(home, Statement):
            home.value = text
        else:
            homes[number] = Statement(Kind.METADATA, str(number), f"!{number} = ", text)
            self._document.insert(homes[number])
            self._next = max(self._next, number + 1)
        texts[number] = text

    def __delitem__(self, number: int) -> None:
        self._remove({number})

    def __iter__(self) -> Iterator[int]:
        self._sweep()
        return iter(list(self._texts))

    def __len__(self) -> int:
        self._sweep()
        return len(self._texts)


class NamedMetadata(ShownAsDict[Sequence[str]], MutableMapping[str, Sequence[str]]):
    """The operands of each `!name = !{...}`. A node assigned as text, `!{i32 1}`, is given a number."""

    def __init__(self, document: Document, nodes: Metadata) -> None:
        self._document, self._nodes = document, nodes
        self._statements = document.named(Kind.NAMED_METADATA)

    def __getitem__(self, name: str) -> tuple[str, ...]:
        return tuple(
            operand for each in self._statements[name] for operand in Node.parse(each.value).operands
        )

    def __setitem__(self, name: str, operands: Iterable[str]) -> None:
        head = f"!{quote_metadata_name(name)} = "
        value = str(Node("", tuple(map(self._reference, operands))))
        if name not in self._statements:
            self._document.insert(Statement(Kind.NAMED_METADATA, name, head, value))
            return
        first, *repeats = self._statements[name]
        self._drop(repeats)
        self._nodes._release(first.value)
        first.value = value

    def _reference(self, operand: str) -> str:
        if operand.startswith("!DIExpression"):
            return operand
        if node_number(operand) is None:
            return self._nodes.add(operand)
        self._nodes.text_of(operand)
        return operand

    def _drop(self, statements: list[Statement]) -> None:
        for statement in statements:
            self._nodes._release(statement.value)
            self._document.remove(statement)

    def __delitem__(self, name: str) -> None:
        self._drop(list(self._statements[name]))

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._statements))

    def __len__(self) -> int:
        return len(self._statements)
