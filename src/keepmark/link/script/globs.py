"""Wildcards as linkers read them."""

import fnmatch
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache

WILDCARD = re.compile(r"[*?\[\\]")
NOT_LITERAL = re.compile(r"[*?]|\[[!^]?\]?[^\]]*\]?|\\.?")
KEY_LENGTH = 8
FEW_GLOBS = 8  # it is quicker to try each of these


def literal_prefix(pattern: str) -> str:
    return WILDCARD.split(pattern, maxsplit=1)[0]


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    unescaped = re.sub(r"\\([*?\[])|\\(.)", lambda escape: escape[2] or f"[{escape[1]}]", pattern)
    return re.compile(fnmatch.translate(unescaped.replace("[^", "[!")))


def matches(pattern: str, name: str) -> bool:
    if not WILDCARD.search(pattern):
        return pattern == name
    return pattern == "*" or _compiled(pattern).match(name) is not None


class GlobIndex:
    """Finds the few globs that may match a name, without trying each of thousands.

    A glob is filed under its rarest piece of literal text, which any name that it matches must hold.
    """

    def __init__(self, globs: Iterable[str]) -> None:
        keys = {glob: _keys(glob) for glob in globs}
        self._few = list(keys) if len(keys) <= FEW_GLOBS else None
        counts = Counter(key for each in keys.values() for key in each)
        self._filed: defaultdict[tuple[bool, str], list[str]] = defaultdict(list)
        for glob, each in keys.items():
            self._filed[min(each, key=counts.__getitem__)].append(glob)
        self._shapes = sorted({(is_prefix, len(text)) for is_prefix, text in self._filed})

    def candidates(self, name: str) -> list[str]:
        if self._few is not None:
            return self._few
        keys = {
            (is_prefix, name[start : start + length]): None
            for is_prefix, length in self._shapes
            for start in range(1 if is_prefix else len(name) - length + 1)
        }
        return [glob for key in keys for glob in self._filed.get(key, ())]

    def matching(self, name: str) -> list[str]:
        return [glob for glob in self.candidates(name) if matches(glob, name)]


def _keys(glob: str) -> list[tuple[bool, str]]:
    """Pieces of the glob's literal text, each with whether it must start the name."""
    prefix, *runs = NOT_LITERAL.split(glob)
    starts = ((run, start) for run in runs if run for start in range(max(1, len(run) - KEY_LENGTH + 1)))
    return [(True, prefix), *((False, run[start : start + KEY_LENGTH]) for run, start in starts)]
