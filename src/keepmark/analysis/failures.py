"""Reading why a link failed, from the messages of a private run in the C locale with no demangling."""

import os
import re
from collections.abc import Iterable

from keepmark.model.failures import Failure, Undefined

UNDEFINED = re.compile(
    r"undefined (?:reference to (?:symbol )?[`']([^'@\n]+)[^'\n]*'|(?:\w+ )?symbol: (?:\S+: )?(\S+))"
    r'|^ +"(\S+)", referenced from'
    r"|undefined reference(?: due to \S+)?: (\S+)",
    re.MULTILINE,
)
BY_LIBRARY = re.compile(
    r"(?<!\S)(\S+\.so[.\d]*): (?:error: )?undefined reference to [`']([^'\n]+)'"
    r"|: (\S+)\n>>> referenced by (\S+\.so[.\d]*)\s"
)
DUPLICATE = re.compile(
    r"multiple definition of [`']([^'\n]+)'|duplicate symbol:(?: .*:)? (\S+)$|^duplicate symbol '(.+)' in",
    re.MULTILINE,
)
# GNU ld and lld give the amount, and gold does not.
OVERFLOW = re.compile(
    r"region [`']([^'\n]+)':? overflowed by (\d+) byte|overflows end of region (\S+)()"
    r"|will not fit in region `([^'\n]+)'()"
)
NO_ERROR = re.compile(r"^collect2|\b(?:warning|NOTE|note): |: [Ii]n function |^>>>|^\s*$")


def read_failure(errors: bytes) -> Failure:
    lines = os.fsdecode(errors).splitlines()
    text = "\n".join(line for line in lines if not NO_ERROR.search(line))
    overflows: dict[str, int | None] = {}
    for groups in OVERFLOW.findall(text):  # lld has a line for each section, and the largest is the whole
        region, amount = "".join(groups[::2]), int("".join(groups[1::2]) or 0)
        if not amount >> 63:  # That is a negative amount: the sections lie below the region.
            overflows[region] = max(overflows.get(region) or 0, amount) or None
    users = {
        one or other: first or last for first, one, other, last in BY_LIBRARY.findall(os.fsdecode(errors))
    }
    undefined = [Undefined(name, needed_by=users.get(name)) for name in _names(UNDEFINED.findall(text))]
    return Failure(first_error(errors), undefined, _names(DUPLICATE.findall(text)), overflows)


def first_error(messages: bytes) -> str:
    lines = [line for line in os.fsdecode(messages).splitlines() if "emoving unused section" not in line]
    errors = [line for line in lines if not NO_ERROR.search(line)]
    # GNU ld gives its reason on the line before a "bad value".
    telling = (line for line in errors if "error" in line and not line.endswith("adding symbols: bad value"))
    return next(telling, next(iter(errors or lines), "no message"))


def _names(matches: Iterable[tuple[str, ...]]) -> list[str]:
    return list(dict.fromkeys(map("".join, matches)))
