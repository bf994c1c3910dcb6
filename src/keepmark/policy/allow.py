"""`allow` in keepmark.toml: the findings that a team has accepted."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from keepmark.model.fates import Cause
from keepmark.model.findings import Code, Finding, Severity
from keepmark.policy.model import Allowance, Policy
from keepmark.policy.patterns import Patterns
from keepmark.query.items import LinkedImage
from keepmark.query.lookup import fits

CODE = Code(
    "unused-allow",
    Severity.NOTE,
    """
    An entry of `allow` in keepmark.toml matches nothing.

    It may be misspelt, or what it excused may be gone. Correct it, or remove it.
    """,
)
LOSSES = frozenset(Cause)


class Allowed:
    """Remembers which entries were of use, over all the images of a build."""

    def __init__(self) -> None:
        self._policies: dict[Allowance, Policy] = {}
        self._used: set[Allowance] = set()

    def without(
        self, findings: Iterable[Finding], policy: Policy, image: LinkedImage | None
    ) -> list[Finding]:
        """The findings that no entry covers."""
        by_name: defaultdict[str, list[Allowance]] = defaultdict(list)
        for entry in policy.allow:
            self._policies.setdefault(entry, policy)
            by_name[entry.name or "*"].append(entry)
        patterns, symbols = Patterns(by_name), defaultdict(list)
        for marked in filter(None, (each.marked for each in image.marks) if image and by_name else ()):
            symbols[marked.name].append(marked.symbol)
            # A bare name may be lost in one configuration and kept in the next.
            self._used.update(map(Allowance, patterns.fitting(marked.name, marked.symbol)))
        left = []
        for finding in findings:
            names = patterns.fitting(finding.name, *symbols.get(finding.name, ()))
            covering = [each for name in names for each in by_name[name] if _covers(each, finding, policy)]
            self._used.update(covering)
            left += [] if covering else [finding]
        return left

    def unused(self) -> Iterator[Finding]:
        for entry, policy in self._policies.items():
            if entry not in self._used:
                name = entry.name or entry.file or entry.section or entry.code or ""
                what = "marked definition" if entry == Allowance(entry.name) else "finding"
                message = f"`{name}` in `allow` matches no {what}"
                yield CODE.finding(name, policy.place("allow", name), message, "Correct it, or remove it.")


def _covers(entry: Allowance, finding: Finding, policy: Policy) -> bool:
    return (
        (fits(entry.code, finding.code) if entry.code else finding.code in LOSSES)
        and (not entry.file or fits(entry.file, finding.file and policy.relative(finding.file)))
        and (not entry.section or fits(entry.section, finding.section))
    )
