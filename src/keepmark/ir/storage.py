"""Modules from files, as text or bitcode. `-` is standard input."""

import mmap
import os
import sys
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from keepmark.errors import KeepmarkError
from keepmark.ir.errors import IRError, ParseError
from keepmark.ir.module import Module

Path = str | os.PathLike[str]

_BITCODE_MAGIC = (b"BC\xc0\xde", b"\xde\xc0\x17\x0b")
_ARCHIVE_MAGIC = (b"!<arch>\n", b"!<thin>\n")
_OTHER_MAGIC = {
    b"\x7fELF": "an ELF file",
    **dict.fromkeys(_ARCHIVE_MAGIC, "an archive, which only a link takes"),
    b"\xcf\xfa\xed\xfe": "a Mach-O file",
    b"\xef\xbb\xbf": "text with a byte-order mark, which LLVM does not read",
    b"\xff\xfe": "UTF-16 text, which LLVM does not read",
}
_LARGE = 1 << 16


def load(path: Path) -> Module:
    """Read a file of text or bitcode."""
    return _parse_all([_read(path)])[0]


def load_all(paths: Iterable[Path]) -> list[list[Module]]:
    """The module in each file, or the members of each archive. LLVM starts once for all that are bitcode."""
    files = [_members(*_read(path)) for path in paths]
    modules = iter(_parse_all(chain.from_iterable(files)))
    return [list(islice(modules, len(members))) for members in files]


def _members(name: str, data: str | bytes) -> list[tuple[str, str | bytes]]:
    if isinstance(data, str) or not data.startswith(_ARCHIVE_MAGIC):
        return [(name, data)]
    from keepmark.objects.archive import members
    from keepmark.objects.contents import Contents

    try:
        return [(member.label, bytes(member.data)) for member in members(Contents(name, memoryview(data)))]
    except KeepmarkError as error:
        raise IRError(str(error)) from error


def parse(data: str | bytes, name: str = "<text>") -> Module:
    """Read text or bitcode from memory. `name` is for messages."""
    return _parse_all([(name, data)])[0]


def _parse_all(files: Iterable[tuple[str, str | bytes]]) -> list[Module]:
    contents = [(name, _text_or_bitcode(name, data)) for name, data in files]
    texts: Iterator[str] = iter(())
    if bitcode := [(name, data) for name, data in contents if isinstance(data, bytes)]:
        from keepmark.ir import llvm

        texts = iter(llvm.disassemble(bitcode, quiet=False))
    return [
        Module(data, name) if isinstance(data, str) else from_llvm(next(texts), name)
        for name, data in contents
    ]


def from_llvm(text: str, name: str) -> Module:
    """A module that llvmlite printed, whichever release first wrote it."""
    module = Module(text, name)
    module._dialect.is_from_llvm, module._dialect.pointers, module.llvm_version = True, "opaque", None
    return module


def _read(path: Path) -> tuple[str, str | bytes]:
    if path == "-":
        return "<stdin>", sys.stdin.buffer.read()
    name = os.fspath(path)
    try:
        with open(path, "rb") as stream:
            if os.fstat(stream.fileno()).st_size < _LARGE:
                return name, stream.read()
            with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:  # spares a copy
                return name, data[:] if data[:8] in _ARCHIVE_MAGIC else _text_or_bitcode(name, data)
    except OSError as error:
        raise IRError(f"{name}: cannot read: {error.strerror}") from error


def _text_or_bitcode(name: str, data: str | bytes | mmap.mmap) -> str | bytes:
    if isinstance(data, str):
        return data
    if (start := data[:8]).startswith(_BITCODE_MAGIC):
        return data[:]
    for magic, what in _OTHER_MAGIC.items():
        if start.startswith(magic):
            raise ParseError(name, 1, 1, f"expected LLVM IR, found {what}")
    return str(data, "utf-8", "surrogateescape")
