"""The cache that takes marks from a compile to the links that use its object, wherever that has moved.

An entry is a JSON file named `SIZE-CONTENT-PATH.json`. Objects with different marks can be the same byte for
byte, so the path tells them apart. A claim, named `NAME-PATH`, says that a watched compile writes a path. It
is made before the compile and outlives the entry, so a link can tell lost marks from a vendor's object.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from xxhash import xxh3_64_hexdigest, xxh3_128_hexdigest

from keepmark.errors import KeepmarkError
from keepmark.files import replacing
from keepmark.model.units import Unit
from keepmark.record.unit_codec import UNIT

FOLDER_VARIABLE = "KEEPMARK_CACHE_DIR"
LIMIT_VARIABLE = "KEEPMARK_CACHE_LIMIT"
BUILD_VARIABLE = "KEEPMARK_BUILD"  # the private folder of a whole build
DEFAULT_LIMIT = 256 << 20
VERSION = 2
SHARDS = 251  # a prime, because object sizes are mostly multiples of 8
BLOCK = 4096  # what a small file takes on disk
TRIMS_PER_FILL = 32  # how often, on average, the size is checked while one limit's worth is written
MOST_CLAIMS = 65_536
DAMAGE = (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError)


class CacheEntry(NamedTuple):
    object_path: str
    modified: int  # the object's time, in nanoseconds
    sources: Mapping[str, str]  # the digest of each file that the marks were read from
    units: tuple[Unit, ...]


class Claim(NamedTuple):
    object_path: str
    source: str
    directory: str  # where the compiler ran
    contents: str | None  # the object's key; None until the compile has ended and its marks are stored
    modified: int  # the object's time, or when the compile began


class Usage(NamedTuple):
    entries: int
    size: int


def folder() -> str:
    if chosen := os.environ.get(FOLDER_VARIABLE):
        return os.path.abspath(chosen)
    # Importing platformdirs for this would take a third of the time that a compile may lose.
    return os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "keepmark")


def tools_folder() -> str:
    """Where helpers that keepmark compiles for this machine are kept."""
    return os.path.join(folder(), "tools")


def limit() -> int:
    if not (text := os.environ.get(LIMIT_VARIABLE)):
        return DEFAULT_LIMIT
    size = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?([KMG]?)(?:I?B)?", text.upper())
    if not size:
        raise KeepmarkError(f"{LIMIT_VARIABLE}={text}: not a size such as 500M or 2G")
    return int(float(size[1]) * (1 << {"": 0, "K": 10, "M": 20, "G": 30}[size[2]]))


def key_of(contents: bytes | memoryview) -> str:
    return f"{len(contents)}-{xxh3_128_hexdigest(contents)}"


_digests: dict[tuple[int, ...], str] = {}


def digest_of(path: str) -> str | None:
    """A source file's digest. A worker reads each header once, however many compiles include it."""
    try:
        status = os.stat(path)
        identity = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        if identity not in _digests:
            if not os.path.isfile(path):  # reading a pipe would take its text from the real reader
                return None
            with open(path, "rb") as stream:
                _digests[identity] = xxh3_64_hexdigest(stream.read())
    except (OSError, ValueError):
        return None
    return _digests[identity]


def store(
    object_path: str | os.PathLike[str],
    units: Iterable[Unit],
    sources: Iterable[str] = (),
    is_claimed: bool = True,
) -> None:
    """Remember the units of an object as it now is, and the files that their marks were read from.

    An object that cannot hold marks, or that is about to be deleted, needs no claim.
    """
    digests = {path: digest for path in sources if (digest := digest_of(path))}
    store_entry(os.path.realpath(object_path), tuple(units), digests, is_claimed)


def store_entry(real_path: str, units: Sequence[Unit], digests: Mapping[str, str], is_claimed: bool) -> None:
    with open(real_path, "rb") as stream:
        key, modified = key_of(stream.read()), os.fstat(stream.fileno()).st_mtime_ns
    fields = {"version": VERSION, "object": real_path, "modified": modified, "sources": digests}
    text = json.dumps(fields | {"units": list(map(UNIT.encode, units))}).encode()
    _write(entry_path(key, real_path), text)
    if is_claimed and units:
        write_claim(Claim(real_path, units[0].source, units[0].directory, key, modified))
    # Adding up the cache takes long, and a shared counter would need a lock: let chance pick the store.
    if int.from_bytes(os.urandom(8)) % (limit() + 1) <= TRIMS_PER_FILL * _on_disk(len(text)):
        trim(limit())


def entries_shard(size: int) -> str:
    return f"{folder()}/objects/{size % SHARDS}"


def entry_path(key: str, real_path: str) -> str:
    return f"{entries_shard(int(key.partition('-')[0]))}/{key}-{_short_digest(real_path)}.json"


def image_entry(digest: str) -> str:
    """The record that was made from an image alone. It is trimmed and cleared with the rest."""
    return f"{folder()}/objects/images/{digest}-image.keepmark"


def read_entry(path: str) -> CacheEntry | None:
    with suppress(*DAMAGE):
        with open(path, "rb") as stream:
            fields = json.load(stream)
        with suppress(OSError):
            os.utime(path)
        if fields["version"] == VERSION:
            sources = tuple(fields["sources"].items())
            read = map(UNIT.decode, fields["units"])
            units = tuple(each._replace(sources=each.sources or sources) for each in read)
            return CacheEntry(str(fields["object"]), int(fields["modified"]), dict(fields["sources"]), units)
    return None


def claim_folders() -> list[str]:
    """A whole build keeps its own claims too, in case the cache is deleted or cannot be written."""
    build = os.environ.get(BUILD_VARIABLE, "")
    return [f"{root}/claims" for root in (*[build] * os.path.isdir(build), folder())]


def claim_prefix(name: str) -> tuple[str, str]:
    """The shard that holds the claims on objects of this name, and how their own names start."""
    digest = _short_digest(os.path.basename(name))
    return digest[:1], digest


def claim_path(claims: str, real_path: str) -> str:
    shard, prefix = claim_prefix(real_path)
    return f"{claims}/{shard}/{prefix}-{_short_digest(real_path)}"


def write_claim(claim: Claim) -> None:
    for claims in claim_folders():
        _write(claim_path(claims, claim.object_path), json.dumps(claim).encode())


def claim_on(real_path: str) -> Claim | None:
    return next(filter(None, (read_claim(claim_path(claims, real_path)) for claims in claim_folders())), None)


def read_claim(path: str) -> Claim | None:
    with suppress(*DAMAGE), open(path, "rb") as stream:
        object_path, source, directory, contents, modified = json.load(stream)
        return Claim(str(object_path), str(source), str(directory), contents and str(contents), int(modified))
    return None


def claims_in(claims: str) -> Iterator[Claim]:
    return filter(None, (read_claim(path) for path, _ in _files(claims)))


def drop_claim(real_path: str) -> None:
    for claims in claim_folders():
        with suppress(OSError):
            os.unlink(claim_path(claims, real_path))


def usage() -> Usage:
    sizes = [_on_disk(status.st_size) for _, status in _files(f"{folder()}/objects")]
    return Usage(len(sizes), sum(sizes))


def trim(size: int) -> None:
    """Remove the entries that were used longest ago until the rest fit in `size` bytes."""
    # Entries for the same contents go together: one left behind would look as if all agreed.
    twins: dict[str, list[tuple[str, os.stat_result]]] = {}
    for path, status in _files(f"{folder()}/objects"):
        twins.setdefault(path.rpartition("-")[0], []).append((path, status))
    unwanted = sorted(_files(f"{folder()}/claims"), key=lambda file: -file[1].st_mtime)[MOST_CLAIMS:]
    for group in sorted(twins.values(), key=lambda files: -max(status.st_mtime for _, status in files)):
        size -= sum(_on_disk(status.st_size) for _, status in group)
        unwanted += group if size < 0 else ()
    for path, _ in unwanted:
        with suppress(FileNotFoundError):
            os.unlink(path)


def clear() -> None:
    """Remove all but the claims on objects that still exist, whose links must not pass for want of marks."""
    trim(0)
    for claim in claims_in(f"{folder()}/claims"):
        if not os.path.isdir(claim.directory) and not os.path.exists(claim.object_path):
            drop_claim(claim.object_path)
    with suppress(FileNotFoundError):
        for name in os.listdir(tools_folder()):
            os.unlink(os.path.join(tools_folder(), name))


def why_unwritable() -> str | None:
    """What the system says if the cache takes no more, as when its disk is full. Only a write can tell."""
    probe = f"{folder()}/.probe-{os.getpid()}"
    try:
        os.makedirs(folder(), exist_ok=True)
        with open(probe, "wb") as stream:
            stream.write(bytes(BLOCK))
    except OSError as error:
        return error.strerror or str(error)
    finally:
        with suppress(OSError):
            os.unlink(probe)
    return None


def _write(path: str, text: bytes) -> None:
    try:
        if not os.path.isdir(os.path.dirname(path)):
            os.makedirs(os.path.dirname(path), exist_ok=True)
        with replacing(path) as stream:
            stream.write(text)
    except (OSError, KeepmarkError) as error:
        cause = getattr(error.__cause__ or error, "strerror", error)
        raise KeepmarkError(
            f"{folder()}: cannot write to the cache: {cause}; set KEEPMARK_CACHE_DIR to another folder"
        ) from error


def _files(top: str) -> Iterator[tuple[str, os.stat_result]]:
    for shard, _, names in os.walk(top):
        for name in names:
            with suppress(FileNotFoundError):  # another job may be trimming too
                yield f"{shard}/{name}", os.stat(f"{shard}/{name}")


def _short_digest(path: str) -> str:
    return xxh3_64_hexdigest(os.fsencode(path))


def _on_disk(size: int) -> int:
    return max(1, -(-size // BLOCK)) * BLOCK
