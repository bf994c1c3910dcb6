"""The one copy kept of an inline function needs CPU features that a caller's file does not have."""

from collections.abc import Iterator

from keepmark.link.facts import base_name
from keepmark.model.findings import Code, Finding, Severity
from keepmark.objects.traits import NO_ROW
from keepmark.policy.model import Policy
from keepmark.query.image import Image
from keepmark.record import codec
from keepmark.record.targets import Leak, Targets

CODE = Code(
    "feature-leak",
    Severity.ERROR,
    "The one copy kept of an inline function needs CPU features that a caller's file does not have.",
    "Each file emits its own copy of an inline function or template, and the linker keeps the first. If that "
    "was built with `-mavx2`, the fallback for older CPUs runs AVX2 too. It is an error if the copy holds "
    "such an instruction, on x86 and AArch64. It is a note on other machines, and if `main` itself is built "
    "with those options. Both compiles must have been watched.",
)
CODES = (CODE,)


def find(image: Image, policy: Policy) -> Iterator[Finding]:
    if targets := image.record.part(codec.TARGETS):
        yield from (_finding(image, targets, leak) for leak in targets.leaks)


def _finding(image: Image, targets: Targets, leak: Leak) -> Finding:
    nodes, record = image.nodes, image.record
    home, away = nodes.file(leak.node), nodes.file(leak.caller)
    options = [each for each in targets.options_of(home) if each not in targets.options_of(away)]
    built = f", built with `{' '.join(options)}`" if options else ""
    name, caller = nodes.step(leak.node).name, nodes.step(leak.caller).name
    source, other = (nodes.source(node)[0] or "" for node in (leak.node, leak.caller))
    features = ", ".join(each.removeprefix("ARM_FEATURE_") for each in leak.features)
    needs = f"needs {features} (`{leak.instruction}`)" if leak.instruction else f"may need {features}"
    message = f"the kept copy of `{name}` comes from {source}{built}, and {needs}; "
    message += f"`{caller}` reaches it from {other}, which was built without that"
    first, second = (base_name(record.files[file].label) for file in (away, home))
    fix = "Give each file its own copy, with `static` or an unnamed namespace; "
    fix += f"or link {first} before {second}."
    main = image.catalogue.winner_named(image.catalogue.symbol_prefix + "main")
    is_everywhere = (
        main != NO_ROW and bool(options) and set(options) <= set(targets.options_of(record.file_of(main)))
    )
    return CODE.finding(name, (source, nodes.source(leak.node)[1]), message, fix)._replace(
        severity=Severity.ERROR if leak.instruction and not is_everywhere else Severity.NOTE,
        group=f"inline functions come from {source}{built}, and {other} reaches them without those features",
    )
