"""Answers as JSON."""

import json
from typing import Any

from keepmark.explain.answers import Check, Definition

VERSION = 1


def document(fields: dict[str, Any]) -> str:
    return json.dumps({"version": VERSION, **fields}, indent=2)


def definition_json(definition: Definition) -> dict[str, Any]:
    return definition._asdict() | {"chain": [step._asdict() for step in definition.chain]}


def check_json(check: Check) -> dict[str, Any]:
    return {
        "marks": list(map(definition_json, check.marks)),
        "findings": [finding._asdict() for finding in check.findings],
        "sections": {"kept": check.kept_sections, "lost": check.lost_sections},
        "unexplained": check.unexplained,
        "unwatched_objects": check.unwatched_objects,
    }
