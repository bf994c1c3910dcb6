"""x86-64, where one instruction holds a whole address.

capstone finds where instructions start. Their displacements and immediates are then read all at once, by the
layout in Intel's Software Developer's Manual, volume 2, chapter 2, "Instruction Format".
"""

from collections.abc import Iterator
from itertools import chain
from operator import itemgetter
from typing import NamedTuple

import capstone
import numpy as np

from keepmark.graph.arrays import Ints, Mask
from keepmark.objects.code.references import Basis, References, Runs
from keepmark.objects.elf.memory import THREAD_LOCAL, Memory

LONGEST_INSTRUCTION = 15
BATCH = 1 << 16  # bytes; capstone takes 250 bytes for each instruction that it returns
FS, ESCAPE, PUSH = 0x64, 0x0F, 0x68
PREFIXES = (0x26, 0x2E, 0x36, 0x3E, FS, 0x65, 0x66, 0x67, 0xF0, 0xF2, 0xF3, *range(0x40, 0x50))
VEX_SIZES = {0xC5: 2, 0xC4: 3, 0x62: 4}
SHORT_JUMPS = (0xEB, *range(0x70, 0x80), *range(0xE0, 0xE4))
# The opcodes that have four bytes or more after them, and no ModRM byte among those
BARE = (*range(0x05, 0x40, 8), PUSH, *range(0xA0, 0xA4), 0xA9, *range(0xB8, 0xC0), 0xE8, 0xE9)
RSP, RBP = 4, 5
SET_FRAME = b"\x48\x89\xe5"  # mov rbp, rsp
MOV_OR_ADD = (0xC7, 0x05, 0x81)  # of an immediate
SMALLEST_ADDRESS = 0x1000  # No system maps the first page.


class Operands(NamedTuple):
    """Each field of 32 or 64 bits, and each distance of a short jump."""

    address: Ints  # of the instruction
    end: Ints
    function: Ints
    site: Ints
    value: Ints
    width: Ints
    is_branch: Mask
    is_relative: Mask  # to the end of the instruction
    is_displacement: Mask
    has_base: Mask  # a register, and not one that holds the stack frame
    may_be_thread_offset: Mask


def references(memory: Memory, runs: Runs, got: int) -> References:
    found = _operands(memory, runs)
    relative, run = found.end + found.value, np.searchsorted(runs.start, found.address, "right") - 1
    leaves = (relative < runs.start[run]) | (relative >= runs.end[run])
    is_number = ~found.is_relative & ~found.is_branch

    # In the large code model, position-independent code adds 64-bit offsets to the address of the GOT. It
    # finds that by adding one such offset to its own address.
    is_offset = is_number & (found.width == 8) & (np.abs(found.value) < 1 << 31)
    own = found.is_relative & (~leaves | (relative == got))
    keys = found.function[own] << 32 ^ got - relative[own]
    finds_got = is_offset & np.isin(found.function << 32 ^ found.value, keys)
    is_offset &= np.isin(found.function, found.function[finds_got | (own & (relative == got))])

    # A thread's variables lie just below its pointer. Code reaches them through `fs`, or adds to `fs:0`.
    variable = memory.thread_pointer + found.value
    is_below = is_number & (found.value < 0) & (variable >= THREAD_LOCAL) & found.may_be_thread_offset
    # A library adds to the start of its own block. An assembler would give a small number only one byte.
    is_in_block = (
        (found.value >= 0) & (THREAD_LOCAL + found.value < memory.thread_pointer) & memory.is_relocated
    )
    is_plain = is_number & ((found.is_displacement & found.has_base) | (found.width == 8))
    is_fixed = is_number & ~is_offset & (np.abs(found.value) >= SMALLEST_ADDRESS) & (not memory.is_relocated)
    kinds = [
        (found.is_branch & leaves, relative, Basis.BRANCH),
        (found.is_relative, relative, Basis.CERTAIN),
        (is_offset & ~finds_got, got + found.value, Basis.CERTAIN),
        (is_below & found.is_displacement, variable, Basis.CERTAIN),
        (is_below & ~found.is_displacement, variable, Basis.OPERAND),
        (is_in_block & is_plain, THREAD_LOCAL + found.value, Basis.MODULE_OFFSET),
        (is_fixed, found.value, Basis.OPERAND),
    ]
    return References.join(
        References.of(found.address[rows], found.site[rows], target[rows], basis)
        for rows, target, basis in kinds
    )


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


def _operands(memory: Memory, runs: Runs) -> Operands:
    def byte(offsets: Ints) -> Ints:
        return memory.bytes.take(offsets, mode="clip").astype(np.int16)

    by_run = list(_starts(memory, runs))
    run = np.repeat(np.arange(len(by_run)), [len(each) for each in by_run])
    at = np.fromiter(chain.from_iterable(by_run), np.int64, len(run))
    shift = (runs.start - memory.offsets(runs.start))[run]  # from an offset in the file to an address
    end = np.where(np.diff(run, append=-1) == 0, np.roll(at, -1), runs.end[run] - shift)
    is_wanted = (end - at >= 5) | np.isin(byte(at), (*SHORT_JUMPS, FS, 0x66))
    framed = runs.function[
        run[np.logical_and.reduce([byte(at + n) == each for n, each in enumerate(SET_FRAME)])]
    ]
    at, end, shift, run = (each[is_wanted] for each in (at, end, shift, run))
    address, has_fs, rex = at + shift, np.zeros(len(at), bool), np.zeros(len(at), np.int16)
    rows = np.arange(len(at))
    while len(rows := rows[np.isin(byte(at[rows]), PREFIXES) & (at[rows] < end[rows])]):
        has_fs[rows] |= (prefix := byte(at[rows])) == FS
        rex[rows] = prefix * (prefix >> 4 == 4)
        at[rows] += 1

    opcode, second = byte(at), byte(at + 1)
    is_nop = (opcode == ESCAPE) & (second == 0x1F)
    is_far_jump = (opcode == ESCAPE) & (second >> 4 == 8)
    is_branch = np.isin(opcode, (*SHORT_JUMPS, 0xE8, 0xE9)) | is_far_jump
    at += 1 + (opcode == ESCAPE) * (1 + np.isin(second, (0x38, 0x3A)))
    for first, length in VEX_SIZES.items():
        at[opcode == first] += length
    has_modrm = ~np.isin(opcode, BARE) & ~is_branch
    mode, base = np.where(has_modrm, byte(at) >> 6, 3), byte(at) & 7
    is_relative, has_sib = (mode == 0) & (base == RBP), (mode != 3) & (base == RSP)
    base = np.where(has_sib, byte(at + 1) & 7, base)
    at += has_modrm.astype(int) + has_sib
    width = np.select([mode == 1, (mode == 2) | ((mode == 0) & (base == RBP))], [1, 4], 0)

    rest, function = end - at - width, runs.function[run]
    fs_offset = np.where(has_fs & (width == 4), memory.read(at + shift, "i4"), -1)
    is_local = (rex & 1 == 0) & ((base == RSP) | ((base == RBP) & np.isin(function, framed)))
    is_indexed = has_fs | (np.isin(function, function[fs_offset == 0]) & ~is_local)
    is_added = np.isin(function, function[has_fs & (fs_offset <= 0)]) & np.isin(opcode, MOV_OR_ADD)
    is_added &= (mode == 3) & (rex & 8 != 0)
    displacements = np.flatnonzero((width == 4) & (rest >= 0))
    immediates = np.flatnonzero((rest == 4) | (rest == 8) | (is_branch & (rest == 1)))
    rows = np.append(displacements, immediates)
    is_displacement = np.arange(len(rows)) < len(displacements)
    site = (at + shift)[rows] + width[rows] * ~is_displacement
    size = np.where(is_displacement, 4, rest[rows])
    value = np.select(
        [size == 1, size == 4], [memory.read(site, "i1"), memory.read(site, "i4")], memory.read(site)
    )
    # An immediate for a 32-bit register is not sign-extended.
    value[~is_displacement & (size == 4) & ((rex & 8 == 0) & ~is_branch & (opcode != PUSH))[rows]] &= (
        0xFFFFFFFF
    )
    return Operands(
        address[rows],
        (end + shift)[rows],
        function[rows],
        site,
        value,
        size,
        is_branch[rows],
        is_relative[rows] & is_displacement,
        is_displacement,
        ((mode == 2) & ~is_local & ~is_nop)[rows],
        np.where(is_displacement, is_indexed[rows], is_added[rows]),
    )
