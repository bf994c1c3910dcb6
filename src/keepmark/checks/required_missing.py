"""`require` in keepmark.toml lists a definition that is not in the image.

Use it for what only an outside tool reads, such as a version or a signature block. The finding says at which
stage the definition was lost, or that no input defines it.

Bad:

    const char version[] = "1.4";

Good:

    __attribute__((used, retain)) const char version[] = "1.4";
"""

from collections.abc import Iterator

from keepmark.checks.rule import Needs, rule
from keepmark.explain.findings import diagnosis_of
from keepmark.model.findings import Code, Finding, Severity
from keepmark.model.fixes import Fix
from keepmark.policy.model import Policy
from keepmark.query.fates import remoteness
from keepmark.query.items import LinkedImage

CODE = Code("required-missing", Severity.ERROR, __doc__)


@rule(CODE, needs=Needs.SYMBOLS, keys=("require",))
def find(image: LinkedImage, policy: Policy) -> Iterator[Finding]:
    for pattern in policy.require:
        symbols = image.matching(pattern)
        if any(not each.loss for each in symbols) or any(each.is_linkers for each in image.named(pattern)):
            continue
        place = policy.place("require", pattern)
        fix: Fix | str
        if lost := min(symbols, key=lambda each: remoteness(each.loss), default=None):
            why, fix = diagnosis_of(lost)
            reason = f"`{lost.name}` is lost ({lost.loss}): {why}"
            place = lost.place if lost.place[1] else place
        else:
            reason = "no symbol has that name" if image.is_lone else "no input defines it"
            fix = image.did_you_mean(pattern, "Link what defines it, or correct the name.")
        yield CODE.finding(pattern, place, f"`{pattern}` is required in {image.title}, and {reason}", fix)
