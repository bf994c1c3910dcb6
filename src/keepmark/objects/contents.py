"""The bytes of input files, and telling what they hold."""

import mmap
import os
from enum import StrEnum
from typing import NamedTuple

from keepmark.errors import KeepmarkError

# A mapping holds a file descriptor, and links have more objects than a process has descriptors.
SMALLEST_MAPPED = 256 * 1024


class Format(StrEnum):
    """What a file holds. A link is ELF, MACHO or COFF, and its record stores that value."""

    ELF = "elf"
    MACHO = "macho"
    UNIVERSAL = "universal"  # Mach-O files or archives for several CPUs
    COFF = "coff"
    PE = "pe"
    IMPORT = "import"  # a short member of an import library
    ARCHIVE = "archive"
    BITCODE = "bitcode"
    OTHER = "other"


MAGIC = {
    b"\x7fELF": Format.ELF,
    b"!<arch>\n": Format.ARCHIVE,
    b"!<thin>\n": Format.ARCHIVE,
    b"BC\xc0\xde": Format.BITCODE,
    b"\xde\xc0\x17\x0b": Format.BITCODE,
    b"\xcf\xfa\xed\xfe": Format.MACHO,
    b"\xce\xfa\xed\xfe": Format.MACHO,
    b"\xca\xfe\xba\xbe": Format.UNIVERSAL,
    b"\xca\xfe\xba\xbf": Format.UNIVERSAL,
    b"\0\0\xff\xff\0\0": Format.IMPORT,
    b"\0\0\xff\xff\2\0": Format.COFF,  # /bigobj
    # A COFF object starts with its machine: x86-64, ARM64, x86 or Thumb-2.
    **dict.fromkeys((b"\x64\x86", b"\x64\xaa", b"\x4c\x01", b"\xc4\x01"), Format.COFF),
    b"MZ": Format.PE,
}
UNSUPPORTED = {b"\0asm": "WebAssembly", b"\x01\xdf": "XCOFF", b"\x01\xf7": "XCOFF"}


class Contents(NamedTuple):
    """A file, or one member of an archive."""

    path: str
    data: memoryview
    member: str | None = None

    @property
    def label(self) -> str:
        return self.path if self.member is None else f"{self.path}({self.member})"

    @property
    def format(self) -> Format:
        head = bytes(self.data[:8])
        return (
            MAGIC.get(head[:4]) or MAGIC.get(head) or MAGIC.get(head[:6]) or MAGIC.get(head[:2], Format.OTHER)
        )

    def refuse_if_unsupported(self) -> None:
        head = bytes(self.data[:4])
        if name := UNSUPPORTED.get(head) or UNSUPPORTED.get(head[:2]):
            raise KeepmarkError(f"{self.label}: {name} is not supported; keepmark reads ELF, Mach-O and COFF")

    def damaged(self, cause: str) -> KeepmarkError:
        return KeepmarkError(f"{self.label}: damaged or truncated: {cause}")

    def part(self, start: int, size: int, what: str) -> memoryview:
        if start < 0 or size < 0 or start + size > len(self.data):
            raise self.damaged(f"{what} lies past the end of the file")
        return self.data[start : start + size]


def open_contents(path: str | os.PathLike[str]) -> Contents:
    try:
        with open(path, "rb") as stream:
            if os.fstat(stream.fileno()).st_size < SMALLEST_MAPPED:
                return Contents(os.fspath(path), memoryview(stream.read()))
            return Contents(
                os.fspath(path), memoryview(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ))
            )
    except OSError as error:
        raise KeepmarkError(f"{os.fspath(path)}: cannot read: {error.strerror}") from error
