"""The files that an image was built from, as they were then, so that the gate can tell a stale record.

A lost mark changes no byte of the image, and `used` may change no byte of its object. So the image alone
cannot show that its record is out of date. Needs no numpy.
"""

import os
import re
import struct
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from xxhash import xxh3_64

from keepmark.link.facts import InputFile
from keepmark.link.script.sources import Source
from keepmark.model.evidence import Driver
from keepmark.model.units import Unit
from keepmark.record.cache import BUILD_VARIABLE

# From <linux/stat.h>. Python has no `st_birthtime` on Linux.
AT_FDCWD, STATX_BTIME = -100, 0x800
STATX = struct.Struct("=I76xqI164x")


class InputStamp(NamedTuple):
    path: str  # absolute
    digest: str
    is_text: bool  # a source, a header or a script; otherwise an object or an archive
    # An object that the link names, or that object's main source. Any build system knows that the image
    # depends on these, while many a Makefile omits headers, scripts and archives.
    is_direct: bool = False
    # The build made it, and so may delete it again. None where only one step of the build was watched.
    is_generated: bool | None = None


class BuildInputs(NamedTuple):
    image: str  # the absolute path that it was linked to
    files: list[InputStamp]
    folder: str = ""  # the identity of the image's folder, which a copy of the folder lacks
    is_deleted: bool = False  # The watched build that linked the image then deleted it.
    # These let a fix spell an option as the link needs it. Nothing ever runs them.
    command: tuple[str, ...] = ()  # without its program
    driver: Driver | None = None
    goal: str = ""  # what `goal_of` gives for the whole build that linked it
    is_outside_recipes: bool = False  # make linked it for a `$(shell)`, as it read its Makefile
    started: str = ""  # when the whole build that linked it began, which tells that build from others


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
    crate_root: str | None,
    given_crates: Iterable[str],
) -> BuildInputs:
    """Sources have the digests that their compiles read, which may have been long before the link."""
    started, stamps = _start_of_build(), {}

    def add(path: str, digest: str | None, is_text: bool, is_direct: bool) -> None:
        path = os.path.abspath(path)
        if (is_direct or path not in stamps) and (digest := digest or digest_of(path)):
            with suppress(OSError):
                is_newer = os.stat(path).st_mtime >= (started or 0)
                stamps[path] = InputStamp(path, digest, is_text, is_direct, is_newer if started else None)
        elif digest and (known := stamps.get(path)) and known.digest != digest and not known.is_generated:
            # Two objects saw different texts of a header. The stale one counts.
            stamps[path] = known if known.digest != digest_of(path) else known._replace(digest=digest)

    for row in sorted(set(range(len(files))).difference(system_files)):
        is_loose, mains = files[row].member is None, [each.source for each in units.get(row, ())]
        # A command that compiles and links at once has its sources stand for its objects.
        add(files[row].path, None, files[row].path in mains, is_loose)
        for unit in units.get(row, ()):
            main = os.path.normpath(os.path.join(unit.directory, unit.source))
            moved = _after_move(unit, files[row].path)
            for name, digest in unit.sources or [(unit.source, None)]:
                path = os.path.normpath(os.path.join(unit.directory, name))
                add(moved(path), digest, True, is_loose and path == main)
    for script in scripts:
        if not script.path.endswith((".so", ".a")):  # The C library has scripts that pose as libraries.
            add(script.path, None, True, False)
    rlibs = (each.path for each in files if each.path.endswith(".rlib"))
    for crate in (
        dict.fromkeys([image, *rlibs, *given_crates]) if any(each.is_rustcs for each in files) else ()
    ):
        for path in rust_sources(crate):
            add(path, None, True, True)
    if crate_root:
        add(crate_root, None, True, True)
    image = os.path.abspath(image)
    found = BuildInputs(
        image, list(stamps.values()), file_identity(os.path.dirname(image)), goal=_noted("goal") or ""
    )
    return found._replace(is_outside_recipes=_is_outside_recipes(), started=str(started or ""))


def rust_sources(output: str) -> list[str]:
    """rustc lists them in a file beside its output. Cargo names those of a workspace by relative paths."""
    folder, stem = os.path.split(os.path.splitext(output)[0])
    for name in (stem, stem.removeprefix("lib")):
        with suppress(OSError), open(os.path.join(folder, f"{name}.d"), "rb") as stream:
            listed = re.findall(r"(?m)^([^/#\n].*):$", os.fsdecode(stream.read()))
            return [each.replace("\\ ", " ") for each in listed]
    return []


def goal_of(command: Sequence[str]) -> str:
    """Alike for two commands that build the same, whatever options such as `-j 8` they have."""
    words = [each for each in command[1:] if not each.startswith("-") and not each.isdecimal()]
    return xxh3_64(os.fsencode("\0".join(words))).hexdigest()


def note_command(build: str, command: Sequence[str]) -> None:
    """Leave in a whole build's private folder what its links need to know of its command."""
    Path(build, "goal").write_text(goal_of(command))
    if os.path.basename(command[0]) in ("make", "gmake"):
        # A shell sets some variables itself, and passes on only those with plain names.
        names = [each for each in os.environ if re.fullmatch(r"(?!OLDPWD$)[A-Za-z]\w*", each, re.ASCII)]
        Path(build, "make").write_text("\n".join([os.environ.get("MAKELEVEL", ""), *names]))


def _is_outside_recipes() -> bool:
    """make counts MAKELEVEL up for each recipe, and before 4.4 not for a `$(shell)`.

    That shows nothing if a tool such as SCons has cleaned the environment on the way.
    """
    if (noted := _noted("make")) is None:
        return False
    level, *names = noted.split("\n")
    return level == os.environ.get("MAKELEVEL", "") and all(each in os.environ for each in names)


def _noted(name: str) -> str | None:
    with suppress(KeyError, OSError):
        return Path(os.environ[BUILD_VARIABLE], name).read_text()
    return None


def _after_move(unit: Unit, object_path: str) -> Callable[[str], str]:
    """Where a unit's files are now, if its object has come here in a copy of the tree that compiled it."""
    old, source = Path(unit.directory), Path(os.path.normpath(os.path.join(unit.directory, unit.source)))
    found, here = Path(os.path.abspath(object_path)), Path.cwd()
    for top in takewhile(lambda each: not found.is_relative_to(each), (old, *old.parents)):
        for new in (here, *here.parents) if source.is_relative_to(top) else ():
            if found.is_relative_to(new) and (new / source.relative_to(top)).is_file():

                def moved(path: str, top: Path = top, new: Path = new) -> str:
                    now = os.path.normpath(new / os.path.relpath(path, top))
                    return now if os.path.isfile(now) else path

                return moved
    return str


def _start_of_build() -> float | None:
    with suppress(KeyError, OSError):
        return os.stat(os.path.join(os.environ[BUILD_VARIABLE], "settings.json")).st_mtime
    return None


def file_identity(path: str) -> str:
    """What tells this file from a later one of its name, or nothing. An inode's number alone is reused."""
    status = os.stat(path)
    born = getattr(status, "st_birthtime", None) or _linux_birth_time(path)
    return f"{status.st_ino}:{born}" if born else ""


def _linux_birth_time(path: str) -> int | None:
    if sys.platform != "linux":
        return None
    import ctypes

    statx, result = getattr(ctypes.CDLL(None), "statx", None), ctypes.create_string_buffer(STATX.size)
    if statx is None or statx(AT_FDCWD, os.fsencode(path), 0, STATX_BTIME, result):
        return None
    filled, seconds, nanoseconds = STATX.unpack(result)
    return seconds * 10**9 + nanoseconds if filled & STATX_BTIME else None
