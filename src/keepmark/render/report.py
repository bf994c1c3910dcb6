"""The HTML report: one file that needs no network."""

import base64
import gzip
import json
import os
from typing import Any

import jinja2

from keepmark.checks.gate import Check
from keepmark.checks.table import CODES
from keepmark.explain.basis import basis
from keepmark.graph.kinds import EDGE_PHRASES, ROOT_PHRASES
from keepmark.link.facts import base_name
from keepmark.model.answers import Definition
from keepmark.model.fates import Fate
from keepmark.model.findings import Severity
from keepmark.model.sizes import Sizes
from keepmark.query.listing import NONE, Index, Tree
from keepmark.record.reader import Record
from keepmark.render.terminal import counted, printable
from keepmark.version import __version__


def report_html(record: Record, check: Check, largest: Sizes, tree: Tree, index: Index) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("keepmark.render"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"counted": counted, "number": "{:,}".format}
    entries = _entries(record, check.marks, tree, index)
    marks = [
        (mark, entry, tree.retained[index.item[entry]] if entry != NONE and mark.fate == Fate.KEPT else None)
        for mark, entry in zip(check.marks, entries, strict=True)
    ]
    return environment.get_template("report.html").render(
        image=os.path.basename(record.image_path),
        linker=record.linker.title,
        basis=basis(record),
        version=__version__,
        check=check,
        findings=sorted(check.findings, key=lambda finding: finding.severity != Severity.ERROR),
        marks=sorted(marks, key=lambda each: (each[0].fate == Fate.KEPT, -(each[2] or 0))),
        sizes=largest,
        data=_packed(_page_data(record, tree, index)),
        symbols=_packed(_safe(index.symbol)),
    )


def _entries(record: Record, marks: list[Definition], tree: Tree, index: Index) -> list[int]:
    """Each mark's row in the index."""
    labels = [file.label for file in record.files]
    found = {
        (symbol or name or tree.name[item], labels[file]): entry
        for entry, (name, symbol, file, item, _) in enumerate(zip(*index, strict=True))
    }
    return [found.get((mark.symbol or mark.name, mark.object), NONE) for mark in marks]


def _page_data(record: Record, tree: Tree, index: Index) -> dict[str, Any]:
    return {
        "tree": tree._replace(name=_safe(tree.name))._asdict(),
        "index": index._replace(name=_safe(index.name), symbol=[])._asdict(),
        "files": _safe([base_name(file.label) for file in record.files]),
        "regions": _safe([region.name for region in record.footprint.regions]),
        "total": record.footprint.total,
        "edges": {edge.value: phrase for edge, phrase in EDGE_PHRASES.items()},
        "roots": {root.value: phrase for root, phrase in ROOT_PHRASES.items()},
        "causes": {name: code.summary for name, code in CODES.items()},
    }


def _safe(texts: list[str]) -> list[str]:
    return list(map(printable, texts))


def _packed(value: object) -> str:
    text = json.dumps(value, separators=(",", ":")).encode()
    return base64.b64encode(gzip.compress(text, compresslevel=6, mtime=0)).decode()
