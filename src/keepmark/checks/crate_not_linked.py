"""Crates with `#[used]` statics that rustc left out, because no source names them."""

from collections.abc import Iterator

from keepmark.link.facts import NameTrait, bounds_of
from keepmark.model.findings import Code, Finding, Severity
from keepmark.policy.model import Policy
from keepmark.query.image import Image

CODE = Code(
    "crate-not-linked",
    Severity.ERROR,
    "rustc left out a crate that holds `#[used]` statics, because nothing names it.",
    "A dependency is linked only if some source mentions it. It is an error where the image reads the "
    "static's section as a table, or where it is an initialiser that calls into a crate that was linked.",
    "Add `use NAME as _;` to the program.",
)
CODES = (CODE,)


def find(image: Image, policy: Policy) -> Iterator[Finding]:
    catalogue = image.catalogue
    for crate in image.left_out.crates:
        reason = f"no source names crate `{crate.name}`, so rustc did not link it"
        fix = f"Add `use {crate.name} as _;` to the program."
        for symbol, section in crate.statics:
            name = catalogue.readable(symbol)
            is_read = any(catalogue.name_has(bound, NameTrait.REFERENCED) for bound in bounds_of(section))
            is_needed = is_read or (section.startswith(".init_array") and crate.reaches is not None)
            finding = CODE.finding(name, (crate.path, None), f"`{name}` (used) is lost: {reason}", fix)
            severity = Severity.ERROR if is_needed else Severity.NOTE
            yield finding._replace(severity=severity, group=f"statics are lost: {reason}", section=section)
