"""The files that take part in a link: native objects, intermediate code, and the optimiser's outputs."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from keepmark.build.link.provenance import find_units, system_rows
from keepmark.demangle import signature
from keepmark.graph.arrays import Ints
from keepmark.link.facts import LTO_OUTPUT, NOT_LOADED, InputFile, Linker
from keepmark.link.members import choose_members
from keepmark.link.model import Link
from keepmark.link.verdict import Outcome
from keepmark.objects.contents import Contents
from keepmark.objects.modules import Module
from keepmark.objects.places import place_keys
from keepmark.objects.strings import NO_NAME, Names
from keepmark.objects.tables import Tables
from keepmark.objects.traits import UNDEFINED, Binding
from keepmark.record.writer import Analysis
from keepmark.source.model import Unit

WHOLE = ""  # in place of a symbol: the archive was loaded whole
OPTIMISED = 0  # the spelling of every file that goes into the optimiser or comes out of it


def short_name(path: str) -> str:
    """What is left of a file's or member's name in the most sparing of linkers' listings."""
    return re.split(r"[/\\:]", path)[-1]


def columns(rows: Sequence[tuple[bytes, ...]], count: int) -> list[list[bytes]]:
    return [list(map(itemgetter(index), rows)) for index in range(count)]


class Load(NamedTuple):
    """One line of a linker's list of the files that it loaded."""

    rows: Sequence[int]  # the objects that it could mean
    reason: str | None = None  # the symbol that a member was loaded for, or WHOLE


class Participants:
    def __init__(
        self,
        objects: list[Contents],
        loads: Sequence[Load],
        generated: list[int],
        modules: Mapping[int, Module],
        units: Mapping[int, tuple[Unit, ...]] | None = None,
    ) -> None:
        self.objects, self.generated, self.modules = objects, generated, modules
        self.units = find_units(objects) if units is None else units
        self._loads = [load for load in loads if load.rows and load.rows[0] not in generated]

    @property
    def needs_optimiser(self) -> bool:
        return any(row in self.modules for load in self._loads for row in load.rows)

    def native(self, fits: Callable[[Contents], bool]) -> list[Contents]:
        """The objects, with an empty one in the place of each that is no machine code for this target."""
        return [
            each if row not in self.modules and fits(each) else each._replace(data=memoryview(b""))
            for row, each in enumerate(self.objects)
        ]

    def files(self, tables: Tables, wanted: Iterable[str]) -> list[InputFile]:
        """`wanted` are the symbols that the command line asks for."""
        loaded = choose_members(tables, self._narrowed(tables), map(os.fsencode, wanted), is_counted=True)
        order = {row: position for position, row in enumerate(loaded + self.generated, 1)}
        return [
            InputFile(each.path, each.member, order.get(row, NOT_LOADED))
            for row, each in enumerate(self.objects)
        ]

    def _narrowed(self, tables: Tables) -> list[Sequence[int]]:
        """Of namesakes, the linker takes the first that defines the symbol, or all of them in order."""
        symbols = tables.symbols
        namesakes = [row for load in self._loads if len(load.rows) > 1 and load.reason for row in load.rows]
        offers = (
            np.isin(symbols.file, namesakes)
            & (symbols.binding != Binding.LOCAL)
            & (symbols.section != UNDEFINED)
        )
        offered: defaultdict[int, set[str | None]] = defaultdict(set)
        for file, name in zip(
            symbols.file[offers].tolist(), tables.names.strings.pick(symbols.name[offers]), strict=True
        ):
            symbol = os.fsdecode(name)
            offered[file] |= {symbol, signature(symbol.removeprefix("_"))}
        unasked = Counter(tuple(load.rows) for load in self._loads if load.reason == WHOLE)
        narrowed: list[Sequence[int]] = []
        for rows, reason in self._loads:
            if reason == WHOLE and unasked[tuple(rows)] <= len(rows):
                narrowed.append([rows[-unasked[tuple(rows)]]])
                unasked[tuple(rows)] -= 1
            else:
                narrowed.append([row for row in rows if reason and reason in offered[row]][:1] or rows)
        return narrowed

    def analysis(self, link: Link, linker: Linker, outcome: Outcome, given: Sequence[str]) -> Analysis:
        """`given` are the arguments as the user wrote them."""
        files = list(link.files)
        for row in self.generated:
            files[row] = files[row]._replace(path=LTO_OUTPUT)
        system_files = sorted({*system_rows(self.objects, given), *self.generated})
        return Analysis(link._replace(files=files), linker, outcome, self.units, system_files)


class MapSpellings:
    """Numbers for the files in a linker's map of symbols. Files of one short name share a number."""

    def __init__(self, participants: Participants) -> None:
        names = [short_name(each.member or each.path) for each in participants.objects]
        self._numbers = {name: number for number, name in enumerate(names, OPTIMISED + 1)}
        self._numbers |= {names[row]: OPTIMISED for row in (*participants.modules, *participants.generated)}
        self.by_file = np.array([*map(self._numbers.get, names), len(names) + 1])  # the linker's own is last

    def number(self, label: bytes) -> int:
        """A label is a path, `archive(member)` or `archive:member`. Either name may hold brackets."""
        text = os.fsdecode(label)
        readings = [text, *(text[bracket.end() : -1] for bracket in re.finditer(r"\(", text))]
        return next(
            (self._numbers[name] for name in map(short_name, readings) if name in self._numbers), OPTIMISED
        )

    @staticmethod
    def keys(files: Ints, symbols: Iterable[bytes], names: Names) -> Ints:
        """The keys of `SymbolMap`. One whose name no input has is negative."""
        numbers = names.find_all(symbols)
        return np.where(numbers == NO_NAME, NO_NAME, place_keys(files, numbers))
