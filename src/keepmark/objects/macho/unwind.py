"""Compact unwind entries and `__eh_frame`: which exception table and personality routine a function needs."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from keepmark.graph.arrays import Ints, Mask
from keepmark.objects.frames import frame_entries
from keepmark.objects.macho.reader import COMPACT_UNWIND, EH_FRAME, MachObjects
from keepmark.objects.macho.relocations import Fixups, decode
from keepmark.objects.places import place_keys
from keepmark.objects.traits import NO_ROW

# After a CIE's length and mark: its version, its augmentation, and four numbers of any length
CIE_HEAD = re.compile(rb".(z[A-Z]*)\0(?:[\x80-\xff]*[\x00-\x7f]){4}", re.DOTALL)
ENTRY_HEAD = 8
POINTER_SIZES = {0x3: 4, 0xB: 4, 0x4: 8, 0xC: 8}  # by DWARF encoding; any other is a word


class Unwinding(NamedTuple):
    """Pointers in pairs: each of `functions` needs what the same row of `needs` points to."""

    functions: Fixups
    needs: Fixups


class _Cie(NamedTuple):
    function_size: int
    table_size: int = 0  # of the pointer to the exception table, if FDEs have one
    personality: int | None = None  # where that pointer lies


def read_unwinding(objects: MachObjects, loaded: Mask, with_frames: bool) -> Iterator[Unwinding]:
    """`loaded` is by header."""
    yield _compact(objects, loaded)
    if with_frames:
        yield _frames(objects, loaded)


def _compact(objects: MachObjects, loaded: Mask) -> Unwinding:
    fixups = decode(objects, np.flatnonzero(loaded & objects.header_names.equal(COMPACT_UNWIND)))
    fields = fixups.offset % (8 + 3 * objects.target.word_size)  # the function comes first
    keys = place_keys(fixups.header, fixups.offset - fields)
    functions, needs = np.flatnonzero(fields == 0), np.flatnonzero(fields != 0)
    functions = functions[np.argsort(keys[functions])]
    needs = needs[np.isin(keys[needs], keys[functions])]
    return Unwinding(
        fixups.where(functions[np.searchsorted(keys[functions], keys[needs])]), fixups.where(needs)
    )


def _frames(objects: MachObjects, loaded: Mask) -> Unwinding:
    headers = np.flatnonzero(loaded & objects.header_names.equal(EH_FRAME) & (objects.sizes > 0))
    rows: list[tuple[int, int, int, int, int]] = []
    for header in headers.tolist():
        data = objects.contents_of(np.array([header]))
        # Without one of these augmentations, an FDE points to nothing but its own function.
        if b"zP" in data or b"zL" in data:
            rows += ((header, *pair) for pair in _pointer_pairs(data, objects.target.word_size))
    homes, *columns = np.array(rows, np.int64).reshape(-1, 5).T
    fixups = decode(objects, np.unique(homes))
    fixups = fixups.where(~fixups.is_subtracted)
    return Unwinding(*(_pointers(objects, fixups, homes, *columns[start : start + 2]) for start in (0, 2)))


def _pointer_pairs(data: bytes, word_size: int) -> Iterator[tuple[int, int, int, int]]:
    """Where an FDE's pointer to its function lies, and what it holds; and the same of each thing it needs."""

    def pointer(start: int, size: int) -> tuple[int, int]:
        return start, int.from_bytes(data[start : start + min(size, 4)], "little", signed=True)

    cies: dict[int, _Cie] = {}
    for start, cie_start in frame_entries(data, "<"):
        if start == cie_start:
            cies[start] = _read_cie(data, start, word_size)
        elif cie := cies.get(cie_start):
            function = pointer(start + ENTRY_HEAD, cie.function_size)
            if cie.personality is not None:
                yield (*function, cie.personality, 0)
            if cie.table_size:  # after the function's length, and that of the augmentation
                yield (*function, *pointer(start + ENTRY_HEAD + 2 * cie.function_size + 1, cie.table_size))


def _read_cie(data: bytes, start: int, word_size: int) -> _Cie:
    cie, head = _Cie(word_size), CIE_HEAD.match(data, start + ENTRY_HEAD)
    position = head.end() if head else start
    for letter in re.findall(rb"[PLR]", head[1]) if head else ():
        size = POINTER_SIZES.get(int.from_bytes(data[position : position + 1]) & 0xF, word_size)
        position += 1
        if letter == b"P":
            cie, position = cie._replace(personality=position), position + size
        else:
            cie = cie._replace(table_size=size) if letter == b"L" else cie._replace(function_size=size)
    return cie


def _pointers(objects: MachObjects, fixups: Fixups, homes: Ints, offsets: Ints, held: Ints) -> Fixups:
    """A pointer has a relocation, or holds the distance to a place in its own file; 0 is no pointer."""
    symbols, atoms, inner = np.full((3, len(homes)), NO_ROW, np.int64)
    rows = np.flatnonzero(held)
    addresses = objects.addresses[homes[rows]] + offsets[rows] + held[rows]
    atoms[rows], inner[rows] = objects.atom_at_address(objects.file_of_header[homes[rows]], addresses)
    wanted, keys = place_keys(homes, offsets), place_keys(fixups.header, fixups.offset)
    order = np.argsort(keys)
    rows = np.flatnonzero(np.isin(wanted, keys))
    found = fixups.where(order[np.searchsorted(keys[order], wanted[rows])])
    symbols[rows], atoms[rows], inner[rows] = found.symbol, found.target_atom, found.target_offset
    return Fixups(homes, offsets, symbols, atoms, inner, np.zeros(len(homes), bool))
