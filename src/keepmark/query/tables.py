"""What reads a section without naming its contents: code that walks it as a table, or the hardware."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from keepmark.graph.kinds import UNREACHED, Edge, Root
from keepmark.link.facts import bounds_of
from keepmark.link.script.expression import Expression
from keepmark.link.script.model import Assignment, Output, Pattern
from keepmark.link.script.sources import DEFAULT_PATH
from keepmark.names import GENERAL_PATTERN
from keepmark.objects.traits import NO_ROW, Trait
from keepmark.query.image import Image
from keepmark.query.symtab import SymbolRef
from keepmark.record.reader import Record

# The loader or the C library walks these.
RUNTIME_TABLE = re.compile(
    r"\.((pre)?init_array|fini_array|[cd]tors)(\.\d+)?$|\.CRT\$X|__DATA\w*,__mod_\w+_func"
)
LAST_PART = re.compile(r"[^._$]*$")
SMALL_REGION = 1024  # one this small holds fuses or option bytes, and is no place to put data


class Reader(NamedTuple):
    who: str
    bound: str | None
    is_sure: bool  # that it reads entries; otherwise the bounds may only delimit a place

    @property
    def clause(self) -> str:
        return f"{self.who} reads its section" + (f" from `{self.bound}`" if self.bound else "")


class Tables:
    def __init__(self, image: Image) -> None:
        self._image, self._symtab, self._record = image, image.symtab, image.record
        self._script = image.symtab.script
        self._readers: dict[Pattern, Reader | None] = {}

    def walker(self, sym: SymbolRef) -> Reader | None:
        """What reads the bounds of the section that it asked for."""
        section, pattern = _asked(sym), self.placing(sym)
        if RUNTIME_TABLE.match(section):
            return Reader("the C runtime", None, True)
        if reader := self._marker_reader(section, pattern):
            return reader
        for bound in self._implied_bounds(section):
            if nodes := self._readers_of(bound) - self._copiers(pattern):
                return self._reader(nodes, bound)._replace(is_sure=not self._is_cleared(sym))
            if self._symtab.winner_named(bound) == NO_ROW and self._symtab.may_be_read(bound):
                return Reader("other code", bound, True)  # no entry is left, so nothing defines the bound
        if not pattern or pattern.discards:
            return None
        if pattern not in self._readers:
            self._readers[pattern] = self._script_walker(pattern)
        reader = self._readers[pattern]
        if reader and (self._is_cleared(sym) or not (pattern.keep or self._holds_entries(pattern))):
            return None if self.is_named(sym) else reader._replace(is_sure=False)
        return reader

    def passed_over(self, sym: SymbolRef) -> tuple[Pattern, Pattern, Reader] | None:
        """The rule that takes an entry, the later one that was meant to, and what reads that table."""
        taking = self.placing(sym)
        meant = self._script.keeping(self._symtab.input_section(sym, _asked(sym)), self._record.linker.name)
        if not (taking and meant) or meant == taking or taking.discards or self.is_named(sym):
            return None
        reader = None if self._script_walker(taking) else self._script_walker(meant)
        return reader and (taking, meant, reader)

    def hardware_reason(self, sym: SymbolRef) -> str | None:
        """Why only the hardware or an outside tool can be what reads this data."""
        pattern = self.placing(sym)
        if self.is_named(sym) or self._is_writable(sym, pattern):
            return None
        if self._refers_to_entry(sym):
            return "it holds the address of the entry point, as a vector table does"
        if (
            not pattern
            or pattern.discards
            or pattern.place.path == DEFAULT_PATH
            or re.fullmatch(GENERAL_PATTERN, pattern.section)
        ):
            return None
        where, output = self._symtab.script_line(pattern.place), self._output(pattern)
        if pattern.keep:
            return f"nothing names it, and the KEEP at {where} is there to hold it"
        if pattern.position <= min(each.position for each in self._script.patterns if not each.discards):
            return f"nothing names it, and {where} puts it at the start of the image"
        lengths = {each.name: each.length or 0 for each in self._record.footprint.declared_regions}
        if output and (_is_fixed(output.address) or lengths.get(output.region, SMALL_REGION) < SMALL_REGION):
            run = self._run(pattern)
            if run and run == [each for each in self._script.patterns if each.output == output.name]:
                return f"nothing names it, and {where} gives it a fixed address"
        return None

    def placing(self, sym: SymbolRef) -> Pattern | None:
        """The pattern that takes the section that it asked for."""
        section = self._symtab.input_section(sym, _asked(sym))
        return self._script.placing(section, self._record.linker.name)

    def is_displaced(self, pattern: Pattern) -> bool:
        """Whether what it takes is stored at one address and runs at another."""
        output = self._output(pattern)
        if output and output.load_address:  # a kernel's `AT(ADDR(.text) - OFFSET)` is mapped, not copied
            return not _uses(output.load_address, "ADDR", output.name)
        return bool(output and output.load_region not in ("", output.region))

    def is_named(self, sym: SymbolRef) -> bool:
        """Whether any code or data refers to it, live or not."""
        if self._symtab.has_section(sym) and self._record.files[sym.file].is_loaded:
            return self.has_references(sym)
        return bool(sym.marked and sym.marked.line and sym.marked.is_mentioned)

    def has_references(self, sym: SymbolRef) -> bool:
        return sym.row != NO_ROW and self._record.definitions.node[sym.row] in self._referred

    def _implied_bounds(self, section: str) -> tuple[str, ...]:
        """Those that a linker defines unasked."""
        return (*bounds_of(section), "section$start$" + "$".join(section.split(",")[:2]))

    def _marker_reader(self, section: str, pattern: Pattern | None) -> Reader | None:
        """A program can make its own bounds, from sections that sort before and after the entries."""
        markers = self._markers.get(section.partition("$")[0] if "$" in section else pattern, [])
        index = bisect_left(markers, (section,))
        if not 0 < index < len(markers) or markers[index][0] == section:  # it is a spare marker
            return None
        (before, reader), (after, _) = markers[index - 1 : index + 1]
        return reader if LAST_PART.sub("", before) == LAST_PART.sub("", after) else None

    @cached_property
    def _markers(self) -> dict[Pattern | str | None, list[tuple[str, Reader]]]:
        """By pattern, or by the part of a PE section's name before `$`; in the order of their sections."""
        found: defaultdict[Pattern | str | None, list[tuple[str, Reader]]] = defaultdict(list)
        for sym in self._image.marks:
            section = _asked(sym)
            if not section or self._image.loss(sym) or self._symtab.is_function(sym):
                continue
            group = section.partition("$")[0] if "$" in section else self.placing(sym)
            if group and ("$" in section or self._record.definitions.size[sym.row] == 0):
                node = self._record.definitions.node[sym.row]
                if readers := self._readers_at(node):
                    found[group].append((section, self._reader(readers, self._symtab.name(sym))))
        return {group: sorted(markers) for group, markers in found.items()}

    def _reader(self, nodes: set[int], bound: str) -> Reader:
        return Reader(f"`{self._image.nodes.step(min(nodes)).name}`", bound, True)

    def _script_walker(self, pattern: Pattern) -> Reader | None:
        run = self._run(pattern)
        for start in self._starts(run) if run else ():
            if nodes := self._readers_of(start.name) - self._copiers(pattern):
                return self._reader(nodes, start.name)
        return None

    def _run(self, pattern: Pattern) -> list[Pattern]:
        """The patterns that share its bounds; none if they take general code or data too."""
        positions = [each.position for each in self._script.assignments]
        gap = bisect_left(positions, pattern.position)
        run = [
            each
            for each in self._script.patterns
            if each.output == pattern.output and bisect_left(positions, each.position) == gap
        ]
        return [] if any(re.fullmatch(GENERAL_PATTERN, each.section) for each in run) else run

    def _starts(self, run: list[Pattern]) -> Iterator[Assignment]:
        """The symbols that mark where a run begins. One beside them may end the table before."""
        before = [each for each in self._script.patterns if each.position < run[0].position]
        after, is_first = max((each.position for each in before), default=-1), self._is_first(run[0])
        for each in self._script.assignments:
            is_here = after < each.position < run[0].position and _uses(each.value, "symbol", ".")
            if (is_here and not self._ends_table(each, before, run[0])) or (
                is_first and (each.value.operation, each.value.name) == ("ADDR", run[0].output)
            ):
                yield each

    def _ends_table(self, symbol: Assignment, before: list[Pattern], following: Pattern) -> bool:
        """Whether a symbol between two patterns is only the end of what comes before it."""
        if not before or before[-1].output != symbol.output:
            return False
        own = [each for each in self._script.assignments if each.output == symbol.output]
        if symbol.output != following.output:
            return True
        readers = self._readers_of(symbol.name)
        paired = [each.position for each in own if each != symbol and readers & self._readers_of(each.name)]
        if any(symbol.position < each.position < following.position for each in own):
            return any(each < symbol.position for each in paired) or not paired
        return bool(paired) and max(paired) < symbol.position

    def _is_first(self, pattern: Pattern) -> bool:
        return not any(
            each.output == pattern.output and each.position < pattern.position
            for each in self._script.patterns
        )

    def _readers_of(self, symbol: str) -> set[int]:
        row = self._symtab.winner_named(symbol)
        return set() if row == NO_ROW else self._readers_at(self._record.definitions.node[row])

    def _readers_at(self, bound: int) -> set[int]:
        """The live nodes that refer to it, or to a symbol that the script computes from it."""
        nodes, causes, waiting, readers = self._image.nodes, self._record.nodes.cause, [bound], set[int]()
        for node in waiting:
            readers.update(
                each for each in nodes.referrers(node, Edge.REFERENCE) if causes[each] != UNREACHED
            )
            waiting += set(nodes.referrers(node, Edge.SCRIPT)).difference(waiting)
        return readers

    def _copiers(self, pattern: Pattern | None) -> set[int]:
        """Code that reads where an output section is stored takes that section's bounds to copy it."""
        if not pattern or not any(map(self._is_first, self._run(pattern)[:1])):
            return set()
        stored = {each.load_address for each in self._record.footprint.outputs if each.load_offset}
        is_displaced = self.is_displaced(pattern)
        return {
            node
            for each in self._script.assignments
            if _uses(each.value, "LOADADDR", pattern.output)
            or (is_displaced and self._image.addresses.value(each.name) in stored)
            for node in self._readers_of(each.name)
        }

    def _output(self, pattern: Pattern) -> Output | None:
        outputs = (each for each in self._script.outputs if each.name == pattern.output)
        return next((each for each in reversed(list(outputs)) if each.position < pattern.position), None)

    def _is_cleared(self, sym: SymbolRef) -> bool:
        pattern = self.placing(sym)
        output = pattern and self._output(pattern)
        return bool(output and output.type == "NOLOAD") or self._has(sym, Trait.ZERO_FILL)

    def _is_writable(self, sym: SymbolRef, pattern: Pattern | None) -> bool:
        """Whether it is a variable. A table of pointers that is not `const` still lies in flash."""
        output = pattern and self._output(pattern)
        if pattern and output and (output.type == "NOLOAD" or self.is_displaced(pattern)):
            return True
        regions = {each.name: each.attributes.lower().partition("!")[0] for each in self._script.regions}
        is_in_rom = output is not None and "w" not in (regions.get(output.region) or "w")
        return not is_in_rom and self._has(sym, Trait.WRITE) and not self._refers_to_entry(sym)

    def _has(self, sym: SymbolRef, trait: Trait) -> bool:
        return sym.row != NO_ROW and self._symtab.has(self._record.section_of(sym.row), trait)

    def _holds_entries(self, pattern: Pattern) -> bool:
        """A table's entries are not named by other code; things that are only placed together are."""
        data = [each for member in self._run(pattern) for each in self._data_by_pattern[member]]
        is_lone_variable = (
            len(data) == 1 and self._is_writable(data[0], pattern) and not self._targets(data[0])
        )
        return 2 * sum(map(self.is_named, data)) <= len(data) and not is_lone_variable

    def _refers_to_entry(self, sym: SymbolRef) -> bool:
        roots = self._image.nodes.roots
        return any(Root.ENTRY in roots.get(node, ()) for node in self._targets(sym))

    def _targets(self, sym: SymbolRef) -> list[int]:
        return [] if sym.row == NO_ROW else reference_targets(self._record, sym.row)

    @cached_property
    def _data_by_pattern(self) -> defaultdict[Pattern | None, list[SymbolRef]]:
        found = defaultdict(list)
        for sym in self._image.marks:
            if _asked(sym) and not self._symtab.is_function(sym):
                found[self.placing(sym)].append(sym)
        return found

    @cached_property
    def _referred(self) -> set[int]:
        """The nodes of marked definitions that have a reference to them."""
        edges, nodes = self._record.edges, self._record.definitions.node
        marked = [nodes[sym.row] for sym in self._image.marks if sym.row != NO_ROW]
        targets = np.asarray(edges.target)[np.asarray(edges.kind) == Edge.REFERENCE]
        return set(targets[np.isin(targets, marked)].tolist())


def reference_targets(record: Record, row: int) -> list[int]:
    """The nodes that a definition refers to, whether or not it was kept."""
    edges = record.edges
    is_from = np.asarray(edges.source) == record.definitions.node[row]
    return list(np.asarray(edges.target)[is_from & (np.asarray(edges.kind) == Edge.REFERENCE)].tolist())


def _asked(sym: SymbolRef) -> str:
    return (sym.marked and sym.marked.section) or ""


def _is_fixed(address: Expression | None) -> bool:
    return address is not None and address.operation != "ALIGN" and not _uses(address, "symbol", ".")


def _uses(expression: Expression, operation: str, name: str) -> bool:
    waiting = [expression]
    for each in waiting:
        waiting += each.operands
    return any((each.operation, each.name) == (operation, name) for each in waiting)
