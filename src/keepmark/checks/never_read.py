"""A table, such as `.init_array`, is in the image and no live code walks it.

A table counts as walked if live code reads a bound at its start. It is an error for the constructors of an
image that no system's loader starts, and for one level of initialisers where another is walked. Any other
table is a note, and only if the code that would walk it was dropped. keepmark cannot see a loader that
finds the table by itself. Call the table's entries from the startup code; for constructors, newlib has
`__libc_init_array`.
"""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher

import numpy as np

from keepmark.checks.rule import Needs, rule
from keepmark.explain.definitions import finding_about
from keepmark.graph.kinds import Edge
from keepmark.link.facts import NameTrait, bounds_of
from keepmark.link.script.model import Pattern
from keepmark.model.findings import Code, Finding, Severity
from keepmark.objects.traits import NO_ROW
from keepmark.policy.model import Policy
from keepmark.query.bounds import Bound
from keepmark.query.catalogue import Subject
from keepmark.query.image import Image
from keepmark.query.placement import Placement
from keepmark.query.startup import SLACK
from keepmark.record.footprint import Output

CODE = Code("never-read", Severity.ERROR, __doc__)
CONSTRUCTORS = (".init_array", ".preinit_array", ".ctors")
FAMILY = re.compile(r".*?init", re.I)  # `.initcall1` and `.initcall2` are levels of one table
ABOUT_CONSTRUCTORS = re.compile(r"init_?array|ctor(?<!vector)(?<!sector)|construct", re.I)


@rule(CODE, needs=Needs.SYMBOLS)
def find(image: Image, policy: Policy) -> Iterator[Finding]:
    if (placement := image.placement) and not placement.bounds.unknown:
        yield from _constructors(image, placement)
        yield from _other_tables(image, placement)


def _constructors(image: Image, placement: Placement) -> Iterator[Finding]:
    record = image.record
    sections = [each for each in placement.kept_sections(*CONSTRUCTORS) if _kind(record.section_name(each))]
    # crtbegin.o and crtend.o bound a table with entries of their own.
    named = {_kind(record.section_name(each)) for each in sections if placement.user_of(each) is not None}
    for section in sections:
        kind, pattern = _kind(record.section_name(section)), placement.pattern_of(section)
        if kind in named or _is_walked(image, placement, section, pattern):
            continue
        walked = [each for each in placement.bounds.used if re.search(rf"(?<![a-z]){kind[1:]}", each.name)]
        if end := next((each for each in walked if each.is_end), None):
            reason = f"`{kind}`, but outside the bounds that live code walks, so it never runs"
            rule = f"KEEP(*(SORT_BY_INIT_PRIORITY({kind}.*) {kind}))"
            fix = f"Take the entries with `{rule}` just before `{end.name}`{placement.line(end.place)}."
        else:
            reason = (
                f"`{kind}`{placement.line(pattern and pattern.place)}, which no live code walks, so it "
                "never runs"
            )
            fix = _fix(image, placement, kind, pattern)
        for subject in _targets(image, section):
            yield finding_about(
                image, subject, CODE, Severity.ERROR, reason, fix, verb=("is listed", "are listed")
            )


def _kind(section: str) -> str:
    return next((each for each in CONSTRUCTORS if f"{section}.".startswith(f"{each}.")), "")


def _is_walked(image: Image, placement: Placement, section: int, pattern: Pattern | None) -> bool:
    output, catalogue = placement.output_of(section), image.catalogue
    # Where no script defines these bounds, the linker does.
    own = f"__{output.name[1:]}_start"
    if catalogue.winner_named(own) == NO_ROW and catalogue.name_has(own, NameTrait.REFERENCED):
        return True
    before = [each for each in placement.bounds.used if output.start - SLACK <= each.value < output.end]
    if any(output.name in each.sections("ADDR") for each in before):
        return True
    if pattern is None:
        return any(_encloses(placement, each, output.end) for each in before if each.value <= output.start)
    before = [each for each in before if 0 <= each.position < pattern.position]
    before = [
        each for each in before if ABOUT_CONSTRUCTORS.search(each.name) or _adjoins(placement, each, pattern)
    ]
    return any(_reaches(placement, each, pattern) for each in before if not each.is_end)


def _encloses(placement: Placement, start: Bound, end: int) -> bool:
    ends = placement.bounds.beside(start)
    return not start.is_end and any(_is_pair(start, each) and each.value >= end for each in ends)


def _is_pair(start: Bound, end: Bound) -> bool:
    """Code that walks both tables in one loop reads no bound between them."""
    are_named = all(ABOUT_CONSTRUCTORS.search(each.name) for each in (start, end))
    return are_named and end.is_end and end.value >= start.value


def _adjoins(placement: Placement, start: Bound, pattern: Pattern) -> bool:
    """Whether only constructors lie between a bound of any name and the pattern."""
    between = (
        each for each in placement.script.patterns if start.position < each.position < pattern.position
    )
    copied = [each.start for each in placement.startup.copies if each.start.value == start.value]
    is_copied = start == min(copied, key=lambda each: each.position, default=None)
    return not is_copied and all(ABOUT_CONSTRUCTORS.search(each.section) for each in between)


def _reaches(placement: Placement, start: Bound, pattern: Pattern) -> bool:
    """A table with no end that is read may end with a null."""
    ends = [each for each in placement.bounds.beside(start) if _is_pair(start, each)]
    ends = [each for each in ends if not 0 <= each.position < start.position]
    return not ends or any(not 0 <= each.position < pattern.position for each in ends)


def _targets(image: Image, section: int) -> Iterator[Subject]:
    """The user's functions that its entries point to. Firmware seldom needs the toolchain's."""
    record = image.record
    sources, targets, kinds, _ = map(np.asarray, record.edges)
    chosen = (np.asarray(record.nodes.section)[sources] == section) & (kinds == Edge.REFERENCE)
    for node in targets[chosen].tolist():
        if (row := record.nodes.definition[node]) != NO_ROW and not record.is_library(record.file_of(row)):
            yield image.catalogue.subject(row)


def _fix(image: Image, placement: Placement, kind: str, pattern: Pattern | None) -> str:
    names = _bounds_around(placement, pattern) if pattern else ()
    if not names:
        rule = (
            f"__{kind[1:]}_start = .; KEEP(*(SORT_BY_INIT_PRIORITY({kind}.*) {kind})) __{kind[1:]}_end = .;"
        )
        return f"Put `{rule}` in the script, and call each pointer between those bounds before `main`."
    start, end = names
    if walkers := placement.bounds.dead_readers(start):
        return (
            f"Call `{image.nodes.step(walkers[0]).name}` before `main`: it reads `{start}`, and is not "
            "called."
        )
    return f"Before `main`, call each pointer from `{start}` to `{end}`."


def _bounds_around(placement: Placement, pattern: Pattern) -> tuple[str, ...]:
    own = [each for each in placement.script.assignments if each.output == pattern.output]
    before = [each.name for each in own if each.position < pattern.position]
    after = [each.name for each in own if each.position > pattern.position]
    return (before[-1], after[0]) if before and after else ()


def _other_tables(image: Image, placement: Placement) -> Iterator[Finding]:
    """Outside tools read many a table, so the image must show that its own code was meant to."""
    record, unread, walked = image.record, [], set()
    for subject in image.marks:
        if "section" not in subject.marks or image.catalogue.is_function(subject) or image.loss(subject):
            continue
        section = record.section_of(subject.row)
        address = image.addresses.of_definition(subject.row).address
        if (
            address is None
            or record.sections.output[section] == NO_ROW
            or placement.user_of(section) is not None
        ):
            continue
        name, pattern = record.section_name(section), placement.pattern_of(section)
        names = (_bounds_around(placement, pattern) if pattern else ()) or bounds_of(name)
        if _is_within_bounds(placement, placement.output_of(section), address, names):
            walked.add(name)
        else:
            unread.append((subject, name, names))
    for subject, name, (start, end) in unread:
        walkers = placement.bounds.dead_readers(start) or placement.bounds.dead_readers(end)
        walker = image.nodes.step(walkers[0]).name if walkers else None
        fix = f"Call `{walker}`." if walker else f"Walk it too, from `{start}` to `{end}`."
        levels = [
            each for each in sorted(walked) if (family := FAMILY.match(name)) and each.startswith(family[0])
        ]
        if levels and any(map(image.catalogue.is_function, _targets(image, record.section_of(subject.row)))):
            reason = f"`{name}`, which no live code walks, although `{levels[0]}` is walked"
            yield finding_about(image, subject, CODE, Severity.ERROR, reason, fix)
        elif walker:
            reason = f"`{name}`, which no live code walks: `{walker}` would, and nothing calls it"
            yield finding_about(image, subject, CODE, Severity.NOTE, reason, fix)


def _is_within_bounds(placement: Placement, output: Output, address: int, own: Sequence[str]) -> bool:
    """A start belongs with the end whose name is most like its own."""
    for start in placement.bounds.used:
        if start.name == own[0] or (start.name == own[-1] and start.is_end):
            return True
        if start.is_end or start.value > address or not _can_start_table(placement, start, output):
            continue
        ends = [each for each in placement.bounds.beside(start) if each.is_end and each.value >= start.value]
        end = max(ends, key=lambda each: SequenceMatcher(None, start.name, each.name).ratio(), default=None)
        if address < end.value if end else output.holds(start.value):
            return True
    return False


def _can_start_table(placement: Placement, start: Bound, output: Output) -> bool:
    return not start.sections("LOADADDR") and placement.footprint.region_at(
        start.value
    ) == placement.region_of(output)
