"""The link failed, for a reason other than one symbol or a full region.

Examples are a missing library, a script's syntax, a failed ASSERT and a `--whole-archive` that is never
closed. If the linker got as far as placing sections, `why` and `size` still answer.

Bad:

    gcc main.c -lmaths -o app

Good:

    gcc main.c -lm -o app
"""

from collections.abc import Iterator

from keepmark.checks.rule import rule
from keepmark.explain.conventions import conventions_of
from keepmark.explain.unclosed import caused_by_open_whole_archive
from keepmark.model.findings import Code, Finding, Severity
from keepmark.policy.model import Policy
from keepmark.query.items import LinkedImage

CODE = Code("link-failed", Severity.ERROR, __doc__)
TLS_MISMATCH = (" non-TLS ", "__thread and non-__thread", "TLS attribute mismatch")  # GNU ld, gold, lld


@rule(CODE, explains_failure=True)
def find(image: LinkedImage, policy: Policy) -> Iterator[Finding]:
    if caused_by_open_whole_archive(image):
        closing = conventions_of(image.symtab).linker_option("--no-whole-archive").words[0]
        reason = "`--whole-archive` is never closed, so the toolchain's archives are loaded whole too"
        fix = f"Add `{closing}` just after the archives that it is meant for."
        yield CODE.finding(image.path, (image.path, None), f"the link failed: {reason}", fix)
    if not (failure := image.failure) or failure.undefined or failure.duplicates or failure.overflows:
        return
    if not any(finding.severity == Severity.ERROR for finding in image.recorded_findings):
        yield from _below_region(image, failure.message) or [_plain(image, failure.message)]


def _below_region(image: LinkedImage, told: str) -> list[Finding]:
    """GNU ld has the same words for a section that starts too early as for one that ends too late."""
    return [
        CODE.finding(
            image.path,
            (image.path, None),
            f"the link failed: `{output.name}` starts at {output.start:#010x}, below its region "
            f"{region.name}, which starts at {region.origin:#010x}",
            f"Correct the address that the script or an option gives `{output.name}`.",
        )
        for output in image.outputs
        for region in image.regions
        if f"`{output.name}' is not within region `{region.name}'" in told and output.start < region.origin
    ]


def _plain(image: LinkedImage, told: str) -> Finding:
    fix = "Mend what the linker reports, and link again."
    if any(each in told for each in TLS_MISMATCH):
        fix = "Make the variable `thread_local` in its definition and every declaration, or in none."
    return CODE.finding(image.path, (image.path, None), f"the link failed: {told}", fix)
