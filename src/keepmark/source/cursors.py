"""Questions about libclang's cursors that its Python bindings answer slowly, or not at all.

Each method of `Cursor` first asks libclang whether the cursor is null, which triples the cost of a walk.
"""

import os
from ctypes import byref, c_char_p, c_uint, cast
from functools import cache

from clang import cindex
from clang.cindex import Cursor, CursorKind

CONTINUE = 1  # CXChildVisit_Continue


def _append(child: Cursor, _: Cursor, found: list[Cursor]) -> int:
    found.append(child)
    return CONTINUE


_APPEND = cindex.cursor_visit_callback(_append)
_kind_numbered = cache(CursorKind.from_id)


def children(parent: Cursor) -> list[Cursor]:
    found: list[Cursor] = []
    cindex.conf.lib.clang_visitChildren(parent, _APPEND, found)
    for child in found:
        child._tu = parent._tu  # keeps the translation unit alive
    return found


def kind(cursor: Cursor) -> CursorKind:
    return _kind_numbered(cursor._kind_id)


def offset(location: cindex.SourceLocation) -> int:
    """`SourceLocation.offset` also finds the file, line and column, which takes three times as long."""
    found = c_uint()
    cindex.conf.lib.clang_getInstantiationLocation(location, None, None, None, byref(found))
    return found.value


def place(cursor: Cursor) -> int:
    return offset(cindex.conf.lib.clang_getCursorLocation(cursor))


def span(cursor: Cursor) -> tuple[int, int]:
    extent = cindex.conf.lib.clang_getCursorExtent(cursor)
    return offset(extent.start), offset(extent.end)


def hash_of(cursor: Cursor) -> int:
    return int(cindex.conf.lib.clang_hashCursor(cursor))


def has_attributes(cursor: Cursor) -> bool:
    return bool(cindex.conf.lib.clang_Cursor_hasAttrs(cursor))


def has_storage(variable: Cursor) -> bool:
    return bool(cindex.conf.lib.clang_Cursor_hasVarDeclGlobalStorage(variable) == 1)


def storage(variable: Cursor) -> str:
    """`rodata`, `data` or `bss`, as far as its declaration tells."""
    if variable.type.get_canonical().is_const_qualified():
        return "rodata"
    initialiser = cindex.conf.lib.clang_Cursor_getVarDeclInitializer
    initialiser.restype = Cursor
    return "bss" if cindex.conf.lib.clang_Cursor_isNull(initialiser(variable)) else "data"


def elements(variable: Cursor) -> int | None:
    """How many objects of its innermost type it holds. None if that is not known."""
    count, type_ = 1, variable.type.get_canonical()
    while (length := type_.get_array_size()) >= 0:
        count, type_ = count * length, type_.get_array_element_type()
    is_unknown = type_.get_size() < 0 or cindex.conf.lib.clang_isInvalidDeclaration(variable)
    return None if is_unknown or not count else count


def symbol(cursor: Cursor) -> str | None:
    """An `asm` label may hold any bytes, and `Cursor.mangled_name` insists on UTF-8."""
    mangling = cindex.conf.lib.clang_Cursor_getMangling(cursor)
    return os.fsdecode(cast(cindex.conf.lib.clang_getCString(mangling), c_char_p).value or b"") or None


@cache
def is_leaf(kind: CursorKind) -> bool:
    return bool(kind.is_attribute() or kind.is_reference())


@cache
def is_declaration(kind: CursorKind) -> bool:
    return bool(kind.is_declaration())
