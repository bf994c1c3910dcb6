"""`allow` in keepmark.toml: the findings that a team has accepted."""

from collections.abc import Iterable, Iterator

from keepmark.model.fates import Cause
from keepmark.model.findings import Code, Finding, Severity
from keepmark.policy.model import Allowance, Policy
from keepmark.query.image import Image
from keepmark.query.lookup import fits

CODE = Code(
    "unused-allow",
    Severity.NOTE,
    "An entry of `allow` in keepmark.toml matches nothing.",
    "It may be misspelt, or what it excused may be gone.",
    "Correct it, or remove it.",
)
CODES = (CODE,)
LOSSES = frozenset(Cause)


class Allowed:
    """Remembers which entries were of use, over all the images of a build."""

    def __init__(self) -> None:
        self._policies: dict[Allowance, Policy] = {}
        self._used: set[Allowance] = set()

    def without(self, findings: Iterable[Finding], policy: Policy, image: Image | None) -> list[Finding]:
        """The findings that no entry covers."""
        left = list(findings)
        marks = [each.marked for each in image.marks if each.marked] if image and policy.allow else []
        covered: set[Finding] = set()
        for entry in policy.allow:
            self._policies.setdefault(entry, policy)
            names = {each.name for each in marks if entry.name and fits(entry.name, each.name, each.symbol)}
            found = {each for each in left if _covers(entry, each, names, policy)}
            covered |= found
            # A bare name may be lost in one configuration and kept in the next.
            if found or (names and entry == Allowance(entry.name)):
                self._used.add(entry)
        return [each for each in left if each not in covered]

    def unused(self) -> Iterator[Finding]:
        for entry, policy in self._policies.items():
            if entry not in self._used:
                name = entry.name or entry.file or entry.section or entry.code or ""
                what = "marked definition" if entry == Allowance(entry.name) else "finding"
                yield CODE.finding(
                    name, policy.place("allow", name), f"`{name}` in `allow` matches no {what}"
                )


def _covers(entry: Allowance, finding: Finding, names: set[str], policy: Policy) -> bool:
    """`names` are those of the marks that the entry's name matches, by symbol too."""
    return (
        (fits(entry.code, finding.code) if entry.code else finding.code in LOSSES)
        and (not entry.name or finding.name in names or fits(entry.name, finding.name))
        and (not entry.file or fits(entry.file, finding.file and policy.relative(finding.file)))
        and (not entry.section or fits(entry.section, finding.section))
    )
