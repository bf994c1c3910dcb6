"""Watching one link: before it runs, and after."""

import os
import resource
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from tempfile import TemporaryDirectory

from keepmark.build import journal
from keepmark.build.command import Tool, parse
from keepmark.build.link.capture import Capture, Captured, capture_for
from keepmark.build.link.plan import is_zig, linker_command, zig_linker_command
from keepmark.build.link.progress import progress
from keepmark.build.options import Role
from keepmark.record import cache

RECORD_SUFFIX = ".keepmark"


class LinkWatch:
    """Run the user's command with `extra_arguments` added, then call `finish`."""

    def __init__(self, argv: Sequence[str]) -> None:
        self._command = command = parse(argv)
        self._capture: Capture | None = None
        self.extra_arguments: list[str] = []
        if not (command.sources or is_zig(command)):
            self._capture = capture_for(linker_command(command, command.arguments))
            shows_commands = not {"-v", "--verbose"}.isdisjoint(command.arguments)
            flags = [] if shows_commands else self._capture.flags_for_one_run()
            self.extra_arguments = flags if command.tool is Tool.LINKER else [f"-Wl,{flag}" for flag in flags]

    @property
    def captures_stdout(self) -> bool:
        return bool(self.extra_arguments)

    def finish(
        self, status: int, stdout: bytes | None, objects: Mapping[str, str], stand_ins: Mapping[str, str]
    ) -> None:
        """`objects` gives a private object for each source that the command compiled as well.

        `stand_ins` gives, for each private file that the command itself names, what the user calls it.
        """
        sources = {path: source for source, path in objects.items()} | dict(stand_ins)
        if self._capture and stdout:
            sys.stdout.buffer.write(self._capture.foreign_output(stdout))
            sys.stdout.flush()
        if status and not journal.is_kept():
            return
        _allow_many_open_files()
        with TemporaryDirectory(prefix="keepmark-") as folder, progress("following the link"):
            capture = self._capture or self._capture_with(objects, folder)
            output = (self._command.output or "a.out") if is_zig(self._command) else capture.output
            given = [*self._command.arguments, *objects.values()]
            if status:
                _explain_failure(
                    _named_by_source(capture.repeat(folder, given, failed=True), sources), folder
                )
            elif os.path.isfile(output):
                with suppress(FileNotFoundError):  # the image may come out the same from other marks
                    os.unlink(output + RECORD_SUFFIX)
                if self.captures_stdout:
                    captured = capture.read(stdout or b"", folder, given)
                else:
                    captured = capture.repeat(folder, given, failed=False)
                _store(_named_by_source(captured, sources), output, capture.is_relocatable)

    def _capture_with(self, objects: Mapping[str, str], folder: str) -> Capture:
        command, arguments = self._command, []
        for option in command.options:
            if option.role is Role.INPUT and option.value in objects:
                arguments.append(objects[option.value])
            elif option.role is not Role.LANGUAGE:
                arguments += option.words
        if is_zig(command):
            private = os.path.join(folder, os.path.basename(command.output or "a.out"))
            return capture_for(zig_linker_command(command, [*arguments, "-o", private]))
        return capture_for(linker_command(command, arguments))


def _named_by_source(captured: Captured, sources: Mapping[str, str]) -> Captured:
    """A private object's own name would mean nothing to the user."""
    link = captured.analysis.link
    files = [file._replace(path=sources.get(file.path, file.path)) for file in link.files]
    return captured._replace(analysis=captured.analysis._replace(link=link._replace(files=files)))


def _store(captured: Captured, output: str, is_relocatable: bool) -> None:
    from keepmark.record.writer import write_record

    analysis = captured.analysis
    if is_relocatable:
        files = analysis.link.files
        cache.store(
            output, [unit for row, units in analysis.units.items() if files[row].is_loaded for unit in units]
        )
    else:
        write_record(output + RECORD_SUFFIX, output, analysis)
        journal.note_record(output + RECORD_SUFFIX)


def _explain_failure(captured: Captured, folder: str) -> None:
    from keepmark.explain.undefined import explain_undefined
    from keepmark.record.reader import Record
    from keepmark.record.writer import write_record

    path = os.path.join(folder, RECORD_SUFFIX)
    write_record(path, captured.image, captured.analysis)
    journal.note_findings(explain_undefined(Record(path), captured.undefined))


def _allow_many_open_files() -> None:
    """Each large input is mapped, and a mapping holds a descriptor."""
    with suppress(ValueError, OSError):
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
