"""The kept nodes of a record: what to call them, whose they are and how large they are. Needs no numpy."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cache, cached_property
from itertools import pairwise
from typing import NamedTuple

from keepmark.graph.chain import path_to
from keepmark.graph.kinds import Edge, Root
from keepmark.link.facts import LINKER_FILE
from keepmark.model.answers import Step
from keepmark.model.fates import Cause
from keepmark.names import IN_STANDARD_LIBRARY, MAIN_FUNCTIONS
from keepmark.objects.traits import NO_ROW
from keepmark.query.chains import Chains
from keepmark.query.symtab import Symtab
from keepmark.record import codec
from keepmark.record.schema import NodeOverheadTable, OverheadTable


class Amount(NamedTuple):
    bytes: int
    regions: dict[str, int]  # empty unless the script has memory regions


class KeptNodes:
    def __init__(self, symtab: Symtab, chains: Chains) -> None:
        self._symtab, self._chains, self._record = symtab, chains, symtab.record
        self._cost = cache(self._find_cost)  # Cuts share most of what they free.
        self.set_vendor(())

    def set_vendor(self, files: Iterable[int], inlines: Callable[[], set[int]] | None = None) -> None:
        """These files are the project's, but their code is no place for a cut.

        `inlines` finds the nodes that a vendor's headers put in other files.
        """
        self.vendor_files = frozenset(files) - self._record.system_files
        self._has_vendor, self._vendor_inlines = bool(self.vendor_files or inlines), cache(inlines or set)
        self.is_cuttable = cache(lambda node: self.is_editable(node) and self.is_users(node))
        self._users_weight = cache(lambda node: self._record.nodes.weight[node] * self.is_users(node))

    def step(self, node: int, edge: Edge = Edge.ROOT) -> Step:
        return self._chains.step(node, edge)

    def row_name(self, node: int) -> str:
        """Its name in a list of sizes, where bytes that no symbol covers go by their section."""
        name = self._chains.name(node)
        return f"(section {name})" if self._record.nodes.definition[node] == NO_ROW else name

    def root_step(self, node: int) -> Step:
        """A section that is a root goes by the names of what it holds."""
        index, step = self._record.referrers, self.step(node)
        if self._record.nodes.definition[node] != NO_ROW:
            return step
        rows = range(index.first_referrer[node], index.first_referrer[node + 1])
        pieces = [
            self.step(index.referrer[row])
            for row in rows
            if index.kind[row] == Edge.SAME_SECTION
            and self._record.nodes.section[index.referrer[row]] == node
        ]
        return pieces[0]._replace(aliases=[piece.name for piece in pieces[1:]]) if pieces else step

    def file(self, node: int) -> int:
        row = self._record.nodes.definition[node]
        return (
            self._record.sections.file[self._record.nodes.section[node]]
            if row == NO_ROW
            else self._record.file_of(row)
        )

    def referrers(self, node: int, *kinds: Edge) -> list[int]:
        """The kept nodes that have an edge of one of these kinds to it."""
        index = self._record.referrers
        rows = range(index.first_referrer[node], index.first_referrer[node + 1])
        return [index.referrer[row] for row in rows if index.kind[row] in kinds]

    def is_on_way_to_main(self, node: int) -> bool:
        return node in self._way_to_main

    @cached_property
    def _way_to_main(self) -> set[int]:
        """From the entry point. LTO may have inlined `main` into that."""
        record, prefix = self._record, self._symtab.symbol_prefix
        rows = (self._symtab.winner_named(prefix + name) for name in MAIN_FUNCTIONS)
        ends = [record.definitions.node[row] for row in rows if row != NO_ROW]
        ends += [node for node, kinds in self.roots.items() if Root.ENTRY in kinds]
        return {node for end in ends for node in path_to(end, record.nodes.parent)}

    def is_own(self, node: int) -> bool:
        return self.file(node) not in self._foreign_files

    def is_users(self, node: int) -> bool:
        """Own code that is no vendor's."""
        is_users_file = self.is_own(node) and self.file(node) not in self.vendor_files
        return is_users_file and node not in self._vendor_inlines()

    def is_editable(self, node: int) -> bool:
        """Own code, but for what the compiler made there from the standard library's templates."""
        if not self.is_own(node):
            return False
        row = self._record.nodes.definition[node]
        symbol = "" if row == NO_ROW else self._symtab.without_prefix(self._record.symbol(row))
        return not re.match(IN_STANDARD_LIBRARY, symbol)

    def readable(self, symbol: str) -> str:
        return self._symtab.readable(symbol)

    def source(self, node: int) -> tuple[str | None, int | None]:
        row = self._record.nodes.definition[node]
        return (None, None) if row == NO_ROW else self._symtab.place(self._symtab.sym(row))

    def root_kinds(self, node: int) -> list[str]:
        return [Root(kind).label for kind in self.roots.get(node, ())] or [Cause.UNEXPLAINED.value]

    def weight(self, nodes: Iterable[int]) -> int:
        return sum(map(self._record.nodes.weight.__getitem__, nodes))

    def users_weight(self, nodes: Iterable[int]) -> int:
        return sum(map(self._users_weight, nodes))

    def users_bytes(self) -> int:
        """The weight of all the user's nodes."""
        if not self._has_vendor:
            return self._record.footprint.own_bytes
        starts = pairwise(self._record.referrers.first_referrer)
        return self.users_weight(node for node, (start, end) in enumerate(starts) if end > start)

    def saving(self, nodes: Collection[int], members: Collection[int] = ()) -> Amount:
        """The bytes that go with these nodes, and with `members`, which are no longer loaded at all.

        Padding, unwind data and dynamic relocations count too.
        """
        return self.amount(self.saving_by_output(nodes, members))

    def saving_by_output(
        self, nodes: Collection[int], members: Collection[int] = ()
    ) -> defaultdict[int, int]:
        by_output: defaultdict[int, int] = defaultdict(int)
        for file, output, size, overheads in map(self._cost, nodes):
            by_output[output] += size
            for place, more in () if file in members else overheads:
                by_output[place] += more
        for member in members:
            for place, more in _overheads(self._record.part(codec.OVERHEADS), member):
                by_output[place] += more
        return by_output

    def amount(self, by_output: Mapping[int, int]) -> Amount:
        footprint = self._record.footprint
        regions = {region.name: 0 for region in footprint.regions}
        for output, size in by_output.items():
            for row in self._charged[output] if size else ():
                regions[footprint.regions[row].name] += size
        return Amount(sum(by_output.values()), regions)

    @cached_property
    def _charged(self) -> list[list[int]]:
        return self._record.footprint.charged_regions()

    def _find_cost(self, node: int) -> tuple[int, int, int, list[tuple[int, int]]]:
        """A node's file, output section and weight, and the further bytes that it causes in each output."""
        record, section = self._record, self._record.nodes.section[node]
        overheads = _overheads(record.part(codec.NODE_OVERHEADS), node)
        return (
            record.sections.file[section],
            record.sections.output[section],
            record.nodes.weight[node],
            overheads,
        )

    @cached_property
    def roots(self) -> dict[int, list[int]]:
        """Each root's kinds, the one that explains it first."""
        kinds: dict[int, list[int]] = {}
        for node, kind in zip(self._record.roots.node, self._record.roots.kind, strict=True):
            if kind not in kinds.setdefault(node, []):
                kinds[node].append(kind)
        return kinds

    @cached_property
    def _foreign_files(self) -> frozenset[int]:
        linkers = (row for row, file in enumerate(self._record.files) if file.path == LINKER_FILE)
        return self._record.system_files.union(linkers)


def _overheads(table: OverheadTable | NodeOverheadTable | None, owner: int) -> list[tuple[int, int]]:
    """The outputs and sizes of one file's or one node's rows. An older record lacks the table."""
    if table is None:
        return []
    owners, outputs, sizes = table
    rows = range(bisect_left(owners, owner), bisect_right(owners, owner))
    return [(outputs[row], sizes[row]) for row in rows]
