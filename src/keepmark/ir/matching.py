"""Choosing by a pattern, which is taken exactly if it can be, and otherwise as a glob."""

import re
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase, translate
from functools import cached_property


def unlabelled(symbol: str) -> str:
    """The name that C would give. `asm("_name")` is written `\\01_name` where C names gain an underscore."""
    return symbol[1:].removeprefix("_") if symbol.startswith("\1") else symbol


def readable(symbol: str) -> str:
    """Its name in the source."""
    symbol = symbol[1:] if symbol.startswith(("\1?", "\1_Z", "\1_R")) else unlabelled(symbol)
    if not symbol.startswith(("_Z", "_R", "?")):
        return symbol
    from keepmark import demangle

    return demangle.readable(symbol)


def matches_text(text: str, patterns: Iterable[str]) -> bool:
    return any(text == pattern or fnmatchcase(text, pattern) for pattern in patterns)


class Symbols:
    """A pattern stands for symbols as they are, or else by their names in the source."""

    def __init__(self, symbols: Collection[str]) -> None:
        self._symbols = symbols

    @cached_property
    def _by_source_name(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for symbol in self._symbols:
            found.setdefault(readable(symbol), []).append(symbol)
        return found

    def matching(self, pattern: str) -> list[str]:
        for spelling in (pattern, pattern.removeprefix("@"), f"\1{pattern}"):
            if spelling in self._symbols:
                return [spelling]
        if pattern == "*":
            return list(self._symbols)
        if pattern in self._by_source_name or not re.search(r"[*?[]", pattern):
            return self._by_source_name.get(pattern, [])
        glob = re.compile(translate(pattern)).match
        named = self._by_source_name.items()
        return [symbol for name, symbols in named for symbol in symbols if glob(symbol) or glob(name)]

    def matching_any(self, patterns: Iterable[str]) -> set[str]:
        return {symbol for pattern in patterns for symbol in self.matching(pattern)}
