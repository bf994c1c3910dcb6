"""The outline of DWARF call-frame data, which ELF and Mach-O share."""

import struct


def frame_entries(data: bytes, order: str) -> list[tuple[int, int]]:
    """Where each CIE and FDE starts, and where its CIE does."""
    head = struct.Struct(order + "II")
    entries, start = [], 0
    while start + head.size <= len(data):
        length, back = head.unpack_from(data, start)
        if length:
            entries.append((start, max(start + 4 - back, 0) if back else start))
        start += 4 + length
    return entries
