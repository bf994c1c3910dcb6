"""Answers as a compiler would print them."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from keepmark.model.findings import Finding, Severity
from keepmark.render.terminal import printable, styled


def finding_lines(finding: Finding) -> Iterator[str]:
    severity = styled(f"{finding.severity}:", "red" if finding.severity == Severity.ERROR else "cyan")
    where = place(finding.file, finding.line)
    yield f"{where} {severity} {printable(finding.message)} {code_tag(finding.code)}"
    for source, step in pairwise(finding.chain):
        if step.line:
            yield f"    {place(step.file, step.line)} {printable(f'`{source.name}` refers to `{step.name}`')}"
    if finding.fix:
        yield fix_line(finding.fix)


def place(file: str | None, line: int | None) -> str:
    return styled(f"{file or 'keepmark'}:{f'{line}:' if line else ''}", "bold")


def code_tag(code: str) -> str:
    return styled(f"[{code}]", "dim")


def fix_line(fix: str) -> str:
    return f"    {styled('fix:', 'green')} {printable(fix)}"


def also_called(aliases: Sequence[str], most: int) -> str:
    more = ", ..." if len(aliases) > most else ""
    return printable(f" (also {', '.join(aliases[:most])}{more})") if aliases else ""
