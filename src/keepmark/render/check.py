"""`check` as text and JSON."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain

from keepmark.explain.findings import and_more
from keepmark.gate.check import Check
from keepmark.model.findings import Finding, Severity
from keepmark.query.tree import branches_to
from keepmark.render.documents import Json, definition_json, finding_json
from keepmark.render.terminal import counted, printable
from keepmark.render.text import finding_lines, place

MOST_IMAGES = 8


def check_lines(check: Check) -> Iterator[str]:
    lines, notes = list(_findings_lines(check)), []
    if root := _source_root(check) if lines else None:
        # The place that starts a line stays whole, for an editor to open.
        within_a_sentence = re.compile(rf"(?:(?<=\S )|(?<=\()){re.escape(root)}/")
        if any(map(within_a_sentence.search, lines)):
            lines = [within_a_sentence.sub("", each) for each in lines]
            notes.append(f"The sources are in {root}.")
    return chain(lines, notes, summary_lines(check))


def _source_root(check: Check) -> str | None:
    """Where the size tree starts, for an image alone. It is often checked far from where it was built."""
    if len(check.checked) != 1 or not check.checked[0].is_lone:
        return None
    root, _ = branches_to(check.checked[0], ())
    return printable(root.as_posix()) if root.name else None


def _findings_lines(check: Check) -> Iterator[str]:
    """A finding that several images share is printed once, with their names."""
    images: dict[Finding, list[str]] = {}
    for each in check.findings:
        images.setdefault(each._replace(image=None), []).extend(filter(None, [each.image]))
    named = (each._replace(image=and_more(names, MOST_IMAGES)) for each, names in images.items())
    for group in grouped(named):
        first = group[0]
        lines = list(group_lines(group) if group[1:] else finding_lines(first))
        is_unsaid = len(check.images) > 1 and first.image and first.image not in first.message
        yield from [lines[0], *[f"    in: {printable(first.image or '')}"] * bool(is_unsaid), *lines[1:]]


def summary_lines(check: Check, lists_skipped: bool = True) -> Iterator[str]:
    policies = f"against {' and '.join(check.policies)}" if check.policies else "with no policy"
    yield printable(f"Checked {and_more(check.images, MOST_IMAGES) or 'no image'}, {policies}.")
    losses = [image.loss(sym) for image in check.checked for sym in image.marks]
    severities = Counter(each.severity for each in {each._replace(image=None) for each in check.findings})
    totals = f"{counted(severities[Severity.ERROR], 'error')}, {counted(severities[Severity.NOTE], 'note')}."
    if check.images and "unreferenced" not in check.skipped:
        kept = losses.count(None)
        fates = f"{kept:,} kept, {len(losses) - kept:,} lost"
        totals = f"{counted(len(losses), 'marked definition')}: {fates}. {totals}"
    yield totals
    if check.is_failure_unexplained:
        yield "The build failed, so what it did not reach was not checked."
    if check.failed_links:
        names = and_more(check.failed_links, MOST_IMAGES)
        yield printable(f"The build succeeded, although a link failed: {names}.")
    if check.known or check.gone:
        gone = f", and lists {check.gone:,} that it no longer finds" if check.gone else ""
        yield f"The baseline excuses {counted(check.known, 'finding')}{gone}."
    if check.skipped and lists_skipped:
        if "unreferenced" in check.skipped:
            yield "An image alone cannot show lost marks and the like, so those were not checked."
        else:
            yield f"Skipped, since they need a real link: {', '.join(check.skipped)}."
    for image, reason in check.left_behind.items():
        yield printable(f"Not checked, since this build no longer makes it: {image} ({reason}).")
    if check.probes:
        yield printable(
            f"Not checked, since the build only tried its tools: {and_more(check.probes, MOST_IMAGES)}."
        )
    for pattern in check.other_tables:
        yield printable(f'The policy\'s table [image."{pattern}"] is for an image that was not named.')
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
        key = (each.code, each.severity, each.group, each.fix, each.image) if each.group else each
        groups.setdefault(key, []).append(each)
    return list(groups.values())


def group_lines(group: list[Finding]) -> Iterator[str]:
    yield from finding_lines(group[0]._replace(message=f"{len(group):,} {group[0].group}", chain=()))
    for each in group:
        yield f"    {place(each.file, each.line)} {printable(each.name)}"


def check_json(check: Check) -> Json:
    return {
        "images": check.images,
        "policies": list(check.policies),
        "marks": list(map(definition_json, check.marks)),
        "findings": [finding_json(each) | {"image": each.image} for each in check.findings],
        "sections": {"kept": check.sections.kept, "lost": check.sections.lost},
        "unexplained": check.sections.unexplained,
        "unwatched_objects": check.unwatched_objects,
        "known": check.known,
        "skipped": list(check.skipped),
        "left_behind": list(check.left_behind),
        "probes": list(check.probes),
    }
