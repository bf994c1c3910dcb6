"""What `check` reports."""

from enum import StrEnum
from typing import NamedTuple

from keepmark.model.fixes import Fix

Place = tuple[str | None, int | None]  # a file and a line


class Severity(StrEnum):
    ERROR = "error"
    NOTE = "note"


class Stop(NamedTuple):
    """A step of a finding's chain, with the place of the reference that leads to it."""

    name: str
    file: str | None
    line: int | None


class Finding(NamedTuple):
    code: str
    severity: str
    name: str
    file: str | None
    line: int | None
    message: str
    fix: str
    group: str | None = None  # the cause that it shares with other findings, as their heading
    section: str | None = None  # of the definition, for `allow`
    is_actionable: bool = True  # a note that asks for nothing is shown only with `--all`
    excess: int | None = None  # bytes over a limit; a baseline excuses no more than it lists
    chain: tuple[Stop, ...] = ()
    image: str | None = None  # the one that it was found in
    remedy: Fix | None = None  # the fix as data, where `fix` is its sentence
    users: tuple[str, ...] = ()  # of a forbidden symbol: the project's functions that lead to it


class Code(NamedTuple):
    """A cause or a kind of finding, with the text that `keepmark explain` prints."""

    name: str
    severity: Severity | None  # the highest that it is given; None for a cause that is no finding
    summary: str
    detail: str
    remedy: str = ""

    def finding(self, name: str, place: Place, message: str, fix: str = "") -> Finding:
        return Finding(self.name, self.severity or Severity.NOTE, name, *place, message, fix or self.remedy)
