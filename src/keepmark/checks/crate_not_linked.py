"""rustc left out a crate that holds `#[used]` statics, because no source names it.

A dependency is linked only if some source mentions it, so a crate that only registers itself is dropped in
silence. It is an error where the image reads the static's section as a table, or where the static is an
initialiser that calls into a crate that was linked. Otherwise it is a note.

Bad:

    fn main() { assert_eq!(count(), 2); }

Good:

    use plug as _;
    fn main() { assert_eq!(count(), 2); }
"""

from collections.abc import Iterator

from keepmark.checks.rule import rule
from keepmark.link.facts import bounds_of
from keepmark.model.findings import Code, Finding, Severity
from keepmark.model.fixes import Action, Edit, Fix
from keepmark.policy.model import Policy
from keepmark.query.items import LinkedImage

CODE = Code("crate-not-linked", Severity.ERROR, __doc__)


@rule(CODE)
def find(image: LinkedImage, policy: Policy) -> Iterator[Finding]:
    for crate in image.left_out.crates:
        reason = f"no source names crate `{crate.name}`, so rustc did not link it"
        use = f"use {crate.name} as _;"
        step = Edit(Action.APPEND, image.shown(crate.root), None, "", use) if crate.root else None
        fix = Fix.of(step or f"add `{use}` to the program")
        for symbol, section in crate.statics:
            name, is_read = image.readable(symbol), any(map(image.is_asked_for, bounds_of(section)))
            message, group = f"`{name}` (used) is lost: {reason}", f"statics are lost: {reason}"
            finding = CODE.finding(name, (crate.path, None), message, fix, group=group, section=section)
            yield finding.error_if(is_read or (section.startswith(".init_array") and crate.reaches))
