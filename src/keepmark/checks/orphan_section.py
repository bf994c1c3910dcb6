"""Definitions with a `section` that the linker script has no rule for."""

import re
from collections.abc import Iterator
from difflib import get_close_matches

from keepmark.explain.definitions import finding_about
from keepmark.link.script.globs import literal_prefix
from keepmark.link.script.model import Pattern
from keepmark.link.script.sources import Role, Source
from keepmark.model.findings import Code, Finding, Severity
from keepmark.objects.traits import NO_ROW, Trait
from keepmark.policy.model import Policy
from keepmark.query.catalogue import Subject
from keepmark.query.image import Image
from keepmark.query.inferred import ORDINARY
from keepmark.query.placement import Placement

CODE = Code(
    "orphan-section",
    Severity.ERROR,
    "The linker script has no rule for a definition's section, so it lies where the linker chose.",
    "It is an error where the section's name shows that this is the wrong place: it names RAM or another "
    "memory region, is a near miss of a rule for another region, or must not be initialised and is. "
    "Otherwise it is a note. A table that code finds by `__start_NAME` needs no rule.",
    "Add a rule for the section to the script.",
)
CODES = (CODE,)
IN_RAM = re.compile(
    r"(?<![a-z])([sidp]|sd|ps|oc|in|fast|code)?ram(?!p)|tcm|(?<![a-z])ccm|fast(?![a-z])|fast_?(code|run|text|func)"
    r"|time_?critical|quick_?access|highcode|not_in_flash"
)
NOT_INITIALISED = re.compile(r"(no|un)_?init")
VECTORS = re.compile(r"\.?(isr_?|int_?|interrupt_?)?vec(tor)?s?(_?table)?")
NEAR = 0.85


def find(image: Image, policy: Policy) -> Iterator[Finding]:
    placement, record = image.placement, image.record
    if not placement or not any(map(_lays_out, record.scripts)):
        return
    for subject in image.marks:
        if "section" not in subject.marks or image.loss(subject):
            continue
        section = record.section_of(subject.row)
        name = record.section_name(section)
        if (
            record.sections.output[section] == NO_ROW
            or placement.pattern_of(section)
            or name in placement.statements
        ):
            continue
        is_bounded = name in image.catalogue.bounded_sections
        if is_bounded and not image.catalogue.is_function(subject):
            continue
        output = placement.output_of(section)
        reason = (
            f"`{name}`, which the script has no rule for, so the linker put it at "
            f"{placement.at(output.start)}"
        )
        if harm := _harm(image, placement, subject, name):
            yield finding_about(image, subject, CODE, Severity.ERROR, reason + harm[0], harm[1])
        elif not is_bounded:
            fix = (
                f"If its place matters, add `*({name})` to an output section of {image.catalogue.own_script}."
            )
            yield finding_about(image, subject, CODE, Severity.NOTE, reason, fix)


def _lays_out(script: Source) -> bool:
    return script.role == Role.MAIN


def _harm(image: Image, placement: Placement, subject: Subject, name: str) -> tuple[str, str] | None:
    """What shows that it lies in the wrong place, and the fix."""
    section = image.record.section_of(subject.row)
    output, words = placement.output_of(section), re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    region = placement.region_of(output)
    is_vectors = (
        VECTORS.fullmatch(words)
        and not output.traits & Trait.ZERO_FILL
        and placement.user_of(section) is None
    )
    if rule := _near_rule(placement, name):
        meant = placement.bounds.outputs.get(rule.output)
        statement = placement.statements.get(rule.output)
        there = placement.region_of(meant) if meant else statement and statement.region
        there = placement.script.region_aliases.get(there or "", there)
        if (there and there != region) or (is_vectors and not _starts_region(placement, output.start)):
            spelt = literal_prefix(rule.section).rstrip(".")
            return (
                f"; the script's rule is for `{spelt}`{placement.line(rule.place)}",
                f"Name the section `{spelt}`, as the script does.",
            )
    regions = [each.name for each in placement.footprint.regions]
    named = [each for each in regions if re.search(rf"(?<![a-z]){re.escape(each.lower())}(?![a-z\d])", words)]
    others = [each for each in named if each.lower() not in ("flash", "rom", "text", "data", "code", "ram")]
    if others and region not in named:
        kind = " AT > " + home if (home := _home(placement)) and placement.is_ram(others[0]) else ""
        copied = ", and copy it at startup" * bool(kind)
        return (
            f", not in {others[0]}",
            f"Add `{name} : {{ *({name}) }} > {others[0]}{kind}` to the script{copied}.",
        )
    if IN_RAM.search(words) and region == _home(placement) and (fix := placement.rule_to_copy(section)):
        return ", not in RAM", fix
    address = image.addresses.of_definition(subject.row).address
    ranges = [each for each in (*placement.startup.clears, *placement.startup.copies) if each.end]
    if NOT_INITIALISED.search(words) and (
        hit := [each for each in ranges if each.covers(address or output.start, 1)]
    ):
        return (
            f", which startup code overwrites {hit[0].phrase}",
            f"Add `{name} (NOLOAD) : {{ *({name}) }}`{f' in {region}' * bool(region)} to the script, "
            "outside that range.",
        )
    return None


def _home(placement: Placement) -> str | None:
    """The region that the program starts in."""
    return placement.entry_output and placement.region_of(placement.entry_output)


def _starts_region(placement: Placement, address: int) -> bool:
    return any(each.origin == address for each in placement.footprint.regions)


def _near_rule(placement: Placement, name: str) -> Pattern | None:
    """`.ram2` is no misspelling of `.ram1`."""

    def letters(text: str) -> str:
        return re.sub(r"[^a-z\d]", "", text.lower())

    def digits(text: str) -> list[str]:
        return re.findall(r"\d+", text)

    rules = {
        letters(literal_prefix(each.section)): each
        for each in reversed(placement.script.patterns)
        if not each.discards
        and digits(each.section) == digits(name)
        and not ORDINARY.fullmatch(each.section.rstrip("*"))
    }
    return next(map(rules.get, get_close_matches(letters(name), rules, 1, NEAR)), None)
