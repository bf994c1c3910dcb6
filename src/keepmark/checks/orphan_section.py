"""The linker script has no rule for a definition's section, so it lies where the linker chose.

It is an error where the section's name shows that this is the wrong place: it names RAM or another memory
region, is a near miss of a rule for another region, or must not be initialised and is. Otherwise it is a
note. A table that code finds by `__start_NAME` needs no rule.

Bad:

    __attribute__((section(".ram_func"))) void erase(void) { *CONTROL = 1; }

Good:

    __attribute__((section(".ramfunc"))) void erase(void) { *CONTROL = 1; }
"""

from collections.abc import Iterator
from typing import NamedTuple

from keepmark import names
from keepmark.checks.rule import rule
from keepmark.explain.definitions import finding_about
from keepmark.explain.startup import range_phrase
from keepmark.explain.typos import renaming_section
from keepmark.link.script.globs import literal_prefix
from keepmark.model.findings import Code, Finding, Severity
from keepmark.model.fixes import Fix
from keepmark.objects.traits import Trait
from keepmark.policy.model import Policy
from keepmark.query.items import LinkedImage, Symbol
from keepmark.query.placement import Placement
from keepmark.query.startup import startup_of
from keepmark.record.footprint import Output

CODE = Code("orphan-section", Severity.ERROR, __doc__)


class _Orphan(NamedTuple):
    symbol: Symbol
    name: str  # of its section
    output: Output
    region: str | None


Harm = tuple[str, Fix | str] | None  # a clause that shows it to lie in the wrong place, and the fix


@rule(CODE)
def find(image: LinkedImage, policy: Policy) -> Iterator[Finding]:
    if not (placement := image.placement) or not image.has_main_script:
        return
    for symbol in (each for each in image.marked if "section" in each.marks and not each.loss):
        name, output = symbol.section.name, symbol.section.output
        if not output or placement.pattern_of(symbol.section.row) or name in placement.statements:
            continue
        is_bounded = name in image.symtab.bounded_sections
        if is_bounded and not symbol.is_function:
            continue
        reason = f"`{name}`, which the script has no rule for, so the linker put it at "
        reason += placement.at(output.start)
        orphan = _Orphan(symbol, name, output, placement.region_of(output))
        tests = (_misspelt, _vectors_astray, _outside_its_region, _not_in_ram, _overwritten)
        if harm := next(filter(None, (test(placement, orphan) for test in tests)), None):
            yield finding_about(image, symbol.sym, CODE, Severity.ERROR, reason + harm[0], harm[1])
        elif not is_bounded:
            fix = f"If its place matters, add `*({name})` to an output section of {image.own_script}."
            yield finding_about(image, symbol.sym, CODE, Severity.NOTE, reason, fix)


def _misspelt(placement: Placement, orphan: _Orphan) -> Harm:
    image = orphan.symbol.image
    patterns = {
        literal_prefix(each.section): each
        for each in reversed(image.script.patterns)
        if not each.discards and not names.is_ordinary_section(each.section.rstrip("*"))
    }
    if not (spelt := names.misspelt_section(orphan.name, list(patterns)[::-1])):
        return None
    pattern, spelt = patterns[spelt], spelt.rstrip(".")
    meant = next((each for each in image.outputs if each.name == pattern.output), None)
    statement = placement.statements.get(pattern.output)
    there = placement.region_of(meant) if meant else statement.region if statement else None
    there = image.script.region_aliases.get(there or "", there)
    if there in (None, "", orphan.region) and not _vectors_astray(placement, orphan):
        return None
    reason = f"; the script's rule is for `{spelt}`{placement.line(pattern.place)}"
    return reason, renaming_section(image.symtab, orphan.symbol.sym, spelt)


def _vectors_astray(placement: Placement, orphan: _Orphan) -> Harm:
    """Code that refers to a vector table can point the processor at it, wherever it lies."""
    image, output = orphan.symbol.image, orphan.output
    if not names.is_the_vector_section(orphan.name) or output.traits & Trait.ZERO_FILL or not orphan.region:
        return None
    first = min(each.start for each in image.outputs if placement.region_of(each) == orphan.region)
    is_first = output.start in (first, *(each.origin for each in placement.footprint.declared_regions))
    is_used = placement.user_of(orphan.symbol.section.row) is not None
    if (
        is_first
        or is_used
        or any(each.atom.referrers() for each in image.containing(orphan.name) if each.is_linkers)
    ):
        return None
    return ", not at the start of its region", f"Put `KEEP(*({orphan.name}))` first in the script's sections."


def _outside_its_region(placement: Placement, orphan: _Orphan) -> Harm:
    wanted, regions = names.memory_named(orphan.name), placement.footprint.declared_regions
    named = [each.name for each in regions if wanted and names.memory_named(each.name) == wanted]
    if not named or orphan.region in named:
        return None
    stored = f" AT > {home}" if (home := _home(placement)) and placement.is_ram(named[0]) else ""
    line = f"{orphan.name} : {{ *({orphan.name}) }} > {named[0]}{stored}"
    return f", not in {named[0]}", f"Add `{line}` to the script{', and copy it at startup' * bool(stored)}."


def _not_in_ram(placement: Placement, orphan: _Orphan) -> Harm:
    if orphan.region != _home(placement) or not names.asks_for_ram(orphan.name, orphan.symbol.is_function):
        return None
    fix = placement.rule_to_copy(orphan.symbol.section.row)
    return (", not in RAM", fix) if fix and _runs_from_flash(placement, orphan.symbol.image) else None


def _overwritten(placement: Placement, orphan: _Orphan) -> Harm:
    startup, address = startup_of(orphan.symbol.image), orphan.symbol.address or orphan.output.start
    hit = next((each for each in startup.trace.sweeps if each.holds(address)), None) if startup else None
    if not (startup and hit) or not names.asks_not_to_be_initialised(orphan.name):
        return None
    line = f"{orphan.name} (NOLOAD) : {{ *({orphan.name}) }}" + f" > {orphan.region}" * bool(orphan.region)
    return (
        f", which startup code overwrites {range_phrase(startup, hit)}",
        f"Add `{line}` to the script, outside that range.",
    )


def _runs_from_flash(placement: Placement, image: LinkedImage) -> bool:
    """A region's attributes do not tell, since many scripts give flash `rwx`."""
    variables = (each for each in image.outputs if each.traits & Trait.ZERO_FILL)
    is_copied = any(each.load_offset for each in image.outputs)
    return is_copied or _home(placement) not in map(placement.region_of, variables)


def _home(placement: Placement) -> str | None:
    """The region that the program starts in."""
    return placement.entry_output and placement.region_of(placement.entry_output)
