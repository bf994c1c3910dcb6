"""Watching one run of a compiler or a linker."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress

from keepmark.analysis.codegen import uncarried_options
from keepmark.errors import KeepmarkError
from keepmark.model.units import Unit
from keepmark.record import cache
from keepmark.watch import journal
from keepmark.watch.command import Command, Stage
from keepmark.watch.compile.job import Job
from keepmark.watch.process import Outcome, harmless, run_as_user
from keepmark.watch.scratch import Scratch
from keepmark.watch.settings import Settings


class Step:
    """The user's command runs as it was typed. All that we learn comes from private runs after it."""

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

    def watch(self) -> int:
        if self.command.links:
            return self.link({})
        status = self.run(self.argv).status
        for job in self.jobs if status >= 0 else ():
            with harmless(job.source.path):
                self.learn(job, status)
        return status

    def run(self, argv: Sequence[str], capture_stdout: bool = False) -> Outcome:
        return run_as_user(argv, stdin=self.stdin, capture_stdout=capture_stdout)

    def learn(self, job: Job, status: int) -> None:
        path = self.command.output_of(job.source)
        if self.command.stage is not Stage.SYNTAX and status == 0 and os.path.isfile(path):
            remember(job, path)
        elif journal.is_kept() and job.is_readable and status == 0:
            journal.note_unit(examine(job, None))
        elif journal.is_kept() and job.is_readable:
            _note_despite_failure(job)

    def link(self, stand_ins: Mapping[str, str]) -> int:
        """Run a command that links. `stand_ins` gives the user's name for each private file that it names."""
        watch, subject = None, self.command.output or self.command.driver[0]
        with harmless(subject):
            from keepmark.watch.link.watch import LinkWatch

            watch = LinkWatch([*self.command.driver, *self.command.arguments])
        if watch is None:
            return self.run(self.argv).status
        status, stdout, _ = self.run([*self.argv, *watch.extra_arguments], watch.captures_stdout)
        if status < 0:
            return status
        objects: dict[str, str] = {}
        for job in self.jobs if status == 0 or journal.is_kept() else ():
            with harmless(job.source.path):
                self._compile_for_link(job, status, objects)
        if all(job.source.path in objects for job in self.jobs):
            with harmless(subject):
                watch.finish(status, stdout, objects, stand_ins)
        return status

    def _compile_for_link(self, job: Job, status: int, objects: dict[str, str]) -> None:
        """Compile again what the driver compiled and deleted."""
        if not job.is_readable:
            raise KeepmarkError(f"{job.source.path}: cannot be read twice, so its link is not recorded")
        try:
            objects[job.source.path] = job.compile(name=temporary_name(job))
        except KeepmarkError:
            if status == 0:
                raise
            _note_despite_failure(job)
        else:
            remember(job, objects[job.source.path])


def temporary_name(job: Job) -> str:
    """A name like those of the driver's own objects, so that a linker script's patterns treat it alike."""
    is_clang = any("clang" in word or "zig" in word for word in map(os.path.basename, job.command.driver))
    return (f"{job.source.stem}-000000" if is_clang else "cc000000") + (".obj" if job.command.is_cl else ".o")


def examine(job: Job, object_path: str | None) -> Unit:
    """What became of the source's marks in this object, or else in a private one."""
    unit = Unit(job.source.path, os.getcwd())
    if job.sites:
        from keepmark.watch.compile.reading import Reading

        unit = Reading(job).examine(object_path or job.compile())[0]
    return unit._replace(uncarried_options=uncarried_options(job.command.arguments))


def remember(job: Job, path: str) -> None:
    """Store the source's marks under the object or the assembly that was made of it."""
    try:
        # Until the marks are read, an older entry for the same bytes must not pass for this compile's.
        cache.store(path, None)
    finally:
        units = _carried_by_assembly(job) or _own_units(job, path)
    if units:
        cache.store(path, units)


def _own_units(job: Job, path: str) -> list[Unit]:
    if not job.is_readable:
        return []
    if job.command.stage is Stage.ASSEMBLY and job.sites:
        try:
            path = job.compile()
        except KeepmarkError:  # some builds use -S to compute constants, in text that no assembler takes
            return []
    unit = examine(job, path)
    journal.note_unit(unit)
    return [unit]


def _carried_by_assembly(job: Job) -> Sequence[Unit] | None:
    """The units of the compile that wrote this source with -S, if it is unchanged since."""
    if not (job.source.language.startswith("assembler") and os.path.isfile(job.source.path)):
        return None
    with open(job.source.path, "rb") as stream:
        return cache.Lookup().find(memoryview(stream.read()), job.source.path)


def _note_despite_failure(job: Job) -> None:
    """A misused mark may be why the compile failed."""
    from keepmark.watch.compile.reading import Reading

    with suppress(KeepmarkError):  # the compiler has already said what is wrong
        if job.sites:
            journal.note_unit(Reading(job).unit_without_object())
