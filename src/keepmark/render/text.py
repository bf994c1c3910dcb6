"""Answers as a compiler would print them."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence

from keepmark.explain.answers import KEPT, Check
from keepmark.explain.codes import ERROR, NOTE, Description
from keepmark.model.findings import Finding
from keepmark.render.terminal import counted, printable, styled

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
            "`keepmark run`, so only `retain` and `section` can be seen there. A clean build shows the rest."
        )


def finding_lines(finding: Finding) -> Iterator[str]:
    severity = styled(f"{finding.severity}:", "red" if finding.severity == ERROR else "cyan")
    where = place(finding.file, finding.line)
    yield f"{where} {severity} {printable(finding.message)} {code_tag(finding.code)}"
    if finding.fix:
        yield fix_line(finding.fix)


def description_lines(code: str, description: Description) -> Iterator[str]:
    yield f"{styled(code, 'bold')}: {description.summary}"
    for paragraph in filter(None, (description.detail, description.remedy)):
        yield ""
        yield textwrap.fill(paragraph, WIDTH, break_on_hyphens=False)


def place(file: str | None, line: int | None) -> str:
    return styled(f"{file or 'keepmark'}:{f'{line}:' if line else ''}", "bold")


def code_tag(code: str) -> str:
    return styled(f"[{code}]", "dim")


def fix_line(fix: str) -> str:
    return f"    {styled('fix:', 'green')} {printable(fix)}"


def also_called(aliases: Sequence[str], most: int) -> str:
    more = ", ..." if len(aliases) > most else ""
    return printable(f" (also {', '.join(aliases[:most])}{more})") if aliases else ""
