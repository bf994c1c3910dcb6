"""Constants as Python's values, for module flags and the arguments of annotations."""

import re
from dataclasses import dataclass

from keepmark.ir.syntax.cursor import tidy

_INTEGER = re.compile(r"i[0-9]{1,7} (-?[0-9]{1,400}|true|false)")


@dataclass(frozen=True)
class Verbatim:
    """A value that Python has no type for, as it is written: `[2 x i32] [i32 14, i32 0]`."""

    text: str

    def __str__(self) -> str:
        return self.text


def integer_of(typed: str) -> int | None:
    match = _INTEGER.fullmatch(tidy(typed))
    return int({"true": "1", "false": "0"}.get(match[1], match[1])) if match else None
