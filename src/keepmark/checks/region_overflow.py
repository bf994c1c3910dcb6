"""The link failed because its sections do not fit a memory region.

The finding says by how much, what retains the most in that region, and which references to remove to make it
fit. `keepmark diff IMAGE` shows what grew since the last good link. gold stops before it places anything, so
there only the region is known.

Bad:

    const char font[8192] = {1};

Good:

    const char font[512] = {1};
"""

from collections.abc import Iterator

from keepmark.checks.rule import rule
from keepmark.explain.overflow import explain_overflow
from keepmark.explain.wording import in_bytes
from keepmark.model.findings import Code, Finding, Severity
from keepmark.policy.model import Policy
from keepmark.query.items import LinkedImage

CODE = Code("region-overflow", Severity.ERROR, __doc__)


@rule(CODE, explains_failure=True)
def find(image: LinkedImage, policy: Policy) -> Iterator[Finding]:
    for name, excess in image.failure.overflows.items() if image.failure else ():
        region = next((each for each in image.regions if each.name == name), None)
        if not excess and region and region.length is not None:  # GNU ld does not always say by how much.
            excess = max(region.used - region.length, 0)
        message, cuts = f"region {name} overflowed" + (f" by {in_bytes(excess)}" if excess else ""), ""
        if excess and region:
            contents, cuts = explain_overflow(image, region, excess)
            message += f": {contents}"
        lines = (image.script_line(each.place) for each in image.script.regions if each.name == name)
        place = next(lines, None) if image.own_script else None
        fix = cuts or "Make the program smaller, or the region larger."
        yield CODE.finding(name, place or (image.path, None), message, fix, excess=excess)
