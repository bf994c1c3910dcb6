"""Errors in IR, and where in a file they are."""

from typing import NamedTuple

from keepmark.errors import KeepmarkError


class IRError(KeepmarkError):
    """A module cannot be read, edited or written as asked."""


class ParseError(IRError):
    """Text that is not LLVM IR. Lines and columns count from 1."""

    def __init__(self, file: str, line: int, column: int, message: str) -> None:
        super().__init__(file, line, column, message)
        self.file, self.line, self.column, self.message = file, line, column, message

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}: {self.message}"


class Origin(NamedTuple):
    """Where a piece of text starts: at `offset` in `source`, the whole text of `file`.

    Lines are counted only when there is an error to report.
    """

    file: str
    source: str
    offset: int = 0

    def error(self, position: int, message: str) -> ParseError:
        """The error for what stands `position` characters into the piece."""
        at = self.offset + position
        line = self.source.count("\n", 0, at) + 1
        return ParseError(self.file, line, at - self.source.rfind("\n", 0, at), message)

    def error_at(self, text: str, message: str) -> ParseError:
        """The error for the first place that says `text`."""
        return self.error(max(self.source.find(text), 0), message)

    def __repr__(self) -> str:
        return f"Origin({self.file!r}, offset={self.offset})"
