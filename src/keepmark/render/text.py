"""Answers as a compiler would print them."""

import textwrap
from collections.abc import Iterator, Sequence
from itertools import pairwise

from keepmark.model.findings import Code, Finding, Severity
from keepmark.render.terminal import printable, styled

WIDTH = 100


def finding_lines(finding: Finding) -> Iterator[str]:
    severity = styled(f"{finding.severity}:", "red" if finding.severity == Severity.ERROR else "cyan")
    where = place(finding.file, finding.line)
    yield f"{where} {severity} {printable(finding.message)} {code_tag(finding.code)}"
    for source, step in pairwise(finding.chain):
        if step.line:
            yield f"    {place(step.file, step.line)} {printable(f'`{source.name}` refers to `{step.name}`')}"
    if finding.fix:
        yield fix_line(finding.fix)


def description_lines(code: Code) -> Iterator[str]:
    yield f"{styled(code.name, 'bold')}: {code.summary}"
    for paragraph in filter(None, (code.detail, code.remedy)):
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
