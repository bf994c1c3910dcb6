"""Telling which definitions of two links are the same one, without demangling any."""

import os
import re
from typing import NamedTuple

import numpy as np

from keepmark.demangle import without_suffix
from keepmark.graph.arrays import Ints, Mask, among
from keepmark.hosts import as_bytes, as_text
from keepmark.objects.traits import Trait
from keepmark.query.catalogue import Catalogue
from keepmark.query.sizes import kept_mask

RUST_HASH = re.compile(rb"17h[0-9a-f]{16}E$")


class Keyed(NamedTuple):
    """A key stands for one definition in both links. Its clones and split-off parts share it."""

    keys: Ints  # by row of the definitions
    rows: Ints  # for each kept node that has a name, the row that it goes by


def match(old: Catalogue, new: Catalogue) -> tuple[Keyed, Keyed]:
    sides = old, new
    numbers: dict[bytes, int] = {}
    names = [_name_keys(side, numbers) for side in sides]
    sources: dict[str, int] = {}
    files = [_file_keys(side, sources) for side in sides]
    kept = [np.flatnonzero(_is_kept(side)) for side in sides]

    # Only statics that share a name are told apart by file: LTO, or a move, must not make the rest new.
    has_namesakes = np.zeros(len(numbers), bool)
    for name, file, rows in zip(names, files, kept, strict=True):
        some_file = np.zeros(len(numbers), np.int64)
        some_file[name[rows]] = file[rows]
        has_namesakes[name[rows[some_file[name[rows]] != file[rows]]]] = True
    keys = [name << 32 | file * has_namesakes[name] for name, file in zip(names, files, strict=True)]
    old_rows = _one_a_node(old, kept[0], among(keys[0][kept[0]], keys[1][kept[1]]))
    new_rows = _one_a_node(new, kept[1], among(keys[1][kept[1]], keys[0][kept[0]]))
    return Keyed(keys[0], old_rows), Keyed(keys[1], new_rows)


def _name_keys(catalogue: Catalogue, numbers: dict[bytes, int]) -> Ints:
    record = catalogue.record
    symbols = record.all_names()
    plain = (_plain(symbol) if b"." in symbol or symbol[-20:-17] == b"17h" else symbol for symbol in symbols)
    keys = np.array([numbers.setdefault(symbol, len(numbers)) for symbol in plain], np.int64)
    return keys.take(record.definitions.name)


def _plain(symbol: bytes) -> bytes:
    return RUST_HASH.sub(b"", as_bytes(without_suffix(as_text(symbol))))


def _file_keys(catalogue: Catalogue, numbers: dict[str, int]) -> Ints:
    """By the source's own name, so that the two builds may lie in different folders."""
    keys = []
    for row, file in enumerate(catalogue.record.files):
        units = catalogue.units.get(row, ())
        name = os.path.basename(units[0].source if len(units) == 1 else file.member or file.path)
        keys.append(numbers.setdefault(name.partition(".")[0], len(numbers)) + 1)
    return np.array(keys, np.int64).take(catalogue.record.definitions.file)


def _is_kept(catalogue: Catalogue) -> Mask:
    """By row. A definition that lost to another may still name bytes in a kept section."""
    record = catalogue.record
    nodes = np.asarray(record.definitions.node)
    traits = np.asarray(record.sections.traits)[np.asarray(record.nodes.section)[nodes]]
    has_won = np.asarray(record.definitions.winner) == np.arange(len(nodes))
    kept: Mask = kept_mask(record)[nodes] & has_won & (traits & Trait.ALLOC.value != 0)
    return kept


def _one_a_node(catalogue: Catalogue, rows: Ints, is_in_both: Mask) -> Ints:
    """The best of each node's names that the other link keeps too, or else its best."""
    nodes = np.asarray(catalogue.record.definitions.node)[rows].astype(np.int64)
    order = np.argsort(2 * nodes + ~is_in_both, kind="stable")
    is_first: Mask = np.diff(nodes[order], prepend=-1) != 0
    return rows[order[is_first]]
