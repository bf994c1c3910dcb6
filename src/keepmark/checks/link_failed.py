"""The link failed, and keepmark has nothing to add to the linker's message.

Examples are a missing library, a script's syntax and a failed ASSERT. If the linker got as far as placing
sections, `why` and `size` still answer.

Bad:

    gcc main.c -lmaths -o app

Good:

    gcc main.c -lm -o app
"""

from collections.abc import Iterator

from keepmark.checks.rule import rule
from keepmark.model.findings import Code, Finding, Severity
from keepmark.policy.model import Policy
from keepmark.query.items import LinkedImage

CODE = Code("link-failed", Severity.ERROR, __doc__)


@rule(CODE, explains_failure=True)
def find(image: LinkedImage, policy: Policy) -> Iterator[Finding]:
    if not (failure := image.failure) or failure.undefined or failure.duplicates or failure.overflows:
        return
    if not any(finding.severity == Severity.ERROR for finding in image.recorded_findings):
        fix = "Mend what the linker reports, and link again."
        yield CODE.finding(image.path, (image.path, None), f"the link failed: {failure.message}", fix)
