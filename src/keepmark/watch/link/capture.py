"""What each format's way of capturing a link offers."""

import os
import re
import subprocess
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from keepmark.errors import KeepmarkError
from keepmark.link.facts import APPLE_LD, InputFile
from keepmark.watch.link.listing import split_label
from keepmark.watch.link.plan import LinkerCommand, identify, last_message

if TYPE_CHECKING:
    from keepmark.record.writer import Analysis

MACHO_PROGRAM = re.compile(r"\bld64\b|-flavor darwin")
LINK_PROGRAM = re.compile(r"\blld-link\b|-flavor link")
MINGW_PROGRAM = re.compile(r"-(mingw32\w*|cygwin)-")
PE_EMULATION = re.compile(r"(-m)?(i386pep?|(arm64(ec|x)?|aarch64|thumb2)pe)")
UNDEFINED = re.compile(
    rb"undefined (?:reference to [`']([^'\n]+)'|(?:\w+ )?symbol: (\S+))" rb'|^ +"(\S+)", referenced from',
    re.MULTILINE,
)


class NoImageError(KeepmarkError):
    """The private link failed."""

    def __init__(self, message: str, loaded: Sequence[InputFile] = ()) -> None:
        super().__init__(message)
        self.loaded = loaded  # as far as it got


def no_image(output: str, done: subprocess.CompletedProcess[bytes], labels: Iterable[bytes]) -> NoImageError:
    """`labels` name the files that the linker got as far as loading."""
    loaded = [InputFile(*file, 0) for file in map(split_label, map(os.fsdecode, labels)) if file]
    return NoImageError(f"{output}: the second, private link failed: {last_message(done)}", loaded)


def undefined_symbols(messages: bytes) -> list[str]:
    return list(dict.fromkeys(os.fsdecode(b"".join(names)) for names in UNDEFINED.findall(messages)))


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
    linker, words = identify(command), command.arguments
    program = " ".join(map(os.path.basename, command.program))
    if linker.name == APPLE_LD or MACHO_PROGRAM.search(program):
        from keepmark.watch.link.macho import MachCapture

        return MachCapture(command, linker)
    is_link = LINK_PROGRAM.search(program)
    if is_link or MINGW_PROGRAM.search(program) or any(map(PE_EMULATION.fullmatch, words)):
        from keepmark.watch.link.coff import CoffCapture

        return CoffCapture(command, linker, has_gnu_options=not is_link)
    from keepmark.watch.link.gnu import GnuCapture

    return GnuCapture(command, linker)
