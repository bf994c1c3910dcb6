"""Which compilation unit defines each function and variable of an image, from `.debug_info` (DWARF 2 to 5).

A symboliser cannot say this. It gives the wrong file for some variables and none after GCC's LTO, and at low
addresses it mixes live code with dropped. pyelftools builds every entry, which takes fifty times as long as
stepping over the many that do not matter here.
"""

import posixpath
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Literal, NamedTuple

import numpy as np

from keepmark.graph.arrays import Ints
from keepmark.hosts import as_text
from keepmark.objects.elf.aranges import debug_section, units_holding
from keepmark.objects.elf.image import LinkedElf

# The numbers are those of DWARF 5, section 7.5.
SUBPROGRAM, VARIABLE = 0x2E, 0x34
TYPES = 0x02, 0x04, 0x13, 0x15, 0x17  # classes, enumerations, structures, functions and unions
SIBLING, LOCATION, NAME, LOW_PC, COMP_DIR, ORIGIN, STRINGS_BASE, ADDRESSES_BASE = (
    1,
    2,
    3,
    0x11,
    0x1B,
    0x31,
    0x72,
    0x73,
)
ADDR, STRING, STRP, REF_ADDR, LINE_STRP, IMPLICIT_CONST = 1, 8, 0x0E, 0x10, 0x1F, 0x21
STRX, ADDRX = (0x1A, 0x25, 0x26, 0x27, 0x28), (0x1B, 0x29, 0x2A, 0x2B, 0x2C)
FORMS_OF_SIZE = {
    0: (0x19, IMPLICIT_CONST),
    1: (0x0B, 0x0C, 0x11, 0x25, 0x29),
    2: (0x05, 0x12, 0x26, 0x2A),
    3: (0x27, 0x2B),
    4: (0x06, STRP, 0x13, 0x17, 0x1C, 0x1D, LINE_STRP, 0x28, 0x2C, 0x1F20, 0x1F21),
    8: (0x07, 0x14, 0x20, 0x24),
    16: (0x1E,),
}
LEB_FORMS = (0x0D, 0x0F, 0x15, 0x1A, 0x1B, 0x22, 0x23, 0x1F01, 0x1F02)
BLOCK_FORMS = {0x0A: 1, 0x03: 2, 0x04: 4, 0x09: 0, 0x18: 0}  # the size of a block's length; 0 for LEB128
OP_ADDR, OP_PLUS_UCONST, OP_ADDRX = 0x03, 0x23, 0xA1
FULL_UNIT = 1
MADE_BY_LTO = "<artificial>"  # GCC's entries in such a unit point to those of the units that were compiled.
MOST_ORIGINS = 8  # GCC chains two or three. The limit ends a loop in a damaged file.

Field = tuple[int, int, int]  # a form, and where its value starts and ends
Fields = dict[int, Field]  # by attribute


class Abbreviation(NamedTuple):
    tag: int
    forms: list[tuple[int, int]]  # each after its attribute
    size: int | None  # of an entry, if that is fixed and nothing in it is of use


def defining_units(image: LinkedElf, addresses: Ints) -> list[str]:
    """For each definition's address, the path of the source that was compiled; or "".

    Assembly may have no entries, and so goes by its unit's ranges.
    """
    reader = _Reader(image)
    defined, around = reader.units(), units_holding(image, addresses).tolist()
    return [
        defined.get(address) or reader.paths.get(unit, "")
        for address, unit in zip(addresses.astype(np.uint64).tolist(), around, strict=True)
    ]


def _leb(data: bytes, at: int) -> tuple[int, int]:
    """The number, and where it ends."""
    value = shift = 0
    while (byte := data[at]) > 0x7F and shift < 64:
        value, shift, at = value | (byte & 0x7F) << shift, shift + 7, at + 1
    return value | byte << shift, at + 1


class _Reader:
    def __init__(self, image: LinkedElf) -> None:
        self._section = cache(lambda name: debug_section(image, b".debug_" + name))
        self._info = self._section(b"info")
        self._order: Literal["little", "big"] = "little" if image.header.target.order == "<" else "big"
        self._entries: dict[int, int] = {}  # by address
        self._origins: dict[int, int] = {}  # by entry
        self.paths: dict[int, str] = {}  # by the offset of an entry or a unit

    def units(self) -> dict[int, str]:
        """By address. Dropped definitions have address 0."""
        start = 0
        while start + 12 < len(self._info):
            end = start + 4 + self._number(self._info, start, start + 4)
            with suppress(IndexError, KeyError, ValueError):  # A damaged unit says nothing more.
                self._read_unit(start, min(end, len(self._info)))
            start = end
        found = {}
        for address, entry in self._entries.items():
            for _ in range(MOST_ORIGINS):
                entry = self._origins.get(entry, entry)
            if address and (path := self.paths.get(entry)):
                found[address] = path
        return found

    def _number(self, data: bytes, start: int, end: int) -> int:
        return int.from_bytes(data[start:end], self._order)

    def _read_unit(self, start: int, end: int) -> None:
        info = self._info
        version = self._number(info, start + 4, start + 6)
        if version == 5 and info[start + 6] == FULL_UNIT:
            self._word, table, at = info[start + 7], self._number(info, start + 8, start + 12), start + 12
        elif 2 <= version <= 4:
            self._word, table, at = info[start + 10], self._number(info, start + 6, start + 10), start + 11
        else:
            return
        self._start = start
        self._sizes = {form: size for size, forms in FORMS_OF_SIZE.items() for form in forms}
        self._sizes |= {ADDR: self._word, REF_ADDR: self._word if version == 2 else 4}
        abbreviations = dict(self._abbreviations(table))
        code, at = _leb(info, at)
        self._top, at = self._fields(abbreviations[code], at)
        name, folder = (self._text(self._top.get(each)) for each in (NAME, COMP_DIR))
        path = posixpath.normpath(name if name[1:2] == ":" else posixpath.join(folder, name)) if name else ""
        self.paths[start] = path * (name != MADE_BY_LTO)
        for entry, tag, fields in self._definitions(abbreviations, at, end):
            if name != MADE_BY_LTO:
                self.paths[entry] = path
            elif origin := fields.get(ORIGIN):
                self._origins[entry] = self._reference(origin)
            if field := fields.get(LOW_PC if tag == SUBPROGRAM else LOCATION):
                address = self._address(field) if tag == SUBPROGRAM else self._location(field)
                self._entries.setdefault(
                    address, entry
                )  # The linker keeps the first copy of an inline function.

    def _definitions(
        self, abbreviations: dict[int, Abbreviation], at: int, end: int
    ) -> Iterator[tuple[int, int, Fields]]:
        """Each function's and variable's entry, with its tag."""
        info = self._info
        while at < end:
            entry, code = at, info[at]
            code, at = (code, at + 1) if code < 0x80 else _leb(info, at)
            if not code:
                continue
            kind = abbreviations[code]
            if kind.size is not None:
                at += kind.size
                continue
            fields, at = self._fields(kind, at)
            if kind.tag in (SUBPROGRAM, VARIABLE):
                yield entry, kind.tag, fields
            elif kind.tag in TYPES and SIBLING in fields:
                at = max(at, self._reference(fields[SIBLING]))

    def _abbreviations(self, at: int) -> Iterator[tuple[int, Abbreviation]]:
        data = self._section(b"abbrev")
        while data[at]:
            code, at = _leb(data, at)
            tag, at = _leb(data, at)
            forms, at = [], at + 1
            while data[at]:
                attribute, at = _leb(data, at)
                form, at = _leb(data, at)
                at = _leb(data, at)[1] if form == IMPLICIT_CONST else at
                forms.append((attribute, form))
            at += 2
            is_of_use = tag in (SUBPROGRAM, VARIABLE) or (tag in TYPES and SIBLING in dict(forms))
            is_fixed = not is_of_use and all(form in self._sizes for _, form in forms)
            yield (
                code,
                Abbreviation(tag, forms, sum(self._sizes[form] for _, form in forms) if is_fixed else None),
            )

    def _fields(self, kind: Abbreviation, at: int) -> tuple[Fields, int]:
        info, sizes, fields = self._info, self._sizes, {}
        for attribute, form in kind.forms:
            if form in sizes:
                end = at + sizes[form]
            elif form == STRING:
                end = info.index(b"\0", at) + 1
            elif form in LEB_FORMS:
                end = _leb(info, at)[1]
            else:
                width = BLOCK_FORMS[form]
                length, at = (self._number(info, at, at + width), at + width) if width else _leb(info, at)
                end = at + length
            fields[attribute], at = (form, at, end), end
        return fields, at

    def _value(self, field: Field) -> int:
        form, start, end = field
        return _leb(self._info, start)[0] if form in LEB_FORMS else self._number(self._info, start, end)

    def _reference(self, field: Field) -> int:
        return self._value(field) + self._start * (field[0] != REF_ADDR)

    def _indexed(self, section: bytes, base: int, index: int, size: int) -> int:
        at = self._value(self._top[base]) + index * size
        return self._number(self._section(section), at, at + size)

    def _address(self, field: Field) -> int:
        value = self._value(field)
        return self._indexed(b"addr", ADDRESSES_BASE, value, self._word) if field[0] in ADDRX else value

    def _location(self, field: Field) -> int:
        """0 unless the expression is just an address, perhaps with an offset."""
        info, (form, at, end) = self._info, field
        if form not in BLOCK_FORMS or at == end or info[at] not in (OP_ADDR, OP_ADDRX):
            return 0
        if info[at] == OP_ADDR:
            address, at = self._number(info, at + 1, at + 1 + self._word), at + 1 + self._word
        else:
            index, at = _leb(info, at + 1)
            address = self._indexed(b"addr", ADDRESSES_BASE, index, self._word)
        offset, at = _leb(info, at + 1) if at < end and info[at] == OP_PLUS_UCONST else (0, at)
        return address + offset if address and at == end else 0

    def _text(self, field: Field | None) -> str:
        if field is None or field[0] not in (STRING, STRP, LINE_STRP, *STRX):
            return ""
        if field[0] == STRING:
            data, at = self._info, field[1]
        else:
            data, at = self._section(b"line_str" if field[0] == LINE_STRP else b"str"), self._value(field)
            at = self._indexed(b"str_offsets", STRINGS_BASE, at, 4) if field[0] in STRX else at
        return as_text(data[at : data.index(b"\0", at)]).replace("\\", "/")
