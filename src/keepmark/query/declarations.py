"""What a source declares a name to be. A symbol of C does not say, so only the text can."""

import os
import re
from collections.abc import Iterable, Sequence
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from keepmark.query.sources import INCLUDE, code_of, text_of

BRACE = re.compile(r'(extern\s*"[^"\n]*"\s*\{|\bnamespace\b[\s\w:]*\{)|[{}]')
ATTRIBUTE = re.compile(r'(?s)__attribute__\s*\(\((?:[^()]|\([^()]*\))*\)\)|\[\[.*?\]\]|"[^"\n]*"')
SPECIFIER = re.compile(r"extern|static|(__)?inline(__)?|constexpr|_Noreturn|__weak")
QUALIFIER = re.compile(r"const|volatile|(__)?restrict(__)?|register|struct|union|enum|(un)?signed")
ARITHMETIC = re.compile(r"char|short|int|long|bool|_Bool|float|double|u?int\d+_t|s?size_t")

Type = tuple[str, ...]  # its words and punctuation, without those that make no difference to a call


class Declaration(NamedTuple):
    line: int
    specifiers: frozenset[str]
    type: Type  # of a variable, or of a function's result
    is_function: bool
    parameters: tuple[Type, ...]
    has_body: bool


class Agreement(Enum):
    SAME = auto()
    UNKNOWN = auto()  # as where the types go by different names
    OTHER_TYPE = auto()
    OTHER_KIND = auto()  # One is a function and the other a variable.


def outside_braces(code: str) -> str:
    """With blanks for the insides of functions, types and initialisers, so that offsets stay."""
    parts, depth, position = [], 0, 0
    for brace in BRACE.finditer(code):
        if brace[0] == "}" and depth == 1:
            parts.append(re.sub(r"[^\n]", " ", code[position : brace.start()]))
            position = brace.start()
        elif brace[0] == "{" and not depth:
            parts.append(code[position : brace.end()])
            position = brace.end()
        depth = max(0, depth - 1) if brace[0] == "}" else depth + (not brace[1] or depth > 0)
    return "".join([*parts, re.sub(r"[^\n]", " ", code[position:]) if depth else code[position:]])


@lru_cache(maxsize=4096)
def _file_scope(code: str) -> str:
    return ATTRIBUTE.sub(lambda each: " " + "\n" * each[0].count("\n"), outside_braces(code))


def declarations(source: str, name: str) -> list[Declaration]:
    """Those outside any function or class that are written out, and declare nothing else first."""
    text, found = _file_scope(code_of(source)) if name in text_of(source) else "", []
    declarator = rf"(?<![\w.>:]){re.escape(name)}\s*(?:\(((?:[^()]|\([^()]*\))*)\)[\s\w]*(\{{)?|([\[=,;{{]))"
    for each in re.finditer(declarator, text):
        before = re.split(r"[;{}]", text[max(0, each.start() - 400) : each.start()])[-1]
        if not re.fullmatch(r"\s*(?!typedef\b)\w[\w\s*&:<>]*", before):
            continue
        # A C++ object may take its constructor's arguments in brackets.
        if each[1] is not None and re.match(r"\s*[\d&-]", each[1]):
            continue
        listed = re.sub(r"\([^()]*\)|<[^<>]*>", " * ", each[1] or "").split(",")
        found.append(
            Declaration(
                text.count("\n", 0, each.start()) + 1,
                frozenset(word.strip("_") for word in before.split() if SPECIFIER.fullmatch(word)),
                _type(before) + ("[",) * (each[3] == "["),
                each[1] is not None,
                tuple(_parameter(one) for one in listed if one.strip() not in ("", "void")),
                bool(each[2]),
            )
        )
    return found


def seen_from(sources: Iterable[str], headers: Sequence[str], name: str) -> list[Declaration]:
    """The external ones in these sources and in the headers that they may include, going by their names."""
    files = list(dict.fromkeys(sources))
    by_name: dict[str, list[str]] = {}
    for header in headers:
        by_name.setdefault(os.path.basename(header), []).append(header)
    for file in files:
        files += (
            header
            for each in INCLUDE.findall(text_of(file))
            for header in by_name.pop(os.path.basename(each), ())
        )
    return [each for file in files for each in declarations(file, name) if "static" not in each.specifiers]


def agreement(one: Declaration, other: Declaration) -> Agreement:
    if one.is_function != other.is_function:
        return Agreement.OTHER_KIND
    pairs = list(zip((one.type, *one.parameters), (other.type, *other.parameters), strict=False))
    if len(one.parameters) != len(other.parameters) or any(_differ(*each) for each in pairs):
        return Agreement.OTHER_TYPE
    is_same = all(first == second or first[-1:] == second[-1:] == ("*",) for first, second in pairs)
    return Agreement.SAME if is_same else Agreement.UNKNOWN


def _type(text: str) -> Type:
    words = re.findall(
        r"[\w:]+|[*&]|\.\.\.", re.sub(r"\b(un)?signed\b(?!\s+(char|short|int|long)\b)", "int", text)
    )
    return tuple(each for each in words if not (SPECIFIER.fullmatch(each) or QUALIFIER.fullmatch(each)))


def _parameter(text: str) -> Type:
    """Without its name. An array is passed as a pointer."""
    words = _type(text.partition("=")[0].partition("[")[0])
    is_named = len(words) > 1 and words[-1].isidentifier() and not ARITHMETIC.fullmatch(words[-1])
    return words[: len(words) - is_named] + ("*",) * ("[" in text)


def _differ(one: Type, other: Type) -> bool:
    classes = {_class(one), _class(other)}
    return len(classes) == 2 and None not in classes and classes != {"*", "&"}


def _class(words: Type) -> str | None:
    """How a value of it is passed. None for a name that may stand for anything."""
    if not words or words[-1] in ("*", "&", "[", "void", "float", "double"):
        return words[-1] if words else None
    if all(map(ARITHMETIC.fullmatch, words)):
        return "integer"
    return "class" if words[-1].startswith("std::") and not words[-1].endswith("_t") else None
