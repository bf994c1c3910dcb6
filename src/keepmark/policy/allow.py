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
            entries = [each for name in names for each in by_name[name] if _covers(each, finding)]
            left += self._rest(finding, entries, policy)
        return left

    def _rest(self, finding: Finding, entries: list[Allowance], policy: Policy) -> list[Finding]:
        """A forbidden symbol is in the file of each of its callers, whichever of them is printed."""
        files: set[str | None] = {each.file for each in finding.users if each.file}
        files = files or {finding.file}
        excused = set()
        for file in files if entries else ():
            covering = [e for e in entries if not e.file or fits(e.file, file and policy.relative(file))]
            self._used.update(covering)
            excused.update([file] if covering else [])
        if not excused or excused == files:
            return [] if excused else [finding]
        users = tuple(each for each in finding.users if each.file not in excused)
        first = next(each for each in users if each.file)
        names = ", ".join(dict.fromkeys(f"`{each.name}`" for each in users if each.file))
        fix = f"Remove its use in {names}, which `allow` does not cover."
        if finding.how:  # The shortest chain may be that of an excused caller.
            message = finding.message.replace(finding.how, f", by way of {names}")
            finding = finding._replace(message=message, chain=(), group=None, how="")
        return [finding._replace(file=first.file, line=first.line, fix=fix, users=users)]

    def unused(self) -> Iterator[Finding]:
        for entry, policy in self._policies.items():
            if entry not in self._used:
                name = entry.name or entry.file or entry.section or entry.code or ""
                what = "marked definition" if entry == Allowance(entry.name) else "finding"
                message = f"`{name}` in `allow` matches no {what}"
                yield CODE.finding(name, policy.place("allow", name), message, "Correct it, or remove it.")


def _covers(entry: Allowance, finding: Finding) -> bool:
    """In all but the file."""
    has_code = fits(entry.code, finding.code) if entry.code else finding.code in LOSSES
    return has_code and (not entry.section or fits(entry.section, finding.section))
