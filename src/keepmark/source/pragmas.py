"""Pragmas that place every definition after them in a section, until another pragma says otherwise."""

import os
import re
from collections.abc import Iterator
from enum import Enum
from typing import NamedTuple

from keepmark.source.text import Piece, Preprocessed, unescaped

# These are compiled on first use, which most files never reach.
PRAGMA = (
    rb"\n#\s*pragma\s+(?:(clang\s+section)|(code|data|const|bss)_seg|(?:GCC\s+)?section(?!\s*\())\b([^\n]*)"
)
STRING = rb'"((?:[^"\\]|\\.)*)"'
SEGMENT_KINDS = {b"code": "text", b"const": "rodata", b"data": "data", b"bss": "bss"}
ANY_KIND = ""


class Form(Enum):
    CLANG = "#pragma clang section"
    MICROSOFT = "#pragma *_seg"
    VENDOR = (
        "#pragma section"  # as some vendors' ports of GCC take it; Microsoft's, with brackets, only declares
    )


class Placing(NamedTuple):
    """One section that a pragma names, and the part of the text in which it holds."""

    form: Form
    kind: str  # what it places: text, data, bss, rodata, relro, or any kind
    section: str
    start: int
    end: int


def find_placings(source: Preprocessed) -> list[Placing]:
    placings: list[Placing] = []
    current: dict[tuple[Form, str], int] = {}  # the place of each in `placings`
    stacks: dict[str, list[tuple[bytes, bytes]]] = {}
    for base, piece in source.own_pieces:
        for pragma in piece.once(_pragmas):
            for form, kind, section in _changes(pragma, stacks):
                if (earlier := current.pop((form, kind), None)) is not None:
                    placings[earlier] = placings[earlier]._replace(end=base + pragma.start())
                if section:
                    current[form, kind] = len(placings)
                    name = os.fsdecode(unescaped(section))
                    placings.append(Placing(form, kind, name, base + pragma.start() + 1, len(source.text)))
    return placings


def _pragmas(piece: Piece) -> list[re.Match[bytes]]:
    return list(re.finditer(PRAGMA, piece.text)) if b"pragma" in piece.text else []


def _changes(
    pragma: re.Match[bytes], stacks: dict[str, list[tuple[bytes, bytes]]]
) -> Iterator[tuple[Form, str, bytes]]:
    """The kinds that it sets, each with its section. An empty one ends the placing."""
    is_clangs, segment, rest = pragma.groups()
    if is_clangs:
        for kind, section in re.findall(rb"(\w+)\s*=\s*" + STRING, rest):
            yield Form.CLANG, kind.decode(), section
    elif segment:
        kind = SEGMENT_KINDS[segment]
        yield Form.MICROSOFT, kind, _after_segment_pragma(rest, stacks.setdefault(kind, [(b"", b"")]))
    else:
        named = re.search(STRING, rest) or re.search(rb"(?<!\S)(\.\S+)", rest)
        yield Form.VENDOR, ANY_KIND, named[1] if named else b""


def _after_segment_pragma(arguments: bytes, stack: list[tuple[bytes, bytes]]) -> bytes:
    """The section after `data_seg([push|pop, [label,]] ["section"])`. The stack has labels and sections."""
    named = re.search(STRING, arguments)
    action, label, *_ = *re.findall(rb"\w+", arguments.partition(b'"')[0]), b"", b""
    if action == b"push":
        stack.append((label, stack[-1][1]))
    elif action == b"pop":
        matching = [depth for depth, (pushed, _) in enumerate(stack) if depth and label in (b"", pushed)]
        del stack[max(matching, default=len(stack)) :]
    if named or not action:
        stack[-1] = stack[-1][0], named[1] if named else b""
    return stack[-1][1]
