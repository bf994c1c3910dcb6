"""Which bytes each symbol covers, and which bytes are code."""

from enum import IntEnum
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from keepmark.analysis.lone import avr_layout
from keepmark.analysis.lone.padding import MOST_PADDING, trailing_padding
from keepmark.analysis.lone.symbols import SymbolRole, SymbolTable, holds_content, initialiser_slots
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
    """A row for each address at which symbols start. Where symbols overlap, the later takes over.

    A symbol of no stated size runs on, up to `end`, until something shows that other bytes start. Code may
    run on into another file's, as `_init` does. So `filled_end` leaves out the padding, and `own_end` that
    code too. Own sizes come from here, whether or not the link was watched.
    """

    def __init__(self, memory: Memory, symbols: SymbolTable, limits: Ints | None = None) -> None:
        """`limits` are the starts and ends of input sections, if a map gives them."""
        self._memory, self._symbols = memory, symbols
        self.rows = np.flatnonzero(np.isin(symbols.role, (SymbolRole.DEFINITION, SymbolRole.STUB)))
        self.start, self.of_row = np.unique(symbols.start[self.rows], return_inverse=True)
        room = memory.ends[memory.area_at(self.start)] - self.start
        stated = np.zeros(len(self.start), np.int64)
        np.maximum.at(stated, self.of_row, np.clip(symbols.size[self.rows], 0, room[self.of_row]))
        reach = np.maximum.accumulate(_stated_ends(self.start, stated))
        self.is_nested = np.append(False, self.start[1:] < reach[:-1])[: len(stated)]
        self.is_sized = reach > self.start
        self._constants = avr_layout.constants(memory, symbols)
        self.is_function = self.having(symbols.is_function)
        self.is_stub = ~self.having(symbols.role == SymbolRole.DEFINITION)
        self.marks, self.mark_contents = _mapping_symbols(symbols)
        self.end = np.minimum(reach, np.append(self.start[1:], reach[-1:]))
        self.filled_end, self.own_end = self.end.copy(), self.end.copy()
        self._end_unsized(np.flatnonzero(~self.is_sized), limits)

    def _end_unsized(self, rows: Ints, limits: Ints | None) -> None:
        memory, symbols, start = self._memory, self._symbols, self.start[rows]
        areas = [memory.areas[row] for row in memory.area_at(start).tolist()]
        marked = np.append(self.mark_contents, Content.CODE)[self.mark_before(start)]
        is_code = np.array([each.is_code for each in areas], bool) & (marked >= Content.CODE)
        is_code &= ~self.having(symbols.type == elf.STT_OBJECT)[rows]
        is_code |= self.is_function[rows]

        places, is_new_file = symbols.start[self.marks], _starts_a_file(symbols, self.marks)
        slots = (at + n for at in initialiser_slots(memory, symbols).values() for n in (0, memory.word_size))
        new_data = places[is_new_file & (self.mark_contents == Content.DATA)]
        end = _next(start, np.concatenate([self.start, memory.ends, self._constants, new_data, *slots]))
        end = np.where(is_code, end, _next(start, symbols.start[symbols.role == SymbolRole.BOUND], end))
        own = _next(start, places[is_new_file], end)
        if limits is not None:
            limit = _next(start, limits, end)
            end = np.where((own > limit) & is_plausible(own - start, limit - start), end, limit)
            own = np.minimum(own, end)
        self.end[rows] = end
        for ends, found in (self.filled_end, end), (self.own_end, own):
            # A literal pool may end in zeros.
            is_pool = is_code & (
                np.append(self.mark_contents, 0)[self.mark_before(found - 1)] == Content.DATA
            )
            spans = zip(areas, start.tolist(), found.tolist(), is_code.tolist(), strict=True)
            ends[rows] = found - np.array([trailing_padding(memory, *each) for each in spans], int) * ~is_pool
        np.minimum(self.own_end, self.filled_end, out=self.own_end)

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
        changes, contents = self._contents
        return np.append(contents, [Content.NONE])[np.searchsorted(changes, addresses, "right") - 1]

    def runs(self, content: Content) -> Runs:
        changes, contents = self._contents
        rows = np.flatnonzero(contents[:-1] == content)
        start, end = changes[rows], changes[rows + 1]
        # A label inside a function does not end it.
        is_label = self.is_nested | (~self.having(self._symbols.type != elf.STT_NOTYPE) & ~self.is_sized)
        function = np.append(np.cumsum(~is_label), [NO_ROW])[self.at(start)]
        return Runs(start, end, np.where(function == NO_ROW, -1 - rows, function))

    @cached_property
    def _contents(self) -> tuple[Ints, Ints]:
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


def is_plausible(sizes: Ints, known: Ints) -> Mask:
    """Whether a symbol that states no size may have this one, if its input section leaves it `known` bytes.

    It may run on a little, into padding or the next part of `.init`. Any more are bytes of another input that
    have no name, which an image alone cannot show.
    """
    is_near: Mask = sizes < known + MOST_PADDING
    return is_near


def _next(starts: Ints, stops: Ints, ends: Ints | None = None) -> Ints:
    """The first of `stops` after each start, but no later than its end."""
    stops = np.append(np.sort(stops), np.iinfo(np.int64).max)
    found = stops[np.searchsorted(stops, starts, "right")]
    return found if ends is None else np.minimum(found, ends)


def _starts_a_file(symbols: SymbolTable, marks: Ints) -> Mask:
    """Which mapping symbols lie where another file's bytes start. Empty sections leave several at one."""
    place = np.unique(symbols.start[marks], return_inverse=True)[1]
    keys = place << 32 | symbols.file[marks] + 1
    return ~np.isin(place, place[np.isin(keys - (1 << 32), keys)])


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
        contents[symbols.strings.start_with(prefix) & (symbols.role == SymbolRole.LABEL)] = content
    rows = np.flatnonzero((contents != Content.NONE) & (symbols.area != NO_ROW))
    # An empty section leaves one at the address of the next, and the later one counts.
    rows = rows[np.argsort(symbols.start[rows], kind="stable")]
    return rows, contents[rows]
