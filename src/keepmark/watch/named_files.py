"""The files that a command names, and whether they let it be run a second time.

A private run repeats the user's options. It must not read a pipe, whose text would be lost to the user's own
run, nor write a file that the user's run wrote. Neither needs a table of options: the files themselves tell.
"""

import os
import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from keepmark.watch.command import STANDARD_INPUT, Command
from keepmark.watch.options import Role, without_dependencies

# The values of these options are macros, folders or libraries, so `-DPORT=/dev/tty` names no file.
NO_FILES = ("-D", "-U", "-I", "-L", "-l", "--define-macro", "/D")
JOINED = ("@", "-T", "-R", "-include", "-imacros", "-FI", "/FI")
SHARED_INPUTS = (*STANDARD_INPUT[1:], "/dev/tty")  # a private run would not see the same text in them
STANDARD_OUTPUTS = ("/dev/stdout", "/dev/stderr")
INCLUDE = re.compile(rb'include\s*["<]([^">\n\0]+)')

Identity = tuple[int, int, int] | None


class NamedFiles:
    """Make one before the user's command runs."""

    def __init__(self, command: Command, *roles: Role) -> None:
        """Only a compiler's options that have one of these roles count."""
        chosen = [o for o in command.options if o.role in roles and not o.words[0].startswith(NO_FILES)]
        words = [without_dependencies(word) for option in chosen for word in option.words]
        words = words if command.options else command.arguments
        words = [*words, *(word for word in command.arguments if word[:1] == "@")]  # those that were not read
        kept = {source.path for source in command.sources}.intersection(
            STANDARD_INPUT
        )  # a step keeps their text
        self._before = {path: _identity(path) for path in paths_in(words) if path not in kept}
        self._streams = [path for path in self._before if _is_stream(path)]

    @property
    def pipe_read(self) -> str | None:
        return next((path for path in self._streams if not _is_for_writing(path)), None)

    @property
    def has_streams(self) -> bool:
        return bool(self._streams)

    def written(self, outputs: Iterable[str]) -> frozenset[str]:
        """Those that have changed since, less the command's outputs, which `-soname` or a seed may name."""
        changed = [path for path, before in self._before.items() if _identity(path) not in (None, before)]
        expected = set(map(_identity, outputs)) if changed else set()
        return frozenset(path for path in changed if _identity(path) not in expected)


def paths_in(words: Sequence[str]) -> Iterator[str]:
    """Each word or part of a word that could be a path, as in `-Wl,--script=FILE` or `-TFILE`."""
    for word in words:
        for part in dict.fromkeys((word, word.partition("=")[2], *word.replace("=", ",").split(","))):
            values = (part.removeprefix(option) for option in JOINED if part.startswith(option))
            yield from (path for path in (part, *values) if path[:1] not in "-")


def pipe_included(source: str) -> str | None:
    """A pipe that this source includes. Only the preprocessor could find one deeper, by draining it."""
    names: Iterable[str] = ()
    with suppress(OSError), open(source, "rb") as stream:
        names = map(os.fsdecode, set(INCLUDE.findall(stream.read())))
    paths = (os.path.join(folder, name) for name in names for folder in {os.path.dirname(source), ""})
    return next(filter(_is_stream, paths), None)


def _is_stream(path: str) -> bool:
    with suppress(OSError, ValueError):
        mode = os.stat(path).st_mode
        return path in SHARED_INPUTS or stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)
    return False


def _is_for_writing(path: str) -> bool:
    """Whether it is a descriptor that cannot be read, such as a shell's `>(COMMAND)`."""
    folder, _, number = path.rpartition("/")
    if folder not in ("/dev/fd", "/proc/self/fd"):
        return path in STANDARD_OUTPUTS
    import fcntl

    return number in ("1", "2") or fcntl.fcntl(int(number), fcntl.F_GETFL) & os.O_ACCMODE == os.O_WRONLY


def _identity(path: str) -> Identity:
    with suppress(OSError, ValueError):
        status = os.stat(path)
        if stat.S_ISREG(status.st_mode):
            return status.st_ino, status.st_size, status.st_mtime_ns
    return None
