"""The interface through which each flavor of linker is made to give evidence."""

import subprocess
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from keepmark.analysis.evidence import Evidence, Flavor
from keepmark.analysis.failures import first_error
from keepmark.analysis.labels import on_single_lines, split_label
from keepmark.errors import KeepmarkError
from keepmark.link.arguments import Argument, values_of
from keepmark.link.facts import Linker
from keepmark.link.gnu.arguments import split_arguments
from keepmark.watch.command import Command
from keepmark.watch.link.plan import LinkerCommand
from keepmark.watch.process import Outcome
from keepmark.watch.scratch import Scratch

INLINE_REMARKS = "-pass-remarks=inline"


class NoImageError(KeepmarkError):
    """The private link failed. `labels` name the files that the linker got as far as loading."""

    def __init__(
        self, output: str, done: subprocess.CompletedProcess[bytes], labels: Iterable[bytes]
    ) -> None:
        super().__init__(f"{output}: the second, private link failed: {first_error(done.stderr)}")
        self.loaded = list(filter(None, map(split_label, labels)))


class OneRun(NamedTuple):
    """What makes the user's own link give all the evidence, with the same image."""

    flags: Sequence[str] = ()  # for the linker; none if a second link must give it
    options: Sequence[str] = ()  # for the driver
    variables: Mapping[str, str] = {}
    launcher: Sequence[str] = ()  # what starts the user's command


class Capture(ABC):
    def __init__(self, command: LinkerCommand, linker: Linker, flavor: Flavor) -> None:
        self.command, self._linker, self._flavor = command, linker, flavor
        self._arguments = list(self._split_arguments(command.arguments))

    @property
    def is_relocatable(self) -> bool:
        """Whether the output is an object again, as with `ld -r`."""
        return bool(values_of(self._arguments, "r" if self._flavor is Flavor.DARWIN else "relocatable"))

    @property
    def uses_colour(self) -> bool:
        """Whether its messages would have been in colour, had they gone straight to a terminal."""
        return self._linker.name in ("lld", "mold")

    @property
    @abstractmethod
    def output(self) -> str: ...

    @abstractmethod
    def one_run(self, given: Command, scratch: Scratch) -> OneRun:
        """`given` is the user's command."""

    @abstractmethod
    def without_ours(self, run: Outcome) -> Outcome | None:
        """A run that has not failed, less the output that we caused. None if only a plain run can tell."""

    @abstractmethod
    def gather(self, stdout: bytes | None, folder: str, errors: bytes | None) -> Iterator[Evidence]:
        """Ever fuller evidence, the cheapest first. The caller stops as soon as one is enough.

        `stdout` is that of the user's run, if it had our flags. Private links work in `folder`; if the user's
        link failed with `errors`, they are made to go on past those.
        """

    @abstractmethod
    def link_again(self, folder: str) -> subprocess.CompletedProcess[bytes]:
        """A private link that fails as the user's did, with every error, and with symbols not demangled."""

    def bare_evidence(self) -> Evidence:
        return self._evidence("", b"")

    def _split_arguments(self, words: Sequence[str]) -> Iterable[Argument]:
        return split_arguments(words, self._linker.name)

    def _evidence(self, image: str, stdout: bytes, stderr: bytes = b"") -> Evidence:
        return Evidence(self._flavor, self._linker, self._arguments, image, stdout, stderr, self.output)

    def _run(self, command: LinkerCommand, words: Sequence[str]) -> subprocess.CompletedProcess[bytes]:
        done = command.run(words)
        done.stdout, done.stderr = self._on_single_lines(done.stdout), self._on_single_lines(done.stderr)
        return done

    def _on_single_lines(self, messages: bytes) -> bytes:
        return on_single_lines(messages, (argument.value for argument in self._arguments))
