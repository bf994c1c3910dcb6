"""The cache that takes marks from a compile to the links that use its object, wherever that has moved.

An entry is a JSON file named `SIZE-CONTENT-PATH.json`. Objects with different marks can be the same byte for
byte, so the path tells them apart, and contents alone serve only if all their entries agree.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from xxhash import xxh3_64_hexdigest, xxh3_128_hexdigest

from keepmark.errors import KeepmarkError
from keepmark.files import replacing
from keepmark.model.units import Unit

FOLDER_VARIABLE = "KEEPMARK_CACHE_DIR"
LIMIT_VARIABLE = "KEEPMARK_CACHE_LIMIT"
DEFAULT_LIMIT = "256M"
VERSION = 1
SHARDS = 251  # a prime, because object sizes are mostly multiples of 8
BLOCK = 4096  # what a small file takes on disk
TRIMS_PER_FILL = 32  # how often, on average, the size is checked while one limit's worth is written


class Entry(NamedTuple):
    object_path: str
    units: tuple[Unit, ...] | None  # None where the compile's marks are not known


class Usage(NamedTuple):
    entries: int
    size: int


def folder() -> str:
    if chosen := os.environ.get(FOLDER_VARIABLE):
        return os.path.abspath(chosen)
    # Importing platformdirs for this would take a third of the time that a compile may lose.
    return os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "keepmark")


def limit() -> int:
    text = os.environ.get(LIMIT_VARIABLE) or DEFAULT_LIMIT
    size = re.fullmatch(r"(\d{1,15}) ?([KMG]?)(?:I?B)?", text.upper())
    if not size:
        raise KeepmarkError(f"{LIMIT_VARIABLE}={text}: not a size such as 500M or 2G")
    return int(size[1]) << {"": 0, "K": 10, "M": 20, "G": 30}[size[2]]


def store(object_path: str | os.PathLike[str], units: Iterable[Unit] | None) -> None:
    """Remember the units of an object as it now is. None says that they are not known."""
    real_path = os.path.realpath(object_path)
    with open(real_path, "rb") as stream:
        contents = stream.read()
    listed = None if units is None else [unit.to_json() for unit in units]
    text = json.dumps({"version": VERSION, "object": real_path, "units": listed}).encode()
    shard = _shard(_entries_folder(), len(contents))
    try:
        os.makedirs(shard, exist_ok=True)
    except OSError as error:
        raise KeepmarkError(f"{folder()}: cannot write to the cache: {error.strerror}") from error
    with replacing(f"{shard}/{len(contents)}-{xxh3_128_hexdigest(contents)}-{_ending(real_path)}") as entry:
        entry.write(text)
    # Adding up the cache takes long, and a shared counter would need a lock: let chance pick the store.
    if int.from_bytes(os.urandom(8)) % (limit() + 1) <= TRIMS_PER_FILL * _on_disk(len(text)):
        trim(limit())


class Lookup:
    """Finds the entries of many objects. It hashes only those whose size the cache has seen."""

    def __init__(self) -> None:
        self._folder = _entries_folder()
        self._listed: set[str] = set()
        self._names_by_size: dict[str, list[str]] = {}

    def find(
        self, contents: memoryview, path: str | None, member_name: str | None = None
    ) -> tuple[Unit, ...] | None:
        """The units of an object, or None unless they are sure. `path` is None for an archive's member."""
        shard = _shard(self._folder, len(contents))
        names = self._names(shard, len(contents))
        if not names:
            return None
        prefix = f"{len(contents)}-{xxh3_128_hexdigest(contents)}-"
        names = [name for name in names if name.startswith(prefix)]
        if path and len(names) > 1 and (own := prefix + _ending(os.path.realpath(path))) in names:
            names = [own]
        entries = [_read(f"{shard}/{name}") for name in sorted(names)]
        if member_name:
            base = os.path.basename(member_name)
            entries = [entry for entry in entries if os.path.basename(entry.object_path) == base] or entries
        return _agreed(entries)

    def _names(self, shard: str, size: int) -> list[str]:
        if shard not in self._listed:
            self._listed.add(shard)
            with suppress(OSError):
                for name in os.listdir(shard):
                    self._names_by_size.setdefault(name.partition("-")[0], []).append(name)
        return self._names_by_size.get(str(size), [])


def usage() -> Usage:
    sizes = [_on_disk(status.st_size) for _, status in _files()]
    return Usage(len(sizes), sum(sizes))


def trim(size: int) -> None:
    """Remove the entries that were used longest ago until the rest fit in `size` bytes."""
    # Entries for the same contents go together: one left behind would look as if all agreed.
    twins: dict[str, list[tuple[str, os.stat_result]]] = {}
    for path, status in _files():
        twins.setdefault(path.rpartition("-")[0], []).append((path, status))
    for group in sorted(twins.values(), key=lambda files: -max(status.st_mtime for _, status in files)):
        size -= sum(_on_disk(status.st_size) for _, status in group)
        if size < 0:
            for path, _ in group:
                with suppress(FileNotFoundError):
                    os.unlink(path)


def clear() -> None:
    trim(0)
    with suppress(FileNotFoundError):
        for name in os.listdir(tools_folder()):
            os.unlink(os.path.join(tools_folder(), name))


def tools_folder() -> str:
    """Where helpers that keepmark compiles for this machine are kept."""
    return os.path.join(folder(), "tools")


def _files() -> Iterator[tuple[str, os.stat_result]]:
    for shard, _, names in os.walk(_entries_folder()):
        for name in names:
            with suppress(FileNotFoundError):  # another job may be trimming too
                yield f"{shard}/{name}", os.stat(f"{shard}/{name}")


def _read(path: str) -> Entry:
    try:
        with open(path, "rb") as stream:
            fields = json.load(stream)
        with suppress(OSError):
            os.utime(path)
        if fields["version"] == VERSION and fields["units"] is not None:
            return Entry(str(fields["object"]), tuple(map(Unit.from_json, fields["units"])))
        return Entry(str(fields["object"]), None)
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return Entry("", None)


def _agreed(entries: list[Entry]) -> tuple[Unit, ...] | None:
    known = [entry.units for entry in entries if entry.units is not None]
    marks = {tuple((u.definitions, u.findings, u.uncarried_options) for u in units) for units in known}
    if len(known) < len(entries) or len(marks) != 1:
        return None
    here = os.getcwd()  # copies of one project agree on all but their folder
    return max(known, key=lambda units: sum(len(os.path.commonpath([here, u.directory])) for u in units))


def _entries_folder() -> str:
    return os.path.join(folder(), "objects")


def _shard(entries_folder: str, size: int) -> str:
    return f"{entries_folder}/{size % SHARDS}"


def _ending(real_path: str) -> str:
    return xxh3_64_hexdigest(os.fsencode(real_path)) + ".json"


def _on_disk(size: int) -> int:
    return max(1, -(-size // BLOCK)) * BLOCK
