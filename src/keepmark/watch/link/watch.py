"""Watching one link: before it runs, and after."""

import gc
import os
import re
import resource
import signal
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from itertools import chain
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

from keepmark.analysis.evidence import Flavor, TooLittleEvidenceError
from keepmark.errors import KeepmarkError
from keepmark.link.arguments import INPUT, values_of
from keepmark.link.facts import APPLE_LD
from keepmark.link.gnu.arguments import split_arguments
from keepmark.model.evidence import Driver
from keepmark.objects.contents import open_contents
from keepmark.record import cache
from keepmark.record.container import SUFFIX
from keepmark.watch import journal, patches
from keepmark.watch.command import Command, Tool, parse
from keepmark.watch.link.capture import Capture, NoImageError, OneRun
from keepmark.watch.link.gnu import GnuCapture
from keepmark.watch.link.plan import (
    LINK_PROGRAM,
    REPRODUCE_VARIABLE,
    LinkerCommand,
    identify,
    is_zig,
    linker_command,
    zig_linker_command,
)
from keepmark.watch.link.previous import PreviousRecord
from keepmark.watch.link.progress import progress
from keepmark.watch.link.rustc import crate_root, extern_crates
from keepmark.watch.named_files import NamedFiles
from keepmark.watch.options import Role
from keepmark.watch.process import Outcome, can_write_freely, harmless, step_process
from keepmark.watch.scratch import Scratch

MACHO_PROGRAM = re.compile(r"\bld64\b|-flavor darwin")
MINGW_PROGRAM = re.compile(r"-(mingw32\w*|cygwin)-")
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from <malloc.h>
WASM_PROGRAM = re.compile(r"\bwasm-(component-)?ld\b|-flavor wasm")
CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGILL)
PE_EMULATION = re.compile(r"(-m)?(i386pep?|(arm64(ec|x)?|aarch64|thumb2)pe)")

Run = Callable[[Sequence[str], bool, bool], Outcome]  # is told whether to capture stdout, and stderr


class LinkWatch:
    """Call `run`, then `finish`, and in any case `close`. It refuses a link that must run untouched."""

    def __init__(self, argv: Sequence[str], scratch: Scratch) -> None:
        self._command = command = parse(argv)
        self._planned: Capture | None = None
        self._one_run = OneRun()
        self._named = NamedFiles(command, Role.FLAG, Role.LINK, Role.INPUT)
        _refuse_if_unrepeatable(command, self._named)
        if not (command.sources or is_zig(command)):
            with suppress(KeepmarkError):  # `finish` meets it again, and says so only if the link has worked
                self._planned = capture_for(linker_command(command, command.arguments))
                shows_commands = not {"-v", "--verbose"}.isdisjoint(command.arguments)
                shows_commands |= REPRODUCE_VARIABLE in os.environ
                has_newline = any("\n" in word for word in self._planned.command.arguments)
                is_special = os.path.exists(self._planned.output) and not os.path.isfile(self._planned.output)
                has_streams = self._named.has_streams or is_special  # they would get each run's output
                if can_write_freely() and not (shows_commands or has_newline or has_streams):
                    self._one_run = self._planned.one_run(command, scratch)
        self._previous = PreviousRecord(self._planned.output if self._planned else command.output or "a.out")

    @property
    def output(self) -> str:
        return self._previous.image

    def close(self) -> None:
        self._previous.restore_if_untouched()

    def run(self, extended: Callable[[Sequence[str]], list[str]], run: Run) -> Outcome:
        """`extended` gives the user's command with more options.

        What that prints is held back. If it fails, our options may be why, so the plain command has the last
        word, as it has wherever we cannot be sure what it would have printed.
        """
        flags = _for_linker(self._command, list(self._one_run.flags))
        if not (flags and self._planned):
            return run(extended([]), False, False)
        argv = [*self._one_run.launcher, *extended([*self._one_run.options, *flags])]
        with _variables(self._one_run.variables):
            ours = run(argv, True, True)
        if ours.status > 0 or -ours.status in CRASHES:
            return run(extended([]), False, False)
        users = None
        with harmless(self._previous.image):
            users = self._planned.without_ours(ours)
        if users is None or (
            users.stderr and ours.status == 0 and self._planned.uses_colour and os.isatty(2)
        ):
            return ours._replace(status=run(extended([]), False, False).status)
        for stream, text in ((sys.stderr, users.stderr), (sys.stdout, users.stdout)):
            if text and stream:
                with suppress(OSError):
                    stream.buffer.write(text)
                    stream.flush()
        return ours

    def finish(
        self, status: int, stdout: bytes | None, objects: Mapping[str, str], stand_ins: Mapping[str, str]
    ) -> None:
        """`objects` gives a private object for each source that the command compiled as well.

        `stand_ins` gives, for each private file that the command itself names, what the user calls it.
        """
        if not status and os.path.isfile(self._previous.image):
            open_contents(self._previous.image).refuse_if_unsupported()
        _make_room()
        shown_paths = {path: source for source, path in objects.items()} | dict(stand_ins)
        quiet = suppress(KeepmarkError, OSError) if status else nullcontext()  # the linker has said enough
        with TemporaryDirectory(prefix="keepmark-") as folder, progress("following the link"), quiet:
            self._follow(self._plan(objects, folder), folder, bool(status), stdout, shown_paths)

    def _follow(
        self,
        capture: Capture,
        folder: str,
        failed: bool,
        stdout: bytes | None,
        shown_paths: Mapping[str, str],
    ) -> None:
        output = (self._command.output or "a.out") if is_zig(self._command) else capture.output
        capture.command = capture.command._replace(written=self._named.written([output]))
        if output != self._previous.image:  # only now do we know the linker's own command
            self._previous.restore_if_untouched()
            self._previous = PreviousRecord(output)
        known = {
            "given": [*self._command.arguments, *shown_paths],
            "shown_paths": shown_paths,
            "crates": extern_crates(step_process()),
            "crate_root": crate_root(step_process()),
            "driver": _driver(self._command),
        }
        if not failed:
            self._previous.drop()
            if os.path.isfile(output):
                _store(capture, stdout, folder, output, known)
        elif not capture.is_relocatable and (os.path.isfile(output) or not os.path.exists(output)):
            _store_failure(capture, folder, output, known)

    def _plan(self, objects: Mapping[str, str], folder: str) -> Capture:
        if self._planned:
            return self._planned
        command, arguments = self._command, self._command.naming_options()
        for option in command.options:
            if option.role is Role.INPUT and option.value in objects:
                arguments.append(objects[option.value])
            elif option.role is not Role.LANGUAGE:
                arguments += option.words
        if is_zig(command):
            private = os.path.join(folder, os.path.basename(command.output or "a.out"))
            return capture_for(zig_linker_command(command, [*arguments, "-o", private]))
        return capture_for(linker_command(command, arguments))


def capture_for(command: LinkerCommand) -> Capture:
    """This is where a link's format is chosen."""
    if WASM_PROGRAM.search(command.name):
        raise KeepmarkError(f"{command.program[0]}: WebAssembly is not supported")
    linker, program = identify(command), command.name
    if linker.name == APPLE_LD or MACHO_PROGRAM.search(program):
        from keepmark.watch.link.macho import MachCapture

        return MachCapture(command, linker, Flavor.DARWIN)
    is_link = LINK_PROGRAM.search(program)
    if is_link or MINGW_PROGRAM.search(program) or any(map(PE_EMULATION.fullmatch, command.arguments)):
        from keepmark.watch.link.coff import CoffCapture

        return CoffCapture(command, linker, Flavor.LINK if is_link else Flavor.MINGW)
    return GnuCapture(command, linker, Flavor.ELF)


def _refuse_if_unrepeatable(command: Command, named: NamedFiles) -> None:
    output = command.output or "a.out"
    if pipe := named.pipe_read:
        raise KeepmarkError(f"{output}: its link reads {pipe}, which cannot be read twice")
    if command.options:
        inputs = command.words(Role.INPUT)
    else:
        inputs = values_of(list(split_arguments(command.arguments)), INPUT)
    if os.path.abspath(output) in map(os.path.abspath, inputs):
        raise KeepmarkError(f"{output}: its link overwrites one of its own inputs")


@contextmanager
def _variables(values: Mapping[str, str]) -> Iterator[None]:
    earlier = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            del os.environ[name]
        os.environ.update(earlier)


def _driver(command: Command) -> Driver:
    return Driver.NONE if command.tool is Tool.LINKER else Driver.CL if command.is_cl else Driver.GNU


def _for_linker(command: Command, flags: list[str]) -> list[str]:
    """The words that hand these flags to the linker, at the end of this command."""
    if not command.is_cl:
        passed_on = (("-Xlinker", flag) if "," in flag else (f"-Wl,{flag}",) for flag in flags)
        return flags if command.tool is Tool.LINKER else list(chain(*passed_on))
    # All that follows /link is the linker's, but only up to the end of a response file's line.
    return ["/link", *flags] if flags and {"/link", "-link", "--"}.isdisjoint(command.arguments) else []


def _store(
    capture: Capture, stdout: bytes | None, folder: str, output: str, known: Mapping[str, Any]
) -> None:
    """`known` has the fields of the evidence that do not come from the capture."""
    from keepmark.analysis.driver import record_link, relocatable_units
    from keepmark.watch.link.compilers import Compilers

    failed = "errors" in known

    for evidence in capture.gather(stdout, folder, known.get("errors")):
        with suppress(TooLittleEvidenceError):
            if capture.is_relocatable:
                cache.store(output, relocatable_units(evidence._replace(**known)))
                return
            record_link(evidence._replace(**known), output, output + SUFFIX, Compilers(failed))
            journal.note_record(output + SUFFIX)
            if not failed:
                patches.note_link(output)
            return
        gc.collect()  # or the next analysis would start with all of this one's tables
    raise KeepmarkError(f"{output}: the linker did not say enough of what it did")


def _store_failure(capture: Capture, folder: str, output: str, known: Mapping[str, Any]) -> None:
    from keepmark.analysis.driver import record_abandoned_link

    private = mkdtemp(dir=folder)
    done = capture.link_again(private)
    if not done.returncode:  # it was a compile that failed, or the writing of a file
        return
    errors = done.stderr.replace(os.fsencode(os.path.join(private, "")), b"")
    for path, shown in known["shown_paths"].items():
        errors = errors.replace(os.fsencode(path), os.fsencode(shown))
    try:
        _store(capture, None, folder, output, {**known, "errors": errors})
    except KeepmarkError as error:
        from keepmark.watch.link.bitcode import bitcode_findings, bitcode_in

        files = [(word, None) for word in capture.command.arguments if os.path.isfile(word)]
        loaded = error.loaded if isinstance(error, NoImageError) else []
        findings = bitcode_findings(bitcode_in([*files, *loaded], known["shown_paths"]), has_failed=True)
        record_abandoned_link(
            capture.bare_evidence()._replace(errors=errors), output, output + SUFFIX, findings
        )
        journal.note_record(output + SUFFIX)


def _make_room() -> None:
    """Fit the process for the analysis, now that the user's command cannot inherit anything."""
    with suppress(ValueError, OSError):  # each large input is mapped, and a mapping holds a descriptor
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # numpy's idle threads would spin
    gc.disable()  # It makes no cycles, and looking for them takes 3% of a large link's analysis.
    if sys.platform == "linux":
        import ctypes

        # glibc would hand each freed array back to the kernel, and fault on every page of the next.
        # On the benchmark's link that is a seventh of the page faults, and 7% of the analysis.
        with suppress(AttributeError):
            for option, size in ((M_MMAP_THRESHOLD, 32 << 20), (M_TRIM_THRESHOLD, 1 << 30)):
                ctypes.CDLL(None).mallopt(option, size)
