"""Compiling one source so that its marks hold, and with the user's IR passes."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from shutil import move
from typing import TYPE_CHECKING

from keepmark import ir
from keepmark.demangle import readable
from keepmark.errors import KeepmarkError
from keepmark.files import replacing
from keepmark.ir.passes.retain import Retain
from keepmark.model.findings import Finding
from keepmark.model.units import Marked
from keepmark.objects.contents import Contents, Format, open_contents
from keepmark.objects.inspect import defined_symbols
from keepmark.record import cache
from keepmark.requests import COMPILER_USED, is_request
from keepmark.source.marks import Definition
from keepmark.watch import journal
from keepmark.watch.command import Stage
from keepmark.watch.compile.job import Job
from keepmark.watch.compile.reading import Reading
from keepmark.watch.compile.toolchain import honours_retain, object_spelling
from keepmark.watch.enforce import gcc
from keepmark.watch.enforce.pipeline import compile_with_passes
from keepmark.watch.process import harmless, one_thread, run_as_user
from keepmark.watch.settings import Settings

if TYPE_CHECKING:
    from keepmark.watch.enforce.elf import Riders

Pairs = list[tuple[Definition, Marked]]
MOST_NAMED = 3


class EnforcedCompile:
    def __init__(self, job: Job, settings: Settings) -> None:
        self.job, self.settings = job, settings
        self.reading = Reading(job)
        self.toolchain = self.reading.toolchain
        self._asks_pass = any(site.mark == "annotate" and is_request(site.text or "") for site in job.sites)
        self._retains = settings.enforce and any(site.mark == "retain" for site in job.sites)
        self._findings: list[Finding] = []
        self._kept_anyway: dict[str, str] = {}  # by symbol, what the retain pass said of it
        self._passes = self._chosen_passes()

    @property
    def is_needed(self) -> bool:
        return bool(self._passes) or (self._retains and self.job.command.stage is not Stage.ASSEMBLY)

    def run(self, arguments: Sequence[str], output: str) -> int:
        """Run the compiler with arguments that make `output` from the job's source."""
        try:
            status = self._compile(arguments)
            if status == 0 and self.job.command.stage is not Stage.ASSEMBLY and os.path.isfile(output):
                self._finish(output)
        except BaseException:
            remove(output)
            raise
        if status and self._passes:  # as clang itself does
            remove(output)
        return status

    def _chosen_passes(self) -> list[ir.Pass]:
        if self.toolchain.is_gcc:
            if self.settings.passes:
                raise KeepmarkError(
                    f"--passes needs clang, and {self.job.command.driver[0]} is GCC; build with clang"
                )
            return []
        compiler = self.toolchain.compiler
        options = {"lto": compiler.lto, "data_sections": compiler.data_sections}
        passes = ir.parse_passes(self.settings.passes)
        is_coff = self.toolchain.format is Format.COFF
        needs_anchor = is_coff and any(site.mark in ("used", "retain") for site in self.job.sites)
        if self.settings.enforce and (self._asks_pass or needs_anchor):
            passes = [Retain(), *(each for each in passes if not isinstance(each, Retain))]
        sole = self.reading.marks.sole_owners if self._asks_pass else ()
        return [
            Retain(**options, sole=each.sole + sole) if isinstance(each, Retain) else each for each in passes
        ]

    def _compile(self, arguments: Sequence[str]) -> int:
        if self._passes:
            status, remarks = compile_with_passes(self.job, arguments, self._passes)
            for remark in remarks:
                if remark.pass_name == Retain.name:
                    self._kept_anyway[object_spelling(remark.subject, self.toolchain)] = remark.message
            return status
        if self.toolchain.is_gcc:
            return gcc.compile_tolerantly(self.job, arguments, self._honours_retain)
        argv = self.job.command.with_arguments(arguments, self.job.scratch)
        return run_as_user(argv, stdin=self.job.stdin).status

    @cached_property
    def _honours_retain(self) -> bool:
        return honours_retain(self.job)

    def _finish(self, output: str) -> None:
        # Until it is enforced the object is out of sight, so that being killed leaves none that looks good.
        draft = move(os.path.realpath(output), self.job.scratch.path(os.path.basename(output)))
        unit, pairs = self.reading.examine(draft)
        pairs = [(definition, self._after_pass(marked)) for definition, marked in pairs]
        retained = [(definition, marked) for definition, marked in pairs if "retain" in marked.marks]
        data, rooted = self._rooted(open_contents(draft), retained if self.settings.enforce else [], output)
        with replacing(output) as stream:
            stream.write(data)
        definitions = tuple(_enforced(marked) if marked.symbol in rooted else marked for _, marked in pairs)
        unit = unit._replace(definitions=definitions, findings=unit.findings + tuple(self._findings))
        if unit.compiler and self.settings.enforce:
            unit = unit._replace(compiler=unit.compiler._replace(honours_retain=True, retain_option=None))
        with harmless(output):
            journal.note_unit(unit)
            cache.store(output, [unit], self.job.text.own_files, is_claimed=not self.job.command.links)

    def _after_pass(self, marked: Marked) -> Marked:
        """The definition with the marks that the retain pass left it."""
        has_run = any(isinstance(each, Retain) for each in self._passes)
        if not (has_run and any(map(is_request, marked.annotations))):
            return marked
        if remark := self._kept_anyway.get(marked.symbol or ""):
            message = f"`{marked.name}` {remark}"
            self._note("kept-without-owner", marked, message, "Name an ordinary function of this file.")
            print(f"{marked.file}:{marked.line}: keepmark: note: {message}", file=sys.stderr)
            return marked._replace(marks=tuple(dict.fromkeys(("retain", *marked.marks))))
        taken_off = ("retain",) if COMPILER_USED in marked.annotations else ("used", "retain")
        return marked._replace(
            marks=tuple(mark for mark in marked.marks if mark not in taken_off),
            ignored=tuple(mark for mark in marked.ignored if mark != "retain"),
            lowered=True,
        )

    def _rooted(self, draft: Contents, retained: Pairs, output: str) -> tuple[bytes, set[str]]:
        """The object in which the retained definitions are roots, and the symbols for which that worked."""
        symbols = {
            symbol: marked for _, marked in retained for symbol in (marked.symbol, *marked.variants) if symbol
        }
        compiler = self.toolchain.compiler
        if not symbols:
            return bytes(draft.data), set()
        if self.toolchain.is_gcc and compiler.lto and self._honours_retain:
            path = gcc.compile_with_used(self.job, retained, output)
            return bytes((open_contents(path) if path else draft).data), set()
        if draft.format is Format.ELF:
            if symbols.keys() <= {each.name for each in defined_symbols(draft.path) if each.is_retained}:
                return bytes(draft.data), set(symbols)
            with one_thread():
                from keepmark.watch.enforce.elf import flag_retained

            flagged = flag_retained(draft, symbols)
            for riders in flagged.riders:
                self._note_riders(symbols[riders.symbol], riders)
            return flagged.data, flagged.symbols
        if self.toolchain.is_gcc and self.toolchain.format is Format.COFF:
            path = gcc.compile_with_anchor(self.job, symbols, compiler.target, output)
            return bytes(open_contents(path).data), set(symbols)
        return bytes(draft.data), set(symbols) if self._passes else set()

    def _note_riders(self, marked: Marked, riders: "Riders") -> None:
        names = ", ".join(f"`{readable(symbol)}`" for symbol in riders.symbols[:MOST_NAMED])
        names += f" and {len(riders.symbols) - MOST_NAMED} more" * (len(riders.symbols) > MOST_NAMED)
        message = (
            f"{riders.size} bytes ride along with `{marked.name}` in section `{riders.section}`: {names}"
        )
        option = "-ffunction-sections" if marked.is_function else "-fdata-sections"
        fix = (
            "Give it a section name that nothing else in its file has."
            if marked.section
            else f"Compile with `{option}`."
        )
        self._note("rides-along", marked, message, fix)

    def _note(self, code: str, marked: Marked, message: str, fix: str) -> None:
        self._findings.append(Finding(code, "note", marked.name, marked.file, marked.line, message, fix))


def _enforced(marked: Marked) -> Marked:
    return marked._replace(ignored=tuple(mark for mark in marked.ignored if mark != "retain"))


def remove(output: str) -> None:
    if os.path.isfile(output):
        with suppress(OSError):
            os.unlink(output)
