"""The files that take part in a link: native objects, intermediate code, and the optimiser's outputs."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from keepmark.analysis.provenance import find_units
from keepmark.demangle import signature
from keepmark.link.facts import NOT_LOADED, InputFile
from keepmark.link.members import Search, choose_members, distinct
from keepmark.model.units import Unit
from keepmark.objects.contents import Contents
from keepmark.objects.modules import LtoModule
from keepmark.objects.tables import Tables
from keepmark.objects.traits import UNDEFINED, Binding

WHOLE = ""  # in place of a symbol: the archive was loaded whole


class Load(NamedTuple):
    """One line of a linker's list of the files that it loaded."""

    rows: Sequence[int]  # the objects that it could mean
    reason: str | None = None  # the symbol that a member was loaded for, or WHOLE


class LinkFiles:
    def __init__(
        self,
        objects: list[Contents],
        loads: Sequence[Load],
        generated: list[int],
        modules: Mapping[int, LtoModule],
        units: Mapping[int, tuple[Unit, ...]] | None = None,
    ) -> None:
        self.objects, self.generated, self.modules = objects, generated, modules
        self.units = find_units(objects) if units is None else units
        self.loads = [load for load in loads if load.rows and load.rows[0] not in generated]

    @property
    def needs_optimiser(self) -> bool:
        return any(row in self.modules for rows in distinct(load.rows for load in self.loads) for row in rows)

    def native(self, fits: Callable[[Contents], bool]) -> list[Contents]:
        """The objects, with an empty one in the place of each that is no machine code for this target."""
        return [
            each if row not in self.modules and fits(each) else each._replace(data=memoryview(b""))
            for row, each in enumerate(self.objects)
        ]

    def as_loaded(self, tables: Tables, wanted: Iterable[str], search: Search) -> list[InputFile]:
        """Every file, with its order. `wanted` are the symbols that the command line asks for."""
        loaded = choose_members(tables, self._narrowed(tables), map(os.fsencode, wanted), search)
        return self.files_in_order(loaded)

    def files_in_order(self, loaded: list[int]) -> list[InputFile]:
        """Every file, given the rows that were loaded. The optimiser's outputs come after those."""
        order = {row: position for position, row in enumerate(loaded + self.generated, 1)}
        return [
            InputFile(each.path, each.member, order.get(row, NOT_LOADED))
            for row, each in enumerate(self.objects)
        ]

    def _narrowed(self, tables: Tables) -> list[Sequence[int]]:
        """Of namesakes, the linker takes the first that defines the symbol, or all of them in order."""
        symbols = tables.symbols
        groups = distinct(load.rows for load in self.loads if len(load.rows) > 1 and load.reason)
        group_of = {row: id(rows) for rows in groups for row in rows}
        offers = np.isin(symbols.file, list(group_of))
        offers &= (symbols.binding != Binding.LOCAL) & (symbols.section != UNDEFINED)
        first: dict[tuple[int, str | None], list[int]] = {}
        names = map(os.fsdecode, tables.names.strings.pick(symbols.name[offers]))
        for file, symbol in sorted(zip(symbols.file[offers].tolist(), names, strict=True)):
            for spelling in (symbol, signature(symbol.removeprefix("_")) or symbol):
                first.setdefault((group_of[file], spelling), [file])
        unasked = Counter(id(load.rows) for load in self.loads if load.reason == WHOLE)
        narrowed: list[Sequence[int]] = []
        for rows, reason in self.loads:
            if reason == WHOLE and unasked[id(rows)] <= len(rows):
                narrowed.append([rows[-unasked[id(rows)]]])
                unasked[id(rows)] -= 1
            else:
                narrowed.append(first.get((id(rows), reason), rows))
        return narrowed
