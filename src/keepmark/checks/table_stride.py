"""The entries of a table are not spaced by the size of their type, so a loop over them reads padding.

A compiler may align a large variable or an array further than its type asks, and AddressSanitizer puts a
redzone after each variable. Either opens gaps in a table that the linker gathers. keepmark sees that live
code reads the table's bounds, but does not read the loop: `allow` the finding if that steps over the padding.
Entries of several types, and gaps that are whole empty entries, are a note at most.

Bad:

    #define IN_TABLE __attribute__((used, retain, section("routes")))

Good:

    #define IN_TABLE __attribute__((used, retain, section("routes"), aligned(4)))
"""

from collections.abc import Iterator

from keepmark.checks.rule import rule
from keepmark.explain.edits import add_attribute, edit_script
from keepmark.model.findings import Code, Finding, Severity
from keepmark.model.fixes import Action, Fix
from keepmark.names import is_asan_constructor
from keepmark.objects.traits import Trait
from keepmark.policy.model import Policy
from keepmark.query.gathered import Table, gathered_tables
from keepmark.query.items import Atom, LinkedImage, Symbol

CODE = Code("table-stride", Severity.ERROR, __doc__)
FEWEST_OF_UNKNOWN_TYPE = 3  # Two entries of one size may be strings, which are walked by their length.
WIDEST_MEMBER = 8


@rule(CODE)
def find(image: LinkedImage, policy: Policy) -> Iterator[Finding]:
    for table in gathered_tables(image):
        if finding := _redzones(table) or _padding(table):
            yield finding


def _redzones(table: Table) -> Finding | None:
    """clang counts the redzone in a symbol's size, so the entries look evenly spaced."""
    guarded = [entry for entry in table.entries if any(map(_is_asans, _referrers(entry)))]
    if not guarded or not _is_walked(table):
        return None
    fault = f"AddressSanitizer puts a redzone after `{guarded[0].name}`"
    fault += f" and {len(guarded) - 1:,} more" * (len(guarded) > 1)
    return _finding(table, guarded[0], fault, _on_each(guarded, 'no_sanitize("address")'))


def _padding(table: Table) -> Finding | None:
    entries = table.entries
    ends = [table.start, *((each.address or 0) + each.size for each in entries)]
    gaps = [(each, (each.address or 0) - end) for each, end in zip(entries, ends, strict=False)]
    gaps = [(entry, gap) for entry, gap in gaps if 0 < gap < entry.section.alignment]
    # The source tells the size of an array's elements. Without it, each symbol is taken for one entry.
    strides = {
        each.size // each.marked.elements if each.marked and each.marked.elements else None
        for each in entries
    }
    is_typed = None not in strides and 1 not in strides
    sizes = {each for each in strides if each} if is_typed else {each.size for each in entries}
    if not gaps or 0 in sizes or any(each % min(sizes) for each in sizes):
        return None
    size, is_even = min(sizes), len(sizes) == 1 and _is_walked(table)
    is_array = is_typed or len(entries) >= FEWEST_OF_UNKNOWN_TYPE
    if not (entries[0].atom.targets() or (is_even and is_array)):
        return None
    entry, gap = next((each for each in gaps if each[1] % size), gaps[0])
    if entry is entries[0]:
        fault = f"its first entry, `{entry.name}`, lies {gap} bytes after that bound"
        fix = _aligning_bound(entry, table.bound)
    else:
        before = entries[entries.index(entry) - 1].size
        spacing = f"lie {size + gap} apart" if before == size else f"have a gap of {gap} between them"
        fault = f"its entries of {size} bytes {spacing}, since `{entry.name}` is aligned further"
        # A type's alignment divides its size, so this one leaves no gap.
        fix = _on_each(entries, f"aligned({min(size & -size, WIDEST_MEMBER)})")
    return _finding(table, entry, fault, fix).error_if(is_even and gap % size)


def _aligning_bound(entry: Symbol, bound: str) -> Fix:
    image, line = entry.image, f". = ALIGN({entry.section.alignment});"
    places = [each.place for each in image.script.assignments if each.name == bound and image.own_script]
    if places:
        return Fix.of(edit_script(image.symtab, Action.INSERT_BEFORE, places[0], bound, line))
    return Fix.of(f"put `{line}` before `{bound}` in the script")


def _on_each(entries: list[Symbol], attribute: str) -> Fix:
    edits = (add_attribute(each.image.symtab, each.sym, attribute) for each in entries)
    return Fix.of(*edits)._replace(summary=f"give each entry the attribute `{attribute}`")


def _is_walked(table: Table) -> bool:
    """Whether some entry is of use only through the table. Otherwise the bounds may just delimit a copy."""
    return any(all(map(_is_asans, _referrers(entry))) for entry in table.entries)


def _referrers(entry: Symbol) -> list[Atom]:
    return [each for each in entry.atom.referrers() if each != entry.atom]


def _is_asans(atom: Atom) -> bool:
    """Whether it describes variables to AddressSanitizer's run time."""
    if atom.section.name == "asan_globals":
        return True
    if atom.section.has(Trait.CODE) or atom.symbols:
        return False
    return any(is_asan_constructor(each.linker_name) for user in atom.referrers() for each in user.symbols)


def _finding(table: Table, entry: Symbol, fault: str, fix: Fix) -> Finding:
    section = entry.section.name
    message = f"live code reads {section} as a table from `{table.bound}`, and {fault}"
    return CODE.finding(section, entry.place, message, fix, section=section)
