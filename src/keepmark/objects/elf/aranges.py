"""Reads `.debug_aranges` (DWARF 5, section 6.1.2), which has a range for each input section of code."""

import struct
import zlib
from contextlib import suppress

import numpy as np

from keepmark.graph.arrays import Ints
from keepmark.objects.elf import constants as elf
from keepmark.objects.elf.debug_link import named_sections
from keepmark.objects.elf.image import LinkedElf

MOST_BYTES = 64 << 20


def code_ranges(image: LinkedElf) -> tuple[Ints, Ints]:
    """Their starts and ends, in order. Dropped code leaves its range at address 0, so those are left out."""
    data, order = _table(image), image.header.target.order
    unit, at, found = struct.Struct(order + "IHIB"), 0, [np.zeros((0, 2), np.int64)]
    while at + unit.size <= len(data):
        length, version, _, size = unit.unpack_from(data, at)
        first, at = at + 16, at + 4 + length
        if version != 2 or size not in (4, 8) or not first <= at <= len(data):
            break
        count = (at - first) // (2 * size) * 2
        found.append(np.frombuffer(data, f"{order}u{size}", count, first).astype(np.int64).reshape(-1, 2))
    pairs = np.concatenate(found)
    starts, lengths = np.unique(pairs[(pairs[:, 0] != 0) & (pairs[:, 1] > 0)], axis=0).T
    return starts, starts + lengths


def _table(image: LinkedElf) -> bytes:
    header = named_sections(image.debug).get(b".debug_aranges")
    if header is None or header.type == elf.SHT_NOBITS:
        return b""
    data = image.debug.part(header.offset, header.size, "a section")
    if not header.flags & elf.SHF_COMPRESSED:
        return bytes(data)
    with suppress(zlib.error):  # It may be zstd.
        return zlib.decompressobj().decompress(data[3 * image.header.target.bits // 8 :], MOST_BYTES)
    return b""
