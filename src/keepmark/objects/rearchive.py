"""Writing an archive that holds some members of another, with its index carried over."""

import os
import struct
from collections.abc import Container, Iterator
from itertools import accumulate

from keepmark.objects.archive import HEADER_SIZE, MAGIC_SIZE, ArchiveEntry, entries
from keepmark.objects.contents import Contents

GNU_INDEX_WORDS = {"/": "I", "/SYM64/": "Q"}


def with_members(archive: Contents, positions: Container[int]) -> bytes:
    """An ordinary GNU archive of the members whose headers are at these positions."""
    everything = list(entries(archive))
    chosen = [entry for entry in everything if entry.position in positions and not entry.is_table]
    index = [(name, position) for name, position in _index(archive, everything) if position in positions]
    names = [os.fsencode(entry.name) + b"/\n" for entry in chosen]
    bodies = [
        _member(b"/%d" % start, bytes(entry.data))
        for entry, start in zip(chosen, accumulate(map(len, names), initial=0), strict=False)
    ]
    long_names = _member(b"//", b"".join(names)) if names else b""
    symbols = b"".join(name + b"\0" for name, _ in index)
    index_size = 4 + 4 * len(index) + len(symbols)
    first = MAGIC_SIZE + HEADER_SIZE + index_size + index_size % 2 + len(long_names)
    starts = accumulate(map(len, bodies), initial=first)
    moved = {entry.position: start for entry, start in zip(chosen, starts, strict=False)}
    offsets = struct.pack(f">{len(index) + 1}I", len(index), *(moved[position] for _, position in index))
    return b"".join([b"!<arch>\n", _member(b"/", offsets + symbols), long_names, *bodies])


def _member(name: bytes, data: bytes) -> bytes:
    return b"%-16s%-12d%-6d%-6d%-8d%-10d`\n%s%s" % (
        name,
        0,
        0,
        0,
        644,
        len(data),
        data,
        b"\n" * (len(data) % 2),
    )


def _index(archive: Contents, everything: list[ArchiveEntry]) -> Iterator[tuple[bytes, int]]:
    """Each symbol in the archive's index, with the position of its member."""
    if not everything:
        return
    name, data = everything[0].name, bytes(everything[0].data)
    try:
        if word := GNU_INDEX_WORDS.get(name):
            size = struct.calcsize(word)
            (count,) = struct.unpack_from(f">{word}", data)
            positions = struct.unpack_from(f">{count}{word}", data, size)
            yield from zip(data[size * (count + 1) :].split(b"\0"), positions, strict=False)
        elif name.startswith("__.SYMDEF"):
            word = "Q" if "64" in name else "I"
            size = struct.calcsize(word)
            (length,) = struct.unpack_from(f"<{word}", data)
            strings = data[length + 2 * size :]
            for start, position in struct.iter_unpack(f"<2{word}", data[size : size + length]):
                yield strings[start : strings.index(b"\0", start)], position
    except (struct.error, ValueError) as error:
        raise archive.damaged("its index is cut short") from error
