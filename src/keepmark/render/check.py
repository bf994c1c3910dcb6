"""`check` as text and JSON."""

from collections import Counter
from collections.abc import Iterable, Iterator

from keepmark.checks.gate import Check
from keepmark.model.findings import Finding, Severity
from keepmark.render.documents import Json, definition_json, finding_json
from keepmark.render.terminal import counted, printable
from keepmark.render.text import finding_lines, place


def check_lines(check: Check) -> Iterator[str]:
    for first, *more in grouped(check.findings):
        yield from group_lines([first, *more]) if more else finding_lines(first)
    yield from summary_lines(check)


def summary_lines(check: Check) -> Iterator[str]:
    losses = [image.loss(subject) for image in check.images for subject in image.marks]
    severities = Counter(finding.severity for finding in check.findings)
    totals = f"{counted(severities[Severity.ERROR], 'error')}, {counted(severities[Severity.NOTE], 'note')}."
    if check.images and not check.skipped:
        kept = losses.count(None)
        fates = f"{kept:,} kept, {len(losses) - kept:,} lost"
        totals = f"{counted(len(losses), 'marked definition')}: {fates}. {totals}"
    yield totals
    if check.known or check.gone:
        gone = f", and lists {check.gone:,} that it no longer finds" if check.gone else ""
        yield f"The baseline excuses {counted(check.known, 'finding')}{gone}."
    if check.skipped:
        yield f"Skipped, since they need a watched build: {', '.join(check.skipped)}."
    for pattern in check.idle_tables:
        yield printable(f'The policy\'s table [image."{pattern}"] fits no image that was checked.')
    if check.hidden:
        yield f"`--all` shows {counted(check.hidden, 'note')} on harmless losses."
    if unexplained := check.sections.unexplained:
        yield f"The linker and keepmark's model disagree on {counted(unexplained, 'section')}."
    if unwatched := check.unwatched_objects:
        yield (
            f"{counted(unwatched, 'object')} had no sure record of being compiled under "
            "`keepmark run`, so only `retain`, `section` and initialisers can be seen there."
        )


def grouped(findings: Iterable[Finding]) -> list[list[Finding]]:
    """Those that share a cause and a fix come together, where the first of them stood."""
    groups: dict[object, list[Finding]] = {}
    for each in findings:
        groups.setdefault(
            (each.code, each.severity, each.group, each.fix) if each.group else each, []
        ).append(each)
    return list(groups.values())


def group_lines(group: list[Finding]) -> Iterator[str]:
    yield from finding_lines(group[0]._replace(message=f"{len(group):,} {group[0].group}", chain=()))
    for each in group:
        yield f"    {place(each.file, each.line)} {printable(each.name)}"


def check_json(check: Check) -> Json:
    return {
        "marks": list(map(definition_json, check.marks)),
        "findings": list(map(finding_json, check.findings)),
        "sections": {"kept": check.sections.kept, "lost": check.sections.lost},
        "unexplained": check.sections.unexplained,
        "unwatched_objects": check.unwatched_objects,
        "known": check.known,
        "skipped": list(check.skipped),
    }
