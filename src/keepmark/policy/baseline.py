"""A baseline: the findings that a project had when it took up the gate."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from keepmark.errors import KeepmarkError
from keepmark.files import replacing
from keepmark.hosts import relative_path
from keepmark.model.findings import Finding
from keepmark.query.sources import checkout_top

VERSION = 1
# With these the check itself cannot be believed, or there is no image.
NEVER_KNOWN = frozenset(
    {"incomplete", "link-failed", "region-overflow", "undefined-symbol", "duplicate-symbol"}
)


class Identity(NamedTuple):
    """What stays the same about a finding when lines move."""

    file: str  # from `_top`
    name: str
    code: str
    severity: str


class Comparison(NamedTuple):
    new: list[Finding]
    known: int
    gone: int  # entries that matched nothing


def write_baseline(path: str, findings: Iterable[Finding]) -> None:
    """One entry a line, in order, so that a review shows what was added."""
    top = _top(path)
    entries = sorted(
        (_identity(each, top), each.excess or 0) for each in findings if each.code not in NEVER_KNOWN
    )
    lines = (json.dumps(each._asdict() | ({"excess": excess} if excess else {})) for each, excess in entries)
    listed = ",".join(f"\n  {line}" for line in lines)
    with replacing(path) as stream:
        stream.write(f'{{"version": {VERSION}, "findings": [{listed}\n]}}\n'.encode())


def compare_with_baseline(path: str, findings: Iterable[Finding]) -> Comparison:
    """Each entry excuses one finding."""
    entries, top, new, known = _read(path), _top(path), [], 0
    for finding in findings:
        excesses = entries[_identity(finding, top)] if finding.code not in NEVER_KNOWN else []
        if enough := [each for each in excesses if each >= (finding.excess or 0)]:
            excesses.remove(min(enough))
            known += 1
        else:
            new.append(finding)
    return Comparison(new, known, sum(map(len, entries.values())))


def _top(baseline: str) -> Path:
    """So that the baseline fits another checkout too, wherever it is kept."""
    return checkout_top() or Path(baseline).parent


def _identity(finding: Finding, folder: Path) -> Identity:
    file = relative_path(finding.file, str(folder)) if finding.file else ""
    # Macros make names unique with `__LINE__`.
    from_line = rf"(?<!\d){finding.line}(?!\d)" if finding.line else r"\d+$"
    return Identity(file, re.sub(from_line, "#", finding.name), str(finding.code), str(finding.severity))


def _read(path: str) -> defaultdict[Identity, list[int]]:
    entries = defaultdict(list)
    try:
        stored = json.loads(Path(path).read_bytes())
        if stored["version"] != VERSION:
            raise KeepmarkError(f"{path}: a baseline of version {stored['version']!r} needs a newer keepmark")
        for entry in stored["findings"]:
            entries[Identity(*(entry[key] for key in Identity._fields))].append(int(entry.get("excess", 0)))
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise KeepmarkError(f"{path}: not a baseline that `--write-baseline` wrote: {cause}") from error
    return entries
