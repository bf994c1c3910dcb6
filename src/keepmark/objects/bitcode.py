"""The symbol table that LLVM stores beside the modules in a bitcode file, for linkers to read."""

import struct
from collections.abc import Iterator

from keepmark.errors import KeepmarkError
from keepmark.objects.contents import Contents
from keepmark.objects.modules import LtoModule, ModuleSymbol
from keepmark.objects.traits import Binding

BITCODE_MAGIC = b"BC\xc0\xde"
WRAPPER_MAGIC = b"\xde\xc0\x17\x0b"
MODULE_BLOCK = 8
STRING_BLOCK = 23
SYMBOL_BLOCK = 25
BLOB_LENGTH_BIT = 24  # after the definition of the block's one abbreviation, and its use

# A string or a range is two words: where it starts, and its size or count.
HEADER = struct.Struct("<I8x8xIIIIII8xII")  # version, comdats, symbols, details, source file
SYMBOL = struct.Struct("<II8xiI")  # name, comdat, flags
DETAIL = struct.Struct(
    "<I12xII"
)  # a common symbol's size, and its section; for each with HAS_DETAIL, in order
HAS_DETAIL = 1 << 2
FIRST_VERSION_WITH_SELECTION = 3
# Source: `FlagBits` in LLVM's IRSymtab.h
VISIBILITY, HIDDEN = 3, 1
UNDEFINED, WEAK, COMMON, USED, GLOBAL, FORMAT_SPECIFIC, EXECUTABLE = (
    1 << bit for bit in (3, 4, 5, 7, 10, 11, 13)
)


def read_module(contents: Contents) -> LtoModule:
    blocks = list(_blocks(contents))
    blobs = {block: _blob(data[8:]) for block, data in blocks if block in (STRING_BLOCK, SYMBOL_BLOCK)}
    if len(blobs) < 2:
        raise KeepmarkError(f"{contents.label}: the bitcode has no symbol table")
    table, strings = contents._replace(data=blobs[SYMBOL_BLOCK]), contents._replace(data=blobs[STRING_BLOCK])

    def string(start: int, size: int) -> bytes:
        return bytes(strings.part(start, size, "a name")).partition(b"\0")[0]

    def entries(layout: struct.Struct, start: int, count: int) -> Iterator[tuple[int, ...]]:
        return layout.iter_unpack(table.part(start, count * layout.size, "the symbol table"))

    version, *ranges = next(entries(HEADER, 0, 1))
    comdat_range, symbol_range, detail_range, source = zip(ranges[::2], ranges[1::2], strict=True)
    comdat = struct.Struct("<II4x" if version >= FIRST_VERSION_WITH_SELECTION else "<II")
    comdats = {index: string(*name) for index, name in enumerate(entries(comdat, *comdat_range))}
    details, symbols = entries(DETAIL, *detail_range), []
    for start, size, group, flags in entries(SYMBOL, *symbol_range):
        common_size, *section = next(details, (0, 0, 0)) if flags & HAS_DETAIL else (0, 0, 0)
        if not flags & FORMAT_SPECIFIC:
            kind = _binding(flags), not flags & UNDEFINED, bool(flags & EXECUTABLE)
            symbols.append(
                ModuleSymbol(
                    string(start, size),
                    *kind,
                    comdats.get(group, b""),
                    bool(flags & USED),
                    common_size,
                    string(*section),
                    flags & (VISIBILITY | UNDEFINED) == HIDDEN,
                )
            )
    return LtoModule(string(*source), symbols, is_split=is_split(contents))


def is_split(contents: Contents) -> bool:
    """Whether it holds more than one module."""
    return [block for block, _ in _blocks(contents)].count(MODULE_BLOCK) > 1


def first_module(contents: Contents) -> bytes:
    """As bitcode of its own. For CFI and whole-program vtables, ThinLTO splits a unit into two modules."""
    parts, has_module = [BITCODE_MAGIC], False
    for block, data in _blocks(contents):
        if not has_module or block == STRING_BLOCK:
            parts.append(bytes(data))
        has_module |= block == MODULE_BLOCK
    return b"".join(parts)


def _binding(flags: int) -> Binding:
    if flags & COMMON:
        return Binding.COMMON
    if flags & WEAK:
        return Binding.WEAK
    return Binding.GLOBAL if flags & (GLOBAL | UNDEFINED) else Binding.LOCAL


def _blocks(contents: Contents) -> Iterator[tuple[int, memoryview]]:
    """Each outermost block starts with two words: its kind, and its length in words."""
    if bytes(contents.data[:4]) == WRAPPER_MAGIC:
        start, size = struct.unpack("<II", contents.part(8, 8, "the wrapper"))
        contents = contents._replace(data=contents.part(start, size, "the bitcode"))
    position = 4
    while position + 8 <= len(contents.data):
        kind, words = struct.unpack_from("<II", contents.data, position)
        if kind & 3 != 1:  # padding
            return
        yield kind >> 2 & 0xFF, contents.part(position, 8 + 4 * words, "a block")
        position += 8 + 4 * words


def _blob(block: memoryview) -> memoryview:
    """The length comes in pieces of five bits, each with a sixth that says whether more follow."""
    bits, position, length, shift = int.from_bytes(block[:16], "little"), BLOB_LENGTH_BIT, 0, 0
    while True:
        piece = bits >> position & 0x3F
        length, shift, position = length | (piece & 0x1F) << shift, shift + 5, position + 6
        if piece < 0x20:
            start = -(-position // 32) * 4
            return block[start : start + length]
