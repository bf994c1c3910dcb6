"""Capturing a link by a linker with GNU-style options."""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from functools import cached_property
from glob import escape, glob
from shutil import which

from keepmark.analysis.evidence import Evidence, Optimiser
from keepmark.analysis.failures import read_failure
from keepmark.analysis.listing import read_listing
from keepmark.errors import KeepmarkError
from keepmark.link.arguments import INPUT, Argument, last_value, values_of
from keepmark.link.facts import Linker
from keepmark.link.gnu.scripts import MainScripts
from keepmark.objects.contents import Format, open_contents
from keepmark.watch.command import Command, Tool
from keepmark.watch.compile.dumps import SEE_OPTIONS
from keepmark.watch.link.capture import INLINE_REMARKS, Capture, NoImageError, OneRun
from keepmark.watch.link.gnu_output import users_stderr, users_stdout, without_remarks
from keepmark.watch.link.plan import LinkerCommand, would_swallow_ours
from keepmark.watch.options import Role
from keepmark.watch.process import Outcome
from keepmark.watch.scratch import Scratch

FLAGS = {
    "bfd": ["-t", "-t", "--verbose", "--print-gc-sections"],
    "gold": ["-t", "--print-gc-sections"],
    "lld": ["-t", "--print-gc-sections"],
    "mold": ["--print-map", "--print-gc-sections"],  # its --trace lists unloaded members too
}
PRINTS_MEMORY_USAGE_SINCE = {"bfd": (2, 26), "lld": (17,)}
# Older releases of lld call a cached object by another name, which a map or a script would see.
CACHES_ALIKE_SINCE = (19,)
# These print, write a file beside the image, or run a program of the user's.
SIDE_EFFECTS = re.compile(
    r"Map|cref|v|V|verbose|stats|perf|repro(duce)?|(no-)?print-.*|trace.*|why-.*|time-trace.*|dependency-file"
    r"|out-implib|output-def|save-temps|opt-remarks-.*|thinlto-cache-.*|separate-debug-file|incremental.*"
    r"|lto-obj-path|error-handling-script"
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
# Options of a driver that make files beside the image, or show the commands that it runs.
KEEP_FILES = (
    *SEE_OPTIONS,
    "-dump",
    "--dump",
    "-fstack-usage",
    "-fcallgraph-info",
    "-ftest-coverage",
    "--coverage",
    "-fopt-info",
    "-gsplit-dwarf",
    "-fsave-opt",
    "-R",
)
# Of the linker's, the ones that leave its standard output alone, or print what we can tell apart.
QUIET = re.compile(
    r"Map|print-memory-usage|why-extract|time-trace.*|dependency-file|out-implib|opt-remarks-.*|thinlto-cache-.*"
)
# These hide symbols, or the image's format, from the comparison with its symbol table.
OBSCURING = re.compile(r"strip-all|discard-all|retain-symbols-file|oformat")
STANDARD_STREAMS = ("-", "/dev/stdout", "/dev/stderr", "/dev/fd/1", "/dev/fd/2", "/proc/self/fd/1")
PAST_ERRORS = ["--noinhibit-exec", "--warn-unresolved-symbols", "--allow-multiple-definition"]
OUR_ENDINGS = (".cgraph", "_args", ".o", ".out", ".res")  # of what GCC leaves because of our options
GENERATED = re.compile(r"generated(\d*)|.*\.ltrans(\d+)\.ltrans\.o|.*\.(?:lto|debug\.temp)\.o()")


class GnuCapture(Capture):
    # Of the user's own run, if it had our flags:
    _lto_folder = ""
    _thin_cache = ""
    _stderr = b""
    _asks_remarks = False
    _is_spoilt = True  # until it is sure that its image is the one that the user is left with

    @property
    def output(self) -> str:
        return last_value(self._arguments, "output") or self._scripts.output_file or "a.out"

    @cached_property
    def _scripts(self) -> MainScripts:
        return MainScripts(self._arguments, self._linker.name)

    def one_run(self, given: Command, scratch: Scratch) -> OneRun:
        name, arguments = self._linker.name, self._arguments
        uses_stderr = name in ("bfd", "gold")
        is_obscured = any(OBSCURING.fullmatch(argument.name) for argument in arguments)
        if is_obscured or not has_free_stdout(arguments) or (uses_stderr and _may_translate()):
            return OneRun()
        # GCC warns of a -x that no input follows, and would take our flags for inputs.
        if would_swallow_ours(given) or given.words(Role.LANGUAGE):
            return OneRun()
        # mold's map costs twice its link. The members are worked out instead, and held against the image.
        flags = [flag for flag in listing_flags(self._linker, arguments) if flag != "--print-map"]
        flags += ["--no-fatal-warnings"] * self._lists_in_warnings
        launcher = _line_buffering() if name == "bfd" else []
        optimiser = Optimiser.of(self._linker, arguments)
        if optimiser is Optimiser.GCC_PLUGIN:
            if not (given.tool is Tool.COMPILER and self._can_keep_lto_output(given)):
                return OneRun()
            # Any input may be intermediate code, whatever the command says.
            prefix = scratch.path("generated")
            self._lto_folder = os.path.dirname(prefix)
            options = ["-fdump-ipa-cgraph", "-dumpbase", prefix] * self._has_dumpbase(given)
            return OneRun([*flags, "-plugin-opt=-debug"], options, {"TMPDIR": self._lto_folder}, launcher)
        if optimiser is not Optimiser.NONE and _is_full_lto(given) and self._can_keep_lto_output(given):
            self._lto_folder = os.path.dirname(scratch.path("generated"))
            flags += _keeping_lto_output(self.command, optimiser, self._lto_folder)[1]
        elif optimiser is Optimiser.LLVM_PLUGIN:
            return OneRun()
        elif (
            name == "lld" and self._linker.version >= CACHES_ALIKE_SINCE and self._can_keep_lto_output(given)
        ):
            self._thin_cache = scratch.path("cache")
            flags += [f"--thinlto-cache-dir={self._thin_cache}", "-mllvm", INLINE_REMARKS]
        self._asks_remarks = any(flag.endswith(INLINE_REMARKS) for flag in flags)
        return OneRun(flags, launcher=launcher)

    @property
    def uses_colour(self) -> bool:
        """GCC's own warnings are in colour too, and it prints them while it optimises."""
        return super().uses_colour or bool(self._lto_folder and _generated(self._lto_folder))

    @property
    def _lists_in_warnings(self) -> bool:
        """Whether our listing would fail the link: to GNU ld each collected section is a warning."""
        return self._linker.name == "bfd" and bool(values_of(self._arguments, "fatal-warnings"))

    def _can_keep_lto_output(self, given: Command) -> bool:
        """Not where the user keeps files of the optimiser's, which our options would move."""
        asked = (value for name, value, _ in self._arguments if name == "plugin-opt")
        own = (*PLUGIN_SIDE_EFFECTS[:-1], "-debug", "-save-temps", "-pass-remarks")
        is_asked = any(value.startswith(own) for value in asked) or any(
            name.startswith(("thinlto-", "opt-remarks-", "mllvm")) for name, _, _ in self._arguments
        )
        return not (is_asked or any(word.startswith(KEEP_FILES) for word in given.arguments))

    def _has_dumpbase(self, given: Command) -> bool:
        """A link takes -dumpbase since GCC 11. The output of `-r` would record the option."""
        version = re.search(
            r"/(\d+)[^/]*/lto-wrapper$", self.command.variables.get("COLLECT_LTO_WRAPPER", "")
        )
        is_lto = any(word.startswith("-flto") for word in given.arguments)
        return is_lto and not self.is_relocatable and version is not None and int(version[1]) >= 11

    def without_ours(self, run: Outcome) -> Outcome | None:
        is_bfd = self._linker.name == "bfd"
        table, stdout = users_stdout(run.stdout or b"", is_verbose=is_bfd)
        stderr = users_stderr(run.stderr or b"")
        if self._asks_remarks:
            stdout, stderr = without_remarks(stdout), without_remarks(stderr)
        kept = os.listdir(self._lto_folder) if self._lto_folder else []
        self._stderr = run.stderr or b""
        # ThinLTO, asked to keep its output, adds an empty object to the link.
        self._is_spoilt = any(re.fullmatch(r"generated\d+", name) for name in kept)
        # Our -dumpbase moves every file that GCC writes beside the image, and some may be the user's.
        self._is_spoilt |= any(
            name.startswith("generated.") and not name.endswith(OUR_ENDINGS) for name in kept
        )
        must_be_fatal = self._lists_in_warnings and stderr  # a real warning
        if run.status == 0 and (self._is_spoilt or must_be_fatal or (is_bfd and stdout)):
            return None
        return Outcome(
            run.status, stdout + table * bool(values_of(self._arguments, "print-memory-usage")), stderr
        )

    def gather(self, stdout: bytes | None, folder: str, errors: bytes | None) -> Iterator[Evidence]:
        # A script may ask for raw bytes.
        if stdout is not None and not self._is_spoilt and open_contents(self.output).format is Format.ELF:
            generated = _generated(self._lto_folder) if self._lto_folder else None
            is_gcc = Optimiser.of(self._linker, self._arguments) is Optimiser.GCC_PLUGIN
            if not (is_gcc and generated) or any(
                name.endswith(".cgraph") for name in os.listdir(self._lto_folder)
            ):
                evidence = self._evidence(self.output, stdout, self._stderr)
                cached = glob(f"{escape(self._thin_cache)}/llvmcache-*") if self._thin_cache else []
                is_provisional = self._linker.name == "mold"
                yield evidence._replace(generated=generated, cached=cached, is_provisional=is_provisional)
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


def _line_buffering() -> list[str]:
    """GNU ld writes each line of its listing in seven parts, which adds a third to a large link."""
    return ["stdbuf", "-eL"] if sys.platform == "linux" and which("stdbuf") else []


def _may_translate() -> bool:
    chosen = next(filter(None, map(os.environ.get, ("LC_ALL", "LC_MESSAGES", "LANG"))), "C")
    languages = (chosen, *filter(None, os.environ.get("LANGUAGE", "").split(":")))
    return chosen not in ("C", "POSIX") and not all(re.match(r"C\b|en(_|\b)", each) for each in languages)


def _is_full_lto(given: Command) -> bool:
    modes = [word for word in given.arguments if word.partition("=")[0] in ("-flto", "-fno-lto")]
    return bool(modes) and modes[-1] not in ("-flto=thin", "-fno-lto")


def has_free_stdout(arguments: Sequence[Argument]) -> bool:
    in_map = ("cref",) * bool(values_of(arguments, "Map"))
    return not any(
        (SIDE_EFFECTS.fullmatch(name) and not QUIET.fullmatch(name) and name not in in_map)
        or (value in STANDARD_STREAMS and name != INPUT)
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
    # The dumps follow the output. Old releases of lto-wrapper, such as 5.4, lose the value of a -dumpdir.
    kept += ["-o", f"{generated}.out", "-fdump-ipa-cgraph"]
    quoted = " ".join("'" + option.replace("'", "'\\''") + "'" for option in kept)
    variables = {**command.variables, "COLLECT_GCC_OPTIONS": quoted, "TMPDIR": folder}
    # With -debug the plug-in leaves its outputs. -save-temps would put debug objects beside the inputs.
    flags = ["-plugin-opt=-debug", f"-plugin-opt=-fresolution={generated}.res"]
    return command._replace(variables=variables), flags
