"""Mistakes in the source that leave a definition with nothing referring to it."""

import re

from keepmark.explain.edits import edit_definition
from keepmark.link.facts import NameTrait
from keepmark.model.fixes import Action, Diagnosis, Edit, Fix
from keepmark.names import Likeness, is_like_a_handler, likeness, misspelt_section
from keepmark.objects.traits import NO_ROW, Binding
from keepmark.query import lookup
from keepmark.query.symtab import SymbolRef, Symtab

ONE_OVERLOAD = Fix.of('declare the one overload that C means `extern "C"`')


def with_c_linkage(symtab: Symtab, sym: SymbolRef) -> Fix:
    name, record = symtab.name(sym), symtab.record
    namesakes = (each for each in lookup.find(symtab, name) if each.row != NO_ROW and each.file == sym.file)
    symbols = {record.symbol(each.row).partition(".")[0] for each in namesakes if symtab.name(each) == name}
    if len(symbols) > 1:
        return ONE_OVERLOAD
    if sym.row != NO_ROW and symtab.name_has(record.symbol(sym.row), NameTrait.REFERENCED):
        return Fix.of('declare it `extern "C"`, here and in the C++ files that call it')
    return Fix.of(edit_definition(symtab, sym, Action.ADD_EXTERN_C))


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
        return Diagnosis(
            f"its symbol is `{symbol}`, and other code asks for `{plain}`", with_c_linkage(symtab, sym)
        )
    if rival != NO_ROW and record.definitions.binding[rival] == Binding.WEAK:
        where = symtab.whereabouts(symtab.sym(rival))
        return Diagnosis(
            f"its symbol is `{symbol}`, so it does not replace the weak `{plain}` in {where}",
            with_c_linkage(symtab, sym),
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
    asked = sym.marked and sym.marked.section
    if not asked or symtab.placing(sym):
        return None
    bounded = symtab.bounded_sections
    kept = {
        each.section for each in symtab.script.patterns if each.keep and re.fullmatch(r"[\w.]+", each.section)
    }
    if asked in bounded | kept or not (meant := misspelt_section(asked, sorted(bounded | kept))):
        return None
    keeper = "whose bounds the program reads" if meant in bounded else "which the script keeps"
    return Diagnosis(
        f"its section is `{asked}`, not `{meant}`, {keeper}", renaming_section(symtab, sym, meant)
    )
