"""The entries of tables that startup code is meant to call: constructors, and levels of initialisers."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from keepmark.link.script.model import Pattern
from keepmark.names import TABLE_LEVEL, TOOLCHAIN_CONSTRUCTOR
from keepmark.query.items import Atom, LinkedImage, Section, Symbol
from keepmark.query.placement import Placement
from keepmark.query.startup import Startup, startup_of

CONSTRUCTOR_TABLE = re.compile(r"(\.init_array|\.preinit_array|\.ctors)(?:\.(\d{1,5}))?")
TABLES = (".init_array", ".preinit_array", ".ctors")
LOWEST_PRIORITY = 65535
SLACK = 8  # A bound may stand before the padding that aligns its table.


class Constructor(NamedTuple):
    function: Symbol
    table: str  # such as `.init_array`
    priority: int  # Lower ones are to run first.
    section: Section | None  # the input section that lists it, if that is known
    extent: range  # of the output section
    pattern: Pattern | None

    @property
    def rank(self) -> str:
        return f"priority {self.priority}" if self.priority <= LOWEST_PRIORITY else "no priority"


class Entry(NamedTuple):
    """A variable that holds the address of a function, in a section whose name gives it a level."""

    symbol: Symbol
    address: int
    section: str
    level: int


class Entries:
    def __init__(self, image: LinkedImage, startup: Startup) -> None:
        self._image, self._startup, self._placement = image, startup, startup.placement

    @cached_property
    def constructors(self) -> list[Constructor]:
        """The user's own, whose addresses are known."""
        found = {each.function.atom: each for each in (*self._by_type(), *self._by_name())}
        return [
            each for each in found.values() if each.function.address is not None and _is_users(each.function)
        ]

    def _by_name(self) -> Iterator[Constructor]:
        for section, name in self._tables:
            output, pattern = section.output, self._placement.pattern_of(section.row)
            assert output
            priority = int(name[2]) if name[2] else LOWEST_PRIORITY + 1
            priority = LOWEST_PRIORITY - priority if name[1] == ".ctors" and name[2] else priority
            for function in _listed(self._placement, section):
                yield Constructor(
                    function, name[1], priority, section, range(output.start, output.end), pattern
                )

    def _by_type(self) -> Iterator[Constructor]:
        """An image alone shows its constructors by the type of their section, whatever that is called."""
        tables = [each for each in self._startup.trace.sections if each.lists_constructors]
        for address in self._startup.trace.constructors:
            if (placed := self._startup.placed_at(address)) and placed.address == address:
                extent = range(tables[0].address, tables[-1].end)
                yield Constructor(
                    Symbol(self._image, placed.sym),
                    tables[-1].name,
                    LOWEST_PRIORITY + 1,
                    None,
                    extent,
                    None,
                )

    @cached_property
    def _tables(self) -> list[tuple[Section, re.Match[str]]]:
        sections = (Section(self._image, row) for row in self._placement.kept_sections(*TABLES))
        return [(each, name) for each in sections if (name := CONSTRUCTOR_TABLE.fullmatch(each.name))]

    def _atoms(self, section: Section) -> list[Atom]:
        return [Atom(self._image, node) for node in self._placement.nodes_in(section.row)]

    def may_run_later(self, constructor: Constructor) -> bool:
        """Whether code that knows where its table lies has not finished."""
        pattern, extent = constructor.pattern, constructor.extent
        readers: set[int] = set()
        for bound in self._placement.bounds.within(extent.start - SLACK, extent.stop - 1):
            assignment = bound.assignment
            is_after = (
                pattern
                and assignment
                and assignment.output == pattern.output
                and assignment.position > pattern.position
            )
            readers.update(() if is_after else bound.readers)
        # crtbegin.o and crtend.o bound a table with entries of their own.
        readers.update(
            each.node
            for section, _ in self._tables
            for atom in self._atoms(section)
            for each in atom.referrers()
            if each.section != section
        )
        # Where no script defines the start, GNU ld leaves it undefined. The other linkers define it, and
        # the record has no references to it.
        start = f"__{constructor.table[1:]}_start"
        if (
            self._image.linker.name != "bfd"
            and self._image.is_asked_for(start)
            and not self._image.winner(start)
            and self._startup.trace.unfinished
        ):
            return not any(each.slot in extent for each in self._startup.trace.calls)
        return not self._startup.are_done(readers, and_callers=False)

    def step_of(self, function: Symbol) -> int | None:
        """When the run first called it through a table."""
        return next(
            (each.spot.step for each in self._startup.trace.calls if each.target == function.address), None
        )

    def is_walked_backwards(self, first: Constructor, second: Constructor) -> bool:
        slots = {each.target: each.slot for each in self._startup.trace.calls}
        return slots[first.function.address or 0] > slots[second.function.address or 0]

    def wildcard(self, entry: Entry) -> str:
        """One that takes every level of its table."""
        return re.sub(TABLE_LEVEL, r"\1*", entry.section)

    def may_be_read(self, symbol: Symbol, own: Sequence[str]) -> bool:
        """Whether live code refers to it, to one of its own bounds, or to a pair that lies around it."""
        output, bounds = symbol.section.output, self._placement.bounds
        if self._placement.user_of(symbol.section.row) is not None or not output or symbol.address is None:
            return True
        before, after = (
            bounds.within(output.start - SLACK, symbol.address),
            bounds.within(symbol.address + 1, output.end),
        )
        is_between = any(start.readers & end.readers for start in before for end in after)
        return is_between or any(each.name in own for each in bounds.used)

    @cached_property
    def families(self) -> list[list[Entry]]:
        """The tables that have levels, each in the order of its sections' names."""
        found = defaultdict(list)
        for each in self.placed_data:
            if (level := re.fullmatch(TABLE_LEVEL, each.section.name)) and each.address is not None:
                found[level[1]].append(Entry(each, each.address, each.section.name, int(level[2])))
        families = (sorted(each, key=lambda entry: entry.section) for each in found.values())
        return [each for each in families if each[0].section != each[-1].section]

    @cached_property
    def placed_data(self) -> list[Symbol]:
        marked = (each for each in self._image.marked if "section" in each.marks and not each.loss)
        return [each for each in marked if not each.is_function and each.section.output]

    def called_at(self, entry: Entry) -> int | None:
        """The step at which the run called through it."""
        slots = range(entry.address, entry.address + entry.symbol.size)
        return next((each.spot.step for each in self._startup.trace.calls if each.slot in slots), None)

    def is_marker(self, entry: Entry) -> bool:
        """Whether live code refers to it, as to the objects that RT-Thread puts at the ends of its tables."""
        return any(each != entry.symbol.atom for each in entry.symbol.atom.referrers())

    def dropped_walker(self, family: list[Entry]) -> str | None:
        """A function that refers to the table's first marker, and that the linker dropped."""
        edges, first = self._image.record.edges, family[0].symbol.atom.node
        sources = np.asarray(edges.source)[np.asarray(edges.target) == first].tolist()
        users = (each for node in sources for each in Atom(self._image, node).symbols)
        return next((each.name for each in users if each.is_function and each.loss), None)

    def is_idle(self, entry: Entry) -> bool:
        """Whether it points to a function that never ran, and nothing refers to it by name."""
        functions = [
            each for atom in entry.symbol.atom.targets() for each in atom.symbols if each.is_function
        ]
        has_run = any(each.address is None or self._startup.has_run(each.address) for each in functions)
        return bool(functions) and not has_run and not self.is_marker(entry)

    def is_skipped(self, entry: Entry, family: list[Entry]) -> bool:
        """Whether the code that walks its table has gone past it, or has no bounds that take it in."""
        output, startup = entry.symbol.section.output, self._startup
        assert output
        # A table with markers may have spare ones at its ends, as RT-Thread's has.
        markers = [each for each in family if self.is_marker(each)]
        if markers and (entry.section < markers[0].section or entry == family[-1]):
            return False
        last = max(each.address + each.symbol.size for each in family)
        readers = startup.readers_of(output.start - SLACK, last + SLACK)
        for each in filter(self.is_marker, family):
            readers.setdefault(each.address, set()).update(atom.node for atom in each.symbol.atom.referrers())
        values = [each for each in readers if each is not None]
        is_between = any(each <= entry.address for each in values) and any(
            each > entry.address for each in values
        )
        is_done = startup.are_done(set[int]().union(*readers.values()))
        return is_done and (not is_between or (not startup.trace.untried and startup.trace.ending.is_natural))


def unlisted_constructors(image: LinkedImage, placement: Placement) -> Iterator[tuple[Section, Symbol]]:
    """The user's own whose entries were removed. One may stay for the code that shares its section."""
    for section in (Section(image, row) for row in placement.removed_sections(*TABLES)):
        if CONSTRUCTOR_TABLE.fullmatch(section.name) and not section.is_duplicate:
            for each in filter(_is_users, _listed(placement, section)):
                if each.loss or not _is_called(image, each):
                    yield section, each


def _is_called(image: LinkedImage, function: Symbol) -> bool:
    """A call within one section leaves no reference, so the run is asked too."""
    if any(each.section.output for each in function.atom.referrers()):
        return True
    startup = startup_of(image)
    return bool(startup and function.address is not None and startup.has_run(function.address))


def _listed(placement: Placement, table: Section) -> Iterator[Symbol]:
    for node in placement.nodes_in(table.row):
        for target in Atom(table.image, node).targets():
            yield from [each for each in target.symbols if each.is_function][:1]


def _is_users(constructor: Symbol) -> bool:
    return not constructor.object.is_library and not re.match(TOOLCHAIN_CONSTRUCTOR, constructor.linker_name)
