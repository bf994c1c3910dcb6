"""The addresses that the linker works out and live code reads, such as `_sdata`."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from keepmark.graph.kinds import NO_NODE, Edge, Root
from keepmark.link.facts import State
from keepmark.link.script.expression import Expression
from keepmark.link.script.model import Assignment, Datum, Place
from keepmark.objects.traits import NO_ROW, Trait
from keepmark.query.catalogue import Catalogue
from keepmark.record.addresses import Addresses

# Nothing but its name says whether an address between two sections ends one or starts the other.
END = re.compile(r"(?<![a-z])(end|stop|limit)|end(?![a-z])|^SIZEOF\(|^_+e(?!.*(start|begin|base))[a-z]", re.I)
ZEROED = re.compile(r"bss|zero|clear|(?<![a-z])zi(?![a-z])", re.I)
SIZE = re.compile(r"size|len(gth)?(?![a-z])|count", re.I)
HEADER = re.compile(r"head|hdr|boot|image|info|manifest|meta|ivt|vector", re.I)
SECTION_FUNCTIONS = ("ADDR", "LOADADDR", "SIZEOF")


class Bound(NamedTuple):
    name: str  # a symbol, or a term such as `LOADADDR(.data)` in a table that the script writes
    value: int
    readers: frozenset[int]  # nodes
    place: Place | None = None
    position: int = -1  # of the assignment, if its value is that of the location counter there
    terms: frozenset[tuple[str, str]] = frozenset()  # what it is computed from, as (`LOADADDR`, `.data`)

    @property
    def is_end(self) -> bool:
        return END.search(self.name) is not None

    @property
    def is_zeroed(self) -> bool:
        return ZEROED.search(self.name) is not None

    def sections(self, function: str) -> set[str]:
        return {name for operation, name in self.terms if operation == function}


class Bounds:
    """A size counts as the addresses that it is computed from, so that every range has two ends."""

    def __init__(self, catalogue: Catalogue, addresses: Addresses) -> None:
        self._catalogue, self._record, self._addresses = catalogue, catalogue.record, addresses
        self._assignments = {each.name: each for each in catalogue.script.assignments}
        self.outputs = {each.name: each for each in self._record.footprint.outputs}
        self.unknown: list[str] = []  # those that live code reads, and whose value the image does not show
        symbols = list(self._symbols())
        tabled: list[Bound] = []
        for datum in catalogue.script.data:
            if readers := self._table_readers(datum, symbols) or self._outside_readers(datum):
                tabled += self._operands(datum.value, readers, datum.place)
        self.used = symbols + tabled

    def beside(self, bound: Bound) -> list[Bound]:
        """The others that some reader of this one reads."""
        return [each for each in self.used if each.name != bound.name and each.readers & bound.readers]

    def dead_readers(self, symbol: str) -> list[int]:
        """The nodes that refer to one of the linker's symbols, if none of them is live."""
        row = self._catalogue.winner_named(symbol)
        readers = [] if row == NO_ROW else self._references.get(self._record.definitions.node[row], [])
        return [] if any(map(self._is_live, readers)) else readers

    @cached_property
    def _references(self) -> dict[int, list[int]]:
        """To each of the linker's symbols, from live and dead nodes alike."""
        sources, targets, kinds, _ = map(np.asarray, self._record.edges)
        traits = np.asarray(self._record.sections.traits)[np.asarray(self._record.nodes.section)]
        chosen = (traits & Trait.SYNTHETIC != 0)[targets] & (kinds == Edge.REFERENCE)
        found: dict[int, list[int]] = {}
        for source, target in zip(sources[chosen].tolist(), targets[chosen].tolist(), strict=True):
            found.setdefault(target, []).append(source)
        return found

    def _is_live(self, node: int) -> bool:
        """Without garbage collection, a C library's startup is kept though nothing of the user's calls it."""
        record, flow = self._record, self._record.flow
        if record.sections.state[record.nodes.section[node]] not in (State.KEPT, State.KEPT_UNEXPLAINED):
            return False
        seen, pending = {node}, [node]
        while pending:
            each = pending.pop()
            section = record.nodes.section[each]
            is_library = record.is_library(record.sections.file[section])
            is_text = record.section_name(section).startswith((".text", ".ARM.ex"))
            if record.nodes.cause[each] != Root.NO_GC or not (is_library and is_text):
                return True
            rows = range(flow.first_referrer[each], flow.first_referrer[each + 1])
            found = {flow.referrer[row] for row in rows if flow.kind[row] != Edge.ROOT} - seen
            seen |= found
            pending += found
        return False

    def _symbols(self) -> Iterator[Bound]:
        record = self._record
        for node, referrers in sorted(self._references.items()):
            if not (readers := frozenset(filter(self._is_live, set(referrers)))):
                continue
            name = record.symbol(record.nodes.definition[node])
            assignment = self._assignments.get(name)
            is_size = assignment and (SIZE.search(name) or assignment.value.operation == "SIZEOF")
            if assignment and is_size:
                yield from self._operands(assignment.value, readers, assignment.place)
            else:
                yield from self._symbol(name, readers)

    def _symbol(self, name: str, readers: frozenset[int]) -> Iterator[Bound]:
        assignment, value = self._assignments.get(name), self.value(name)
        if value is None:
            self.unknown.append(name)
        elif assignment is None:
            yield Bound(name, value, readers)
        else:
            terms = frozenset(self._terms(assignment.value))
            position = self._position(assignment)
            yield Bound(name, value, readers, assignment.place, position, terms)

    def value(self, name: str) -> int | None:
        """A PROVIDE that only the script uses is in no symbol table."""
        value, assignment = self._addresses.value(name), self._assignments.get(name)
        if value is None and assignment:
            return assignment.value.value(self._look_up)
        return value

    def _look_up(self, operation: str, name: str) -> int | None:
        if operation == "symbol":
            return self._addresses.value(name)
        output = self.outputs.get(name) if operation in SECTION_FUNCTIONS else None
        return (
            output and (output.address, output.load_address, output.size)[SECTION_FUNCTIONS.index(operation)]
        )

    def _position(self, assignment: Assignment) -> int:
        other = (
            self._assignments.get(assignment.value.name) if assignment.value.operation == "symbol" else None
        )
        original = other or assignment
        return original.position if ("symbol", ".") in _named_terms(original.value) else -1

    def _terms(self, expression: Expression) -> set[tuple[str, str]]:
        """Those of the symbols that it uses too."""
        found: set[tuple[str, str]] = set()
        pending = [expression]
        while pending:
            new = _named_terms(pending.pop()) - found
            found |= new
            names = (name for operation, name in new if operation == "symbol")
            pending += (self._assignments[name].value for name in names if name in self._assignments)
        return found

    def _operands(self, expression: Expression, readers: frozenset[int], place: Place) -> Iterator[Bound]:
        own = _named_terms(expression)
        sizes = (name for _, name in own if SIZE.search(name) and name in self._assignments)
        for term in sorted(own.union(*(self._terms(self._assignments[name].value) for name in sizes))):
            operation, name = term
            if operation == "symbol" and name != "." and not SIZE.search(name):
                yield from self._symbol(name, readers)
            elif operation in SECTION_FUNCTIONS and (output := self.outputs.get(name)):
                value = output.load_address if operation == "LOADADDR" else output.address
                value = (value or 0) + output.size * (operation == "SIZEOF")
                yield Bound(f"{operation}({name})", value, readers, place, -1, frozenset([term]))
        if ("symbol", ".") in own:  # as in `_bss_size = . - _sbss`
            yield from self._end_by_size(expression, readers, place)

    def _end_by_size(self, expression: Expression, readers: frozenset[int], place: Place) -> Iterator[Bound]:
        name = next((name for name, each in self._assignments.items() if each.value is expression), "")
        starts = [self.value(each) for each in expression.symbols()]
        if (size := self._addresses.value(name)) is None or len(starts) != 1 or starts[0] is None:
            self.unknown.append(name or ".")
        else:
            yield Bound(f"end of {name}", starts[0] + size, readers, place)

    def _table_readers(self, datum: Datum, symbols: list[Bound]) -> frozenset[int]:
        """Those of a symbol that stands before it in its output section, with no input between them."""
        if not (output := self.outputs.get(datum.output)):
            return frozenset()
        patterns = (each.position for each in self._catalogue.script.patterns if each.output == datum.output)
        first = max((each for each in patterns if each < datum.position), default=-1)
        return frozenset().union(
            *(
                each.readers
                for each in symbols
                if output.holds(each.value) and (each.position < 0 or first < each.position < datum.position)
            )
        )

    def _outside_readers(self, datum: Datum) -> frozenset[int]:
        """A boot loader is taken to act on what a header lists, or a table that no symbol leads to."""
        has_symbol = any(each.output == datum.output for each in self._assignments.values())
        is_listed = datum.value.operation in (
            "symbol",
            *SECTION_FUNCTIONS,
        )  # and not, say, the image's length
        return frozenset([NO_NODE] if is_listed and (HEADER.search(datum.output) or not has_symbol) else ())


def _named_terms(expression: Expression) -> set[tuple[str, str]]:
    found, pending = set(), [expression]
    while pending:
        each = pending.pop()
        pending += each.operands
        if each.name:
            found.add((each.operation, each.name))
        elif each.operation == "ALIGN" and len(each.operands) == 1:
            found.add(("symbol", "."))
    return found
