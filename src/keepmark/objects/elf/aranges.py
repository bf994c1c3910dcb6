"""Reads `.debug_aranges` (DWARF 5, section 6.1.2), which has a range for each input section of code."""

import re
import struct
import zlib
from contextlib import suppress

import numpy as np

from keepmark.graph.arrays import Ints
from keepmark.objects.elf import constants as elf
from keepmark.objects.elf.debug_link import named_sections
from keepmark.objects.elf.image import LinkedElf

MOST_BYTES = 64 << 20
# DW_LNE_set_address with an operand of 0, which starts the lines of a section that the linker dropped
LINES_AT_ZERO = re.compile(rb"\0(?:\x03\x02\0{2}|\x05\x02\0{4}|\x09\x02\0{8})")
USUAL_DROPPED_CODE_SIZE = 0x1000


def code_ranges(image: LinkedElf) -> tuple[Ints, Ints]:
    """Their starts and ends, in order. Dropped code leaves its range at address 0, so those are left out."""
    pairs = _ranges(image)
    starts, lengths = np.unique(pairs[pairs[:, 0] != 0, :2], axis=0).T
    return starts, starts + lengths


def units_holding(image: LinkedElf, addresses: Ints) -> Ints:
    """For each address, where in `.debug_info` the unit starts whose code holds it; or -1."""
    ranges = _ranges(image)
    # The linker keeps the first copy of an inline function, and may point the others' ranges at it.
    ranges = ranges[ranges[:, 0] != 0]
    starts, lengths, units = ranges[np.unique(ranges[:, 0], return_index=True)[1]].T
    rows = np.searchsorted(starts, addresses, "right") - 1
    return np.where(addresses < np.append(starts + lengths, 0)[rows], np.append(units, -1)[rows], -1)


def dropped_code_size(image: LinkedElf) -> int:
    """How far the lines of dropped code reach from address 0. Clang lists no ranges, so it may be a guess."""
    pairs, lines = _ranges(image), debug_section(image, b".debug_line")
    lengths = pairs[pairs[:, 0] == 0, 1]
    is_complete = 0 < len(lines) < MOST_BYTES and len(LINES_AT_ZERO.findall(lines)) <= len(lengths)
    return int(lengths.max(initial=0 if is_complete else USUAL_DROPPED_CODE_SIZE))


def _ranges(image: LinkedElf) -> Ints:
    """A start, a length and the offset of a unit in each row."""
    data, order = debug_section(image, b".debug_aranges"), image.header.target.order
    unit, at, found = struct.Struct(order + "IHIB"), 0, [np.zeros((0, 3), np.int64)]
    while at + unit.size <= len(data):
        length, version, offset, size = unit.unpack_from(data, at)
        first, at = at + 16, at + 4 + length
        if version != 2 or size not in (4, 8) or not first <= at <= len(data):
            break
        count = (at - first) // (2 * size) * 2
        pairs = np.frombuffer(data, f"{order}u{size}", count, first).astype(np.int64).reshape(-1, 2)
        found.append(np.column_stack([pairs, np.full(len(pairs), offset)]))
    pairs = np.concatenate(found)
    return pairs[pairs[:, 1] > 0]


def debug_section(image: LinkedElf, name: bytes) -> bytes:
    header = named_sections(image.debug).get(name)
    if header is None or header.type == elf.SHT_NOBITS:
        return b""
    data = image.debug.part(header.offset, header.size, "a section")
    if not header.flags & elf.SHF_COMPRESSED:
        return bytes(data[:MOST_BYTES])
    with suppress(zlib.error):  # It may be zstd.
        return zlib.decompressobj().decompress(data[3 * image.header.target.bits // 8 :], MOST_BYTES)
    return b""
