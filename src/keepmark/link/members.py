"""Which archive members were loaded, where the linker's listing does not say."""

from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from keepmark.graph.arrays import Mask
from keepmark.link.resolve import first_of_each
from keepmark.objects.tables import Tables
from keepmark.objects.traits import NO_ROW, UNDEFINED, Binding


class Search(NamedTuple):
    """How a linker searches archives, and lists what it finds."""

    is_counted: bool = True  # otherwise one line of its listing may stand for several namesakes
    goes_on: bool = False  # through the index from the member that it loaded last, before it starts again
    loads_for_commons: bool = True  # a member's real definition of a name that is only common so far


def choose_members(
    tables: Tables, loads: Sequence[Sequence[int]], wanted: Iterable[bytes], search: Search
) -> list[int]:
    """The files that were loaded, given the members of one name that each load could mean.

    A member is loaded because it defines a name that is wanted and that no earlier file defines.
    """
    if all(len(candidates) == 1 for candidates in loads):
        return list(dict.fromkeys(candidates[0] for candidates in loads))
    loader = _Loader(tables, wanted, [candidates[0] for candidates in loads if len(candidates) == 1], search)
    for candidates in loads if search.is_counted else sorted(loads, key=len):
        if remaining := [file for file in candidates if file not in loader.loaded]:
            last = next(reversed(loader.loaded), NO_ROW) if search.goes_on else NO_ROW
            loader.load(max(remaining, key=lambda file: (loader.urgency(file), file > last)))
    others = set() if search.is_counted else {file for candidates in loads for file in candidates}
    while more := [file for file in sorted(others - loader.loaded.keys()) if any(loader.urgency(file))]:
        loader.load(more[0])
    return list(loader.loaded)


def loaded_in_turn(
    tables: Tables,
    inputs: Iterable[list[int]],
    lazy: Container[int],
    in_lib: Container[int],
    wanted: Sequence[tuple[int, list[bytes]]],
) -> list[int]:
    """What gold's one pass along the command line loads.

    Each of `inputs` is an object, an archive's members, or the objects after a --start-lib. Among the last,
    which are `in_lib`, gold moves the last one left into the place of each that it loads. `wanted`
    gives names that no object asks for, each list with the first row at which it counts.
    """
    loader = _Loader(tables, (), [], Search(loads_for_commons=False))
    waiting = sorted(wanted, reverse=True)
    for left in inputs:
        while waiting and waiting[-1][0] <= left[0]:
            loader.needed.update(map(tables.names.find, waiting.pop()[1]))
        count = None
        while count != len(left):
            count, index = len(left), 0
            while index < len(left):
                if left[index] in lazy and not loader.urgency(left[index])[0]:
                    index += 1
                    continue
                loader.load(file := left.pop(index))
                if file in in_lib and index < len(left):
                    left.insert(index, left.pop())
    return list(loader.loaded)


def needed_members(
    tables: Tables, loaded: list[int], lazy: list[int], wanted: Iterable[bytes], prefers_strong: bool
) -> list[int]:
    """Those of `lazy` that are the first to define a name that is needed and still undefined."""
    symbols = tables.symbols
    defines = (symbols.binding != Binding.LOCAL) & (symbols.section != UNDEFINED)
    needs = (symbols.binding == Binding.GLOBAL) & (symbols.section == UNDEFINED)
    offers = np.flatnonzero(defines & np.isin(symbols.file, lazy))
    offers = offers[np.argsort((symbols.binding[offers] != Binding.GLOBAL) & prefers_strong, kind="stable")]
    provider = first_of_each(symbols.name[offers], symbols.file[offers], len(tables.names) + 1)
    is_needed, is_defined = np.zeros((2, len(provider)), bool)  # the last stands for NO_NAME
    is_needed[list(map(tables.names.find, wanted))] = True
    chosen: list[int] = []
    while loaded:
        is_new = np.isin(symbols.file, loaded)
        is_needed[symbols.name[is_new & needs]] = True
        is_defined[symbols.name[is_new & defines]] = True
        loaded = np.unique(provider[is_needed & ~is_defined & (provider != NO_ROW)]).tolist()
        chosen += loaded
    return chosen


class _Loader:
    def __init__(self, tables: Tables, wanted: Iterable[bytes], certain: list[int], search: Search) -> None:
        self._symbols = symbols = tables.symbols
        self._defines = (symbols.binding != Binding.LOCAL) & (symbols.section != UNDEFINED)
        self._needs = (symbols.binding == Binding.GLOBAL) & (symbols.section == UNDEFINED)
        self._is_common = (symbols.binding == Binding.COMMON) & search.loads_for_commons
        self._by_file = np.argsort(symbols.file, kind="stable")
        self._files = symbols.file[self._by_file]
        self.needed = set(map(tables.names.find, wanted))
        self._needed_ever = self.needed.union(*(self._names(file, self._needs) for file in certain))
        self._defined: set[int] = set()
        self._common: set[int] = set()
        self.loaded: dict[int, None] = {}

    def urgency(self, file: int) -> tuple[bool, bool]:
        offers = self._names(file, self._defines) - self._defined
        offers -= self._names(file, self._is_common) & self._common
        return bool(offers & self.needed), bool(offers & self._needed_ever)

    def load(self, file: int) -> None:
        self.loaded[file] = None
        commons = self._names(file, self._is_common)  # a real definition is still worth loading
        self._defined |= self._names(file, self._defines) - commons
        self.needed |= self._names(file, self._needs) | commons
        self._common |= commons

    def _names(self, file: int, chosen: Mask) -> set[int]:
        rows = self._by_file[slice(*np.searchsorted(self._files, np.array([file, file + 1], np.int32)))]
        return set(self._symbols.name[rows][chosen[rows]].tolist())
