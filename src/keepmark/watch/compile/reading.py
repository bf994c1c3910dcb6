"""Everything that can be learned about the marks of one source that has some."""

import os
import pickle
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

from keepmark.errors import KeepmarkError
from keepmark.model.units import Marked, Unit
from keepmark.source.entities import Parsed
from keepmark.source.marks import Definition, Marks
from keepmark.watch.compile.job import Job
from keepmark.watch.compile.toolchain import identify, retain_option
from keepmark.watch.process import describe_failure, is_worker, one_thread


class Reading:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.toolchain = identify(job)

    @cached_property
    def marks(self) -> Marks:
        parsed = self._parsed() if self.job.sites else Parsed([], [])
        return Marks(self.job.text, self.job.sites, parsed, self.toolchain.is_gcc)

    def unit_without_object(self) -> Unit:
        return Unit(self.job.source.path, os.getcwd(), self.toolchain.compiler, findings=self.marks.findings)

    def examine(self, object_path: str) -> tuple[Unit, list[tuple[Definition, Marked]]]:
        """What became of each mark in this object of the source."""
        definitions = self.marks.definitions
        if not definitions:
            return self.unit_without_object(), []
        with one_thread():
            from keepmark.watch.compile.emitted import emitted_symbols
            from keepmark.watch.compile.matching import Matching

        symbols = emitted_symbols(self.job, self.toolchain, object_path)
        matching = Matching(self.job, self.toolchain, definitions, symbols)
        pairs = list(matching.marked())
        compiler = self.toolchain.compiler._replace(
            honours_retain=matching.honours_retain,
            retain_option=None if matching.honours_retain else retain_option(self.job, self.toolchain),
        )
        unit = self.unit_without_object()._replace(compiler=compiler, definitions=tuple(m for _, m in pairs))
        return unit, pairs

    def _parsed(self) -> Parsed:
        if is_worker():
            with _muted():
                parsed = self._parse()
        else:
            parsed = self._parse() if sys.platform == "win32" else self._parse_in_child()
        if not isinstance(parsed, Parsed):
            raise KeepmarkError(f"{self.job.source.path}: cannot read its marks: {parsed}")
        return parsed

    def _parse_in_child(self) -> Parsed | str:
        """There a crash of libclang cannot fail the user's build."""
        reading, writing = os.pipe()
        child = os.fork()
        if not child:
            try:
                os.close(reading)
                if sys.stderr:  # or the pipe may have its number
                    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
                with open(writing, "wb") as stream:
                    pickle.dump(self._parse(), stream)
            finally:
                os._exit(0)
        os.close(writing)
        try:
            with open(reading, "rb") as stream:
                answer = stream.read()
        finally:
            os.kill(child, signal.SIGKILL)  # it is done, or we were interrupted
            os.waitpid(child, 0)
        parsed: Parsed | str = pickle.loads(answer) if answer else "libclang crashed"
        return parsed

    def _parse(self) -> Parsed | str:
        try:
            from keepmark.source.parser import parse

            return parse(self.job.text, self.job.sites, self.toolchain.dialect)
        except Exception as error:
            return describe_failure("libclang", error)


@contextmanager
def _muted() -> Iterator[None]:
    """libclang writes to standard error when it crashes, and that is the user's."""
    saved = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
