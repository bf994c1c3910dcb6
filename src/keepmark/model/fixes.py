"""What to do about a loss."""

from enum import Enum, auto
from typing import NamedTuple


class Change(Enum):
    """What a fix edits."""

    RETAIN = auto()  # it adds `retain` to the definition, and nothing else
    MARKS = auto()
    DEFINITION = auto()  # its linkage, its initialiser or the name of its section
    SCRIPT = auto()
    COMPILE_OPTIONS = auto()
    LINK_OPTIONS = auto()


class Fix(NamedTuple):
    change: Change
    clause: str  # it starts in lower case, so that fixes can be joined


class Account(NamedTuple):
    """Why a definition was lost, and a clause that says what to do."""

    reason: str
    fix: str

    def as_sentences(self) -> "Account":
        return Account(self.reason, f"{self.fix[0].upper()}{self.fix[1:]}.")
