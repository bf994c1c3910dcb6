"""Whether a call that has the form of a virtual one is virtual, from the types in the debug information.

`device->ops->run(device)` compiles to the same instructions, and its table may lie in ROM. So the unit that
holds the call must have a class that can have a vtable, and no pointer to a plain table with that slot.
"""

from collections.abc import Iterator
from functools import cached_property
from io import BytesIO
from typing import Any, NamedTuple

from elftools.common.exceptions import DWARFError, ELFError
from elftools.construct import ConstructError
from elftools.dwarf.ranges import BaseAddressEntry
from elftools.elf.elffile import ELFFile

from keepmark.objects.contents import Contents
from keepmark.objects.elf.debug_link import debug_file

DAMAGED = (ELFError, DWARFError, ConstructError, LookupError, AssertionError, ValueError, RecursionError)
CXX = (0x4, 0x19, 0x1A, 0x21, 0x2A, 0x2B, 0x3A)  # DW_LANG_C_plus_plus and its editions
RECORDS = ("DW_TAG_structure_type", "DW_TAG_class_type", "DW_TAG_union_type")
POINTERS = ("DW_TAG_pointer_type", "DW_TAG_reference_type")
ALIASES = tuple(f"DW_TAG_{each}" for each in ("typedef", "const_type", "volatile_type", "restrict_type"))
ANY_SLOT = -1


class _Types(NamedTuple):
    has_class: bool  # one with virtual functions, or one that is described elsewhere
    slots: set[int]  # the offsets of function pointers in tables that could be taken for vtables
    others: set[Any]  # the units that it refers to, as one does after LTO


class Virtuals:
    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        self._read: dict[Any, _Types] = {}
        self._by_site: dict[int, list[_Types]] = {}

    def is_virtual(self, site: int, slot: int) -> bool:
        if site not in self._by_site:
            try:
                units = {unit for span, unit in self._spans if site in span}
                units.update(*[self._types(each).others for each in units])
                self._by_site[site] = list(map(self._types, units))
            except DAMAGED:
                self._by_site[site] = []
        found = self._by_site[site]
        return any(it.has_class for it in found) and not any(it.slots & {slot, ANY_SLOT} for it in found)

    @cached_property
    def _spans(self) -> list[tuple[range, Any]]:
        file: Any = ELFFile(BytesIO(debug_file(self._contents).data))
        dwarf = file.get_dwarf_info(relocate_dwarf_sections=False, follow_links=False)
        return [(span, unit) for unit in dwarf.iter_CUs() for span in _spans_of(unit)]

    def _types(self, unit: Any) -> _Types:
        if unit not in self._read:
            language = unit.get_top_DIE().attributes.get("DW_AT_language")
            has_class, slots, others = False, set[int](), set()
            for entry in _entries(unit.get_top_DIE()):
                attributes = entry.attributes
                has_class |= "DW_AT_virtuality" in attributes
                has_class |= entry.tag in RECORDS and "DW_AT_declaration" in attributes
                slots.update(_slots(_table_of(entry)))
                for each in attributes.values():
                    if each.form == "DW_FORM_ref_addr":
                        others.add(unit.dwarfinfo.get_CU_containing(each.value))
            self._read[unit] = _Types(has_class and bool(language) and language.value in CXX, slots, others)
        return self._read[unit]


def _spans_of(unit: Any) -> Iterator[range]:
    low, high, listed = map(
        unit.get_top_DIE().attributes.get, ("DW_AT_low_pc", "DW_AT_high_pc", "DW_AT_ranges")
    )
    base = low.value if low else 0
    if high:
        yield range(base, high.value + (0 if high.form.startswith("DW_FORM_addr") else base))
    for each in unit.dwarfinfo.range_lists().get_range_list_at_offset(listed.value, unit) if listed else ():
        if isinstance(each, BaseAddressEntry):
            base = each.base_address
        else:
            start = 0 if each.is_absolute else base
            yield range(start + each.begin_offset, start + each.end_offset)


def _entries(parent: Any) -> Iterator[Any]:
    """Most of a unit is the parameters of declarations, which are slow to parse and tell nothing."""
    for each in parent.iter_children():
        yield each
        if each.has_children and not (
            each.tag == "DW_TAG_subprogram" and "DW_AT_declaration" in each.attributes
        ):
            yield from _entries(each)


def _table_of(entry: Any) -> Any:
    """What a pointer leads to, if it could stand where an object has its vtable.

    That is as a first member, other than the link of a list, or behind another pointer.
    """
    is_member = entry.tag == "DW_TAG_member"
    if not (_offset_of(entry) == 0 if is_member else entry.tag in POINTERS):
        return None
    pointer = _type_of(entry)
    table = _type_of(pointer) if pointer and pointer.tag in POINTERS else None
    return None if is_member and table is entry.get_parent() else table


def _offset_of(member: Any) -> int | None:
    """None for a static member, or for a virtual base."""
    if not (place := member.attributes.get("DW_AT_data_member_location")):
        return None if "DW_AT_declaration" in member.attributes else 0
    if isinstance(place.value, int):
        return place.value
    # DWARF 2 spells a constant as DW_OP_plus_uconst and a LEB128.
    digits = enumerate(place.value[1:])
    return sum((each & 127) << 7 * at for at, each in digits) if place.value[:1] == [0x23] else None


def _type_of(entry: Any) -> Any:
    """Without its qualifiers and other names. None for `void`."""
    found = entry.get_DIE_from_attribute("DW_AT_type") if "DW_AT_type" in entry.attributes else None
    return _type_of(found) if found and found.tag in ALIASES else found


def _slots(kind: Any) -> Iterator[int]:
    """Where a type holds pointers to functions. One alone may be the first of an array."""
    if not kind:
        return
    if kind.tag in POINTERS:
        name = kind.attributes.get("DW_AT_name")
        is_vtable = name and name.value == b"__vtbl_ptr_type"
        if not is_vtable and (target := _type_of(kind)) and target.tag == "DW_TAG_subroutine_type":
            yield ANY_SLOT
    elif kind.tag == "DW_TAG_array_type":
        yield from (ANY_SLOT for _ in _slots(_type_of(kind)))
    elif kind.tag in RECORDS:
        for member in kind.iter_children():
            if (
                member.tag in ("DW_TAG_member", "DW_TAG_inheritance")
                and (start := _offset_of(member)) is not None
            ):
                for each in _slots(held := _type_of(member)):
                    yield start if held.tag in POINTERS else ANY_SLOT if each == ANY_SLOT else start + each
