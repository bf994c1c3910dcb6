"""Joining the marks that a compile recorded to the definitions of a link."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from keepmark.link.model import Link
from keepmark.objects.demangle import FRAGMENT, earlier_names
from keepmark.objects.traits import NO_ROW, Binding
from keepmark.record.schema import Compiled
from keepmark.source.model import Marked, Unit


def bind(link: Link, units: Mapping[int, tuple[Unit, ...]]) -> Iterator[Compiled]:
    """`units` are by file."""
    candidates = _rows_by_file_and_symbol(link, units)
    for file, file_units in units.items():
        copies = Counter(_key(unit, marked) for unit in file_units for marked in unit.definitions)
        seen: Counter[tuple[str, str | None]] = Counter()
        for unit in file_units:
            rows = []
            for marked in unit.definitions:
                key, fitting = (
                    _key(unit, marked),
                    _fitting(link, candidates[file, marked.symbol], unit, marked),
                )
                # Statics from sources of one name, in different folders, stay in the order of their units.
                in_turn = fitting[seen[key]] if len(fitting) == copies[key] else NO_ROW
                rows.append(fitting[0] if len(fitting) == 1 else in_turn)
                seen[key] += 1
            yield Compiled(file, unit, rows)


def _key(unit: Unit, marked: Marked) -> tuple[str, str | None]:
    return os.path.basename(unit.source), marked.symbol


def _rows_by_file_and_symbol(
    link: Link, units: Mapping[int, tuple[Unit, ...]]
) -> defaultdict[tuple[int, str | None], list[int]]:
    """A symbol that LTO renamed or cloned is listed under its earlier name, unless that still exists."""
    marked_files = [file for file, each in units.items() if any(unit.definitions for unit in each)]
    definitions = link.definitions
    rows = np.flatnonzero(np.isin(definitions.file, marked_files))
    symbols = map(os.fsdecode, link.names.strings.pick(definitions.name[rows]))
    is_optimised = (
        link.sections.file[link.nodes.section[definitions.node[rows]]] != definitions.file[rows]
    ).tolist()
    found: defaultdict[tuple[int, str | None], list[int]] = defaultdict(list)
    renamed = []
    for row, file, symbol, was_optimised in zip(
        rows.tolist(), definitions.file[rows].tolist(), symbols, is_optimised, strict=True
    ):
        found[file, symbol].append(row)
        if was_optimised:
            renamed.append((FRAGMENT.search(symbol) is not None, len(symbol), symbol, file, row))
    for *_, symbol, file, row in sorted(renamed):
        for earlier in earlier_names(symbol)[1:]:
            found.setdefault((file, earlier), [row])
    return found


def _fitting(link: Link, rows: list[int], unit: Unit, marked: Marked) -> list[int]:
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
    return rows
