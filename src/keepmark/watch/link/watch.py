"""Watching one link: before it runs, and after."""

import gc
import os
import resource
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from tempfile import TemporaryDirectory

from keepmark.errors import KeepmarkError
from keepmark.link.facts import InputFile
from keepmark.record.container import SUFFIX
from keepmark.watch import journal
from keepmark.watch.command import Command, Tool, parse
from keepmark.watch.link.capture import Capture, NoImageError, capture_for
from keepmark.watch.link.plan import LinkerCommand, is_zig, linker_command, zig_linker_command
from keepmark.watch.link.progress import progress
from keepmark.watch.options import Role


class LinkWatch:
    """Run the user's command with `extra_arguments` added, then call `finish`."""

    def __init__(self, argv: Sequence[str]) -> None:
        self._command = command = parse(argv)
        self._planned: tuple[LinkerCommand, Capture] | None = None
        self.extra_arguments: list[str] = []
        if command.sources or is_zig(command):
            return
        with suppress(KeepmarkError):  # `finish` meets it again, and says so only if the link has worked
            self._planned = _with_capture(linker_command(command, command.arguments))
            shows_commands = not {"-v", "--verbose"}.isdisjoint(command.arguments)
            flags = [] if shows_commands else self._planned[1].flags_for_one_run()
            self.extra_arguments = _for_linker(command, flags)

    @property
    def captures_stdout(self) -> bool:
        return bool(self.extra_arguments)

    def finish(
        self, status: int, stdout: bytes | None, objects: Mapping[str, str], stand_ins: Mapping[str, str]
    ) -> None:
        """`objects` gives a private object for each source that the command compiled as well.

        `stand_ins` gives, for each private file that the command itself names, what the user calls it.
        """
        if self._planned and stdout:
            sys.stdout.buffer.write(self._planned[1].foreign_output(stdout))
            sys.stdout.flush()
        if status and not journal.is_kept():
            return
        _make_room()
        shown_paths = {path: source for source, path in objects.items()} | dict(stand_ins)
        given = [*self._command.arguments, *objects.values()]
        with TemporaryDirectory(prefix="keepmark-") as folder, progress("following the link"):
            if status:
                with suppress(KeepmarkError):  # the linker has said what is wrong; we add what we can
                    _explain_failure(*self._plan(objects, folder), folder, given, shown_paths)
            else:
                self._record(*self._plan(objects, folder), folder, given, shown_paths, stdout)

    def _record(
        self,
        linker: LinkerCommand,
        capture: Capture,
        folder: str,
        given: list[str],
        shown_paths: Mapping[str, str],
        stdout: bytes | None,
    ) -> None:
        from keepmark.watch.link import conclusion

        output = (self._command.output or "a.out") if is_zig(self._command) else capture.output
        if not os.path.isfile(output):
            return
        with suppress(FileNotFoundError):  # the image may come out the same from other marks
            os.unlink(output + SUFFIX)
        if self.captures_stdout:
            captured = capture.read(stdout or b"", folder, given)
        else:
            captured = capture.repeat(folder, given, failed=False)
        if capture.is_relocatable:
            conclusion.store_object(captured.analysis, output)
        else:
            analysis = conclusion.completed(captured, linker.arguments, shown_paths, has_failed=False)
            conclusion.store_record(analysis, captured, output)

    def _plan(self, objects: Mapping[str, str], folder: str) -> tuple[LinkerCommand, Capture]:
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
            return _with_capture(zig_linker_command(command, [*arguments, "-o", private]))
        return _with_capture(linker_command(command, arguments))


def _for_linker(command: Command, flags: list[str]) -> list[str]:
    """The words that hand these flags to the linker, at the end of this command."""
    if not command.is_cl:
        return flags if command.tool is Tool.LINKER else [f"-Wl,{flag}" for flag in flags]
    # All that follows /link is the linker's, but only up to the end of a response file's line.
    return ["/link", *flags] if flags and {"/link", "-link", "--"}.isdisjoint(command.arguments) else []


def _with_capture(linker: LinkerCommand) -> tuple[LinkerCommand, Capture]:
    return linker, capture_for(linker)


def _explain_failure(
    linker: LinkerCommand, capture: Capture, folder: str, given: list[str], shown_paths: Mapping[str, str]
) -> None:
    from keepmark.watch.link import conclusion

    try:
        captured = capture.repeat(folder, given, failed=True)
    except KeepmarkError as error:
        named = [InputFile(word, None, 0) for word in linker.arguments if os.path.isfile(word)]
        conclusion.note_conflicts(
            [*named, *(error.loaded if isinstance(error, NoImageError) else ())], shown_paths
        )
    else:
        conclusion.note_undefined(
            conclusion.completed(captured, linker.arguments, shown_paths, True), captured, folder
        )


def _make_room() -> None:
    """Fit the process for the analysis, now that the user's command cannot inherit anything."""
    with suppress(ValueError, OSError):  # each large input is mapped, and a mapping holds a descriptor
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # numpy's idle threads would spin
    gc.disable()  # it makes many small objects and no cycles
