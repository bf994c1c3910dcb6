"""Which COMDAT sections compete and go together, where a linker departs from the specification."""

import numpy as np

from keepmark.graph.arrays import Ints, Mask
from keepmark.link import resolve
from keepmark.link.facts import NOT_LOADED
from keepmark.objects.coff import constants as coff
from keepmark.objects.coff.reader import CoffObjects
from keepmark.objects.strings import NO_NAME
from keepmark.objects.tables import Groups, Tables
from keepmark.objects.traits import NO_ROW, Trait

UNWIND_PREFIXES = (b".pdata$", b".xdata$", b".eh_frame$")


def by_section_name(objects: CoffObjects) -> Tables:
    """GNU ld knows no association: a section loses to an earlier one of the same name and first symbol."""
    tables, sections = objects.tables, objects.tables.sections
    competes = ~np.isin(sections.type, (coff.SELECT_NODUPLICATES, coff.SELECT_ASSOCIATIVE))
    rows = np.flatnonzero((sections.flags & coff.SCN_LNK_COMDAT != 0) & competes)
    leaders = tables.names.strings.pick(np.append(tables.symbols.name, [0])[objects.leaders[rows]])
    names = tables.section_names.pick(rows)
    keys = [
        name if b"$" in name else name + b"$" + leader for name, leader in zip(names, leaders, strict=True)
    ]
    groups = np.full(len(sections.file), NO_ROW, np.int32)
    groups[rows] = np.arange(len(rows))
    signatures = tables.names.intern(keys)
    return tables._replace(
        sections=sections._replace(group=groups), groups=Groups(sections.file[rows], signatures)
    )


def with_named_unwind_data(objects: CoffObjects) -> Tables:
    """For MinGW, lld takes `.pdata$f` and `.xdata$f` to be associated with `.text$f`."""
    tables, sections = objects.tables, objects.tables.sections
    # `strip` may have taken the symbol that holds the selection, and then lld drops the section.
    is_head = (sections.type != 0) & (sections.linked == NO_ROW)

    def suffixes(chosen: Mask) -> list[tuple[tuple[int, bytes], int]]:
        rows = np.flatnonzero(chosen)
        names = (name.partition(b"$")[2] for name in tables.section_names.pick(rows))
        return list(zip(zip(sections.file[rows].tolist(), names, strict=True), rows.tolist(), strict=True))

    functions = dict(suffixes(is_head & sections.has(Trait.CODE)))
    for key, row in suffixes(is_head & tables.section_names.start_with(*UNWIND_PREFIXES)):
        if key in functions:
            sections.linked[row], sections.group[row] = functions[key], sections.group[functions[key]]
    return tables


def duplicate_sections(tables: Tables, file_order: Ints, prefers_largest: bool) -> Mask:
    sections, groups = tables.sections, tables.groups
    order = file_order[groups.file].astype(np.int64)
    if prefers_largest:
        heads = np.flatnonzero((sections.group != NO_ROW) & (sections.linked == NO_ROW))
        contested = groups.signature[sections.group[heads[sections.type[heads] == coff.SELECT_LARGEST]]]
        heads = heads[np.isin(groups.signature[sections.group[heads]], contested[contested != NO_NAME])]
        heads = heads[order[sections.group[heads]] != NOT_LOADED]
        order[sections.group[heads]] -= (sections.size[heads] + 1) * (len(file_order) + 1) + 1
    # With each group as a file of its own, any order can be given.
    return resolve.duplicate_sections(
        tables._replace(groups=groups._replace(file=np.arange(len(order)))), order
    )
