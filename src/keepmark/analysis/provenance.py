"""Where each input came from: a compile that keepmark watched, the user, or the system."""

import os
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

from keepmark.model.units import Unit
from keepmark.objects.contents import Contents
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
