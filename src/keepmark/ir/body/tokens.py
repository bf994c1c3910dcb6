"""A body's tokens, and what instructions share: types, values and attributes.

The top level's `Cursor` lexes as it goes, because it steps over most of a module. A body is read whole, and
that is several times as fast with all its tokens split beforehand. Most pieces of text repeat all through a
module, so those that are kept are interned: passes wait on memory above all.
"""

import re
from itertools import accumulate
from sys import intern

from keepmark.ir.body import words
from keepmark.ir.errors import Origin, ParseError
from keepmark.ir.syntax.cursor import printed_type, too_deep
from keepmark.ir.syntax.keywords import GLOBAL_WRAPPERS, LITERALS
from keepmark.ir.syntax.lexer import CLOSERS, INERT, MAX_NESTING, NUMBER, STRING, TYPE_WORD

_WORD = r"[-+a-zA-Z$._0-9\\]"
# Coarser than the lexer's tokens. Each starts with any character but a space, so that `split` can leap there.
_TOKEN = re.compile(
    rf"""([^ \t\r\n](?:
      (?<={_WORD}){_WORD}*+:?     # a word, number or label
    | (?<=[%@!#]){_WORD}++:?      # a name after its sigil
    | (?<=[%@!]){STRING}:?        # the same, in quotes
    | (?<=")[^"]*+":?             # a string
    |                             # punctuation
    ))""",
    re.VERBOSE,
)
_INERT = re.compile(INERT)
_CLOSING = frozenset(CLOSERS.values())
_TYPE_SUFFIXES = frozenset({"*", "(", "addrspace"})
_COMMON_TYPES = frozenset({"void", "ptr", "i1", "i8", "i16", "i32", "i64", "float", "double", "label"})
_TYPE_WORD = re.compile(TYPE_WORD)
_NUMBER = re.compile(NUMBER)
_LOOKAHEAD = 4


def _blank(match: re.Match[str]) -> str:
    """Spaces take the place of a comment, so that offsets hold."""
    return match[0] if match[0][0] == '"' else " " * len(match[0])


class Tokens:
    """`tokens[at]` is the next token. Empty tokens follow the last."""

    def __init__(self, text: str, origin: Origin) -> None:
        pieces = _TOKEN.split(_INERT.sub(_blank, text))
        offsets = list(accumulate(map(len, pieces)))
        self.text, self.origin = text, origin
        self.tokens: list[str] = pieces[1::2] + [""] * _LOOKAHEAD
        self.starts = offsets[::2] + [len(text)] * _LOOKAHEAD
        self.ends = offsets[1::2] + [len(text)] * _LOOKAHEAD
        self.at = 0

    def error(self, message: str, at: int) -> ParseError:
        return self.origin.error(self.starts[at], message)

    def expected(self, what: str) -> ParseError:
        token = self.tokens[self.at]
        found = repr(token[:40]) if token else "the end of the function"
        return self.error(f"expected {what}, found {found}", self.at)

    def take(self, token: str) -> None:
        if self.tokens[self.at] != token:
            raise self.expected(f"'{token}'")
        self.at += 1

    def accept(self, token: str) -> bool:
        if self.tokens[self.at] != token:
            return False
        self.at += 1
        return True

    def skip_brackets(self) -> None:
        """From an opening bracket to just after its match."""
        tokens, waiting = self.tokens, list[str]()
        if tokens[self.at] not in CLOSERS:
            raise self.expected("'('")
        while True:
            token = tokens[self.at]
            if token in CLOSERS:
                waiting.append(CLOSERS[token])
                if len(waiting) > MAX_NESTING:
                    raise too_deep(self.origin, self.starts[self.at])
            elif token in _CLOSING or not token:
                if token != waiting[-1]:
                    raise self.expected(f"'{waiting[-1]}'")
                waiting.pop()
            self.at += 1
            if not waiting:
                return

    def skip_words(self, known: frozenset[str]) -> None:
        while (word := self.tokens[self.at]) in known:
            self.at += 1
            if self.tokens[self.at] == "(" and word in ("syncscope", "inrange"):
                self.skip_brackets()

    def skip_number(self) -> None:
        if not _NUMBER.fullmatch(self.tokens[self.at]):
            raise self.expected("a number")
        self.at += 1

    def skip_string(self) -> None:
        token = self.tokens[self.at]
        if len(token) < 2 or token[0] != '"':
            raise self.expected("a string")
        self.at += 1

    def skip_attribute(self) -> None:
        token = self.tokens[self.at]
        self.at += 1
        if self.tokens[self.at] == "(":
            self.skip_brackets()
        elif token in ("align", "cc"):
            self.skip_number()
        elif self.accept("="):
            self.skip_string()

    def at_attribute(self) -> bool:
        """Could an attribute start here? The set is open, so any word or string could."""
        token = self.tokens[self.at]
        return token.isidentifier() or (len(token) > 1 and token[0] == token[-1] == '"')

    def at_type(self) -> bool:
        token = self.tokens[self.at]
        if token in _COMMON_TYPES or token in ("[", "{", "<", "target"):
            return True
        return (len(token) > 1 and token[0] == "%") or _TYPE_WORD.fullmatch(token) is not None

    def type(self) -> str:
        """Read a type, and give it as LLVM would print it."""
        tokens, first = self.tokens, self.at
        token = tokens[first]
        if token in _COMMON_TYPES and tokens[first + 1] not in _TYPE_SUFFIXES:
            self.at += 1
            return intern(token)
        if not self.at_type():
            raise self.expected("a type")
        if token in CLOSERS:
            self.skip_brackets()
        else:
            self.at += 1
        while (token := tokens[self.at]) in _TYPE_SUFFIXES:
            self.at += token != "("
            if token != "*":
                self.skip_brackets()
        return printed_type(self.text[self.starts[first] : self.ends[self.at - 1]])

    def skip_constant(self) -> None:
        token = self.tokens[self.at]
        if token in LITERALS or (len(token) > 1 and token[0] == "@") or _NUMBER.fullmatch(token):
            self.at += 1
        elif token in ("[", "{", "<"):
            self.skip_brackets()
        elif token in words.EXPRESSIONS:
            self.at += 1
            self.skip_words(words.FLAGS)
            self.skip_brackets()
        elif token in GLOBAL_WRAPPERS and self.tokens[self.at + 1].startswith("@"):
            self.at += 2
        elif self.accept("c"):
            self.skip_string()
        elif self.accept("asm"):
            self.skip_words(words.ASM_FLAGS)
            self.skip_string()
            self.take(",")
            self.skip_string()
        else:
            raise self.expected("a value")

    def skip_node(self) -> None:
        """Metadata: `!7`, `!"text"`, `!{...}` or `!DIExpression(...)`."""
        self.accept("distinct")
        token = self.tokens[self.at]
        if not token.startswith("!"):
            raise self.expected("metadata")
        self.at += 1
        if token == "!" and self.tokens[self.at] != "{":
            self.at += 1  # `! 7`
        elif token == "!" or token[1].isalpha():
            self.skip_brackets()
