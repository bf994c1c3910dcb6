"""Applying every rule to the images of a build."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from keepmark.checks import lost_marks, recorded
from keepmark.checks.table import CODES, RULES
from keepmark.explain.definitions import describe_marks
from keepmark.model.answers import Definition
from keepmark.model.findings import Finding, Severity
from keepmark.model.units import Unit
from keepmark.policy.allow import Allowed
from keepmark.policy.model import Policy
from keepmark.policy.reader import refuse_unknown_codes, refuse_unknown_regions
from keepmark.query.image import Image, SectionCounts
from keepmark.query.inferred import unwatched_count


@dataclass(frozen=True)
class Check:
    images: Sequence[Image]
    findings: list[Finding]

    @cached_property
    def marks(self) -> list[Definition]:
        """With their chains, which a long list of marks makes costly."""
        return [mark for image in self.images for mark in describe_marks(image)]

    @property
    def sections(self) -> SectionCounts:
        counts = (image.section_counts for image in self.images)
        return SectionCounts(*map(sum, zip((0, 0, 0), *counts, strict=True)))

    @property
    def unwatched_objects(self) -> int:
        """The user's own, with no sure record of their compile."""
        return sum(unwatched_count(image.catalogue) for image in self.images)

    @property
    def has_errors(self) -> bool:
        return any(finding.severity == Severity.ERROR for finding in self.findings)


def check(images: Sequence[Image], policy: Policy, others: Iterable[Finding] = ()) -> Check:
    """`others` are findings about the build that belong to no image."""
    refuse_unknown_codes(policy, CODES)
    refuse_unknown_regions(policy, "budget", images)
    allowed = Allowed()
    findings = allowed.without(others, policy, None)
    for image in images:
        own = policy.for_image(image.record.image_path)
        findings += allowed.without((each for rule in RULES for each in rule.find(image, own)), own, image)
    return Check(images, in_order([*findings, *allowed.unused()]))


def check_units(units: Iterable[Unit]) -> list[Finding]:
    """What is known of compiles whose objects were not linked."""
    return [each for unit in units for each in (*recorded.in_source(unit), *lost_marks.in_unlinked(unit))]


def in_order(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(
        set(findings), key=lambda each: (each.file or "", each.line or 0, each.name, each.code, each.message)
    )
