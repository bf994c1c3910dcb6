"""The variables and functions that startup code does not set up before they are needed."""

import os
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum, auto
from functools import cached_property, lru_cache
from typing import NamedTuple

from keepmark.machine.sections import Section
from keepmark.machine.trace import Access, BadUse, Ending, Sweep
from keepmark.names import is_ordinary_section
from keepmark.objects.traits import Trait
from keepmark.query.items import LinkedImage, Symbol
from keepmark.query.placement import PlacedSymbol
from keepmark.query.startup import Startup, startup_or_record

# The sections that compilers put zero-initialised variables in, which may have a suffix
ZERO_SECTIONS = (".bss", ".sbss", ".lbss", "COMMON", ".scommon")
WORD = 4  # Code may round a bound to this.
GAP = 256  # the most that alignment leaves between two sections that one loop sets up


class Verdict(Enum):
    SURE = auto()  # The run uses it, or no live code could set it later.
    LOADER = auto()  # The run uses it, but a header tells a boot loader where it is stored.
    OTHER_WAY = auto()  # The run uses it, but a branch that was not followed may lead to code that sets it.
    SHARED = auto()  # Code refers to its address, but may mean a variable of zeros that lies there too.
    OPEN = auto()  # The run does not use it, and code that has not run may yet set it.


class Miss(NamedTuple):
    symbol: Symbol | None  # None where the image has no name for the bytes
    address: int  # of the first byte that is not right
    section: Section
    use: BadUse | None
    later: Sweep | None  # what sets it, too late
    verdict: Verdict


@lru_cache(maxsize=1)
def unset_in(image: LinkedImage) -> "Unset | None":
    startup = startup_or_record(image)
    return Unset(image, startup) if startup else None


class Unset:
    def __init__(self, image: LinkedImage, startup: Startup) -> None:
        self._image, self.startup, self._trace = image, startup, startup.trace

    @cached_property
    def misses(self) -> list[Miss]:
        used = [*filter(None, map(self._used, self._trace.uses))]
        told = {each.symbol or each.section for each in used}
        found = [*used, *(each for each in self._unused() if (each.symbol or each.section) not in told)]
        named = {each.section for each in found if each.symbol}
        distinct = {
            each.symbol or each.section: each
            for each in reversed(found)
            if each.symbol or each.section not in named
        }
        return list(distinct.values())[::-1]

    def is_promised_zero(self, symbol: Symbol | None, section: Section) -> bool:
        """C promises zeros where the compiler chose the section. Any other is left on purpose."""
        if symbol and (not self._image.is_lone or symbol.section.name != section.name):
            name, statement = symbol.section.name, self.startup.placement.statements.get(section.name)
            if statement and statement.type == "NOLOAD" and self._is_picked_by_name(symbol):
                return False
            if "section" in symbol.marks or not name.startswith(ZERO_SECTIONS):
                return False
            return symbol.marked is not None or bool(symbol.object.units) or _is_own_section(name, symbol)
        # The input section is not known. The ELF specification promises zeros for the output section.
        is_partly_cleared = any(
            each.source is None and each.start < section.end and section.address < each.end
            for each in self._trace.sweeps
        )
        return is_partly_cleared or _is_own_section(section.name, symbol)

    def is_set_apart(self, symbol: Symbol | None) -> bool:
        """Whether the script picks it out by name or by file, which may be to keep it from being cleared."""
        pattern = symbol and self.startup.placement.pattern_of(symbol.section.row)
        return bool(symbol and pattern and (pattern.file != "*" or self._is_picked_by_name(symbol)))

    def _is_picked_by_name(self, symbol: Symbol) -> bool:
        pattern = self.startup.placement.pattern_of(symbol.section.row)
        return pattern is not None and pattern.section.rstrip(".*") not in ("", *ZERO_SECTIONS)

    def matters(self, miss: Miss) -> bool:
        """Whether the program may rely on its first value."""
        if miss.section.has_contents:
            return True
        is_promised = self.is_promised_zero(miss.symbol, miss.section) and not self.leaves_zeros_to_loader
        return is_promised and not self.is_set_apart(miss.symbol)

    def is_chosen(self, symbol: Symbol) -> bool:
        """Whether the user chose its section, rather than the compiler."""
        return "section" in symbol.marks or not is_ordinary_section(symbol.section.name)

    @cached_property
    def leaves_zeros_to_loader(self) -> bool:
        """An image that a loader places is held to clearing all its variables only if it clears some."""
        clears = (each for each in self._trace.sweeps if each.source is None)
        return self.startup.is_placed and not any(self._clears_variables(each) for each in clears)

    def _clears_variables(self, sweep: Sweep) -> bool:
        for each in self.startup.placed_symbols(sweep.start, sweep.end):
            section = self.startup.section_at(each.address)
            if section and _is_own_section(self._symbol(each).section.name, self._symbol(each)):
                return True
        return False

    def _symbol(self, placed: PlacedSymbol) -> Symbol:
        return Symbol(self._image, placed.sym)

    def _used(self, use: BadUse) -> Miss | None:
        if not (section := self.startup.section_at(use.address)):
            return None
        placed = self.startup.placed_at(use.address)
        sweeps = (each for each in self._trace.sweeps if each.spot.step > use.spot.step)
        later = next((each for each in sweeps if each.holds(use.address)), None)
        # A stack protector compares its guard with itself, for which junk will do.
        if later and self.startup.name_at(use.address) == "__stack_chk_guard":
            return None
        verdict = Verdict.SURE
        if not (later or use.wrong):
            if self._is_in_header(section):
                verdict = Verdict.LOADER
            elif self._decides_its_own_copy(section) or self.startup.may_be_passed_by(
                self._unused_readers(section, use.address), use.spot
            ):
                verdict = Verdict.OTHER_WAY
        return Miss(placed and self._symbol(placed), use.address, section, use, later, verdict)

    def _decides_its_own_copy(self, section: Section) -> bool:
        """Whether its first reader also knows where it is stored, as when a magic word shows a cold start.

        The run takes unset bytes to hold their first values, and so goes the way of a warm start.
        """
        first = next(each for each in self._trace.uses if section.holds(each.address))
        reader = self.startup.placed_at(first.spot.address)
        if not (reader and section.has_contents) or any(
            each.holds(section.address) for each in self._trace.sweeps
        ):
            return False
        # What is called through is no magic word. The table before it merely ends where this is stored.
        if any(each.slot == first.address for each in self._trace.calls):
            return False
        readers = self.startup.readers_of(section.stored, section.stored).get(section.stored, ())
        return self._symbol(reader).atom.node in readers

    def _unused(self) -> Iterator[Miss]:
        """What is still unset when the run ends, although live code refers to it."""
        placement = self.startup.placement
        for start, end in self._trace.unset:
            section = self.startup.section_at(start)
            for each in self.startup.placed_symbols(start, end) if section else ():
                symbol = self._symbol(each)
                is_own = section and placement.output_of(each.section).name == section.name
                if section and is_own and (self._is_referred_to(each) or self._is_buried(symbol)):
                    address = max(start, each.address)
                    verdict = Verdict.SHARED if self._is_buried(symbol) else Verdict.SURE
                    verdict = Verdict.OPEN if self._may_be_set_later(section, address) else verdict
                    yield Miss(symbol, address, section, None, None, verdict)

    def _is_referred_to(self, placed: PlacedSymbol) -> bool:
        """Code may reach a variable from an anchor at the start of its section."""
        symbol, user = self._symbol(placed), self.startup.placement.user_of(placed.section)
        return (not symbol.is_function and user is not None) or bool(symbol.atom.referrers())

    def _is_buried(self, symbol: Symbol) -> bool:
        """Whether it is a variable that lies in what is cleared.

        An image alone cannot show which of two variables at one address its code refers to.
        """
        is_variable = self._image.is_lone and symbol.is_data and symbol.section.has(Trait.WRITE)
        clears = (each for each in self._trace.sweeps if each.source is None)
        return (
            is_variable
            and any(each.holds(symbol.address or 0) for each in clears)
            and not self.is_blank(symbol)
        )

    def _may_be_set_later(self, section: Section, address: int) -> bool:
        trace = self._trace
        if trace.ending is Ending.MMU or any(each.section == section.address for each in trace.doubts):
            return True
        if trace.flood and trace.flood.holds(address):  # The run stops in the very loop that would reach it.
            return True
        # A loop between constant addresses shows in no reference, so the run must be past such loops.
        is_early = trace.unfinished and not (trace.sweeps or trace.has_reached_main)
        if is_early and not self._is_left_out_of_copies(section):
            return True
        low, high = self._sources(section, address)
        for place, value in trace.unread:
            holder = self.startup.placed_at(place)
            if low <= value <= high and not (
                holder and self.startup.are_done([self._symbol(holder).atom.node])
            ):
                return True
        unused = self._unused_readers(section, address)
        everyone = set[int]().union(*self.startup.readers_of(low, high).values())
        return not (
            self.startup.are_done(unused) and self.startup.are_done(everyone - unused, and_callers=False)
        )

    def _is_left_out_of_copies(self, section: Section) -> bool:
        """Whether a record shows, with no run, that other sections are copied by their symbols."""
        statement = self.startup.placement.statements.get(section.name)
        if (
            self._trace.ending is not Ending.NOT_RUN
            or self._image.script.data
            or (statement and statement.is_overlay)
        ):
            return False
        moved = (each for each in self._trace.sections if each.needs_setup and each.has_contents)
        return section.has_contents and any(
            self.startup.readers_of(each.stored, each.stored) for each in moved
        )

    def lost_values(self) -> Iterator[Symbol]:
        """The project's variables that have a first value, in an output section that stores no bytes."""
        for section in () if self._image.is_lone else self._trace.sections:
            statement = self.startup.placement.statements.get(section.name)
            if section.has_contents or not statement or statement.type != "NOLOAD":
                continue
            for each in self.startup.placed_symbols(section.address, section.end):
                symbol = self._symbol(each)
                if symbol.object.is_own and self._is_referred_to(each) and self._has_value(symbol):
                    yield symbol

    def stores_to_flash(self) -> Iterator[tuple[Symbol, Access]]:
        """The variables that the run changes, although the script leaves them in a read-only region.

        One in a section that the user chose may be written through the flash controller. An image alone
        does not show who chose.
        """
        placement = self.startup.placement
        for store in () if self._image.is_lone else self._trace.stores_in_place:
            region = placement.footprint.region_at(store.address)
            placed = self.startup.placed_at(store.address)
            if placed and placement.is_read_only(region) and not placement.is_ram(region):
                symbol = self._symbol(placed)
                if symbol.section.has(Trait.WRITE) and not self.is_chosen(symbol):
                    yield symbol, store

    def _has_value(self, symbol: Symbol) -> bool:
        """GCC stores zeros for a variable with a `section` and no value, so only its object can tell."""
        if symbol.section.has(Trait.ZERO_FILL):
            return False
        if not self.is_chosen(symbol):
            return True
        from elftools.common.exceptions import ELFError
        from elftools.elf.elffile import ELFFile
        from elftools.elf.sections import SymbolTableSection

        path = os.path.join(self._image.record.directory, symbol.object.path)
        with suppress(OSError, ELFError), open(path, "rb") as stream:
            elf = ELFFile(stream)
            table = elf.get_section_by_name(".symtab")
            found = (
                table.get_symbol_by_name(symbol.linker_name)
                if isinstance(table, SymbolTableSection)
                else None
            )
            for each in (each for each in found or () if isinstance(each["st_shndx"], int)):
                return any(elf.get_section(each["st_shndx"]).data()[each["st_value"] :][: each["st_size"]])
        return False

    def is_blank(self, symbol: Symbol) -> bool:
        """Whether the image gives a variable no value but zero."""
        if self._trace.ending is Ending.NOT_RUN:
            return self._image.addresses.is_blank(symbol.sym.row)
        return self.startup.is_blank(symbol.address, symbol.size)

    def _unused_readers(self, section: Section, address: int) -> set[int]:
        """The code that knows an address from which these bytes could be set, and has set nothing from it."""
        edges = [
            edge
            for each in self._trace.sweeps
            for start in (each.start, each.source)
            if start is not None
            for edge in (start, start + each.size)
        ]
        found: set[int] = set()
        for value, readers in self.startup.readers_of(*self._sources(section, address)).items():
            is_used = value is not None and any(abs(value - edge) < WORD for edge in edges)
            found.update(
                each for each in readers if not (is_used and self.startup.are_done([each], and_callers=False))
            )
        return found

    def _sources(self, section: Section, address: int) -> tuple[int, int]:
        """Where a copy that reaches an address could start to read, or a clearing to write."""
        offset, low = section.stored - section.address, section.address
        for each in reversed(self._trace.sections):
            is_alike = each.has_contents == section.has_contents and each.stored - each.address == offset
            if is_alike and each.needs_setup and each.address < low <= each.end + GAP:
                low = each.address
        return low + offset - (WORD - 1) * section.has_contents, address + offset

    def _is_in_header(self, section: Section) -> bool:
        """A boot loader can find what stands before all the code, and may copy what that lists."""
        first = min(each.address for each in self._trace.sections if each.is_code and not each.needs_setup)
        table, places = (
            self._trace.table,
            (place for place, value in self._trace.unread if value == section.stored),
        )
        return section.has_contents and any(
            place < first or (table and place < table.address) for place in places
        )


def _is_own_section(name: str, symbol: Symbol | None) -> bool:
    """Whether a compiler would call a section of zeros so. It may add the variable's name."""
    kind, _, suffix = name[1:].partition(".")
    if name[:1] + kind not in ZERO_SECTIONS:
        return False
    return (
        not suffix
        or (symbol is not None and symbol.linker_name.startswith(suffix))
        or suffix.startswith(".L")
    )
