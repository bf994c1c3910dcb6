"""The marks that an object shows by itself, for assembly and for objects whose compile was not watched."""

from collections.abc import Iterator

from keepmark.demangle import OBJC_CATEGORY
from keepmark.model.evidence import EvidenceKind
from keepmark.model.units import Marked
from keepmark.names import is_c_family, is_chosen_section
from keepmark.objects.traits import NO_ROW, Binding, SymbolKind, Trait
from keepmark.query.symtab import SymbolRef, Symtab

CATEGORY_PREFIX = "__OBJC_$_CATEGORY_"


def unwatched_files(symtab: Symtab) -> list[int]:
    """The user's objects of which the cache had no sure entry."""
    record = symtab.record
    if record.evidence is EvidenceKind.IMAGE:  # No object was read, so none can show a mark.
        return []
    watched = record.system_files | symtab.units.keys()
    return [row for row, file in enumerate(record.files) if row not in watched and file.order != 0]


def unwatched_count(symtab: Symtab) -> int:
    """How many of those were loaded, and would have an entry after a clean build."""
    files = (symtab.record.files[row] for row in unwatched_files(symtab))
    return sum(file.is_loaded and not file.is_rustcs for file in files)


def has_category(symtab: Symtab, file: int) -> bool:
    rows = symtab.record.rows_by_file.get(file, ()) if symtab.record.format_facts.has_categories else ()
    return any(symtab.record.symbol(row).startswith(CATEGORY_PREFIX) for row in rows)


def _categories(symtab: Symtab) -> Iterator[SymbolRef]:
    """Objective-C categories in the user's archives: the compiler marks each, and nothing names it."""
    record = symtab.record
    for number in record.names_holding("\0" + CATEGORY_PREFIX) if record.format_facts.has_categories else ():
        is_category = OBJC_CATEGORY.fullmatch(symtab.without_prefix(record.name(number)))
        for sym in map(symtab.sym, record.rows_named(number)) if is_category else ():
            if sym.file not in record.system_files and record.files[sym.file].member is not None:
                symbol, source = record.symbol(sym.row), sym.unit.source if sym.unit else ""
                marked = Marked(symtab.readable(symbol), symbol, source, 0, False, False, ("used",))
                yield sym._replace(marked=marked)


def inferred_syms(symtab: Symtab) -> Iterator[SymbolRef]:
    yield from _categories(symtab)
    assembled = [
        file
        for file, units in symtab.units.items()
        if not any(unit.compiler or is_c_family(unit.source) for unit in units)
    ]
    for file in sorted(unwatched_files(symtab) + assembled):
        for row in symtab.record.rows_by_file.get(file, ()):
            if sym := inferred(symtab, row):
                yield sym


def inferred(symtab: Symtab, row: int) -> SymbolRef | None:
    record = symtab.record
    section, kind = record.section_of(row), record.definitions.kind[row]
    is_external = record.definitions.binding[row] != Binding.LOCAL
    if (
        not symtab.has(section, Trait.ALLOC)
        or symtab.has(section, Trait.UNWIND)
        or (kind == SymbolKind.OTHER and not is_external)
    ):
        return None
    name = record.section_name(section)
    # A section in a group, or linked to another, is meant to go when that does.
    stands_alone = record.sections.group[section] == record.sections.linked[section] == NO_ROW
    is_placed = stands_alone and is_chosen_section(name)
    is_retained = symtab.has(section, Trait.RETAIN) and ",__objc_" not in name
    marks = ("retain",) * is_retained + ("section",) * is_placed
    if not marks:
        return None
    sym = symtab.sym(row)
    source = sym.unit.source if sym.unit else symtab.source_name(row) or ""
    is_function = symtab.is_function(sym)
    names, placed_in = (symtab.name_of(row), record.symbol(row)), name if is_placed else None
    marked = Marked(*names, source, 0, is_function, is_external, marks, placed_in)
    return sym._replace(marked=marked)
