"""Own and retained sizes, by symbol, by root or by group."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from keepmark.demangle import readable
from keepmark.errors import KeepmarkError
from keepmark.graph.arrays import Ints, Mask
from keepmark.graph.dominators import Dominators, retained_by_group
from keepmark.graph.kinds import UNREACHED, Root
from keepmark.model.answers import Step
from keepmark.model.sizes import ORDERS, OmittedRows, RegionUse, Row, Share, Sizes
from keepmark.objects.traits import NO_ROW
from keepmark.query.groups import NO_SYMBOL, View, grouped
from keepmark.query.keeping import KeepingGraph, keeping_graph
from keepmark.query.nodes import KeptNodes
from keepmark.query.symtab import Symtab
from keepmark.record import codec
from keepmark.record.footprint import Footprint
from keepmark.record.kept import is_kept, node_files
from keepmark.record.reader import Record

SHARED_BY_ROOTS = "(shared by several roots)"


class Label(NamedTuple):
    name: str
    step: Step | None = None
    roots: tuple[str, ...] = ()


class Table(NamedTuple):
    """Rows whose names are not worked out yet. Amounts are bytes, and then bytes in each region."""

    size: Ints
    retained: Ints
    label: Callable[[int], Label]

    def extended(self, more: dict[str, Ints]) -> "Table":
        """With rows that retain just their own bytes."""
        names, count = list(more), len(self.size)
        return Table(
            np.vstack([self.size, *more.values()]),
            np.vstack([self.retained, *more.values()]),
            lambda index: self.label(index) if index < count else Label(names[index - count]),
        )


def output_shares(footprint: Footprint) -> Ints:
    """For each output section, and then for none: how often its bytes count in all, and in each region."""
    columns = range(len(footprint.regions))
    shares = [[1, *map(rows.count, columns)] for rows in footprint.charged_regions()]
    return np.array([*shares, [0] * (len(columns) + 1)], np.int64)


def column_of(footprint: Footprint, region: str | None) -> int:
    """Where an amount has the bytes of one of its regions, or all bytes."""
    return [each.name.lower() for each in footprint.regions].index(region.lower()) + 1 if region else 0


def overheads(footprint: Footprint) -> Iterator[tuple[str, Ints]]:
    """The bytes of the image that belong to no one input."""
    for output, shares in zip(footprint.outputs, output_shares(footprint), strict=False):
        rest = "padding and stubs in" if output.owned or output.shared else "linker-made"
        yield from (
            (readable(name.partition("@")[0]), size * shares) for name, size in output.symbols.items() if size
        )
        spare = output.size - output.owned - output.shared - sum(output.symbols.values())
        parts = {"shared constants in": output.shared, rest: spare}
        yield from ((f"({what} {output.name})", size * shares) for what, size in parts.items() if size)


def kept_mask(record: Record) -> Mask:
    """By node."""
    states = np.asarray(record.sections.state)[np.asarray(record.nodes.section)]
    return is_kept(states, np.asarray(record.nodes.cause) != UNREACHED)


class SizeTree:
    """Arrays here have a row for each of `nodes`, those that some edge keeps."""

    def __init__(self, symtab: Symtab, kept: KeptNodes) -> None:
        self._symtab, self._record, self._kept = symtab, symtab.record, kept
        counts = np.diff(np.array(self._record.referrers.first_referrer, np.int64))
        self.nodes = np.flatnonzero(counts)
        self.top = len(self.nodes)
        self.row_of_node = np.append(np.cumsum(counts > 0) - 1, self.top)

    @cached_property
    def weights(self) -> Ints:
        record, shares = self._record, output_shares(self._record.footprint)
        outputs = np.asarray(record.sections.output)[np.asarray(record.nodes.section)[self.nodes]]
        weights: Ints = np.asarray(record.nodes.weight)[self.nodes, None].astype(np.int64) * shares[outputs]
        return weights

    @cached_property
    def dominators(self) -> Dominators:
        """Among the nodes alone: what a member dominates goes to the node that dominates the member."""
        parent = self._dominators.parent.copy()
        while (is_member := (parent >= self.top) & (parent != self._graph.top)).any():
            parent[is_member] = parent[parent[is_member]]
        return Dominators(np.append(np.minimum(parent[: self.top], self.top), self.top))

    @cached_property
    def retained(self) -> Ints:
        return self._dominators.retained(self._all_weights)[: self.top]

    @cached_property
    def _graph(self) -> KeepingGraph:
        return keeping_graph(self._record, self.nodes, with_member_roots=False)

    @cached_property
    def _dominators(self) -> Dominators:
        return Dominators.of(*self._graph[:3])

    @cached_property
    def _all_weights(self) -> Ints:
        """With a row for each member too: the padding and unwind data that go if it is not loaded."""
        record, shares = self._record, output_shares(self._record.footprint)
        by_file = np.zeros((len(record.files), shares.shape[1]), np.int64)
        if table := record.part(codec.OVERHEADS):
            files, outputs, sizes = (np.asarray(each, np.int64) for each in table)
            np.add.at(by_file, files, sizes[:, None] * shares[outputs])
        return np.vstack([self.weights, by_file[self._graph.members]])

    def of_files(self, files: list[int], region: str | None) -> int:
        is_theirs = np.isin(node_files(self._record)[self.nodes], files)
        return int(self.weights[is_theirs, column_of(self._record.footprint, region)].sum())

    def table(self, view: View, most: int | None, sort: str = "retained") -> Sizes:
        """The `most` largest rows, or all."""
        if sort not in ORDERS:
            raise KeepmarkError(f"cannot sort by {sort!r}; the choices are {', '.join(ORDERS)}")
        table, footprint = self.unsorted(view), self._record.footprint
        column = column_of(footprint, view.region)
        size, retained = table.size[:, column], table.retained[:, column]
        order = np.lexsort((-size, -retained) if sort == "retained" else (-retained, -size))
        order = order[(size[order] != 0) | (retained[order] != 0)]
        regions = [RegionUse(*each[:4]) for each in footprint.regions]
        shown = {each.name: at for at, each in enumerate(regions, 1) if view.region in (None, each.name)}

        def row(index: int) -> Row:
            name, step, roots = table.label(index)
            own, kept = table.size[index].tolist(), table.retained[index].tolist()
            shares = {region: Share(own[at], kept[at]) for region, at in shown.items()}
            home, aliases = (step.object, step.aliases) if step else (None, [])
            return Row(name, own[column], kept[column], shares, home, aliases, list(roots))

        rows = list(map(row, order[:most].tolist()))
        total = int(_output_sizes(footprint)[:, column].sum())
        omitted = OmittedRows(len(order) - len(rows), int(size[order[len(rows) :]].sum()))
        regions = [each for each in regions if each.name in shown]
        return Sizes(self._record.evidence, view.by, view.region, total, regions, rows, omitted)

    def unsorted(self, view: View, with_retained: bool = True) -> Table:
        """Without `with_retained`, a group's retained size is left as its own, which is much quicker."""
        footprint = self._record.footprint
        if view.by == "section":  # one section keeps another, but to say so would help nobody
            sizes = _output_sizes(footprint)
            return Table(sizes, sizes, lambda index: Label(footprint.outputs[index].name))
        more = dict(overheads(footprint))
        if view.by == "root":
            table = self._by_root()
            more[SHARED_BY_ROOTS] = self.weights.sum(0) - table.retained.sum(0)
        else:
            table = self._by_symbol() if view.by == "symbol" else self._by_group(view, with_retained)
        return table.extended(more)

    def _by_symbol(self) -> Table:
        is_named = np.asarray(self._record.nodes.definition)[self.nodes] != NO_ROW
        rows = np.flatnonzero((self.weights[:, 0] > 0) | (is_named & (self.retained[:, 0] > 0)))

        def label(index: int) -> Label:
            node = int(self.nodes[rows[index]])
            return Label(self._kept.row_name(node), self._kept.step(node))

        # The spare bytes between a section's definitions do not retain those definitions.
        sections = np.asarray(self._record.nodes.section)
        is_spare = ~is_named & np.isin(self.nodes, sections[len(self._record.sections.file) :])
        return Table(
            self.weights[rows], np.where(is_spare[:, None], self.weights, self.retained)[rows], label
        )

    def _by_group(self, view: View, with_retained: bool) -> Table:
        groups, names = grouped(self._symtab, self.nodes, view)
        size = np.zeros((len(names), self.weights.shape[1]), np.int64)
        np.add.at(size, groups, self.weights)
        retained: Ints = size
        if with_retained:
            with_members = np.append(groups, self._groups_of_members(groups, len(names)))
            retained = retained_by_group(*self._graph[:3], with_members, self._all_weights)
        if NO_SYMBOL in names:  # It has the sections themselves, which would retain all that they hold.
            retained[names.index(NO_SYMBOL)] = size[names.index(NO_SYMBOL)]
        rows = np.flatnonzero(size[:, 0])
        return Table(size[rows], retained[rows], lambda index: Label(names[rows[index]]))

    def _groups_of_members(self, groups: Ints, other: int) -> Ints:
        """The one that all of a member's nodes are in, or else `other`."""
        files, count = node_files(self._record)[self.nodes], len(self._record.files)
        lowest, highest = np.full(count, other), np.full(count, -1)
        np.minimum.at(lowest, files, groups)
        np.maximum.at(highest, files, groups)
        found: Ints = np.where(lowest == highest, lowest, other)[self._graph.members]
        return found

    def _by_root(self) -> Table:
        """What goes if a root stops being one. The entry point cannot, so it has all that it dominates."""
        record = self._record
        top, sources, targets, members = keeping_graph(record, self.nodes, with_member_roots=True)
        dominators = Dominators.of(top, sources, targets)
        summits, is_rooting = dominators.summits(), sources == top
        roots = np.unique(targets[is_rooting & (targets < self.top)])
        is_reached_otherwise = np.zeros(top + 1, bool)
        is_reached_otherwise[targets[~is_rooting & (summits[sources] != targets)]] = True
        kinds, nodes = np.asarray(record.roots.kind), np.asarray(record.roots.node)
        is_reached_otherwise[self.row_of_node[nodes[kinds == Root.ENTRY]]] = False

        by_section = np.zeros((len(record.nodes.section), self.weights.shape[1]), np.int64)
        np.add.at(by_section, np.asarray(record.nodes.section)[self.nodes], self.weights)
        is_section = self.nodes[roots, None] < len(record.sections.file)
        size = np.where(is_section, by_section[self.nodes[roots]], self.weights[roots])
        weights = np.pad(self.weights, ((0, len(members)), (0, 0)))
        retained = dominators.retained(weights)[roots] * ~is_reached_otherwise[roots, None]
        shown = np.flatnonzero((size[:, 0] > 0) | (retained[:, 0] > 0))

        def label(index: int) -> Label:
            node = int(self.nodes[roots[shown[index]]])
            step = self._kept.root_step(node)
            return Label(step.name, step, tuple(self._kept.root_kinds(node)))

        return Table(size[shown], retained[shown], label)


def _output_sizes(footprint: Footprint) -> Ints:
    sizes = np.array([output.size for output in footprint.outputs], np.int64)
    return sizes[:, None] * output_shares(footprint)[:-1]
