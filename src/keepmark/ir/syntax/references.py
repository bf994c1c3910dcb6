"""Finding and replacing the names in a piece of IR, never inside its strings or comments."""

import re
from collections.abc import Callable, Collection, Mapping

from keepmark.ir.syntax.lexer import INERT, NAME, SPACE, quote_name, unquote_name

Rewrite = Callable[[str], str]

GLOBAL = re.compile(rf"{INERT}|@({NAME})")
_GLOBAL_AS_VALUE = re.compile(rf"{INERT}|blockaddress{SPACE}\({SPACE}@{NAME}|@({NAME})")
NODE = re.compile(rf"{INERT}|!\s*+([0-9]{{1,20}}+)")
_TO_NODE = re.compile(rf'(?>(?:[^"!;/]++|{INERT}|!(?!\s*+[0-9])|/)*)(?:!\s*+([0-9]{{1,20}}+)|"|\Z)')

_FEW = 8


def globals_in(text: str) -> list[str]:
    """The names of the globals that `text` refers to, in order and with repeats."""
    if "@" not in text:
        return []
    return [unquote_name(spelling) for spelling in GLOBAL.findall(text) if spelling]


def first_global(text: str) -> str:
    """Empty if `text` refers to none."""
    return next(iter(globals_in(text)), "")


def nodes_in(text: str) -> set[int]:
    """The metadata nodes that `text` refers to."""
    return {int(digits) for digits in set(_TO_NODE.findall(text)) if digits}


def may_mention(text: str, names: Collection[str]) -> bool:
    """A quick test that spares most text a full scan. A name can hide behind escapes."""
    if "@" not in text:
        return False
    return len(names) > _FEW or any(name in text for name in names) or ('@"' in text and "\\" in text)


def substituting(replacements: Mapping[str, str], keep_block_addresses: bool = False) -> Rewrite:
    """A rewrite that puts the given text in the place of each of these globals."""

    def substitute(match: re.Match[str]) -> str:
        return replacements.get(unquote_name(match[1]), match[0]) if match[1] else match[0]

    pattern = _GLOBAL_AS_VALUE if keep_block_addresses else GLOBAL
    return lambda text: pattern.sub(substitute, text) if may_mention(text, replacements) else text


def renaming(names: Mapping[str, str]) -> Rewrite:
    return substituting({old: "@" + quote_name(new) for old, new in names.items()})


def called_global(callee: str) -> str:
    """The global that a call's callee names, looking through a cast. It is empty for an indirect call."""
    return first_global(callee) if callee.startswith(("@", "bitcast", "addrspacecast")) else ""
