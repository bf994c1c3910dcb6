"""Capturing a link by ld64.lld or Apple's linker. Apple's gets only the flags that its manual describes."""

import os
import re
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from keepmark.analysis.evidence import Evidence
from keepmark.analysis.labels import split_label
from keepmark.link.arguments import Argument, last_value, values_of
from keepmark.link.facts import APPLE_LD
from keepmark.link.macho.arguments import split_arguments
from keepmark.watch.command import Command
from keepmark.watch.link.capture import INLINE_REMARKS, Capture, NoImageError, OneRun
from keepmark.watch.process import Outcome
from keepmark.watch.scratch import Scratch

PRINTING = re.compile(r"t|v|map|why_?load|why_live|version_details|verbose|print[-_].*|Rpass.*|lto-debug-.*")
WRITING = re.compile(
    r"o|dependency_info|object_path_lto|cache_path_lto|prune_.*_lto|save-temps|reproduce|time-trace.*|dot"
    r"|thinlto-(cache|emit)-.*|bitcode_symbol_map|fatal_warnings|demangle"
)
PLAIN_MAP_VERSION = (16,)  # before it, -demangle applies to the map as well
MAP_START = b"# Path: "


class MachCapture(Capture):
    @property
    def output(self) -> str:
        """For a universal image, the file that the driver joins the links of each CPU into."""
        own = last_value(self._arguments, "o", default="a.out")
        is_part = values_of(self._arguments, "arch_multiple")
        return last_value(self._arguments, "final_output", default=own) if is_part else own

    def one_run(self, given: Command, scratch: Scratch) -> OneRun:
        names = (argument.name for argument in self._arguments)
        is_busy = any(PRINTING.fullmatch(name) or name == "arch_multiple" for name in names)
        is_busy |= self._linker.name == APPLE_LD or self._linker.version < PLAIN_MAP_VERSION
        return OneRun([] if is_busy or self.output == "-" else ["-t", "-why_load", "-map", "-"])

    def without_ours(self, run: Outcome) -> Outcome:
        stdout = run.stdout or b""
        lines = (
            line
            for line in self._split(stdout)[0].splitlines(keepends=True)
            if b" forced load of " not in line
        )
        rest = (line for line in lines if line.strip() and not split_label(line[:-1]))
        return run._replace(stdout=b"".join(rest))

    def gather(self, stdout: bytes | None, folder: str, errors: bytes | None) -> Iterator[Evidence]:
        if stdout is not None:
            trace, symbol_map = self._split(stdout)
            yield self._evidence(self.output, trace)._replace(symbol_map=symbol_map)
        home = Path(folder, "link")
        home.mkdir()
        image, map_path, generated = os.path.join(folder, "image"), home / "map", home / "generated"
        words = [*self._private_words(image), *["-undefined", "dynamic_lookup"] * (errors is not None)]
        words += ["-t", "-why_load", "-map", str(map_path), "-object_path_lto", str(generated)]
        words += [] if self._linker.name == APPLE_LD else ["-mllvm", INLINE_REMARKS]
        done = self._run(self.command, words)
        if done.returncode:
            raise NoImageError(self.output, done, done.stdout.splitlines())
        # One output of the optimiser is that file, and several are numbered files in that folder.
        outputs = [generated] if generated.is_file() else list(generated.glob("*"))
        outputs.sort(key=lambda path: (len(path.name), path.name))
        yield self._evidence(image, done.stdout, done.stderr)._replace(
            symbol_map=self._on_single_lines(map_path.read_bytes()), generated=list(map(str, outputs))
        )

    def link_again(self, folder: str) -> subprocess.CompletedProcess[bytes]:
        fatal = ["-fatal_warnings"] * bool(values_of(self._arguments, "fatal_warnings"))
        return self.command.run([*self._private_words(os.path.join(folder, "image")), *fatal])

    def _private_words(self, image: str) -> list[str]:
        kept = (
            words
            for name, _, words in self._arguments
            if not (PRINTING.fullmatch(name) or WRITING.fullmatch(name))
        )
        return [*(word for words in kept for word in words), "-o", image]

    def _split_arguments(self, words: Sequence[str]) -> Iterable[Argument]:
        return split_arguments(words)

    @staticmethod
    def _split(stdout: bytes) -> tuple[bytes, bytes]:
        """The list of loaded files, and the map."""
        start = (b"\n" + stdout).find(b"\n" + MAP_START)
        return (stdout, b"") if start < 0 else (stdout[:start], stdout[start:])
