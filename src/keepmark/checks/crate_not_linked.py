"""rustc left out a crate that holds `#[used]` statics, because no source names it.

A dependency is linked only if some source mentions it, so a crate that only registers itself is dropped in
silence. It is an error where the image reads the static's section as a table, or where the static is an
initialiser that calls into a crate that was linked. Otherwise it is a note, as it is where the dependency
is there for another program or test of the package.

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
from keepmark.record.left_out import Crate

CODE = Code("crate-not-linked", Severity.ERROR, __doc__)


@rule(CODE)
def find(image: LinkedImage, policy: Policy) -> Iterator[Finding]:
    for crate in image.left_out.crates:
        reason = f"no source names crate `{crate.name}`, so rustc did not link it"
        if crate.named_by:
            reason = (
                f"crate `{crate.name}` is named only by other targets, as in {image.shown(crate.named_by)}"
            )
        fix = _naming(image, crate)
        for symbol, section in crate.statics:
            name, is_read = image.readable(symbol), any(map(image.is_asked_for, bounds_of(section)))
            message, group = f"`{name}` (used) is lost: {reason}", f"statics are lost: {reason}"
            finding = CODE.finding(name, (crate.path, None), message, fix, group=group, section=section)
            is_missed = is_read or (section.startswith(".init_array") and crate.reaches)
            yield finding.error_if(is_missed and not crate.named_by)


def _naming(image: LinkedImage, crate: Crate) -> Fix:
    """Cargo gives a dependency to every test, and only their author knows which of them want it."""
    if not (crate.root and crate.statement):
        use = crate.statement or f"extern crate {crate.name} as _;"
        return Fix.of(f"add `{use}` to the program, for the targets that have this dependency")
    edit = Edit(Action.APPEND, image.shown(crate.root), None, "", crate.statement)
    return Fix.of(edit, is_safe=not (crate.is_for_tests or crate.named_by))
