"""A table, such as `.init_array`, is in the image, and an entry of it is never called.

keepmark runs the image from reset. It is an error if a constructor of yours has not run, and no code that is
still to run knows where its table lies. So is an initialiser in a table with levels, such as `.initcall2` or
`.rti_fn.3`, that lies outside its table's markers or is passed over while others are called, and an entry
that an earlier rule of the script takes out of a table that live code reads, or that lies in `.tab` while
the code reads `tab` or `.tab.*`. Any other table is a note, and only if the code that would walk it was
dropped. Destructors are left alone, since firmware seldom exits.

Bad:

    void Reset_Handler(void) { set_up_memory(); main(); }

Good:

    void Reset_Handler(void) { set_up_memory(); __libc_init_array(); main(); }
"""

from collections.abc import Iterator

from keepmark.checks.rule import Needs, rule
from keepmark.explain.definitions import finding_about
from keepmark.explain.edits import taking_first
from keepmark.explain.typos import missed_table, renaming_section
from keepmark.link.facts import bounds_of
from keepmark.model.findings import Code, Finding, Severity
from keepmark.model.fixes import Fix
from keepmark.names import letters, misspelt_section
from keepmark.policy.model import Policy
from keepmark.query.entries import Constructor, Entries, Entry
from keepmark.query.items import LinkedImage
from keepmark.query.startup import Startup, startup_or_record
from keepmark.query.tables import Tables

CODE = Code("never-read", Severity.ERROR, __doc__)
LISTED = ("is listed", "are listed")


@rule(CODE, needs=Needs.SYMBOLS)
def find(image: LinkedImage, policy: Policy) -> Iterator[Finding]:
    tables = image.tables
    yield from _taken_early(image, tables)
    yield from _beside_its_table(image, tables)
    yield from _outside_its_rule(image, tables)
    if not (startup := startup_or_record(image)):
        return
    entries = Entries(image, startup)
    for each in entries.constructors:
        if not startup.has_run(each.function.address or 0) and not entries.may_run_later(each):
            reason, fix = _unwalked(image, startup, each)
            yield finding_about(image, each.function.sym, CODE, Severity.ERROR, reason, fix, LISTED)
    levels = [found for family in entries.families for found in _levels(image, startup, entries, family)]
    yield from levels
    told = {each.name for each in levels}
    yield from (each for each in _dropped_walkers(image, startup, entries) if each.name not in told)


def _taken_early(image: LinkedImage, tables: Tables) -> Iterator[Finding]:
    for each in image.marked if image.own_script else ():
        if (
            "section" in each.marks
            and not (each.loss or each.is_function)
            and (found := tables.passed_over(each.sym))
        ):
            taking, meant, reader = found
            first, second = (image.symtab.script_line(rule.place) for rule in (taking, meant))
            reason = (
                f"`{each.section.name}`, which `{taking.section}` ({first}) takes before the table's rule "
                f"({second}) can; {reader.who} reads that table from `{reader.bound}`"
            )
            fix = Fix.of(f"move the table, with its bounds, before the rule for `{taking.section}`")
            yield finding_about(image, each.sym, CODE, Severity.ERROR, reason, fix)


def _beside_its_table(image: LinkedImage, tables: Tables) -> Iterator[Finding]:
    """Sections that differ by a letter may be two tables, so only punctuation or case makes an error."""
    bounded = sorted(image.symtab.bounded_sections)
    for each in image.marked if bounded else ():
        asked = each.marked and each.marked.section
        if not asked or asked in bounded or each.loss or each.is_function or each.pattern:
            continue
        meant = misspelt_section(asked, bounded)
        if not meant or tables.is_named(each.sym) or tables.walker(each.sym):
            continue
        if image.symtab.may_be_read(bounds_of(meant)[0]):
            reason = f"`{asked}`, not in `{meant}`, whose bounds the program reads"
            fix = renaming_section(image.symtab, each.sym, meant)
            finding = finding_about(image, each.sym, CODE, Severity.NOTE, reason, fix)
            yield finding.error_if(letters(asked) == letters(meant))


def _outside_its_rule(image: LinkedImage, tables: Tables) -> Iterator[Finding]:
    for each in image.marked:
        missed = None if each.loss else missed_table(image.symtab, each.sym)
        if missed and not (tables.is_named(each.sym) or tables.walker(each.sym)):
            finding = finding_about(image, each.sym, CODE, Severity.NOTE, missed.reason, missed.fix)
            yield finding.error_if(missed.is_sure)


def _unwalked(image: LinkedImage, startup: Startup, constructor: Constructor) -> tuple[str, Fix]:
    placement, table, pattern = startup.placement, constructor.table, constructor.pattern
    taking = f"KEEP(*(SORT_BY_INIT_PRIORITY({table}.*)))"
    plain = next((each for each in image.script.patterns if each.section == table), None)
    if plain and not pattern:
        reason = (
            f"`{constructor.section.name if constructor.section else table}`, which the script has no "
            "rule for, so it never runs"
        )
        return reason, Fix.of(taking_first(image.symtab, plain, taking))
    reason = (
        f"`{table}`{placement.line(pattern and pattern.place)}, and nothing calls that entry, so it never "
        "runs"
    )
    if moving := placement.move_into_bounds(pattern, (f"__{table[1:]}_start", f"__{table[1:]}_end")):
        return reason, moving
    if not (bounds := placement.bounds_around(pattern)):
        if not image.has_main_script:
            return reason, Fix.of(
                f"call each pointer in `{table}` before `main`, as `__libc_init_array` does"
            )
        line = f"__{table[1:]}_start = .; {taking} KEEP(*({table})) __{table[1:]}_end = .;"
        is_walked = any(each.section.output for each in image.users_of(f"__{table[1:]}_start"))
        walking = ["call each pointer between those bounds before `main`"] * (not is_walked)
        return reason, Fix.of(f"put `{line}` in the script", *walking)
    if walker := placement.dropped_reader(bounds):
        return reason, Fix.of(f"call `{walker}` before `main`: it reads `{bounds[0]}`, and is not called")
    return reason, Fix.of(f"before `main`, call each pointer from `{bounds[0]}` to `{bounds[1]}`")


def _levels(image: LinkedImage, startup: Startup, entries: Entries, family: list[Entry]) -> Iterator[Finding]:
    markers = [each for each in family if entries.is_marker(each)]
    called = next((each for each in family if entries.called_at(each) is not None), None)
    if not (markers or called) and (walker := entries.dropped_walker(family)):
        for entry in filter(entries.is_idle, family[1:-1]):
            reason = f"`{entry.section}`, which no live code walks: `{walker}` would, and nothing calls it"
            yield finding_about(
                image, entry.symbol.sym, CODE, Severity.NOTE, reason, Fix.of(f"call `{walker}`")
            )
    for entry in filter(entries.is_idle, family):
        before = [each for each in markers if each.section < entry.section][-1:]
        after = [each for each in markers if each.section > entry.section][:1]
        if before and after and not before[0].address <= entry.address < after[0].address:
            names = f"`{before[0].symbol.name}` and `{after[0].symbol.name}`"
            reason = f"`{entry.section}`, but not between {names}, so it never runs"
            fix = Fix.of(
                f"take the table's sections with `KEEP(*(SORT({entries.wildcard(entry)})))` in the script"
            )
        elif called and called.section != entry.section and entries.is_skipped(entry, family):
            reason = (
                f"`{entry.section}`, whose entries nothing calls, although those of `{called.section}` "
                "are called"
            )
            bounds = startup.placement.bounds_around(entry.symbol.pattern)
            fix = Fix.of("walk it too" + (f", from `{bounds[0]}` to `{bounds[1]}`" if bounds else ""))
        else:
            continue
        yield finding_about(image, entry.symbol.sym, CODE, Severity.ERROR, reason, fix)


def _dropped_walkers(image: LinkedImage, startup: Startup, entries: Entries) -> Iterator[Finding]:
    """Outside tools read many a table, so the image must show that its own code was meant to."""
    placement = startup.placement
    for each in entries.placed_data:
        bounds = placement.bounds_around(each.pattern) or bounds_of(each.section.name)
        if (walker := placement.dropped_reader(bounds)) and not entries.may_be_read(each, bounds):
            reason = (
                f"`{each.section.name}`, which no live code walks: `{walker}` would, and nothing calls it"
            )
            yield finding_about(image, each.sym, CODE, Severity.NOTE, reason, Fix.of(f"call `{walker}`"))
