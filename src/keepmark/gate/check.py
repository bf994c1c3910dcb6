"""Applying every rule to the images of a build."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from keepmark.checks import incomplete, lost_marks, recorded
from keepmark.checks.rule import Needs, Rule
from keepmark.errors import KeepmarkError
from keepmark.explain.basis import is_stripped
from keepmark.explain.definitions import describe_marks
from keepmark.gate.coverage import Coverage, unchecked
from keepmark.gate.freshness import Freshness
from keepmark.gate.objects import account_for_objects
from keepmark.gate.policies import Policies
from keepmark.gate.rules import CODES, RULES
from keepmark.model.answers import Definition
from keepmark.model.evidence import UNKNOWN_FILE, EvidenceKind, weakest
from keepmark.model.findings import Finding, Severity
from keepmark.model.units import Unit
from keepmark.policy.allow import Allowed
from keepmark.policy.baseline import compare_with_baseline
from keepmark.policy.model import Policy
from keepmark.policy.reader import refuse_unknown_codes, refuse_unknown_regions
from keepmark.policy.vendor import set_vendor
from keepmark.query.image import SectionCounts
from keepmark.query.inferred import unwatched_count
from keepmark.query.items import LinkedImage

NEEDS_RECORD = (
    "no record of its link, so lost marks cannot be seen; link it with `keepmark run -- COMMAND`, "
    "or check what the image alone shows with `--image-only`"
)


@dataclass(frozen=True)
class Check:
    checked: Sequence[LinkedImage]
    findings: list[Finding]
    policies: Sequence[str] = ()  # the paths of those that were applied
    hidden: int = 0  # notes that ask for nothing
    known: int = 0  # findings that the baseline excuses
    gone: int = 0  # entries of the baseline that matched nothing
    other_tables: Sequence[str] = ()  # the policy's tables for images that were not asked about
    skipped: Sequence[str] = ()  # the codes that `--image-only` or `--as-linker` did not look for
    left_behind: Mapping[str, str] = field(default_factory=dict)  # as `Build` has it
    probes: Sequence[str] = ()  # likewise
    failed_links: Sequence[str] = ()  # those that failed in a build that succeeded
    is_failure_unexplained: bool = False  # The build failed, and not for any of these findings.

    @property
    def images(self) -> list[str]:
        return list(dict.fromkeys(each.name for each in self.checked))

    @cached_property
    def marks(self) -> list[Definition]:
        """With their chains, which a long list of marks makes costly."""
        return [mark for image in self.checked for mark in describe_marks(image)]

    @property
    def sections(self) -> SectionCounts:
        counts = (image.section_counts for image in self.checked)
        return SectionCounts(*map(sum, zip((0, 0, 0), *counts, strict=True)))

    @property
    def unexplained(self) -> int:
        return self.sections.unexplained

    @property
    def evidence(self) -> EvidenceKind:
        return weakest(image.record.evidence for image in self.checked)

    @property
    def unwatched_objects(self) -> int:
        """The user's own, with no sure record of their compile."""
        return sum(unwatched_count(image.symtab) for image in self.checked)

    @property
    def has_errors(self) -> bool:
        return any(finding.severity == Severity.ERROR for finding in self.findings)


class Gate:
    """Finds everything once. `verdict` then applies a baseline and strictness."""

    def __init__(
        self,
        images: Sequence[LinkedImage],
        policies: Policies,
        others: Iterable[Finding] = (),
        *,
        image_only: bool = False,
        without: Iterable[str] = (),
    ) -> None:
        """`others` belong to no image. `without` has keys of the policy that cannot be checked here."""
        if not image_only and (lone := [each for each in images if each.is_lone]):
            raise KeepmarkError(f"{lone[0].path}: {NEEDS_RECORD}")
        self._images, self._policies, self._without = images, policies, frozenset(without)
        self._has = Needs.SYMBOLS if image_only else Needs.RECORD
        self._allowed, self._skipped = Allowed(), set[str]()
        self._freshness = {each: Freshness(each.record) for each in images}
        self._is_strict: dict[Finding, bool] = {}
        for image in images if len(images) > 1 else ():
            image.title = image.name
        for policy in (found := policies.around(images)):
            refuse_unknown_codes(policy, CODES)
            if all(each.record.is_laid_out for each in images):
                refuse_unknown_regions(policy, [each for each in images if policy in policies.of(each)])
        coverage = Coverage()
        policies.enter(images, coverage)
        for image in images:
            own = [each.for_image(image.names) for each in policies.of(image)]
            set_vendor(image, own)
            findings = (_located(each, image) for each in self._findings(image, own))
            self._add(findings, own, image)
            policies.strike_off(image, coverage)
        self._add([*others, *coverage.remainder], found, None)
        self._add(() if image_only else self._allowed.unused(), found, None, is_allowable=False)

    def _findings(self, image: LinkedImage, policies: list[Policy]) -> Iterator[Finding]:
        coverage = Coverage()
        # What asks for a name would take a stripped image's silence for an answer.
        has = Needs.SECTIONS if is_stripped(image.record) else self._has
        if has is Needs.RECORD:
            account_for_objects(image, coverage)
            if reason := self._freshness[image].why_stale(self._freshness.values(), image.is_just_linked):
                coverage.expect(image, incomplete.stale(image.name, reason))
        for index, policy in enumerate(policies):
            self._skipped.update(key for key in self._without if getattr(policy, key))
            policy = policy._replace(**{key: Policy._field_defaults[key] for key in self._without})
            for key in policy.demands if image.record.is_laid_out else ():
                message = f"{image.name} is stripped of its symbols, so `{key}` cannot be checked"
                coverage.expect(
                    key, unchecked(image.name, message, "Check the file as it was before `strip`.")
                )
            for rule in (each for each in RULES if _can_run(each, image, has) and (each.keys or not index)):
                yield from rule.find(image, policy)
                for key in rule.keys:
                    coverage.checked(key)
            yield from coverage.remainder

    def _add(
        self,
        findings: Iterable[Finding],
        policies: Sequence[Policy],
        image: LinkedImage | None,
        is_allowable: bool = True,
    ) -> None:
        left = list(findings)
        for policy in policies if is_allowable else ():
            left = self._allowed.without(left, policy, image)
        self._is_strict |= dict.fromkeys(left, any(each.strict for each in policies))

    @property
    def actionable(self) -> list[Finding]:
        return in_order(each for each in self._is_strict if each.is_actionable)

    def verdict(self, *, strict: bool = False, baseline: str | None = None, shows_all: bool = False) -> Check:
        harmless = [each for each in self._is_strict if not each.is_actionable]
        whole = (each.name for each in self._images if not each.failure)
        new, known, gone = (
            compare_with_baseline(baseline, self.actionable, whole) if baseline else (self.actionable, 0, 0)
        )
        new = [each.error_if(True) if strict or self._is_strict.get(each) else each for each in new]
        applied = {code.name for rule in RULES if rule.needs <= self._has for code in rule.codes}
        skipped = {code.name for rule in RULES for code in rule.codes} - applied
        skipped.update(rule.codes[0].name for rule in RULES if self._skipped.intersection(rule.keys))
        return Check(
            self._images,
            in_order([*new, *harmless]) if shows_all else new,
            [each.path for each in self._policies.around(self._images) if each.path],
            0 if shows_all else len(harmless),
            known,
            gone,
            self._policies.other_tables,
            sorted(skipped),
        )


def check_units(units: Iterable[Unit]) -> list[Finding]:
    """What is known of compiles whose objects were not linked."""
    rules = (incomplete.unread, recorded.in_source, lost_marks.in_unlinked)
    return [each for unit in units for rule in rules for each in rule(unit)]


def _can_run(rule: Rule, image: LinkedImage, has: Needs) -> bool:
    if image.failure:
        return image.failure.is_laid_out or rule.explains_failure
    return rule.needs <= has


def _located(finding: Finding, image: LinkedImage) -> Finding:
    """A script or an object is named from the folder where the link ran."""
    if finding.file == UNKNOWN_FILE:
        return finding._replace(file=image.name, image=image.name)
    is_found = not finding.file or os.path.exists(finding.file)
    return finding._replace(
        file=finding.file if is_found else image.shown(finding.file or ""), image=image.name
    )


def in_order(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(
        set(findings),
        key=lambda each: (
            each.file or "",
            each.line or 0,
            each.name,
            each.code,
            each.message,
            each.image or "",
        ),
    )
