"""The layout of a `.keepmark` file: a JSON header and raw arrays, which are mapped and never parsed.

    magic (8 bytes), version (4), header size (4), checksum of all that follows (8), header, arrays

Numbers are little-endian. The header and each array are padded to a multiple of 8 bytes.
"""

import json
import mmap
import os
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from xxhash import xxh3_64, xxh3_64_intdigest

from keepmark.errors import KeepmarkError
from keepmark.files import replacing

SUFFIX = ".keepmark"
LAST_GOOD = ".last-good" + SUFFIX  # the record of the link before one that failed or was cut short
MAGIC = b"KEEPMARK"
VERSION = 2
PREAMBLE = struct.Struct("<8sIIQ")
ALIGNMENT = 8
PEEK_SIZE = 4096
TYPE_CODES = {"u8": "B", "u16": "H", "u32": "I", "u64": "Q", "i8": "b", "i16": "h", "i32": "i", "i64": "q"}


class Draft:
    """The arrays of a record that is about to be written."""

    def __init__(self) -> None:
        self.arrays: dict[str, memoryview] = {}

    def add(self, name: str, integers: "bytes | memoryview") -> None:
        self.arrays[name] = memoryview(integers)

    def add_json(self, name: str, value: object) -> None:
        self.add(name, _json_text(value))


def _json_text(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def write(path: str, header: Mapping[str, Any], draft: Draft) -> None:
    directory, offset = {}, 0
    parts: list[bytes | memoryview] = []
    for name, array in draft.arrays.items():
        directory[name] = [
            f"{'i' if array.format.islower() else 'u'}{8 * array.itemsize}",
            offset,
            array.nbytes,
        ]
        parts += [array, bytes(-array.nbytes % ALIGNMENT)]
        offset += array.nbytes + len(parts[-1])
    text = _json_text({**header, "arrays": directory})
    text += b" " * (-len(text) % ALIGNMENT)
    checksum = xxh3_64(text)
    for part in parts:
        checksum.update(part)
    with replacing(path) as stream:
        stream.write(PREAMBLE.pack(MAGIC, VERSION, len(text), checksum.intdigest()) + text)
        stream.writelines(parts)


def is_record(path: str) -> bool:
    with open(path, "rb") as stream:
        return stream.read(len(MAGIC)) == MAGIC


def peek_header(path: str) -> bytes:
    """The start of the header's text, unchecked."""
    with open(path, "rb") as stream:
        preamble = stream.read(PREAMBLE.size)
        is_whole = len(preamble) == PREAMBLE.size and preamble.startswith(MAGIC)
        return stream.read(min(PREAMBLE.unpack(preamble)[2], PEEK_SIZE)) if is_whole else b""


class Container:
    def __init__(self, path: str) -> None:
        self.path = path
        if os.path.getsize(path) < PREAMBLE.size or not is_record(path):
            raise self.damaged("it does not start as a record does")
        with open(path, "rb") as stream:
            self.data = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
        _, self.version, header_size, self.checksum = PREAMBLE.unpack_from(self.data)
        if not 1 <= self.version <= VERSION:
            raise KeepmarkError(
                f"{path}: record format {self.version} is not one that this keepmark reads; upgrade keepmark"
            )
        if xxh3_64_intdigest(memoryview(self.data)[PREAMBLE.size :]) != self.checksum:
            raise self.damaged("its checksum is wrong")
        self._arrays_start: int = PREAMBLE.size + header_size
        try:
            self.header: dict[str, Any] = json.loads(self.data[PREAMBLE.size : self._arrays_start])
        except (ValueError, RecursionError) as error:
            raise self.damaged("its header is not JSON") from error

    def damaged(self, cause: str) -> KeepmarkError:
        return KeepmarkError(f"{self.path}: damaged record: {cause}; link again with `keepmark run`")

    @contextmanager
    def decoding(self) -> Iterator[None]:
        try:
            yield
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise self.damaged(f"its header is incomplete ({error})") from error

    def has(self, name: str) -> bool:
        return name in self.header["arrays"]

    def draft(self) -> Draft:
        """All the arrays, to write them again under another header."""
        draft = Draft()
        for name in self.header["arrays"]:
            draft.add(name, self.array(name))
        return draft

    def json(self, name: str) -> Any:
        return json.loads(bytes(self.array(name)))

    def span(self, name: str) -> tuple[int, int]:
        _, offset, size = self.header["arrays"][name]
        return self._arrays_start + offset, self._arrays_start + offset + size

    def array(self, name: str) -> "memoryview[int]":
        start, end = self.span(name)
        code: Any = TYPE_CODES[self.header["arrays"][name][0]]
        view: memoryview[int] = memoryview(self.data)[start:end].cast(code)
        return view
