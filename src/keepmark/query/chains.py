"""A path of nodes, told as the steps that a programmer would name."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from itertools import pairwise, starmap

from keepmark.demangle import FRAGMENT
from keepmark.graph.chain import path_to
from keepmark.graph.kinds import Edge, Root
from keepmark.model.answers import Step
from keepmark.objects.traits import NO_ROW
from keepmark.query.calls import Calls
from keepmark.query.lines import Lines
from keepmark.query.symtab import Symtab
from keepmark.requests import ANCHOR, LINK, owner_in

REFERRING = (Edge.REFERENCE, Edge.UNWIND, Edge.SCRIPT)
Stops = list[tuple[int, Edge]]  # nodes, each with the edge that leads to it


def references_in(stops: Stops) -> list[tuple[int, int]]:
    return [(source, node) for (source, _), (node, edge) in pairwise(stops) if edge == Edge.REFERENCE]


class Chains:
    def __init__(self, symtab: Symtab, lines: Lines) -> None:
        self._symtab, self._lines = symtab, lines
        self._record = symtab.record
        self.calls = Calls(self._record)
        lines.more_offsets = self.calls.offsets
        # Chains share most of their steps.
        self.step, self._pass_table = cache(self._step), cache(self._find_pass_table)
        self._is_part = cache(self._find_is_part)

    def to(self, row: int, with_lines: bool = True) -> list[Step]:
        """From its root to a kept definition, which ends the chain under its own name."""
        node = self._record.definitions.node[row]
        stops = self.stops_to(node)
        *before, last = self.told(stops) if with_lines else self._whole(stops, starmap(self.step, stops))
        name = self._symtab.name_of(row)
        return [*before, last._replace(name=name, aliases=self.aliases(node, name))]

    def stops_to(self, node: int) -> Stops:
        """Those of the chain that explains a kept node."""
        tree = self.calls.tree_for([node])
        path = path_to(node, tree.parent)
        return self.stops(path, [Edge(tree.edge[each]) for each in path])

    def path_to(self, node: int) -> list[int]:
        """The nodes of that chain, from its root."""
        return path_to(node, self.calls.tree_for([node]).parent)

    def root_of(self, node: int) -> Root:
        """The kind of root that its chain starts from."""
        tree = self.calls.tree_for([node])
        return Root(tree.cause[path_to(node, tree.parent)[0]])

    def told(self, stops: Stops) -> list[Step]:
        """With the line of each reference."""
        self._lines.fetch(references_in(stops))
        steps = [self.step(*stops[0])]
        for (source, _), (node, edge) in pairwise(stops):
            steps.append(
                self.step(node, edge).at(self._lines.of(source, node) if edge == Edge.REFERENCE else ())
            )
        return self._whole(stops, steps)

    def _whole(self, stops: Stops, steps: Iterable[Step]) -> list[Step]:
        """Without the step from a function to a part that the compiler split off, under the same name."""
        parts = {node for (source, _), (node, _) in pairwise(stops[:-1]) if self._is_part(source, node)}
        return [step for (node, _), step in zip(stops, steps, strict=True) if node not in parts]

    def _find_is_part(self, function: int, node: int) -> bool:
        symbols = map(self._record.symbol, self._rows(node))
        return any(map(FRAGMENT.search, symbols)) and self.name(node) == self.name(function)

    def fetch_lines(self, nodes: Iterable[int]) -> None:
        """Look up at once the lines of the chains to these nodes."""
        if self._lines.are_any:
            self._lines.fetch(ends for node in nodes for ends in references_in(self.stops_to(node)))

    def stops(self, path: Sequence[int], edges: Sequence[Edge]) -> Stops:
        """The nodes that are worth a step, each with the edge that the step tells."""
        stops: Stops = []
        carried: Edge | None = None
        for index, node in enumerate(path):
            edge = edges[index] if carried is None or edges[index] != Edge.SAME_SECTION else carried
            if index + 1 < len(path) and self._is_only_a_way_through(node, edges[index], edges[index + 1]):
                carried = edge
            else:
                stops.append((node, edge))
                carried = None
        return self._as_requested(stops)

    def _as_requested(self, stops: Stops) -> Stops:
        """Tell what `--enforce` was asked for, and leave out the tables of pointers by which it did that."""
        if not self.has_requests:
            return stops
        told: Stops = []
        through = None
        for index, (node, edge) in enumerate(stops):
            table = self._pass_table(node) if index + 1 < len(stops) else None
            if not table and through == ANCHOR:
                told = [(node, Edge.ROOT)]
            elif not table:
                is_owned = told and (
                    through == LINK or (edge == Edge.REFERENCE and self._has_owner(node, told[-1][0]))
                )
                told.append((node, Edge.RETAIN_WITH if is_owned else edge))
            through = table
        return told

    @cached_property
    def has_requests(self) -> bool:
        """Whether `--enforce` may have added anything to this link."""
        is_lowered = any(sym.marked and sym.marked.lowered for sym in self._symtab.marked)
        return is_lowered or any(True for name in (ANCHOR, LINK) for _ in self._record.names_holding(name))

    def is_anchored(self, node: int) -> bool:
        """Whether its chain starts from the anchor that stands for `retain` on COFF."""
        return any(self._pass_table(each) == ANCHOR for each in self.path_to(node))

    def _find_pass_table(self, node: int) -> str | None:
        symbols = [self._record.symbol(row) for row in self._record.rows_at(node)]
        return next((name for name in (ANCHOR, LINK) for symbol in symbols if name in symbol), None)

    def _has_owner(self, node: int, referrer: int) -> bool:
        """Whether the node was tied to the referrer, or to a function that may be inlined into it."""
        syms = map(self._symtab.sym, self._record.rows_at(node))
        marks = [sym.marked for sym in syms if sym.marked and sym.marked.lowered]
        owners = [owner for marked in marks for owner in map(owner_in, marked.annotations) if owner]
        if not owners or not any(marked.is_mentioned for marked in marks):
            return bool(owners)
        names = (f"::{self._symtab.name_of(row)}" for row in self._record.rows_at(referrer))
        return any(name.endswith("::" + owner.removeprefix("::")) for name in names for owner in owners)

    def name(self, node: int) -> str:
        """That of its step, with less work."""
        rows, record = self._rows(node), self._record
        return self._symtab.name_of(rows[0]) if rows else record.section_name(record.nodes.section[node])

    def _step(self, node: int, edge: Edge) -> Step:
        record = self._record
        section, rows = record.nodes.section[node], self._rows(node)
        name = self.name(node)
        file = record.file_of(rows[0]) if rows else record.sections.file[section]
        return Step(name, self.aliases(node, name), edge.label, record.files[file].label)

    def aliases(self, node: int, name: str) -> list[str]:
        """The other names of the same bytes, those of twins that identical-code folding merged included."""
        rows = (row for twin in self.twins(node) for row in self._rows(twin))
        return [each for each in dict.fromkeys(map(self._symtab.name_of, rows)) if each != name]

    def twins(self, node: int) -> list[int]:
        """The node, and then those that identical-code folding merged with it."""
        original = self._record.sections.folded_into[node] if node < len(self._record.sections.file) else node
        original = node if original == NO_ROW else original
        return list(dict.fromkeys([node, original, *self._folded.get(original, ())]))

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
