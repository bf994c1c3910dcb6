"""`require` in keepmark.toml."""

from collections.abc import Iterator

from keepmark.explain.definitions import describe_all
from keepmark.model.evidence import EvidenceKind
from keepmark.model.findings import Code, Finding, Severity
from keepmark.objects.traits import NO_ROW, Trait
from keepmark.policy.model import Policy
from keepmark.query import lookup
from keepmark.query.image import Image

CODE = Code(
    "required-missing",
    Severity.ERROR,
    "keepmark.toml requires a definition that is not in the image.",
    "The finding says at which stage it was lost, or that no input defines it.",
)
CODES = (CODE,)


def find(image: Image, policy: Policy) -> Iterator[Finding]:
    for pattern in policy.require:
        subjects = lookup.matching(image.catalogue, pattern)
        if any(image.loss(each) is None for each in subjects) or _is_assigned(image, pattern):
            continue
        place = policy.place("require", pattern)
        if subjects:
            lost = describe_all(image, subjects)[0]
            reason, fix = f"`{lost.name}` is lost ({lost.cause}): {lost.reason}", lost.fix or ""
            place = (lost.file, lost.line) if lost.line and lost.file else place
        else:
            near = lookup.near_matches(image.catalogue, pattern)
            is_lone = image.record.evidence is EvidenceKind.IMAGE
            reason = "no symbol has that name" if is_lone else "no input defines it"
            fix = f"Did you mean `{near[0]}`?" if near else "Link what defines it, or correct the name."
        yield CODE.finding(pattern, place, f"`{pattern}` is required in {image.title}, and {reason}", fix)


def _is_assigned(image: Image, symbol: str) -> bool:
    row = image.catalogue.winner_named(symbol)
    return row != NO_ROW and image.catalogue.has(image.record.section_of(row), Trait.SYNTHETIC)
