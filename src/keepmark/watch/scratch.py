"""A private folder that is made only if something needs it."""

import os
from collections.abc import Sequence
from itertools import count

from keepmark.watch import response

LONGEST_COMMAND = 100_000  # bytes; well below every system's limit


class Scratch:
    def __init__(self) -> None:
        self._folder: str | None = None
        self._numbers = count()

    def __enter__(self) -> "Scratch":
        return self

    def __exit__(self, *_: object) -> None:
        if self._folder:
            from shutil import rmtree

            rmtree(self._folder, ignore_errors=True)

    @property
    def folder(self) -> str:
        """Empty if nothing has needed one yet."""
        return self._folder or ""

    def abandon(self) -> None:
        """Leave the folder for another process to remove."""
        self._folder = None

    def path(self, name: str) -> str:
        """A path with this last part, in a folder of its own: compilers write more than they are asked."""
        if not self._folder:
            from tempfile import mkdtemp

            self._folder = mkdtemp(prefix="keepmark-")
        folder = os.path.join(self._folder, str(next(self._numbers)))
        os.mkdir(folder)
        return os.path.join(folder, name)

    def write(self, name: str, data: bytes) -> str:
        path = self.path(name)
        with open(path, "wb") as stream:
            stream.write(data)
        return path

    def fitted(self, arguments: Sequence[str], windows: bool = False) -> list[str]:
        """The arguments, in a response file if they are too long for a command line."""
        if sum(map(len, arguments)) <= LONGEST_COMMAND:
            return list(arguments)
        return ["@" + self.write("arguments", os.fsencode(response.join(arguments, windows)))]
