"""What each format's way of capturing a link offers."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from keepmark.build.link.plan import LinkerCommand, identify
from keepmark.errors import KeepmarkError
from keepmark.link.facts import InputFile

if TYPE_CHECKING:
    from keepmark.record.writer import Analysis


class NoImageError(KeepmarkError):
    """The private link failed."""

    def __init__(self, message: str, loaded: Sequence[InputFile] = ()) -> None:
        super().__init__(message)
        self.loaded = loaded  # as far as it got


class Captured(NamedTuple):
    analysis: "Analysis"
    image: str  # the file that was analysed, which may be a private one
    undefined: Sequence[str] = ()  # the symbols that a failed link lacked


class Capture(Protocol):
    @property
    def is_relocatable(self) -> bool:
        """Whether the output is an object again, as with `ld -r`."""

    @property
    def output(self) -> str: ...

    def flags_for_one_run(self) -> list[str]:
        """Linker flags that make the user's own run print all that we need; none if a second run must."""

    def foreign_output(self, stdout: bytes) -> bytes:
        """The part of that run's standard output that our flags did not cause."""

    def read(self, stdout: bytes, folder: str, given: Sequence[str]) -> Captured:
        """Analyse the link from that run's output. `folder` is private; `given` are the user's arguments."""

    def repeat(self, folder: str, given: Sequence[str], failed: bool) -> Captured:
        """Link again in `folder`, and analyse that. If the user's link `failed`, make this one go through."""


def capture_for(command: LinkerCommand) -> Capture:
    from keepmark.build.link.gnu import GnuCapture

    return GnuCapture(command, identify(command))
