"""Mistakes in the source that leave a definition with nothing referring to it."""

import re
from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

from keepmark.demangle import parameters
from keepmark.explain.edits import edit_definition, taking_first
from keepmark.explain.fixes import CATCH_ALL, keep_pattern
from keepmark.explain.namesakes import fit
from keepmark.link.facts import NameTrait
from keepmark.link.script.globs import literal_prefix, matches
from keepmark.link.script.model import Pattern
from keepmark.link.script.sources import DEFAULT_PATH
from keepmark.model.fixes import Action, Diagnosis, Edit, Fix
from keepmark.names import Likeness, is_like_a_handler, letters, likeness, misspelt_section
from keepmark.objects.traits import NO_ROW, Binding, SymbolKind
from keepmark.query import lookup
from keepmark.query.declarations import Agreement
from keepmark.query.symtab import SymbolRef, Symtab

ONE_OVERLOAD = Fix.of('declare the one overload that C means `extern "C"`')


def with_c_linkage(symtab: Symtab, sym: SymbolRef, how: Agreement) -> Fix:
    """`how` is how its type agrees with what C means by the name. Once it is C's, no linker compares them."""
    name, record = symtab.name(sym), symtab.record
    namesakes = (each for each in lookup.find(symtab, name) if each.row != NO_ROW and each.file == sym.file)
    symbols = {record.symbol(each.row).partition(".")[0] for each in namesakes if symtab.name(each) == name}
    if len(symbols) > 1:
        return ONE_OVERLOAD
    if how is Agreement.OTHER_TYPE:
        return Fix.of(
            'if that is the one meant, give it the type that C declares, and declare it `extern "C"`'
        )
    if sym.row != NO_ROW and symtab.name_has(record.symbol(sym.row), NameTrait.REFERENCED):
        return Fix.of('declare it `extern "C"`, here and in the C++ files that call it')
    return Fix.of(edit_definition(symtab, sym, Action.ADD_EXTERN_C), is_safe=how is Agreement.SAME)


def replacing_default(symtab: Symtab, sym: SymbolRef, default: SymbolRef) -> Fix:
    """For a C++ function that is to replace a weak one of C. Any caller suits one with no parameters."""
    how = fit(symtab, sym, symtab.record.symbol(default.row), [default.file])
    takes_nothing = (
        sym.row != NO_ROW and parameters(symtab.without_prefix(symtab.record.symbol(sym.row))) == "()"
    )
    return with_c_linkage(symtab, sym, Agreement.SAME if how is Agreement.UNKNOWN and takes_nothing else how)


def renaming(symtab: Symtab, sym: SymbolRef, name: str) -> Fix:
    return Fix.of(edit_definition(symtab, sym, Action.RENAME, name), is_safe=False)


def renaming_section(symtab: Symtab, sym: SymbolRef, name: str) -> Fix:
    (file, line), asked = symtab.place(sym), sym.marked and sym.marked.section
    if not (file and line and asked):
        return Fix.of(f"name its section `{name}`")
    return Fix.of(Edit(Action.REPLACE, file, line, f'"{asked}"', f'"{name}"'), is_safe=False)


def missing_extern_c(symtab: Symtab, sym: SymbolRef) -> Diagnosis | None:
    record = symtab.record
    symbol, plain = record.symbol(sym.row), symtab.name(sym).rpartition("::")[2]
    if not symtab.without_prefix(symbol).startswith(("_Z", "?")) or not symtab.is_function(sym):
        return None
    rival = symtab.winner_named(symtab.symbol_prefix + plain)
    if (
        rival == NO_ROW
        and symtab.name_has(symtab.symbol_prefix + plain, NameTrait.REFERENCED)
        and symtab.name(sym) == plain
    ):
        how = fit(symtab, sym, symtab.symbol_prefix + plain, set(symtab.units) - {sym.file})
        reason = f"its symbol is `{symbol}`, and other code asks for `{plain}`"
        return None if how is Agreement.OTHER_KIND else Diagnosis(reason, with_c_linkage(symtab, sym, how))
    is_weak = rival != NO_ROW and record.definitions.binding[rival] == Binding.WEAK
    if is_weak and record.definitions.kind[rival] != SymbolKind.DATA:
        where = symtab.whereabouts(symtab.sym(rival))
        return Diagnosis(
            f"its symbol is `{symbol}`, so it does not replace the weak `{plain}` in {where}",
            replacing_default(symtab, sym, symtab.sym(rival)),
        )
    return None


def misspelt_handler(symtab: Symtab, sym: SymbolRef) -> Diagnosis | None:
    record, name = symtab.record, symtab.name(sym)
    if not (is_like_a_handler(name) and symtab.is_function(sym)):
        return None
    if record.definitions.binding[sym.row] == Binding.WEAK:  # It is a default itself.
        return None
    starts = {f"\0{symtab.symbol_prefix}{letter}" for letter in (name[0].lower(), name[0].upper())}
    for number in sorted(number for start in starts for number in record.names_holding(start)):
        rival, vector = record.names.winner[number], symtab.without_prefix(record.name(number))
        is_default = rival not in (NO_ROW, sym.row) and record.definitions.binding[rival] == Binding.WEAK
        if is_default and vector != name and likeness(vector, name) is Likeness.SURE:
            where = symtab.whereabouts(symtab.sym(rival))
            return Diagnosis(
                f"it does not replace the weak `{vector}` in {where}", renaming(symtab, sym, vector)
            )
    return None


def mistyped_section(symtab: Symtab, sym: SymbolRef) -> Diagnosis | None:
    """A mark would keep such an entry, but outside its table."""
    asked = sym.marked and sym.marked.section
    if not asked or asked in (bounded := symtab.bounded_sections):
        return None
    if missed := missed_table(symtab, sym):
        return Diagnosis(f"its section is {missed.reason}", missed.fix)
    kept = {
        each.section for each in symtab.script.patterns if each.keep and re.fullmatch(r"[\w.]+", each.section)
    }
    if symtab.placing(sym) or asked in kept or not (meant := misspelt_section(asked, sorted(bounded | kept))):
        return None
    keeper = "whose bounds the program reads" if meant in bounded else "which the script keeps"
    return Diagnosis(
        f"its section is `{asked}`, not `{meant}`, {keeper}", renaming_section(symtab, sym, meant)
    )


class MissedTable(NamedTuple):
    reason: str  # It starts with the entry's section.
    fix: Fix
    is_sure: bool  # The names differ only in punctuation or case, and the script keeps the table.


def missed_table(symtab: Symtab, sym: SymbolRef) -> MissedTable | None:
    """For data that a script's table would take if its section had a slightly different name."""
    asked, tables = sym.marked and sym.marked.section, _read_tables(symtab)
    if not (asked and tables) or symtab.is_function(sym):
        return None
    if (taking := symtab.placing(sym)) and not CATCH_ALL.fullmatch(taking.section):
        return None
    head = re.sub(r"[._]?\d+$|(?<=.)\.[^.]*$", "", asked)  # without an entry's level or name
    for pattern in tables:
        stem = literal_prefix(pattern.section)
        rule = f"`{pattern.section}` ({symtab.script_line(pattern.place)})"
        if pattern.section == f"{asked}{stem[-1:]}*" and stem[-1:] in "._":
            reason = f"`{asked}`, which the rule of its table, {rule}, does not match"
            fix = Fix.of(taking_first(symtab, pattern, f"KEEP(*({asked}))"), is_safe=False)
            return MissedTable(reason, fix, pattern.keep)
        written, rest = (head, asked[len(head) :].lstrip("._")) if stem.endswith(".") else (asked, "")
        meant = stem + rest
        if taking or not matches(pattern.section, meant) or not misspelt_section(written, [stem]):
            continue
        fix = renaming_section(symtab, sym, meant)
        if not pattern.keep and symtab.record.options.get("gc_sections"):
            fix = fix.then(Fix.of(keep_pattern(symtab, pattern)))
        reason = f"`{asked}`, not `{meant}`, whose bounds the program reads"
        return MissedTable(reason, fix, pattern.keep and letters(asked) == letters(meant))
    return None


@lru_cache(maxsize=1)
def _read_tables(symtab: Symtab) -> list[Pattern]:
    """The user's patterns that stand between two symbols of their output section, if code reads the first."""
    script, marks = symtab.script, defaultdict(list)
    for each in script.assignments:
        if each.name != "." and each.place.path != DEFAULT_PATH:
            marks[each.output].append(each)
    general = {each.position for each in script.patterns if CATCH_ALL.fullmatch(each.section)}
    found = []
    for pattern in (each for each in script.patterns if each.position not in general):
        before = [each for each in marks[pattern.output] if each.position < pattern.position]
        if len(before) < len(marks[pattern.output]) and any(symtab.may_be_read(each.name) for each in before):
            found.append(pattern)
    return found
