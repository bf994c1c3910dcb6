"""Mistakes in the source that leave a definition with nothing referring to it."""

import re

from keepmark.explain.edits import edit_definition
from keepmark.explain.fixes import way_to_keep
from keepmark.link.facts import NameTrait
from keepmark.model.fixes import Action, Diagnosis, Edit, Fix
from keepmark.names import Likeness, is_like_a_handler, likeness
from keepmark.objects.traits import NO_ROW, Binding
from keepmark.query.catalogue import Catalogue, Subject


def with_c_linkage(catalogue: Catalogue, subject: Subject) -> Fix:
    return Fix.of(edit_definition(catalogue, subject, Action.ADD_EXTERN_C))


def renaming(catalogue: Catalogue, subject: Subject, name: str) -> Fix:
    return Fix.of(edit_definition(catalogue, subject, Action.RENAME, name), is_safe=False)


def renaming_section(catalogue: Catalogue, subject: Subject, name: str) -> Fix:
    (file, line), asked = catalogue.place(subject), subject.marked and subject.marked.section
    if not (file and line and asked):
        return Fix.of(f"name its section `{name}`")
    return Fix.of(Edit(Action.REPLACE, file, line, f'"{asked}"', f'"{name}"'), is_safe=False)


def missing_extern_c(catalogue: Catalogue, subject: Subject) -> Diagnosis | None:
    record = catalogue.record
    symbol, plain = record.symbol(subject.row), catalogue.name(subject).rpartition("::")[2]
    if not catalogue.without_prefix(symbol).startswith(("_Z", "?")) or not catalogue.is_function(subject):
        return None
    rival = catalogue.winner_named(catalogue.symbol_prefix + plain)
    if (
        rival == NO_ROW
        and catalogue.name_has(catalogue.symbol_prefix + plain, NameTrait.REFERENCED)
        and catalogue.name(subject) == plain
    ):
        return Diagnosis(
            f"its symbol is `{symbol}`, and other code asks for `{plain}`", with_c_linkage(catalogue, subject)
        )
    if rival != NO_ROW and record.definitions.binding[rival] == Binding.WEAK:
        where = catalogue.whereabouts(catalogue.subject(rival))
        return Diagnosis(
            f"its symbol is `{symbol}`, so it does not replace the weak `{plain}` in {where}",
            with_c_linkage(catalogue, subject),
        )
    return None


def misspelt_handler(catalogue: Catalogue, subject: Subject) -> Diagnosis | None:
    record, name = catalogue.record, catalogue.name(subject)
    if not (is_like_a_handler(name) and catalogue.is_function(subject)):
        return None
    starts = {f"\0{catalogue.symbol_prefix}{letter}" for letter in (name[0].lower(), name[0].upper())}
    for number in sorted(number for start in starts for number in record.names_holding(start)):
        rival, vector = record.names.winner[number], catalogue.without_prefix(record.name(number))
        is_default = rival not in (NO_ROW, subject.row) and record.definitions.binding[rival] == Binding.WEAK
        if is_default and vector != name and likeness(vector, name) is Likeness.SURE:
            where = catalogue.whereabouts(catalogue.subject(rival))
            return Diagnosis(
                f"it does not replace the weak `{vector}` in {where}", renaming(catalogue, subject, vector)
            )
    return None


def mistyped_section(catalogue: Catalogue, subject: Subject) -> Diagnosis | None:
    asked = subject.marked and subject.marked.section
    if not asked or catalogue.placing(subject):
        return None
    from difflib import get_close_matches

    bounded = catalogue.bounded_sections
    kept = {
        each.section
        for each in catalogue.script.patterns
        if each.keep and re.fullmatch(r"[\w.]+", each.section)
    }
    for meant in get_close_matches(asked, sorted(bounded | kept), n=1, cutoff=0.85):
        if meant != asked:
            keeper = "whose bounds the program reads" if meant in bounded else "which the script keeps"
            fix = renaming_section(catalogue, subject, meant).or_else(way_to_keep(catalogue, subject).clause)
            return Diagnosis(f"its section is `{asked}`, not `{meant}`, {keeper}", fix)
    return None
