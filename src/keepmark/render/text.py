"""Answers as a compiler would print them."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence

from keepmark.explain.answers import KEPT, Check, Definition, Step
from keepmark.explain.codes import ERROR, NOTE, Cause, Description
from keepmark.graph.kinds import EDGE_PHRASES
from keepmark.render.terminal import counted, printable, styled
from keepmark.source.model import Finding

PHRASES = {edge.label: phrase for edge, phrase in EDGE_PHRASES.items()}
MOST_TWINS = 3
MOST_ALIASES = 3
WIDTH = 100


def check_lines(check: Check) -> Iterator[str]:
    for finding in check.findings:
        yield from finding_lines(finding)
    kept = sum(mark.fate == KEPT for mark in check.marks)
    severities = Counter(finding.severity for finding in check.findings)
    totals = f"{counted(severities[ERROR], 'error')}, {counted(severities[NOTE], 'note')}."
    if check.kept_sections or check.marks:
        lost = len(check.marks) - kept
        totals = f"{counted(kept + lost, 'marked definition')}: {kept:,} kept, {lost:,} lost. {totals}"
    yield totals
    if check.unexplained:
        yield f"The linker and keepmark's model disagree on {counted(check.unexplained, 'section')}."
    if check.unwatched_objects:
        yield (
            f"{counted(check.unwatched_objects, 'object')} had no sure record of being compiled under "
            "`keepmark run`: "
            "only `retain` and `section` can be seen there."
        )


def finding_lines(finding: Finding) -> Iterator[str]:
    severity = styled(f"{finding.severity}:", "red" if finding.severity == ERROR else "cyan")
    place = _place(finding.file, finding.line)
    yield f"{place} {severity} {printable(finding.message)} {_code(finding.code)}"
    if finding.fix:
        yield _fix(finding.fix)


def why_lines(definitions: Sequence[Definition]) -> Iterator[str]:
    twins: Counter[str | None] = Counter()
    for definition in definitions:
        if definition.cause in (Cause.OVERRIDDEN, Cause.MEMBER_NOT_LOADED) and not definition.marks:
            twins[definition.symbol] += 1
            if twins[definition.symbol] > MOST_TWINS:
                continue
        yield from definition_lines(definition)
    if hidden := sum(max(count - MOST_TWINS, 0) for count in twins.values()):
        yield f"... and {counted(hidden, 'more losing twin')}; `--format json` lists them all."


def definition_lines(definition: Definition) -> Iterator[str]:
    marks = f" ({', '.join(definition.marks)})" if definition.marks else ""
    place = _place(definition.file or definition.object, definition.line)
    subject = f"{place} `{printable(definition.name)}`{marks} is"
    fate = styled(definition.fate, "green" if definition.fate == KEPT else "red")
    reason = "" if definition.chain else f": {printable(definition.reason)}"
    yield f"{subject} {fate}{reason} {_code(definition.cause)}"
    yield from chain_lines(definition.chain, definition.reason)
    if definition.fix:
        yield _fix(definition.fix)


def chain_lines(chain: Sequence[Step], root_phrase: str) -> Iterator[str]:
    for index, step in enumerate(chain):
        name = styled(step.name, "bold")
        if step.aliases:
            more = ", ..." if len(step.aliases) > MOST_ALIASES else ""
            name += printable(f" (also {', '.join(step.aliases[:MOST_ALIASES])}{more})")
        told = f"{PHRASES[step.edge]} {name}" if index else f"{name}  ({root_phrase})"
        yield f"    {told}  {styled(step.object.rpartition('/')[2], 'dim')}"


def description_lines(code: str, description: Description) -> Iterator[str]:
    yield f"{styled(code, 'bold')}: {description.summary}"
    for paragraph in filter(None, (description.detail, description.remedy)):
        yield ""
        yield textwrap.fill(paragraph, WIDTH, break_on_hyphens=False)


def _place(file: str | None, line: int | None) -> str:
    return styled(f"{file or 'keepmark'}:{f'{line}:' if line else ''}", "bold")


def _code(code: str) -> str:
    return styled(f"[{code}]", "dim")


def _fix(fix: str) -> str:
    return f"    {styled('fix:', 'green')} {printable(fix)}"
