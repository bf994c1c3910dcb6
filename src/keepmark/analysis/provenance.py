"""Where each input came from: a compile that keepmark watched, the user, or the system."""

import os
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from keepmark.model.units import MERGED_UNWATCHED, Unit
from keepmark.names import is_c_family
from keepmark.objects.contents import Contents, Format
from keepmark.objects.elf.constants import STT_FILE
from keepmark.objects.elf.image import LinkedElf
from keepmark.record.cache_lookup import Lookup

SYSTEM_FOLDERS = ("/usr/", "/lib/", "/lib32/", "/lib64/", "/nix/store/")


class Bitcode(NamedTuple):
    """An input of link-time optimisation, under the name that the user knows."""

    contents: Contents
    unit: Unit | None

    @classmethod
    def of(cls, contents: Contents, units: Sequence[Unit], shown_paths: Mapping[str, str]) -> "Bitcode":
        shown = contents._replace(path=shown_paths.get(contents.path, contents.path))
        return cls(shown, units[0] if len(units) == 1 else None)


def find_units(objects: Sequence[Contents]) -> dict[int, tuple[Unit, ...]]:
    """By row, for the objects whose compile was watched. A unit is `unread` if its marks are lost."""
    lookup, found = Lookup(), {}
    for row, (path, data, member) in enumerate(objects):
        units = lookup.find(data, path, member)
        if units is not None:
            found[row] = units
    return found


def unwatched_units(objects: Sequence[Contents]) -> list[Unit]:
    """Stand-ins for objects that `ld -r` merges with watched ones, so that the gate still sees them."""
    found = []
    for contents in (each for each in objects if each.format is Format.ELF):
        symbols, names = LinkedElf(contents).symbol_table()
        sources = names.pick(np.flatnonzero(symbols["info"] & 0xF == STT_FILE))
        found += [Unit(os.fsdecode(each), os.getcwd(), unread=MERGED_UNWATCHED) for each in sources]
    return [each for each in found if is_c_family(each.source)]


def system_rows(objects: Sequence[Contents], given: Sequence[str]) -> list[int]:
    """The objects that the driver added, or that are installed. `given` are the user's own arguments."""
    words = {part.removeprefix("-L") for word in given for part in word.split(",")}
    named = {os.path.realpath(word) for word in words if word and not word.startswith("-")}
    here = os.path.join(os.getcwd(), "")

    @cache
    def is_system(path: str) -> bool:
        real = os.path.realpath(path)
        is_named = real in named or os.path.dirname(real) in named
        if real.startswith(SYSTEM_FOLDERS):
            return not (is_named and real.startswith(here) and here != "/")
        return "/lib/rustlib/" in real or (os.path.isabs(path) and not is_named)

    return [row for row, contents in enumerate(objects) if is_system(contents.path)]
