"""What a pass is, and running several."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol

from keepmark.ir.module import Module

Report = Callable[[str, str], None]
"""Takes the name of the global that a remark is about, or "", and the remark."""


class Pass(Protocol):
    """Valid IR goes in and comes out. A pass is usually a frozen dataclass, whose fields are its options."""

    @property
    def name(self) -> str: ...

    def apply(self, module: Module, report: Report) -> None: ...


class Remark(NamedTuple):
    pass_name: str
    subject: str
    message: str

    def __str__(self) -> str:
        return ": ".join(part for part in self if part)


def unheard(subject: str, message: str) -> None:
    """The `Report` when nobody wants remarks. A pass can test for it, and spare itself the wording."""


def run_passes(module: Module, passes: Iterable[Pass], *, remarks: bool = True) -> list[Remark]:
    """Apply each pass in turn, and return what they had to say. Without `remarks`, some are faster."""
    said: list[Remark] = []
    for each in passes:

        def report(subject: str, message: str, pass_name: str = each.name) -> None:
            said.append(Remark(pass_name, subject, message))

        module._settle()  # A pass trusts the attributes that it finds.
        each.apply(module, report if remarks else unheard)
    return said
