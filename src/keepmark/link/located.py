"""Finds each kept definition of a link among the symbols of its image."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keepmark.graph.arrays import Ints, Mask
from keepmark.hosts import as_bytes
from keepmark.link.model import Link
from keepmark.objects.contents import Contents
from keepmark.objects.strings import NO_NAME
from keepmark.objects.symbols import ImageSymbols, read_symbols
from keepmark.objects.traits import NO_ROW, Binding


class LinkedSymbols(NamedTuple):
    """An image's symbols, with each one's number among the link's names. A large table is slow to read."""

    image: Contents
    symbols: ImageSymbols
    numbers: Ints

    @classmethod
    def read(cls, image: Contents, link: Link) -> "LinkedSymbols":
        symbols = read_symbols(image)
        return cls(image, symbols, link.names.find_all(symbols.names))


def image_symbol_rows(link: Link, is_present: Mask, linked: LinkedSymbols) -> Ints:
    """For each definition that `is_present`, its symbol's row; NO_ROW unless only one can be meant."""
    definitions, symbols, names = link.definitions, linked.symbols, linked.numbers
    found = np.full(len(definitions.name), NO_ROW)
    is_free = names != NO_NAME

    def pair(ours: Sequence[Ints], theirs: Sequence[Ints], among: Mask | bool, within: Mask | bool) -> None:
        rows = np.flatnonzero(is_present & (found == NO_ROW) & among)
        others = np.flatnonzero(is_free & within)
        if not (len(rows) and len(others)):
            return
        keys = _keys([np.append(left[rows], right[others]) for left, right in zip(ours, theirs, strict=True)])
        left, right = _unique_pairs(keys[: len(rows)], keys[len(rows) :])
        found[rows[left]], is_free[others[right]] = others[right], False

    sources = np.append(link.names.find_all(symbols.sources), [0])[symbols.source]
    ours, theirs = (definitions.name, definitions.source, definitions.size), (names, sources, symbols.size)
    # Globals go first, so that they are not rivals of the statics. A hidden one is local in the image.
    pair(ours[:1], theirs[:1], definitions.binding != Binding.LOCAL, symbols.is_global)
    # Then by name, with source and size. A library's objects may have no source's name, or several the same.
    for key in ((0,), (0, 1), (0, 1, 2), (0, 2), (0,)):
        pair([ours[at] for at in key], [theirs[at] for at in key], True, True)
    # GNU ld names an object that has no file symbol itself. See `elf_link_input_bfd` in BFD's elflink.c.
    if (is_free & (symbols.size > 0)).any():
        numbers = {name: row for row, name in enumerate(symbols.sources)}
        objects = (as_bytes(os.path.basename(each.member or each.path)) for each in link.files)
        listed = np.array([*map(numbers.get, symbols.sources), NO_ROW])[symbols.source]
        named = np.array([numbers.get(each, len(symbols.sources)) for each in objects])[definitions.file]
        pair((definitions.name, named), (names, listed), definitions.source == 0, True)
    # A linker writes each object's statics together, so one that lies between two of an object is its too.
    if (is_free & (symbols.size > 0)).any():
        paired = np.flatnonzero((found != NO_ROW) & (definitions.binding == Binding.LOCAL))
        paired = paired[np.argsort(found[paired])]
        files = np.concatenate([[NO_ROW], definitions.file[paired], [NO_ROW]])
        place = np.searchsorted(found[paired], np.arange(len(names)))
        is_between = files[place] == files[place + 1]
        pair(
            (definitions.name, definitions.file, definitions.size),
            (names, files[place], symbols.size),
            True,
            is_between,
        )
    return found


def with_namesakes_paired(link: Link, is_present: Mask, linked: LinkedSymbols, found: Ints) -> Ints:
    """Pairs in their order those that `image_symbol_rows` left, if name and size agree.

    That may swap two of them, so it serves for sizes and not for addresses.
    """
    definitions, is_free = link.definitions, linked.numbers != NO_NAME
    is_free[found[found != NO_ROW]] = False
    rows, others = np.flatnonzero(is_present & (found == NO_ROW)), np.flatnonzero(is_free)
    sides = (definitions.name, linked.numbers), (definitions.size, linked.symbols.size)
    keys = _keys([np.append(left[rows], right[others]) for left, right in sides])
    turns = np.concatenate([_turns(each) for each in np.split(keys, [len(rows)])])
    left, right = _unique_pairs(*np.split(_keys([keys, turns]), [len(rows)]))
    found = found.copy()
    found[rows[left]] = others[right]
    return found


def _turns(keys: Ints) -> Ints:
    """How many equal keys come before each."""
    order, turns = np.argsort(keys, kind="stable"), np.zeros(len(keys), np.int64)
    turns[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return turns


def _keys(columns: list[Ints]) -> Ints:
    """One small number for each distinct row."""
    keys = columns[0]
    for column in columns[1:]:  # `unique` along an axis is ten times slower
        numbers = np.unique(column, return_inverse=True)[1]
        keys = np.unique(keys.astype(np.int64) * len(numbers) + numbers, return_inverse=True)[1]
    return keys


def _unique_pairs(left: Ints, right: Ints) -> tuple[Ints, Ints]:
    """The places of the keys that occur exactly once on each side."""
    size = max(left.max(initial=0), right.max(initial=0)) + 1
    is_single = (np.bincount(left, minlength=size) == 1) & (np.bincount(right, minlength=size) == 1)
    place = np.zeros(size, np.int64)
    place[right] = np.arange(len(right))
    chosen = np.flatnonzero(is_single[left])
    return chosen, place[left[chosen]]
