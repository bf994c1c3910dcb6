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
from keepmark.explain.fixes import way_to_emit
from keepmark.explain.unwanted import InlinedUse, inlined_uses
from keepmark.model.fates import Cause
from keepmark.model.findings import Code, Finding, Severity
from keepmark.model.fixes import Fix
from keepmark.policy.model import Policy
from keepmark.policy.patterns import Patterns
from keepmark.query.fates import remoteness
from keepmark.query.items import LinkedImage
from keepmark.query.sources import specifiers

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
            cause = lost.loss
            # The optimiser does not report what the compiler inlined before it.
            if cause is Cause.LTO_DROPPED and (use := _inlined(image, pattern)):
                cause, why = Cause.INLINED, f"it was inlined into `{use.callers[0].name}`"
            reason = f"`{lost.name}` is lost ({cause}): {why}"
            place = lost.place if lost.place[1] else place
        elif use := _inlined(image, pattern):
            reason = f"`{use.name}` was inlined into `{use.callers[0].name}`, which left no symbol"
            fix = way_to_emit(image.symtab, use.symbol)
        else:
            reason = "no symbol has that name" if image.is_lone else "no input defines it"
            fix = image.did_you_mean(pattern, "Link what defines it, or correct the name.")
            if source := _source_with_static(image, pattern):
                reason = f"the compiler left no symbol for the static of that name in {source}"
                fix = way_to_emit(image.symtab, pattern)
        yield CODE.finding(pattern, place, f"`{pattern}` is required in {image.title}, and {reason}", fix)


def _inlined(image: LinkedImage, pattern: str) -> InlinedUse | None:
    patterns = Patterns([pattern])
    uses = inlined_uses(image, patterns.words)
    return next((each for each in uses if patterns.fitting(each.name, each.symbol)), None)


def _source_with_static(image: LinkedImage, name: str) -> str | None:
    sources = filter(None, (each.source for each in image.objects if each.is_loaded))
    return next(
        (each for each in sources if any("static" in w for w in specifiers(each, name).values())), None
    )
