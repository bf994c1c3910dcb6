"""Entries that ask for an order, such as constructors with priorities, are run in another.

A priority is only a number in the name of a section, such as `.init_array.00101`. It takes effect if the
script sorts those sections. keepmark runs the image from reset, and compares the order of the calls with the
order of the numbers. For a table of your own it is an error if code finds the table by marker objects in
sections of the same kind, and otherwise a note.

Bad:

    KEEP(*(.init_array .init_array.*))

Good:

    KEEP(*(SORT_BY_INIT_PRIORITY(.init_array.*))) KEEP(*(.init_array))
"""

from collections.abc import Iterator
from itertools import pairwise

from keepmark.checks.rule import Needs, rule
from keepmark.explain.edits import taking_first
from keepmark.model.findings import Code, Finding, Severity
from keepmark.model.fixes import Fix
from keepmark.policy.model import Policy
from keepmark.query.entries import Entries, Entry
from keepmark.query.items import LinkedImage
from keepmark.query.startup import startup_of

CODE = Code("table-order", Severity.ERROR, __doc__)


@rule(CODE, needs=Needs.SYMBOLS)
def find(image: LinkedImage, policy: Policy) -> Iterator[Finding]:
    if startup := startup_of(image):
        entries = Entries(image, startup)
        yield from _constructors(image, entries)
        for family in entries.families:
            yield from _levels(image, entries, family)


def _constructors(image: LinkedImage, entries: Entries) -> Iterator[Finding]:
    steps = ((entries.step_of(each.function), each) for each in entries.constructors if each.section)
    ran = [
        each
        for _, each in sorted((pair for pair in steps if pair[0] is not None), key=lambda pair: pair[0] or 0)
    ]
    for first, second in pairwise(ran):
        if first.table != second.table or first.priority <= second.priority:
            continue
        message = (
            f"`{first.function.name}` ({first.rank}) runs before `{second.function.name}` ({second.rank})"
        )
        taking = f"KEEP(*(SORT_BY_INIT_PRIORITY({first.table}.*)))"
        fix = Fix.of(f"take the entries with `{taking}`, ahead of those that have no priority")
        patterns = [each for each in (first.pattern, second.pattern) if each]
        # A rule for `.ctors` must sort the other way, and a walk may be at fault rather than the script.
        if patterns and first.table == ".init_array" and not entries.is_walked_backwards(first, second):
            rule = min(patterns, key=lambda each: each.position)
            fix = Fix.of(taking_first(image.symtab, rule, taking))
        elif first.table == ".init_array" and patterns:
            fix = Fix.of("call the table's entries from the first to the last")
        yield CODE.finding(second.function.name, second.function.place, message, fix)


def _levels(image: LinkedImage, entries: Entries, family: list[Entry]) -> Iterator[Finding]:
    """A script that gives two levels a rule each has chosen their order, as has code that walks backwards."""
    steps = ((entries.called_at(each), each) for each in family)
    ran = [
        each
        for _, each in sorted((pair for pair in steps if pair[0] is not None), key=lambda pair: pair[0] or 0)
    ]
    for first, second in pairwise(ran):
        is_reversed = first.level > second.level and first.section > second.section
        if is_reversed and first.address < second.address and first.symbol.pattern == second.symbol.pattern:
            message = (
                f"`{first.symbol.name}` in `{first.section}` runs before `{second.symbol.name}` in "
                f"`{second.section}`"
            )
            fix = Fix.of(
                f"take the table's sections with `KEEP(*(SORT({entries.wildcard(first)})))` in the script"
            )
            finding = CODE.finding(
                second.symbol.name, second.symbol.place, message, fix, section=second.section
            )
            yield finding.error_if(any(map(entries.is_marker, family)))
