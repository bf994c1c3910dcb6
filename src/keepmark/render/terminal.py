"""Colour, and making users' text safe to print."""

import os
import re
from collections.abc import Iterator

# Control characters, those that reorder text, and bytes that are not UTF-8
UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
CODE_SPAN = re.compile(r"(``+) (.+?) \1|`([^`]+)`")
STYLES = {"bold": "1", "dim": "2", "red": "1;31", "green": "1;32", "cyan": "1;36"}


def printable(text: str) -> str:
    return text if text.isprintable() else UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def styled(text: str, style: str) -> str:
    """`text`, made printable, and in colour on a terminal that wants it."""
    return f"\x1b[{STYLES[style]}m{printable(text)}\x1b[0m" if _wants_colour() else printable(text)


def _wants_colour() -> bool:
    # Windows' old console prints the codes as they are. Its newer terminals each set one of these.
    knows_codes = os.name != "nt" or any(map(os.environ.get, ("WT_SESSION", "TERM_PROGRAM", "TERM")))
    return (
        os.isatty(1) and knows_codes and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    )


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def spans(sentence: str) -> Iterator[tuple[str, bool]]:
    """The parts of one of our sentences, each with whether it was quoted as code."""
    for index, part in enumerate(CODE_SPAN.split(sentence)):
        if part and index % 4 != 1:
            yield part, index % 4 != 0
