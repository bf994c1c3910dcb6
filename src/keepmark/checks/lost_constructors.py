"""The table of constructors lost an entry, so a constructor never runs.

Nothing refers to an entry of `.init_array`, so a script of your own must KEEP it. An object with a
constructor needs no attribute to be lost in this way. It is reported under the cause of the loss,
`unreferenced` or `script-discard`.

Bad:

    .init_array : { __init_array_start = .; *(.init_array*) __init_array_end = .; } > FLASH

Good:

    .init_array : { __init_array_start = .; KEEP(*(.init_array*)) __init_array_end = .; } > FLASH
"""

from collections.abc import Iterator

from keepmark.checks.rule import rule
from keepmark.explain.causes import LOST
from keepmark.explain.losses import lost_table
from keepmark.link.facts import State
from keepmark.model.fates import Cause
from keepmark.model.findings import Finding, Place
from keepmark.model.fixes import Diagnosis, Fix
from keepmark.names import is_static_initialiser
from keepmark.policy.model import Policy
from keepmark.query.entries import unlisted_constructors
from keepmark.query.items import LinkedImage, Section
from keepmark.query.placement import Placement
from keepmark.query.startup import startup_of

CODE = LOST[Cause.UNREFERENCED]


@rule(CODE, LOST[Cause.SCRIPT_DISCARD])
def find(image: LinkedImage, policy: Policy) -> Iterator[Finding]:
    if not (placement := image.placement):
        return
    yield from _cut_short(image, placement)
    for section, function in unlisted_constructors(image, placement):
        if function.marked and function.loss:  # The rule for marks reports it.
            continue
        reason, fix = _diagnosis(image, placement, section)
        code = LOST[Cause.SCRIPT_DISCARD] if section.state is State.DISCARDED else CODE
        if is_static_initialiser(function.name):
            source = function.object.source or function.place[0]
            place: Place = source, None
            message = f"the static objects of {source} are never constructed"
            group = "files have static objects that are never constructed"
        else:
            place, message = function.place, f"the constructor `{function.name}` never runs"
            group = "constructors never run"
        yield code.finding(
            function.name,
            place,
            f"{message}: {reason}",
            fix,
            group=f"{group}: {reason}",
            section=section.name,
        ).error_if(True)


def _diagnosis(image: LinkedImage, placement: Placement, section: Section) -> Diagnosis:
    pattern = placement.pattern_of(section.row)
    reason, fix = lost_table(image.symtab, "." + section.name.split(".")[1])
    if section.state is not State.DISCARDED:
        reason = f"the script does not KEEP `{section.name}`{placement.line(pattern and pattern.place)}"
    return Diagnosis(reason, fix)


def _cut_short(image: LinkedImage, placement: Placement) -> Iterator[Finding]:
    """`_init` starts in crti.o and ends in crtn.o, and nothing refers to its end."""
    startup = startup_of(image)
    if not startup or startup.trace.has_reached_main or startup.trace.ending.is_natural:
        return
    sections = (Section(image, row) for row in placement.removed_sections(".init"))
    if (
        (end := next((each for each in sections if each.name == ".init"), None))
        and (start := image.winner("_init"))
        and startup.has_run(start.address or 0)
        and start.section.name == ".init"
    ):
        message = f"`_init` lost its return with `.init` of {end.object.name}, so startup runs off its end"
        fix = Fix.of("take `.init` and `.fini` with `KEEP(*(.init)) KEEP(*(.fini))` in the script")
        yield CODE.finding("_init", (image.own_script, None), message, fix, section=".init").error_if(True)
