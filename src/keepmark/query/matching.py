"""Telling which definitions of two links are the same one, without demangling any."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keepmark.demangle import without_suffix
from keepmark.graph.arrays import Ints, Mask, among
from keepmark.hosts import as_bytes, as_text
from keepmark.model.evidence import UNKNOWN_FILE
from keepmark.objects.contents import Format
from keepmark.objects.elf.constants import SHF_TLS
from keepmark.objects.traits import NO_ROW, Binding, Trait
from keepmark.query.groups import source_path
from keepmark.query.sizes import kept_mask
from keepmark.query.symtab import Symtab
from keepmark.record import codec
from keepmark.record.reader import Record

RUST_HASH = re.compile(rb"17h[0-9a-f]{16}E$")


class Keyed(NamedTuple):
    """A key stands for one definition in both links. Its clones and split-off parts share it."""

    keys: Ints  # by row of the definitions
    rows: Ints  # for each piece of the image that is compared, the row that it goes by
    sizes: Ints  # of those pieces
    outputs: Ints  # the section of the image that each lies in, or NO_ROW


def match(old: Symtab, new: Symtab) -> tuple[Keyed, Keyed]:
    """For two links of which as much is known. A piece is a kept node that has a name."""
    sides = old, new
    numbers: dict[bytes, int] = {}
    kept = [np.flatnonzero(_is_kept(side)) for side in sides]
    keys = _told_apart(sides, [_name_keys(side, numbers) for side in sides], kept, is_uneven=False)
    old_rows = _one_a_node(old, kept[0], among(keys[0][kept[0]], keys[1][kept[1]]))
    new_rows = _one_a_node(new, kept[1], among(keys[1][kept[1]], keys[0][kept[0]]))
    return _by_node(old, keys[0], old_rows), _by_node(new, keys[1], new_rows)


def match_symbols(richer: Symtab, poorer: Symtab) -> tuple[Keyed, Keyed]:
    """For two links of which more is known on one side. A piece is a symbol with a size, and its aliases.

    That is what an image's symbol table shows. Where it does not show their files, namesakes count as one.
    """
    numbers: dict[bytes, int] = {}
    sides = richer, poorer
    keys = [_name_keys(side, numbers) for side in sides]
    rich, poor = (
        np.flatnonzero(_is_kept(side) & (np.asarray(side.record.definitions.size) > 0)) for side in sides
    )
    # Where a record could not tell namesakes apart in its image, it does not know which of them are aliases.
    is_lost = _is_unlocated(richer, rich)
    made = (as_bytes(name) for output in richer.record.footprint.outputs for name in output.symbols)
    unknown = [*keys[0][rich[is_lost]].tolist(), *(numbers.get(_plain(name), -1) for name in made)]
    rich, poor = (rows[~np.isin(key[rows], unknown)] for key, rows in zip(keys, (rich, poor), strict=True))
    facts = poorer.record.part(codec.IMAGE_FACTS)
    if is_stripped_copy(poorer.record, richer.record):
        is_left = np.isin(_places(richer, rich)[0], _places(poorer, poor)[0])
        rich = rich[among(keys[0][rich], keys[1][poor]) & is_left]
    elif facts and facts.has_symbols and facts.has_locals:
        # An image credits bytes that a linker merged to one file, whichever files their names came from.
        merged = [
            key[rows[_is_alias(side, rows)]]
            for side, key, rows in zip(sides, keys, (rich, poor), strict=True)
        ]
        rows = [
            each[~np.isin(key[each], np.concatenate(merged))]
            for key, each in zip(keys, (rich, poor), strict=True)
        ]
        keys = _told_apart(sides, keys, rows, is_uneven=True)
    else:  # A stripped image does not show that it lacks a name.
        rich = rich[among(keys[0][rich], keys[1][poor]) & _outlasts_strip(richer, rich, poorer)]
    return (
        _by_address(richer, keys[0], rich, among(keys[0][rich], keys[1][poor])),
        _by_address(poorer, keys[1], poor, among(keys[1][poor], keys[0][rich])),
    )


def is_stripped_copy(record: Record, other: Record) -> bool:
    """Whether an image has the other's bytes and fewer symbols. By itself it may show no sign of the loss."""
    ours, theirs = record.image, other.image
    if not (ours.symbols and theirs.symbols and record.part(codec.IMAGE_FACTS)):
        return False
    return ours.fingerprint == theirs.fingerprint and ours.symbols[0] < theirs.symbols[0]


def _is_alias(symtab: Symtab, rows: Ints) -> Mask:
    """Which of these have the address of another of them."""
    addresses, shown = _places(symtab, rows)
    distinct, counts = np.unique(addresses[shown != NO_ROW], return_counts=True)
    return np.isin(addresses, distinct[counts > 1])


def _outlasts_strip(symtab: Symtab, rows: Ints, stripped: Symtab) -> Mask:
    """A static goes, as does a part such as `f.cold`, even if it has the key of a global that stays."""
    record, left = symtab.record, set(stripped.record.all_names())
    is_whole = np.array(
        [
            b"." not in name.partition(b"@")[0] or name in left or RUST_HASH.search(name) is not None
            for name in record.all_names()
        ],
        bool,
    )
    is_static = np.take(record.definitions.binding, rows) == Binding.LOCAL
    outlasts: Mask = is_whole[np.take(record.definitions.name, rows)] & ~is_static
    return outlasts


def _by_node(symtab: Symtab, keys: Ints, rows: Ints) -> Keyed:
    weights = np.take(symtab.record.nodes.weight, np.take(symtab.record.definitions.node, rows))
    return Keyed(keys, rows, weights.astype(np.int64), _outputs(symtab, rows))


def _by_address(symtab: Symtab, keys: Ints, rows: Ints, is_in_both: Mask) -> Keyed:
    """Of several names at one address, both sides choose the same: the largest that both have."""
    addresses, shown = _places(symtab, rows)
    sizes = np.take(symtab.record.definitions.size, rows).astype(np.int64)
    places = np.where(shown == NO_ROW, np.take(symtab.record.definitions.node, rows), addresses)
    order = np.lexsort((keys[rows], -sizes, ~is_in_both, places, shown))
    is_first = np.ones(len(order), bool)
    is_first[1:] = (np.diff(places[order]) != 0) | (np.diff(shown[order]) != 0)
    chosen = order[is_first]
    outputs = np.where(shown < 0, _outputs(symtab, rows), shown)
    return Keyed(keys, rows[chosen], sizes[chosen], outputs[chosen])


def _is_unlocated(symtab: Symtab, rows: Ints) -> Mask:
    """Which of these should have an address and lack one. A thread's variable never has one."""
    record = symtab.record
    flags = np.take(
        record.sections.flags, np.take(record.nodes.section, np.take(record.definitions.node, rows))
    )
    is_unlocated: Mask = (_places(symtab, rows)[1] == NO_ROW) & (flags.astype(np.int64) & SHF_TLS == 0)
    return is_unlocated & (record.format is Format.ELF and record.part(codec.ADDRESSES) is not None)


def _places(symtab: Symtab, rows: Ints) -> tuple[Ints, Ints]:
    """The address and the section that the image's symbol table gives each. NO_ROW is an unknown section."""
    if (table := symtab.record.part(codec.ADDRESSES)) is None:
        return np.zeros_like(rows), np.full_like(rows, NO_ROW)
    return np.take(table.address, rows).astype(np.int64), np.take(table.output, rows).astype(np.int64)


def _outputs(symtab: Symtab, rows: Ints) -> Ints:
    record = symtab.record
    return np.take(
        record.sections.output, np.take(record.nodes.section, np.take(record.definitions.node, rows))
    )


def _name_keys(symtab: Symtab, numbers: dict[bytes, int]) -> Ints:
    record = symtab.record
    symbols = record.all_names()
    plain = (
        _plain(symbol) if b"." in symbol or b"@@" in symbol or symbol[-20:-17] == b"17h" else symbol
        for symbol in symbols
    )
    keys = np.array([numbers.setdefault(symbol, len(numbers)) for symbol in plain], np.int64)
    return keys.take(record.definitions.name)


def _plain(symbol: bytes) -> bytes:
    unversioned = symbol.partition(b"@@")[0]
    return RUST_HASH.sub(b"", as_bytes(without_suffix(as_text(unversioned))))


def _told_apart(
    sides: Sequence[Symtab], names: list[Ints], kept: Sequence[Ints], is_uneven: bool
) -> list[Ints]:
    """Keys in which statics of one name differ: by their source's name, and then by its folders.

    Each step applies only to the names that still need it, since LTO or a move must not make the rest new.
    Where more is known of one link, it also applies only if both links know each of those files.
    """
    # From here on, the rows and the files of the second link follow those of the first.
    first_rows, first_files = len(names[0]), len(sides[0].record.files)
    paths = [_parts_of(side, row) for side in sides for row in range(len(side.record.files))]
    files = np.concatenate([np.asarray(side.record.definitions.file, np.int64) for side in sides])
    files[first_rows:] += first_files
    keys, rows = np.concatenate(names), (kept[0], kept[1] + first_rows)
    places = _numbered(paths)[files]
    for depth in range(1, max(map(len, paths)) + 1):
        shared = np.concatenate([in_several(keys[each], places[each]) for each in rows])
        if not len(shared):
            break
        ends = _numbered([each[:depth] for each in paths])
        if is_uneven:
            is_named = np.array([each[0] != UNKNOWN_FILE for each in paths], bool)
            is_known = (np.isin(ends, np.intersect1d(ends[:first_files], ends[first_files:])) & is_named)[
                files
            ]
            shared = np.setdiff1d(shared, np.concatenate([keys[each[~is_known[each]]] for each in rows]))
        is_shared = np.isin(keys, shared)
        pairs = keys[is_shared] << 32 | ends[files[is_shared]]
        keys[is_shared] = keys.max() + 1 + np.unique(pairs, return_inverse=True)[1]
    return [keys[:first_rows], keys[first_rows:]]


def _numbered(paths: Sequence[tuple[str, ...]]) -> Ints:
    numbers: dict[tuple[str, ...], int] = {}
    return np.array([numbers.setdefault(each, len(numbers)) for each in paths], np.int64)


def in_several(keys: Ints, places: Ints) -> Ints:
    """The keys that come with more than one place."""
    some_place = np.zeros(keys.max(initial=0) + 1, np.int64)
    some_place[keys] = places
    found: Ints = keys[some_place[keys] != places]
    return found


def _parts_of(symtab: Symtab, row: int) -> tuple[str, ...]:
    """A source's name without its suffix, and then its folders from the inside out."""
    file, path = symtab.record.files[row], source_path(symtab, row, is_portable=True)
    *folders, name = path.split("/")
    if file.member and name == os.path.basename(file.path):  # Its source is not known.
        folders, name = [*folders, name], file.member
    return name.partition(".")[0], *reversed(folders)


def _is_kept(symtab: Symtab) -> Mask:
    """By row. A definition that lost to another may still name bytes in a kept section."""
    record = symtab.record
    nodes = np.asarray(record.definitions.node)
    traits = np.asarray(record.sections.traits)[np.asarray(record.nodes.section)[nodes]]
    has_won = np.asarray(record.definitions.winner) == np.arange(len(nodes))
    kept: Mask = kept_mask(record)[nodes] & has_won & (traits & Trait.ALLOC.value != 0)
    return kept


def _one_a_node(symtab: Symtab, rows: Ints, is_in_both: Mask) -> Ints:
    """The best of each node's names that the other link keeps too, or else its best."""
    nodes = np.asarray(symtab.record.definitions.node)[rows].astype(np.int64)
    order = np.argsort(2 * nodes + ~is_in_both, kind="stable")
    is_first: Mask = np.diff(nodes[order], prepend=-1) != 0
    return rows[order[is_first]]
