"""The tables that a linker gathers from many files, between two bounds that live code reads."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from keepmark.graph.kinds import Edge
from keepmark.link.facts import State
from keepmark.names import is_chosen_section
from keepmark.objects.traits import NO_ROW, Binding, SymbolKind, Trait
from keepmark.query.items import LinkedImage, Section, Symbol
from keepmark.record import codec


class Table(NamedTuple):
    start: int
    bound: str  # the symbol at its start
    entries: list[Symbol]  # by address


def gathered_tables(image: LinkedImage) -> Iterator[Table]:
    """Only those that hold nothing but data in sections that the project chose."""
    record, located = image.record, image.record.part(codec.ADDRESSES)
    if located is None:
        return
    definitions, outputs = record.definitions, np.asarray(located.output)
    addresses, sizes = np.asarray(located.address).astype(np.uint64), np.asarray(definitions.size)
    sections = np.asarray(record.nodes.section)[np.asarray(definitions.node)]
    is_marker = np.asarray(record.sections.traits)[sections] & Trait.SYNTHETIC != 0
    is_marker |= np.asarray(definitions.kind) == SymbolKind.DATA
    bounds = {
        int(addresses[row]): record.symbol(row)
        for row in np.flatnonzero(is_marker & (sizes == 0) & (outputs != NO_ROW)).tolist()
        if image.nodes.referrers(definitions.node[row], Edge.REFERENCE, Edge.SCRIPT)
    }
    rows = np.flatnonzero((outputs >= 0) & (sizes > 0))
    found, firsts = np.unique(addresses[rows], return_index=True)  # without aliases
    rows = rows[firsts]
    for start, stop in pairwise(sorted(bounds)):
        first, end = np.searchsorted(found, np.array([start, stop], np.uint64)).tolist()
        if first < end and all(_may_be_entry(image.symbol(row)) for row in map(int, rows[first:end])):
            output = record.footprint.outputs[outputs[rows[first]]]
            if start >= output.start and not output.traits & Trait.ZERO_FILL:
                yield Table(start, bounds[start], list(map(image.symbol, rows[first:end].tolist())))


def _may_be_entry(symbol: Symbol) -> bool:
    is_placed = "section" in symbol.marks or is_chosen_section(symbol.section.name)
    return symbol.object.is_own and is_placed and symbol.is_data


def unnamed_losses(image: LinkedImage) -> Iterator[Section]:
    """The project's lost sections that hold data with no mark, under a name that someone chose."""
    record, sections = image.record, image.record.sections
    is_lost = np.isin(sections.state, (State.COLLECTED, State.BOUNDS_ONLY, State.NOT_LOADED))
    is_lost &= np.asarray(sections.size) > 0
    is_lost &= (
        np.asarray(sections.traits) & (Trait.ALLOC | Trait.CODE | Trait.MERGE | Trait.UNWIND) == Trait.ALLOC
    )
    # A section in a group, or linked to another, is meant to go when that does.
    is_lost &= (np.asarray(sections.group) == NO_ROW) & (np.asarray(sections.linked) == NO_ROW)
    is_lost &= ~np.isin(sections.file, list(record.system_files))
    # Assembly's own labels have no type, and stand for no mark.
    definitions = record.definitions
    is_label = np.asarray(definitions.kind) == SymbolKind.OTHER
    is_label &= np.asarray(definitions.binding) == Binding.LOCAL
    is_lost[np.asarray(record.nodes.section)[np.asarray(definitions.node)[~is_label]]] = False
    found = (Section(image, row) for row in np.flatnonzero(is_lost).tolist())
    return (each for each in found if is_chosen_section(each.name))
