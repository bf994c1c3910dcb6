"""Joining the marks that a compile recorded to the definitions of a link."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from keepmark.demangle import FRAGMENT, earlier_names
from keepmark.graph.arrays import Ints
from keepmark.link.facts import State
from keepmark.link.model import Link
from keepmark.model.units import Marked, Unit
from keepmark.objects.traits import NO_ROW, Binding
from keepmark.record.schema import BoundUnit

RowsBySymbol = defaultdict[tuple[int, str | None], list[int]]


def bind(link: Link, units: Mapping[int, tuple[Unit, ...]]) -> Iterator[BoundUnit]:
    """`units` are by file."""
    candidates = _rows_by_file_and_symbol(link, units)
    for file, file_units in units.items():
        for unit in file_units:
            yield BoundUnit(
                file, unit, [_choose(link, candidates[file, each.symbol], each) for each in unit.definitions]
            )


def merged_units(link: Link, states: Ints, units: Mapping[int, tuple[Unit, ...]]) -> list[Unit]:
    """The units of what `ld -r` makes of this link, where statics of one name come to share an object."""
    definitions, orders = link.definitions, link.file_order
    is_copied = (definitions.binding == Binding.LOCAL) & (
        states[link.nodes.section[definitions.node]] == State.KEPT
    )
    places = orders[definitions.file].astype(np.int64) << 32 | definitions.position

    def renumbered(marked: Marked, row: int) -> Marked:
        if row != NO_ROW and definitions.winner[row] != row:
            return marked._replace(symbol=None, loss="overridden")
        if row == NO_ROW or marked.is_external:
            return marked
        namesakes = np.flatnonzero(definitions.name == definitions.name[row])
        before = np.count_nonzero(is_copied[namesakes] & (places[namesakes] < places[row]))
        return marked._replace(namesakes_before=int(before) if is_copied[row] else NO_ROW)

    return [
        unit._replace(definitions=tuple(map(renumbered, unit.definitions, rows)))
        for file, unit, rows in bind(link, units)
        if link.files[file].is_loaded
    ]


def _rows_by_file_and_symbol(link: Link, units: Mapping[int, tuple[Unit, ...]]) -> RowsBySymbol:
    """A symbol that LTO renamed or cloned is listed under its earlier name, unless that still exists."""
    marked_files = [file for file, each in units.items() if any(unit.definitions for unit in each)]
    definitions = link.definitions
    rows = np.flatnonzero(np.isin(definitions.file, marked_files))
    rows = rows[np.argsort(definitions.position[rows])]
    files = definitions.file[rows]
    symbols = map(os.fsdecode, link.names.strings.pick(definitions.name[rows]))
    is_optimised = link.sections.file[link.nodes.section[definitions.node[rows]]] != files
    found: RowsBySymbol = defaultdict(list)
    renamed = []
    for row, file, symbol, optimised in zip(
        rows.tolist(), files.tolist(), symbols, is_optimised, strict=True
    ):
        found[file, symbol].append(row)
        if optimised:
            renamed.append((FRAGMENT.search(symbol) is not None, len(symbol), symbol, file, row))
    for *_, symbol, file, row in sorted(renamed):
        for earlier in earlier_names(symbol)[1:]:
            found.setdefault((file, earlier), [row])
    return found


def _choose(link: Link, rows: list[int], marked: Marked) -> int:
    if len(rows) > 1:
        rows = [row for row in rows if (link.definitions.binding[row] != Binding.LOCAL) == marked.is_external]
    return rows[marked.namesakes_before] if 0 <= marked.namesakes_before < len(rows) else NO_ROW
