"""`check` as text and JSON."""

from collections import Counter
from collections.abc import Iterator

from keepmark.checks.gate import Check
from keepmark.model.findings import Severity
from keepmark.render.documents import Json, definition_json, finding_json
from keepmark.render.terminal import counted
from keepmark.render.text import finding_lines


def check_lines(check: Check) -> Iterator[str]:
    for finding in check.findings:
        yield from finding_lines(finding)
    losses = [image.loss(subject) for image in check.images for subject in image.marks]
    severities = Counter(finding.severity for finding in check.findings)
    totals = f"{counted(severities[Severity.ERROR], 'error')}, {counted(severities[Severity.NOTE], 'note')}."
    if check.images:
        kept = losses.count(None)
        fates = f"{kept:,} kept, {len(losses) - kept:,} lost"
        totals = f"{counted(len(losses), 'marked definition')}: {fates}. {totals}"
    yield totals
    if unexplained := check.sections.unexplained:
        yield f"The linker and keepmark's model disagree on {counted(unexplained, 'section')}."
    if unwatched := check.unwatched_objects:
        yield (
            f"{counted(unwatched, 'object')} had no sure record of being compiled under "
            "`keepmark run`, so only `retain` and `section` can be seen there. A clean build shows the rest."
        )


def check_json(check: Check) -> Json:
    return {
        "marks": list(map(definition_json, check.marks)),
        "findings": list(map(finding_json, check.findings)),
        "sections": {"kept": check.sections.kept, "lost": check.sections.lost},
        "unexplained": check.sections.unexplained,
        "unwatched_objects": check.unwatched_objects,
    }
