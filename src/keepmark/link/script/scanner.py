"""A cursor in a script. What a token is depends on where it stands, so the parser names the pattern."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from keepmark.errors import KeepmarkError

MAX_NESTING = 100

# GNU ld warns of a character that starts no token, and reads on (ldlex.l, `lex_warn_invalid`).
CONTROLS = dict.fromkeys([*range(10), *range(11, 32), 127], " ")
BLANK = re.compile(r"(?:[ \n'`@]+|[^\0-\x7f]+|/\*.*?\*/|#[^\n]*)*", re.DOTALL)
WORD = re.compile(r'"[^"]*"|[^\s(){};,"]+')


class Scanner:
    def __init__(self, path: str, text: str, depth: int = 0) -> None:
        self.path = path
        self.text = text.translate(CONTROLS)
        self.depth = depth
        self.position = 0
        self._counted = (0, 1)
        self._advance(0)

    @property
    def at_end(self) -> bool:
        return self.position == len(self.text)

    @property
    def line(self) -> int:
        position, line = self._counted
        self._counted = (self.position, line + self.text.count("\n", position, self.position))
        return self._counted[1]

    def peek(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        return pattern.match(self.text, self.position)

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := self.peek(pattern):
            self._advance(found.end())
        return found

    def accept(self, literal: str) -> bool:
        if found := self.text.startswith(literal, self.position):
            self._advance(self.position + len(literal))
        return found

    def expect(self, literal: str) -> None:
        if not self.accept(literal):
            raise self.expected(f"`{literal}`")

    def word(self, what: str = "a name", pattern: re.Pattern[str] = WORD) -> str:
        if found := self.take(pattern):
            return found[0].strip('"')
        raise self.expected(what)

    def words(self) -> list[str]:
        """The words up to a closing bracket, with or without commas between them."""
        found = []
        while not self.accept(")"):
            if not self.accept(","):
                found.append(self.word("a name or `)`"))
        return found

    def skip_brackets(self, opener: str, closer: str) -> None:
        """Pass over all up to the closer of a bracket that is already open."""
        depth = 1
        while depth:
            if self.at_end:
                raise self.expected(f"`{closer}`")
            character = self.text[self.position]
            depth += (character == opener) - (character == closer)
            self._advance(self.position + 1)

    @contextmanager
    def nested(self) -> Iterator[None]:
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise self.error(f"nested more than {MAX_NESTING} deep")
        yield
        self.depth -= 1

    def expected(self, what: str) -> KeepmarkError:
        rest = self.text[self.position : self.position + 40].split()
        return self.error(f"expected {what}, found {repr(rest[0]) if rest else 'the end of the file'}")

    def error(self, message: str) -> KeepmarkError:
        return KeepmarkError(f"{self.path}:{self.line}: cannot read the script: {message}")

    def _advance(self, position: int) -> None:
        blank = BLANK.match(self.text, position)
        self.position = blank.end() if blank else position
        if self.text.startswith("/*", self.position):
            raise self.error("a comment never ends")
