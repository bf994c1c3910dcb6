"""What a function needs only when an exception passes through it: its table, personality and types."""

import struct
from collections.abc import Iterator

import numpy as np

from keepmark.analysis.lone.symbols import SymbolTable
from keepmark.graph.arrays import Ints, ranges
from keepmark.objects.code.references import Basis, References
from keepmark.objects.elf import constants as elf
from keepmark.objects.elf.memory import Area, Memory, signed
from keepmark.objects.frames import frame_entries

# Pointer encodings, from the LSB's "Exception Frames"
FORMS = {0x02: "H", 0x03: "I", 0x04: "Q", 0x0A: "h", 0x0B: "i", 0x0C: "q"}
PC_RELATIVE, OMITTED = 0x10, 0xFF
# From the LSB's "Exception Frames": `.eh_frame_hdr` has a header, and then for each function two offsets from
# its own start, to the function and to its FDE. These first bytes give the version and the usual encodings.
SEARCH_TABLE_START, SEARCH_HEADER_SIZE, SEARCH_ENTRY_SIZE = b"\x01\x1b\x03\x3b", 12, 8
# From Arm's "Exception Handling ABI"
INDEX_ENTRY_SIZE, CANNOT_UNWIND, COMPACT = 8, 1, 0x80000000


def unwind_references(memory: Memory, symbols: SymbolTable) -> References:
    found = []
    for area in memory.areas:
        if area.name == ".eh_frame" and area.type != elf.SHT_NOBITS:
            found.append(_between(*_columns(memory, _Frames(memory, area).needs())))
        elif area.type == elf.SHT_ARM_EXIDX and memory.target.machine == elf.EM_ARM:
            found += _indexed(memory, symbols, area)
    return References.join(found)


def frame_sizes(memory: Memory) -> tuple[Ints, dict[str, Ints | int]]:
    """The function that each FDE describes, and by section the bytes that this costs."""
    areas = {each.name: each for each in memory.areas if each.type != elf.SHT_NOBITS}
    if ".eh_frame" not in areas:
        return np.zeros(0, np.int64), {}
    table = areas.get(".eh_frame_hdr")
    if table is None or bytes(memory.data(table)[:4]) != SEARCH_TABLE_START:
        functions, sizes = _columns(memory, _Frames(memory, areas[".eh_frame"]).sizes())
        return functions, {".eh_frame": sizes}
    # The search table is far quicker to read than the FDEs.
    count = min(int(memory.read(np.array([table.start + 8]), "u4")[0]), table.size // SEARCH_ENTRY_SIZE)
    entries = table.start + SEARCH_HEADER_SIZE + SEARCH_ENTRY_SIZE * np.arange(count)
    functions, frames = (table.start + memory.read(entries + offset, "i4") for offset in (0, 4))
    return functions, {".eh_frame": 4 + memory.read(frames, "u4"), table.name: SEARCH_ENTRY_SIZE}


def _columns(memory: Memory, pairs: Iterator[tuple[int, int]]) -> tuple[Ints, Ints]:
    try:
        first, second = np.array(list(pairs), np.int64).reshape(-1, 2).T
    except (struct.error, IndexError, KeyError, ValueError) as error:
        raise memory.image.contents.damaged("its unwind tables cannot be read") from error
    return first, second


def caught_types(
    memory: Memory, symbols: SymbolTable, starts: Ints, ends: Ints, pointers: References
) -> References:
    """The words of these exception tables that lead to type information, directly or through a pointer."""
    types = symbols.start[symbols.strings.start_with(b"_ZTI") & (symbols.section != elf.SHN_UNDEF)]
    cells = symbols.start[symbols.strings.start_with(b"DW.ref.")]
    wanted = np.concatenate([types, cells, pointers.site[np.isin(pointers.target, types)]])
    sites = ranges(starts, np.maximum(ends - starts - 3, 0))
    sites = sites[sites % 4 == 0]
    words = memory.read(sites, "i4")
    both = References.join([_between(sites, sites + words), _between(sites, words)])
    return both.where(np.isin(both.target, wanted) & np.tile(words != 0, 2))


def _between(sources: Ints, targets: Ints) -> References:
    return References.of(sources, sources, targets, Basis.CERTAIN)


def _indexed(memory: Memory, symbols: SymbolTable, area: Area) -> Iterator[References]:
    def relative(sites: Ints) -> Ints:
        return (sites + ((memory.read(sites) & 0x7FFFFFFF ^ 0x40000000) - 0x40000000)) & 0xFFFFFFFF

    entries = np.arange(area.start, area.end - INDEX_ENTRY_SIZE + 1, INDEX_ENTRY_SIZE)
    yield _between(relative(entries) & ~1, entries)
    second = memory.read(entries + 4)
    is_apart = (second != CANNOT_UNWIND) & (second & COMPACT == 0)
    tables = relative(entries[is_apart] + 4)
    yield _between(entries[is_apart], tables)
    sites = np.append(entries[~is_apart] + 4, tables)
    models = memory.read(sites)
    own = tables[memory.read(tables) & COMPACT == 0]
    yield _between(own, relative(own) & ~1)
    for number in range(3):
        if (routine := symbols.start_of(b"__aeabi_unwind_cpp_pr%d" % number)) is not None:
            yield _between(sites[models >> 24 == 0x80 + number], np.array(routine))


class _Frames:
    def __init__(self, memory: Memory, area: Area) -> None:
        self._data, self._start, self._target = bytes(memory.data(area)), area.start, memory.target
        self._at = 0

    def needs(self) -> Iterator[tuple[int, int]]:
        """A function's address, and that of something which it needs."""
        if b"zP" not in self._data and b"zL" not in self._data:
            return
        for function_form, table_form, personality in self._entries():
            if personality or table_form != OMITTED:
                function = self._pointer(function_form)
                self._pointer(function_form & 0xF)
                self._skip_number()
                yield from ((function, each) for each in (personality, self._pointer(table_form)) if each)

    def sizes(self) -> Iterator[tuple[int, int]]:
        for function_form, _, _ in self._entries():
            [length] = struct.unpack_from(self._target.order + "I", self._data, self._at - 8)
            yield self._pointer(function_form), 4 + length

    def _entries(self) -> Iterator[tuple[int, int, int]]:
        """Go to each FDE's first pointer, and give what its CIE says."""
        common: dict[int, tuple[int, int, int]] = {}
        for start, own in frame_entries(self._data, self._target.order):
            self._at = start + 8
            if start == own:
                common[start] = self._common()
            else:
                yield common[own]

    def _common(self) -> tuple[int, int, int]:
        """Of a CIE: how its FDEs encode their function and their table, and its personality routine."""
        letters = self._data[self._at + 1 : self._data.index(0, self._at + 1)]
        self._at += len(letters) + 2
        forms, personality = {"R": 0, "L": OMITTED}, 0
        if letters.startswith(b"z"):
            for _ in range(4):  # two alignments, the return register, and the length of what follows
                self._skip_number()
            for letter in letters[1:].decode():
                if letter in "RLP":
                    forms[letter], self._at = self._data[self._at], self._at + 1
                personality = self._pointer(forms["P"]) if letter == "P" else personality
        return forms["R"], forms["L"], personality

    def _skip_number(self) -> None:
        while self._data[self._at] & 0x80:
            self._at += 1
        self._at += 1

    def _pointer(self, form: int) -> int:
        if form == OMITTED:
            return 0
        layout = self._target.order + (FORMS[form & 0xF] if form & 0x7 else self._target.word)
        [value] = struct.unpack_from(layout, self._data, self._at)
        base = self._start + self._at if form & 0x70 == PC_RELATIVE and value else 0
        self._at += struct.calcsize(layout)
        return signed((base + value) % (1 << self._target.bits))
