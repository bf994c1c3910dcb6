"""Finding where marks are written, by text alone. Most files have none, and need no parser."""

import os
import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from enum import Enum
from typing import TYPE_CHECKING, NamedTuple

from keepmark.source.text import RAW_STRING, Piece, Preprocessed, unescaped

if TYPE_CHECKING:
    from keepmark.source.pragmas import Placing

MARKS = ("used", "retain", "section", "constructor", "destructor", "annotate")
COPY = "copy"  # GCC's attribute that gives one declaration the marks of another
DECLSPEC_MARKS = {"allocate": "section", "code_seg": "section"}
HINTS = (b"used", b"retain", b"section", b"structor", b"annotate", b"__declspec")
WHOLE_HINT = re.compile(
    rb"(?:(?<![^\W_])(?<![^\W_]_)|(?<=con)|(?<=de))(?:__)?[a-z]+(?:__)?\s*(?:[,()\]#]|:>)"
)

# These are compiled on first use, which most files never reach.
LITERAL = (
    rb"""R"(?P<fence>[^\s()\\]{0,16})\((?s:.*?)\)(?P=fence)"|"(?:[^"\\\n]++|\\.)*"|'(?:[^'\\\n]++|\\.)*'"""
)
SKIPPED = rb"\n\#(?!pragma\ clang\ attribute)[^\n]*+|//[^\n]*+|/\*(?s:.*?)\*/"
DIGIT_SEPARATOR = rb"'(?<=[0-9a-fA-F]')(?=[0-9a-fA-F])(?!\w+'\W)"  # and not the literal in `case'a':`
BRACKET = rb"(?:\[|<:(?!:[^:>]))"  # or its digraph
OPENER = b"|".join(
    (
        rb"__attribute(?:__)?\b|__declspec\b|\[(?=\s*%s)|<:(?=\s*%s)" % (BRACKET, BRACKET),
        DIGIT_SEPARATOR,
        LITERAL,
        SKIPPED,
    )
)
ONE_OTHER_WORD = rb"\(\((?!_*(?:%s))\w++\)\)" % "|".join(MARKS).encode()
TOKEN = rb"(?P<skip>%s)|%s|\d[\w'.]*+|\w++|::|%s|:>|\S" % (SKIPPED, LITERAL, BRACKET)
OPENING, CLOSING = (b"(", b"[", b"<:"), (b")", b"]", b":>")


class Syntax(Enum):
    GNU = "gnu"
    STANDARD = "standard"
    UNSCOPED = "unscoped"  # `[[used]]`, which no compiler knows
    DECLSPEC = "declspec"
    PRAGMA = "pragma"


class Site(NamedTuple):
    """One mark as it is written. Offsets count bytes of the preprocessed text."""

    mark: str
    syntax: Syntax
    start: int
    end: int
    specifier_end: int  # past the closing brackets
    has_argument: bool
    text: str | None  # its first argument, if that is a string literal; for `copy`, the name in it
    placing: "Placing | None" = None  # for a pragma, whose `end` is where it ceases to hold


Tokens = list[re.Match[bytes]]


def find_sites(source: Preprocessed) -> list[Site]:
    """The attributes in the order of the text, and then the pragmas."""
    sites = _attributes(source, [_hints])
    if all(site.mark == COPY for site in sites):  # there is no mark to copy
        sites = []
    elif any(piece.once(_copies) for _, piece in source.own_pieces):
        sites = _attributes(source, [_hints, _copies])
    if not any(piece.once(_has_pragma) for _, piece in source.own_pieces):
        return sites
    from keepmark.source.pragmas import find_placings

    placings = find_placings(source)
    return sites + [
        Site("section", Syntax.PRAGMA, p.start, p.end, p.end, True, p.section, p) for p in placings
    ]


def _attributes(source: Preprocessed, searches: list[Callable[[Piece], list[int]]]) -> list[Site]:
    text = source.text
    sites: list[Site] = []
    hints = sorted(
        start + at for start, piece in source.own_pieces for by in searches for at in piece.once(by)
    )
    for start, end in source.own_spans:
        for opener in _openers(text, start, end, hints[bisect_left(hints, start) : bisect_left(hints, end)]):
            is_nested = bool(sites) and opener.start() < sites[-1].specifier_end
            if opener[0][:1] in b"_[<" and not (
                is_nested or re.compile(ONE_OTHER_WORD).match(text, opener.end())
            ):
                sites += _sites_in_specifier(text, opener)
    return sites


def _has_pragma(piece: Piece) -> bool:
    return b"pragma" in piece.text


def _copies(piece: Piece) -> list[int]:
    found = re.finditer(rb"copy(?:__)?\s*\(", piece.text)
    return [
        at.start()
        for at in found
        if re.search(rb"[(,:]\s*(?:__)?\Z", piece.text[max(0, at.start() - 40) : at.start()])
    ]


def _hints(piece: Piece) -> list[int]:
    """Where a mark may stand. Searching for plain bytes is many times faster than reading tokens."""
    text = piece.text + b"#"
    hints = [at for hint in HINTS for at in _offsets(text, hint) if WHOLE_HINT.match(text, at)]
    if hints:  # within a comment or a raw string, a line may end in a semicolon although no statement does
        hints += [*_offsets(text, b"/*"), *(raw.start() for raw in RAW_STRING.finditer(text))]
    return sorted(hints)


def _openers(text: bytes, start: int, end: int, hints: list[int]) -> Iterator[re.Match[bytes]]:
    """Those between each hint and the start of its statement."""
    for hint in hints:
        if hint >= start:
            start = max(start, text.rfind(b";\n", start, hint))
            for opener in re.compile(OPENER).finditer(text, start, end):
                if opener.start() > hint:
                    start = opener.start()
                    break
                yield opener
            else:
                return


def _offsets(text: bytes, part: bytes) -> Iterator[int]:
    start = 0
    while start := text.find(part, start) + 1:
        yield start - 1


def _sites_in_specifier(text: bytes, opener: re.Match[bytes]) -> Iterator[Site]:
    if opener[0] in OPENING:
        syntax, tokens = Syntax.STANDARD, _bracketed(text, opener.start())
    else:
        syntax = Syntax.DECLSPEC if opener[0] == b"__declspec" else Syntax.GNU
        tokens = _bracketed(text, opener.end())
    depth = 1 if syntax is Syntax.DECLSPEC else 2
    inside, default_scope = tokens[depth:-depth], ""
    if syntax is Syntax.STANDARD and len(inside) > 3 and inside[0][0] == b"using":
        inside, default_scope = inside[3:], _word(inside[1])
    for item in _items(inside, separated_by_space=syntax is Syntax.DECLSPEC):
        is_scoped = len(item) > 2 and item[1][0] == b"::"
        scope = _word(item[0]) if is_scoped else default_scope
        name, *arguments = item[2:] if is_scoped else item
        mark = DECLSPEC_MARKS.get(_word(name)) if syntax is Syntax.DECLSPEC else _word(name)
        if mark is None or mark not in (*MARKS, COPY) or (arguments and arguments[0][0] != b"("):
            continue
        known_scopes = ("clang", "_Clang") if mark == "annotate" else ("gnu",)
        is_unknown = syntax is Syntax.STANDARD and scope not in known_scopes
        if is_unknown and scope not in ("", "gnu", "clang"):  # another tool's attribute
            continue
        span = item[0].start(), item[-1].end(), tokens[-1].end()
        value = _last_name(arguments) if mark == COPY else _string(arguments)
        if not (mark == COPY and is_unknown):
            yield Site(mark, Syntax.UNSCOPED if is_unknown else syntax, *span, len(arguments) > 2, value)


def _bracketed(text: bytes, start: int) -> Tokens:
    """The tokens from an opening bracket to its partner; none if it has none."""
    tokens, depth = [], 0
    for token in re.compile(TOKEN).finditer(text, start):
        if token["skip"]:
            continue
        tokens.append(token)
        depth += (token[0] in OPENING) - (token[0] in CLOSING)
        if depth == 0:
            return tokens
        if token[0] == b";":
            break
    return []


def _items(tokens: Tokens, separated_by_space: bool) -> Iterator[Tokens]:
    item: Tokens = []
    depth = 0
    for token in tokens:
        if item and depth == 0 and (token[0] == b"," or (separated_by_space and token[0] != b"(")):
            yield item
            item = []
        if depth or token[0] != b",":
            item.append(token)
        depth += (token[0] in (*OPENING, b"{")) - (token[0] in (*CLOSING, b"}"))
    if item:
        yield item


def _word(token: re.Match[bytes]) -> str:
    word = os.fsdecode(token[0])
    return word[2:-2] if word.startswith("__") and word.endswith("__") else word


def _last_name(arguments: Tokens) -> str | None:
    names = [name for token in arguments if (name := os.fsdecode(token[0])).isidentifier()]
    return names[-1] if names else None


def _string(arguments: Tokens) -> str | None:
    parts = []
    for token in arguments:
        if token[0][:1] == b'"':
            parts.append(unescaped(token[0][1:-1]))
        elif token["fence"] is not None:
            parts.append(token[0][3 + len(token["fence"]) : -2 - len(token["fence"])])
        elif token[0] != b"(":
            break
    return os.fsdecode(b"".join(parts)) if parts else None
