"""The second graph of a link: which file made the linker load which archive member."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from keepmark.analysis.recording.referrers import grouped
from keepmark.graph.arrays import Ints, Mask, among
from keepmark.graph.kinds import NO_NODE, Edge, Need, Root
from keepmark.link.facts import NOT_LOADED, NameTrait
from keepmark.link.model import Link
from keepmark.link.resolve import wrapped_names
from keepmark.link.verdict import Outcome
from keepmark.objects.tables import Tables
from keepmark.objects.traits import NO_ROW, UNDEFINED, Binding, Trait
from keepmark.record.columns import column
from keepmark.record.kept import kept_nodes, node_files
from keepmark.record.schema import LoadTable

NAMING_ROOTS = {Root.ENTRY: Need.ENTRY, Root.COMMAND_LINE: Need.OPTION, Root.SCRIPT_REFERENCE: Need.SCRIPT}


class _Needs(NamedTuple):
    file: Ints  # the one that is loaded
    by: Ints
    kind: Ints
    source: Ints
    definition: Ints

    @classmethod
    def of(
        cls, file: Ints, by: Ints | int, kind: Need, source: Ints | int, definition: Ints | int
    ) -> "_Needs":
        return cls(*(np.broadcast_to(each, len(file)) for each in (file, by, int(kind), source, definition)))

    @classmethod
    def join(cls, *parts: "_Needs") -> "_Needs":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


def load_table(
    link: Link, tables: Tables, outcome: Outcome, lazy: Collection[int], system_files: Collection[int]
) -> LoadTable:
    """`lazy` are the files that a linker loads only for a name that it needs."""
    return _Loading(link, tables, outcome, lazy, system_files).table()


def _pairs(first: Ints, second: Ints) -> Ints:
    return first.astype(np.int64) << 32 | second


class _Loading:
    def __init__(
        self,
        link: Link,
        tables: Tables,
        outcome: Outcome,
        lazy: Collection[int],
        system_files: Collection[int],
    ) -> None:
        self._link, self._tables, self._outcome, self._top = link, tables, outcome, len(link.files)
        self._is_loaded = link.file_order != NOT_LOADED
        self._is_member = np.isin(np.arange(self._top), list(lazy)) & self._is_loaded
        self._is_own = ~np.isin(np.arange(self._top), list(system_files))
        self._files, self._homes = node_files(link), link.sections.file[link.nodes.section]
        self._names = wrapped_names(tables, link.options.get("wrapped", ()), wraps_definitions=False)

    def table(self) -> LoadTable:
        users, rows = self._undefined(Binding.GLOBAL)
        given = np.flatnonzero(self._is_loaded & ~self._is_member)
        needs = _Needs.join(
            _Needs.of(given, self._top, Need.GIVEN, NO_NODE, NO_ROW),
            *self._asked(),
            *self._by_files(users, rows),
        )
        needs, first = self._with_tree(_Needs.join(needs, self._overridden(needs, rows)))
        starts, order = grouped(needs.file, self._top)
        children = np.flatnonzero(self._is_loaded & self._is_member)
        first_child, by_parent = grouped(needs.by[first[children]], self._top + 1)
        sources, targets = self._held(users, rows)
        first_held, by_file = grouped(self._files[targets], self._top)
        return LoadTable(
            first_referrer=column(starts),
            referrer=column(needs.by[order]),
            kind=column(needs.kind[order]),
            source=column(needs.source[order]),
            definition=column(needs.definition[order]),
            first_child=column(first_child),
            child=column(children[by_parent]),
            first_need=column(np.append(np.argsort(order), [NO_ROW])[first]),
            needed=column(np.flatnonzero(np.bincount(self._link.definitions.node[rows]))),
            first_held=column(first_held),
            held_source=column(sources[by_file]),
            held_target=column(targets[by_file]),
        )

    def _undefined(self, binding: Binding) -> tuple[Ints, Ints]:
        """Each loaded file with each definition in a member that it names so."""
        symbols, definitions = self._tables.symbols, self._link.definitions
        rows = np.flatnonzero((symbols.section == UNDEFINED) & (symbols.binding == binding))
        rows = rows[self._is_loaded[symbols.file[rows]]]
        winners = np.append(self._link.name_winners, [NO_ROW])[self._names[rows]]
        is_in_member = np.append(self._is_member[definitions.file], False)
        # A weak definition in a file that is always loaded meets the need too.
        is_given = (self._is_loaded & ~self._is_member)[definitions.file] & (definitions.winner != NO_ROW)
        is_in_member[definitions.winner[is_given]] = False
        is_meant = is_in_member[winners]
        return symbols.file[rows[is_meant]], winners[is_meant]

    def _asked(self) -> list[_Needs]:
        """By an option, a script or a shared library."""
        link, edges = self._link, self._link.edges
        nodes = [
            (need, self._outcome.plan.roots.get(root, edges.targets[:0]))
            for root, need in NAMING_ROOTS.items()
        ]
        nodes.append((Need.ASSIGNMENT, edges.targets[edges.kinds == Edge.SCRIPT]))
        rows = [(need, link.nodes.definition[each]) for need, each in nodes]
        rows.append(
            (Need.LIBRARY, link.name_winners[link.name_traits & NameTrait.IN_NEEDED_LIBRARY.value != 0])
        )
        is_in_member = np.append(self._is_member[link.definitions.file], False)
        rows = [(need, np.unique(each[is_in_member[each]])) for need, each in rows]
        return [_Needs.of(link.definitions.file[each], self._top, need, NO_NODE, each) for need, each in rows]

    def _by_files(self, users: Ints, rows: Ints) -> list[_Needs]:
        """The user's files have a row for each reference, which can be cut; others one for each member."""
        link, definitions = self._link, self._link.definitions
        sources, targets, kinds = link.edges
        keys = _pairs(users, definitions.node[rows])
        edges = np.flatnonzero((self._is_own[self._files])[sources] & self._is_member[self._files][targets])
        edges = edges[np.isin(kinds[edges], (Edge.REFERENCE, Edge.UNWIND))]
        edges = edges[among(_pairs(self._homes[sources[edges]], targets[edges]), keys)]
        sources, targets = sources[edges], targets[edges]
        row_of_node = np.zeros(len(self._files), np.int32)
        row_of_node[definitions.node[rows]] = rows
        by_reference = _Needs.of(
            self._files[targets], self._files[sources], Need.REFERENCE, sources, row_of_node[targets]
        )
        is_left = ~among(keys, _pairs(self._homes[sources], targets))
        # What intermediate code needs, the optimiser's output needs too, from wherever it was inlined.
        is_optimised = np.isin(users, link.sections.file[link.sections.has(Trait.PLACEHOLDER)])
        moved = targets[self._homes[sources] != self._files[sources]]
        is_left &= ~(is_optimised & np.isin(definitions.node[rows], moved))
        users, rows = users[is_left], rows[is_left]
        subjects = np.where(self._is_own[users], rows, definitions.file[rows])
        distinct = np.unique(_pairs(users, subjects), return_index=True)[1]
        users, rows = users[distinct], rows[distinct]
        return [by_reference, _Needs.of(definitions.file[rows], users, Need.REFERENCE, NO_NODE, rows)]

    def _overridden(self, needs: _Needs, needed: Ints) -> _Needs:
        definitions = self._link.definitions
        is_unneeded = self._is_member.copy()
        is_unneeded[needs.file] = False
        rows = np.flatnonzero(is_unneeded[definitions.file])
        rows = rows[np.isin(definitions.winner[rows], needed)]
        rivals = definitions.file[definitions.winner[rows]]
        return _Needs.of(definitions.file[rows], rivals, Need.OVERRIDDEN, NO_NODE, rows)

    def _with_tree(self, needs: _Needs) -> tuple[_Needs, Ints]:
        """For each file, the need that ends a shortest chain to it. A member with no chain gets a need."""
        order = np.append(self._link.file_order, [NOT_LOADED])
        rank = np.lexsort((order[needs.by], ~np.append(self._is_own, True)[needs.by]))
        first, is_reached = np.full(self._top, NO_ROW), np.arange(self._top + 1) == self._top
        starts, by_user = grouped(needs.by[rank], self._top + 1)
        level = [self._top]
        while level:
            places = np.sort(np.concatenate([by_user[starts[each] : starts[each + 1]] for each in level]))
            rows = rank[places][~is_reached[needs.file[rank[places]]]]
            files, firsts = np.unique(needs.file[rows], return_index=True)
            first[files], is_reached[files], level = rows[firsts], True, files.tolist()
        unknown = np.flatnonzero(self._is_loaded & ~is_reached[:-1])
        if not len(unknown):
            return needs, first
        unneeded = np.setdiff1d(unknown, needs.file)
        more = _Needs.of(unneeded if len(unneeded) else unknown, self._top, Need.UNKNOWN, NO_NODE, NO_ROW)
        return self._with_tree(_Needs.join(needs, more))

    def _held(self, users: Ints, rows: Ints) -> tuple[Ints, Ints]:
        """The edges of garbage collection that exist only because the member they enter is loaded."""
        link, plan = self._link, self._outcome.plan
        is_kept = kept_nodes(link, self._outcome)
        is_in_member = self._is_member[self._files] & is_kept
        roots = np.concatenate([each for root, each in plan.roots.items() if root not in NAMING_ROOTS])
        roots = np.unique(roots[is_in_member[roots]])

        weak_users, weak_rows = self._undefined(Binding.WEAK)
        sources, targets, kinds = link.edges
        is_weakly_named: Mask = np.zeros(len(is_kept), bool)
        is_weakly_named[link.definitions.node[weak_rows]] = True
        edges = np.flatnonzero(is_weakly_named[targets] | (kinds == Edge.START_STOP))
        edges = edges[plan.follows[edges] & is_kept[sources[edges]] & is_in_member[targets[edges]]]
        keys = _pairs(self._homes[sources[edges]], targets[edges])
        is_weak = among(keys, _pairs(weak_users, link.definitions.node[weak_rows]))
        is_weak &= ~among(keys, _pairs(users, link.definitions.node[rows]))
        edges = edges[is_weak | (kinds[edges] == Edge.START_STOP)]
        return np.append(np.full(len(roots), len(is_kept)), sources[edges]), np.append(roots, targets[edges])
