"""A link that failed for a reason that no other check knows."""

from collections.abc import Iterator

from keepmark.model.findings import Code, Finding, Severity
from keepmark.policy.model import Policy
from keepmark.query.image import Image

CODE = Code(
    "link-failed",
    Severity.ERROR,
    "The link failed, and keepmark has nothing to add to the linker's message.",
    "Examples are a missing library, a script's syntax and a failed ASSERT. If the linker got as far as "
    "placing sections, `why` and `size` still answer.",
    "Mend what the linker reports, and link again.",
)
CODES = (CODE,)


def find(image: Image, policy: Policy) -> Iterator[Finding]:
    record = image.record
    if not (failure := record.failure) or failure.undefined or failure.duplicates or failure.overflows:
        return
    if not any(finding.severity == Severity.ERROR for finding in record.findings):
        path = record.image_path
        yield CODE.finding(path, (path, None), f"the link failed: {failure.message}")
