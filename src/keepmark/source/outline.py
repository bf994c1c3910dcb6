"""Cutting a C file down to what its marks depend on, since parsing it whole costs most of a compile.

Headers are mostly inline functions and prototypes. A body that holds no mark is emptied, and a function goes
altogether if nothing that stays names it. Whatever does not look plainly like a function stays as it is.
What goes becomes spaces, so every offset keeps its meaning.
"""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from keepmark.source.text import RAW_STRING, words_in

# These act on declarations that they do not stand in.
DISTANT_PRAGMA = re.compile(rb"\n#\s*pragma\s+(?:clang\s+attribute|redefine_extname|weak)")
DIRECTIVE = re.compile(rb"\n#[^\n]*")
NOT_CODE = re.compile(rb"""\n#[^\n]*|"[^"\\\n]*(?:\\.[^"\\\n]*)*"|'[^'\\\n]*(?:\\.[^'\\\n]*)*'""")
HIDES_STRUCTURE = (b"/*", b"//", b"<%", b"\\")
IS_STRUCTURE = bytes(n in b"{};" for n in range(256))

INNERMOST = re.compile(rb"\([^()]*\)")
DECORATION = re.compile(rb"\b(?:__attribute__|__asm__|__asm|asm)\s*\(\)")
FUNCTION = re.compile(rb"[\w\s*]*[\s*](\w+)\s*\(\)\s*")
NOT_NAMES = re.compile(rb"_*(?:typeof|typeof_unqual|[aA]lignas|declspec|[sS]tatic_assert|Atomic|attribute)_*")
# `T (*p)`, `T (x)` and `T (x[2])` declare what is within the brackets.
DECLARATOR = re.compile(rb"\s*\(\s*(?:[*(^]|(?!void\b)\w+\s*[)(\[])")
LONGEST_HEAD = 2000

Span = tuple[int, int]


class Declaration(NamedTuple):
    start: int
    end: int
    function: bytes | None  # its name, if it declares one function and nothing else
    body: int  # where that begins; `end` if it has none


class Outline(NamedTuple):
    text: bytes
    marked: list[Span]  # the file's declarations that hold a mark
    names: set[bytes]  # the words in those, and the wanted names


def outline(text: bytes, marks: Sequence[int], wanted: Iterable[bytes] = ()) -> Outline | None:
    """`marks` are ascending offsets, and what has a `wanted` name stays too.

    None if the text is not plain enough to be sure of its structure.
    """
    code = NOT_CODE.sub(_spaces, b"\n" + text)[1:]
    if DISTANT_PRAGMA.search(text) or RAW_STRING.search(text) or any(odd in code for odd in HIDES_STRUCTURE):
        return None
    marked: list[Span] = []
    names = set(wanted)
    kept: list[Span] = []
    functions: list[Declaration] = []
    for declaration in _declarations(code):
        start, end, function, body = declaration
        if _has_mark(marks, start, end):
            spans = [(start, end)] if _has_mark(marks, body, end) else _without_body(declaration)
            marked.append((start, end))
            names.update(*(words_in(text[a:b]) for a, b in spans))
            kept += spans
        elif function:
            functions.append(declaration)
        else:
            kept.append((start, end))
    needed = set(words_in(b" ".join(code[start:end] for start, end in kept))) | names
    kept += (span for each in functions if each.function in needed for span in _without_body(each))
    result = bytearray(b" " * len(text))
    for start, end in kept:
        result[start:end] = text[start:end]
    return Outline(DIRECTIVE.sub(_spaces, b"\n" + result)[1:], marked, names)


def _declarations(code: bytes) -> Iterator[Declaration]:
    offsets = np.flatnonzero(np.frombuffer(code.translate(IS_STRUCTURE), np.bool_))
    symbols = np.frombuffer(code, np.uint8)[offsets]
    opens = symbols == ord("{")
    depth = np.cumsum(opens.astype(np.int32) - (symbols == ord("}")))
    start, body, function = 0, -1, None
    for offset in offsets[depth == opens].tolist():  # those at file scope
        symbol = code[offset]
        if symbol == ord(";"):
            yield Declaration(
                start, offset + 1, _function_name(code[start:offset]) if body < 0 else None, offset + 1
            )
            start, body = offset + 1, -1
        elif symbol == ord("{"):
            function, body = _function_name(code[start:offset]) if body < 0 else None, offset
        elif function:
            yield Declaration(start, offset + 1, function, body)
            start, body, function = offset + 1, -1, None
    yield Declaration(start, len(code), None, len(code))


@lru_cache(maxsize=1 << 15)  # a worker meets the same headers again and again
def _short_function_name(head: bytes) -> bytes | None:
    flat, count = head, 1
    while count:
        flat, count = INNERMOST.subn(b"\0", flat)
    found = FUNCTION.fullmatch(DECORATION.sub(b" ", flat.replace(b"\0", b"()")))
    if not found or NOT_NAMES.fullmatch(found[1]) or b"typedef" in flat:
        return None
    return None if _is_declarator(head, found[1]) else found[1]


def _function_name(head: bytes) -> bytes | None:
    head = head.strip()
    return _short_function_name(head) if head.endswith(b")") and len(head) < LONGEST_HEAD else None


def _is_declarator(head: bytes, name: bytes) -> bool:
    found = head.find(name)
    while found >= 0 and not DECLARATOR.match(head, found + len(name)):
        found = head.find(name, found + 1)
    return found >= 0


def _without_body(declaration: Declaration) -> list[Span]:
    start, end, _, body = declaration
    return [(start, end)] if body == end else [(start, body + 1), (end - 1, end)]


def _has_mark(marks: Sequence[int], start: int, end: int) -> bool:
    index = bisect_left(marks, start)
    return index < len(marks) and marks[index] < end


def _spaces(found: re.Match[bytes]) -> bytes:
    return b" " * len(found[0])
