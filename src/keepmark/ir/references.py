"""Finding and replacing the names in a piece of IR, never inside its strings or comments."""

import re
from collections.abc import Callable, Collection, Mapping

from keepmark.ir.lexer import COMMENT, NAME, STRING, quote_name, unquote_name

Rewrite = Callable[[str], str]

_INERT = f"{STRING}|{COMMENT}"
GLOBAL = re.compile(rf"{_INERT}|@({NAME})")
GROUP = re.compile(rf"{_INERT}|#0*([0-9]{{1,20}})")
NODE = re.compile(rf"{_INERT}|!\s*+([0-9]{{1,20}}+)")
_TO_NODE = re.compile(rf'(?:[^"!;/]++|{_INERT}|!(?!\s*+[0-9])|/)*+(?:!\s*+([0-9]{{1,20}}+)|"|\Z)')

_FEW = 8


def globals_in(text: str) -> list[str]:
    """The names of the globals that `text` refers to, in order and with repeats."""
    if "@" not in text:
        return []
    return [unquote_name(spelling) for spelling in GLOBAL.findall(text) if spelling]


def numbers_in(pattern: re.Pattern[str], text: str) -> list[int]:
    """The attribute groups (`GROUP`) or metadata nodes (`NODE`) that `text` refers to."""
    return [int(number) for number in pattern.findall(text) if number]


def nodes_in(text: str) -> set[int]:
    """The same as `numbers_in(NODE, text)`, quickly, for much text."""
    return {int(digits) for digits in set(_TO_NODE.findall(text)) if digits}


def may_mention(text: str, names: Collection[str]) -> bool:
    """A quick test that spares most text a full scan. A name can hide behind escapes."""
    return "@" in text and (len(names) > _FEW or "\\" in text or any(name in text for name in names))


def substituting(replacements: Mapping[str, str]) -> Rewrite:
    """A rewrite that puts the given text in the place of each of these globals."""

    def substitute(match: re.Match[str]) -> str:
        return replacements.get(unquote_name(match[1]), match[0]) if match[1] else match[0]

    return lambda text: GLOBAL.sub(substitute, text) if may_mention(text, replacements) else text


def renaming(names: Mapping[str, str]) -> Rewrite:
    return substituting({old: "@" + quote_name(new) for old, new in names.items()})
