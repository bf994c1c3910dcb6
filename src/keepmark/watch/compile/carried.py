"""Marks that reach a compile in another compile's output: assembly, IR, or a precompiled C++ module."""

import os
import re
from collections.abc import Sequence

from keepmark.demangle import earlier_names
from keepmark.errors import KeepmarkError
from keepmark.model.units import Marked, Unit
from keepmark.objects.contents import Format, open_contents
from keepmark.objects.inspect import defined_symbols
from keepmark.record.cache_lookup import Lookup
from keepmark.watch.command import Stage
from keepmark.watch.compile.job import Job

COMPILED_FROM = re.compile(rb'\.file\s+"[^"\n]+\.(?:c|cc|cpp|cxx|C|m|mm)"')
IR_MARKS = re.compile(rb"llvm\.(?:used|compiler\.used|global\.annotations)")


def carried_units(job: Job, output: str) -> Sequence[Unit] | None:
    """The units of the watched compile that wrote the job's source. None if a person wrote it.

    What an unwatched compile wrote has no units, so that its object counts as unwatched too.
    """
    path, language = job.source.path, job.source.language
    if not os.path.isfile(path) and job.stdin is None:
        if language.startswith("assembler"):
            return None
        raise KeepmarkError(f"{path}: {job.obstacle}")
    data = open_contents(path).data if job.stdin is None else memoryview(job.stdin)
    units = Lookup().find(data, path)
    if language.startswith("assembler"):
        return units or (() if COMPILED_FROM.search(data) else None)
    if units is None and (language != "ir" or IR_MARKS.search(data)):
        raise KeepmarkError(f"{path}: no watched compile made it, so its source is not known")
    return [_after_back_end(unit, job, output) for unit in units or ()]


def _after_back_end(unit: Unit, job: Job, output: str) -> Unit:
    """The optimiser runs again on IR, and may rename or remove what the first compile emitted."""
    if not (unit.definitions and unit.compiler):
        return unit
    if "-emit-llvm" in job.command.arguments:
        return unit
    output = job.compile() if job.command.stage is Stage.ASSEMBLY else output
    if open_contents(output).format is Format.BITCODE:
        return unit
    names = sorted((symbol.name for symbol in defined_symbols(output)), key=len, reverse=True)
    now_called = {earlier: name for name in names for earlier in earlier_names(name)}

    def renamed(marked: Marked) -> Marked:
        if marked.symbol is None:
            return marked
        symbol = now_called.get(marked.symbol)
        return marked._replace(symbol=symbol, loss=None if symbol else "not-emitted")

    # A function that has gone may have been inlined or dropped, and nothing says which.
    gone = [
        each for each in unit.definitions if each.is_function and each.symbol and not renamed(each).symbol
    ]
    unread = (
        f"the compile of {job.source.path} removed `{gone[0].name}`, and does not say how" if gone else None
    )
    return unit._replace(
        compiler=unit.compiler._replace(lto=False),
        definitions=tuple(renamed(each) for each in unit.definitions if each not in gone),
        uncarried_options=(),
        unread=unit.unread or unread,
    )
