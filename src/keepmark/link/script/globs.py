"""Wildcards as linkers read them."""

import fnmatch
import re
from functools import cache

WILDCARD = re.compile(r"[*?\[\\]")


def literal_prefix(pattern: str) -> str:
    return WILDCARD.split(pattern, maxsplit=1)[0]


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    unescaped = re.sub(r"\\([*?\[])|\\(.)", lambda escape: escape[2] or f"[{escape[1]}]", pattern)
    return re.compile(fnmatch.translate(unescaped.replace("[^", "[!")))


def matches(pattern: str, name: str) -> bool:
    return pattern == "*" or _compiled(pattern).match(name) is not None
