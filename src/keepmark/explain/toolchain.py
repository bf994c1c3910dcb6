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
from keepmark.query.catalogue import Subject
from keepmark.query.image import Image

UNASKED = "the toolchain defines it, and nothing asks for it"
MOST_RELATIVES = 5


def without_spare_copies(image: Image, subjects: list[Subject]) -> list[Subject]:
    """A toolchain's member that was not loaded counts only as the first and only definition of its symbol."""
    record = image.record
    seen = {record.symbol(each.row) for each in subjects if each.row != NO_ROW and not _is_spare(image, each)}
    found = []
    for subject in subjects:
        if _is_spare(image, subject):
            if (symbol := record.symbol(subject.row)) in seen:
                continue
            seen.add(symbol)
        found.append(subject)
    return found


def without_needless_advice(
    image: Image, subjects: list[Subject], found: list[Definition]
) -> list[Definition]:
    """No one need be told how to keep what nothing refers to. A weak reference does count."""
    spare = {image.record.symbol(each.row) for each in subjects if _is_spare(image, each)}
    unasked = {each for each in spare if not image.catalogue.name_has(each, NameTrait.REFERENCED)}
    return [each._replace(reason=UNASKED, fix=None) if each.symbol in unasked else each for each in found]


def relatives_note(image: Image, subjects: list[Subject]) -> list[str]:
    """If these all are one absent function of the toolchain's, the symbols that stand for it in the image."""
    record, catalogue = image.record, image.catalogue
    if not all(each.row != NO_ROW and record.is_library(each.file) and image.loss(each) for each in subjects):
        return []
    if len(called := {_function_of(image, each.row) for each in subjects}) != 1:
        return []
    (name,) = called
    rows = (row for number in set(record.names_holding(name)) for row in record.rows_named(number))
    rows = (row for row in rows if _function_of(image, row) == name)
    kept = sorted({catalogue.name_of(row) for row in rows if image.loss(catalogue.subject(row)) is None})
    named = ", ".join(f"`{each}`" for each in kept[:MOST_RELATIVES])
    return [f"The image has `{name}` under another symbol: {named}. Ask about that."] * bool(kept)


def _function_of(image: Image, row: int) -> str:
    """newlib does a function's work in a reentrant twin, `_NAME_r`: see "Reentrancy" in its manual."""
    symbol = image.catalogue.without_prefix(image.record.symbol(row))
    return as_called(re.sub(r"^_(\w+)_r$", r"\1", symbol))


def _is_spare(image: Image, subject: Subject) -> bool:
    is_toolchains = subject.row != NO_ROW and not subject.marked and image.record.is_library(subject.file)
    return is_toolchains and image.loss(subject) is Cause.MEMBER_NOT_LOADED
