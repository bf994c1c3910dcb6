"""Everything that can be learned about the marks of one source that has some."""

import os
import pickle
import signal
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

from keepmark.errors import KeepmarkError
from keepmark.model.units import Marked, Unit
from keepmark.source.entities import Parsed
from keepmark.source.marks import Definition, Marks
from keepmark.source.outline import without_idle
from keepmark.source.sites import Site
from keepmark.source.text import words_in
from keepmark.watch.compile.emitted import emitted_symbols
from keepmark.watch.compile.job import Job
from keepmark.watch.compile.matching import Matching
from keepmark.watch.compile.placings import idle_pragmas, unplaced_symbol
from keepmark.watch.compile.toolchain import identify, retain_option
from keepmark.watch.process import describe_failure, is_worker, one_thread


class Reading:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.toolchain = identify(job)

    @cached_property
    def marks(self) -> Marks:
        return self._marks_at(self.job.sites)

    def unit_without_object(self) -> Unit:
        return self._unit(self.marks)

    @one_thread()
    def examine(self, object_path: str) -> tuple[Unit, list[tuple[Definition, Marked]]]:
        """What became of each mark in this object of the source."""
        if not self.job.sites:
            return self.unit_without_object(), []
        symbols = emitted_symbols(self.job, self.toolchain, object_path)
        marks = self._marks_at(self._telling_sites(symbol.name for symbol in symbols))
        matching = Matching(self.job, self.toolchain, marks.definitions, symbols)
        pairs, unit = list(matching.marked()), self._unit(marks)
        if placings := [site.placing for site in self.job.sites if site.placing]:
            idle = idle_pragmas(self.job.text, self.toolchain, marks.definitions, pairs)
            unread = unit.unread or unplaced_symbol(placings, symbols, pairs)
            unit = unit._replace(findings=(*unit.findings, *idle), unread=unread)
        if not marks.definitions:
            return unit, []
        compiler = self.toolchain.compiler._replace(
            honours_retain=matching.honours_retain,
            retain_option=None if matching.honours_retain else retain_option(self.job, self.toolchain),
        )
        return unit._replace(compiler=compiler, definitions=tuple(m for _, m in pairs)), pairs

    def _telling_sites(self, emitted: Iterable[str]) -> Sequence[Site]:
        if self.toolchain.dialect.language != "c":
            return self.job.sites
        names = set(words_in(os.fsencode(" ".join(emitted))))
        prefix = os.fsencode(self.toolchain.label_prefix)
        return without_idle(
            self.job.text, self.job.sites, names | {name.removeprefix(prefix) for name in names}
        )

    def _unit(self, marks: Marks) -> Unit:
        return Unit(
            self.job.source.path,
            os.getcwd(),
            self.toolchain.compiler,
            findings=marks.findings,
            unread=marks.unread,
        )

    def _marks_at(self, sites: Sequence[Site]) -> Marks:
        parsed = self._parsed(sites) if sites else Parsed([], [])
        return Marks(self.job.text, sites, parsed, self.toolchain.is_gcc)

    def _parsed(self, sites: Sequence[Site]) -> Parsed:
        if is_worker():
            with _muted():
                parsed = self._parse(sites)
        else:
            parsed = self._parse(sites) if sys.platform == "win32" else self._parse_in_child(sites)
        if not isinstance(parsed, Parsed):
            raise KeepmarkError(f"{self.job.source.path}: cannot read its marks: {parsed}")
        return parsed

    def _parse_in_child(self, sites: Sequence[Site]) -> Parsed | str:
        """There a crash of libclang cannot fail the user's build."""
        reading, writing = os.pipe()
        child = os.fork()
        if not child:
            try:
                os.close(reading)
                if sys.stderr:  # or the pipe may have its number
                    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
                with open(writing, "wb") as stream:
                    pickle.dump(self._parse(sites), stream)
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

    def _parse(self, sites: Sequence[Site]) -> Parsed | str:
        try:
            from keepmark.source.parser import parse

            return parse(self.job.text, sites, self.toolchain.dialect)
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
