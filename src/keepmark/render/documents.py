"""Answers as JSON. Every key in this package is spelt out, since scripts rely on them."""

import json
from typing import Any

from keepmark.model.answers import Definition, Site, Step
from keepmark.model.evidence import EvidenceKind
from keepmark.model.findings import Finding

VERSION = 1
Json = dict[str, Any]


def document(fields: Json, evidence: EvidenceKind) -> str:
    return json.dumps({"version": VERSION, "evidence": evidence, **fields}, indent=2)


def step_json(step: Step) -> Json:
    return {
        "name": step.name,
        "aliases": step.aliases,
        "edge": step.edge,
        "object": step.object,
        "file": step.file,
        "line": step.line,
        "sites": list(map(site_json, step.sites)),
    }


def site_json(site: Site) -> Json:
    frames = [{"function": function, "file": file, "line": line} for function, file, line in site.frames]
    return {"file": site.file, "line": site.line, "frames": frames}


def definition_json(definition: Definition) -> Json:
    return {
        "name": definition.name,
        "symbol": definition.symbol,
        "aliases": definition.aliases,
        "file": definition.file,
        "line": definition.line,
        "marks": definition.marks,
        "fate": definition.fate,
        "cause": definition.cause,
        "chain": list(map(step_json, definition.chain)),
        "fix": definition.fix,
        "reason": definition.reason,
        "object": definition.object,
        "section": definition.section,
        "size": definition.size,
        "address": definition.address,
        "region": definition.region,
        "load_address": definition.load_address,
        "load_region": definition.load_region,
        "exported": definition.exported,
        "target": list(definition.target),
    }


def finding_json(finding: Finding) -> Json:
    return {
        "code": finding.code,
        "severity": finding.severity,
        "name": finding.name,
        "file": finding.file,
        "line": finding.line,
        "message": finding.message,
        "fix": finding.fix,
        "chain": [{"name": name, "file": file, "line": line} for name, file, line in finding.chain],
    }
