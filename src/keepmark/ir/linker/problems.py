"""What linking has to report."""

from collections.abc import Iterable
from dataclasses import dataclass

from keepmark.ir.errors import IRError


@dataclass(frozen=True)
class Problem:
    severity: str
    """`error` or `warning`."""
    code: str
    subject: str
    """The flag, global or comdat; empty for the module as a whole."""
    message: str
    values: tuple[tuple[str, tuple[str, ...]], ...] = ()
    """Each thing that the modules say, with the files that say it."""
    option: str | None = None
    """The compiler option behind a flag."""

    def __str__(self) -> str:
        lines = [self.message, *(f"  {value}: {', '.join(files)}" for value, files in self.values)]
        return "\n".join(lines + ([f"  set by {self.option}"] if self.option else []))


def grouped(pairs: Iterable[tuple[str, str]]) -> tuple[tuple[str, tuple[str, ...]], ...]:
    """(value, file) pairs as `Problem.values`."""
    files: dict[str, list[str]] = {}
    for value, file in pairs:
        files.setdefault(value, []).append(file)
    return tuple((value, tuple(names)) for value, names in files.items())


class LinkError(IRError):
    """The modules conflict. `problems` has every conflict, and the warnings too."""

    def __init__(self, problems: list[Problem]) -> None:
        super().__init__(problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(str(problem) for problem in self.problems if problem.severity == "error")


class LinkWarning(UserWarning):
    """The modules link, but something may be lost."""
