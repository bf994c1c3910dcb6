"""Writing a module's file. `-` is standard output."""

import os
import sys
from collections.abc import Iterable, Iterator
from itertools import islice

from keepmark.ir.syntax.lexer import encode

_PIECES_PER_WRITE = 20


def is_bitcode_name(path: str | os.PathLike[str]) -> bool:
    return os.fspath(path).endswith((".bc", ".o", ".obj"))


def encoded(pieces: Iterable[str]) -> Iterator[bytes]:
    rest = iter(pieces)
    while batch := list(islice(rest, _PIECES_PER_WRITE)):
        yield encode("".join(batch))


def write_file(path: str | os.PathLike[str], chunks: Iterable[bytes]) -> None:
    """All or nothing."""
    from keepmark.files import replacing

    if path == "-":
        data = b"".join(chunks)
        sys.stdout.flush()
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
        return
    with replacing(path) as stream:
        stream.writelines(chunks)
