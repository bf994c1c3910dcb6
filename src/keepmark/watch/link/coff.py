"""Capturing a link that writes a PE image: by lld-link, by ld.lld for MinGW, or by GNU ld.

Each says what it loaded on standard error, among the user's messages, so each needs a second run.
"""

import os
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from keepmark.link.arguments import INPUT, Argument, values_of
from keepmark.link.coff import arguments as link_style
from keepmark.link.facts import Linker, State
from keepmark.link.gnu import arguments as gnu_style
from keepmark.watch.link import listing
from keepmark.watch.link.capture import Captured, no_image, undefined_symbols
from keepmark.watch.link.gnu import PAST_ERRORS
from keepmark.watch.link.plan import LinkerCommand

# Options of lld-link that write a file, or print
WRITING = re.compile(
    r"out|(lld)?map(info)?|pdb(stripped)?|implib|output-def|manifest(file|input)?|linkrepro.*|reproduce|time(-trace.*)?"
    r"|lldltocache.*|lldsavetemps|lto-obj-path|thinlto-emit-.*|dwodir|print-.*|summary|verbose|wx|demangle"
)
PRINTING = re.compile(
    r"map(info)?|v|verbose|version|help|\?|###|time|summary|print-.*|linkrepro.*|reproduce|thinlto-index-only"
)
MAP_START = re.compile(rb"^ .*\n\n Timestamp is ", re.MULTILINE)
REGULAR = "regular.obj"  # full LTO's output
GNU_WRITING = ("pdb", "base-file", "map")
READING = re.compile(rb"^[^\n:]*: Reading (.*)$", re.MULTILINE)


class CoffCapture:
    def __init__(self, command: LinkerCommand, linker: Linker, has_gnu_options: bool) -> None:
        self._command, self._linker, self._has_gnu_options = command, linker, has_gnu_options
        split = gnu_style.split_arguments if has_gnu_options else link_style.split_arguments
        self._arguments = list(split(command.arguments))

    @property
    def is_relocatable(self) -> bool:
        return bool(values_of(self._arguments, "relocatable"))

    @property
    def output(self) -> str:
        if not (self._has_gnu_options or values_of(self._arguments, INPUT, "wholearchive", "defaultlib")):
            return ""  # it only makes an import library of a .def file
        if named := values_of(self._arguments, "output", "out"):
            return named[-1]
        is_dll = values_of(self._arguments, "dll", "shared") and self._linker.name != "bfd"
        first = ["a"] if self._has_gnu_options else values_of(self._arguments, INPUT, "wholearchive")
        suffix = ".dll" if is_dll else ".sys" if values_of(self._arguments, "driver") else ".exe"
        return os.path.splitext(os.path.basename(next(filter(None, first), "a")))[0] + suffix

    def flags_for_one_run(self) -> list[str]:
        if self._linker.name == "bfd" or any(PRINTING.fullmatch(name) for name in self._option_names()):
            return []
        return ["-Xlink=-map:-" if self._has_gnu_options else "-map:-"]

    def foreign_output(self, stdout: bytes) -> bytes:
        start = MAP_START.search(stdout)
        return stdout[: start.start()] if start else stdout

    def read(self, stdout: bytes, folder: str, given: Sequence[str]) -> Captured:
        """With the map in hand, the second run can stop once it has loaded its files."""
        from keepmark.watch.link.coff_link import LldLink

        done = self._load_only(Path(folder), failed=False)
        link = LldLink(self._linker, self._arguments, self._has_gnu_options, self.output, done)
        if MAP_START.search(stdout) and not link.needs_optimiser:
            analysis = link.analyse(given, stdout, [])
            if analysis.outcome.states.max(initial=0) < State.KEPT_UNEXPLAINED:  # or lld loaded more later on
                return Captured(analysis, self.output)
        return self.repeat(folder, given, failed=False)

    def repeat(self, folder: str, given: Sequence[str], failed: bool) -> Captured:
        from keepmark.watch.link.coff_link import GnuLink, LldLink
        from keepmark.watch.link.lto import INLINE_REMARKS, Optimiser

        home = Path(folder, "link")
        home.mkdir()
        image = os.path.join(folder, "image" + (os.path.splitext(self.output)[1] or ".exe"))
        if self._linker.name == "bfd":
            optimiser = Optimiser("bfd", self._arguments, str(home))
            command, flags = optimiser.prepare(self._command)
            flags += listing.listing_flags("bfd", self._arguments) + (PAST_ERRORS if failed else [])
            done = command.run([*self._harmless_words(), *flags, "-o", image])
            if not os.path.exists(image) or (done.returncode and not failed):
                raise no_image(self.output, done, ())
            analysis = GnuLink(self._linker, self._arguments, image, done, optimiser).analyse(given)
        else:
            cache, map_path = home / "cache", home / "map"
            options = ["-verbose", f"-map:{map_path}", f"-lldltocache:{cache}", f"-mllvm:{INLINE_REMARKS}"]
            done = self._run_lld(options, image, failed)
            link = LldLink(self._linker, self._arguments, self._has_gnu_options, image, done)
            generated = self._generated(Path(folder), cache, failed) if link.needs_optimiser else []
            analysis = link.analyse(given, map_path.read_bytes(), generated)
        return Captured(analysis, image, undefined_symbols(done.stderr))

    def _run_lld(self, options: list[str], image: str, failed: bool) -> subprocess.CompletedProcess[bytes]:
        options = [*options, "-demangle:no", *(("-force:unresolved", "-errorlimit:0") if failed else ())]
        if self._has_gnu_options:
            done = self._command.run(
                [*self._harmless_words(), *(f"-Xlink={each}" for each in options), "-o", image]
            )
        else:
            done = self._command.run([*self._harmless_words(), *options, f"-out:{image}"])
        if done.returncode:
            raise no_image(self.output, done, _labels(done.stderr))
        return done

    def _load_only(self, folder: Path, failed: bool) -> subprocess.CompletedProcess[bytes]:
        """Asked for ThinLTO's indices alone, lld stops before it links, and leaves full LTO's output."""
        options = ["-verbose", "-thinlto-index-only", f"-thinlto-prefix-replace:;{folder}/index/"]
        return self._run_lld(
            [*options, f"-lto-obj-path:{folder / REGULAR}"], str(folder / "unlinked"), failed
        )

    def _generated(self, folder: Path, cache: Path, failed: bool) -> list[str]:
        """The optimiser's outputs. /lldsavetemps would write them beside the user's inputs."""
        if not (folder / REGULAR).exists():
            self._load_only(folder, failed)
        outputs = [folder / REGULAR, *sorted(cache.glob("llvmcache-*"))]
        return [str(path) for path in outputs if path.is_file() and path.stat().st_size]

    def _option_names(self) -> list[str]:
        passed = link_style.split_arguments(values_of(self._arguments, "Xlink"))
        return [argument.name.lower() for argument in (*self._arguments, *passed)]

    def _harmless_words(self) -> list[str]:
        if not self._has_gnu_options:
            return [
                word for name, _, words in self._arguments if not WRITING.fullmatch(name) for word in words
            ]

        def is_harmless(argument: Argument) -> bool:
            passed = link_style.split_arguments([argument.value] if argument.name == "Xlink" else [])
            return argument.name not in GNU_WRITING and not any(
                WRITING.fullmatch(each.name) for each in passed
            )

        return listing.without_side_effects(list(filter(is_harmless, self._arguments)))


def _labels(log: bytes) -> list[bytes]:
    """The files that lld read. It logs a member with the short name of an archive that it logged before."""
    labels = READING.findall(log)
    paths = {os.path.basename(label): label for label in labels}
    parts = (label.partition(b"(") for label in labels)
    return [paths.get(name, name) + bracket + member if bracket else name for name, bracket, member in parts]
