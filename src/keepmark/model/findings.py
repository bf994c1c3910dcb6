"""What `check` reports."""

from enum import StrEnum
from typing import NamedTuple


class Severity(StrEnum):
    ERROR = "error"
    NOTE = "note"


class Finding(NamedTuple):
    code: str
    severity: str
    name: str
    file: str | None
    line: int | None
    message: str
    fix: str
