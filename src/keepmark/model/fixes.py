"""A fix as data: edits to files, and options for a compile or the link. Its sentence is made from those."""

import shlex
from enum import Enum, auto
from typing import NamedTuple


def code_span(text: str) -> str:
    """Fence the text as Markdown does, so that a backtick in it does not end the span."""
    fence = "`"
    while fence in text:
        fence += "`"
    return f"`{text}`" if fence == "`" else f"{fence} {text} {fence}"


class Action(Enum):
    """What an edit does. The first four change the definition named `target`, and the rest change text."""

    ADD_ATTRIBUTE = auto()
    ADD_EXTERN_C = auto()
    REMOVE_SPECIFIER = auto()  # `text` is `static` or `weak`
    RENAME = auto()
    REPLACE = auto()  # `target` becomes `text`
    INSERT_BEFORE = auto()  # `text` goes before the statement of a linker script that holds `target`
    INSERT_AFTER = auto()  # `text` goes after `target`, which is a whole statement of a linker script
    APPEND = auto()  # `text` becomes the file's last line


class Edit(NamedTuple):
    """A change to a source or a linker script. `line` is where `target` stands, if that is known."""

    action: Action
    file: str
    line: int | None
    target: str
    text: str = ""
    section: str | None = None  # the one that the compiler saw on the definition

    @property
    def clause(self) -> str:
        text, where = code_span(self.text), f"{self.file}:{self.line}" if self.line else self.file
        return {
            Action.ADD_ATTRIBUTE: f"add {text}",
            Action.ADD_EXTERN_C: 'declare it `extern "C"`',
            Action.REMOVE_SPECIFIER: f"remove {text}",
            Action.RENAME: f"rename it {text}",
            Action.REPLACE: f"write {text} at {where}",
            Action.INSERT_BEFORE: f"add {text} just before {code_span(self.target)} ({where})",
            Action.INSERT_AFTER: f"add {text} just after {code_span(self.target)} ({where})",
            Action.APPEND: f"add {text} to {where}",
        }[self.action]


class LinkOption(NamedTuple):
    """Words for the link command. They take the place of the word `replace`, or else go at its end."""

    words: tuple[str, ...]
    replace: str | None = None
    advice: str = ""  # the same change as a person would make it, for example in CMake's terms

    @property
    def clause(self) -> str:
        instead = f" in place of {code_span(self.replace)}" if self.replace else ""
        return self.advice or f"link with {code_span(shlex.join(self.words))}{instead}"


class CompileOption(NamedTuple):
    """Words for the command that compiles `source`, which is named as that command names it."""

    source: str
    words: tuple[str, ...]

    @property
    def clause(self) -> str:
        return f"compile {self.source} with {code_span(shlex.join(self.words))}"


class Hint(NamedTuple):
    """A step that only a person can take. It starts in lower case, so that steps can be joined."""

    clause: str


Change = Edit | LinkOption | CompileOption | Hint


class Fix(NamedTuple):
    """All of `changes` are needed. `otherwise` has other ways, which are offered and never applied."""

    changes: tuple[Change, ...]
    otherwise: tuple[Change, ...] = ()
    is_safe: bool = True  # False where it rests on what the programmer probably meant
    summary: str = ""  # a clause that stands for many changes of one kind

    @classmethod
    def of(cls, *changes: Change | str, is_safe: bool = True) -> "Fix":
        """A string stands for a hint."""
        return cls(tuple(map(_as_change, changes)), (), is_safe)

    def then(self, later: "Fix") -> "Fix":
        return Fix(self.changes + later.changes, later.otherwise, self.is_safe and later.is_safe)

    def or_else(self, *changes: Change | str) -> "Fix":
        return self._replace(otherwise=self.otherwise + tuple(map(_as_change, changes)))

    @property
    def is_mechanical(self) -> bool:
        return not any(isinstance(each, Hint) for each in self.changes)

    @property
    def clause(self) -> str:
        first = self.summary or ", and ".join(each.clause for each in self.changes)
        return ", or ".join([first, *(each.clause for each in self.otherwise)])

    @property
    def sentence(self) -> str:
        return f"{self.clause[0].upper()}{self.clause[1:]}."


class Diagnosis(NamedTuple):
    """Why something went wrong, as a clause, and what to do about it."""

    reason: str
    fix: Fix


def _as_change(change: Change | str) -> Change:
    return Hint(change) if isinstance(change, str) else change
