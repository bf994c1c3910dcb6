"""Joining the marks that a compile recorded to the definitions of a link."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from keepmark.link.model import Link
from keepmark.objects.traits import NO_ROW, Binding
from keepmark.record.schema import Compiled
from keepmark.source.model import Marked, Unit


def bind(link: Link, units: Mapping[int, tuple[Unit, ...]]) -> Iterator[Compiled]:
    """`units` are by file."""
    candidates = _rows_by_file_and_symbol(link, units)
    for file, file_units in units.items():
        for unit in file_units:
            rows = [_take(link, candidates[file, marked.symbol], unit, marked) for marked in unit.definitions]
            yield Compiled(file, unit, rows)


def _rows_by_file_and_symbol(
    link: Link, units: Mapping[int, tuple[Unit, ...]]
) -> defaultdict[tuple[int, str | None], list[int]]:
    symbols = {marked.symbol for each in units.values() for unit in each for marked in unit.definitions}
    symbol_of = {link.names.find(os.fsencode(symbol)): symbol for symbol in symbols if symbol}
    rows = np.flatnonzero(np.isin(link.definitions.name, list(symbol_of)))
    files = link.sections.file[link.nodes.section[link.definitions.node[rows]]]
    found: defaultdict[tuple[int, str | None], list[int]] = defaultdict(list)
    for row, file, name in zip(
        rows.tolist(), files.tolist(), link.definitions.name[rows].tolist(), strict=True
    ):
        found[file, symbol_of[name]].append(row)
    return found


def _take(link: Link, rows: list[int], unit: Unit, marked: Marked) -> int:
    """After `ld -r` one object may hold statics of the same name from several sources."""
    definitions = link.definitions
    if len(rows) > 1:
        source = os.path.basename(os.fsencode(unit.source))
        rows = [
            row
            for row in rows
            if (
                definitions.binding[row] != Binding.LOCAL
                if marked.is_external
                else os.path.basename(link.names.strings[definitions.source[row]]) == source
            )
        ]
    return rows[0] if len(rows) == 1 else NO_ROW
