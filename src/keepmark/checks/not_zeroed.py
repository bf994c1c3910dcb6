"""A variable that should start as zero lies outside the range that the startup code clears.

Live code that reads the bounds of zero-filled data, directly or in a table that the script writes, is taken
to clear it. `.noinit`, stacks, and whatever the script puts by name in a NOLOAD section are left alone.
keepmark cannot see a boot loader, a loop over constant addresses, or whether a loop is right. Have the
script put the variable's section between the bounds that the startup code clears.
"""

import re
from collections.abc import Iterator

from keepmark.checks.rule import Needs, rule
from keepmark.explain.definitions import finding_about
from keepmark.link.script import globs
from keepmark.link.script.model import Pattern
from keepmark.model.findings import Code, Finding, Severity
from keepmark.objects.traits import Trait
from keepmark.policy.model import Policy
from keepmark.query.image import Image
from keepmark.query.placement import Placement, Resident
from keepmark.query.startup import ZERO_FILL_INPUTS, Range
from keepmark.record.footprint import Output

CODE = Code("not-zeroed", Severity.ERROR, __doc__)
ZERO_FILL = re.compile(r"(\.[sl]?bss|\.scommon|COMMON)(?=$|\.)")
ON_PURPOSE = re.compile(
    r"(no|un|non)_?(init|clear|zero)|persist|retain|retention|backup|stack|heap|prebss", re.I
)


@rule(CODE, needs=Needs.SYMBOLS)
def find(image: Image, policy: Policy) -> Iterator[Finding]:
    if not (placement := image.placement) or placement.bounds.unknown:
        return
    clears = placement.startup.clears
    if not clears and not placement.startup.copies_something:
        return  # A loader places it.
    for output in placement.footprint.outputs:
        if output.traits & (Trait.ZERO_FILL | Trait.THREAD_LOCAL) != Trait.ZERO_FILL:
            continue
        # The bounds around an orphan are those of its neighbours.
        ranges = [*clears, *(placement.startup.around(output) if output.name in placement.statements else ())]
        for resident in placement.residents(output):
            if not any(_covers(each, output, resident) for each in ranges):
                yield from _finding(image, placement, output, resident)


def _covers(cleared: Range, output: Output, resident: Resident) -> bool:
    if resident.is_located:
        return cleared.covers(resident.address, resident.size)
    return cleared.covers(output.start, 1) or output.holds(cleared.start.value)


def _finding(image: Image, placement: Placement, output: Output, resident: Resident) -> Iterator[Finding]:
    name = image.record.section_name(resident.section)
    if not (kind := ZERO_FILL.match(name)) or placement.user_of(resident.section) is None:
        return
    pattern, severity = placement.pattern_of(resident.section), Severity.ERROR
    is_chosen = pattern is not None and not _is_catch_all(pattern)
    if ON_PURPOSE.search(output.name if pattern else name * ("section" in resident.subject.marks)):
        return
    if pattern and is_chosen:
        statement = placement.statements.get(output.name)
        if (statement and statement.type == "NOLOAD") or ON_PURPOSE.search(pattern.section):
            return
        # Bounds that nothing reads show that the script's author meant it to be cleared.
        own = [each for each in placement.script.assignments if each.output == output.name]
        if len(own) < 2 or any(each.name == bound.name for each in own for bound in placement.bounds.used):
            severity = Severity.NOTE
    clears = placement.startup.clears
    if not clears:
        reason = (
            f"{placement.title(output.name)}, and no live code reads its bounds, so only a loader can "
            "clear it"
        )
        fix = f"In the startup code, clear `{output.name}` before any C code runs."
        yield finding_about(image, resident.subject, CODE, Severity.NOTE, reason, fix)
        return
    if _clears_whole_region(placement, resident):
        severity = Severity.NOTE
    nearest = min(
        clears, key=lambda each: (not each.start.is_zeroed, abs(each.start.value - resident.address))
    )
    where = placement.title(output.name) if pattern else "a section that the script has no rule for"
    reason = f"{where}, outside the range that is cleared, {nearest.phrase}"
    yield finding_about(
        image, resident.subject, CODE, severity, reason, _fix(placement, nearest, pattern, kind[1])
    )


def _is_catch_all(pattern: Pattern) -> bool:
    names = (*ZERO_FILL_INPUTS, ".sbss.x", ".lbss", ".scommon")
    return pattern.file == "*" and any(globs.matches(pattern.section, name) for name in names)


def _clears_whole_region(placement: Placement, resident: Resident) -> bool:
    """Memory with ECC is often cleared from end to end."""
    bounds, region = placement.bounds, placement.footprint.region_at(resident.address)
    return any(
        Range(start, end).covers(resident.address, resident.size)
        for start in bounds.used
        if region in start.sections("ORIGIN") and not start.sections("LENGTH")
        for end in bounds.beside(start)
        if region in end.sections("LENGTH")
    )


def _fix(placement: Placement, cleared: Range, pattern: Pattern | None, kind: str) -> str:
    last = cleared.end or cleared.start
    where = f"{'before' if cleared.end else 'after'} `{last.name}`{placement.line(last.place)}"
    if pattern is None:
        return f"Add `*({kind}{f' {kind}.*' * kind.startswith('.')})` to the script, just {where}."
    move = f"Move `{pattern.file}({pattern.section})`{placement.line(pattern.place)} to just {where}"
    if _is_catch_all(pattern):
        return f"{move}."
    return (
        f"Clear `{pattern.output}` in the startup code too, or make it `(NOLOAD)` if its contents do not "
        "matter."
    )
