"""Findings as SARIF 2.1.0, for code scanning services."""

import json
import os
import re
from itertools import pairwise
from pathlib import Path
from typing import Any
from urllib.parse import quote

from keepmark.gate.check import Check
from keepmark.gate.rules import CODES
from keepmark.hosts import as_bytes
from keepmark.mend.plan import Plan, Repair
from keepmark.model.findings import Finding
from keepmark.policy.model import FILE_NAME
from keepmark.query.sources import checkout_top
from keepmark.render.terminal import printable
from keepmark.version import __version__

SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
ROOT_ID = "SRCROOT"


def check_sarif(check: Check, properties: dict[str, Any]) -> str:
    codes = sorted({finding.code for finding in check.findings})
    root = checkout_top() or Path.cwd()  # services want paths from the top of the repository
    image = check.images[0] if check.images else FILE_NAME
    plan = Plan(check, allows_unsafe=False)
    repairs = {each.finding: each for each in plan.repairs}
    run = {
        "tool": {"driver": {"name": "keepmark", "version": __version__, "rules": list(map(_rule, codes))}},
        "originalUriBaseIds": {
            ROOT_ID: {"uri": root.as_uri().rstrip("/") + "/" if root.name else "file:///"}
        },
        "results": [
            _result(each, codes.index(each.code), root, image) | _fixes(plan, repairs.get(each), root)
            for each in check.findings
        ],
        "columnKind": "unicodeCodePoints",
        "properties": {"images": check.images, "policies": list(check.policies), **properties},
    }
    return json.dumps({"$schema": SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2)


def _rule(code: str) -> dict[str, Any]:
    if code not in CODES:
        return {"id": code}
    summary, detail, body = CODES[code].summary, CODES[code].detail, CODES[code].body
    return {
        "id": code,
        "shortDescription": {"text": summary},
        "fullDescription": {"text": detail},
        "help": {"text": detail, "markdown": body},
    }


def _result(finding: Finding, rule_index: int, root: Path, image: str) -> dict[str, Any]:
    """GitHub refuses a whole upload if one result lacks a file or a line."""
    file = re.sub(
        r"(?<=\w)\([^/]*\)$", "", finding.file or finding.image or image
    )  # an archive stands for its member
    location = {
        "physicalLocation": {
            "artifactLocation": _artifact(file, root),
            "region": {"startLine": finding.line or 1},
        },
        "logicalLocations": [{"fullyQualifiedName": printable(finding.name)}],
    }
    steps = [
        {
            "location": {
                "physicalLocation": {
                    "artifactLocation": _artifact(step.file, root),
                    "region": {"startLine": step.line},
                },
                "message": {"text": _plain(f"{source.name} refers to {step.name}")},
            }
        }
        for source, step in pairwise(finding.chain)
        if step.file and step.line
    ]
    where = f"In {finding.image}: " if finding.image else ""
    flows = {"codeFlows": [{"threadFlows": [{"locations": steps}]}]} if steps else {}
    return {
        "ruleId": finding.code,
        "ruleIndex": rule_index,
        "level": finding.severity,
        "message": {"text": _plain(f"{where}{finding.message}. {finding.fix}".strip())},
        "locations": [location],
        **flows,
    }


def _fixes(plan: Plan, repair: Repair | None, root: Path) -> dict[str, Any]:
    """A service offers these as the whole fix, so one that needs an option too is left out."""
    if not (repair and repair.replacements) or repair.options:
        return {}
    by_file: dict[str, list[dict[str, Any]]] = {}
    for path, start, end, text in repair.replacements:
        source = plan.texts[path]
        region = {"startLine": source.line_of(start), "startColumn": source.column_of(start)}
        region |= {"endLine": source.line_of(end), "endColumn": source.column_of(end)}
        by_file.setdefault(path, []).append({"deletedRegion": region, "insertedContent": {"text": text}})
    changes = [
        {"artifactLocation": _artifact(path, root), "replacements": each} for path, each in by_file.items()
    ]
    return {"fixes": [{"description": {"text": _plain(repair.finding.fix)}, "artifactChanges": changes}]}


def _plain(text: str) -> str:
    """Square brackets would start a link."""
    return re.sub(r"\]\(", r"\\](", printable(text))


def _artifact(file: str, root: Path) -> dict[str, str]:
    path = Path(os.path.abspath(file))
    if not path.is_relative_to(root):
        return {"uri": path.as_uri()}
    return {"uri": quote(as_bytes(path.relative_to(root).as_posix())), "uriBaseId": ROOT_ID}
