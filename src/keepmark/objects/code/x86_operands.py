"""The displacements and immediates of x86-64 code.

capstone finds where instructions start. Their fields are then read all at once, by the layout in Intel's
Software Developer's Manual, volume 2, chapter 2, "Instruction Format".
"""

from collections.abc import Iterator
from itertools import chain
from operator import itemgetter
from typing import NamedTuple

import capstone
import numpy as np

from keepmark.graph.arrays import Ints, Mask
from keepmark.objects.code.references import Runs
from keepmark.objects.elf.memory import Memory

LONGEST_INSTRUCTION = 15
BATCH = 1 << 16  # bytes; capstone takes 250 bytes for each instruction that it returns
FS, OPERAND_SIZE, ESCAPE, PUSH = 0x64, 0x66, 0x0F, 0x68
PREFIXES = (0x26, 0x2E, 0x36, 0x3E, FS, 0x65, OPERAND_SIZE, 0x67, 0xF0, 0xF2, 0xF3, *range(0x40, 0x50))
VEX_SIZES = {0xC5: 2, 0xC4: 3, 0x62: 4}
SHORT_JUMPS = (0xEB, *range(0x70, 0x80), *range(0xE0, 0xE4))
BRANCHES = (*SHORT_JUMPS, 0xE8, 0xE9, *range(0x0F80, 0x0F90))
# The opcodes that have four bytes or more after them, and no ModRM byte among those
WITHOUT_MODRM = (*BRANCHES, *range(0x05, 0x40, 8), PUSH, *range(0xA0, 0xA4), 0xA9, *range(0xB8, 0xC0))
REGISTER_ONLY = 0xC0  # a ModRM byte that names no memory
RSP, RBP, NO_BASE, RIP = 4, 5, -1, -2
SET_FRAME = b"\x48\x89\xe5"  # mov rbp, rsp


class Field(NamedTuple):
    size: Ints  # in bytes; 0 where the instruction has none
    site: Ints
    value: Ints


class Operands:
    """A row for each instruction that could hold an address, a distance or a use of `fs`."""

    def __init__(self, memory: Memory, runs: Runs) -> None:
        self._memory = memory
        by_run = list(_starts(memory, runs))
        run = np.repeat(np.arange(len(by_run)), [len(each) for each in by_run])
        at = np.fromiter(chain.from_iterable(by_run), np.int64, len(run))
        shift = (runs.start - memory.offsets(runs.start))[run]  # from an offset in the file to an address
        end = np.where(np.diff(run, append=-1) == 0, np.roll(at, -1), runs.end[run] - shift)
        sets_frame = np.logical_and.reduce([self._byte(at + n) == each for n, each in enumerate(SET_FRAME)])
        self.framed_functions = runs.function[run[sets_frame]]

        is_wanted = (end - at >= 5) | np.isin(self._byte(at), (*SHORT_JUMPS, FS, OPERAND_SIZE))
        at, end, shift, self.run = (each[is_wanted] for each in (at, end, shift, run))
        self.address, self.end, self.function = at + shift, end + shift, runs.function[self.run]
        self._read_prefixes(at, end)
        self._read_opcode(at)
        size = self._read_modrm(at)
        self.displacement = self._field(at + shift, size * (at + size <= end))
        self.immediate = self._field(at + size + shift, end - at - size)
        self.is_branch = np.isin(self.opcode, BRANCHES)
        # An immediate for a 32-bit register is not sign-extended.
        is_signed = self.is_wide | self.is_branch | (self.opcode == PUSH) | (self.immediate.size != 4)
        self.immediate.value[~is_signed] &= 0xFFFFFFFF

    def in_function_with(self, chosen: Mask) -> Mask:
        return np.isin(self.function, self.function[chosen])

    # Each of these moves `at` past what it reads.

    def _read_prefixes(self, at: Ints, end: Ints) -> None:
        self.has_fs, self._rex = np.zeros(len(at), bool), np.zeros(len(at), np.int64)
        rows = np.arange(len(at))
        while len(rows := rows[np.isin(self._byte(at[rows]), PREFIXES) & (at[rows] < end[rows])]):
            prefix = self._byte(at[rows])
            self.has_fs[rows] |= prefix == FS
            self._rex[rows] = prefix * (prefix >> 4 == 4)
            at[rows] += 1
        self.is_wide = self._rex & 8 != 0

    def _read_opcode(self, at: Ints) -> None:
        first, second = self._byte(at), self._byte(at + 1)
        self.opcode = np.where(first == ESCAPE, first << 8 | second, first)
        at += 1 + (first == ESCAPE) * (1 + np.isin(second, (0x38, 0x3A)))
        for prefix, size in VEX_SIZES.items():
            at[first == prefix] += size

    def _read_modrm(self, at: Ints) -> Ints:
        """Returns the size of the displacement."""
        has_modrm = ~np.isin(self.opcode, WITHOUT_MODRM)
        self.modrm = np.where(has_modrm, self._byte(at), REGISTER_ONLY)
        mode, has_sib = self.modrm >> 6, (self.modrm < REGISTER_ONLY) & (self.modrm & 7 == RSP)
        base = np.where(has_sib, self._byte(at + 1), self.modrm) & 7
        is_baseless = (mode == 0) & (base == RBP)
        self.base = np.where(is_baseless, np.where(has_sib, NO_BASE, RIP), base | (self._rex & 1) << 3)
        at += has_modrm.astype(int) + has_sib
        return np.select([mode == 1, (mode == 2) | is_baseless], [1, 4], 0)

    def _field(self, site: Ints, size: Ints) -> Field:
        value = np.zeros(len(site), np.int64)
        for each in (1, 4, 8):
            value[size == each] = self._memory.read(site[size == each], f"i{each}")
        return Field(size, site, value)

    def _byte(self, offsets: Ints) -> Ints:
        return self._memory.bytes.take(offsets, mode="clip").astype(np.int16)


def _starts(memory: Memory, runs: Runs) -> Iterator[list[int]]:
    """For each run, the offsets in the file at which its instructions start."""
    decoder = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
    decoder.skipdata = True
    data, offsets = memory.image.contents.data, memory.offsets(runs.start)
    for start, end in zip(offsets.tolist(), (offsets + runs.end - runs.start).tolist(), strict=True):
        starts = [start]
        while True:  # The last few of a batch may be cut short, so the next batch starts among them.
            stop = min(end, (start := starts.pop()) + BATCH)
            starts += map(itemgetter(0), decoder.disasm_lite(bytes(data[start:stop]), start))
            if stop == end:
                break
            del starts[-LONGEST_INSTRUCTION:]
        yield starts
