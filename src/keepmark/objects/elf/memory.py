"""A linked ELF image as its program sees it: bytes at addresses."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from keepmark.graph.arrays import Ints, Mask
from keepmark.hosts import as_text
from keepmark.objects.elf import constants as elf
from keepmark.objects.elf.debug_link import named_sections
from keepmark.objects.elf.image import LinkedElf
from keepmark.objects.traits import NO_ROW

# Imports and threads' data have no address, and overlays share theirs. Each gets a range that is never used.
THREAD_LOCAL = 1 << 61
IMPORTS = 1 << 60  # plus the index of a dynamic symbol
OVERLAYS, OVERLAY_SPACING = 1 << 62, 1 << 40


class Area(NamedTuple):
    """A section of the image that takes room in the running program."""

    header: int  # its index in the image's table
    name: str
    start: int
    shift: int  # from its address to `start`
    size: int
    type: int
    flags: int
    offset: int

    @property
    def end(self) -> int:
        return self.start + self.size

    @property
    def is_code(self) -> bool:
        return bool(self.flags & elf.SHF_EXECINSTR) and self.type != elf.SHT_NOBITS


def signed(address: int) -> int:
    """Addresses are held as int64, so a kernel's are negative."""
    return (address + (1 << 63)) % (1 << 64) - (1 << 63)


class Memory:
    def __init__(self, image: LinkedElf) -> None:
        self.image, self.target = image, image.header.target
        self.word_size = 2 if self.target.machine == elf.EM_AVR else self.target.bits // 8  # of a pointer
        self.is_relocated = image.header.type == elf.ET_DYN  # so each pointer in it has a dynamic relocation
        self.entry, self.flags = signed(image.header.entry), image.header.flags
        self.bytes = np.frombuffer(image.contents.data, np.uint8)

        areas = _apart(image, _areas(image))
        self.shifts = np.zeros(max(len(image.sections), elf.SHN_XINDEX + 1), np.int64)  # by header
        self.shifts[[each.header for each in areas]] = [each.shift for each in areas]
        self.areas = sorted((each for each in areas if each.size), key=lambda each: each.start)
        self.starts = np.array([each.start for each in self.areas], np.int64)
        self.ends = np.array([each.end for each in self.areas], np.int64)
        # The last stands for NO_ROW.
        self._to_file = np.array([*(each.offset - each.start for each in self.areas), 0], np.int64)
        self._is_stored = np.array([*(each.type != elf.SHT_NOBITS for each in self.areas), False])

    @cached_property
    def debug_size(self) -> int:
        """The bytes of DWARF, if that has a line table."""
        sizes = {name: each.size for name, each in named_sections(self.image.debug).items()}
        has_lines = b".debug_line" in sizes
        return sum(size for name, size in sizes.items() if has_lines and name.startswith(b".debug_"))

    @property
    def thread_pointer(self) -> int:
        """Where it points, by the two layouts of Drepper's "ELF Handling For Thread-Local Storage"."""
        own = [each for each in self.areas if each.flags & elf.SHF_TLS]
        alignment = max([1, *(self.image.sections[each.header].alignment for each in own)])
        if self.target.machine == elf.EM_X86_64:
            return -(-max([THREAD_LOCAL, *(each.end for each in own)]) // alignment) * alignment
        is_after_header = self.target.machine != elf.EM_RISCV
        return THREAD_LOCAL - is_after_header * max(2 * self.word_size, alignment)

    def area_at(self, addresses: Ints) -> Ints:
        return row_holding(self.starts, self.ends, addresses)

    def where(self, addresses: Ints, *names: str) -> Mask:
        """Which addresses lie in a section of one of these names."""
        found: Mask = np.array([*(each.name in names for each in self.areas), False])[self.area_at(addresses)]
        return found

    def offsets(self, addresses: Ints) -> Ints:
        """In the file, of addresses that are stored there."""
        offsets: Ints = addresses + self._to_file[self.area_at(addresses)]
        return offsets

    def data(self, area: Area) -> memoryview:
        return self.image.contents.data[area.offset : area.offset + area.size]

    def read(self, addresses: Ints, code: str = "") -> Ints:
        """The number at each address, or 0. `code` is its numpy type; the default is a pointer."""
        item = np.dtype(self.target.order + (code or f"u{self.word_size}"))
        rows = self.area_at(addresses)
        is_there = self._is_stored[rows] & (addresses + item.itemsize <= np.append(self.ends, [0])[rows])
        everywhere = np.ndarray(len(self.bytes) - item.itemsize + 1, item, self.bytes, strides=(1,))
        values = everywhere[np.where(is_there, addresses + self._to_file[rows], 0)].astype(np.int64)
        values[~is_there] = 0
        return values


def row_holding(starts: Ints, ends: Ints, addresses: Ints) -> Ints:
    """Which of some ordered ranges holds each address, or NO_ROW."""
    rows = np.searchsorted(starts, addresses, "right") - 1
    return np.where(addresses < np.append(ends, [0])[rows], rows, NO_ROW)


def _areas(image: LinkedElf) -> list[Area]:
    headers = {index: each for index, each in enumerate(image.sections) if each.flags & elf.SHF_ALLOC}
    if not headers:
        return []
    names = image.strings(image.header.names_index, np.array([each.name for each in headers.values()]))
    per_thread = (signed(each.address) for each in headers.values() if each.flags & elf.SHF_TLS and each.size)
    first_per_thread, areas = min(per_thread, default=0), []
    for row, (index, each) in enumerate(headers.items()):
        if each.type != elf.SHT_NOBITS:
            image.contents.part(each.offset, each.size, "a section")
        if each.size >= OVERLAY_SPACING or signed(each.address) + each.size >= 1 << 63:
            raise image.contents.damaged("a section is larger than memory")
        shift = signed(THREAD_LOCAL - first_per_thread) if each.flags & elf.SHF_TLS else 0
        start, name = signed(each.address + shift), as_text(names[row])
        # GNU ld goes by the first letters, and so takes the `.relocate` of Atmel's scripts for relocations.
        is_data = each.type in (elf.SHT_REL, elf.SHT_RELA) and (
            bool(each.flags & elf.SHF_WRITE) and not name.startswith((".rel.", ".rela."))
        )
        kind = elf.SHT_PROGBITS if is_data else each.type
        areas.append(Area(index, name, start, shift, each.size, kind, each.flags, each.offset))
    return areas


def _apart(image: LinkedElf, areas: list[Area]) -> list[Area]:
    """Nothing tells which of several overlays an address means, so none of them keeps its own.

    A section with no symbols, such as one that only checks the room for a stack, just gives way.
    """
    symbols, _ = image.symbol_table()
    named = set(np.flatnonzero(np.bincount(symbols["section"][symbols["size"] > 0])).tolist())
    moved: set[int] = set()
    last = None
    for area in sorted((each for each in areas if each.size), key=lambda each: each.start):
        if last and area.start < last.end:
            moved |= {area.header, last.header} - named or {area.header, last.header}
        if last is None or area.end > last.end:
            last = area

    def shifted(area: Area) -> Area:
        # Whole pages, so that code which counts in pages still finds its own data
        start = OVERLAYS + area.header * OVERLAY_SPACING + area.start % (1 << 32)
        return area._replace(start=start, shift=signed(area.shift + start - area.start))

    return [shifted(each) if each.header in moved else each for each in areas]
