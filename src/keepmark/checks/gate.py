"""Applying every rule to the images of a build."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from keepmark.checks import incomplete, lost_marks, over_budget, recorded
from keepmark.checks.table import CODES, FAILURE_RULES, IMAGE_RULES, RULES, STARTUP_RULES, Rule
from keepmark.errors import KeepmarkError
from keepmark.explain.basis import is_stripped
from keepmark.explain.definitions import describe_marks
from keepmark.model.answers import Definition
from keepmark.model.evidence import EvidenceKind, weakest
from keepmark.model.findings import Finding, Severity
from keepmark.model.units import Unit
from keepmark.policy.allow import Allowed
from keepmark.policy.baseline import compare_with_baseline
from keepmark.policy.model import Policy
from keepmark.policy.reader import refuse_unknown_codes, refuse_unknown_regions
from keepmark.query.catalogue import shown_path
from keepmark.query.image import Image, SectionCounts
from keepmark.query.inferred import unwatched_count

NEEDS_RECORD = (
    "no record of its link, so lost marks cannot be seen; link it with `keepmark run -- COMMAND`, "
    "or check what the image alone shows with `--image-only`"
)


@dataclass(frozen=True)
class Check:
    images: Sequence[Image]
    findings: list[Finding]
    for_baseline: Sequence[Finding] = ()  # as they were before any baseline or strictness
    hidden: int = 0  # notes that ask for nothing
    known: int = 0  # findings that the baseline excuses
    gone: int = 0  # entries of the baseline that matched nothing
    idle_tables: Sequence[str] = ()  # the policy's patterns that fit none of the images
    skipped: Sequence[str] = ()  # the codes that `--image-only` did not look for

    @cached_property
    def marks(self) -> list[Definition]:
        """With their chains, which a long list of marks makes costly."""
        return [mark for image in self.images for mark in describe_marks(image)]

    @property
    def sections(self) -> SectionCounts:
        counts = (image.section_counts for image in self.images)
        return SectionCounts(*map(sum, zip((0, 0, 0), *counts, strict=True)))

    @property
    def unexplained(self) -> int:
        return self.sections.unexplained

    @property
    def evidence(self) -> EvidenceKind:
        return weakest(image.record.evidence for image in self.images)

    @property
    def unwatched_objects(self) -> int:
        """The user's own, with no sure record of their compile."""
        return sum(unwatched_count(image.catalogue) for image in self.images)

    @property
    def has_errors(self) -> bool:
        return any(finding.severity == Severity.ERROR for finding in self.findings)


def check(
    images: Sequence[Image],
    policy: Policy,
    others: Iterable[Finding] = (),
    *,
    strict: bool = False,
    baseline: str | None = None,
    shows_all: bool = False,
    image_only: bool = False,
) -> Check:
    """`others` are findings about the build that belong to no image."""
    if not image_only and (lone := [each for each in images if each.record.evidence is EvidenceKind.IMAGE]):
        raise KeepmarkError(f"{lone[0].record.image_path}: {NEEDS_RECORD}")
    rules = IMAGE_RULES if image_only else RULES
    if image_only and all(image.placement for image in images):
        rules += STARTUP_RULES
    refuse_unknown_codes(policy, CODES)
    if all(image.record.is_laid_out for image in images):
        refuse_unknown_regions(policy, "budget", images)
    allowed = Allowed()
    found = dict.fromkeys(allowed.without(others, policy, None), policy)
    for image in images:
        own = policy.for_image(image.record.image_path)
        # What asks for a name would take a stripped image's silence for an answer.
        usable = (incomplete, over_budget) if is_stripped(image.record) else rules
        if image.record.failure:
            usable = RULES if image.record.is_laid_out else FAILURE_RULES
        findings = (_located(each, image) for rule in usable for each in _find(rule, image, own))
        found |= dict.fromkeys(allowed.without(findings, own, image), own)
    found |= dict.fromkeys(() if image_only else allowed.unused(), policy)

    actionable = in_order(each for each in found if each.is_actionable)
    harmless = [each for each in found if not each.is_actionable]
    new, known, gone = compare_with_baseline(baseline, actionable) if baseline else (actionable, 0, 0)
    new = [each._replace(severity=Severity.ERROR) if strict or found[each].strict else each for each in new]
    shown = in_order([*new, *harmless]) if shows_all else new
    applied = {code.name for rule in rules for code in rule.CODES}
    skipped = sorted({code.name for rule in RULES for code in rule.CODES} - applied)
    paths = [image.record.image_path for image in images]
    idle = [each for each in policy.image if not any(policy.is_about(each, path) for path in paths)]
    return Check(images, shown, actionable, 0 if shows_all else len(harmless), known, gone, idle, skipped)


def check_units(units: Iterable[Unit]) -> list[Finding]:
    """What is known of compiles whose objects were not linked."""
    rules = (incomplete.unread, recorded.in_source, lost_marks.in_unlinked)
    return [each for unit in units for rule in rules for each in rule(unit)]


def _find(rule: Rule, image: Image, policy: Policy) -> Iterable[Finding]:
    findings = rule.find(image, policy)
    if rule in STARTUP_RULES and image.record.evidence is EvidenceKind.IMAGE:
        return (each._replace(severity=Severity.NOTE) for each in findings)
    return findings


def _located(finding: Finding, image: Image) -> Finding:
    """A script or an object is named from the folder where the link ran."""
    if not finding.file or os.path.exists(finding.file):
        return finding
    return finding._replace(file=shown_path(finding.file, image.record.directory))


def in_order(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(
        set(findings), key=lambda each: (each.file or "", each.line or 0, each.name, each.code, each.message)
    )
