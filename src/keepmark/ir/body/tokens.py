"""A cursor over a body's tokens, which reads what instructions share: types, values and attributes."""

import re
from functools import lru_cache
from itertools import accumulate

from keepmark.ir.body import words
from keepmark.ir.errors import Origin, ParseError
from keepmark.ir.lexer import CLOSERS, COMMENT, MAX_NESTING, STRING

# Coarser than the lexer's tokens, so that one `split` takes a whole body.
_TOKEN = re.compile(rf"([%@!#]?[-+a-zA-Z$._0-9\\]++:?|[%@!]?{STRING}:?|[^ \t\r\n])")
_UP_TO_COMMENT = re.compile(rf'((?:[^";/]++|{STRING})*+)(?:({COMMENT})|(["/])|\Z)')
_TYPE_SPACE = re.compile(rf"({STRING})|(?<=[\[(<]) | (?=[\])>,*])|(?<=addrspace) |(?<=target) ")
_CLOSING = frozenset(CLOSERS.values())
_TYPE_SUFFIXES = frozenset({"*", "(", "addrspace"})
_LOOKAHEAD = 4


@lru_cache(maxsize=4096)
def _usual_type(spaced: str) -> str:
    return _TYPE_SPACE.sub(lambda match: match[1] or "", spaced).replace("{ }", "{}")


def _without_comments(text: str) -> str:
    """With spaces in their place, so that offsets hold."""
    pieces = _UP_TO_COMMENT.findall(text)
    return "".join([code + stray + " " * len(comment) for code, comment, stray in pieces])


class Cursor:
    """`tokens[at]` is the next token. Empty tokens follow the last."""

    def __init__(self, text: str, origin: Origin) -> None:
        pieces = _TOKEN.split(_without_comments(text))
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
        found = f"`{token[:40]}`" if token else "the end of the function"
        return self.error(f"expected {what}, found {found}", self.at)

    def take(self, token: str) -> None:
        if self.tokens[self.at] != token:
            raise self.expected(f"`{token}`")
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
            raise self.expected("`(`")
        while True:
            token = tokens[self.at]
            if token in CLOSERS:
                waiting.append(CLOSERS[token])
                if len(waiting) > MAX_NESTING:
                    raise self.error(f"brackets nest deeper than the limit of {MAX_NESTING}", self.at)
            elif token in _CLOSING or not token:
                if token != waiting[-1]:
                    raise self.expected(f"`{waiting[-1]}`")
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
        if not words.NUMBER.fullmatch(self.tokens[self.at]):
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
        if token in words.SIMPLE_TYPES or token in ("[", "{", "<", "target"):
            return True
        return (len(token) > 1 and token[0] == "%") or words.INTEGER_TYPE.fullmatch(token) is not None

    def type(self) -> str:
        """Read a type, and give it as LLVM would print it."""
        tokens, first = self.tokens, self.at
        token = tokens[first]
        if token in words.SIMPLE_TYPES and tokens[first + 1] not in _TYPE_SUFFIXES:
            self.at += 1
            return token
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
        return _usual_type(" ".join(tokens[first : self.at]))

    def skip_constant(self) -> None:
        token = self.tokens[self.at]
        if token in words.LITERALS or (len(token) > 1 and token[0] == "@") or words.NUMBER.fullmatch(token):
            self.at += 1
        elif token in ("[", "{", "<"):
            self.skip_brackets()
        elif token in words.EXPRESSIONS:
            self.at += 1
            self.skip_words(words.FLAGS)
            self.skip_brackets()
        elif token in words.GLOBAL_WRAPPERS and self.tokens[self.at + 1].startswith("@"):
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
