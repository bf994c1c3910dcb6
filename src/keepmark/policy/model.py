"""What keepmark.toml asks for."""

import os
import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

from keepmark.hosts import relative_path

FILE_NAME = "keepmark.toml"
TOTAL = "total"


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


class Policy(NamedTuple):
    """A field for each key of the file."""

    path: str = FILE_NAME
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
    budget: Mapping[str, int] = {}  # in bytes, for `total` or a memory region
    image: Mapping[str, "Policy"] = {}  # by a glob for the image's path

    def place(self, key: str, entry: str) -> tuple[str, int | None]:
        """Where an entry of a list, or a key of a table, is written."""
        keyed = re.compile(rf"(?m)^[^#\n]*?\b{key}\b")
        written = re.compile(rf"""(?m)^[^#\n]*?(?<![\w*]){re.escape(entry)}["' \t=]""")
        for start in reversed(self.starts):
            if (found := keyed.search(self.text, start)) and (
                found := written.search(self.text, found.start())
            ):
                return self.path, self.text.count("\n", 0, found.start()) + 1
        return self.path, None

    def relative(self, path: str) -> str:
        """A path as the file would spell it."""
        return relative_path(path, os.path.dirname(self.path) or ".")

    def is_about(self, pattern: str, image_path: str) -> bool:
        return any(
            fnmatchcase(each, pattern) for each in (os.path.basename(image_path), self.relative(image_path))
        )

    def for_image(self, path: str) -> "Policy":
        """With the image's own tables applied: their lists add to these, and their values replace these."""
        fields = self._asdict()
        for pattern, own in self.image.items():
            for key, value in own._asdict().items() if self.is_about(pattern, path) else ():
                if isinstance(value, tuple):
                    fields[key] += value
                elif isinstance(value, Mapping):
                    fields[key] = fields[key] | value
                elif value is not None:
                    fields[key] = value
        return Policy(**fields)
