"""Definitions with a `section` that the linker script has no rule for."""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from typing import NamedTuple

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
CONTENTS = re.compile(
    r"(ro)?data|text|code|func(tion)?s?|bss|buf(fer)?s?|var(iable)?s?|const|section|mem(ory)?|ram"
)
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


class Orphan(NamedTuple):
    name: str
    words: str  # of its name, in lower case
    section: int
    address: int
    region: str | None
    is_function: bool


Harm = tuple[str, str] | None  # what shows that it lies in the wrong place, and the fix


def _harm(image: Image, placement: Placement, subject: Subject, name: str) -> Harm:
    section = image.record.section_of(subject.row)
    output, words = placement.output_of(section), re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    address = image.addresses.of_definition(subject.row).address or output.start
    is_function = image.catalogue.is_function(subject)
    orphan = Orphan(name, words, section, address, placement.region_of(output), is_function)
    tests = (_misspelt, _vectors_astray, _outside_its_region, _not_in_ram, _overwritten)
    return next(filter(None, (test(placement, orphan) for test in tests)), None)


def _misspelt(placement: Placement, orphan: Orphan) -> Harm:
    if not (rule := _near_rule(placement, orphan.name)):
        return None
    meant, statement = placement.bounds.outputs.get(rule.output), placement.statements.get(rule.output)
    there = placement.region_of(meant) if meant else statement.region if statement else None
    there = placement.script.region_aliases.get(there or "", there)
    if there in (None, "", orphan.region) and not _vectors_astray(placement, orphan):
        return None
    spelt = literal_prefix(rule.section).rstrip(".")
    reason = f"; the script's rule is for `{spelt}`{placement.line(rule.place)}"
    return reason, f"Name the section `{spelt}`, as the script does."


def _vectors_astray(placement: Placement, orphan: Orphan) -> Harm:
    """Code that refers to a vector table can point the processor at it, wherever it lies."""
    output = placement.output_of(orphan.section)
    if not VECTORS.fullmatch(orphan.words) or output.traits & Trait.ZERO_FILL or not orphan.region:
        return None
    origins = (each.origin for each in placement.footprint.declared_regions)
    first = min(
        each.start for each in placement.footprint.outputs if placement.region_of(each) == orphan.region
    )
    if placement.user_of(orphan.section) is not None or output.start in (*origins, first):
        return None
    if any(each.name.endswith(orphan.name) for each in placement.bounds.used):
        return None
    return ", not at the start of its region", f"Put `KEEP(*({orphan.name}))` first in the script's sections."


def _outside_its_region(placement: Placement, orphan: Orphan) -> Harm:
    """`.ccmram` and `.ccm_data` name the region CCM, and `.boot_log` does not name BOOT."""
    wanted = _place_in(orphan.words)
    named = [
        each.name for each in placement.footprint.declared_regions if _place_in(each.name.lower()) == wanted
    ]
    if wanted in ("", "flash", "rom") or not named or orphan.region in named:
        return None
    stored = f" AT > {home}" if (home := _home(placement)) and placement.is_ram(named[0]) else ""
    rule = f"{orphan.name} : {{ *({orphan.name}) }} > {named[0]}{stored}"
    return f", not in {named[0]}", f"Add `{rule}` to the script{', and copy it at startup' * bool(stored)}."


def _place_in(words: str) -> str:
    return re.sub(r"[^a-z\d]", "", CONTENTS.sub("", words))


def _not_in_ram(placement: Placement, orphan: Orphan) -> Harm:
    """A constant in `.ram_layout` only describes RAM."""
    if orphan.region != _home(placement) or not IN_RAM.search(orphan.words):
        return None
    if not orphan.is_function and _place_in(IN_RAM.sub("", orphan.words)) not in ("", "i", "d"):
        return None
    fix = placement.rule_to_copy(orphan.section)
    return (", not in RAM", fix) if fix and _runs_from_flash(placement) else None


def _overwritten(placement: Placement, orphan: Orphan) -> Harm:
    ranges = (*placement.startup.clears, *placement.startup.copies)
    hit = next((each for each in ranges if each.end and each.covers(orphan.address, 1)), None)
    if not hit or not NOT_INITIALISED.search(orphan.words):
        return None
    rule = f"{orphan.name} (NOLOAD) : {{ *({orphan.name}) }}" + f" > {orphan.region}" * bool(orphan.region)
    return f", which startup code overwrites {hit.phrase}", f"Add `{rule}` to the script, outside that range."


def _runs_from_flash(placement: Placement) -> bool:
    """A region's attributes do not tell: many scripts give flash `rwx`."""
    outputs = placement.footprint.outputs
    variables = (each for each in outputs if each.traits & Trait.ZERO_FILL or each.load_offset)
    return any(each.load_offset for each in outputs) or _home(placement) not in map(
        placement.region_of, variables
    )


def _home(placement: Placement) -> str | None:
    """The region that the program starts in."""
    return placement.entry_output and placement.region_of(placement.entry_output)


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
