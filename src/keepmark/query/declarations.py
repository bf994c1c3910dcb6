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
    specifiers: frozenset[str]
    type: Type  # of a variable, or of a function's result
    is_function: bool
    parameters: tuple[Type, ...]
    has_body: bool
    is_unprototyped: bool  # It has `()`, which before C23 says nothing of the parameters.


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
    """A function may declare an external name in its body too."""
    return ATTRIBUTE.sub(
        " ", ";".join([outside_braces(code), *re.findall(r"\bextern\b[^;{}]{1,400};", code)])
    )


def declarations(source: str, name: str) -> list[Declaration]:
    """Those of a global name that are written out, and declare nothing else first."""
    text, found = _file_scope(code_of(source)) if name in text_of(source) else "", []
    declarator = rf"(?<![\w.>:]){re.escape(name)}\s*(?:\(((?:[^()]|\([^()]*\))*)\)[\s\w]*(\{{)?|([\[=,;{{]))"
    for each in re.finditer(declarator, text):
        before = re.split(r"[;{}]", text[max(0, each.start() - 400) : each.start()])[-1]
        if not re.fullmatch(r"\s*(?!typedef\b)\w[\w\s*&:<>]*", before):
            continue
        # A C++ object may take its constructor's arguments in brackets.
        if each[1] is not None and re.match(r"\s*[\d&-]", each[1]):
            continue
        found.append(
            Declaration(
                frozenset(word.strip("_") for word in before.split() if SPECIFIER.fullmatch(word)),
                _type(before) + ("[",) * (each[3] == "["),
                each[1] is not None,
                _parameters(each[1] or ""),
                bool(each[2]),
                each[1] is not None and not (each[1].strip() or each[2]),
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
    if one.is_unprototyped and other.parameters:
        return Agreement.UNKNOWN
    pairs = list(zip((one.type, *one.parameters), (other.type, *other.parameters), strict=False))
    if len(one.parameters) != len(other.parameters) or any(_differ(*each) for each in pairs):
        return Agreement.OTHER_TYPE
    is_same = all(first == second or first[-1:] == second[-1:] == ("*",) for first, second in pairs)
    return Agreement.SAME if is_same else Agreement.UNKNOWN


def is_beyond_c(parameters: str, declared: Sequence[Declaration]) -> bool:
    """Whether a demangled parameter list, which has no typedefs, wants an object that C does not pass."""
    for place, each in enumerate(_parameters(parameters[1 : parameters.rfind(")")])):
        passed = {_class(one.parameters[place]) for one in declared if place < len(one.parameters)}
        if _class(each) in ("&", "class") or (_class(each) is None and "..." not in each and passed - {None}):
            return True
    return False


def _parameters(text: str) -> tuple[Type, ...]:
    listed = re.sub(r"\([^()]*\)|<[^<>]*>", " * ", text).split(",")
    return tuple(_parameter(each) for each in listed if each.strip() not in ("", "void"))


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
