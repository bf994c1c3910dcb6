"""What `why` says of a toolchain's function that is not in the image.

A C library defines thousands of functions, and a link may search several copies of it. One that nothing
asked for was never lost, and the asker often means a relative that is there: newlib's heap is `_malloc_r`.
"""

import re

from keepmark.link.facts import NameTrait
from keepmark.model.answers import Definition
from keepmark.model.fates import Cause
from keepmark.names import as_called
from keepmark.objects.traits import NO_ROW
from keepmark.query.image import Image
from keepmark.query.symtab import SymbolRef

UNASKED = "the toolchain defines it, and nothing asks for it"
MOST_RELATIVES = 5


def without_spare_copies(image: Image, syms: list[SymbolRef]) -> list[SymbolRef]:
    """A toolchain's member that was not loaded counts only as the first and only definition of its symbol."""
    record = image.record
    seen = {record.symbol(each.row) for each in syms if each.row != NO_ROW and not _is_spare(image, each)}
    found = []
    for sym in syms:
        if _is_spare(image, sym):
            if (symbol := record.symbol(sym.row)) in seen:
                continue
            seen.add(symbol)
        found.append(sym)
    return found


def without_needless_advice(image: Image, syms: list[SymbolRef], found: list[Definition]) -> list[Definition]:
    """No one need be told how to keep what nothing refers to. A weak reference does count."""
    spare = {image.record.symbol(each.row) for each in syms if _is_spare(image, each)}
    unasked = {each for each in spare if not image.symtab.name_has(each, NameTrait.REFERENCED)}
    return [each._replace(reason=UNASKED, fix=None) if each.symbol in unasked else each for each in found]


def relatives_note(image: Image, syms: list[SymbolRef]) -> list[str]:
    """If these all are one absent function of the toolchain's, the symbols that stand for it in the image."""
    record, symtab = image.record, image.symtab
    if not all(each.row != NO_ROW and record.is_library(each.file) and image.loss(each) for each in syms):
        return []
    if len(called := {_function_of(image, each.row) for each in syms}) != 1:
        return []
    (name,) = called
    rows = (row for number in set(record.names_holding(name)) for row in record.rows_named(number))
    rows = (row for row in rows if _function_of(image, row) == name)
    kept = sorted({symtab.name_of(row) for row in rows if image.loss(symtab.sym(row)) is None})
    named = ", ".join(f"`{each}`" for each in kept[:MOST_RELATIVES])
    return [f"The image has `{name}` under another symbol: {named}. Ask about that."] * bool(kept)


def _function_of(image: Image, row: int) -> str:
    """newlib does a function's work in a reentrant twin, `_NAME_r`: see "Reentrancy" in its manual."""
    symbol = image.symtab.without_prefix(image.record.symbol(row))
    return as_called(re.sub(r"^_(\w+)_r$", r"\1", symbol))


def _is_spare(image: Image, sym: SymbolRef) -> bool:
    is_toolchains = sym.row != NO_ROW and not sym.marked and image.record.is_library(sym.file)
    return is_toolchains and image.loss(sym) is Cause.MEMBER_NOT_LOADED
