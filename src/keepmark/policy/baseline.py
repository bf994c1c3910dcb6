"""A baseline: the findings that a project had when it took up the gate.

An entry excuses one finding in one image, and nothing that has been added to it since: no more bytes over a
budget, and no other caller of a forbidden function.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from keepmark.errors import KeepmarkError
from keepmark.files import MIB, read_limited, replacing
from keepmark.hosts import as_text, relative_path
from keepmark.model.fates import Cause
from keepmark.model.findings import Finding
from keepmark.query.sources import checkout_top

VERSION = 2
LARGEST = 64 * MIB
# With these the check itself cannot be believed, or there is no image.
NEVER_KNOWN = frozenset(
    {"incomplete", "link-failed", "region-overflow", "undefined-symbol", "duplicate-symbol"}
)
LOSSES = frozenset(Cause)
# What changes in an image's name with each release: Cargo's hash, and a shared library's version
RELEASE = re.compile(r"-[0-9a-f]{16}(?=(\.\w+)?$)|(?<=\.so)(\.\d+)+$|(\.\d+)+(?=\.dylib$)")


class Identity(NamedTuple):
    """What stays the same about a finding when lines move. Paths start from `_top`."""

    image: str
    file: str
    name: str
    code: str
    severity: str


class Extent(NamedTuple):
    """How much of a finding an entry excuses."""

    excess: int
    users: frozenset[str] | None  # None in a baseline of version 1, which did not list them

    def covers(self, finding: Finding) -> bool:
        return self.excess >= (finding.excess or 0) and (
            self.users is None or self.users >= set(finding.users)
        )


class Comparison(NamedTuple):
    new: list[Finding]
    known: int
    gone: int  # entries that matched nothing


def write_baseline(path: str, findings: Iterable[Finding]) -> None:
    """One entry a line, in order, so that a review shows what was added."""
    top = _top(path)
    entries = sorted(
        (_identity(each, top), each.excess or 0, each.users)
        for each in findings
        if each.code not in NEVER_KNOWN
    )
    lines = (
        json.dumps(
            each._asdict() | ({"excess": excess} if excess else {}) | ({"users": users} if users else {})
        )
        for each, excess, users in entries
    )
    listed = ",".join(f"\n  {line}" for line in lines)
    with replacing(path) as stream:
        stream.write(f'{{"version": {VERSION}, "findings": [{listed}\n]}}\n'.encode())


def compare_with_baseline(path: str, findings: Iterable[Finding]) -> Comparison:
    (version, entries), top, new = _read(path), _top(path), []
    excused: list[Finding] = []
    alike: set[Finding] = set()  # Version 1 had one entry for a finding that several images share.
    for finding in findings:
        identity = _identity(finding, top) if version == VERSION else _first_identity(finding, top)
        extents = entries[identity] if finding.code not in NEVER_KNOWN else []
        if version < VERSION and finding._replace(image=None) in alike:
            excused.append(finding)
        elif enough := [each for each in extents if each.covers(finding)]:
            extents.remove(min(enough, key=lambda each: (each.excess, len(each.users or ()))))
            excused.append(finding)
            alike.add(finding._replace(image=None))
        else:
            new.append(finding._replace(message=finding.message + _new_users(finding, extents)))
    return Comparison(new, len(excused), sum(map(len, entries.values())))


def _new_users(finding: Finding, extents: list[Extent]) -> str:
    added = set(finding.users).difference(*(each.users or () for each in extents))
    return f"; the baseline does not list `{'`, `'.join(sorted(added))}`" * bool(extents and added)


def _top(baseline: str) -> str:
    """So that the baseline fits another checkout too, wherever it is kept."""
    return str(checkout_top() or Path(baseline).parent)


def _identity(finding: Finding, top: str) -> Identity:
    # A forbidden function's place is that of its nearest caller, and `users` has all of those.
    file = None if finding.users else finding.file
    image, file = (
        RELEASE.sub("", relative_path(each, top)) if each else "" for each in (finding.image, file)
    )
    name = _unnumbered(finding) if _is_made_by_macro(finding) else finding.name
    return Identity(image, file, name, str(finding.code), str(finding.severity))


def _first_identity(finding: Finding, top: str) -> Identity:
    """As version 1 wrote it: with no image, and with any number that might be a line left out."""
    file = relative_path(finding.file, top) if finding.file else ""
    return Identity("", file, _unnumbered(finding), str(finding.code), str(finding.severity))


def _unnumbered(finding: Finding) -> str:
    return re.sub(rf"(?<!\d){finding.line}(?!\d)" if finding.line else r"\d+$", "#", finding.name)


def _is_made_by_macro(finding: Finding) -> bool:
    """Macros make names unique with `__LINE__` or `__COUNTER__`. The source spells any other name out."""
    if not (finding.file and (finding.code in LOSSES or finding.section)):
        return False
    words = _words_in(finding.file)
    return bool(words) and not words.issuperset(re.findall(r"\w*\d\w*", finding.name.partition("<")[0]))


@lru_cache(maxsize=1)  # Findings come in order of their files.
def _words_in(source: str) -> frozenset[str]:
    with suppress(OSError, KeepmarkError):
        return frozenset(re.findall(r"\w+", as_text(read_limited(source, "a source", LARGEST))))
    return frozenset()


def _read(path: str) -> tuple[int, defaultdict[Identity, list[Extent]]]:
    entries = defaultdict(list)
    try:
        stored = json.loads(read_limited(path, "a baseline", LARGEST))
        if (version := stored["version"]) not in (1, VERSION):
            raise KeepmarkError(f"{path}: a baseline of version {version!r} needs a newer keepmark")
        for entry in stored["findings"]:
            entry = entry if version == VERSION else entry | {"image": ""}
            users = frozenset(entry.get("users", ())) if version == VERSION else None
            identity = Identity(*(entry[key] for key in Identity._fields))
            entries[identity].append(Extent(int(entry.get("excess", 0)), users))
    except (ValueError, LookupError, TypeError, RecursionError, OverflowError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise KeepmarkError(
            f"{path}: not a baseline that `--write-baseline` wrote: {cause}; write it again"
        ) from error
    return version, entries
