"""Capturing a link by a linker with GNU-style options."""

import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from functools import cached_property

from keepmark.analysis.evidence import Evidence, Optimiser
from keepmark.analysis.failures import read_failure
from keepmark.analysis.labels import split_label
from keepmark.analysis.listing import LISTED_PREFIXES, REGION_HEADING, REGION_USE, read_listing
from keepmark.errors import KeepmarkError
from keepmark.link.arguments import INPUT, Argument, last_value
from keepmark.link.facts import Linker
from keepmark.link.gnu.scripts import MainScripts
from keepmark.objects.contents import Format, open_contents
from keepmark.watch.link.capture import INLINE_REMARKS, Capture, NoImageError
from keepmark.watch.link.plan import LinkerCommand

FLAGS = {
    "bfd": ["-t", "-t", "--verbose", "--print-gc-sections"],
    "gold": ["-t", "--print-gc-sections"],
    "lld": ["-t", "--print-gc-sections"],
    "mold": ["--print-map", "--print-gc-sections"],  # its --trace lists unloaded members too
}
PRINTS_MEMORY_USAGE_SINCE = {"bfd": (2, 26), "lld": (17,)}
# These print, or write a file beside the image.
SIDE_EFFECTS = re.compile(
    r"Map|cref|v|V|verbose|stats|perf|repro(duce)?|(no-)?print-.*|trace.*|why-.*|time-trace.*|dependency-file"
    r"|out-implib|output-def|save-temps|opt-remarks-.*|thinlto-cache-.*|separate-debug-file|incremental.*"
    r"|lto-obj-path"
)
PLUGIN_SIDE_EFFECTS = (
    "save-temps",
    "obj-path=",
    "cache-",
    "dwo_dir=",
    "opt-remarks-",
    "stats-file=",
    "time-trace",
    "-fresolution=",
)
# Of those, the ones that leave lld's standard output alone.
QUIET = re.compile(r"Map|why-extract|time-trace.*|dependency-file|out-implib|opt-remarks-.*|thinlto-cache-.*")
# These hide symbols, or the image's format, from the comparison with its symbol table.
OBSCURING = re.compile(r"strip-all|discard-all|retain-symbols-file|oformat")
PAST_ERRORS = ["--noinhibit-exec", "--warn-unresolved-symbols", "--allow-multiple-definition"]
GENERATED = re.compile(r"generated(\d*)|.*\.ltrans(\d+)\.ltrans\.o|.*\.(?:lto|debug\.temp)\.o()")


class GnuCapture(Capture):
    @property
    def output(self) -> str:
        return last_value(self._arguments, "output") or self._scripts.output_file or "a.out"

    @cached_property
    def _scripts(self) -> MainScripts:
        return MainScripts(self._arguments, self._linker.name)

    def flags_for_one_run(self) -> list[str]:
        is_obscured = any(OBSCURING.fullmatch(name) for name, _, _ in self._arguments)
        if self._linker.name == "lld" and has_free_stdout(self._arguments) and not is_obscured:
            return listing_flags(self._linker, self._arguments)
        return []

    def foreign_output(self, stdout: bytes) -> bytes:
        ours, lines = (*LISTED_PREFIXES, REGION_HEADING), stdout.splitlines(keepends=True)
        rest = (line for line in lines if not line.startswith(ours) and not REGION_USE.match(line))
        return b"".join(line for line in rest if not split_label(line.removesuffix(b"\n")))

    def gather(self, stdout: bytes | None, folder: str, errors: bytes | None) -> Iterator[Evidence]:
        # A script may ask for raw bytes.
        if stdout is not None and open_contents(self.output).format is Format.ELF:
            yield self._evidence(self.output, stdout)
        image = os.path.join(folder, os.path.basename(self.output))
        # lld writes no image past an overflow, even with --noinhibit-exec.
        overflows = read_failure(errors).overflows if errors and self._linker.name == "lld" else {}
        arguments = self._scripts.for_private_link(folder, overflows)
        arguments += self._split_arguments(["--no-check-sections"] * bool(overflows))
        evidence = self._link_privately(arguments, image, errors is not None)
        if open_contents(evidence.image).format is not Format.ELF:
            raise KeepmarkError(f"{self.output}: not an image of a format that keepmark reads")
        yield evidence

    def _link_privately(self, arguments: Sequence[Argument], image: str, failed: bool) -> Evidence:
        flags = [*listing_flags(self._linker, arguments), *PAST_ERRORS * failed, "-o", image]
        optimiser = Optimiser.of(self._linker, arguments)
        while True:
            folder = tempfile.mkdtemp(dir=os.path.dirname(image))
            command, keeping = _keeping_lto_output(self.command, optimiser, folder)
            done = self._run(command, [*without_side_effects(arguments), *keeping, *flags])
            if not (done.returncode and "--print-map" in flags):
                break
            flags.remove("--print-map")  # mold 1 crashes on mapping a --defsym
        if not os.path.exists(image) or (done.returncode and not failed):
            loaded = read_listing(self._linker.name, done.stdout, done.stderr).loaded
            raise NoImageError(self.output, done, loaded)
        return self._evidence(image, done.stdout, done.stderr)._replace(generated=_generated(folder))

    def link_again(self, folder: str) -> subprocess.CompletedProcess[bytes]:
        return self._run_for_errors(self._arguments, folder)

    def _run_for_errors(
        self, arguments: Sequence[Argument], folder: str
    ) -> subprocess.CompletedProcess[bytes]:
        command, keeping = _keeping_lto_output(self.command, Optimiser.of(self._linker, arguments), folder)
        flags = [flag for flag in keeping if "-fresolution=" in flag] + ["--no-demangle"]
        flags += ["--error-limit=0"] * (self._linker.name == "lld")
        flags += [f"--{name}" for name, _, _ in arguments if name.endswith("fatal-warnings")]
        image = os.path.join(folder, os.path.basename(self.output))
        return command.run([*without_side_effects(arguments), *flags, "-o", image])


def listing_flags(linker: Linker, arguments: Sequence[Argument]) -> list[str]:
    folds = any(name == "icf" and value != "none" for name, value, _ in arguments)
    since = PRINTS_MEMORY_USAGE_SINCE.get(linker.name)
    has_usage = since is not None and linker.version >= since
    return FLAGS[linker.name] + ["--print-icf-sections"] * folds + ["--print-memory-usage"] * has_usage


def has_free_stdout(arguments: Sequence[Argument]) -> bool:
    return not any(
        (SIDE_EFFECTS.fullmatch(name) and not QUIET.fullmatch(name)) or (value == "-" and name != INPUT)
        for name, value, _ in arguments
    )


def without_side_effects(arguments: Sequence[Argument]) -> list[str]:
    return [
        word
        for name, value, words in arguments
        if not (
            name in ("output", "fatal-warnings") or SIDE_EFFECTS.fullmatch(name) or OBSCURING.fullmatch(name)
        )
        and not (name == "plugin-opt" and value.startswith(PLUGIN_SIDE_EFFECTS))
        for word in words
    ]


def _generated(folder: str) -> list[str]:
    """The objects that link-time optimisation wrote, in the order in which it numbered them."""
    found = filter(None, map(GENERATED.fullmatch, os.listdir(folder)))
    ordered = sorted(found, key=lambda each: int(each[each.lastindex or 0] or 0))
    return list(filter(os.path.getsize, (os.path.join(folder, each[0]) for each in ordered)))


def _keeping_lto_output(
    command: LinkerCommand, optimiser: Optimiser, folder: str
) -> tuple[LinkerCommand, list[str]]:
    """The command, and flags to add to it. Both are harmless where no input needs the optimiser."""
    generated = os.path.join(folder, "generated")
    if optimiser is Optimiser.LLD:  # --save-temps would write beside the inputs
        return command, [f"--lto-obj-path={generated}", "-mllvm", INLINE_REMARKS]
    if optimiser is Optimiser.LLVM_PLUGIN:
        return command, [f"-plugin-opt=obj-path={generated}", f"-plugin-opt={INLINE_REMARKS}"]
    if optimiser is Optimiser.NONE:
        return command, []
    options, kept = iter(shlex.split(command.variables.get("COLLECT_GCC_OPTIONS", ""))), []
    for option in options:
        if option in ("-o", "-dumpdir", "-dumpbase"):
            next(options, None)
        elif not option.startswith(("-save-temps", "-fdump-", "-fopt-info", "-flto-incremental")):
            kept.append(option)
    kept += ["-o", f"{generated}.out", "-fdump-ipa-cgraph", "-dumpdir", f"{generated}."]
    quoted = " ".join("'" + option.replace("'", "'\\''") + "'" for option in kept)
    variables = {**command.variables, "COLLECT_GCC_OPTIONS": quoted, "TMPDIR": folder}
    # With -debug the plug-in leaves its outputs. -save-temps would put debug objects beside the inputs.
    flags = ["-plugin-opt=-debug", f"-plugin-opt=-fresolution={generated}.res"]
    return command._replace(variables=variables), flags
