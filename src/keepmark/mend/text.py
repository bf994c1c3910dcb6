"""A file's text, and changes to it by offset."""

import re
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

COMMENT_OR_LITERAL = re.compile(
    r"""/\*.*?\*/ | //(?:[^\n\\]|\\.)* | R"(\w*)\(.*?\)\1"
      | "(?:[^"\\\n]|\\.)*" | (?<!\d)'(?:[^'\\\n]|\\.)+'""",
    re.VERBOSE | re.DOTALL,
)
DIRECTIVE = re.compile(r"(?m)^[ \t]*#(?:.*\\\r?\n)*.*")


class NotEditableError(Exception):
    """An edit cannot be made for sure. The message is a clause that says why."""


class Replacement(NamedTuple):
    path: str
    start: int
    end: int
    text: str


def _blank(text: str) -> str:
    return re.sub(r"[^\n]", " ", text)


class Text:
    """The masked forms have the same length as the text, so an offset means one place in all of them."""

    def __init__(self, path: str, text: str) -> None:
        self.path, self.text = path, text

    @cached_property
    def tokens(self) -> str:
        """Without comments, and with nothing between the quotes of a literal."""

        def masked(found: re.Match[str]) -> str:
            return _blank(found[0]) if found[0][0] == "/" else f'"{_blank(found[0][1:-1])}"'

        return COMMENT_OR_LITERAL.sub(masked, self.text).replace("\ufeff", " ")

    @cached_property
    def statements(self) -> str:
        """As `tokens`, with each preprocessor directive turned into an empty statement."""
        return DIRECTIVE.sub(lambda found: _blank(found[0][:-1]) + ";", self.tokens)

    @property
    def line_end(self) -> str:
        return "\r\n" if "\r\n" in self.text else "\n"

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(each.end() for each in re.finditer("\n", self.text)), len(self.text)]

    def line(self, number: int) -> tuple[int, int]:
        if not 0 < number < len(self._line_starts):
            raise NotEditableError(f"{self.path} has no line {number}")
        return self._line_starts[number - 1], self._line_starts[number]

    def line_of(self, offset: int) -> int:
        return self.text.count("\n", 0, offset) + 1

    def column_of(self, offset: int) -> int:
        return offset - self.start_of_line(offset) + 1

    def start_of_line(self, offset: int) -> int:
        return self.text.rfind("\n", 0, offset) + 1

    def replacing(self, start: int, end: int, text: str) -> Replacement:
        return Replacement(self.path, start, end, text)

    def inserting(self, offset: int, text: str) -> Replacement:
        return self.replacing(offset, offset, text)

    def changed(self, replacements: Iterable[Replacement]) -> str:
        """Insertions at one place keep their order. The same replacement twice is made once."""
        parts, position = [], 0
        for each in sorted(dict.fromkeys(replacements), key=lambda each: (each.start, each.end)):
            parts += [self.text[position : each.start], each.text]
            position = each.end
        return "".join([*parts, self.text[position:]])


def overlap(first: Replacement, second: Replacement) -> bool:
    return (
        first != second
        and first.path == second.path
        and first.start < second.end
        and second.start < first.end
    )


def past_brackets(tokens: str, start: int) -> int:
    """The offset after the bracket that closes the one at `start`."""
    depth = 0
    for found in re.compile(r"[(\[]|[)\]]").finditer(tokens, start):
        depth += 1 if found[0] in "([" else -1
        if not depth:
            return found.end()
    return len(tokens)
