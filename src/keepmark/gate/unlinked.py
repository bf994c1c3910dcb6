"""The objects and archives that a build left alone and that no image holds.

An incremental build does not compile them again, so a retry would pass if only its own compiles counted.
"""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from keepmark.checks.incomplete import stale
from keepmark.errors import KeepmarkError
from keepmark.gate.check import check_units
from keepmark.gate.freshness import RULES
from keepmark.model.findings import Finding, Severity
from keepmark.model.units import Unit
from keepmark.names import is_build_tool
from keepmark.objects.archive import members
from keepmark.objects.contents import Contents, open_contents
from keepmark.record.cache import digest_of
from keepmark.record.cache_lookup import OBJECT_ENDINGS, Lookup


def check_unlinked(paths: Iterable[str], known: Collection[Unit]) -> Iterator[Finding]:
    """`known` are the units that some link took, or that the build has just compiled."""
    lookup = Lookup()
    for path, data, member in _objects(paths):
        for unit in lookup.find(data, path, member) or ():
            findings = check_units([unit]) if unit.sources and unit.without_command not in known else []
            if not findings or (member is None and _have_rules_changed(path, unit)):
                continue
            digests = {
                os.path.normpath(os.path.join(unit.directory, name)): was for name, was in unit.sources
            }
            edited = [each for each, was in digests.items() if digest_of(each) != was]
            # A build that still made the object would have compiled its changed source.
            if os.path.normpath(os.path.join(unit.directory, unit.source)) in edited:
                continue
            if not edited:
                yield from findings
            elif any(each.severity == Severity.ERROR for each in findings):
                yield stale(path, f"was built before {os.path.relpath(edited[0])} changed")


def _objects(paths: Iterable[str]) -> Iterator[Contents]:
    for path in paths:
        if (
            path.endswith((*OBJECT_ENDINGS, ".a", ".lib"))
            and os.path.isfile(path)
            and not is_build_tool(path)
        ):
            with suppress(KeepmarkError, OSError):  # A file of any other kind may have such a name.
                contents = open_contents(path)
                yield from [contents] if path.endswith(OBJECT_ENDINGS) else members(contents)


def _have_rules_changed(path: str, unit: Unit) -> bool:
    """The object may then have been dropped from the build."""
    rules = (
        each for folder in {Path.cwd(), Path(unit.directory)} for name in RULES for each in folder.glob(name)
    )
    return any(each.exists() and each.stat().st_mtime > os.path.getmtime(path) for each in rules)
