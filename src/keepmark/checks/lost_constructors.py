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
from keepmark.model.fates import Cause
from keepmark.model.findings import Finding
from keepmark.model.fixes import Action, Fix
from keepmark.policy.model import Policy
from keepmark.query.entries import collected_constructors
from keepmark.query.items import LinkedImage

CODE = LOST[Cause.UNREFERENCED]


@rule(CODE)
def find(image: LinkedImage, policy: Policy) -> Iterator[Finding]:
    if not (placement := image.placement):
        return
    for section, function in collected_constructors(image, placement):
        if function.marked:  # The rule for marks reports it.
            continue
        pattern = placement.pattern_of(section.row)
        reason = f"the script does not KEEP `{section.name}`{placement.line(pattern and pattern.place)}"
        fix = Fix.of(f"take `{section.name}` with `KEEP(*({section.name}))` in the script")
        if pattern and (text := as_written(image.catalogue, pattern)):
            fix = Fix.of(edit_script(image.catalogue, Action.REPLACE, pattern.place, text, f"KEEP({text})"))
        source = function.object.source or function.place[0]
        yield CODE.finding(
            function.name,
            (source, None),
            f"the static objects of {source} are never constructed: {reason}",
            fix,
            group=f"files have static objects that are never constructed: {reason}",
            section=section.name,
        ).error_if(True)
