"""Code that a link left out, and that the program has all the same: from a header, or in another module."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
from xxhash import xxh3_128_digest

from keepmark.errors import KeepmarkError
from keepmark.link.model import Link
from keepmark.link.nodes import is_definition
from keepmark.model.units import Unit
from keepmark.names import is_linkers_own
from keepmark.objects.contents import Contents
from keepmark.objects.elf.constants import SHN_UNDEF, STT_FILE
from keepmark.objects.elf.image import LinkedElf
from keepmark.objects.traits import Binding
from keepmark.record.container import SUFFIX
from keepmark.record.locate import describes
from keepmark.record.reader import Record

Units = Mapping[int, Sequence[Unit]]


def spare_members(
    link: Link, units: Units, objects: Sequence[Contents], members: Collection[int]
) -> list[int]:
    """Those of these unloaded members that hold nothing but what a loaded object does.

    That is so of one with the same bytes, one whose source a unity build includes, and one whose source adds
    nothing to headers that are included anyway. Of unloaded copies, the first stands for the rest.
    """
    loaded = [row for row in range(len(objects)) if members and link.files[row].is_loaded]
    by_size, included = defaultdict[int, list[memoryview]](list), set[str]()
    for row in loaded:
        included.update(digest for each in units.get(row, ()) for digest in _digests(each, of_headers=True))
        by_size[len(objects[row].data)] += [objects[row].data] * (row not in units)

    def is_included(unit: Unit) -> bool:
        own = _digests(unit, of_headers=unit.only_includes)
        return bool(own or (unit.sources and unit.only_includes)) and included.issuperset(own)

    # `used` changes no byte, so only an unwatched member goes by its bytes alone.
    found, seen = [], set()
    for row in members:
        own, data = units.get(row, ()), objects[row].data
        identity = xxh3_128_digest(data), tuple(map(_source, own))
        if identity in seen or (all(map(is_included, own)) if own else data in by_size[len(data)]):
            found.append(row)
        seen.add(identity)
    return found


def _digests(unit: Unit, of_headers: bool) -> list[str]:
    """Of the headers that it includes, or else of its source."""
    source = os.path.normpath(unit.source)
    return [digest for path, digest in unit.sources if (os.path.normpath(path) != source) == of_headers]


def _source(unit: Unit) -> str:
    return os.path.realpath(os.path.join(unit.directory, unit.source))


class SharedObjects:
    """What a shared library shows of the objects that went into it."""

    def __init__(self, library: LinkedElf) -> None:
        self._library = library

    @cached_property
    def exports(self) -> set[bytes]:
        return set(self._library.dynamic_symbols().defined)

    @cached_property
    def _names(self) -> tuple[set[bytes], set[str]]:
        """What its symbol table defines, and the sources that it names."""
        symbols, names = self._library.symbol_table()
        sources = map(os.fsdecode, names.pick(np.flatnonzero(symbols["info"] & 0xF == STT_FILE)))
        return set(names.pick(np.flatnonzero(symbols["section"] != SHN_UNDEF))), set(sources)

    @cached_property
    def compiled(self) -> dict[str, set[bytes]]:
        """If its link was watched: by source, the external names that its object defines."""
        path, found = os.path.realpath(self._library.contents.path), defaultdict[str, set[bytes]](set)
        with suppress(OSError, KeepmarkError):
            record = Record(path + SUFFIX)
            for file, unit, _ in record.compiled if describes(record, path) else ():
                if record.files[file].is_loaded:
                    rows = record.rows_by_file.get(file, ())
                    strong = (each for each in rows if record.definitions.binding[each] == Binding.GLOBAL)
                    found[_source(unit)].update(os.fsencode(record.symbol(each)) for each in strong)
        return found

    def has_copy(self, units: Sequence[Unit], member: str, strong: set[bytes], private: set[bytes]) -> bool:
        """`strong` and `private` are the external and the local names that the member defines."""
        if strong and strong <= self.exports:
            return True
        if units and self.compiled:
            return all(
                _source(each) in self.compiled and strong <= self.compiled[_source(each)] for each in units
            )
        defined, sources = self._names
        is_named = any(_stem(each) == _stem(member) for each in sources)
        return is_named and bool(strong | private) and strong | private <= defined


def _stem(name: str) -> str:
    return os.path.basename(name).partition(".")[0]


def members_in_libraries(
    link: Link, units: Units, members: Collection[int], libraries: Iterable[LinkedElf]
) -> list[int]:
    """Those of these unloaded members of which one of the libraries has a copy."""
    shared = list(map(SharedObjects, libraries))
    if not (link.tables and shared and members):
        return []
    symbols, names = link.tables.symbols, defaultdict[tuple[int, int], set[bytes]](set)
    rows = np.flatnonzero(np.isin(symbols.file, list(members)) & is_definition(symbols))
    keys = zip(symbols.file[rows].tolist(), symbols.binding[rows].tolist(), strict=True)
    for key, name in zip(keys, link.names.strings.pick(symbols.name[rows]), strict=True):
        if not name.startswith((b".L", b"$")):
            names[key].add(name)
    return [
        row
        for row in members
        for file, own in [(link.files[row], (names[row, Binding.GLOBAL], names[row, Binding.LOCAL]))]
        if any(each.has_copy(units.get(row, ()), file.member or file.path, *own) for each in shared)
    ]


def is_linked_statically(library: LinkedElf, link: Link, units: Units) -> bool:
    """Whether the image itself holds all that went into a shared library."""
    shared = SharedObjects(library)
    if shared.compiled:
        loaded = {_source(each) for row, own in units.items() if link.files[row].is_loaded for each in own}
        return loaded.issuperset(shared.compiled)
    names = [os.fsdecode(each) for each in shared.exports if not is_linkers_own(os.fsdecode(each))]
    return bool(library.unused_exports()) and all(len(link.nodes_named([each])) for each in names)
