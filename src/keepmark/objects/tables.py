"""The plain tables that every format is read into. One set covers all the objects of a link."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from keepmark.graph.arrays import Ints, Mask
from keepmark.objects.contents import Contents
from keepmark.objects.strings import Names, Strings
from keepmark.objects.traits import NO_ROW, Binding, Trait


class Sections(NamedTuple):
    """Whatever the linker keeps or collects as a unit."""

    file: Ints
    size: Ints
    traits: Ints  # `Trait` bits
    type: Ints  # the format's own
    flags: Ints  # the format's own
    alignment: Ints
    group: Ints  # a row of `Groups`, or NO_ROW
    linked: Ints  # the section that this one describes and follows, or NO_ROW

    def has(self, trait: Trait | int) -> Mask:
        found: Mask = self.traits & int(trait) != 0
        return found


class Symbols(NamedTuple):
    file: Ints
    name: Ints  # a number in `Names`
    section: Ints  # a row of `Sections`, UNDEFINED or ABSOLUTE
    value: Ints  # from the start of the section
    size: Ints
    binding: Ints
    kind: Ints
    visibility: Ints


class Groups(NamedTuple):
    file: Ints
    signature: Ints  # a number in `Names`; NO_NAME where the group competes with no other


class Relocations(NamedTuple):
    section: Ints
    offset: Ints
    symbol: Ints
    addend: Ints  # how far past the symbol it points; exact only for symbols of kind SECTION


class Tables(NamedTuple):
    sections: Sections
    section_names: Strings
    symbols: Symbols
    names: Names
    groups: Groups


# Gives those of the wanted sections, with exact addends where they point into the second mask's sections.
ReadRelocations = Callable[[Mask, Mask], Iterator[Relocations]]
Table = TypeVar("Table", Sections, Symbols, Groups, Relocations)


def rows_of(table: Table, rows: Ints | Mask) -> Table:
    return type(table)(*(column[rows] for column in table))


def appended(table: Table, count: int, **values: Ints | int) -> Table:
    """`table` with `count` more rows. Columns that are not given are 0."""
    if not count:
        return table
    columns = (
        np.concatenate([column, np.broadcast_to(values.get(name, 0), count).astype(column.dtype)])
        for name, column in zip(table._fields, table, strict=True)
    )
    return type(table)(*columns)


def with_common_sections(tables: Tables, common: Ints, name: bytes, section_type: int, flags: int) -> Tables:
    """Give each common symbol a section of its own, after all the real ones. Its value is its alignment."""
    symbols = tables.symbols
    sections = appended(
        tables.sections,
        len(common),
        file=symbols.file[common],
        size=symbols.size[common],
        traits=Trait.ALLOC | Trait.WRITE | Trait.ZERO_FILL | Trait.COMMON,
        type=section_type,
        flags=flags,
        alignment=symbols.value[common],
        group=NO_ROW,
        linked=NO_ROW,
    )
    symbols.section[common] = len(tables.sections.file) + np.arange(len(common))
    symbols.value[common] = 0
    symbols.binding[common] = Binding.COMMON
    return tables._replace(
        sections=sections, section_names=tables.section_names.extended([name] * len(common))
    )


def gather(objects: Sequence[Contents], files: Ints, starts: Ints, sizes: Ints, tail: bytes = b"") -> bytes:
    """Join these byte ranges of these objects. Neighbouring ranges are copied as one."""
    if not len(files):
        return tail
    ends = starts + sizes
    breaks = np.flatnonzero((files[1:] != files[:-1]) | (starts[1:] != ends[:-1]))
    first, last = np.append([0], breaks + 1), np.append(breaks, [len(files) - 1])
    spans = zip(files[first].tolist(), starts[first].tolist(), ends[last].tolist(), strict=True)
    return b"".join([*(objects[file].data[start:end] for file, start, end in spans), tail])


def require(objects: Sequence[Contents], files: Ints, valid: Mask, cause: str) -> None:
    """Blame the file of the first row that is not valid."""
    if not valid.all():
        raise objects[int(files[np.argmin(valid)])].damaged(cause)
