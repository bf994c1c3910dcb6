"""Reading operands, and keeping the text between them."""

from collections.abc import Callable
from functools import lru_cache
from sys import intern

from keepmark.ir.body import words
from keepmark.ir.body.tokens import Tokens
from keepmark.ir.body.values import Constant, Operand, Parts
from keepmark.ir.errors import Origin

_UNRESOLVED = Constant("%")
_shared_constant = lru_cache(maxsize=4096)(Constant)


class OperandReader(Tokens):
    """Gathers the `parts` and `operands` of one instruction at a time."""

    def __init__(self, text: str, origin: Origin) -> None:
        super().__init__(text, origin)
        self.unresolved: list[tuple[Operand, int]] = []  # uses of locals, with their tokens
        self.parts: Parts = []
        self.operands: list[Operand] = []
        self.copied = 0  # the text before this offset is in `parts`

    def attachments(self) -> tuple[tuple[str, str, str], ...]:
        found = []
        while self.accept(","):
            begin, kind = self.ends[self.at - 2], self.tokens[self.at]
            if not kind.startswith("!"):
                raise self.expected("a metadata attachment")
            self.at += 1
            node = self.starts[self.at]
            self.skip_node()
            end = self.ends[self.at - 1]
            found.append((intern(kind[1:]), intern(self.text[node:end]), intern(self.text[begin:end])))
        return tuple(found)

    def cut(self, offset: int) -> None:
        self.parts.append(intern(self.text[self.copied : offset]))
        self.copied = offset

    def value(self, type: str, kind: type[Operand] = Operand) -> Operand:
        at = self.at
        token = self.tokens[at]
        if token[:1] == "%":
            operand = kind(type, _UNRESOLVED)
            self.unresolved.append((operand, at))
            self.at += 1
        else:
            if type == "label":
                raise self.expected("a block")
            if type == "metadata":
                self.skip_node()
            else:
                self.skip_constant()
            operand = kind(type, _shared_constant(self.text[self.starts[at] : self.ends[self.at - 1]]))
        self.parts += (intern(self.text[self.copied : self.starts[at]]), operand)
        self.copied = self.ends[self.at - 1]
        self.operands.append(operand)
        return operand

    def typed(self) -> Operand:
        type = self.type()
        return self.wrapped() if type == "metadata" else self.value(type)

    def wrapped(self, kind: type[Operand] = Operand) -> Operand:
        """A node, or values wrapped as metadata. The first operand is always of type `metadata`.

        It stands for the node, or else for the text that leads to the values, which are further operands.
        """
        token = self.tokens[self.at]
        if token != "!DIArgList" and (token.startswith("!") or token == "distinct"):
            return self.value("metadata", kind)
        self.cut(self.starts[self.at])
        is_list = self.accept("!DIArgList")
        type = "" if is_list else self.type()
        end = self.ends[self.at - 1]
        lead = kind("metadata", Constant(self.text[self.copied : end]))
        self.parts.append(lead)
        self.operands.append(lead)
        self.copied = end
        if is_list:
            self.listed("(", ")", lambda: self.value(self.type()))
        else:
            self.value(type)
        return lead

    def label(self) -> Operand:
        self.take("label")
        return self.value("label")

    def listed(self, opener: str, closer: str, item: Callable[[], object]) -> None:
        self.take(opener)
        if not self.accept(closer):
            item()
            while self.accept(","):
                item()
            self.take(closer)

    def several(self, count: int) -> str:
        """Flags, then `count` typed operands. Returns the first one's type."""
        self.skip_words(words.FLAGS)
        first = self.typed()
        for _ in range(count - 1):
            self.take(",")
            self.typed()
        return first.type

    def more(self) -> bool:
        """Take a comma that does not lead to an attachment."""
        if self.tokens[self.at] != "," or self.tokens[self.at + 1][:1] == "!":
            return False
        self.at += 1
        return True
