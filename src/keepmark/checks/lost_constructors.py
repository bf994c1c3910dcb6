"""Garbage collection emptied the table of constructors, so C++ objects are never constructed.

Nothing refers to an entry of `.init_array`, so a script of your own must KEEP it. An object with a
constructor needs no attribute to be lost in this way. It is reported under the cause of the loss,
`unreferenced`.

Bad:

    .init_array : { __init_array_start = .; *(.init_array*) __init_array_end = .; } > FLASH

Good:

    .init_array : { __init_array_start = .; KEEP(*(.init_array*)) __init_array_end = .; } > FLASH
"""

from collections.abc import Iterator

from keepmark.checks.rule import rule
from keepmark.explain.causes import LOST
from keepmark.explain.edits import as_written, edit_script
from keepmark.machine.trace import Ending
from keepmark.model.fates import Cause
from keepmark.model.findings import Finding
from keepmark.model.fixes import Action, Fix
from keepmark.policy.model import Policy
from keepmark.query.entries import collected_constructors
from keepmark.query.items import LinkedImage, Section
from keepmark.query.placement import Placement
from keepmark.query.startup import startup_of

CODE = LOST[Cause.UNREFERENCED]


@rule(CODE)
def find(image: LinkedImage, policy: Policy) -> Iterator[Finding]:
    if not (placement := image.placement):
        return
    yield from _cut_short(image, placement)
    for section, function in collected_constructors(image, placement):
        if function.marked:  # The rule for marks reports it.
            continue
        pattern = placement.pattern_of(section.row)
        reason = f"the script does not KEEP `{section.name}`{placement.line(pattern and pattern.place)}"
        fix = Fix.of(f"take `{section.name}` with `KEEP(*({section.name}))` in the script")
        if pattern and (text := as_written(image.symtab, pattern)):
            fix = Fix.of(edit_script(image.symtab, Action.REPLACE, pattern.place, text, f"KEEP({text})"))
        source = function.object.source or function.place[0]
        yield CODE.finding(
            function.name,
            (source, None),
            f"the static objects of {source} are never constructed: {reason}",
            fix,
            group=f"files have static objects that are never constructed: {reason}",
            section=section.name,
        ).error_if(True)


def _cut_short(image: LinkedImage, placement: Placement) -> Iterator[Finding]:
    """`_init` starts in crti.o and ends in crtn.o, and nothing refers to its end."""
    startup = startup_of(image)
    if not startup or startup.trace.ending is not Ending.FALL:
        return
    sections = (Section(image, row) for row in placement.collected_sections(".init"))
    if (
        (end := next((each for each in sections if each.name == ".init"), None))
        and (start := image.winner("_init"))
        and startup.has_run(start.address or 0)
    ):
        message = f"`_init` lost its return with `.init` of {end.object.name}, so startup runs off its end"
        fix = Fix.of("take `.init` and `.fini` with `KEEP(*(.init)) KEEP(*(.fini))` in the script")
        yield CODE.finding("_init", (image.own_script, None), message, fix, section=".init").error_if(True)
