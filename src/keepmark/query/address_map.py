"""Each memory region in order of address: its sections, its gaps, and the room for the heap and the stack."""

import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from keepmark.analysis.memory import placed_spans
from keepmark.errors import KeepmarkError
from keepmark.model.sizes import AddressRange, RangeKind, RegionMap
from keepmark.names import HEAP_STARTS, SIZE_WORD, WHICH_END
from keepmark.objects.traits import ABSOLUTE, Trait
from keepmark.record import codec
from keepmark.record.addresses import Addresses
from keepmark.record.footprint import Output, Region
from keepmark.record.reader import Record
from keepmark.record.schema import AddressTable

# Nothing but a name says what a script sets room aside for. These only label rows, and no finding uses them.
RESERVED = RangeKind.HEAP, RangeKind.STACK
UNUSED = RangeKind.GAP, RangeKind.FREE
# The stack's bounds lie at the end of RAM, which an image alone does not show. This is how far that may be.
LARGEST_RAM = 16 << 20


def address_map(record: Record) -> list[RegionMap]:
    """In order of address. The sections that lie in no region come last, under no name."""
    if (table := record.part(codec.ADDRESSES)) is None:
        raise KeepmarkError(f"{record.path}: this record holds no addresses; link again with `keepmark run`")
    footprint, symbols = record.footprint, _reserving_symbols(record, table)
    by_region: defaultdict[int | None, list[AddressRange]] = defaultdict(list)
    for span, row in placed_spans(footprint):
        output = footprint.outputs[span.row]
        if span.is_copy:
            kind = RangeKind.SECTION if output.is_mapped else RangeKind.STORED
            by_region[row].append(AddressRange(span.start, output.size, kind, output.name))
        elif not output.is_thread_template:
            by_region[row] += _parts_of(output, symbols)
    maps = []
    for row, region in sorted(enumerate(footprint.regions), key=lambda each: each[1].origin):
        ranges = _with_heap_and_stack(record, region, by_region[row], symbols)
        maps.append(RegionMap(*region[:4], list(_with_gaps(ranges, region))))
    maps = [each._replace(rows=list(_without_others_room(each, maps))) for each in maps]
    if outside := [each for each in by_region[None] if each.size]:
        start, used = outside[0].address, sum(each.size for each in outside)
        maps.append(RegionMap(None, start, None, used, list(_with_gaps(outside, Region("", start, None, 0)))))
    return maps


def _without_others_room(region: RegionMap, maps: list[RegionMap]) -> Iterator[AddressRange]:
    """Regions may name the same memory, and what one of them holds is not free in another."""
    for row in region.rows:
        parts = [row]
        for other in maps if row.kind in UNUSED else ():
            if other is not region and (held := [each for each in other.rows if each.kind not in UNUSED]):
                start = max(held[0].address, row.address)
                end = min(max(each.address + each.size for each in held), row.address + row.size)
                taken = AddressRange(start, end - start, RangeKind.SECTION, f"(used as {other.name})")
                if end > start:
                    parts = [*(rest for each in parts for rest in _without(each, taken)), taken]
        yield from sorted(parts)


def _reserving_symbols(record: Record, table: AddressTable) -> dict[RangeKind, dict[str, int]]:
    """For the heap and the stack, the value of each symbol that is named after it and has no bytes."""
    addresses, found = Addresses(record), {kind: dict[str, int]() for kind in RESERVED}
    for kind, values in found.items():
        for word in (kind.value, kind.title(), kind.upper()):
            for row in (row for number in record.names_holding(word) for row in record.rows_named(number)):
                where = addresses.of_definition(row)
                is_code = record.sections.traits[record.section_of(row)] & Trait.CODE
                has_bytes = record.definitions.size[row] and table.output[row] != ABSOLUTE
                if where.address is not None and not (has_bytes or is_code):
                    values[record.symbol(row)] = where.address
    # Where only its limit is named, the heap starts where the C library's `_sbrk` does.
    if (heap := found[RangeKind.HEAP]) and len(
        {at for name, at in heap.items() if not re.search(SIZE_WORD, name)}
    ) == 1:
        for row in (row for name in HEAP_STARTS for row in record.rows_of(name)):
            if (start := addresses.of_definition(row).address) is not None and start < max(heap.values()):
                heap.setdefault(record.symbol(row), start)
    return found


def _parts_of(output: Output, symbols: dict[RangeKind, dict[str, int]]) -> list[AddressRange]:
    """A section is one row, unless it holds both the heap and the stack, as `._user_heap_stack` does."""
    whole = AddressRange(output.start, output.size, RangeKind.SECTION, output.name)
    kinds = [kind for kind in RESERVED if kind in output.name.lower() and not output.traits & Trait.CODE]
    if len(kinds) < 2:
        return [whole._replace(kind=kinds[0]) if kinds else whole]
    sizes = [{value for name, value in symbols[kind].items() if re.search(SIZE_WORD, name)} for kind in kinds]
    if any(len(each) != 1 for each in sizes) or (spare := output.size - sum(map(sum, sizes))) < 0:
        return [whole]
    (heap,), (stack,) = sizes
    return [
        whole._replace(size=spare),
        AddressRange(output.start + spare, heap, RangeKind.HEAP, output.name),
        AddressRange(output.end - stack, stack, RangeKind.STACK, output.name),
    ]


def _with_heap_and_stack(
    record: Record, region: Region, ranges: list[AddressRange], symbols: dict[RangeKind, dict[str, int]]
) -> list[AddressRange]:
    table = record.part(codec.ADDRESSES)
    if table is None or (region.length is None and not region.name.startswith("RAM")):
        return ranges
    is_placed = (np.asarray(table.output) >= 0) & (np.asarray(record.definitions.size) > 0)
    taken = np.sort(np.asarray(table.address)[is_placed].astype(np.uint64))
    following = (each.origin for each in record.footprint.regions if each.origin > region.origin)
    end = (
        min([region.origin + LARGEST_RAM, *following])
        if region.length is None
        else region.origin + region.length
    )

    def is_empty(room: AddressRange) -> bool:
        first, last = taken.searchsorted(np.array([room.address, room.address + room.size], np.uint64))
        return bool(first == last)

    # A heap may be allowed to grow into the stack, which so comes first.
    for kind in reversed(RESERVED):
        places = {
            name: value
            for name, value in symbols[kind].items()
            if region.origin <= value <= end and not re.search(SIZE_WORD, name)
        }
        rooms = list(filter(is_empty, _between_symbols(kind, places)))
        bottoms = {(room.name or "").partition(" ")[0] for room in rooms}
        tops = [value for name, value in places.items() if name not in bottoms]
        if kind == RangeKind.STACK and (check := _room_check(ranges, tops)) and is_empty(check):
            ranges = [each._replace(kind=RangeKind.SECTION) if each is check else each for each in ranges]
            top = max(places, key=places.__getitem__)
            below = AddressRange(places[top] - check.size, check.size, kind, f"below {top}")
            rooms = rooms or list(filter(is_empty, [below]))
        for room in rooms:
            # A section of just its size that lies elsewhere only checked that there is room for it.
            ranges = [
                each._replace(kind=RangeKind.SECTION)
                if each.kind == kind == RangeKind.STACK
                and each.size == room.size
                and each.address + each.size not in tops
                else each
                for each in ranges
            ]
            ranges = _with_reserved(ranges, room)
    return ranges


def _between_symbols(kind: RangeKind, places: dict[str, int]) -> Iterator[AddressRange]:
    """The room between two symbols of one kind, such as `__HeapBase` and `__HeapLimit`."""
    by_stem: defaultdict[str, dict[int, str]] = defaultdict(dict)
    for name, value in places.items():
        by_stem["heap" if name in HEAP_STARTS else re.sub(WHICH_END, "", name.lower())][value] = name
    for names in (each for each in by_stem.values() if len(each) > 1):
        # A third symbol, such as a limit, lies in the direction of growth.
        start, stop = sorted(names)[:2] if kind == RangeKind.HEAP else sorted(names)[-2:]
        yield AddressRange(start, stop - start, kind, f"{names[start]} to {names[stop]}")


def _room_check(ranges: list[AddressRange], tops: list[int]) -> AddressRange | None:
    """The stack's section, if it only makes the linker check for room and the stack starts further up.

    So it is in the scripts of picolibc, ST and the Pico SDK. `tops` are where a stack may start.
    """
    stacks = [each for each in ranges if each.kind == RangeKind.STACK and each.size]
    if len(stacks) != 1 or not tops:
        return None
    start, end = stacks[0].address, stacks[0].address + stacks[0].size
    is_bounded = any(start < each <= end for each in tops)
    return stacks[0] if max(tops) > end and not is_bounded else None


def _with_reserved(ranges: list[AddressRange], reserved: AddressRange) -> list[AddressRange]:
    """It takes its room out of plain sections and of a smaller one of its kind, and gives way to the rest."""
    parts = [reserved]
    for each in ranges:
        is_within = each.kind == reserved.kind and each.size < reserved.size and not _without(each, reserved)
        if each.kind != RangeKind.SECTION and not is_within:
            parts = [rest for part in parts for rest in _without(part, each)]
    for part in parts:
        ranges = [rest for each in ranges for rest in _without(each, part)]
    if parts != [reserved]:
        parts = [each._replace(name=f"part of {each.name}") for each in parts]
    return ranges + parts


def _without(whole: AddressRange, part: AddressRange) -> list[AddressRange]:
    end, start = whole.address + whole.size, max(whole.address, part.address + part.size)
    before = whole._replace(size=min(end, part.address) - whole.address)
    return [each for each in (before, whole._replace(address=start, size=end - start)) if each.size > 0]


def _with_gaps(ranges: list[AddressRange], region: Region) -> Iterator[AddressRange]:
    """Overlays share their addresses, so rows may overlap."""
    end = region.origin
    for each in sorted(each for each in ranges if each.size):
        if each.address > end:
            yield AddressRange(end, each.address - end, RangeKind.GAP, None)
        yield each
        end = max(end, each.address + each.size)
    if (free := region.origin + (region.length or 0) - end) > 0:
        yield AddressRange(end, free, RangeKind.FREE, None)
