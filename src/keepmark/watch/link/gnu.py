"""Capturing a link by a linker with GNU-style options that writes ELF."""

import os
import subprocess
import tempfile
from collections.abc import Sequence
from typing import TYPE_CHECKING

from keepmark.errors import KeepmarkError
from keepmark.link.arguments import last_value, values_of
from keepmark.link.facts import Linker
from keepmark.link.gnu.arguments import split_arguments
from keepmark.objects.contents import Format, open_contents
from keepmark.watch.link import listing
from keepmark.watch.link.capture import Captured, no_image, undefined_symbols
from keepmark.watch.link.plan import LinkerCommand

if TYPE_CHECKING:  # these import numpy, which a link that fails never needs
    from keepmark.watch.link.elf import ElfLink
    from keepmark.watch.link.lto import Optimiser

PAST_ERRORS = ["--noinhibit-exec", "--warn-unresolved-symbols", "--no-demangle"]


class GnuCapture:
    def __init__(self, command: LinkerCommand, linker: Linker) -> None:
        self._command = command
        self._linker = linker
        self._arguments = list(split_arguments(command.arguments))

    @property
    def is_relocatable(self) -> bool:
        return bool(values_of(self._arguments, "relocatable"))

    @property
    def output(self) -> str:
        return last_value(self._arguments, "output", default="a.out")

    def flags_for_one_run(self) -> list[str]:
        if self._linker.name == "lld" and listing.has_free_stdout(self._arguments):
            return listing.listing_flags("lld", self._arguments)
        return []

    def foreign_output(self, stdout: bytes) -> bytes:
        rest = (
            line for line in stdout.splitlines(keepends=True) if not line.startswith(listing.LISTED_PREFIXES)
        )
        return b"".join(
            line for line in rest if not listing.split_label(os.fsdecode(line.removesuffix(b"\n")))
        )

    def read(self, stdout: bytes, folder: str, given: Sequence[str]) -> Captured:
        if open_contents(self.output).format is Format.ELF:  # and not --oformat=binary
            link = self._open(stdout, b"", self.output, self._optimiser(folder))
            if not link.needs_optimiser:
                return Captured(link.analyse(given, stdout), self.output)
        return self.repeat(folder, given, failed=False)

    def repeat(self, folder: str, given: Sequence[str], failed: bool) -> Captured:
        image = os.path.join(folder, os.path.basename(self.output))
        flags = listing.listing_flags(self._linker.name, self._arguments) + (PAST_ERRORS if failed else [])
        done, optimiser = self._link_privately(folder, flags, image)
        if done.returncode and "--print-map" in flags:  # mold 1 crashes on mapping a --defsym
            flags.remove("--print-map")
            done, optimiser = self._link_privately(folder, flags, image)
        if not os.path.exists(image) or (done.returncode and not failed):
            loaded = listing.read_listing(self._linker.name, done.stdout, done.stderr).loaded
            raise no_image(self.output, done, loaded)
        if open_contents(image).format is not Format.ELF:
            raise KeepmarkError(f"{self.output}: not an image of a format that keepmark reads")
        link = self._open(done.stdout, done.stderr, image, optimiser)
        analysis = link.analyse(given, done.stdout + done.stderr)
        return Captured(analysis, image, undefined_symbols(done.stderr))

    def _link_privately(
        self, folder: str, flags: list[str], image: str
    ) -> tuple[subprocess.CompletedProcess[bytes], "Optimiser"]:
        optimiser = self._optimiser(folder)
        command, its_flags = optimiser.prepare(self._command)
        words = [*listing.without_side_effects(self._arguments), *its_flags, *flags, "-o", image]
        return command.run(words), optimiser

    def _optimiser(self, folder: str) -> "Optimiser":
        from keepmark.watch.link.lto import Optimiser

        return Optimiser(self._linker.name, self._arguments, tempfile.mkdtemp(dir=folder))

    def _open(self, stdout: bytes, stderr: bytes, image: str, optimiser: "Optimiser") -> "ElfLink":
        from keepmark.watch.link.elf import ElfLink

        listed = listing.read_listing(self._linker.name, stdout, stderr)
        return ElfLink(self._linker, self._arguments, listed, image, optimiser)
