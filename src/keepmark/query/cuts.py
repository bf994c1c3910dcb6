"""For a kept definition: the steps that every chain passes, and the best place to cut. Needs no numpy."""

import math
import re
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from keepmark.graph.chain import path_to
from keepmark.graph.kinds import Edge, Root
from keepmark.graph.upstream import Hop, OutOfStepsError, Pair, Upstream
from keepmark.link.facts import base_name
from keepmark.model.answers import Cut, Reference, Rooted, Step
from keepmark.query.chains import REFERRING, references_in
from keepmark.query.image import Image
from keepmark.query.loading import Unloading, source_of
from keepmark.query.nodes import MAIN_FUNCTIONS, Amount
from keepmark.record import codec

# In a large link a plain `why` must stay much faster than linking again, so it may leave a search to `--all`.
STEPS_IN_A_LARGE_LINK = 30_000
STEPS_IN_A_SMALL_LINK = 5_000_000

NAMING_ROOTS = frozenset({Root.SCRIPT_REFERENCE, Root.COMMAND_LINE})
REMOVABLE_ROOTS = NAMING_ROOTS | {Root.RETAIN, Root.SCRIPT_KEEP}
REMOVABLE_LABELS = frozenset(each.label for each in (*REMOVABLE_ROOTS, Root.UNEXPLAINED))
INITIALISER = re.compile(r"_GLOBAL__sub_I|__static_initialization_and_destruction|__cxx_global_var_init")


class Retention(NamedTuple):
    """How firmly a definition is kept. `Definition` has these fields too."""

    unavoidable: list[str] | None = None  # None where the search was left to `--all`
    cut: Cut | None = None
    complete: bool = False
    roots: list[Rooted] | None = None
    referrers: list[Step] | None = None  # each with its edge to the definition


class Removal(NamedTuple):
    freed: set[int]
    saving: Amount
    users: set[int]  # the nodes that stay, and whose references would have to go


class _Edges(NamedTuple):
    keeping: set[Pair]
    loading: set[Pair]  # these load a member even from code that is collected

    @property
    def pairs(self) -> set[Pair]:
        return self.keeping | self.loading


class CutSearch:
    def __init__(self, image: Image, steps: float) -> None:
        """`steps` limits all the searches together."""
        self._kept, self._record, self._chains = image.nodes, image.record, image.chains
        self._lines = image.lines
        self._upstream = Upstream(self._record.referrers, steps)
        self._catalogue, loading = image.catalogue, self._record.part(codec.LOADING)
        self._unloading = Unloading(image.catalogue, image.nodes, loading, steps) if loading else None
        self._freed: dict[frozenset[Pair], tuple[set[int], set[int]]] = {}  # the nodes, and whole members

    def of(self, nodes: list[int]) -> list[Retention]:
        """The cheap searches come first, so that as many as possible are answered."""
        found = [Retention()] * len(nodes)
        chosen: dict[int, tuple[set[Pair], set[int] | None]] = {}
        with suppress(OutOfStepsError):
            gates, cuts = [], []
            for index, node in enumerate(nodes):
                gates.append(self._upstream.unavoidable(path_to(node, self._record.nodes.parent)))
                found[index] = Retention(self._told(node, set(gates[-1])))
            for index, node in enumerate(nodes):
                cuts.append(nearest := self._nearest([node]))
                if nearest is None:
                    found[index] = found[index]._replace(complete=True)
                else:
                    chosen[index] = nearest.pairs, None
            for index, nearest in enumerate(cuts):
                if nearest is not None:
                    chosen[index] = self._best(nearest, gates[index])
        self._lines.fetch(pair for cut, _ in chosen.values() for pair in cut)
        for index, (cut, freed) in chosen.items():
            found[index] = found[index]._replace(cut=self._described(cut, freed), complete=freed is not None)
        return found

    def of_all(self, nodes: Collection[int], users: Collection[int] = (), symbol: str = "") -> Retention:
        """The cut that frees all of `nodes`, and ends the references of `users` to an imported symbol."""
        direct = [user for user in users if self._kept.is_editable(user)]
        try:
            nearest = self._nearest({*nodes, *users}.difference(direct))
            if nearest is None:
                return Retention(complete=True)
            cut, freed = self._with_freed(nearest)
        except OutOfStepsError:
            return Retention()
        direct = [user for user in direct if user not in freed]
        self._lines.fetch([*cut, *((user, symbol) for user in direct)])
        found = self._described(cut, freed)
        found.references.extend(self._reference(user, symbol) for user in direct)
        return Retention(cut=found, complete=True)

    def without(self, nodes: set[int]) -> Removal:
        """What would go if nothing referred to these nodes, and no option or script named them."""
        cut = {
            (source, node)
            for node in nodes
            for source, kind in self._upstream.entering(node)
            if kind in REFERRING
            or (kind == Edge.ROOT and NAMING_ROOTS.issuperset(self._kept.roots.get(node, [0])))
        }
        whole = cut | (self._unloading.needs_of(nodes) if self._unloading else set())
        freed = self._freed_by(whole)
        users = {source for source, _ in cut if source != self._upstream.top} - freed - nodes
        return Removal(freed, self._kept.saving(freed, self._freed[frozenset(whole)][1]), users)

    def in_full(self, nodes: list[int]) -> list[Retention]:
        return [
            each._replace(roots=self._roots(node), referrers=self._referrers(node))
            for each, node in zip(self.of(nodes), nodes, strict=True)
        ]

    def entering(self, nodes: Collection[int]) -> list[Step]:
        """What refers to these nodes from outside them, each with the lines of all such references."""
        inside, targets = {*nodes, self._upstream.top}, defaultdict(list)
        for node in nodes:
            for source, kind in self._upstream.entering(node):
                if kind == Edge.REFERENCE and source not in inside:
                    targets[source].append(node)
        self._lines.fetch((source, node) for source, each in targets.items() for node in each)
        return [
            self._kept.step(source, Edge.REFERENCE).at(
                sorted(site for node in each for site in self._lines.of(source, node))
            )
            for source, each in sorted(targets.items())
        ]

    def _told(self, node: int, gates: set[int]) -> list[str]:
        """`gates` are the steps that the linker cannot avoid.

        A linker that collects nothing needs no chain at all, so there they are those that the program cannot.
        """
        path, stops = self._chains.path_to(node), self._chains.stops_to(node)
        if not self._record.options["gc_sections"] and (uses := self._chains.calls.uses_along(path)):
            gates = set(self._upstream.along(uses).unavoidable(path))
        return [self._kept.step(stop, edge).name for stop, edge in stops[:-1] if stop in gates]

    def _nearest(self, nodes: Collection[int]) -> _Edges | None:
        """What a weak reference keeps goes with that reference, or with its member: take the smaller cut."""
        met: set[Pair] = set()
        cuts = [self._cut_or_unload(nodes, met, unloads_weak=False)]
        if met:
            cuts.append(self._cut_or_unload(nodes, met, unloads_weak=True))
        return min(filter(None, cuts), key=lambda cut: len(cut.pairs), default=None)

    def _cut_or_unload(self, nodes: Collection[int], met: set[Pair], unloads_weak: bool) -> _Edges | None:
        """Adds to `met` the edges, other than roots, that would go with their member."""
        unloading, held = self._unloading, {}

        def ends(source: int, target: int, kind: int) -> bool:
            if self._can_cut(source, target, kind):
                return True
            if not unloading or target not in unloading.held_nodes:
                return False
            member = self._kept.file(target)
            if (source, target) not in unloading.held_by(member) or unloading.cut_for([member]) is None:
                return False
            if kind != Edge.ROOT and not unloads_weak:
                met.add((source, target))
                return False
            held[source, target] = member
            return True

        if (cut := self._upstream.nearest_cut(nodes, ends)) is None:
            return None
        members = {held[pair] for pair in cut if pair in held}
        loading = unloading.cut_for(members) if unloading and members else None
        return _Edges(cut.difference(held), loading or set())

    def _can_cut(self, source: int, target: int, kind: int) -> bool:
        if kind == Edge.ROOT:
            kinds = self._kept.roots.get(target)
            if kinds == [Root.UNEXPLAINED]:  # The user's own is better cut at a reference.
                return not self._kept.is_own(target)
            return bool(kinds and REMOVABLE_ROOTS.issuperset(kinds) and self._is_users_root(target, kinds))
        return kind == Edge.REFERENCE and self._kept.is_editable(source)

    def _is_users_root(self, node: int, kinds: list[int]) -> bool:
        """`-u` is the user's to remove whatever it names; a library's own marks are not."""
        return self._kept.is_own(node) or kinds == [Root.COMMAND_LINE]

    def _best(self, nearest: _Edges, gates: list[int]) -> tuple[set[Pair], set[int]]:
        """The cut nearest to the definition, or a smaller one higher up that spares most of the program."""
        best, freed = self._with_freed(nearest)
        lost_anyway = self._own_bytes(freed) if len(best) > 1 else 0
        for gate in reversed(gates[:-1]):
            if len(best) == 1 or self._kept.step(gate).name in MAIN_FUNCTIONS:
                break
            if (higher := self._nearest([gate])) is None:
                break
            cut, more = self._with_freed(higher)
            if 2 * (self._own_bytes(more) - lost_anyway) > self._record.footprint.own_bytes - lost_anyway:
                break
            if len(cut) < len(best):
                best, freed = cut, more
        return best, freed

    def _with_freed(self, edges: _Edges) -> tuple[set[Pair], set[int]]:
        """The cut without the edges that would go by themselves, and what it frees."""
        freed = self._freed_by(edges.pairs)
        cut = edges.loading | {pair for pair in edges.keeping if pair[0] not in freed}
        for source, target in list(cut):  # a static object's constructor and destructor go together
            if (
                self._unloading
                and source < self._upstream.top
                and INITIALISER.match(self._kept.step(source).name)
            ):
                cut |= self._unloading.companions(source, target)
        return cut, self._freed_by(cut)

    def _freed_by(self, cut: set[Pair]) -> set[int]:
        if (key := frozenset(cut)) not in self._freed:
            members = self._unloading.unloaded_by(cut) if self._unloading else set()
            held = (self._unloading.held_by(member) for member in members if self._unloading)
            self._freed[key] = self._upstream.freed_by(cut.union(*held)), members
        return self._freed[key][0]

    def _own_bytes(self, nodes: set[int]) -> int:
        return sum(self._record.nodes.weight[node] for node in nodes if self._kept.is_own(node))

    def _described(self, cut: set[Pair], freed: set[int] | None) -> Cut:
        references = [self._reference(*pair) for pair in sorted(cut)]
        if freed is None:
            return Cut(references, None, {})
        return Cut(references, *self._kept.saving(freed, self._freed[frozenset(cut)][1]))

    def _reference(self, source: int, target: int | str) -> Reference:
        kept = self._kept
        if source == self._upstream.top and isinstance(target, int):
            root = kept.root_step(target)
            root = kept.step(target) if root.aliases else root  # a section with several entries goes whole
            kinds = [each for each in kept.root_kinds(target) if each in REMOVABLE_LABELS]
            return Reference(None, root.name, kinds, root.object, *kept.source(target))
        if source > self._upstream.top and isinstance(target, int):
            user = source - self._upstream.top - 1
            label, path = self._record.files[user].label, source_of(self._catalogue, user)
            return Reference(base_name(label), kept.step(target).name, [], label, path, None)
        step = kept.step(source)
        is_optimised = kept.file(source) != self._record.sections.file[self._record.nodes.section[source]]
        name = kept.readable(target) if isinstance(target, str) else kept.step(target).name
        sites = self._lines.of(source, target)
        file, line = sites[0][:2] if sites else kept.source(source)
        return Reference(step.name, name, [], step.object, file, line, is_optimised, sites)

    def _roots(self, target: int) -> list[Rooted]:
        ways, found = self._upstream.ways_to(target), []
        if uses := self._chains.calls.uses_along(self._chains.path_to(target)):
            ways |= self._upstream.along(uses).ways_to(target)
        for root in (target, *ways):
            if any(hop.node == self._upstream.top for hop in self._upstream.entering(root)):
                path, edges = [root], [Edge.ROOT]
                while path[-1] != target:
                    hop = ways[path[-1]]
                    path.append(hop.node)
                    edges.append(Edge(hop.kind))
                rank = self._kept.roots.get(root, [math.inf])[0]
                found.append((rank, root, self._chains.stops(path, edges)))
        self._lines.fetch(ends for _, _, stops in found for ends in references_in(stops))
        chains = (
            (root, self._chains.told(stops)) for _, root, stops in sorted(found, key=lambda each: each[0])
        )
        return [Rooted(chain[0].name, self._kept.root_kinds(root), chain) for root, chain in chains]

    def _referrers(self, target: int) -> list[Step]:
        """A neighbour in its section counts if something from outside the section keeps that neighbour."""
        upstream, homes = self._upstream, self._record.nodes.section
        hops = {hop for hop in upstream.entering(target) if hop.node != upstream.top}
        if (section := Hop(homes[target], Edge.SAME_SECTION)) in hops:
            hops.remove(section)
            hops.update(
                hop
                for hop in upstream.entering(homes[target])
                if hop.node not in (target, upstream.top)
                and (hop.kind != Edge.SAME_SECTION or self._is_entered(hop.node))
            )
        referring = {*self._chains.calls.callers(target), *self._kept.referrers(target, Edge.REFERENCE)}
        hops = {hop for hop in hops if hop.node not in referring or hop.kind != Edge.SAME_SECTION}
        hops.update(Hop(node, Edge.REFERENCE) for node in referring)
        self._lines.fetch((hop.node, target) for hop in hops)
        return [
            self._kept.step(node, Edge(kind)).at(self._lines.of(node, target)) for node, kind in sorted(hops)
        ]

    def _is_entered(self, piece: int) -> bool:
        homes = self._record.nodes.section
        sources = (hop.node for hop in self._upstream.entering(piece))
        return any(source == self._upstream.top or homes[source] != homes[piece] for source in sources)
