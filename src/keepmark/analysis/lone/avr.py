"""The references of an AVR image, in which any 16-bit number may be an address in flash or RAM.

Each number is given the likeliest of its meanings. If two are as likely, or the number is one that programs
use as a constant, it counts only for what nothing else refers to.
"""

from enum import IntEnum

import numpy as np

from keepmark.analysis.lone.avr_layout import constants, startup_code, trampolines
from keepmark.analysis.lone.extents import Content, Extents
from keepmark.analysis.lone.symbols import SymbolRole, SymbolTable
from keepmark.graph.arrays import Ints, Mask, ranges
from keepmark.objects.code.avr import AddressUse, AvrInstructions, Numbers
from keepmark.objects.code.references import Basis, References, Runs
from keepmark.objects.elf import constants as elf
from keepmark.objects.elf.memory import Memory, row_holding
from keepmark.objects.traits import NO_ROW

RAM, EEPROM, MAPPED_FLASH = 0x800000, 0x810000, 0xA00000  # where GNU ld puts these address spaces
EF_AVR_MACH, REDUCED_CORE = 0x7F, 100


class Rank(IntEnum):
    """How well a number fits a place."""

    NONE = 0
    FAINT = 1  # within a vtable, or a constant in flash
    CALLED = 2  # A function that is called seldom has a pointer too.
    INNER = 3  # within a variable
    START = 4
    SURE = 5


def can_decode_avr(memory: Memory) -> bool:
    return memory.target.machine == elf.EM_AVR and memory.flags & EF_AVR_MACH != REDUCED_CORE


def avr_references(memory: Memory, symbols: SymbolTable, extents: Extents) -> References:
    code = AvrInstructions(memory, extents.runs(Content.CODE))
    sites, targets = code.branches(_flash_end(memory))
    # A call to address 0 is to a weak function that nothing defines.
    branches = References.of(sites, sites, targets, Basis.BRANCH).where(targets != 0)
    places = _Places(memory, symbols, extents, targets[extents.at(sites) != extents.at(targets)])
    in_code, is_likely = places.meant_by(code.numbers())
    in_data, is_table = places.pointers()
    numbers, is_likely = References.join([in_code, in_data]), np.append(is_likely, is_table)

    sure = References.join(
        [branches, _falls(memory, symbols, extents, code, targets), numbers.where(is_likely)]
    )
    sure = sure.where(
        (extents.at(sure.source) != extents.at(sure.target)) | (extents.at(sure.source) == NO_ROW)
    )
    is_explained = np.isin(places.keys(numbers.target), places.keys(sure.target))
    return References.join([sure, numbers.where(~is_likely & ~is_explained)])


def _flash_end(memory: Memory) -> int:
    return max((each.end for each in memory.areas if each.is_code), default=1)


def _falls(
    memory: Memory, symbols: SymbolTable, extents: Extents, code: AvrInstructions, entered: Ints
) -> References:
    """Assembly runs on from one label into the next. A function that ends in a call does not."""
    is_entry = np.isin(code.end, np.concatenate([extents.start, extents.end, entered]))
    ends_function = np.isin(code.end, extents.end[extents.is_function]) & code.is_call
    is_root = row_holding(*startup_code(memory, symbols), code.address) != NO_ROW
    falls = code.goes_on & is_entry & ~ends_function & ~is_root & np.isin(code.end, code.address)
    falls &= (extents.at(code.address) == NO_ROW) | (extents.at(code.address) != extents.at(code.end))
    return References.of(code.address, code.address, code.end, Basis.BRANCH).where(falls)


class _Places:
    def __init__(self, memory: Memory, symbols: SymbolTable, extents: Extents, called: Ints) -> None:
        self._memory, self._symbols, self._extents, self._called = memory, symbols, extents, called
        self._flash_end, self._startup = _flash_end(memory), startup_code(memory, symbols)
        self._vtables = symbols.start[symbols.strings.start_with(b"_ZTV")]
        # A pointer to a vtable skips its first two words.
        self._starts = np.append(np.setdiff1d(extents.start, self._vtables), self._vtables + 4)

    def keys(self, addresses: Ints) -> Ints:
        """The start of the symbol that holds each, or else the address itself."""
        rows = self._extents.at(addresses)
        return np.where(rows == NO_ROW, addresses, self._extents.start[rows])

    def meant_by(self, numbers: Numbers) -> tuple[References, Mask]:
        """The likeliest meanings, and which of them are beyond doubt."""
        site, value, use = numbers
        targets, ranks = self._meanings(value)
        ranks[2] = np.where((ranks[2] > Rank.NONE) & np.isin(targets[2], self._called), Rank.CALLED, ranks[2])
        # Startup code means the bounds of `.data` and `.bss`, and not the variables that lie there.
        is_startup = row_holding(*self._startup, site) != NO_ROW
        bounds = self._symbols.start[self._symbols.role == SymbolRole.BOUND]
        ranks[:, is_startup & (use != AddressUse.DATA) & np.isin(targets[:2], bounds).any(axis=0)] = Rank.NONE
        is_stored = ranks[:2] > Rank.NONE
        is_table = self._is_unnamed_data(2 * value)
        targets[2] = np.where(use == AddressUse.SWITCH, 2 * value, targets[2])
        shown = [
            is_stored[0] & (use == AddressUse.DATA),
            is_stored[1] & (use == AddressUse.FLASH),
            is_table & (use == AddressUse.SWITCH),
        ]
        ranks = np.where(shown, Rank.SURE, ranks * ~np.isin(use, (AddressUse.DATA, AddressUse.FLASH)))
        best = ranks.max(axis=0)
        is_round = (value % 10 == 0) | (np.bitwise_count(value) <= 2) | (value & (value + 1) == 0)
        is_rounder = ((value % 100 == 0) | (np.bitwise_count(value) == 1)) & (use != AddressUse.SUM)
        is_usual = (value < 0x100) | np.where(best == Rank.START, is_rounder, is_round)
        is_likely = (best == Rank.SURE) | (
            (best >= Rank.CALLED) & ((ranks == best).sum(axis=0) == 1) & ~is_usual
        )
        # Whatever has no name would count as unexplained at each of its bytes.
        is_named = self._extents.at(targets) != NO_ROW
        spaces, rows = np.nonzero(
            (ranks == best) & (best > Rank.NONE) & (is_named | (ranks >= Rank.START) | is_likely)
        )
        return References.of(site[rows], site[rows], targets[spaces, rows], Basis.OPERAND), is_likely[rows]

    def pointers(self) -> tuple[References, Mask]:
        """Those in data, where nothing is aligned; and which of them stand in a table of nothing else."""
        memory, extents = self._memory, self._extents
        start, end, _ = self._scanned()
        counts = np.maximum(end - start - 1, 0)
        sites, run = ranges(start, counts), np.repeat(np.arange(len(start)), counts)
        values = memory.read(sites)
        targets, ranks = self._meanings(values)
        # A letter and the zero that ends its string would pass for a small address.
        is_start = (ranks == Rank.START) & ((values >= 0x100) | (extents.at(sites) != NO_ROW))
        is_slot = (sites - start[run]) % 2 == 0
        is_other = is_slot & (values != 0) & ~is_start.any(axis=0)
        is_table = ((end - start) % 2 == 0) & (np.bincount(run[is_other], minlength=len(start)) == 0)
        is_table = (is_table | np.isin(start, self._vtables))[run]
        is_start[:2] &= ~np.isin(start, self._vtables)[run] | ~is_start[2]
        is_start[:, is_table & ~is_slot] = False
        # Numbers often fit some string by chance.
        is_start &= is_table | (extents.at(targets) != NO_ROW) | self._starts_text(targets)
        is_likely = is_table & (is_start.sum(axis=0) == 1) & (values >= 0x100) & (values & (values - 1) != 0)
        spaces, rows = np.nonzero(is_start)
        return References.of(sites[rows], sites[rows], targets[spaces, rows], Basis.WORD), is_likely[rows]

    def _scanned(self) -> Runs:
        """The data that may hold pointers. What has no name in flash is a switch's table, or a library's."""
        memory, runs = self._memory, self._extents.runs(Content.DATA)
        kinds = np.array([*(each.type for each in memory.areas), 0])[memory.area_at(runs.start)]
        is_read = (runs.start < EEPROM) | (runs.start >= MAPPED_FLASH)
        is_read &= (self._extents.at(runs.start) != NO_ROW) | (runs.start >= self._flash_end)
        runs = runs.where((kinds == elf.SHT_PROGBITS) & is_read)
        bounds = [self._symbols.start_of(name) for name in (b"__ctors_start", b"__dtors_end")]
        if bounds[0] is None or bounds[1] is None:
            return runs
        return Runs(*map(np.append, runs, (bounds[0], bounds[1], NO_ROW)))

    def _meanings(self, values: Ints) -> tuple[Ints, Ints]:
        """Targets and ranks, each with three rows: what `ld` reads, what `lpm` reads, and code."""
        memory, extents = self._memory, self._extents
        data = values + RAM
        for each in memory.areas:  # Newer chips show their constants among the addresses of data.
            if each.name == ".rodata" and not RAM <= each.start < MAPPED_FLASH:
                seen = values + (each.start & ~0xFFFF)
                data = np.where((seen >= each.start) & (seen < each.end), seen, data)
        code = 2 * values
        start, end = trampolines(self._symbols)
        code = np.where((code >= start) & (code < end), self._jump_target(code), code)

        targets = np.array([data, values, code])
        content, is_start = extents.content_at(targets), np.isin(targets, self._starts)
        follows = np.isin(
            targets, np.concatenate([extents.end, memory.starts, constants(memory, self._symbols)[:1]])
        )
        is_start |= self._is_unnamed_data(targets) & (follows | (memory.read(targets - 1, "u1") == 0))
        is_start[1] &= (extents.at(values) != NO_ROW) | self._starts_text(values) | follows[1]
        fits = np.array([content[0] == Content.DATA, content[1] == Content.DATA, content[2] == Content.CODE])
        fits[1] &= values < self._flash_end
        fits[2] &= row_holding(*self._startup, code) == NO_ROW
        inner = np.array([[Rank.INNER], [Rank.FAINT], [Rank.NONE]])
        inner = np.where(np.isin(self.keys(targets), self._vtables), Rank.FAINT, inner)
        return targets, np.where(is_start, Rank.START, inner) * (fits & (values != 0))

    def _jump_target(self, addresses: Ints) -> Ints:
        first, second = self._memory.read(addresses), self._memory.read(addresses + 2)
        return ((first >> 3 & 0x3E | first & 1) << 16 | second) * 2

    def _is_unnamed_data(self, addresses: Ints) -> Mask:
        extents = self._extents
        found: Mask = (extents.content_at(addresses) == Content.DATA) & (extents.at(addresses) == NO_ROW)
        return found

    def _starts_text(self, addresses: Ints) -> Mask:
        first, second = (self._memory.read(addresses + step, "u1") for step in (0, 1))
        found: Mask = (first >= 9) & (first < 0x7F) & (second >= 9) & (second < 0x7F)
        return found
