"""The files that an image was built from, as they were then, so that the gate can tell a stale record.

A lost mark changes no byte of the image, and `used` may change no byte of its object. So the image alone
cannot show that its record is out of date. Needs no numpy.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from xxhash import xxh3_64

from keepmark.link.facts import InputFile
from keepmark.link.script.sources import Source
from keepmark.model.units import Unit
from keepmark.record.cache import BUILD_VARIABLE


class InputStamp(NamedTuple):
    path: str  # absolute
    digest: str
    is_text: bool  # a source, a header or a script; otherwise an object or an archive
    # An object that the link names, or that object's main source. Any build system knows that the image
    # depends on these, while many a Makefile omits headers, scripts and archives.
    is_direct: bool = False
    is_generated: bool = False  # the build may have made it, and so may delete it again


class Inputs(NamedTuple):
    image: str  # the absolute path that it was linked to
    files: list[InputStamp]
    # What tells the image's file from a later one, as the watched build left it. None if that deleted it.
    left_as: str | None = ""


def digest_of(path: str) -> str | None:
    """None unless it is a regular file that can be read. Reading a pipe would drain it."""
    hasher = xxh3_64()
    with suppress(OSError, ValueError):
        if os.path.isfile(path):
            with open(path, "rb") as stream:
                while block := stream.read(1 << 20):
                    hasher.update(block)
            return hasher.hexdigest()
    return None


def stamp_inputs(
    image: str,
    files: Sequence[InputFile],
    system_files: Iterable[int],
    units: Mapping[int, Sequence[Unit]],
    scripts: Iterable[Source],
) -> Inputs:
    """Sources have the digests that their compiles read, which may have been long before the link."""
    started, stamps = _start_of_build(), {}

    def add(path: str, digest: str | None, is_text: bool, is_direct: bool) -> None:
        path = os.path.abspath(path)
        if (is_direct or path not in stamps) and (digest := digest or digest_of(path)):
            with suppress(OSError):
                stamps[path] = InputStamp(path, digest, is_text, is_direct, os.stat(path).st_mtime >= started)

    for row in sorted(set(range(len(files))).difference(system_files)):
        is_loose, mains = files[row].member is None, [each.source for each in units.get(row, ())]
        # A command that compiles and links at once has its sources stand for its objects.
        add(files[row].path, None, files[row].path in mains, is_loose)
        for unit in units.get(row, ()):
            main = os.path.normpath(os.path.join(unit.directory, unit.source))
            for name, digest in unit.sources or [(unit.source, None)]:
                path = os.path.normpath(os.path.join(unit.directory, name))
                add(path, digest, True, is_loose and path == main)
    for script in scripts:
        if not script.path.endswith((".so", ".a")):  # The C library has scripts that pose as libraries.
            add(script.path, None, True, False)
    return Inputs(os.path.abspath(image), list(stamps.values()))


def _start_of_build() -> float:
    """A lone step cannot tell when its build began, so there any file may be one that the build made."""
    with suppress(KeyError, OSError):
        return os.stat(os.path.join(os.environ[BUILD_VARIABLE], "settings.json")).st_mtime
    return 0
