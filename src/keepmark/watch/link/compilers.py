"""The analysis's `Tools`: LLVM for bitcode, and the compilers that made the link's inputs."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import chdir, contextmanager

from keepmark.analysis.provenance import Bitcode
from keepmark.errors import KeepmarkError
from keepmark.model.findings import Finding
from keepmark.model.units import Unit
from keepmark.objects.contents import Contents, open_contents
from keepmark.watch.command import Source, Tool, parse
from keepmark.watch.compile.job import Job
from keepmark.watch.scratch import Scratch

EMPTY_FUNCTION = b"void keepmark_probe(void) {}\n"


class Compilers:
    def __init__(self, has_failed: bool) -> None:
        self._has_failed = has_failed

    def check_bitcode(self, inputs: Sequence[Bitcode]) -> list[Finding]:
        if not inputs:  # importing the IR reader takes time
            return []
        from keepmark.watch.link.bitcode import bitcode_findings

        return bitcode_findings(inputs, self._has_failed)

    def macros(self, unit: Unit) -> frozenset[str]:
        with _job_of(unit) as job:
            empty = Source(job.scratch.write("empty.c", b""), job.source.plain_language)
            output, _ = job.run([*job.native("-dM"), "/E" if job.command.is_cl else "-E"], empty)
        return frozenset(name.strip("_") for name in re.findall(r"(?m)^#define (__\w+)", os.fsdecode(output)))

    def native_object(self, unit: Unit) -> Contents:
        with _job_of(unit) as job:
            return open_contents(job.compile(*job.without_lto(), source=job.stand_in(EMPTY_FUNCTION)))

    def inlined_into(self, unit: Unit, symbol: str, emitted: Mapping[str, str]) -> Sequence[str]:
        from keepmark.watch.compile.inlining import emitted_callers, optimise
        from keepmark.watch.compile.toolchain import identify

        with _job_of(unit) as job:
            return emitted_callers([symbol], optimise(job, identify(job)).callers, emitted)


@contextmanager
def _job_of(unit: Unit) -> Iterator[Job]:
    try:
        with chdir(unit.directory), Scratch() as scratch:
            command = parse(unit.command)
            if command.tool is not Tool.COMPILER or not command.sources:
                raise KeepmarkError(f"{unit.source}: its command is not known")
            yield Job(command, command.sources[0], scratch, None, False)
    except OSError as error:
        raise KeepmarkError(f"{unit.source}: cannot run its compiler again: {error}") from error
