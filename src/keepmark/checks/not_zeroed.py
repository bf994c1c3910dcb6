"""A variable that C starts at zero is not cleared when it is needed.

keepmark runs the image from reset. It is an error if the run reads such a variable before anything has
cleared it. So is one that live code refers to, if the run ends without clearing it and no code that is still
to run knows its section's bounds. C promises zeros only in the sections that the compiler chooses, so a
variable with a `section` of your own is left alone. So is an image that a loader places, unless it clears
some of its variables itself.

Bad:

    .bss : { _sbss = .; *(.bss) _ebss = .; } > RAM

Good:

    .bss : { _sbss = .; *(.bss .bss.*) *(COMMON) _ebss = .; } > RAM
"""

from collections.abc import Iterator

from keepmark.checks.rule import Needs, rule
from keepmark.explain.unset import finding_for
from keepmark.model.findings import Code, Finding, Severity
from keepmark.policy.model import Policy
from keepmark.query.items import LinkedImage
from keepmark.query.unset import Verdict, unset_in

CODE = Code("not-zeroed", Severity.ERROR, __doc__)


@rule(CODE, needs=Needs.SECTIONS)
def find(image: LinkedImage, policy: Policy) -> Iterator[Finding]:
    if not (unset := unset_in(image)) or unset.leaves_zeros_to_loader:
        return
    for miss in unset.misses:
        if miss.section.has_contents or miss.verdict is Verdict.OPEN:
            continue
        if unset.is_promised_zero(miss.symbol, miss.section):
            finding = finding_for(image, unset.startup, miss, CODE)
            # A buffer or a heap is often moved to another memory by name, and needs no zeros.
            yield finding if miss.use or not unset.is_set_apart(miss.symbol) else finding.error_if(False)
        elif miss.use and image.is_lone:  # Only its input section could tell whether that is on purpose.
            yield finding_for(image, unset.startup, miss, CODE).error_if(False)._replace(is_actionable=False)
