"""Which archive members were loaded, where the linker's listing does not say."""

from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from keepmark.graph.arrays import Ints, Mask
from keepmark.link.resolve import first_of_each
from keepmark.objects.tables import Tables
from keepmark.objects.traits import NO_ROW, UNDEFINED, Binding


class Search(NamedTuple):
    """How a linker searches archives, and lists what it finds."""

    is_counted: bool = True  # otherwise one line of its listing may stand for several namesakes
    goes_on: bool = False  # through the index from the member that it loaded last, before it starts again
    loads_for_commons: bool = True  # a member's real definition of a name that is only common so far


def distinct(loads: Iterable[Sequence[int]]) -> list[Sequence[int]]:
    """The loads of one name share a list, so that thousands of namesakes can be gone through once."""
    return list({id(each): each for each in loads}.values())


def narrowed(loads: Sequence[Sequence[int]], is_left: Callable[[int], bool]) -> list[Sequence[int]]:
    """The loads with only some of their rows. Those that shared a list still do."""
    left = {id(rows): list(filter(is_left, rows)) for rows in distinct(loads)}
    return [left[id(rows)] for rows in loads]


def choose_members(
    tables: Tables, loads: Sequence[Sequence[int]], wanted: Iterable[bytes], search: Search
) -> list[int]:
    """The files that were loaded, given the members of one name that each load could mean.

    A member is loaded because it defines a name that is wanted and that no earlier file defines.
    """
    if all(len(candidates) == 1 for candidates in loads):
        return list(dict.fromkeys(candidates[0] for candidates in loads))
    loader = _Loader(tables, wanted, [candidates[0] for candidates in loads if len(candidates) == 1], search)
    groups = {id(candidates): tuple(candidates) for candidates in distinct(loads)}
    by_members = {group: loader.queue(group) for group in set(groups.values())}
    queues = {identity: by_members[group] for identity, group in groups.items()}
    for candidates in loads if search.is_counted else sorted(loads, key=len):
        last = next(reversed(loader.loaded), NO_ROW) if search.goes_on else NO_ROW
        if (file := queues[id(candidates)].most_urgent(last)) is not None:
            loader.load(file)
    if not search.is_counted:
        rest = loader.queue({file for group in by_members for file in group})
        while (file := rest.first_wanted()) is not None:
            loader.load(file)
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
            loader.need(map(tables.names.find, waiting.pop()[1]))
        if left[0] in in_lib:
            _search_lib(loader, left, lazy)
            continue
        for file in left:
            if file not in lazy:
                loader.load(file)
        queue, last = loader.queue(left), NO_ROW
        while (member := queue.most_urgent(last)) is not None and loader.urgency(member) >= _Urgency.NOW:
            loader.load(last := member)
    return list(loader.loaded)


def _search_lib(loader: "_Loader", left: list[int], lazy: Container[int]) -> None:
    count = None
    while count != len(left):
        count, index = len(left), 0
        while index < len(left):
            if left[index] in lazy and loader.urgency(left[index]) < _Urgency.NOW:
                index += 1
                continue
            loader.load(left[index])
            left[index] = left[-1]
            left.pop()


def needed_members(
    tables: Tables,
    loaded: list[int],
    lazy: list[int],
    wanted: Iterable[bytes],
    prefers_strong: bool,
    shared: Iterable[tuple[int, Iterable[bytes]]] = (),
) -> list[int]:
    """Those of `lazy` that are the first to define a name that is needed and still undefined.

    `shared` gives, for each shared library, how many files come before it and what it defines.
    """
    symbols = tables.symbols
    defines = (symbols.binding != Binding.LOCAL) & (symbols.section != UNDEFINED)
    needs = (symbols.binding == Binding.GLOBAL) & (symbols.section == UNDEFINED)
    offers = np.flatnonzero(defines & np.isin(symbols.file, lazy))
    offers = offers[np.argsort((symbols.binding[offers] != Binding.GLOBAL) & prefers_strong, kind="stable")]
    provider = first_of_each(symbols.name[offers], symbols.file[offers], len(tables.names) + 1)
    for place, defined in shared:
        offered = tables.names.find_all(defined)
        provider[offered[provider[offered] >= place]] = NO_ROW
    is_defined = np.zeros(len(provider), bool)  # the last stands for NO_NAME
    names = np.array(list(map(tables.names.find, wanted)), np.int32)
    chosen: list[int] = []
    by_file = _SymbolsByFile(tables)
    while loaded:
        rows = np.concatenate(list(map(by_file.rows, loaded)))
        is_defined[symbols.name[rows][defines[rows]]] = True
        names = np.append(names, symbols.name[rows][needs[rows]])
        loaded = np.unique(provider[names[~is_defined[names] & (provider[names] != NO_ROW)]]).tolist()
        chosen += loaded
        names = names[:0]
    return chosen


class _SymbolsByFile:
    def __init__(self, tables: Tables) -> None:
        self._order = np.argsort(tables.symbols.file, kind="stable")
        self._files = tables.symbols.file[self._order]

    def rows(self, file: int) -> Ints:
        start, end = np.searchsorted(self._files, np.array([file, file + 1], self._files.dtype))
        return self._order[start:end]


class _Urgency(IntEnum):
    """When something needs a name that a member defines, and that no loaded file does."""

    NEVER = 0
    LATER = 1  # a file that is sure to be loaded needs it
    NOW = 2
    NOW_AND_LATER = 3


class _Queue:
    """Members that are not loaded yet, in order within each urgency."""

    def __init__(self) -> None:
        self._files: list[list[int]] = [[] for _ in _Urgency]
        self._urgency: dict[int, _Urgency] = {}

    def put(self, file: int, urgency: _Urgency) -> None:
        self._urgency[file] = urgency
        insort(self._files[urgency], file)

    def remove(self, file: int) -> None:
        files = self._files[self._urgency.pop(file)]
        del files[bisect_left(files, file)]

    def most_urgent(self, after: int) -> int | None:
        """Among equals, the first that follows `after`, or else the first."""
        files = next(filter(None, reversed(self._files)), None)
        return files[bisect_right(files, after) % len(files)] if files else None

    def first_wanted(self) -> int | None:
        return min((files[0] for files in self._files[_Urgency.LATER :] if files), default=None)


class _Loader:
    """Follows which names are needed and defined. A load costs in proportion to the names that it changes."""

    def __init__(self, tables: Tables, wanted: Iterable[bytes], certain: list[int], search: Search) -> None:
        self._symbols = symbols = tables.symbols
        self._defines = (symbols.binding != Binding.LOCAL) & (symbols.section != UNDEFINED)
        self._needs = (symbols.binding == Binding.GLOBAL) & (symbols.section == UNDEFINED)
        self._is_common = (symbols.binding == Binding.COMMON) & search.loads_for_commons
        self._by_file = _SymbolsByFile(tables)
        self._needed = set(map(tables.names.find, wanted))
        self._needed_ever = self._needed.union(*(self._names(file, self._needs) for file in certain))
        self._defined: set[int] = set()
        self._common: set[int] = set()
        self._offers: dict[int, set[int]] = {}  # by member
        self._offered_by: defaultdict[int, list[int]] = defaultdict(list)
        self._queues: defaultdict[int, list[_Queue]] = defaultdict(list)
        self.loaded: dict[int, None] = {}

    def queue(self, files: Iterable[int]) -> _Queue:
        """It is kept up to date as files are loaded."""
        queue = _Queue()
        for file in files:
            if file not in self.loaded:
                self._queues[file].append(queue)
                queue.put(file, self.urgency(file))
        return queue

    def urgency(self, file: int) -> _Urgency:
        if file not in self._offers:
            commons = self._names(file, self._is_common)
            self._offers[file] = self._names(file, self._defines) - self._defined - (commons & self._common)
            for name in self._offers[file]:
                self._offered_by[name].append(file)
        offers = self._offers[file]
        now, later = not offers.isdisjoint(self._needed), not offers.isdisjoint(self._needed_ever)
        return _Urgency(_Urgency.NOW * now + _Urgency.LATER * later)

    def need(self, names: Iterable[int]) -> None:
        new = set(names) - self._needed
        self._needed |= new
        self._requeue({file for name in new for file in self._offered_by.get(name, ())})

    def load(self, file: int) -> None:
        self.loaded[file] = None
        for queue in self._queues.pop(file, ()):
            queue.remove(file)
        commons = self._names(file, self._is_common)  # a real definition is still worth loading
        defined = self._names(file, self._defines) - commons - self._defined
        changed = set()
        for name in defined | (commons - self._common):
            for other in self._offered_by.get(name, ()):
                if name in defined or name in self._names(other, self._is_common):
                    self._offers[other].discard(name)
                    changed.add(other)
        self._defined |= defined
        self._common |= commons
        self._requeue(changed)
        self.need(self._names(file, self._needs) | commons)

    def _requeue(self, files: Iterable[int]) -> None:
        for file in files:
            for queue in self._queues.get(file, ()):
                queue.remove(file)
                queue.put(file, self.urgency(file))

    def _names(self, file: int, chosen: Mask) -> set[int]:
        rows = self._by_file.rows(file)
        return set(self._symbols.name[rows][chosen[rows]].tolist())
