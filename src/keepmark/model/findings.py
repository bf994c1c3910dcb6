"""What `check` reports."""

from enum import StrEnum
from typing import Any, NamedTuple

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


class Caller(NamedTuple):
    """A function of the project's that leads to a forbidden symbol, with the place of one such reference."""

    name: str
    file: str | None = None
    line: int | None = None
    parameters: str = ""  # of a C++ function, where they are known
    is_beside_symbol: bool = False  # It has an inlined copy of a function that the image also holds whole.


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
    users: tuple[Caller, ...] = ()  # of a forbidden symbol
    how: str = ""  # the part of `message` that tells `chain`

    def with_fix(self, fix: Fix) -> "Finding":
        return self._replace(fix=fix.sentence, remedy=fix)

    def error_if(self, condition: object) -> "Finding":
        """Otherwise it is a note."""
        return self._replace(severity=Severity.ERROR if condition else Severity.NOTE)


class Code(NamedTuple):
    """A cause or a kind of finding. `keepmark explain` and the manual's reference print its text.

    The text is Markdown: a sentence that says what is found, paragraphs that say why that matters, and then
    an indented example after each of the lines `Bad:` and `Good:`.
    """

    name: str
    severity: Severity | None  # the highest that it is given; None for a cause that is no finding
    text: str | None  # None under `python -OO`, which drops docstrings

    @property
    def body(self) -> str:
        """All that follows the summary."""
        import textwrap  # Every compile imports this module, and none needs the text.

        return textwrap.dedent((self.text or "").partition("\n\n")[2]).strip()

    @property
    def summary(self) -> str:
        return " ".join((self.text or "").partition("\n\n")[0].split())

    @property
    def detail(self) -> str:
        """The body as one paragraph, without the examples."""
        return " ".join(self.body.partition("Bad:\n")[0].split())

    def finding(self, name: str, place: Place, message: str, fix: Fix | str, **more: Any) -> Finding:
        """A string for `fix` is a sentence that only a person can act on. `more` sets other fields."""
        found = Finding(self.name, self.severity or Severity.NOTE, name, *place, message, "")._replace(**more)
        return found._replace(fix=fix) if isinstance(fix, str) else found.with_fix(fix)
