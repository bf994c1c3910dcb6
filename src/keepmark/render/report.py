"""The HTML report: one file that needs no network."""

import base64
import gzip
import json
import os
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import jinja2

from keepmark.explain.basis import basis
from keepmark.explain.startup import boot_of
from keepmark.explain.wording import quoted
from keepmark.gate.check import Check
from keepmark.gate.rules import CODES
from keepmark.link.facts import base_name
from keepmark.model.answers import Definition
from keepmark.model.evidence import EvidenceKind
from keepmark.model.fates import Fate
from keepmark.model.findings import Finding, Severity
from keepmark.model.sizes import Diff
from keepmark.model.stack import Stacks
from keepmark.query.image import Image
from keepmark.query.startup import startup_of
from keepmark.render import diff, stack, startup
from keepmark.render.check import grouped, summary_lines
from keepmark.render.report_data import PageData
from keepmark.render.terminal import counted, printable, spans
from keepmark.version import __version__


class Comparison(NamedTuple):
    old: str  # the earlier image's name
    by_symbol: Diff
    by_group: list[Diff]


def report_html(image: Image, check: Check, comparison: Comparison | None, stacks: Stacks | None) -> str:
    """`check` includes the notes that ask for nothing."""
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
        summary=list(summary_lines(shown)),
        codes=CODES,
        marks=_marks(image, check.marks, data),
        savings=data.savings(),
        boot=boot_of(image) if startup_of(image) else None,
        startup=startup,
        stacks=stacks,
        stack=stack,
        comparison=comparison,
        reason=lambda group, sign: diff.reason(group, sign, quoted),
        remarks=lambda found: diff.remarks(found, printable),
        spans=spans,
        is_known=data.names.__contains__,
        data=_packed(data.first()),
        more=_packed(data.more()),
    )


def _errors_first(findings: Iterable[Finding]) -> list[list[Finding]]:
    return grouped(sorted(findings, key=lambda finding: finding.severity != Severity.ERROR))


def _marks(
    image: Image, marks: list[Definition], data: PageData
) -> list[tuple[Definition, int | str, int | None]]:
    """Each with its id on the page and the bytes that it retains; lost ones first, then the largest."""
    tree, index = data.tree, data.index
    labels = {row: file.label for row, file in enumerate(image.record.files)}
    entries = {
        (symbol or name or tree.name[item], labels.get(file)): entry
        for entry, (name, symbol, file, item, _) in enumerate(zip(*index, strict=True))
    }
    rows: list[tuple[Definition, int | str, int | None]] = []
    for mark in marks:
        entry = entries.get((mark.symbol or mark.name, mark.object))
        if entry is not None and mark.fate == Fate.KEPT:
            rows.append((mark, index.item[entry], tree.retained[index.item[entry]]))
        else:
            rows.append((mark, "" if entry is None else len(tree.name) + entry, None))
    return sorted(rows, key=lambda row: (row[0].fate == Fate.KEPT, -(row[2] or 0)))


def _packed(value: object) -> str:
    text = json.dumps(value, separators=(",", ":")).encode()
    return base64.b64encode(gzip.compress(text, compresslevel=6, mtime=0)).decode()
