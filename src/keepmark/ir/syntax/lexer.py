r"""The tokens of LLVM IR, and how names and strings are quoted.

Names are held without their sigil, quotes or escapes: `@"a b"` is `a b`. A name made of digits is an unnamed
value's number, so the rare *named* `@"7"` is held with its quotes, as `"7"`.
"""

import re
from collections.abc import Container

from keepmark.ir.errors import IRError

MAX_NESTING = 200
"""How deep brackets may nest in anything that is parsed."""

CLOSERS = {"(": ")", "[": "]", "{": "}", "<": ">"}

# Pieces of patterns, without groups. A string has no escape for its quote other than \22.
STRING = r'"[^"]*+"'
COMMENT = r"(?:;[^\r\n]*+|/\*(?s:.*?)\*/)"
INERT = rf"{STRING}|;[^\r\n]*+|/\*(?s:.*?)\*/"
"""A string or a comment. With no group around its branches, a search can leap from one start to the next."""
SPACE = rf"(?>(?:[ \t\r\n]++|{COMMENT})*)"
NAME = rf"(?:[-a-zA-Z$._][-a-zA-Z$._0-9]*+|[0-9]++|{STRING})"
NUMBER = r"[su]0x[0-9a-fA-F]++|f?0x[KLMHR]?[0-9a-fA-F]++|[-+]?[0-9]++(?:\.[0-9]*+(?:[eE][-+]?[0-9]++)?)?"
TYPE_WORD = (
    r"(?:[ib][0-9]++|ptr|void|double|float|half|bfloat|x86_fp80|fp128|ppc_fp128"
    r"|label|metadata|token|x86_mmx|x86_amx)"
)

TOKEN = re.compile(
    rf"""{SPACE}(?:
      (?P<label>(?:[-a-zA-Z$._0-9]++|{STRING}):)
    | (?P<local>%{NAME})
    | (?P<global>@{NAME})
    | (?P<string>c?{STRING})
    | (?P<number>{NUMBER})
    | (?P<word>[a-zA-Z_][a-zA-Z_0-9]*+)
    | (?P<metadata>!(?:[0-9]++|[-a-zA-Z$._\\][-a-zA-Z$._0-9\\]*+))
    | (?P<group>\#[0-9]++)
    | (?P<record>\#[a-z_]++)
    | (?P<comdat>\${NAME})
    | (?P<summary>\^[0-9]++)
    | (?P<punctuation>\.\.\.|[][(){{}}<>=,*!|:])
    | (?P<end>\Z)
    | (?P<bad>(?s:.))
    )""",
    re.VERBOSE,
)
"""Skips space and comments, then takes one token: `match.lastgroup` is its kind. It always matches.

`!"text"` and `!{` are `!` and then the rest. Fields of debug information, such as `line:`, are labels.
"""

_BARE_NAME = re.compile(r"[-a-zA-Z._][-a-zA-Z._0-9]*+|[0-9]++|\"[0-9]++\"")
_ESCAPE = re.compile(rb"\\([0-9a-fA-F]{2}|\\)")
_NEEDS_ESCAPE = re.compile(r"[^ !#-\[\]-~]+")


def decode(data: bytes) -> str:
    """Bytes as text that `encode` turns back into the same bytes."""
    return data.decode("utf-8", "surrogateescape")


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def quote(text: str) -> str:
    """`text` as a string token."""
    escaped = _NEEDS_ESCAPE.sub(lambda run: "".join(f"\\{byte:02X}" for byte in encode(run[0])), text)
    return f'"{escaped}"'


def unquote(token: str) -> str:
    """The text of a string token, with or without a leading `c` or `!`."""
    text = token[token.index('"') + 1 : -1]
    if "\\" not in text:
        return text
    return decode(_ESCAPE.sub(lambda e: b"\\" if e[1] == b"\\" else bytes([int(e[1], 16)]), encode(text)))


def is_numbered(name: str) -> bool:
    return name.isdigit() and name.isascii()


def unused_name(hint: str, taken: Container[str], suffixes: dict[str, int]) -> str:
    """`hint`, with a number after it if need be. `suffixes` remembers the last one tried for each hint."""
    name = hint
    while name in taken:
        suffixes[hint] = suffixes.get(hint, 0) + 1
        name = hint.strip('"') + f".{suffixes[hint]}"
    return name


def quote_name(name: str) -> str:
    """`name` as it is written after its sigil."""
    return name if _BARE_NAME.fullmatch(name) else quote(name)


def unquote_name(spelling: str) -> str:
    """The name that is written `spelling` after a sigil."""
    if spelling[0] != '"':
        return spelling
    name = unquote(spelling)
    return f'"{name}"' if is_numbered(name) else name


def quote_metadata_name(name: str) -> str:
    """`name` as it is written after `!`, where escapes stand without quotes."""
    if not name:
        raise IRError("metadata needs a name")
    return re.sub(r"\A[0-9]|[^-a-zA-Z$._0-9]", lambda c: "".join(f"\\{b:02X}" for b in encode(c[0])), name)


def unquote_metadata_name(spelling: str) -> str:
    return unquote(f'"{spelling}"')
