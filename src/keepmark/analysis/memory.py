"""Which memory region holds each section of an image, and how much of each region is used.

The figures come from the image's own headers, so they are the same whether or not its link was watched. A
script or a map adds only the regions' names and bounds. Initialised data takes room twice: where it runs,
and where it is stored.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import groupby
from operator import add
from typing import NamedTuple

from keepmark.link.script.model import Script
from keepmark.link.script.values import Bounds
from keepmark.names import MAIN_SECTIONS
from keepmark.objects.elf import constants as elf
from keepmark.objects.elf.constants import EM_AVR
from keepmark.objects.traits import Trait
from keepmark.record.footprint import Footprint, Output, Region

# An AVR's memories all start at 0, so its linker tells them apart by these upper halves of an address. See
# "Memory Sections" in the avr-libc manual.
AVR_MEMORIES = {0x80: "RAM", 0x81: "EEPROM", 0x82: "FUSE", 0x83: "LOCK", 0x84: "SIGNATURE", 0xA0: "RODATA"}
AVR_DATA_SPACE = 0x800000
LARGEST_PADDING = 256
LARGEST_COUNTED_HOLE = 4 << 10  # Alignment to a page leaves no more.
# A bootloader may leave a hole in flash, and a hosted program has up to two pages of 64 KiB between its code
# and its data. Sections that lie further apart than this are taken to be in different memories.
LARGEST_HOLE = 256 << 10


class Span(NamedTuple):
    """The addresses that one section takes, where it runs or where it is stored."""

    start: int
    end: int
    row: int  # of the section
    is_copy: bool  # It holds what startup code copies to another address.
    is_ram: bool


# By a section's name, and whether its stored copy is meant: the regions that the link put it in. There are
# none where the linker chose one.
Assigned = Mapping[tuple[str, bool], Collection[str]]


def with_regions(footprint: Footprint, regions: Sequence[Region], assigned: Assigned) -> Footprint:
    """The footprint with its sections laid into these regions, and each region's use worked out.

    Regions may overlap, and one that already has a `used` overflowed by that figure into the next. A section
    that is not `assigned` to one of them follows the section before it. If nothing tells, it counts in each.

    As in a linker's figure, all holes count up to the last section that is `assigned`. Any later one was
    pinned to its address, or may have been, so it adds its own size and not the large hole before it. A map
    declares regions and assigns nothing; its sections are taken to be assigned, as most are.
    """
    outputs = footprint.outputs
    reached, skipped = [0] * len(regions), [0] * len(regions)
    rows: list[list[int]] = [[] for _ in outputs]
    before, end, spans = list[int](), 0, _spans(outputs)
    too_small = {
        row
        for row, each in enumerate(regions)
        if any(each.origin <= span.start < each.origin + (each.length or 0) < span.end for span in spans)
    }
    for span in spans:
        offsets = [span.start - each.origin for each in regions]
        # GNU ld does not check `AT(address)` against a region, so what is stored so can run past its end.
        around = [
            row for row, each in enumerate(regions) if 0 <= offsets[row] < max(each.length or 0, each.extent)
        ] or [
            row
            for row, each in enumerate(regions)
            if (extent := max(reached[row], each.extent))
            and 0 <= offsets[row] <= extent + LARGEST_PADDING * span.is_copy
        ]
        asked = assigned.get((outputs[span.row].name, span.is_copy))
        follows = span.start - end <= LARGEST_PADDING
        before = (
            [row for row in around if regions[row].name in (asked or ())]
            or [row for row in around if (assigned and row in before if follows else offsets[row] == 0)]
            or around
        )
        if not asked:  # In a link that worked, a region that cannot hold what starts in it was not the one.
            before = [row for row in before if row not in too_small] or before
        rows[span.row] += before
        if not outputs[span.row].is_thread_template:
            end = span.end
            for row in before:
                if asked is not None or (regions[row].length and not assigned):
                    skipped[row] = 0
                elif (hole := offsets[row] - reached[row]) > LARGEST_COUNTED_HOLE:
                    skipped[row] += hole
                reached[row] = max(reached[row], end - regions[row].origin)
    return footprint._replace(
        outputs=[each._replace(regions=held) for each, held in zip(outputs, rows, strict=True)],
        regions=[
            each if each.used > extent else each._replace(used=extent - holes, skipped=holes)
            for each, extent, holes in zip(regions, reached, skipped, strict=True)
        ],
    )


def with_mapped(outputs: Sequence[Output], machine: int | None) -> list[Output]:
    """Some AVRs show their flash in the data space. Source: `__RODATA_PM_OFFSET__` in GNU ld's avr.sc."""
    return [
        each._replace(is_mapped=machine == EM_AVR and each.load_offset != 0 and each.start < AVR_DATA_SPACE)
        for each in outputs
    ]


class Filled(NamedTuple):
    """Three measures of what a region holds, none of which counts its holes."""

    covered: int = 0
    unreserved: int = 0  # in the sections that are not just room for a heap or a stack
    brought: int = 0  # by the inputs


def filled_bytes(footprint: Footprint, reserved: Collection[str]) -> dict[str, Filled]:
    """By region. `reserved` names the sections that are just room."""
    found = defaultdict[str, Filled](Filled)
    ends = defaultdict[int, int](int)
    for span, row in placed_spans(footprint):
        output = footprint.outputs[span.row]
        if row is not None and not output.is_thread_template:
            size = max(span.end - max(span.start, ends[row]), 0)  # Overlays share their addresses.
            spare = output.size - output.owned - output.shared
            more, name = (
                (size, size * (output.name not in reserved), size - spare),
                footprint.regions[row].name,
            )
            found[name], ends[row] = Filled(*map(add, found[name], more)), max(ends[row], span.end)
    return found


def placed_spans(footprint: Footprint) -> Iterator[tuple[Span, int | None]]:
    """In order of address, each with the row of its region. One that counts in several comes for each."""
    regions = footprint.regions
    for span in _spans(footprint.outputs):
        offsets = {row: span.start - regions[row].origin for row in footprint.outputs[span.row].regions}
        around = [row for row, offset in offsets.items() if 0 <= offset <= regions[row].extent]
        inside = [row for row in around if offsets[row] < (regions[row].length or 0)]
        yield from ((span, row) for row in inside or sorted(around, key=offsets.__getitem__)[:1])
        if not around:
            yield span, None


def assigned_by(script: Script) -> Assigned:
    """The regions after each output section's `>` and `AT>`."""
    found = defaultdict(set)
    for each in script.outputs:
        for name, is_copy in (each.region, False), (each.load_region, True):
            if name:
                found[each.name, is_copy].add(script.region_aliases.get(name, name))
    return found


def assigned_in(footprint: Footprint, with_pinned: bool = True) -> Assigned:
    found = defaultdict(set)
    for span, row in placed_spans(footprint):
        region = None if row is None else footprint.regions[row]
        if region and (with_pinned or not region.skipped or span.end - region.origin <= region.used):
            found[footprint.outputs[span.row].name, span.is_copy].add(region.name)
    return found


def main_region(footprint: Footprint, kind: str) -> str | None:
    """What a script calls its `FLASH` or its `RAM`: the one region where the code, or the variables, lie."""
    held = assigned_in(footprint)
    code, variables = (
        next((held[key] for name in MAIN_SECTIONS[each] if (key := (f".{name}", False)) in held), ())
        for each in ("FLASH", "RAM")
    )
    found = {"FLASH": set(code) - set(variables), "RAM": set(variables)}.get(kind.upper(), set())
    return found.pop() if len(found) == 1 else None


def misfits(footprint: Footprint, script: Script) -> Iterator[str]:
    """Clauses that say why this script cannot be the one that laid out the image.

    A section may lie outside all regions, if the script or an option gave it an address. But a script that
    does not mention the bulk of the code or of the variables must at least have room for it.
    """
    asked, actual = assigned_by(script), assigned_in(footprint)
    known, described = {each.name for each in footprint.regions}, {each.name for each in script.outputs}
    ends = {each.name: each.origin + (each.length or 0) for each in footprint.regions}
    outputs = [each for each in footprint.outputs if each.size]
    bulk = {
        max((each for each in outputs if each.traits & trait), key=lambda each: each.size).name
        for trait in (Trait.CODE, Trait.WRITE)
        if any(each.traits & trait for each in outputs)
    }
    for span in (each for each in _spans(outputs) if not outputs[each.row].is_thread_template):
        name = outputs[span.row].name
        wanted, found = set(asked.get((name, span.is_copy), ())), actual.get((name, span.is_copy), ())
        place = f"{name} {'is stored' if span.is_copy else 'lies'} at {span.start:#x}"
        if wanted and wanted <= known and wanted.isdisjoint(found):
            yield f"{place}, outside its region {min(wanted)}"
        elif wanted & known and span.end > max(ends[each] for each in wanted & known):
            yield f"{place}, and runs past the end of its region {min(wanted & known)}"
        elif not found and name in bulk - described and len(known) == len(script.regions):
            yield f"{place}, outside all of its regions"


def declared_regions(bounds: Sequence[Bounds], overflows: Mapping[str, int | None]) -> list[Region]:
    """Those of a script or a map. `overflows` has the bytes by which a failed link said that one did."""
    return [
        Region(name, origin, length, length + excess if (excess := overflows.get(name)) else 0)
        for name, origin, length in bounds
    ]


def inferred_regions(outputs: Sequence[Output], machine: int) -> list[Region]:
    """The flash and the RAM of a static ELF image, as far as its addresses show them.

    There are none if code and variables lie together, as in a program that a system loads into memory.
    """
    spans = _spans(outputs)
    spans = [each for each in spans if each.end > each.start and not outputs[each.row].is_thread_template]
    if machine in (elf.EM_386, elf.EM_X86_64):
        return []
    if machine == EM_AVR:
        by_name = groupby(spans, lambda span: AVR_MEMORIES.get(span.start >> 16, "FLASH"))
        return [_region(name, list(group)) for name, group in by_name]
    memories = [_region(_kind_of(each, outputs), each) for each in _memories(spans, outputs)]
    if any(each.is_ram for each in spans) and not any(each.name == "RAM" for each in memories):
        return []
    main = {each.name: each for each in sorted(memories, key=lambda each: _claim(each, outputs))}
    return [
        each if each is main[each.name] else each._replace(name=f"{each.name}_{each.origin:08x}")
        for each in memories
    ]


def _claim(region: Region, outputs: Sequence[Output]) -> tuple[int, ...]:
    """How well the plain name suits it. Sizes play no part, so that the name stays from build to build."""
    held = [each for each in outputs if 0 <= each.start - region.origin < region.extent]
    names = {each.name.strip(".") for each in held}
    is_typical = any(bool(each.traits & Trait.CODE) == (region.name == "FLASH") for each in held)
    return *(each in names for each in MAIN_SECTIONS[region.name]), is_typical, -region.origin


def _spans(outputs: Sequence[Output]) -> list[Span]:
    """In order of address. A record of format 1 has no addresses, and so no spans."""
    spans = []
    for row, each in enumerate(outputs):
        if each.address is not None:
            is_variable = bool(each.traits & (Trait.WRITE | Trait.ZERO_FILL) and not each.traits & Trait.CODE)
            if not each.is_mapped:
                spans.append(Span(each.start, each.end, row, False, is_variable or each.load_offset != 0))
            # An empty section stores nothing, and its load address may be that of the next in the file.
            if each.size and (offset := each.load_offset):
                spans.append(Span(each.start + offset, each.end + offset, row, True, False))
    return sorted(spans)


def _memories(spans: Sequence[Span], outputs: Sequence[Output]) -> Iterator[list[Span]]:
    """The spans in runs. Where data is copied at startup, even a small hole parts flash from RAM."""
    is_copied, run, end, was_ram = any(each.is_copy for each in spans), list[Span](), 0, None
    for span in spans:
        output = outputs[span.row]
        # A variable that runs where it is stored may lie in either: it can be a page of settings in flash.
        is_sure = not span.is_ram or output.load_offset or output.traits & Trait.ZERO_FILL
        is_border = is_copied and is_sure and was_ram not in (None, span.is_ram)
        if run and span.start - end > (LARGEST_PADDING if is_border else LARGEST_HOLE):
            yield run
            run, was_ram = [], None
        run.append(span)
        end, was_ram = max(end, span.end), span.is_ram if is_sure else was_ram
    yield from filter(None, [run])


def _kind_of(spans: Sequence[Span], outputs: Sequence[Output]) -> str:
    """Flash may hold a section that is marked writable, such as `.init_array`, and RAM may hold constants."""
    is_stored = any(
        each.is_copy or (outputs[each.row].traits & Trait.CODE and not each.is_ram) for each in spans
    )
    return "RAM" if any(each.is_ram for each in spans) and not is_stored else "FLASH"


def _region(name: str, spans: Sequence[Span]) -> Region:
    """Nothing in it is counted yet."""
    return Region(name, spans[0].start, None, 0, max(each.end for each in spans) - spans[0].start)
