"""Modules from files, as text or bitcode. `-` is standard input."""

import mmap
import os
import sys
from collections.abc import Iterable, Iterator

from keepmark.ir.errors import IRError, ParseError
from keepmark.ir.module import Module

Path = str | os.PathLike[str]

_BITCODE_MAGIC = (b"BC\xc0\xde", b"\xde\xc0\x17\x0b")
_OTHER_MAGIC = {
    b"\x7fELF": "an ELF file",
    b"!<arch>\n": "an archive",
    b"!<thin>\n": "an archive",
    b"\xcf\xfa\xed\xfe": "a Mach-O file",
    b"\xef\xbb\xbf": "text with a byte-order mark, which LLVM does not read",
    b"\xff\xfe": "UTF-16 text, which LLVM does not read",
}
_LARGE = 1 << 16


def load(path: Path) -> Module:
    """Read a file of text or bitcode."""
    return load_all([path])[0]


def load_all(paths: Iterable[Path]) -> list[Module]:
    """Read many files, starting LLVM only once for all that are bitcode."""
    return _parse_all(map(_read, paths))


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
                return name, _text_or_bitcode(name, data)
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
