"""Code or data is stored at one address and runs at another, and nothing live can be copying it.

Live code that reads a section's load address, directly or in a table that the script writes, is taken to
copy it. It is an error only where the image copies other sections and live code uses what is missed.
keepmark cannot see a copy by a boot loader or from a constant address, nor whether a loop is right. Copy
the section in the startup code, or move its contents into a section that is copied.
"""

from collections.abc import Iterator
from typing import NamedTuple

from keepmark.checks.rule import Needs, rule
from keepmark.explain.definitions import finding_about
from keepmark.model.findings import Code, Finding, Severity
from keepmark.objects.traits import Trait
from keepmark.policy.model import Policy
from keepmark.query.bounds import Bound
from keepmark.query.image import Image
from keepmark.query.placement import Placement, Resident
from keepmark.query.startup import SOURCE, WORD
from keepmark.record.footprint import Output

CODE = Code("not-copied", Severity.ERROR, __doc__)
PAGE = 0x1000


class Miss(NamedTuple):
    reason: str  # it reads on from "`x` lies in"
    fix: str
    severity: Severity = Severity.ERROR


@rule(CODE, needs=Needs.SYMBOLS)
def find(image: Image, policy: Policy) -> Iterator[Finding]:
    if not (placement := image.placement) or placement.bounds.unknown:
        return
    for output in filter(lambda each: _needs_copy(placement, each), placement.footprint.outputs):
        for resident in placement.residents(output):
            if placement.user_of(resident.section) is None or not (
                miss := _miss(placement, output, resident)
            ):
                continue
            # C cannot leave a placed variable uninitialised, so zeros may mean that any value will do.
            if image.addresses.is_blank(resident.subject.row):
                if not output.load_offset:
                    continue
                fix = (
                    f"If it needs no initial value, make {placement.title(output.name)} `(NOLOAD)`. "
                    f"{miss.fix}"
                )
                miss = Miss(f"{miss.reason}; it starts as junk, not as zero", fix, Severity.NOTE)
            yield finding_about(image, resident.subject, CODE, miss.severity, miss.reason, miss.fix)


def _needs_copy(placement: Placement, output: Output) -> bool:
    statement, entry = placement.statements.get(output.name), placement.entry_output
    if not output.size or output.traits & (Trait.ZERO_FILL | Trait.THREAD_LOCAL) or not entry:
        return False
    if (statement and statement.is_overlay) or output.load_offset == entry.load_offset != 0:
        return False  # An overlay's manager loads it; and what holds the entry point is mapped, not copied.
    if not output.load_offset:
        region = placement.region_of(output)
        is_elsewhere = region != placement.region_of(entry)
        return is_elsewhere and placement.is_ram(region) and placement.startup.copies_something
    # Flash is often mapped at a second address too.
    is_mapped = not output.traits & Trait.WRITE and not output.load_offset % PAGE
    return not is_mapped or placement.is_ram(placement.region_of(output))


def _miss(placement: Placement, output: Output, resident: Resident) -> Miss | None:
    title, stored = placement.title(output.name), output.start + output.load_offset
    if not output.load_offset:
        reason = (
            f"{title}, which is stored where it runs, at {placement.at(output.start)}, so only a loader "
            "can fill it"
        )
        return Miss(
            reason, f"Store `{output.name}` in flash with `AT >`, and copy it at startup.", Severity.NOTE
        )
    what = f"{title}, which is stored at {placement.at(stored)} and runs at {placement.at(output.start)}"
    copies = [each for each in placement.startup.copies if each.offset == output.load_offset]
    if any(each.covers(resident.address, resident.size if resident.is_located else 1) for each in copies):
        return None
    # The bounds of an empty section before it have its address too.
    statement = placement.statements.get(output.name)
    own = [
        each
        for each in copies
        if statement and not (each.end and 0 <= each.end.position < statement.position)
    ]
    if inside := [each for each in own if output.holds(each.start.value)]:
        if not resident.is_located:
            return None
        start, end, _ = copy = inside[0]
        side = end if end and start.value <= resident.address else start
        fix = (
            f"Move `{side.name}`{placement.line(side.place)} to the {'start' if side is start else 'end'} "
            f"of `{output.name}`."
        )
        return Miss(f"{what}, but outside the range that is copied, {copy.phrase}", fix)
    if any(_is_source(each, output) for each in placement.bounds.used):
        return None
    return _wholly_missed(placement, output, resident, what)


def _is_source(bound: Bound, output: Output) -> bool:
    """The code may have the other address as a constant, or as that of a definition."""
    is_inside = output.holds(bound.value - output.load_offset)
    return is_inside and not bound.is_end and bound.sections("LOADADDR") == {output.name}


def _wholly_missed(placement: Placement, output: Output, resident: Resident, what: str) -> Miss:
    bounds, startup = placement.bounds, placement.startup
    fix, nothing = _fix(placement, output, resident), f"{what}, and no live code reads its load address"
    starts = [each for each in bounds.used if each.value == output.start and not each.is_end]
    starts = [each for each in starts if all(each != copy.start for copy in startup.copies)]
    sources = {copy.start.value + copy.offset for copy in startup.copies}
    for start in starts:
        beside = bounds.beside(start)
        if not any(output.end - WORD < each.value <= output.end for each in beside):
            continue
        if any(each.value in sources for each in beside):  # One loop may go on from where the last one ended.
            return Miss(nothing, fix, Severity.NOTE)
        stored = output.start + output.load_offset
        if wrong := next(
            (each for each in beside if SOURCE.search(each.name) and each.value != stored), None
        ):
            reason = (
                f"{what}, but the code that reads `{start.name}` has `{wrong.name}`, at {wrong.value:#010x}"
            )
            fix = (
                f"Copy from a symbol that the script sets to `LOADADDR({output.name})`, not from "
                f"`{wrong.name}`{placement.line(wrong.place)}."
            )
            is_sure = placement.footprint.region_at(wrong.value) == placement.footprint.region_at(stored)
            return Miss(reason, fix, Severity.ERROR if is_sure else Severity.NOTE)
    if not startup.copies_something:
        return Miss(f"{nothing}, so only a loader can copy it", fix, Severity.NOTE)
    return Miss(nothing, fix)


def _fix(placement: Placement, output: Output, resident: Resident) -> str:
    if output.name not in placement.statements and (rule := placement.rule_to_copy(resident.section)):
        return rule
    values = {each.name: placement.bounds.value(each.name) for each in placement.script.assignments}
    own = [each.name for each in placement.script.assignments if each.output == output.name]
    loads = (
        each.name for each in placement.script.assignments if each.value[::2] == ("LOADADDR", output.name)
    )
    source, start, end = (
        next(loads, None),
        next((each for each in own if values[each] == output.start), None),
        next((each for each in reversed(own) if values[each] == output.end), None),
    )
    if source and start and end:
        return f"In the startup code, copy from `{source}` to the range from `{start}` to `{end}`."
    terms = ", ".join(f"`{each}({output.name})`" for each in ("LOADADDR", "ADDR", "SIZEOF"))
    return f"Give the startup code {terms} from the script, and copy the section there."
