"""Whether code that a link left out would have changed the state of the program."""

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np

from keepmark.graph.arrays import Ints, Mask
from keepmark.graph.edges import Edges, Graph
from keepmark.graph.kinds import Edge
from keepmark.link.model import Link
from keepmark.names import RUNTIME_SYMBOL, is_runtime_file
from keepmark.objects.tables import Symbols
from keepmark.objects.traits import NO_ROW, UNDEFINED, Binding, SymbolKind, Trait

# Writable only so that the loader can relocate it
CONSTANT = re.compile(
    rb"\.(data\.rel\.ro|got|toc|opd|gcc_except|rdata|(pre)?init_array|fini_array)|__\w+,__(const|got)"
)


class Reach(NamedTuple):
    through: bytes
    state: bytes | None  # None where the way leads into a shared library, or into code that LTO removed


def calls_within_sections(pieces: Ints, sections: Ints, is_static_function: Mask) -> Edges:
    """An assembler resolves a call to a static function of the same section, and leaves no relocation."""
    return Edges.join(
        [
            Edges.of(pieces, sections, Edge.SAME_SECTION),
            Edges.of(sections[is_static_function], pieces[is_static_function], Edge.SAME_SECTION),
        ]
    )


class StateSearch:
    def __init__(
        self, link: Link, symbols: Symbols, live: Mask, system: Collection[int], imports: Collection[bytes]
    ) -> None:
        """`imports` are the names that shared libraries other than the runtimes supply."""
        self._link, self._symbols, self._live, self._imports = link, symbols, live, imports
        self._runtime = {row for row in system if is_runtime_file(link.files[row].path)}
        self._graph = Graph.of(
            len(live), Edges.join([link.edges.where(link.edges.kinds == Edge.REFERENCE), self._local_calls()])
        )
        self._stateless: set[int] = set()
        self._reaches: dict[int, Reach | None] = {}

    def first(self, names: Iterable[int]) -> Reach | None:
        """The surest way to the program's state from any of these names."""
        found = filter(None, map(self._through, names))
        return max(found, key=lambda each: each.state is not None, default=None)

    def _through(self, name: int) -> Reach | None:
        if name not in self._reaches:
            self._reaches[name] = None  # members may refer to each other in a circle
            self._reaches[name] = self._search(name)
        return self._reaches[name]

    def _search(self, name: int) -> Reach | None:
        link, text = self._link, self._text(name)
        if re.match(RUNTIME_SYMBOL, text):
            return None
        if (winner := link.name_winners[name]) == NO_ROW:
            is_reached = text in self._imports or any(map(self._leads_on, self._members_defining(name)))
            return Reach(text, None) if is_reached else None
        node = int(link.definitions.node[winner])
        if link.sections.traits[link.nodes.section[node]] & Trait.PLACEHOLDER:
            return Reach(text, None)
        state = self._state_from(node)
        return None if state is None else Reach(text, state)

    def _members_defining(self, name: int) -> list[int]:
        files = self._link.definitions.file[self._link.definitions.name == name][:1].tolist()
        return [file for file in files if file not in self._runtime]

    def _leads_on(self, member: int) -> bool:
        """One step only: whether what a member needs is state of the program, or code that reaches it."""
        needs = self._symbols.name[(self._symbols.file == member) & (self._symbols.section == UNDEFINED)]
        defined = needs[self._link.name_winners[needs] != NO_ROW]
        return any(reach and reach.state is not None for reach in map(self._through, defined.tolist()))

    def _state_from(self, start: int) -> bytes | None:
        offsets, targets = self._graph.offsets, self._graph.edges.targets
        waiting, seen = [start], {start}
        for node in waiting:
            if node in self._stateless or self._is_runtime(node):
                continue
            if self._is_state(node):
                return self._name_of(node)
            new = set(targets[offsets[node] : offsets[node + 1]].tolist()) - seen
            seen |= new
            waiting += sorted(new)
        self._stateless |= seen
        return None

    def _is_state(self, node: int) -> bool:
        section = self._link.nodes.section[node]
        is_variable = self._link.sections.traits[section] & (Trait.WRITE | Trait.CODE) == Trait.WRITE
        return bool(is_variable and self._live[node]) and not CONSTANT.match(self._section_name(section))

    def _is_runtime(self, node: int) -> bool:
        file = self._link.sections.file[self._link.nodes.section[node]]
        return file in self._runtime or re.match(RUNTIME_SYMBOL, self._name_of(node)) is not None

    def _name_of(self, node: int) -> bytes:
        row = self._link.nodes.definition[node]
        return (
            self._section_name(self._link.nodes.section[node])
            if row == NO_ROW
            else self._text(self._link.definitions.name[row])
        )

    def _text(self, name: int) -> bytes:
        return self._link.names.strings[name]

    def _section_name(self, section: int) -> bytes:
        return self._link.section_names[section]

    def _local_calls(self) -> Edges:
        nodes, definitions = self._link.nodes, self._link.definitions
        pieces = np.arange(len(self._link.sections.file), len(nodes.section))
        pieces = pieces[self._link.sections.has(Trait.CODE)[nodes.section[pieces]]]
        rows = nodes.definition[pieces]
        is_static = (definitions.binding[rows] == Binding.LOCAL) & (definitions.kind[rows] != SymbolKind.DATA)
        return calls_within_sections(pieces, nodes.section[pieces], is_static)
