"""The HTML report: one file that needs no network."""

import base64
import gzip
import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import jinja2

from keepmark import demangle
from keepmark.explain.basis import basis
from keepmark.explain.startup import boot_of
from keepmark.explain.wording import quoted
from keepmark.gate.check import Check
from keepmark.gate.rules import CODES
from keepmark.link.facts import base_name
from keepmark.mend.plan import Plan
from keepmark.model.answers import Definition
from keepmark.model.evidence import EvidenceKind
from keepmark.model.fates import Fate
from keepmark.model.findings import Finding, Severity
from keepmark.model.sizes import Diff, Saving
from keepmark.model.stack import Stacks
from keepmark.policy.budgets import Spending
from keepmark.query.image import Image
from keepmark.query.listing import NONE
from keepmark.query.startup import startup_of
from keepmark.render import diff, stack, startup
from keepmark.render.check import grouped, summary_lines
from keepmark.render.fix import unified
from keepmark.render.report_data import PageData
from keepmark.render.report_names import Link
from keepmark.render.terminal import counted, printable, spans
from keepmark.version import __version__

MOST_EDITS = 200


class Comparison(NamedTuple):
    old: str  # the earlier image's name
    by_symbol: Diff
    by_group: list[Diff]


class Answers(NamedTuple):
    check: Check  # with the notes that ask for nothing
    budgets: list[Spending]
    savings: list[tuple[list[str], Saving]]  # each with the names or the family that it is for
    comparison: Comparison | None
    stacks: Stacks | str | None  # or why they were not measured


def report_html(image: Image, answers: Answers) -> str:
    check = answers.check
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("keepmark.render"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "counted": counted,
        "number": "{:,}".format,
        "printable": printable,
        "demangled": demangle.within,
        "base_name": base_name,
    }
    record, data = image.record, PageData(image)
    harmless = [each for each in check.findings if not each.is_actionable]
    shown = replace(check, findings=[each for each in check.findings if each.is_actionable])
    failed = ", and the link failed" * (record.evidence == EvidenceKind.FAILED_LINK)
    return environment.get_template("report.html").render(
        image=os.path.basename(record.image_path),
        origin="read from the image alone" if basis(record) else f"linked by {record.linker.title}{failed}",
        basis=basis(record),
        version=__version__,
        footprint=record.footprint,
        check=shown,
        findings=_errors_first(shown.findings),
        harmless=_errors_first(harmless),
        summary=list(summary_lines(shown, lists_skipped=False)),
        codes=CODES,
        marks=_marks(check.marks, data),
        edits=_edits(shown),
        budgets=answers.budgets,
        without=answers.savings,
        savings=data.savings(),
        boot=boot_of(image) if startup_of(image) else None,
        startup=startup,
        stacks=answers.stacks,
        stack=stack,
        comparison=answers.comparison,
        reason=lambda group, sign: diff.reason(group, sign, quoted),
        remarks=lambda found: diff.remarks(found, printable),
        spans=spans,
        names=data.names,
        data=_packed(data.first()),
        more=_packed(data.more()),
    )


def _errors_first(findings: Iterable[Finding]) -> list[list[Finding]]:
    return grouped(sorted(findings, key=lambda finding: finding.severity != Severity.ERROR))


def _edits(check: Check) -> dict[Finding, list[tuple[str, list[str]]]]:
    """For each finding that `keepmark fix` could mend, its edits as a diff. That mends notes if strict."""
    mendable = [each for each in check.findings if each.remedy and each.remedy.is_mechanical]
    mendable.sort(key=lambda finding: finding.severity != Severity.ERROR)
    as_errors = {each.error_if(True): each for each in mendable[:MOST_EDITS]}
    plan = Plan(replace(check, findings=list(as_errors)), allows_unsafe=True)
    return {as_errors[each.finding]: list(_diff_lines(unified(plan, [each], 1))) for each in plan.repairs}


def _diff_lines(lines: Iterable[str]) -> Iterator[tuple[str, list[str]]]:
    """Each line's HTML tag, and its text between tabs. A hunk's heading is its file and line."""
    path = ""
    for line, after in pairwise([*lines, ""]):
        if line.startswith("--- ") and after == f"+++ {line[4:]}":
            path = line[4:]
        elif hunk := re.match(r"@@ -(\d+)", line):
            yield "b", [f"{path}:{hunk[1]}"]
        elif line != f"+++ {path}":
            yield {"+": "ins", "-": "del"}.get(line[0], "span"), line.split("\t")


def _marks(marks: list[Definition], data: PageData) -> list[tuple[Definition, Link | None, int | None]]:
    """Each with its link and the bytes that it retains; lost ones first, then the largest."""
    rows = []
    for mark in marks:
        link = data.names.find(mark.name, mark.symbol, mark.object, (mark.file, mark.line))
        item = data.names.item_of(link, mark.name) if mark.fate == Fate.KEPT else NONE
        rows.append((mark, link, None if item == NONE else data.tree.retained[item]))
    return sorted(rows, key=lambda row: (row[0].fate == Fate.KEPT, -(row[2] or 0)))


def _packed(value: object) -> str:
    text = json.dumps(value, separators=(",", ":"), check_circular=False).encode()
    return base64.b64encode(gzip.compress(text, compresslevel=1, mtime=0)).decode()
