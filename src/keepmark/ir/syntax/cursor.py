"""Stepping through tokens, and over whole types, constants and brackets without building a tree."""

import re
from functools import lru_cache
from itertools import pairwise

from keepmark.ir.errors import Origin, ParseError
from keepmark.ir.syntax.keywords import GLOBAL_WRAPPERS, LITERALS
from keepmark.ir.syntax.lexer import CLOSERS, COMMENT, MAX_NESTING, STRING, TOKEN, TYPE_WORD

_TYPE_WORD = re.compile(f"{TYPE_WORD}|target")
# `=` stands inside brackets only after a string, so a missing closer shows at the next definition.
_INSIDE = rf'[^][(){{}}<>"=;/%s]++|{STRING}(?:\s*+=)?|{COMMENT}'
_TO_BRACKET = re.compile(f"(?>(?:{_INSIDE % ''})*)")
_TO_BRACKET_OR_COMMA = re.compile(f"(?>(?:{_INSIDE % ','})*)")
_STRING_OR_SPACE = re.compile(rf"({STRING})|(?:\s++|{COMMENT})+")
_LOOSE_SPACE = re.compile(rf"({STRING})| (?=[])>,*])|(?<=[(\[<]) ")
_TYPE_SPACE = re.compile(rf"({STRING})|(?<=[\[(<]) | (?=[\])>,*])|(?:(?<=\baddrspace)|(?<=\btarget)) (?=\()")


class Cursor:
    """`kind`, `token` and `start` describe the next token; `end` is where the last one ended."""

    __slots__ = ("_after", "end", "kind", "origin", "start", "text", "token")

    def __init__(self, text: str, origin: Origin | None = None, position: int = 0) -> None:
        self.text = text
        self.origin = origin or Origin("<text>", text)
        self.jump(position)

    def jump(self, position: int) -> None:
        match = TOKEN.match(self.text, position)
        assert match and match.lastgroup
        self.end = position
        self.kind: str = match.lastgroup
        self.token: str = match[self.kind]
        self._after: int = match.end()
        self.start: int = self._after - len(self.token)

    def take(self) -> str:
        token = self.token
        self.jump(self._after)
        return token

    def accept(self, token: str) -> bool:
        if self.token != token:
            return False
        self.jump(self._after)
        return True

    def expect(self, *tokens: str) -> str:
        if self.token not in tokens:
            raise self.expected(" or ".join(f"'{token}'" for token in tokens))
        return self.take()

    def expect_kind(self, kind: str, what: str) -> str:
        if self.kind != kind:
            raise self.expected(what)
        return self.take()

    def expect_end(self) -> None:
        self.expect_kind("end", "nothing more")

    def expected(self, what: str) -> ParseError:
        if self.kind == "end":
            return self.origin.error(self.start, f"expected {what}, found the end of the text")
        if self.token == '"':
            return self.origin.error(self.start, "expected '\"' to close this string")
        return self.origin.error(self.start, f"expected {what}, found {self.token[:40]!r}")

    def following(self) -> str:
        """The token after the next."""
        return Cursor(self.text, self.origin, self._after).token

    def on_new_line(self) -> bool:
        return self.text.find("\n", self.end, self.start) >= 0

    def skip_brackets(self, commas: list[int] | None = None) -> None:
        """Step over the bracket that is next and all it holds, noting where its own commas are."""
        text, position = self.text, self.start
        awaited: list[str] = []
        while True:
            mark = text[position : position + 1]
            if mark in CLOSERS:
                awaited.append(CLOSERS[mark])
                if len(awaited) > MAX_NESTING:
                    raise too_deep(self.origin, position)
            elif not awaited:
                raise self.expected("an opening bracket")
            elif mark == awaited[-1]:
                awaited.pop()
                if not awaited:
                    return self.jump(position + 1)
            elif mark == "," and commas is not None:
                commas.append(position)
            else:
                self.jump(position)
                raise self.expected(f"'{awaited[-1]}'")
            pattern = _TO_BRACKET_OR_COMMA if commas is not None and len(awaited) == 1 else _TO_BRACKET
            position = end_of(pattern, text, position + 1)

    def skip_parentheses(self) -> None:
        if self.token != "(":
            raise self.expected("'('")
        self.skip_brackets()

    def take_items(self) -> list[str]:
        """What stands between the commas of the bracket that is next."""
        edges = [self.start]
        self.skip_brackets(edges)
        edges.append(self.end - 1)
        items = [self.text[start + 1 : end] for start, end in pairwise(edges)]
        items = [tidy(item) if ";" in item or "/*" in item else item.strip() for item in items]
        return [] if items == [""] else items

    def at_type(self) -> bool:
        if self.kind == "word":
            return bool(_TYPE_WORD.fullmatch(self.token))
        return self.kind == "local" or self.token in ("[", "{", "<")

    def take_type(self) -> str:
        start = self.start
        if not self.at_type():
            raise self.expected("a type")
        if self.token in CLOSERS:
            self.skip_brackets()
        else:
            self.take()
        while self.token in ("*", "(", "addrspace"):
            if self.token == "(":
                self.skip_brackets()
            elif self.take() == "addrspace":
                self.skip_parentheses()
        return self.text[start : self.end]

    def take_constant(self) -> str:
        start = self.start
        if self.token in ("[", "{", "<"):
            self.skip_brackets()
        elif self.kind in ("number", "string", "global") or self.token in LITERALS:
            self.take()
        elif self.token in GLOBAL_WRAPPERS:
            self.take()
            self.expect_kind("global", "a function")
        elif self.accept("c"):
            self.expect_kind("string", "a string")
        else:
            self._skip_expression()
        return self.text[start : self.end]

    def _skip_expression(self) -> None:
        before = self.end
        while self.kind == "word" and not self.at_type():
            if self.take() == "inrange":
                self.skip_parentheses()
        if self.token != "(" or self.end == before:
            self.jump(before)
            raise self.expected("a constant")
        self.skip_brackets()

    def skip_metadata(self) -> None:
        """Step over `!7`, `!"text"`, `!{...}` or `!DIThing(...)`."""
        if self.accept("!"):
            if self.token == "{":
                self.skip_brackets()
            elif self.kind in ("string", "number"):
                self.take()
            else:
                raise self.expected("'{', a string or a number")
        elif not self.expect_kind("metadata", "metadata")[1].isdigit():
            self.skip_parentheses()


def end_of(pattern: re.Pattern[str], text: str, position: int) -> int:
    """Where a pattern that always matches ends."""
    match = pattern.match(text, position)
    assert match
    return match.end()


def too_deep(origin: Origin, position: int) -> ParseError:
    return origin.error(position, f"brackets nest deeper than the limit of {MAX_NESTING}")


def tidy(text: str) -> str:
    """`text` on one line, without comments or needless space."""
    spaced = _STRING_OR_SPACE.sub(lambda match: match[1] or " ", text).strip()
    return _LOOSE_SPACE.sub(lambda match: match[1] or "", spaced)


@lru_cache(maxsize=4096)
def printed_type(text: str) -> str:
    """A type as LLVM prints it, so that equal types have equal text."""
    spaced = " ".join([token[token.lastgroup or 0] for token in TOKEN.finditer(text)]).strip()
    return _TYPE_SPACE.sub(lambda match: match[1] or "", spaced).replace("{ }", "{}")


def split_typed(text: str) -> tuple[str, str]:
    """`i32 7` as its type and its value."""
    cursor = Cursor(text)
    return cursor.take_type(), text[cursor.start :]


def items_of(aggregate: str) -> list[str]:
    """The members of an array, structure or vector, be it a type or a constant."""
    cursor = Cursor(aggregate)
    if cursor.token == "<" and cursor.following() == "{":
        cursor.take()
    return cursor.take_items()
