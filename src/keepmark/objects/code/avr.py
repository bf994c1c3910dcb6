"""AVR: its calls and jumps, `lds` and `sts`, and the 16-bit numbers that code builds a byte at a time.

The forms are those of the AVR Instruction Set Manual. Compilers emit the two halves of an address together,
so no value needs to be followed. Flash and RAM both count from 0, and a function's pointer counts in words.
So a number here may mean any of three places, and the caller decides which.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from keepmark.graph.arrays import Ints, Mask
from keepmark.objects.code.effects import instruction_starts, units
from keepmark.objects.code.references import Runs
from keepmark.objects.elf.memory import Memory

Z = 30
LDI, SUBI, SBCI, CPI, MOV, MOVW = 0xE000, 0x5000, 0x4000, 0x3000, 0x2C00, 0x0100
ADD, ADC, SUB, SBC = 0x0C00, 0x1C00, 0x1800, 0x0800
RET, RETI, IJMP, EIJMP = 0x9508, 0x9518, 0x9409, 0x9419


class AddressUse(IntEnum):
    """What shows a number to be an address."""

    NONE = 0
    DATA = 1  # It is the operand of `lds` or `sts`.
    FLASH = 2  # `lpm` reads there.
    SWITCH = 3  # Code adds an index to it in Z, and jumps.
    SUM = 4  # Code adds an index to it.


class Numbers(NamedTuple):
    site: Ints
    value: Ints
    use: Ints


class AvrInstructions:
    """Arrays here have a row for each instruction."""

    def __init__(self, memory: Memory, runs: Runs) -> None:
        address, run, words = units(memory, runs, 2)
        words = words.astype(np.int64)
        is_wide = (words & 0xFE0C == 0x940C) | (words & 0xFC0F == 0x9000)
        starts = instruction_starts(run, is_wide)
        self._word, self._operand = words[starts], np.append(words, [0])[starts + 1]
        self.address = address[starts]
        self.end = self.address + 2 + 2 * is_wide[starts]
        word = self._word
        self.is_call: Mask = (word & 0xFE0E == 0x940E) | (word & 0xF000 == 0xD000)
        self._is_jump: Mask = (word & 0xFE0E == 0x940C) | (word & 0xF000 == 0xC000)
        self._is_jump |= np.isin(word, (IJMP, EIJMP))
        is_skip = (word & 0xFC00 == 0x1000) | (word & 0xFC08 == 0xFC00) | (word & 0xFD00 == 0x9900)
        self.goes_on: Mask = ~(self._is_jump | np.isin(word, (RET, RETI))) | np.roll(is_skip, 1)

    def branches(self, flash_end: int) -> tuple[Ints, Ints]:
        """The address of each call, jump and branch, and its target."""
        word = self._word
        forms = [word & 0xFE0C == 0x940C, word & 0xE000 == 0xC000, word & 0xF800 == 0xF000]
        targets = [
            ((word >> 3 & 0x3E | word & 1) << 16 | self._operand) * 2,
            # On a small chip, a relative jump may go round the end of flash.
            (self.end + ((word & 0xFFF ^ 0x800) - 0x800) * 2) % (1 << (flash_end - 1).bit_length()),
            self.end + ((word >> 3 & 0x7F ^ 0x40) - 0x40) * 2,
        ]
        is_branch = np.any(forms, axis=0)
        return self.address[is_branch], np.select(forms, targets)[is_branch]

    def numbers(self) -> Numbers:
        words = [_later(self._word, step) for step in range(5)]
        # Most instructions with an immediate byte reach only the upper 16 registers.
        kinds, uppers = [each & 0xF000 for each in words], [16 + (each >> 4 & 15) for each in words]
        bytes_ = [each >> 4 & 0xF0 | each & 15 for each in words]
        is_pair = (uppers[0] % 2 == 0) & (uppers[1] == uppers[0] + 1)
        is_sum = is_pair & (kinds[0] == SUBI) & (kinds[1] == SBCI)
        is_loaded = is_pair & (kinds[0] == LDI) & (kinds[1] == LDI)
        is_compared = is_pair & (kinds[0] == CPI) & (kinds[1] == SBCI)
        pair = bytes_[1] << 8 | bytes_[0]

        # The lower registers get each byte by way of an upper one.
        first, second = words[1], words[3]
        is_relayed = (kinds[0] == LDI) & (kinds[2] == LDI) & ((second >> 4 & 31) == (first >> 4 & 31) + 1)
        is_relayed &= (_source(first) == uppers[0]) & (_source(second) == uppers[2]) & (first & 0x10 == 0)
        adds, subtracts, moves = (
            is_relayed & (first & 0xFC00 == low) & (second & 0xFC00 == high)
            for low, high in ((ADD, ADC), (SUB, SBC), (MOV, MOV))
        )
        relayed, is_access = bytes_[2] << 8 | bytes_[0], words[0] & 0xFC0F == 0x9000

        # There is no instruction to add a constant, so code subtracts its negative.
        forms = [is_access, is_loaded | is_compared, is_sum, moves | adds, subtracts]
        values = np.select(forms, [self._operand, pair, -pair, relayed, -relayed]) & 0xFFFF
        is_in_z = is_pair & (uppers[0] == Z)
        is_moved_to_z = is_pair & (words[2] == MOVW | Z << 3 | uppers[0] >> 1)
        reads_flash = (is_in_z & self._leads_to_lpm(2)) | (is_moved_to_z & self._leads_to_lpm(3))
        # Z holds no argument, but for the library's routines that read a table in flash.
        reads_flash |= is_in_z & is_loaded & (_later(self.is_call | self._is_jump, 2) != 0)
        is_switch = is_sum & is_in_z & (_later(self._is_jump, 2) != 0)
        shown = [is_access, is_switch, reads_flash, is_sum | subtracts]
        uses = np.select(
            shown, [AddressUse.DATA, AddressUse.SWITCH, AddressUse.FLASH, AddressUse.SUM], AddressUse.NONE
        )
        # With `-mcall-prologues`, Z has the place to come back to.
        is_return = is_in_z & (_later(self._is_jump, 2) != 0) & (2 * values == _later(self.end, 2))
        rows = np.any(forms, axis=0) & ~is_return
        return Numbers(self.address[rows], values[rows], uses[rows])

    def _leads_to_lpm(self, step: int) -> Mask:
        """Whether, from so many instructions on, an `lpm` comes before any other access, call or jump."""
        word = self._word
        is_lpm = (word & 0xFE0C == 0x9004) | (word & 0xFFEF == 0x95C8)
        is_access = (word & 0xD000 == 0x8000) | (word & 0xFC0C == 0x9000)
        stops = np.flatnonzero(is_lpm | is_access | self.is_call | ~self.goes_on)
        found: Mask = np.append(is_lpm[stops], False)[np.searchsorted(stops, np.arange(len(word)) + step)]
        return found


def _later(column: Ints | Mask, step: int) -> Ints:
    """For each instruction, the value of one that comes so many later."""
    return np.append(column.astype(np.int64), np.zeros(step, np.int64))[step:]


def _source(words: Ints) -> Ints:
    return words >> 5 & 16 | words & 15
