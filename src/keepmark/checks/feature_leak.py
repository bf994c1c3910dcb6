"""The one copy kept of an inline function needs CPU features that a caller's file does not have.

Each file emits its own copy of an inline function or template, and the linker keeps the first. If that was
built with `-mavx2`, the fallback for older CPUs runs AVX2 too. It is an error if the copy holds such an
instruction, on x86 and AArch64. It is a note on other machines, and if `main` itself is built with those
options. Both compiles must have been watched.

Bad:

    inline float scale(float x) { return x * 3; }

Good:

    static inline float scale(float x) { return x * 3; }
"""

from collections.abc import Iterator

from keepmark.checks.rule import rule
from keepmark.model.findings import Code, Finding, Severity
from keepmark.model.fixes import Fix
from keepmark.policy.model import Policy
from keepmark.query.items import Atom, LinkedImage
from keepmark.record.targets import Leak, Targets

CODE = Code("feature-leak", Severity.ERROR, __doc__)


@rule(CODE)
def find(image: LinkedImage, policy: Policy) -> Iterator[Finding]:
    if targets := image.targets:
        yield from (_finding(image, targets, leak) for leak in targets.leaks)


def _finding(image: LinkedImage, targets: Targets, leak: Leak) -> Finding:
    copy, caller, main = Atom(image, leak.node), Atom(image, leak.caller), image.winner("main")
    options = [
        each
        for each in targets.options_of(copy.object.row)
        if each not in targets.options_of(caller.object.row)
    ]
    origin = (copy.place[0] or "") + f", built with `{' '.join(options)}`" * bool(options)
    other = caller.place[0] or ""
    features = ", ".join(each.removeprefix("ARM_FEATURE_") for each in leak.features)
    needs = f"needs {features} (`{leak.instruction}`)" if leak.instruction else f"may need {features}"
    message = f"the kept copy of `{copy.name}` comes from {origin}, and {needs}; "
    message += f"`{caller.name}` reaches it from {other}, which was built without that"
    group = f"inline functions come from {origin}, and {other} reaches them without those features"
    fix = Fix.of("give each file its own copy, with `static` or an unnamed namespace")
    fix = fix.or_else(f"link {caller.object.name} before {copy.object.name}")
    is_everywhere = main and options and set(options) <= set(targets.options_of(main.object.row))
    finding = CODE.finding(copy.name, copy.place, message, fix, group=group)
    return finding.error_if(leak.instruction and not is_everywhere)
