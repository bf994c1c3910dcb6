"""The marks that an object shows by itself, for assembly and for objects whose compile was not watched."""

from collections.abc import Iterator

from keepmark.demangle import OBJC_CATEGORY
from keepmark.model.evidence import EvidenceKind
from keepmark.model.units import Marked
from keepmark.names import is_c_family, is_chosen_section
from keepmark.objects.traits import NO_ROW, Binding, SymbolKind, Trait
from keepmark.query.catalogue import Catalogue, Subject

CATEGORY_PREFIX = "__OBJC_$_CATEGORY_"


def unwatched_files(catalogue: Catalogue) -> list[int]:
    """The user's objects of which the cache had no sure entry."""
    record = catalogue.record
    if record.evidence is EvidenceKind.IMAGE:  # No object was read, so none can show a mark.
        return []
    watched = record.system_files | catalogue.units.keys()
    return [row for row, file in enumerate(record.files) if row not in watched and file.order != 0]


def unwatched_count(catalogue: Catalogue) -> int:
    """How many of those were loaded, and would have an entry after a clean build."""
    files = (catalogue.record.files[row] for row in unwatched_files(catalogue))
    return sum(file.is_loaded and not file.is_rustcs for file in files)


def has_category(catalogue: Catalogue, file: int) -> bool:
    rows = catalogue.record.rows_by_file.get(file, ()) if catalogue.record.format_facts.has_categories else ()
    return any(catalogue.record.symbol(row).startswith(CATEGORY_PREFIX) for row in rows)


def _categories(catalogue: Catalogue) -> Iterator[Subject]:
    """Objective-C categories in the user's archives: the compiler marks each, and nothing names it."""
    record = catalogue.record
    for number in record.names_holding("\0" + CATEGORY_PREFIX) if record.format_facts.has_categories else ():
        is_category = OBJC_CATEGORY.fullmatch(catalogue.without_prefix(record.name(number)))
        for subject in map(catalogue.subject, record.rows_named(number)) if is_category else ():
            if subject.file not in record.system_files and record.files[subject.file].member is not None:
                symbol, source = record.symbol(subject.row), subject.unit.source if subject.unit else ""
                marked = Marked(catalogue.readable(symbol), symbol, source, 0, False, False, ("used",))
                yield subject._replace(marked=marked)


def inferred_subjects(catalogue: Catalogue) -> Iterator[Subject]:
    yield from _categories(catalogue)
    assembled = [
        file
        for file, units in catalogue.units.items()
        if not any(unit.compiler or is_c_family(unit.source) for unit in units)
    ]
    for file in sorted(unwatched_files(catalogue) + assembled):
        for row in catalogue.record.rows_by_file.get(file, ()):
            if subject := inferred(catalogue, row):
                yield subject


def inferred(catalogue: Catalogue, row: int) -> Subject | None:
    record = catalogue.record
    section, kind = record.section_of(row), record.definitions.kind[row]
    is_external = record.definitions.binding[row] != Binding.LOCAL
    if (
        not catalogue.has(section, Trait.ALLOC)
        or catalogue.has(section, Trait.UNWIND)
        or (kind == SymbolKind.OTHER and not is_external)
    ):
        return None
    name = record.section_name(section)
    # A section in a group, or linked to another, is meant to go when that does.
    stands_alone = record.sections.group[section] == record.sections.linked[section] == NO_ROW
    is_placed = stands_alone and is_chosen_section(name)
    is_retained = catalogue.has(section, Trait.RETAIN) and ",__objc_" not in name
    marks = ("retain",) * is_retained + ("section",) * is_placed
    if not marks:
        return None
    subject = catalogue.subject(row)
    source = subject.unit.source if subject.unit else catalogue.source_name(row) or ""
    is_function = catalogue.is_function(subject)
    names, placed_in = (catalogue.name_of(row), record.symbol(row)), name if is_placed else None
    marked = Marked(*names, source, 0, is_function, is_external, marks, placed_in)
    return subject._replace(marked=marked)
