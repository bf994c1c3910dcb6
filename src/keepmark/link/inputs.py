"""The objects that a link could draw on, each file read once."""

import os

from keepmark.objects import archive
from keepmark.objects.contents import Contents, Format, open_contents


class InputFiles:
    """`objects` are object files and archive members, loaded or not, in the order of adding."""

    def __init__(self) -> None:
        self.objects: list[Contents] = []
        self.thin_members: dict[str, list[int]] = {}  # rows, by real path
        self._rows: dict[str, range] = {}

    def add(self, path: str) -> range:
        """Read a file unless it is known already. Returns its rows in `objects`."""
        identity = os.path.realpath(path)
        if identity not in self._rows:
            self._rows[identity] = range(0)
            if contents := self._take(open_contents(path)):
                first = len(self.objects)
                self.objects += self._members(contents) if contents.format is Format.ARCHIVE else [contents]
                self._rows[identity] = range(first, len(self.objects))
            for row in self._rows[identity] if contents and archive.is_thin(contents) else ():
                member = archive.thin_member_path(path, self.objects[row].member or "")
                self.thin_members.setdefault(os.path.realpath(member), []).append(row)
        return self._rows[identity]

    def ignore(self, path: str) -> None:
        """Take no objects from this file, unless they have been added already."""
        self._rows.setdefault(os.path.realpath(path), range(0))

    def knows(self, path: str) -> bool:
        return os.path.realpath(path) in self._rows

    def _take(self, contents: Contents) -> Contents | None:
        """The object or archive in a file. Any other kind of file is dealt with here."""
        return contents

    def _members(self, contents: Contents) -> list[Contents]:
        return list(archive.members(contents))
