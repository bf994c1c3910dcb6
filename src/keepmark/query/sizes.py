"""Own and retained sizes, by symbol, file, archive or root."""

import os
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from keepmark.graph.arrays import Ints, Mask
from keepmark.graph.dominators import Dominators, retained_by_group
from keepmark.graph.kinds import UNREACHED, Root
from keepmark.objects.traits import NO_ROW
from keepmark.query.nodes import Amount, KeptNodes
from keepmark.record.footprint import Footprint, Region
from keepmark.record.kept import is_kept, node_files
from keepmark.record.reader import Record

SHARED_BY_ROOTS = "(shared by several roots)"


class Row(NamedTuple):
    name: str
    size: Amount
    retained: Amount
    object: str | None = None
    aliases: tuple[str, ...] = ()
    roots: tuple[str, ...] = ()  # by root: its kinds


class Sizes(NamedTuple):
    by: str
    total: int
    regions: list[Region]
    rows: list[Row]
    omitted_rows: int
    omitted_size: int


class Table(NamedTuple):
    """Rows whose names are not worked out yet. Amounts are bytes, and then bytes in each region."""

    size: Ints
    retained: Ints
    describe: Callable[[int, Amount, Amount], Row]


def overheads(footprint: Footprint) -> Iterator[Row]:
    """The bytes of the image that belong to no one input."""
    for output in footprint.outputs:
        rest = "padding and stubs in" if output.owned or output.shared else "linker-made"
        parts = {"shared constants in": output.shared, rest: output.size - output.owned - output.shared}
        for what, size in parts.items():
            regions = {
                each.name: size * output.regions.count(row) for row, each in enumerate(footprint.regions)
            }
            if size:
                yield Row(f"({what} {output.name})", Amount(size, regions), Amount(size, regions))


def kept_mask(record: Record) -> Mask:
    """By node."""
    states = np.asarray(record.sections.state)[np.asarray(record.nodes.section)]
    return is_kept(states, np.asarray(record.nodes.cause) != UNREACHED)


class SizeTree:
    """Arrays here have a row for each of `nodes`, those that some edge keeps."""

    def __init__(self, record: Record, kept: KeptNodes) -> None:
        self._record, self._kept = record, kept
        starts = np.array(self._record.flow.first_referrer, np.int64)
        counts = starts[1:] - starts[:-1]
        self.nodes = np.flatnonzero(counts)
        self.top = len(self.nodes)
        self.row_of_node = np.append(np.cumsum(counts > 0) - 1, self.top)
        self._sources = self.row_of_node[np.asarray(self._record.flow.referrer)]
        self._targets = np.repeat(np.arange(self.top), counts[self.nodes])

    @cached_property
    def weights(self) -> Ints:
        record, footprint = self._record, self._record.footprint
        columns = range(len(footprint.regions))
        shares = [[1, *map(output.regions.count, columns)] for output in footprint.outputs] + [
            [0] * (len(columns) + 1)
        ]
        outputs = np.asarray(record.sections.output)[np.asarray(record.nodes.section)[self.nodes]]
        weights: Ints = (
            np.asarray(record.nodes.weight)[self.nodes, None].astype(np.int64) * np.array(shares)[outputs]
        )
        return weights

    @cached_property
    def dominators(self) -> Dominators:
        return Dominators.of(self.top, self._sources, self._targets)

    @cached_property
    def retained(self) -> Ints:
        return self.dominators.retained(self.weights)

    def table(self, by: str, most: int | None) -> Sizes:
        """The `most` rows that retain the most, or all."""
        tables = {
            "symbol": self._by_symbol,
            "file": self._by_file,
            "archive": self._by_archive,
            "root": self._by_root,
        }
        table, footprint = tables[by](), self._record.footprint
        extra = list(overheads(footprint))
        if by == "root" and (shared := self.weights.sum(0) - table.retained.sum(0)).any():
            extra.append(Row(SHARED_BY_ROOTS, self.amount(shared), self.amount(shared)))
        order = np.lexsort((-table.size[:, 0], -table.retained[:, 0]))[:most].tolist()
        rows = [
            table.describe(each, self.amount(table.size[each]), self.amount(table.retained[each]))
            for each in order
        ]
        rows = sorted(rows + extra, key=lambda row: (-row.retained.bytes, -row.size.bytes))[:most]
        all_sizes = int(table.size[:, 0].sum()) + sum(row.size.bytes for row in extra)
        omitted = len(table.size) + len(extra) - len(rows), all_sizes - sum(row.size.bytes for row in rows)
        return Sizes(by, footprint.total, footprint.regions, rows, *omitted)

    def amount(self, columns: Ints) -> Amount:
        size, *by_region = columns.tolist()
        return Amount(
            size,
            {each.name: part for each, part in zip(self._record.footprint.regions, by_region, strict=True)},
        )

    def _by_symbol(self) -> Table:
        is_named = np.asarray(self._record.nodes.definition)[self.nodes] != NO_ROW
        rows = np.flatnonzero((self.weights[:, 0] > 0) | (is_named & (self.retained[:, 0] > 0)))

        def describe(index: int, size: Amount, retained: Amount) -> Row:
            step = self._kept.step(int(self.nodes[rows[index]]))
            name = step.name if is_named[rows[index]] else f"(section {step.name})"
            return Row(name, size, retained, step.object, tuple(step.aliases))

        return Table(self.weights[rows], self.retained[rows], describe)

    def _by_file(self) -> Table:
        return self._by_group(
            [file._replace(path=os.path.normpath(file.path)).label for file in self._record.files]
        )

    def _by_archive(self) -> Table:
        return self._by_group([os.path.normpath(file.path) for file in self._record.files])

    def _by_group(self, labels: list[str]) -> Table:
        """`labels` gives each file its group."""
        numbers: dict[str, int] = {}
        group_of_file = np.array([numbers.setdefault(label, len(numbers)) for label in labels])
        used, groups = np.unique(group_of_file[node_files(self._record)[self.nodes]], return_inverse=True)
        retained = retained_by_group(self.top, self._sources, self._targets, groups, self.weights)
        size = np.zeros_like(retained)
        np.add.at(size, groups, self.weights)
        rows, names = np.flatnonzero(size[:, 0]), list(numbers)
        return Table(
            size[rows], retained[rows], lambda index, *amounts: Row(names[used[rows[index]]], *amounts)
        )

    def _by_root(self) -> Table:
        """What goes if a root stops being one. The entry point cannot, so it has all that it dominates."""
        record, summits = self._record, self.dominators.summits()
        is_rooting = self._sources == self.top
        roots = np.unique(self._targets[is_rooting])
        is_reached_otherwise = np.zeros(self.top, bool)
        is_reached_otherwise[self._targets[~is_rooting & (summits[self._sources] != self._targets)]] = True
        kinds, nodes = np.asarray(record.roots.kind), np.asarray(record.roots.node)
        is_reached_otherwise[self.row_of_node[nodes[kinds == Root.ENTRY]]] = False

        by_section = np.zeros((len(record.nodes.section), self.weights.shape[1]), np.int64)
        np.add.at(by_section, np.asarray(record.nodes.section)[self.nodes], self.weights)
        is_section = self.nodes[roots, None] < len(record.sections.file)
        size = np.where(is_section, by_section[self.nodes[roots]], self.weights[roots])
        retained = self.retained[roots] * ~is_reached_otherwise[roots, None]
        shown = np.flatnonzero((size[:, 0] > 0) | (retained[:, 0] > 0))

        def describe(index: int, size: Amount, retained: Amount) -> Row:
            node = int(self.nodes[roots[shown[index]]])
            step = self._kept.root_step(node)
            return Row(
                step.name,
                size,
                retained,
                step.object,
                tuple(step.aliases),
                tuple(self._kept.root_kinds(node)),
            )

        return Table(size[shown], retained[shown], describe)
