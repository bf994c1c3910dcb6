"""An image's symbols, and which of them name bytes and which only a place."""

import re
from collections.abc import Collection
from enum import IntEnum
from functools import cached_property

import numpy as np

from keepmark.graph.arrays import Ints, Mask, among
from keepmark.link.elf.gc import INIT_ARRAY_TYPES
from keepmark.names import BOUND_SYMBOL, FIRST_DATUM, STUB_PREFIXES, STUB_SUFFIX, STUB_SYMBOL
from keepmark.objects.elf import constants as elf
from keepmark.objects.elf.memory import THREAD_LOCAL, Area, Memory
from keepmark.objects.traits import NO_ROW

INIT_ARRAYS = (".preinit_array", ".init_array", ".fini_array")
CONTENT_TYPES = (
    *(elf.SHT_PROGBITS, elf.SHT_NOBITS, elf.SHT_NOTE, elf.SHT_ARM_EXIDX),
    *(elf.SHT_INIT_ARRAY, elf.SHT_FINI_ARRAY, elf.SHT_PREINIT_ARRAY),
)
LINKERS_TABLES = (".interp", ".eh_frame", ".eh_frame_hdr", ".note.gnu.build-id", ".note.gnu.property")
GOT = (".got", ".got.plt", ".igot", ".igot.plt")
PLT = (".plt", ".plt.got", ".plt.sec", ".iplt")


class SymbolRole(IntEnum):
    NONE = 0  # undefined, or no part of the program
    DEFINITION = 1
    BOUND = 2  # a place that a script or the linker named
    LABEL = 3  # the assembler's own, a mapping symbol or a section
    STUB = 4


def holds_content(area: Area) -> bool:
    """Whether objects supplied it. The GOT and PLT count, since references pass through them."""
    is_table = area.name in LINKERS_TABLES or (
        area.type == elf.SHT_ARM_EXIDX and ".ARM.exidx" not in area.name
    )
    return area.type in CONTENT_TYPES and not is_table


class SymbolTable:
    """Its arrays have a row for each entry of the image's table."""

    def __init__(self, memory: Memory, assigned: Collection[bytes] = (), kind: int = elf.SHT_SYMTAB) -> None:
        """`assigned` are names that a map shows to be a script's."""
        table, self.strings = memory.image.symbol_table(kind)
        self.type, self.binding = table["info"] & 0xF, table["info"] >> 4
        self.section, self.size = table["section"].astype(np.int64), table["size"].astype(np.int64)
        self.is_hidden = np.isin(table["other"] & 3, (elf.STV_INTERNAL, elf.STV_HIDDEN))
        self.is_function = np.isin(self.type, (elf.STT_FUNC, elf.STT_GNU_IFUNC))
        self.value = table["value"].astype(np.int64)
        # Bit 0 of a function's value marks Thumb code (AAELF32).
        self.is_thumb = self.is_function & (self.value & 1 == 1) & (memory.target.machine == elf.EM_ARM)
        self.address = self.value - self.is_thumb
        # A script's symbol among the threads' variables is a plain address. So is the Pico's `__bss_start__`.
        per_thread = [index for index, each in enumerate(memory.image.sections) if each.flags & elf.SHF_TLS]
        is_plain = np.isin(self.section, per_thread) & (self.type == elf.STT_NOTYPE)
        shifts = np.where(is_plain & (self.binding != elf.STB_LOCAL), 0, memory.shifts[self.section])
        self.start = self.address + np.where(self.type == elf.STT_TLS, THREAD_LOCAL, shifts)
        self.area = memory.area_at(self.start)
        self.role = self._roles(memory, assigned)

    @cached_property
    def names(self) -> list[bytes]:
        return self.strings.pick(slice(None))

    @cached_property
    def file(self) -> Ints:
        """For each static, the row of the file symbol that it follows; for any other symbol, NO_ROW."""
        markers = np.maximum.accumulate(
            np.where(self.type == elf.STT_FILE, np.arange(len(self.type)), NO_ROW)
        )
        is_static = (self.binding == elf.STB_LOCAL) & ~self.is_hidden & (markers != NO_ROW)
        # GNU ld lists the globals that it made local after a file symbol with no name.
        return np.where(is_static & ~self.strings.equal(b"")[markers], markers, NO_ROW)

    def start_of(self, name: bytes) -> int | None:
        rows = np.flatnonzero(self.strings.equal(name) & (self.section != elf.SHN_UNDEF))
        return int(self.start[rows[0]]) if len(rows) else None

    def _roles(self, memory: Memory, assigned: Collection[bytes]) -> Ints:
        areas = memory.areas
        header = np.array([*(each.header for each in areas), NO_ROW])[self.area]
        has_content = np.array(
            [*(holds_content(each) and each.name not in GOT + PLT for each in areas), False]
        )
        is_inside = ((header == self.section) | (self.section == elf.SHN_XINDEX)) & has_content[self.area]
        in_code = np.array([*(each.is_code for each in areas), False])[self.area]
        is_allocated = np.zeros(len(memory.shifts), bool)
        is_allocated[
            [index for index, each in enumerate(memory.image.sections) if each.flags & elf.SHF_ALLOC]
        ] = True
        is_allocated[[elf.SHN_ABS, elf.SHN_XINDEX]] = True

        roles = np.where(is_inside, SymbolRole.DEFINITION, SymbolRole.BOUND)
        is_bare = (self.size == 0) & ~self.is_function
        shares_start = is_bare.copy()
        shares_start[is_bare] = among(self.start[is_bare], self.start[is_inside & ~is_bare])
        roles[shares_start & ~(in_code & (self.type == elf.STT_NOTYPE))] = SymbolRole.BOUND
        is_label = self.strings.start_with(b".L", b"\0") | (self.strings.start_with(b"$") & (self.size == 0))
        roles[is_label | (self.type == elf.STT_SECTION)] = SymbolRole.LABEL
        # A script makes no weak symbol, and no static label in code.
        is_objects = (self.binding == elf.STB_WEAK) | (in_code & (self.file != NO_ROW))
        if (first := self.start_of(FIRST_DATUM[0])) is not None and first == self.start_of(FIRST_DATUM[1]):
            is_objects |= self.strings.equal(*FIRST_DATUM)
        is_doubtful = is_bare & (roles == SymbolRole.DEFINITION)
        labels = self.start[is_doubtful & is_objects & ~in_code]
        is_doubtful[is_doubtful] = ~is_objects[is_doubtful] & ~among(self.start[is_doubtful], labels)
        roles[self.matching(BOUND_SYMBOL, is_doubtful)] = SymbolRole.BOUND
        if assigned:
            roles[is_bare & np.array([name in assigned for name in self.names], bool)] = SymbolRole.BOUND
        may_be_stub = (self.binding == elf.STB_LOCAL) & (self.area != NO_ROW) & ~is_label
        if not re.search(STUB_SUFFIX, self.strings.data):  # Few names then need a look.
            may_be_stub &= self.strings.start_with(*STUB_PREFIXES)
        roles[self.matching(STUB_SYMBOL, may_be_stub)] = SymbolRole.STUB
        # A script may name places within a section that is not loaded, as CMSIS's do in `.heap (COPY)`.
        with_address = [index for index, each in enumerate(memory.image.sections) if each.address]
        is_place = is_bare & (roles == SymbolRole.BOUND) & np.isin(self.section, with_address)
        roles[~(is_allocated[self.section] | is_place) | (self.type == elf.STT_FILE)] = SymbolRole.NONE
        return roles

    def matching(self, pattern: bytes, chosen: Mask) -> Ints:
        rows, matches = np.flatnonzero(chosen), re.compile(pattern).match
        found: Ints = rows[np.array([matches(name) is not None for name in self.strings.pick(rows)], bool)]
        return found


def initialiser_slots(memory: Memory, symbols: SymbolTable) -> dict[str, Ints]:
    """The address of each entry, by array. A firmware's script often puts these into another section."""
    spans = {
        each.name: (each.start, each.end)
        for each in memory.areas
        if each.type in INIT_ARRAY_TYPES or each.name in (*INIT_ARRAYS, ".ctors", ".dtors")
    }
    for name in (*INIT_ARRAYS, *[".ctors", ".dtors"] * (memory.target.machine == elf.EM_AVR)):
        start, end = (symbols.start_of(f"__{name[1:]}_{which}".encode()) for which in ("start", "end"))
        if (
            start is not None
            and end is not None
            and any(each.start <= start < end <= each.end for each in memory.areas)
        ):
            spans[name] = start, end
    stored = [each for each in memory.areas if each.type != elf.SHT_NOBITS]
    return {
        name: np.arange(start, end, memory.word_size)
        for name, (start, end) in spans.items()
        if any(each.start <= start < each.end for each in stored)
    }
