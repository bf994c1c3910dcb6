"""Watching one run of a compiler or a linker."""

import os
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import chdir, nullcontext, suppress
from typing import TYPE_CHECKING

from keepmark.errors import KeepmarkError
from keepmark.model.units import Unit
from keepmark.record import cache
from keepmark.watch import journal
from keepmark.watch.command import UNREAD_LANGUAGES, Command, Stage, Tool
from keepmark.watch.compile.codegen import with_code_generation
from keepmark.watch.compile.dumps import options_for_dumps
from keepmark.watch.compile.job import Job
from keepmark.watch.process import (
    Outcome,
    describe_failure,
    harmless,
    one_thread,
    run_as_user,
    telling_the_gate,
)
from keepmark.watch.scratch import Scratch
from keepmark.watch.settings import Settings

if TYPE_CHECKING:
    from keepmark.watch.link.watch import LinkWatch


class Step:
    """The user's command gains no option that could change its outputs. Private runs tell the rest."""

    def __init__(
        self, argv: Sequence[str], command: Command, settings: Settings, scratch: Scratch, stdin: bytes | None
    ) -> None:
        self.argv, self.command, self.settings, self.scratch = list(argv), command, settings, scratch
        self.stdin = stdin
        self.jobs = [
            Job(command, source, scratch, stdin, settings.system_headers)
            for source in command.sources
            if not source.language.endswith("header")
        ]
        self._earlier_claims: dict[Job, tuple[str, cache.Claim | None]] = {}

    def watch(self) -> int:
        if self.command.links:
            return self.link({})
        self.claim_outputs()
        dumps: list[str] = []
        with harmless(self.argv[0]):
            dumps = (
                options_for_dumps(self.jobs[0]) if len(self.command.sources) == len(self.jobs) == 1 else []
            )
        status = self.run([*self.argv, *dumps]).status
        self.learn_all(status)
        for source in self.command.sources if status == 0 else ():
            if source.language.endswith("header"):
                from keepmark.watch.compile.precompiled import note_header

                with harmless(source.path):
                    note_header(source.path, self.command.output_of(source))
        return status

    def run(self, argv: Sequence[str], capture_stdout: bool = False, capture_stderr: bool = False) -> Outcome:
        with chdir(self.command.started_in) if self.command.started_in else nullcontext():
            return run_as_user(argv, None, self.stdin, capture_stdout, capture_stderr)

    def claim_outputs(self) -> None:
        """If we are killed between the compile and its entry, the claim tells the link so."""
        for job in self.jobs if self.command.stage is not Stage.SYNTAX else ():
            path = self.command.output_of(job.source)
            is_file = path != "-" and (os.path.isfile(path) or not os.path.exists(path))
            if is_file and job.source.can_hold_marks:
                with harmless(job.source.path):
                    path = os.path.realpath(path)
                    self._earlier_claims[job] = path, cache.claim_on(path)
                    cache.write_claim(cache.Claim(path, job.source.path, os.getcwd(), None, time.time_ns()))

    def release(self, job: Job) -> None:
        """Take back the claim on an output that holds nothing of this compile."""
        if job in self._earlier_claims:
            path, earlier = self._earlier_claims.pop(job)
            cache.write_claim(earlier) if earlier else cache.drop_claim(path)

    def learn_all(self, status: int) -> None:
        for job in self.jobs if status >= 0 else ():
            with harmless(job.source.path):
                job.note_written(self.command.output_of(each.source) for each in self.jobs)
                self.learn(job, status)

    def learn(self, job: Job, status: int) -> None:
        path = self.command.output_of(job.source)
        if self.command.stage is not Stage.SYNTAX and status == 0 and os.path.isfile(path):
            if not remember(job, path):
                self.release(job)
            return
        # Of several sources, one may have been compiled although another failed.
        if not (os.path.isfile(path) and len(self.jobs) > 1):
            self.release(job)
        if journal.is_kept() and status == 0:
            try:
                journal.note_unit(examine(job, None))
            except Exception as error:
                journal.note_unit(_unread(job, error))
                raise
        elif journal.is_kept() and job.is_readable:
            _note_despite_failure(job)

    def link(self, stand_ins: Mapping[str, str]) -> int:
        """Run a command that links. `stand_ins` gives the user's name for each private file that it names."""
        output = self.command.output or "a.out"
        try:
            with one_thread():
                from keepmark.watch.link.watch import LinkWatch

            watch = LinkWatch([*self.command.driver, *self.command.arguments], self.scratch)
        except Exception as error:
            return self._link_untouched(output, error)
        try:
            return self._watch_link(watch, stand_ins)
        finally:
            with harmless(output):
                watch.close()

    def _link_untouched(self, output: str, refusal: Exception) -> int:
        from keepmark.watch.link.previous import PreviousRecord, identity

        before = identity(output)
        status = self.run(self.argv).status
        # A response file that is a pipe may have made it a compile, or named another output.
        has_linked = status == 0 and identity(output) != before
        with harmless(output), telling_the_gate(lambda: output) if has_linked else nullcontext():
            if has_linked:
                PreviousRecord(output).drop()
            if status == 0:
                raise refusal
        return status

    def _watch_link(self, watch: "LinkWatch", stand_ins: Mapping[str, str]) -> int:
        status, stdout, _ = watch.run(self._extended, self.run)
        if status < 0:
            return status
        objects: dict[str, str] = {}
        with harmless(watch.output), telling_the_gate(lambda: watch.output) if status == 0 else nullcontext():
            for job in self.jobs:
                job.note_written([watch.output])
            for job in self.jobs if status == 0 or all(job.is_readable for job in self.jobs) else ():
                self._compile_for_link(job, status, objects)
            if all(job.source.path in objects for job in self.jobs):
                watch.finish(status, stdout, objects, stand_ins)
        return status

    def _extended(self, options: Sequence[str]) -> list[str]:
        """The user's command with more options. clang takes all that follows `--` for inputs."""
        has_end = "--" in self.command.arguments and self.command.tool is Tool.COMPILER
        at = len(self.command.launcher + self.command.driver) if has_end else len(self.argv)
        return [*self.argv[:at], *options, *self.argv[at:]]

    def _compile_for_link(self, job: Job, status: int, objects: dict[str, str]) -> None:
        """Compile again what the driver compiled and deleted."""
        if job.obstacle:
            raise KeepmarkError(f"{job.source.path}: {job.obstacle}, so its link is not recorded")
        try:
            objects[job.source.path] = job.compile(name=temporary_name(job))
        except KeepmarkError:
            if status == 0:
                raise
            if journal.is_kept():
                _note_despite_failure(job)
        else:
            with harmless(job.source.path):  # the object's entry then says why its marks are not known
                remember(job, objects[job.source.path])


def temporary_name(job: Job) -> str:
    """A name like those of the driver's own objects, so that a linker script's patterns treat it alike."""
    is_clang = any("clang" in word or "zig" in word for word in map(os.path.basename, job.command.driver))
    return (f"{job.source.stem}-000000" if is_clang else "cc000000") + (".obj" if job.command.is_cl else ".o")


def examine(job: Job, object_path: str | None) -> Unit:
    """What became of the source's marks in this object, or else in a private one."""
    unit = Unit(job.source.path, os.getcwd())
    if job.source.can_hold_marks and job.obstacle:
        raise KeepmarkError(f"{job.source.path}: {job.obstacle}")
    if job.source.language in UNREAD_LANGUAGES:
        raise KeepmarkError(f"{job.source.path}: keepmark does not read the language {job.source.language}")
    if job.sites:
        from keepmark.watch.compile.reading import Reading

        unit = Reading(job).examine(object_path or job.compile())[0]
    if job.source.can_hold_marks and not unit.unread and (header := job.imported_header):
        unit = unit._replace(unread=f"it imports {header} as a header unit, which may hold marks")
    if job.source.can_hold_marks and not unit.unread:
        unit = unit._replace(only_includes=job.only_includes)
    return with_code_generation(unit, job)


def remember(job: Job, path: str) -> bool:
    """Store the source's marks under the object or the assembly that was made of it, if it has any use."""
    carried: Sequence[Unit] | None = None
    try:
        if job.source.is_compiler_output:
            from keepmark.watch.compile.carried import carried_units

            carried = carried_units(job, path)
        units = _own_units(job, path) if carried is None else carried
    except Exception as error:
        journal.note_unit(_unread(job, error))
        cache.store(path, [_unread(job, error)], (), not job.command.links)
        raise
    is_claimed = not job.command.links and (job.source.can_hold_marks or bool(carried))
    if units:
        cache.store(path, units, () if carried else _files_read(job), is_claimed)
    return bool(units)


def _files_read(job: Job) -> Iterable[str]:
    if not job.is_readable:
        return ()
    if job.source.language.startswith("assembler") or (
        job.source.can_hold_marks and re.search(rb'\.inc(?:bin|lude)[ \\"\t]', job.text.text)
    ):
        from keepmark.watch.compile.assembly import assembled_files

        return assembled_files(job)
    return job.text.own_files if job.source.can_hold_marks else ()


def _unread(job: Job, error: Exception) -> Unit:
    reason = describe_failure(job.source.path, error).removeprefix(f"{job.source.path}: ")
    return Unit(job.source.path, os.getcwd(), unread=reason)


def _own_units(job: Job, path: str) -> list[Unit]:
    if job.command.stage in (Stage.ASSEMBLY, Stage.PRECOMPILE) and job.is_readable and job.sites:
        try:
            path = job.compile()
        except KeepmarkError as error:
            # Some builds use -S to compute constants, in text that no assembler takes. So this is quiet.
            return [_unread(job, error)]
    unit = examine(job, path)
    journal.note_unit(unit)
    return [unit]


def _note_despite_failure(job: Job) -> None:
    """A misused mark may be why the compile failed."""
    from keepmark.watch.compile.reading import Reading

    with suppress(KeepmarkError):  # the compiler has already said what is wrong
        if job.sites:
            journal.note_unit(Reading(job).unit_without_object(), has_failed=True)
