"""A baseline: the findings that a project had when it took up the gate.

An entry excuses one finding in one image, and nothing that has been added to it since: no more bytes over a
budget, and no other caller of a forbidden function.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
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

VERSION = 3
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
    overloads: Mapping[str, list[str]] | None  # as `_overloads` gives them; None before version 3

    def covers(self, finding: Finding) -> bool:
        return self.excess >= (finding.excess or 0) and not self.unlisted(finding)

    def unlisted(self, finding: Finding) -> set[str]:
        """The finding's callers that this does not excuse."""
        if self.users is None:
            return set()
        if self.overloads is None:
            return {each.name for each in finding.users if not each.is_beside_symbol} - self.users
        added = set[str]()
        for name, found in _overloads(finding).items():
            listed = Counter(self.overloads.get(name, [""] * (name in self.users)))
            new, spare = Counter(found) - listed, listed - Counter(found)
            # GCC's debug information has no parameters for a static function that it inlined.
            if new.total() > spare.total() or not ("" in new or "" in spare):
                added.update(name + each for each in new)
        return added


def _overloads(finding: Finding) -> dict[str, list[str]]:
    """By name, the parameters of each function that is so called."""
    found = defaultdict(list)
    for name, parameters, _ in sorted(
        {(each.name, each.parameters, each.file or "") for each in finding.users}
    ):
        found[name].append(parameters)
    return found


class Comparison(NamedTuple):
    new: list[Finding]
    known: int
    gone: int  # entries that matched nothing


def write_baseline(path: str, findings: Iterable[Finding]) -> None:
    """One entry a line, in order, so that a review shows what was added."""
    top = _top(path)
    entries = []
    for finding in (each for each in findings if each.code not in NEVER_KNOWN):
        callers = _overloads(finding)
        overloads = {name: each for name, each in callers.items() if each != [""]}
        extent = {"excess": finding.excess, "users": list(callers), "overloads": overloads}
        identity = _identity(finding, top)
        entries.append((identity, json.dumps(identity._asdict() | {k: v for k, v in extent.items() if v})))
    lines = (line for _, line in sorted(entries))
    listed = ",".join(f"\n  {line}" for line in lines)
    with replacing(path) as stream:
        stream.write(f'{{"version": {VERSION}, "findings": [{listed}\n]}}\n'.encode())


def compare_with_baseline(path: str, findings: Iterable[Finding], images: Iterable[str]) -> Comparison:
    """`images` are those that were checked in full. Nothing is known of the entries of any other."""
    (version, entries), top, new = _read(path), _top(path), []
    excused: list[Finding] = []
    grown = Counter[Identity]()
    alike: set[Finding] = set()  # Version 1 had one entry for a finding that several images share.
    for finding in findings:
        identity = _identity(finding, top) if version > 1 else _first_identity(finding, top)
        extents = entries[identity] if finding.code not in NEVER_KNOWN else []
        if version == 1 and finding._replace(image=None) in alike:
            excused.append(finding)
        elif enough := [each for each in extents if each.covers(finding)]:
            extents.remove(min(enough, key=lambda each: (each.excess, len(each.users or ()))))
            excused.append(finding)
            alike.add(finding._replace(image=None))
        else:
            grown[identity] += 1
            new.append(finding._replace(message=finding.message + _new_users(finding, extents)))
    checked = {RELEASE.sub("", relative_path(each, top)) for each in images}
    judged = (each for each in entries if each.image in checked or (checked and not each.image))
    return Comparison(new, len(excused), sum(max(0, len(entries[each]) - grown[each]) for each in judged))


def _new_users(finding: Finding, extents: list[Extent]) -> str:
    added = min((each.unlisted(finding) for each in extents), key=len, default=set())
    return f"; the baseline does not list `{'`, `'.join(sorted(added))}`" * bool(added)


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
        if (version := stored["version"]) not in (1, 2, VERSION):
            raise KeepmarkError(f"{path}: a baseline of version {version!r} needs a newer keepmark")
        for entry in stored["findings"]:
            entry = entry if version > 1 else entry | {"image": ""}
            users = frozenset(entry.get("users", ())) if version > 1 else None
            overloads = {
                name: list(map(str, each)) for name, each in dict(entry.get("overloads", {})).items()
            }
            identity = Identity(*(entry[key] for key in Identity._fields))
            entries[identity].append(
                Extent(int(entry.get("excess", 0)), users, overloads if version > 2 else None)
            )
    except (ValueError, LookupError, TypeError, RecursionError, OverflowError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise KeepmarkError(
            f"{path}: not a baseline that `--write-baseline` wrote: {cause}; write it again"
        ) from error
    return version, entries
