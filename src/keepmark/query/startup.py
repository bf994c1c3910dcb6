"""The trace of an image's startup, joined with what its record knows: definitions, lines and references."""

import os
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from functools import cached_property, lru_cache
from typing import NamedTuple

from keepmark.graph.kinds import Edge
from keepmark.machine.cached import digest, trace_of
from keepmark.machine.firmware import Firmware
from keepmark.machine.sections import Section, with_needs
from keepmark.machine.trace import Ending, Spot, Trace, not_run
from keepmark.model.evidence import EvidenceKind
from keepmark.names import is_memory_routine
from keepmark.objects.contents import Format, open_contents
from keepmark.objects.elf import constants as elf
from keepmark.objects.traits import NO_ROW, Binding, SymbolKind, Trait
from keepmark.query.bounds import Bound
from keepmark.query.image import Image
from keepmark.query.placement import PlacedSymbol, Placement
from keepmark.record import cache
from keepmark.record.footprint import Output

RUN_MACHINES = (elf.EM_ARM, elf.EM_AARCH64, elf.EM_RISCV, elf.EM_AVR)
# In a program with no `main`, these are no way to end.
ASTRAY = (Ending.RETURN, Ending.FALL, Ending.DATA, Ending.STEPS, Ending.MEMORY, Ending.RUNAWAY)
# A table here leaves no room for a boot loader before it. What lies higher up, a ROM may start.
FIRST_IN_FLASH = range(0, 0x1000_0000, 4 << 20)
SHORT_HANDLER = 4  # instructions
MOST_LOOKUPS = 40  # of source lines, since each starts a process


class Where(NamedTuple):
    """An instruction, as a person knows it."""

    function: str  # or its address, if no symbol holds it
    file: str | None
    line: int | None


@lru_cache(maxsize=1)
def startup_of(image: Image) -> "Startup | None":
    """None unless it is a bare-metal image that is still there, of an architecture that is run."""
    record = image.record
    if record.failure or record.options.get("machine") not in RUN_MACHINES or not image.placement:
        return None
    if not os.path.isfile(record.image_path):
        return None
    contents = open_contents(record.image_path)
    if contents.format is not Format.ELF:
        return None
    trace = trace_of(contents, cache.image_entry(f"{digest(contents)}-trace"))
    return trace and Startup(image, image.placement, trace)


def startup_or_record(image: Image) -> "Startup | None":
    """Where a watched image cannot be run, its record still shows what no live code refers to."""
    if (found := startup_of(image)) or image.record.evidence is not EvidenceKind.WATCHED:
        return None if found and (found.missing_entry or found.unloaded_entry) else found
    if not (placement := image.placement) or not placement.entry_output:
        return None
    outputs = sorted(placement.footprint.outputs, key=lambda each: each.start)
    sections = [_section(each) for each in outputs if each.size and not each.traits & Trait.THREAD_LOCAL]
    return Startup(image, placement, not_run(with_needs(sections, _section(placement.entry_output))))


def _section(output: Output) -> Section:
    has_contents, traits = not output.traits & Trait.ZERO_FILL, output.traits
    stored = output.start + output.load_offset * has_contents
    flags = has_contents, bool(traits & Trait.WRITE), bool(traits & Trait.CODE)
    return Section(output.name, output.start, output.size, stored, *flags, lists_constructors=False)


class Startup:
    def __init__(self, image: Image, placement: Placement, trace: Trace) -> None:
        self.placement, self.trace = placement, trace
        self._image, self._record = image, image.record
        self._lines: dict[int, Where] = {}

    @cached_property
    def is_placed(self) -> bool:
        """Whether a loader is taken to put every section where it runs, and to clear what needs it."""
        trace, statements = self.trace, self.placement.statements.values()
        is_stored_apart = any(
            each.load_region not in ("", each.region) or each.load_address for each in statements
        )
        if is_stored_apart or any(each.needs_setup and each.has_contents for each in trace.sections):
            return False
        return trace.is_loaded or not trace.table

    @cached_property
    def missing_entry(self) -> str | None:
        """The script's ENTRY, if that is not defined and no vector table says where a Cortex-M starts."""
        symtab, trace = self._image.symtab, self.trace
        entry = symtab.script.entry if symtab.own_script else None
        is_lost = trace.processor == "Cortex-M" and not (trace.table or trace.unloaded_table)
        return entry if entry and is_lost and symtab.winner_named(entry) == NO_ROW else None

    @cached_property
    def unloaded_entry(self) -> tuple[str, str] | None:
        """The entry point and its section, if the image lacks that and no vector table starts it."""
        if self.trace.table or self.trace.ending is Ending.NOT_RUN:
            return None
        return self._firmware.unloaded_entry(self._image.symtab.script.entry or "_start")

    @property
    def falls_off_early(self) -> bool:
        """Whether every way through an AVR's startup sections leads past the last, and not to `main`."""
        trace = self.trace
        is_sure = trace.processor == "AVR" and not (trace.untried or trace.end.callers)
        return is_sure and trace.ending is Ending.FALL and not trace.has_reached_main

    @property
    def is_linked_for_no_chip(self) -> bool:
        return self._firmware.has_default_avr_family

    @property
    def has_boot_header(self) -> bool:
        return self._firmware.has_boot_header

    @property
    def returns_early(self) -> bool:
        """Whether every way from a start that the chip itself fixes ends in a return before `main`."""
        trace = self.trace
        is_from_reset = trace.processor == "AVR" or trace.table is not None
        main = self._firmware.value("main") if trace.ending is Ending.RETURN else None
        return is_from_reset and main is not None and not (trace.untried or self.has_run(main))

    @property
    def rests_at_start(self) -> bool:
        """Whether on every way the first function hangs, or ends where the chip itself has started it."""
        trace = self.trace
        if trace.untried or trace.end.callers or not self._firmware.symbol_at(trace.start):
            return False
        return trace.ending is Ending.ENDLESS or (trace.ending is Ending.EXIT and trace.table is not None)

    @property
    def is_started_by_chip(self) -> bool:
        """Whether it stands where the architecture takes its reset, so that no boot loader comes first."""
        trace = self.trace
        is_at_reset = (
            trace.table.address in FIRST_IN_FLASH
            if trace.table
            else trace.processor == "Arm" and trace.start == 0
        )
        return is_at_reset and not self.is_placed

    @property
    def hangs_at_reset(self) -> bool:
        """Whether the reset vector holds a handler that only loops, and not the script's entry point."""
        trace = self.trace
        is_idle = self.rests_at_start and trace.ending is Ending.ENDLESS and len(trace.seen) <= SHORT_HANDLER
        vectors = trace.table.vectors if trace.table else []
        is_shared = any(each.handler & ~1 == trace.start for each in vectors[1:])
        return is_idle and is_shared and self._firmware.entry & ~1 != trace.start

    @property
    def entry_name(self) -> str:
        return self.name_at(self._firmware.entry & ~1)

    def lacks(self, symbol: str) -> bool:
        return self._firmware.value(symbol) is None

    @property
    def stops_before_main(self) -> bool:
        """Whether the run ends while startup, as far as can be told, has more to do."""
        trace, main = self.trace, self._firmware.value("main")
        if main is None:
            return trace.ending in ASTRAY
        if not trace.ending.is_natural:
            return not trace.has_reached_main
        # Where nothing refers to `main`, a copy of it may have been inlined.
        placed = None if self.has_run(main) else self.placed_at(main)
        node = placed and self._record.definitions.node[placed.sym.row]
        return node is not None and any(True for _ in self._image.nodes.referrers(node, Edge.REFERENCE))

    def section_at(self, address: int) -> Section | None:
        """Of several, one with contents."""
        found = (each for each in reversed(self.trace.sections) if each.holds(address))
        return max(found, key=lambda each: each.has_contents, default=None)

    def placed_symbols(self, start: int, end: int) -> list[PlacedSymbol]:
        """The definitions that have a byte in a range, with one name for each."""
        first = max(bisect_right(self._starts, start) - 1, 0)
        found = self._placed_symbols[first : bisect_left(self._starts, end)]
        return [each for each in found if each.address + max(each.size, 1) > start]

    def placed_at(self, address: int) -> PlacedSymbol | None:
        """A function in assembly may state no size, and then reaches to the next symbol."""
        if found := self.placed_symbols(address, address + 1):
            return found[-1]
        index, section = bisect_right(self._starts, address) - 1, self.section_at(address)
        before = self._placed_symbols[index] if index >= 0 else None
        is_open = before and not before.size and section and section.is_code and section.holds(before.address)
        return before if is_open else None

    def is_data(self, address: int) -> bool:
        placed = self.placed_at(address)
        return placed is not None and self._record.definitions.kind[placed.sym.row] == SymbolKind.DATA

    def is_blank(self, address: int | None, size: int) -> bool:
        """Whether the image gives these bytes no value but zero."""
        return address is not None and not any(self._firmware.read(address, size))

    @cached_property
    def _firmware(self) -> Firmware:
        return Firmware(open_contents(self._record.image_path))

    def bound_at(self, address: int, is_end: bool = False) -> Bound | None:
        """The script's symbol for an address, if live code uses one. An end takes the first of several."""
        bounds = [each for each in self.placement.bounds.used if each.value == address]
        bounds.sort(key=lambda each: each.assignment.position if each.assignment else 0, reverse=not is_end)
        if not bounds or self._record.evidence is not EvidenceKind.IMAGE:
            return next(iter(bounds), None)
        # An image does not show which of several the code names, so only one named after the section will do.
        names, section = self._firmware.labels_at(address), self.section_at(address - is_end)
        if len(names) > 1:
            names = [each for each in names if section and section.name.strip("._") in each.lower()]
        if bounds[0].name in names:
            return bounds[0]
        return bounds[0]._replace(name=names[0], assignment=None) if names else None

    def name_at(self, address: int) -> str:
        placed = self.placed_at(address)
        return self._image.symtab.name(placed.sym) if placed else f"{address:#010x}"

    @cached_property
    def _placed_symbols(self) -> list[PlacedSymbol]:
        outputs, definitions = self.placement.footprint.outputs, self._record.definitions
        in_image = (
            each
            for output in outputs
            if not output.traits & Trait.THREAD_LOCAL
            for each in self.placement.placed_symbols(output)
        )
        found: dict[int, PlacedSymbol] = {}
        for each in sorted(
            (each for each in in_image if each.is_located),
            key=lambda each: (
                each.address,
                self.placement.output_of(each.section).traits & Trait.ZERO_FILL,
                -each.size,
                definitions.binding[each.sym.row] == Binding.WEAK,
            ),
        ):
            found.setdefault(each.address, each)
        return list(found.values())

    @cached_property
    def _starts(self) -> list[int]:
        return [each.address for each in self._placed_symbols]

    def _fetch_lines(self) -> None:
        """Those of the moments that findings and the list of actions tell of, all with one process."""
        trace = self.trace
        lists = trace.sweeps, trace.uses, trace.calls, trace.interrupts
        spots = [trace.end, *(each.spot for events in lists for each in events[:MOST_LOOKUPS])]
        self._image.lines.fetch_code({at for spot in spots for at in (spot.address, *spot.callers)})

    def where(self, address: int) -> Where:
        if not self._lines:
            self._fetch_lines()
        if address not in self._lines:
            placed, site = self.placed_at(address), None
            if placed and len(self._lines) < MOST_LOOKUPS:
                node = self._record.definitions.node[placed.sym.row]
                site = self._image.lines.at(address, node, address - placed.address)
            name = site.frames[0].function if site else self.name_at(address)
            self._lines[address] = Where(name, site and site.file, site and site.line)
        return self._lines[address]

    def culprit(self, spot: Spot) -> int:
        """The instruction to show for a moment: the user's call, if it lies in a library's `memcpy`."""
        for address in (spot.address, *reversed(spot.callers)):
            placed = self.placed_at(address)
            name = placed and self._record.symbol(placed.sym.row)
            if not (name and is_memory_routine(name)):
                return address
        return spot.address

    def has_run(self, address: int, size: int = 1) -> bool:
        """On any path that was tried."""
        seen = self.trace.seen
        return bisect_left(seen, address) < bisect_left(seen, address + max(size, 1))

    def are_done(self, nodes: Iterable[int], and_callers: bool = True) -> bool:
        """Whether these have run to their ends; with `and_callers`, also whether nothing can call them again.

        Data is done if all that refers to it is. This is the proof that no live code can do a job later.
        """
        pending, record = list(nodes), self._record
        seen = set(pending)
        for node in pending:
            is_code = self._image.symtab.has(record.nodes.section[node], Trait.CODE)
            extent = self._extent(node)
            if is_code and not extent and (owners := self._functions_beside(node)):
                pending += owners - seen
                seen |= owners
                continue
            if is_code and not (extent and self._has_finished(extent)):
                return False
            if (and_callers or not is_code) and not (extent and self.trace.start in extent):
                referrers = self._image.nodes.referrers(node, Edge.REFERENCE, Edge.SCRIPT)
                pending += (new := set(filter(self.placement.bounds.is_live, referrers)) - seen)
                seen |= new
        return True

    def may_be_passed_by(self, nodes: Iterable[int], moment: Spot) -> bool:
        """Whether a branch that was followed one way only, before some moment, may decide what these do."""
        sites = [site for step, site in self.trace.openings if step < moment.step]
        pending = list(nodes) if sites else []
        seen = set(pending)
        for node in pending:
            extent = self._extent(node)
            if extent and self.has_run(extent.start, len(extent)):
                if any(each in extent for each in sites):
                    return True
            else:  # What has not run is decided by what would call it.
                owners = set() if extent else self._functions_beside(node)
                pending += (new := owners.union(self._image.nodes.referrers(node, Edge.REFERENCE)) - seen)
                seen |= new
        return False

    def _functions_beside(self, node: int) -> set[int]:
        """A literal pool in assembly lies outside its function, and may serve any in its section."""
        return set(filter(self._extent, self.placement.nodes_in(self._record.nodes.section[node])))

    def _has_finished(self, extent: range) -> bool:
        return self.has_run(extent.start, len(extent)) and not any(
            each in extent for each in self.trace.unfinished
        )

    def _extent(self, node: int) -> range | None:
        addresses = (self._image.addresses.of_definition(row).address for row in self._record.rows_at(node))
        start = next((each for each in addresses if each is not None), None)
        return None if start is None else range(start, start + max(self._record.nodes.size[node], 1))

    def readers_of(self, low: int, high: int) -> dict[int | None, set[int]]:
        """The live nodes that refer to the linker's symbols in a range, by the value of each.

        An image alone does not show whether code means such a symbol, or a variable at the same address.
        """
        found: dict[int | None, set[int]] = {}
        for bound in self.placement.bounds.within(low, high):
            found.setdefault(bound.value, set()).update(bound.readers)
        if self._record.evidence is EvidenceKind.IMAGE:
            for each in self.placed_symbols(low, low + 1):
                node = self._record.definitions.node[each.sym.row]
                if each.address == low:
                    found.setdefault(low, set()).update(self._image.nodes.referrers(node, Edge.REFERENCE))
        return found
