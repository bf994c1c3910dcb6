"""Capturing a link that writes a PE image: by lld-link, by ld.lld for MinGW, or by GNU ld.

Each says what it loaded on standard error, among the user's messages, so each needs a second run.
"""

import os
import re
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from keepmark.analysis.evidence import Evidence, Flavor
from keepmark.link.arguments import INPUT, Argument, values_of
from keepmark.link.coff import arguments as link_style
from keepmark.watch.command import Command
from keepmark.watch.link.capture import INLINE_REMARKS, NoImageError, OneRun
from keepmark.watch.link.gnu import GnuCapture, without_side_effects
from keepmark.watch.process import Outcome
from keepmark.watch.scratch import Scratch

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


class CoffCapture(GnuCapture):
    @property
    def _has_gnu_options(self) -> bool:
        return self._flavor is Flavor.MINGW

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

    def one_run(self, given: Command, scratch: Scratch) -> OneRun:
        if self._linker.name == "bfd" or any(PRINTING.fullmatch(name) for name in self._option_names()):
            return OneRun()
        return OneRun(["-Xlink=-map:-" if self._has_gnu_options else "-map:-"])

    def without_ours(self, run: Outcome) -> Outcome:
        stdout = run.stdout or b""
        start = MAP_START.search(stdout)
        return run._replace(stdout=stdout[: start.start()]) if start else run

    def gather(self, stdout: bytes | None, folder: str, errors: bytes | None) -> Iterator[Evidence]:
        failed = errors is not None
        if stdout and MAP_START.search(stdout):  # with the map in hand, a second run need only load the files
            done = self._load_only(Path(folder), failed=False)
            yield self._evidence(self.output, done.stdout, done.stderr)._replace(symbol_map=stdout)
        image = os.path.join(folder, "image" + (os.path.splitext(self.output)[1] or ".exe"))
        if self._linker.name == "bfd":
            yield self._link_privately(self._harmless(), image, failed)
            return
        cache, map_path = Path(folder, "cache"), Path(folder, "map")
        options = ["-verbose", f"-map:{map_path}", f"-lldltocache:{cache}", f"-mllvm:{INLINE_REMARKS}"]
        done = self._run_lld(options, image, failed)
        evidence = self._evidence(image, done.stdout, done.stderr)
        evidence = evidence._replace(symbol_map=self._on_single_lines(map_path.read_bytes()))
        yield evidence
        yield evidence._replace(generated=self._generated(Path(folder), cache, failed))

    def _split_arguments(self, words: Sequence[str]) -> Iterable[Argument]:
        return super()._split_arguments(words) if self._has_gnu_options else link_style.split_arguments(words)

    def link_again(self, folder: str) -> subprocess.CompletedProcess[bytes]:
        if self._linker.name == "bfd":
            return self._run_for_errors(self._harmless(), folder)
        options = ["-errorlimit:0", *["-wx"] * ("wx" in self._option_names())]
        return self.command.run(self._lld_words(options, os.path.join(folder, os.path.basename(self.output))))

    def _run_lld(self, options: list[str], image: str, failed: bool) -> subprocess.CompletedProcess[bytes]:
        done = self._run(self.command, self._lld_words([*options, *["-force"] * failed], image))
        if done.returncode:
            raise NoImageError(self.output, done, _labels(done.stderr))
        return done

    def _lld_words(self, options: list[str], image: str) -> list[str]:
        options = [*options, "-demangle:no"]
        if self._has_gnu_options:
            passed = (f"-Xlink={each}" for each in options)
            return [*without_side_effects(self._harmless()), *passed, "-o", image]
        return [*(word for each in self._harmless() for word in each.words), *options, f"-out:{image}"]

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

    def _harmless(self) -> list[Argument]:
        """The arguments, but for those of this format's own that write a file or print."""
        if not self._has_gnu_options:
            return [argument for argument in self._arguments if not WRITING.fullmatch(argument.name)]

        def is_harmless(argument: Argument) -> bool:
            passed = link_style.split_arguments([argument.value] if argument.name == "Xlink" else [])
            return argument.name not in GNU_WRITING and not any(
                WRITING.fullmatch(each.name) for each in passed
            )

        return list(filter(is_harmless, self._arguments))


def _labels(log: bytes) -> list[bytes]:
    """The files that lld read. It logs a member with the short name of an archive that it logged before."""
    labels = READING.findall(log)
    paths = {os.path.basename(label): label for label in labels}
    parts = (label.partition(b"(") for label in labels)
    return [paths.get(name, name) + bracket + member if bracket else name for name, bracket, member in parts]
