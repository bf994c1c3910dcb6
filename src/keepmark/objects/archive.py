"""`ar` archives: GNU, thin, BSD and Microsoft."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from keepmark.objects.contents import Contents, open_contents

MAGIC_SIZE = 8
HEADER_SIZE = 60
NAME_SIZE = 16
LONG_NAMES = b"//"
INDEXES = (b"/", b"/SYM64/", b"/<ECSYMBOLS>/", b"/<XFGHASHMAP>/")
END_OF_LONG_NAME = re.compile(rb"/?\n|\0")


class ArchiveEntry(NamedTuple):
    position: int  # of its header
    name: str
    data: memoryview
    is_table: bool  # an index or the long names, not a member


def is_thin(archive: Contents) -> bool:
    return bytes(archive.data[:MAGIC_SIZE]) == b"!<thin>\n"


def thin_member_path(archive_path: str, member: str) -> str:
    return os.path.join(os.path.dirname(archive_path), member)


def members(archive: Contents) -> Iterator[Contents]:
    return (
        Contents(archive.path, entry.data, entry.name) for entry in entries(archive) if not entry.is_table
    )


def indexed_symbols(archive: Contents) -> list[bytes]:
    """From a GNU index: a count, that many offsets, then the names."""
    index = next(entries(archive), None)
    width = {"/": 4, "/SYM64/": 8}.get(index.name, 0) if index else 0
    if not (index and width):
        return []
    count = int.from_bytes(index.data[:width], "big")
    return bytes(index.data[width * (count + 1) :]).split(b"\0")[:count]


def entries(archive: Contents) -> Iterator[ArchiveEntry]:
    thin = is_thin(archive)
    long_names = b""
    position = MAGIC_SIZE
    while position < len(archive.data):
        start, (name, size) = position, _header(archive, position)
        position += HEADER_SIZE
        is_table = name == LONG_NAMES or name in INDEXES
        stored = size if is_table or not thin else 0
        data = archive.part(position, stored, "a member")
        position += stored + stored % 2
        if name == LONG_NAMES:
            long_names = bytes(data)
        if is_table:
            yield ArchiveEntry(start, os.fsdecode(name), data, is_table=True)
        else:
            member, data = _named(archive, name, data, long_names)
            if thin:
                data = open_contents(thin_member_path(archive.path, member)).data
            yield ArchiveEntry(start, member, data, is_table=member.startswith("__.SYMDEF"))


def _header(archive: Contents, position: int) -> tuple[bytes, int]:
    header = bytes(archive.part(position, HEADER_SIZE, "a member's header"))
    size = header[48:58].strip()
    if header[58:] != b"`\n" or not size.isdigit():
        raise archive.damaged(f"no member header at offset {position}")
    return header[:NAME_SIZE].rstrip(), int(size)


def _named(archive: Contents, name: bytes, data: memoryview, long_names: bytes) -> tuple[str, memoryview]:
    if bsd := re.fullmatch(rb"#1/(\d+)", name):
        length = int(bsd[1])
        name, data = bytes(data[:length]).rstrip(b"\0"), data[length:]
    elif gnu := re.match(rb"/(\d+)", name):
        end = END_OF_LONG_NAME.search(long_names, int(gnu[1]))
        if not end:
            raise archive.damaged("a member's name lies past the table of names")
        name = long_names[int(gnu[1]) : end.start()]
    else:
        name = name.removesuffix(b"/")
    if b"\0" in name:
        raise archive.damaged("a member's name holds a NUL byte")
    return os.fsdecode(name), data
