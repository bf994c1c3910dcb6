"""A path of nodes, told as the steps that a programmer would name."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from keepmark.explain.answers import Step
from keepmark.explain.subjects import Catalogue
from keepmark.graph.chain import path_to
from keepmark.graph.kinds import Edge
from keepmark.objects.traits import NO_ROW

REFERRING = (Edge.REFERENCE, Edge.UNWIND, Edge.SCRIPT)


class Chains:
    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._record = catalogue.record

    def to(self, row: int) -> list[Step]:
        """From its root to a kept definition, which ends the chain under its own name."""
        nodes = self._record.nodes
        node = self._record.definitions.node[row]
        path = path_to(node, nodes.parent)
        *before, last = self.steps(path, [Edge(nodes.edge[each]) for each in path])
        name = self._catalogue.name_of(row)
        return [*before, last._replace(name=name, aliases=self.aliases(node, name))]

    def steps(self, path: Sequence[int], edges: Sequence[Edge]) -> list[Step]:
        """`edges` holds the edge into each node of `path`."""
        steps: list[Step] = []
        carried: Edge | None = None
        for index, node in enumerate(path):
            edge = edges[index] if carried is None or edges[index] != Edge.SAME_SECTION else carried
            if index + 1 < len(path) and self._is_only_a_way_through(node, edges[index], edges[index + 1]):
                carried = edge
            else:
                steps.append(self.step(node, edge))
                carried = None
        return steps

    def step(self, node: int, edge: Edge) -> Step:
        record = self._record
        section, rows = record.nodes.section[node], self._rows(node)
        name = self._catalogue.name_of(rows[0]) if rows else record.section_name(section)
        file = record.file_of(rows[0]) if rows else record.sections.file[section]
        return Step(name, self.aliases(node, name), edge.label, record.files[file].label)

    def aliases(self, node: int, name: str) -> list[str]:
        """The other names of the same bytes, those of twins that identical-code folding merged included."""
        original = self._record.sections.folded_into[node] if node < len(self._record.sections.file) else node
        original = node if original == NO_ROW else original
        twins = dict.fromkeys([node, original, *self._folded.get(original, ())])
        names = dict.fromkeys(self._catalogue.name_of(row) for twin in twins for row in self._rows(twin))
        return [each for each in names if each != name]

    def _rows(self, node: int) -> list[int]:
        """Without those that another definition overrode, unless nothing else names the node."""
        rows = self._record.rows_at(node)
        return [row for row in rows if self._record.definitions.winner[row] == row] or list(rows[:1])

    def _is_only_a_way_through(self, node: int, entering: Edge, leaving: Edge) -> bool:
        """Whether it is a split section whose own, unnamed bytes play no part."""
        if self._record.nodes.definition[node] != NO_ROW or Edge.SAME_SECTION not in (entering, leaving):
            return False
        return entering not in REFERRING and leaving != Edge.REFERENCE

    @cached_property
    def _folded(self) -> dict[int, list[int]]:
        copies = defaultdict(list)
        if self._record.has_folded_code:
            for section, original in enumerate(self._record.sections.folded_into):
                if original != NO_ROW:
                    copies[original].append(section)
        return copies
