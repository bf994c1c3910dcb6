"""Which bytes each symbol covers, and which bytes are code."""

from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike

from keepmark.analysis.lone import avr_layout
from keepmark.analysis.lone.symbols import Role, SymbolTable, holds_content
from keepmark.graph.arrays import Ints, Mask
from keepmark.objects.code.references import Runs
from keepmark.objects.elf import constants as elf
from keepmark.objects.elf.memory import Memory, row_holding
from keepmark.objects.traits import NO_ROW


class Content(IntEnum):
    NONE = 0  # between sections, or one of the linker's tables
    DATA = 1
    CODE = 2
    THUMB = 3


# Arm, AArch64 and RISC-V say with these symbols where code and data alternate.
MAPPING = {b"$d": Content.DATA, b"$a": Content.CODE, b"$x": Content.CODE, b"$t": Content.THUMB}


class Extents:
    """A row for each address at which symbols start. Where symbols overlap, the later takes over."""

    def __init__(self, memory: Memory, symbols: SymbolTable, limits: Ints) -> None:
        """A symbol of no stated size runs up to the next, or to the next of `limits`."""
        self._memory, self._symbols = memory, symbols
        self.rows = np.flatnonzero(np.isin(symbols.role, (Role.DEFINITION, Role.STUB)))
        self.start, self.of_row = np.unique(symbols.start[self.rows], return_inverse=True)
        room = memory.ends[memory.area_at(self.start)] - self.start
        stated = np.zeros(len(self.start), np.int64)
        np.maximum.at(stated, self.of_row, np.clip(symbols.size[self.rows], 0, room[self.of_row]))
        reach = np.maximum.accumulate(_stated_ends(self.start, stated))
        self.is_nested = np.append(False, self.start[1:] < reach[:-1])[: len(stated)]
        self.is_sized = reach > self.start
        self._constants = avr_layout.constants(memory, symbols)
        stops = np.unique(np.concatenate([self.start, memory.ends, limits, self._constants]))
        following = stops[np.searchsorted(stops, self.start, "right")]
        self.end = np.where(
            self.is_sized, np.minimum(reach, np.append(self.start[1:], reach[-1:])), following
        )
        self.is_function = self.having(symbols.is_function)
        self.is_stub = ~self.having(symbols.role == Role.DEFINITION)
        self.marks, self.mark_contents = _mapping_symbols(symbols)
        self._changes, self._contents = self._find_contents()

    def having(self, by_symbol: Mask) -> Mask:
        """Which extents have a symbol for which this is true."""
        found = np.zeros(len(self.start), bool)
        found[self.of_row[by_symbol[self.rows]]] = True
        return found

    def at(self, addresses: Ints) -> Ints:
        return row_holding(self.start, self.end, addresses)

    def mark_before(self, addresses: Ints) -> Ints:
        """The place in `marks` of the last at or before each address, or -1."""
        return np.searchsorted(self._symbols.start[self.marks], addresses, "right") - 1

    def content_at(self, addresses: Ints) -> Ints:
        return np.append(self._contents, [Content.NONE])[
            np.searchsorted(self._changes, addresses, "right") - 1
        ]

    def runs(self, content: Content) -> Runs:
        rows = np.flatnonzero(self._contents[:-1] == content)
        start, end = self._changes[rows], self._changes[rows + 1]
        # A label inside a function does not end it.
        is_label = self.is_nested | (~self.having(self._symbols.type != elf.STT_NOTYPE) & ~self.is_sized)
        function = np.append(np.cumsum(~is_label), [NO_ROW])[self.at(start)]
        return Runs(start, end, np.where(function == NO_ROW, -1 - rows, function))

    def _find_contents(self) -> tuple[Ints, Ints]:
        """The addresses at which the content may change, and what it is from each on."""
        memory, symbols = self._memory, self._symbols
        is_arm = memory.target.machine == elf.EM_ARM
        usual = Content.THUMB if is_arm and memory.entry & 1 else Content.CODE
        marks = self.marks
        marked = np.append(self.mark_contents, usual)[self.mark_before(self.start)]
        is_thumb, is_typed = self.having(symbols.is_thumb), self.having(symbols.type != elf.STT_NOTYPE)
        named = np.where(self.is_function, Content.CODE, np.where(is_typed, Content.DATA, marked))
        # A firmware's constants often share a section with its code.
        has_constants_apart = any(each.name.startswith(".rodata") for each in memory.areas)
        unnamed = usual if has_constants_apart and not len(marks) else Content.DATA
        after: Ints = np.full(len(self.end), unnamed)
        if len(self._constants):  # An AVR has code everywhere else.
            unnamed = Content.CODE
            is_before, is_within = (
                np.searchsorted(self._constants, each, "right") == 1 for each in (self.end, self.start)
            )
            after = np.where(is_before, Content.DATA, Content.CODE)
            named[is_within & ~self.is_function] = Content.DATA
        is_plt = np.array([each.name.startswith((".plt", ".iplt")) for each in memory.areas], bool)
        # Of several at one address, the last counts.
        events: list[tuple[Ints, ArrayLike]] = [
            (self.end, after),
            (memory.starts, np.where(is_plt, Content.CODE, unnamed)),
            (self._constants, [Content.DATA, Content.CODE][: len(self._constants)]),
            (symbols.start[marks], self.mark_contents),
            (self.start, np.where(is_thumb, Content.THUMB, named)),
        ]
        addresses = np.concatenate([memory.ends, *(each for each, _ in events)])
        contents = np.concatenate([memory.ends * 0, *(np.broadcast_to(kind, len(at)) for at, kind in events)])
        changes, last = np.unique(addresses[::-1], return_index=True)
        areas = memory.area_at(changes)
        is_code = np.array([*(each.is_code for each in memory.areas), False])[areas]
        has_content = np.array([*map(holds_content, memory.areas), False])[areas]
        contents = contents[::-1][last]
        # Functions that run from RAM lie among data.
        is_code |= np.append(self.is_function, False)[self.at(changes)]
        is_code &= np.array([*(each.type != elf.SHT_NOBITS for each in memory.areas), False])[areas]
        return changes, np.select([~has_content, is_code], [Content.NONE, contents], Content.DATA)


def _stated_ends(starts: Ints, sizes: Ints) -> Ints:
    """Assembly may count a size from code before the label, as newlib's `strcmp` and avr-libc's floats do.

    Such a symbol ends partway through a later one. It is taken to end at the next that has a size.
    """
    ends, rows = starts + sizes, np.flatnonzero(sizes)
    last = rows[np.searchsorted(starts[rows], ends[rows]) - 1]
    too_long = np.flatnonzero(ends[last] > ends[rows])
    ends[rows[too_long]] = starts[rows[too_long + 1]]
    return ends


def _mapping_symbols(symbols: SymbolTable) -> tuple[Ints, Ints]:
    """Their rows in order of address, and the content that each announces."""
    contents = np.zeros(len(symbols.start), np.int64)
    for prefix, content in MAPPING.items():
        contents[symbols.strings.start_with(prefix) & (symbols.role == Role.LABEL)] = content
    rows = np.flatnonzero((contents != Content.NONE) & (symbols.area != NO_ROW))
    # An empty section leaves one at the address of the next, and the later one counts.
    rows = rows[np.argsort(symbols.start[rows], kind="stable")]
    return rows, contents[rows]
