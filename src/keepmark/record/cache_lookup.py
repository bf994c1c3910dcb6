"""Finding the marks of a link's objects in the cache, and telling when they cannot be trusted.

Marks depend on more than an object's bytes: on ELF, `used` changes none. So an entry holds for the very file
that its compile wrote, which its modification time identifies. It holds for a copy of that file, or for an
archive's member, only while nothing shows that the copy came from another compile.
"""

import functools
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from keepmark.model.units import Unit
from keepmark.record import cache
from keepmark.record.cache import CacheEntry, Claim

SECOND = 1_000_000_000
OBJECT_ENDINGS = (".o", ".obj")

INTERRUPTED = "its compile was interrupted before its marks were read"
REWRITTEN = "its object was compiled again or changed outside `keepmark run`, and has no sure record"
EVICTED = f"its marks are no longer in the cache, which was cleared or grew past {cache.LIMIT_VARIABLE}"
FOREIGN = "no compile of it was watched here, and the marks of one elsewhere with the same bytes are gone"
ELSEWHERE = (
    "no compile of it was watched here, and one elsewhere with the same bytes may have had other marks"
)
AMBIGUOUS = "compiles with different marks gave the same bytes, and its object could come from either"
EDITED = "{} changed after the last watched compile, and its object is newer"
UNWRITABLE = "the cache {} cannot be written: {}"


class Sought(NamedTuple):
    contents: memoryview
    path: str | None  # the real path of the object, or where an archive's member would lie beside it
    name: str
    holder: str | None  # the file that holds the bytes: the object itself, or its archive

    @property
    def modified(self) -> int:
        return _modified(self.holder) or 0


class Namesakes:
    """The claims on objects of one name. A build may have thousands, as in `mod/N/init.o`."""

    def __init__(self, claims: Iterable[Claim]) -> None:
        self._by_contents: defaultdict[str | None, list[Claim]] = defaultdict(list)
        self._by_path: dict[str | None, Claim] = {}
        for claim in claims:
            self._by_path[claim.object_path] = claim
            self._by_contents[claim.contents].append(claim)
            if claim.contents and _modified(claim.object_path) not in (None, claim.modified):
                with suppress(OSError), open(claim.object_path, "rb") as stream:
                    self._by_contents[cache.key_of(stream.read())].append(claim)

    def near(self, key: str, path: str | None) -> list[Claim]:
        """Those that were or now are of these contents, those that never ended, and the one on this path."""
        own = [self._by_path[path]] if path in self._by_path else []
        return list(dict.fromkeys([*self._by_contents[key], *self._by_contents[None], *own]))


class Lookup:
    """Finds the entries of many objects. It hashes only those whose size or name the cache has seen."""

    def __init__(self) -> None:
        self._shards = [cache.entries_shard(number) for number in range(cache.SHARDS)]
        self._claim_folders = cache.claim_folders()
        self._listings: dict[str, dict[str, list[str]]] = {}
        self._namesakes: dict[str, Namesakes] = {}
        self._by_key: dict[int, dict[str, set[str]]] = {}
        self._read_entry = functools.cache(cache.read_entry)

    def find(
        self, contents: memoryview, path: str | None, member_name: str | None = None
    ) -> tuple[Unit, ...] | None:
        """The units of the object at `path`, or of a member of the archive there.

        None means that no watched compile is known to have made it. If one did and its marks are not known,
        the unit's `unread` says why.
        """
        name = os.path.basename(member_name or path or "")
        by_key = self._entries_of_size(len(contents))
        if not (by_key or any(self._claim_files(name))):
            return self._if_unwritable(path) if path and name.endswith(OBJECT_ENDINGS) else None
        # A thin archive's member lies there, and any other was most likely built there.
        own = os.path.join(os.path.dirname(path), member_name) if path and member_name else path
        sought = Sought(contents, own and os.path.realpath(own), name, path and os.path.realpath(path))
        key = cache.key_of(contents)
        files, is_loose = by_key.get(key, set()), member_name is None
        own_file = sought.path and cache.entry_path(key, sought.path)
        if sought.path and own_file in files and (is_loose or _holds(sought.path, contents)):
            files, claims = {own_file}, list(filter(None, [cache.claim_on(sought.path)]))
        else:
            near = self._claims(name).near(key, sought.path)
            claims = [claim for claim in near if _could_be(claim, sought, key, is_loose)]
        read = [self._read_entry(file) for file in sorted(files)]
        entries = [entry for entry in read if entry]
        is_whole = len(entries) == len(read)
        moved = [entry for entry in entries if is_loose and entry.modified == sought.modified]
        if len(moved) == 1:
            return moved[0].units
        nearest = _nearest(
            {each.object_path for each in claims} | {each.object_path for each in entries}, sought
        )
        claims = [claim for claim in claims if claim.object_path in nearest]
        entries = [entry for entry in entries if entry.object_path in nearest]
        stored = {entry.object_path for entry in entries}
        for claim in claims:
            if claim.object_path not in stored:
                if patched := _patched(claim, contents):
                    return patched.units
                if sought.holder and _is_foreign(claim, sought):
                    return (Unit(_own_source(claim, sought) or sought.holder, os.getcwd(), unread=FOREIGN),)
                return _unread(claim, self._full or _why_missing(claim, key))
        if not entries:
            return self._if_unwritable(path) if path and name.endswith(OBJECT_ENDINGS) else None
        if not (is_whole or claims):  # a damaged entry may have disagreed
            return _unread(entries[0].units[0], EVICTED) if entries[0].units else None
        return _chosen(entries, claims, sought)

    @functools.cached_property
    def _full(self) -> str | None:
        """Why no compile could leave its marks in the cache, if none could."""
        cause = cache.why_unwritable()
        return cause and UNWRITABLE.format(cache.folder(), cause)

    def _if_unwritable(self, path: str) -> tuple[Unit, ...] | None:
        """Any object of the user's own may then have had marks."""
        is_own = _is_within(os.path.abspath(path), os.getcwd()) and os.getcwd() != os.sep
        return (Unit(path, os.getcwd(), unread=self._full),) if is_own and self._full else None

    def _entries_of_size(self, size: int) -> dict[str, set[str]]:
        """Their files, by key."""
        if size not in self._by_key:
            by_key = self._by_key[size] = {}
            for file in self._listed(self._shards[size % cache.SHARDS], str(size)):
                by_key.setdefault(os.path.basename(file).rpartition("-")[0], set()).add(file)
        return self._by_key[size]

    def _claim_files(self, name: str) -> list[list[str]]:
        """Those of each folder, the oldest folder first."""
        shard, prefix = cache.claim_prefix(name)
        return [self._listed(f"{claims}/{shard}", prefix) for claims in reversed(self._claim_folders)]

    def _claims(self, name: str) -> Namesakes:
        if name not in self._namesakes:
            # Where both have a claim on a path, the build's own is the newer.
            files = {os.path.basename(file): file for listed in self._claim_files(name) for file in listed}
            self._namesakes[name] = Namesakes(filter(None, map(cache.read_claim, files.values())))
        return self._namesakes[name]

    def _listed(self, shard: str, first_part: str) -> list[str]:
        if shard not in self._listings:
            listing = self._listings[shard] = {}
            with suppress(OSError):
                for name in os.listdir(shard):
                    listing.setdefault(name.partition("-")[0], []).append(f"{shard}/{name}")
        return self._listings[shard].get(first_part, [])


def _patched(claim: Claim, contents: memoryview, build: str | None = None) -> CacheEntry | None:
    """The entry of an object that a tool such as objtool or strip rewrote after its compile.

    That is known only within the build that compiled it, where another compile would have been seen.
    """
    build = build or os.environ.get(cache.BUILD_VARIABLE)
    is_this_builds = (
        build and cache.read_claim(cache.claim_path(f"{build}/claims", claim.object_path)) == claim
    )
    if not (is_this_builds and claim.contents):
        return None
    entry = cache.read_entry(cache.entry_path(claim.contents, claim.object_path))
    if entry is None or any(_edited_sources(entry, claim.directory)):
        return None
    data = bytes(contents)
    symbols = (marked.symbol for unit in entry.units for marked in unit.definitions if marked.symbol)
    return entry if all(os.fsencode(symbol) in data for symbol in symbols) else None


def store_patched(build: str) -> None:
    """As a whole build ends, bind the marks of the objects that it patched to their new bytes."""
    for claim in cache.claims_in(f"{build}/claims"):
        if claim.contents and _modified(claim.object_path) not in (None, claim.modified):
            with open(claim.object_path, "rb") as stream:
                entry = _patched(claim, memoryview(stream.read()), build)
            if entry:
                cache.store_entry(claim.object_path, entry.units, entry.sources, is_claimed=True)


def _could_be(claim: Claim, sought: Sought, key: str, is_loose: bool) -> bool:
    """Whether the sought bytes may be what lies, or last lay, at the claimed path."""
    if claim.contents == key or (is_loose and claim.object_path == sought.path):
        return True
    if os.path.exists(claim.object_path):
        return _holds(claim.object_path, sought.contents)
    # make deletes an intermediate object once it is in its archive.
    is_ours = _is_within(claim.object_path, _tree(sought)) and _is_within(
        sought.holder or "", claim.directory
    )
    return claim.contents is None and is_ours and sought.modified >= claim.modified


def _is_foreign(claim: Claim, sought: Sought) -> bool:
    """Whether only their bytes tie the two together, since the compile ran and wrote in another tree."""
    tree = _tree(sought)
    is_near = _is_within(sought.holder or "", claim.directory) or claim.directory == tree
    return not (is_near or _is_within(claim.object_path, tree) or _is_within(claim.directory, tree))


def _own_source(claim: Claim, sought: Sought) -> str | None:
    """The file that lies to the sought object as the claim's source does to its own."""
    source = os.path.relpath(os.path.join(claim.directory, claim.source), os.path.dirname(claim.object_path))
    path = os.path.normpath(os.path.join(os.path.dirname(sought.path or ""), source))
    return path if os.path.isfile(path) else None


def _nearest(paths: set[str], sought: Sought) -> set[str]:
    """The paths, less those that have another name or belong to another checkout."""
    paths = {path for path in paths if os.path.basename(path) == sought.name} or paths
    tree = _tree(sought)
    depths = {path: len(_common([tree, path])) for path in paths}
    deepest = max(depths.values(), default=0)
    return {path for path, depth in depths.items() if depth == deepest}


def _chosen(entries: list[CacheEntry], claims: list[Claim], sought: Sought) -> tuple[Unit, ...]:
    by_path = {claim.object_path: claim for claim in claims}
    doubts = [_doubt(entry, by_path.get(entry.object_path), sought) for entry in entries]
    here = sought.holder or os.getcwd()
    entry = max(entries, key=lambda each: len(_common([here, each.object_path])))
    if len(set(map(_marks, entries))) > 1:
        doubts.append(AMBIGUOUS)
    doubt = next(filter(None, doubts), None)
    if entry.units and sought.holder:
        unit = entry.units[0]
        claim = Claim(entry.object_path, unit.source, unit.directory, None, entry.modified)
        if _is_foreign(claim, sought):
            source = _own_source(claim, sought)
            if doubt:
                reason = doubt if doubt == AMBIGUOUS else ELSEWHERE
                return (Unit(source or sought.holder, os.getcwd(), unread=reason),)
            if source:
                return tuple(_in_checkout_of(source, unit, each) for each in entry.units)
    return _unread(entry.units[0], doubt) if doubt and entry.units else entry.units


def _in_checkout_of(source: str, first: Unit, unit: Unit) -> Unit:
    """The unit as if it had been compiled in the checkout where `source` stands for that of `first`."""
    old, new = os.path.normpath(os.path.join(first.directory, first.source)), source
    while old != new and os.path.basename(old) == os.path.basename(new):
        old, new = os.path.dirname(old), os.path.dirname(new)

    def moved(path: str) -> str:
        return new + path[len(old) :] if _is_within(os.path.join(path, ""), old) else path

    return unit._replace(
        source=moved(unit.source),
        directory=moved(unit.directory),
        sources=tuple((moved(path), digest) for path, digest in unit.sources),
        definitions=tuple(each._replace(file=moved(each.file)) for each in unit.definitions),
        findings=tuple(each._replace(file=each.file and moved(each.file)) for each in unit.findings),
    )


def _doubt(entry: CacheEntry, claim: Claim | None, sought: Sought) -> str | None:
    """Why the entry may not be that of the compile which made the sought object."""
    if _is_same_time(sought.modified, entry.modified):
        return None
    modified = _modified(entry.object_path)
    is_intact = modified is not None and _is_same_time(modified, entry.modified)
    is_source = sought.path == entry.object_path or (modified or 0) <= sought.modified
    if claim and not is_intact and is_source and not _patched(claim, sought.contents):
        if claim.contents is None:
            return INTERRUPTED
        if _holds(entry.object_path, sought.contents):
            return REWRITTEN
    if not entry.sources:
        return None
    directory = entry.units[0].directory
    folders = set() if is_intact else {directory}
    if sought.path and not _is_within(entry.object_path, _tree(sought)):
        # This may be a second checkout, with sources of its own in the same places.
        up = os.path.relpath(directory, os.path.dirname(entry.object_path))
        folders |= {os.path.normpath(os.path.join(os.path.dirname(sought.path), up)), os.getcwd()} - {
            directory
        }
    for folder in sorted(folders):
        for path in _edited_sources(entry, folder):
            if (_modified(path) or 0) <= sought.modified:
                return EDITED.format(path)
    return None


def _edited_sources(entry: CacheEntry, folder: str) -> Iterator[str]:
    """The sources that differ from what the entry's compile read, had it run in `folder`."""
    for source, digest in entry.sources.items():
        directory = entry.units[0].directory
        original = os.path.join(directory, source)
        path = os.path.join(folder, os.path.relpath(original, directory))
        if folder != directory and os.path.normpath(path) == os.path.normpath(original):
            continue
        if cache.digest_of(original if folder == directory else path) not in (None, digest):
            yield os.path.normpath(path)


def _marks(entry: CacheEntry) -> tuple[object, ...]:
    """What must agree between the entries of like objects. Copies of a project differ in their folders."""
    return tuple(
        (
            tuple(marked._replace(file=os.path.basename(marked.file)) for marked in unit.definitions),
            tuple((finding.code, finding.severity, finding.name, finding.line) for finding in unit.findings),
            unit.uncarried_options,
            unit.unread,
        )
        for unit in entry.units
    )


def _why_missing(claim: Claim, key: str) -> str:
    return INTERRUPTED if claim.contents is None else EVICTED if claim.contents == key else REWRITTEN


def _unread(compiled: Claim | Unit, reason: str) -> tuple[Unit, ...]:
    return (Unit(compiled.source, compiled.directory, unread=reason),)


def _tree(sought: Sought) -> str:
    """The folder that holds both the link and this input."""
    return _common([os.getcwd(), sought.holder or os.getcwd()])


def _common(paths: list[str]) -> str:
    try:
        return os.path.commonpath(paths)
    except ValueError:  # they are on different drives
        return ""


def _is_within(path: str, folder: str) -> bool:
    return path.startswith(os.path.join(folder, ""))


def _holds(path: str | None, contents: memoryview) -> bool:
    with suppress(OSError):
        if path and os.path.getsize(path) == len(contents):
            with open(path, "rb") as stream:
                return stream.read() == bytes(contents)
    return False


def _modified(path: str | None) -> int | None:
    try:
        return os.stat(path).st_mtime_ns if path else None
    except OSError:
        return None


def _is_same_time(found: int, stored: int) -> bool:
    """tar keeps only whole seconds."""
    return found in (stored, stored - stored % SECOND)
