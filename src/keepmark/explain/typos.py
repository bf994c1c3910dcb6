"""Mistakes in the source that leave a definition with nothing referring to it."""

import re

from keepmark.explain.fixes import way_to_keep
from keepmark.explain.handler_names import VECTOR_NAME, Likeness, likeness
from keepmark.link.facts import NameTrait
from keepmark.model.fixes import Account
from keepmark.objects.traits import NO_ROW, Binding
from keepmark.query.catalogue import Catalogue, Subject


def missing_extern_c(catalogue: Catalogue, subject: Subject) -> Account | None:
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
        return Account(
            f"its symbol is `{symbol}`, and other code asks for `{plain}`", 'declare it `extern "C"`'
        )
    if rival != NO_ROW and record.definitions.binding[rival] == Binding.WEAK:
        where = catalogue.whereabouts(catalogue.subject(rival))
        return Account(
            f"its symbol is `{symbol}`, so it does not replace the weak `{plain}` in {where}",
            'declare it `extern "C"`',
        )
    return None


def misspelt_handler(catalogue: Catalogue, subject: Subject) -> Account | None:
    record, name = catalogue.record, catalogue.name(subject)
    if not (VECTOR_NAME.search(name) and catalogue.is_function(subject)):
        return None
    starts = {f"\0{catalogue.symbol_prefix}{letter}" for letter in (name[0].lower(), name[0].upper())}
    for number in sorted(number for start in starts for number in record.names_holding(start)):
        rival, vector = record.names.winner[number], catalogue.without_prefix(record.name(number))
        is_default = rival not in (NO_ROW, subject.row) and record.definitions.binding[rival] == Binding.WEAK
        if is_default and vector != name and likeness(vector, name) is Likeness.SURE:
            where = catalogue.whereabouts(catalogue.subject(rival))
            return Account(f"it does not replace the weak `{vector}` in {where}", f"rename it `{vector}`")
    return None


def mistyped_section(catalogue: Catalogue, subject: Subject) -> Account | None:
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
            keep = way_to_keep(catalogue, subject).clause
            return Account(
                f"its section is `{asked}`, not `{meant}`, {keeper}",
                f'write `section("{meant}")` if that was meant; otherwise {keep}',
            )
    return None
