"""One run of a compiler or a linker under `--enforce` or `--passes`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from keepmark.errors import KeepmarkError
from keepmark.watch.compile.job import Job
from keepmark.watch.options import Role, Stage
from keepmark.watch.process import describe_failure, harmless, one_thread
from keepmark.watch.step import Step, temporary_name

if TYPE_CHECKING:
    from keepmark.watch.enforce.compile import EnforcedCompile

ENFORCED_MARKS = ("used", "retain", "annotate")


class EnforcingStep(Step):
    """Sources that need nothing are compiled as the user asked, to the same bytes."""

    def watch(self) -> int:
        compiles: dict[Job, EnforcedCompile] = {}
        try:
            for job in self.jobs:
                with _failing_clearly(job.source.path):
                    compiles.update((job, each) for each in self._plan(job))
        except KeepmarkError as error:
            return self._fail(error)
        if self.command.links:
            return self._compile_and_link(compiles)
        if not compiles or (len(self.jobs) > 1 and self.command.output and not self.command.is_cl):
            return super().watch()  # the second is an error, in the compiler's own words
        self.claim_outputs()
        statuses = [self._compile(job, compiles.get(job)) for job in self.jobs]
        return next(filter(None, statuses), 0)

    def _plan(self, job: Job) -> Iterator["EnforcedCompile"]:
        if not job.source.can_hold_marks:
            return
        if job.obstacle:
            raise KeepmarkError(f"{job.source.path}: {job.obstacle}")
        if self.settings.passes or any(site.mark in ENFORCED_MARKS for site in job.sites):
            from keepmark.watch.enforce.compile import EnforcedCompile

            if (planned := EnforcedCompile(job, self.settings)).is_needed:
                yield planned

    def _fail(self, error: KeepmarkError) -> int:
        """If the source is at fault, the compiler says so best."""
        if status := self.run(self.argv).status:
            return status
        from keepmark.watch.enforce.compile import remove

        outputs = [self.command.output_of(job.source) for job in self.jobs]
        for path in [self.command.output or "a.out"] if self.command.links else outputs:
            remove(path)
        raise error

    def _compile(self, job: Job, planned: "EnforcedCompile | None") -> int:
        arguments = self._arguments_for(job)
        if planned:
            with _failing_clearly(job.source.path):
                status = planned.run(arguments, self.command.output_of(job.source))
            if status > 0 or self.command.stage is Stage.ASSEMBLY:
                self.release(job)
            return status
        status = self.run(self.command.with_arguments(arguments, self.scratch)).status
        with harmless(job.source.path):
            self.learn(job, status)
        return status

    def _arguments_for(self, job: Job) -> list[str]:
        """The user's arguments, less the other sources."""
        others = {other.source.path for other in self.jobs} - {job.source.path}
        chosen = (o for o in self.command.options if not (o.role is Role.INPUT and o.value in others))
        return [word for option in chosen for word in option.words]

    def _compile_and_link(self, compiles: dict[Job, "EnforcedCompile"]) -> int:
        with one_thread():
            from keepmark.watch.enforce.link import enforced_link

        objects = {}
        quiet: list[str] = []  # clang would complain of the options that are for the other half
        for job, planned in compiles.items():
            quiet = [] if planned.toolchain.is_gcc else ["-Qunused-arguments"]
            path = objects[job.source.path] = self.scratch.path(temporary_name(job))
            arguments = [*self.command.words(Role.FLAG, Role.REPORT), *quiet, *self._dependency_options(job)]
            with _failing_clearly(job.source.path):
                if status := planned.run(
                    [*arguments, *job.object_options(path), *job.input_words(job.source)], path
                ):
                    return status
        named = self.command.naming_options()
        argv = self.command.with_arguments([*quiet, *named, *self._with_objects(objects)], self.scratch)
        stand_ins = {path: source for source, path in objects.items()}
        with _failing_clearly(self.command.output or "a.out"):
            is_as_typed = not (objects or self.command.directory)
            return enforced_link(self.argv if is_as_typed else argv, self, stand_ins)

    def _dependency_options(self, job: Job) -> list[str]:
        """Those of a command that links, for a compile that writes a private object."""
        words = self.command.words(Role.DEPENDENCIES)
        if self.command.is_cl or not {"-MD", "-MMD"} & set(words):
            return words
        target = self.command.output or self.command.output_of(job.source)
        if not any(word.startswith("-MF") for word in words):
            words += ["-MF", os.path.splitext(target)[0] + ".d"]
        return words if any(word.startswith(("-MT", "-MQ")) for word in words) else [*words, "-MQ", target]

    def _with_objects(self, objects: dict[str, str]) -> Iterator[str]:
        language: tuple[str, ...] = ()
        for option in self.command.options:
            if option.role is Role.INPUT and option.value in objects:
                yield from ("-x", "none") if language else ()
                yield objects[option.value]
            elif option.role is Role.INPUT:
                yield from (*language, *option.words)
            elif option.role is Role.LANGUAGE and not self.command.is_cl:
                language = option.words
            else:
                yield from option.words


@contextmanager
def _failing_clearly(sym: str) -> Iterator[None]:
    try:
        yield
    except KeepmarkError:
        raise
    except Exception as error:
        raise KeepmarkError(f"cannot enforce marks: {describe_failure(sym, error)}") from error
