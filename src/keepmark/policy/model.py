"""What keepmark.toml asks for."""

import os
import re
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple

from keepmark.hosts import normal_path, relative_path
from keepmark.model.findings import Place
from keepmark.model.stack import StackPolicy

FILE_NAME = "keepmark.toml"
TOTAL = "total"
DEMANDS = ("require", "forbid", "ban", "exports", "plugins", "handlers", "confine", "budget", "stack")
TOKEN = re.compile(r""" "((?:[^"\\\n]|\\.)*)" | '([^'\n]*)' | ([\w-]+) | \#.* | (\n) """, re.VERBOSE)


class Allowance(NamedTuple):
    """An entry of `allow`. Each field that it gives is a glob, and all of them must match."""

    name: str | None = None
    code: str | None = None  # None for every cause of a loss
    file: str | None = None
    section: str | None = None
    reason: str | None = None


class Confinement(NamedTuple):
    """An entry of `confine`: these, and all that they reach, lie only in these regions."""

    names: tuple[str, ...]
    regions: tuple[str, ...]


class Budgeted(NamedTuple):
    """What an entry of `budget` limits."""

    region: str  # or TOTAL
    by: str = ""  # `directory` or `archive`; empty for the whole image
    part: str = ""  # a glob for that directory or archive

    @property
    def name(self) -> str:
        if not self.part:
            return self.region
        return self.part if self.region.lower() == TOTAL else f"{self.part} in {self.region}"


class Percentage(NamedTuple):
    value: float

    def of(self, size: int) -> int:
        return int(size * self.value / 100)


class Policy(NamedTuple):
    """A field for each key of the file."""

    path: str = ""  # empty where there is no file
    text: str = ""
    starts: tuple[int, ...] = (0,)  # where in the text the tables that it was made from begin
    require: tuple[str, ...] = ()
    forbid: tuple[str, ...] = ()
    exports: tuple[str, ...] = ()
    handlers: tuple[str, ...] = ()
    plugins: tuple[str, ...] = ()  # from --plugin, and no key of the file
    ban: tuple[str, ...] = ()  # keys of `bans.BANS`
    strict: bool | None = None
    allow: tuple[Allowance, ...] = ()
    confine: tuple[Confinement, ...] = ()
    vendor: tuple[str, ...] = ()  # globs for folders and files
    budget: Mapping[Budgeted, int | Percentage] = {}  # in bytes, or as a share of the region's length
    stack: StackPolicy | None = None
    image: Mapping[str, "Policy"] = {}  # by a glob for the image's path

    @property
    def demands(self) -> list[str]:
        """The keys that it sets, and that an image can fail."""
        return [key for key in DEMANDS if getattr(self, key)]

    def place(self, key: str, entry: str) -> Place:
        """Where an entry of a list, or a key of a table, is written."""
        for start in reversed(self.starts):
            keyed = _next(self.text, key, start)
            if keyed and (written := _next(self.text, entry, keyed[0])):
                return self.path, written[1]
        return self.path, None

    def relative(self, path: str) -> str:
        """A path as the file would spell it."""
        return relative_path(path, os.path.dirname(self.path) or ".")

    def lies_in(self, path: str, *patterns: str) -> bool:
        """Whether a glob fits this file, or a folder that holds it."""
        globs = list(map(normal_path, patterns))
        for pattern in {
            *globs,
            *(each.replace("**/", "") for each in globs),
        }:  # `**/` may stand for no folder.
            spelt = normal_path(os.path.abspath(path)) if os.path.isabs(pattern) else self.relative(path)
            is_below = pattern == "." and not spelt.startswith("../")
            if is_below or fnmatchcase(spelt, pattern) or fnmatchcase(spelt, f"{pattern}/*"):
                return True
        return False

    def is_about(self, pattern: str, paths: Sequence[str]) -> bool:
        """`paths` are those of one image and its copies."""
        return any(
            fnmatchcase(os.path.basename(path), pattern)
            or fnmatchcase(self.relative(path), normal_path(pattern))
            for path in paths
        )

    def for_image(self, paths: Sequence[str]) -> "Policy":
        """With the image's own tables applied: their lists add to these, and their values replace these."""
        fields = self._asdict()
        for pattern, own in self.image.items():
            for key, value in own._asdict().items() if self.is_about(pattern, paths) else ():
                if isinstance(value, StackPolicy):
                    fields[key] = (fields[key] or StackPolicy()).joined(value)
                elif isinstance(value, tuple):
                    fields[key] += value
                elif isinstance(value, Mapping):
                    fields[key] = fields[key] | value
                elif value is not None:
                    fields[key] = value
        return Policy(**fields)


def nearest_policy(start: str) -> str | None:
    """The path of the one in this folder, or in the nearest above it."""
    folder = os.path.abspath(start)
    while not os.path.lexists(path := os.path.join(folder, FILE_NAME)):
        if folder == (folder := os.path.dirname(folder)):
            return None
    return relative_path(path, ".")


def _next(text: str, word: str, start: int) -> tuple[int, int] | None:
    """The offset and line of the first key or string with this spelling, from an offset on."""
    places = _words(text).get(word, [])
    return next(iter(places[bisect_left(places, (start,)) :][:1]), None)


@lru_cache(maxsize=4)
def _words(text: str) -> dict[str, list[tuple[int, int]]]:
    """tomllib does not tell where a value stands."""
    found: dict[str, list[tuple[int, int]]] = {}
    line = 1
    for token in TOKEN.finditer(text):
        line += bool(token[4])
        if word := token[1] or token[2] or token[3]:
            found.setdefault(word, []).append((token.start(), line))
    return found
