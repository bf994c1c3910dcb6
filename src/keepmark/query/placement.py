"""What lies where in a bare-metal image, and the lines of the script that put it there."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from keepmark.graph.kinds import UNREACHED, Edge, Root
from keepmark.link.facts import State
from keepmark.link.script.model import Assignment, InputSection, Pattern, Place
from keepmark.link.script.model import Output as Statement
from keepmark.model.evidence import EvidenceKind
from keepmark.model.fixes import Action, Edit, Fix
from keepmark.objects.traits import NO_ROW, SymbolKind, Trait
from keepmark.query.bounds import Bounds
from keepmark.query.symtab import SymbolRef, Symtab
from keepmark.record import codec
from keepmark.record.addresses import Addresses
from keepmark.record.footprint import Output

HOSTED_STARTS = ("__libc_start_main", "__uClibc_main", "__libc_init")


class PlacedSymbol(NamedTuple):
    """A kept definition that takes room."""

    sym: SymbolRef
    section: int
    address: int  # that of its output section, if its own is not known
    size: int  # likewise
    is_located: bool


def is_bare_metal(symtab: Symtab) -> bool:
    """Whether it is a whole ELF image that no system's loader or C library is known to set up."""
    record = symtab.record
    return (
        record.evidence in (EvidenceKind.WATCHED, EvidenceKind.IMAGE)
        and record.options.get("is_dynamic") is False
        and not record.options["shared"]
        and all(symtab.winner_named(name) == NO_ROW for name in HOSTED_STARTS)
    )


class Placement:
    def __init__(self, symtab: Symtab, addresses: Addresses) -> None:
        self._symtab, self._record, self._addresses = symtab, symtab.record, addresses
        self.script, self.footprint = symtab.script, symtab.record.footprint
        self.statements: dict[str, Statement] = {each.name: each for each in reversed(self.script.outputs)}
        self.bounds = Bounds(symtab, addresses)

    def placed_symbols(self, output: Output) -> Iterator[PlacedSymbol]:
        for row in self._rows_by_output.get(output.name, ()):
            address = self._addresses.of_definition(row).address
            extent = (
                (output.start, output.size)
                if address is None
                else (address, self._record.definitions.size[row])
            )
            yield PlacedSymbol(
                self._symtab.sym(row), self._record.section_of(row), *extent, address is not None
            )

    @cached_property
    def _rows_by_output(self) -> dict[str, list[int]]:
        record, definitions = self._record, self._record.definitions
        nodes = np.asarray(definitions.node)
        sections = np.asarray(record.nodes.section)[nodes]
        outputs = np.asarray(record.sections.output)[sections]
        chosen = (outputs != NO_ROW) & (np.asarray(definitions.winner) == np.arange(len(nodes)))
        if record.evidence is not EvidenceKind.IMAGE:  # There a symbol is present, with or without a chain.
            chosen &= np.asarray(record.nodes.cause)[nodes] != UNREACHED
        chosen &= (np.asarray(definitions.size) > 0) | (np.asarray(definitions.kind) != SymbolKind.DATA)
        chosen &= np.asarray(record.nodes.size)[nodes] > 0
        found = defaultdict(list)
        for row, output in zip(np.flatnonzero(chosen).tolist(), outputs[chosen].tolist(), strict=True):
            found[self.footprint.outputs[output].name].append(row)
        return found

    def user_of(self, section: int) -> int | None:
        """A live node elsewhere that refers into it. Section anchors hide which definition is meant."""
        found = int(self._users[section])
        return None if found == NO_ROW else found

    @cached_property
    def _users(self) -> "np.typing.NDArray[np.int64]":
        referrers, homes = self._record.referrers, np.asarray(self._record.nodes.section)
        starts = np.asarray(referrers.first_referrer, np.int64)
        counts = starts[1:] - starts[:-1]
        targets = np.repeat(homes, counts[: len(homes)])
        rows = np.flatnonzero(np.asarray(referrers.kind)[: len(targets)] == Edge.REFERENCE)
        sources = np.asarray(referrers.referrer)[rows]
        is_outside = homes[sources] != targets[rows]
        users = np.full(len(self._record.sections.file), NO_ROW)
        users[targets[rows][is_outside][::-1]] = sources[is_outside][::-1]
        return users

    def removed_sections(self, *prefixes: str) -> Iterator[int]:
        """Those that garbage collection or /DISCARD/ removed, and whose names start so."""
        states = np.asarray(self._record.sections.state)
        rows = np.flatnonzero(np.isin(states, (State.COLLECTED, State.DISCARDED))).tolist()
        return (row for row in rows if self._record.section_name(row).startswith(prefixes))

    def kept_sections(self, *prefixes: str) -> Iterator[int]:
        """Those with contents whose names start so."""
        sections = self._record.sections
        chosen = (np.asarray(sections.state) == State.KEPT) & (np.asarray(sections.output) != NO_ROW)
        rows = np.flatnonzero(chosen).tolist()
        return (row for row in rows if self._record.section_name(row).startswith(prefixes))

    def nodes_in(self, section: int) -> list[int]:
        found: list[int] = np.flatnonzero(np.asarray(self._record.nodes.section) == section).tolist()
        return found

    def output_of(self, section: int) -> Output:
        return self.footprint.outputs[self._record.sections.output[section]]

    def pattern_of(self, section: int) -> Pattern | None:
        """None for an orphan."""
        record = self._record
        file, flags = record.files[record.sections.file[section]], record.sections.flags[section]
        wanted = InputSection(file.path, file.member, record.section_name(section), flags)
        return self.script.placing(wanted, record.linker.name)

    def region_of(self, output: Output) -> str | None:
        return self.footprint.region_at(output.start)

    def _attributes(self, region: str | None) -> str:
        given = "".join(each.attributes for each in self.script.regions if each.name == region)
        given = given or (self._record.part(codec.REGION_ATTRIBUTES) or {}).get(region or "", "")
        return given.lower().partition("!")[0]

    def is_writable(self, region: str | None) -> bool:
        """By the attributes that the script gives it, if any."""
        return "w" in self._attributes(region)

    def is_read_only(self, region: str | None) -> bool:
        return bool(self._attributes(region)) and not self.is_writable(region)

    def is_ram(self, region: str | None) -> bool:
        """By its attributes, or by what lies there."""
        writable = (
            each for each in self.footprint.outputs if each.traits & Trait.ZERO_FILL or each.load_offset
        )
        return self.is_writable(region) or any(
            region and each.traits & Trait.WRITE and self.region_of(each) == region for each in writable
        )

    @cached_property
    def entry_output(self) -> Output | None:
        """The section that the program starts in."""
        roots, sections = self._record.roots, self._record.nodes.section
        entries = (sections[node] for node, kind in zip(*roots, strict=True) if kind == Root.ENTRY)
        placed = (self.output_of(each) for each in entries if self._record.sections.output[each] != NO_ROW)
        code = (each for each in self.footprint.outputs if each.traits & Trait.CODE)
        return next(placed, None) or next(code, None)

    def at(self, address: int) -> str:
        region = self.footprint.region_at(address)
        return f"{address:#010x}" + f" in {region}" * bool(region)

    def line(self, place: Place | None) -> str:
        """As ` (board.ld:12)`, or nothing."""
        return f" ({self._symtab.script_line(place)})" if place else ""

    def title(self, output: str) -> str:
        """An output section's name, with the script's line for it."""
        statement = self.statements.get(output)
        return f"`{output}`{self.line(statement and statement.place)}"

    def bounds_around(self, pattern: Pattern | None) -> tuple[str, ...]:
        """The symbols that the script sets just before and just after a pattern, if it sets both."""
        own = [each for each in self.script.assignments if pattern and each.output == pattern.output]
        before = [each.name for each in own if pattern and each.position < pattern.position]
        after = [each.name for each in own if pattern and each.position > pattern.position]
        return (before[-1], after[0]) if before and after else ()

    def move_into_bounds(self, pattern: Pattern | None, names: Sequence[str] = ()) -> Fix | None:
        """For a rule that stands outside two symbols of its output section that code reads.

        `names` says which are meant, where the section holds several tables.
        """
        named = [each for each in self.bounds.used if each.name in names]
        own = (each.assignment for each in (named if len(named) > 1 else self.bounds.used) if each.assignment)
        read = sorted(
            (each for each in own if pattern and each.output == pattern.output),
            key=lambda each: each.position,
        )
        if not pattern or len(read) < 2 or read[0].position < pattern.position < read[-1].position:
            return None
        # Bounds around sections of another kind are that table's own.
        between = [
            each for each in self.script.patterns if read[0].position < each.position < read[-1].position
        ]
        kinds = {_kind(each.section) for each in between}
        if kinds and _kind(pattern.section) not in kinds:
            return None
        rule = f"the rule for `{pattern.section}`{self.line(pattern.place)}"
        if pattern.position < read[0].position:
            return Fix.of(f"move `{read[0].name}`{self.line(read[0].place)} to before {rule}")
        return Fix.of(f"move {rule} to just before `{read[-1].name}`{self.line(read[-1].place)}")

    def dropped_reader(self, bounds: Sequence[str]) -> str | None:
        """A function that refers to one of these symbols, if no live one does."""
        rows = (self._record.rows_at(node) for name in bounds for node in self.bounds.dead_readers(name))
        return next((self._symtab.name_of(each[0]) for each in rows if each), None)

    def rule_to_copy(self, section: int) -> Fix | None:
        """How to have an orphan copied along with the data."""
        return self.rule_beside(".data", self.wildcards_to_copy(section))

    def wildcards_to_copy(self, section: int) -> str:
        name = self._record.section_name(section)
        # With `-fdata-sections`, the next variable would be left out just as this one is.
        kind = next((each for each in (".data", ".sdata") if name.startswith(f"{each}.")), None)
        return f"{kind} {kind}.*" if kind else name

    def rule_beside(self, kind: str, wildcards: str) -> Fix | None:
        """How to have sections placed within the bounds of ordinary `.data` or `.bss`."""
        if not (end := self.end_of(kind)):
            return None
        path, line = self._symtab.script_line(end.place)
        return Fix.of(Edit(Action.INSERT_BEFORE, path, line, end.name, f"*({wildcards}) . = ALIGN(4);"))

    def rule_for(self, kind: str) -> Pattern | None:
        """The one that takes ordinary `.data` or `.bss`."""
        general = [
            each for each in self.script.patterns if each.file == "*" and each.section.startswith(kind)
        ]
        taking = (each for each in general if each.section.rstrip(".*") == kind)
        return next(taking, general[0] if general else None)

    def end_of(self, kind: str) -> Assignment | None:
        """The first symbol after the rule for `.data` or `.bss` that code reads, or else the last."""
        # With no such rule, the output section of that name is where it belongs.
        pattern = self.rule_for(kind)
        output, position = (pattern.output, pattern.position) if pattern else (kind, -1)
        own = [each for each in self.script.assignments if each.output == output]
        own = own if pattern else own[-1:]
        after = [
            each
            for each in own
            if each.position > position and (each.value.operation, each.value.name) == ("symbol", ".")
        ]
        read = {each.name for each in self.bounds.used}
        return next((each for each in after if each.name in read), after[-1] if after else None)


def _kind(wildcard: str) -> str:
    """As `bss` for `.bss.*`, `.sbss` and `COMMON`."""
    name = wildcard.strip(".*").partition(".")[0]
    return {"sdata": "data", "sbss": "bss", "COMMON": "bss"}.get(name, name)
