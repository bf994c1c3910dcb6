"""Holding images against keepmark.toml."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from keepmark.errors import KeepmarkError
from keepmark.explain import lookup
from keepmark.explain.answers import Check, Definition
from keepmark.explain.check import in_order
from keepmark.explain.codes import (
    DESCRIPTIONS,
    ERROR,
    FORBIDDEN_PRESENT,
    NOTE,
    OVER_BUDGET,
    REQUIRED_MISSING,
    UNUSED_ALLOW,
    Cause,
)
from keepmark.explain.cuts import STEPS_IN_A_SMALL_LINK, Cut, Holds
from keepmark.explain.fates import Fates
from keepmark.explain.kept import KeptNodes
from keepmark.explain.policy_file import TOTAL, Policy, unknown_key
from keepmark.explain.subjects import Catalogue, Subject
from keepmark.explain.wording import cut_sentence, in_bytes
from keepmark.model.findings import Finding
from keepmark.objects.traits import NO_ROW, Trait
from keepmark.record.reader import Record

LOSSES = frozenset(Cause)


def under_policy(check: Check, records: Sequence[Record], policy: Policy | None) -> Check:
    """`check` is that of `records`, and of any compiles besides."""
    if policy is None:
        return check
    findings = list(_not_allowed(check, policy))
    for record in records:
        gate = _Gate(record, policy, is_one_of_several=len(records) > 1)
        findings += [*gate.missing(), *gate.present(), *gate.over_budget()]
    known = dict.fromkeys(
        [TOTAL, *(region.name for record in records for region in record.footprint.regions)]
    )
    for key in policy.budget if records else ():
        if key.lower() not in map(str.lower, known):
            cause = unknown_key(key, known, "budget.")
            raise KeepmarkError(
                f"{policy.path}: {cause}: a budget is `total`, or a MEMORY region of the script"
            )
    return check._replace(findings=in_order(findings))


def _fits(pattern: str, *spellings: str | None) -> bool:
    return any(each == pattern or fnmatchcase(each, pattern) for each in spellings if each)


def _not_allowed(check: Check, policy: Policy) -> Iterator[Finding]:
    allowed: set[str] = set()
    for pattern in policy.allow:
        names = {mark.name for mark in check.marks if _fits(pattern, mark.name, mark.symbol)}
        names |= {finding.name for finding in check.findings if _fits(pattern, finding.name)}
        allowed |= names
        if not names:
            message = f"`{pattern}` in `allow` matches no marked definition"
            place = policy.path, policy.line_of("allow", pattern)
            yield Finding(UNUSED_ALLOW, NOTE, pattern, *place, message, DESCRIPTIONS[UNUSED_ALLOW].remedy)
    yield from (each for each in check.findings if not (each.code in LOSSES and each.name in allowed))


class _Gate:
    def __init__(self, record: Record, policy: Policy, is_one_of_several: bool) -> None:
        self._record, self._policy = record, policy
        self._catalogue = Catalogue(record)
        self._fates = Fates(self._catalogue)
        self._image = record.image_path if is_one_of_several else "the image"

    def missing(self) -> Iterator[Finding]:
        for pattern in self._policy.require:
            subjects = self._matching(pattern)
            if any(self._fates.loss(each) is None for each in subjects) or self._is_assigned(pattern):
                continue
            place = self._policy.path, self._policy.line_of("require", pattern)
            if subjects:
                lost = self._fates.describe_all(subjects)[0]
                reason, fix = f"`{lost.name}` is lost ({lost.cause}): {lost.reason}", lost.fix or ""
                place = (lost.file, lost.line) if lost.line and lost.file else place
            else:
                near = lookup.near_matches(self._catalogue, pattern)
                reason = "no input defines it"
                fix = f"Did you mean `{near[0]}`?" if near else "Link what defines it, or correct the name."
            message = f"`{pattern}` is required in {self._image}, and {reason}"
            yield Finding(REQUIRED_MISSING, ERROR, pattern, *place, message, fix)

    def present(self) -> Iterator[Finding]:
        found: dict[int, tuple[str, Definition]] = {}
        for pattern in self._policy.forbid:
            for subject in self._matching(pattern):
                if self._fates.loss(subject) is None:
                    node = self._record.definitions.node[subject.row]
                    found.setdefault(node, (pattern, self._fates.describe(subject)))
            yield from self._imported(pattern)
        holds = Holds(KeptNodes(self._fates), STEPS_IN_A_SMALL_LINK).of(list(found))
        for (pattern, definition), hold in zip(found.values(), holds, strict=True):
            yield self._forbidden(pattern, definition, hold.cut)

    def over_budget(self) -> Iterator[Finding]:
        footprint = self._record.footprint
        used = {region.name.lower(): region.used for region in footprint.regions} | {TOTAL: footprint.total}
        for key, limit in self._policy.budget.items():
            if (size := used.get(key.lower(), 0)) > limit:
                where = "" if key.lower() == TOTAL else f" of {key}"
                excess = f"{size - limit:,} over the budget of {limit:,}"
                message = f"{self._image} takes {in_bytes(size)}{where}, {excess}"
                place = self._policy.path, self._policy.line_of("budget", key)
                yield Finding(OVER_BUDGET, ERROR, key, *place, message, DESCRIPTIONS[OVER_BUDGET].remedy)

    def _matching(self, pattern: str) -> list[Subject]:
        """Stricter than `why`, to which `free` may also mean `pool::free`."""
        return [
            subject
            for subject in lookup.find(self._catalogue, pattern)
            if _fits(
                pattern,
                self._catalogue.name(subject),
                None if subject.row == NO_ROW else self._record.symbol(subject.row),
            )
        ]

    def _is_assigned(self, symbol: str) -> bool:
        row = self._catalogue.winner_named(symbol)
        return row != NO_ROW and self._catalogue.has(self._record.section_of(row), Trait.SYNTHETIC)

    def _forbidden(self, pattern: str, definition: Definition, cut: Cut | None) -> Finding:
        chain = " -> ".join(step.name for step in definition.chain) or definition.reason
        message = f"`{definition.name}` is forbidden, and is in {self._image} ({definition.cause}): {chain}"
        place = self._policy.path, self._policy.line_of("forbid", pattern)
        if cut and (first := cut.references[0]).file:
            place = first.file, first.line
        fix = cut_sentence(cut) if cut else "See what keeps it with `keepmark why --all`."
        return Finding(FORBIDDEN_PRESENT, ERROR, definition.name, *place, message, fix)

    def _imported(self, pattern: str) -> Iterator[Finding]:
        for symbol in self._record.footprint.imports:
            if _fits(pattern, symbol, name := self._catalogue.readable(symbol)):
                message = f"`{name}` is forbidden, and {self._image} imports it from a shared library"
                fix = f"Remove its uses; linking with `-Wl,-y,{symbol}` lists the objects that have one."
                line = self._policy.line_of("forbid", pattern)
                yield Finding(FORBIDDEN_PRESENT, ERROR, name, self._policy.path, line, message, fix)
