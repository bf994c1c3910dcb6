"""For a kept definition: the steps that every chain passes, and the best place to cut. Needs no numpy."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cache, cached_property
from itertools import groupby
from typing import NamedTuple

from keepmark.graph.chain import path_to
from keepmark.graph.kinds import Edge, Root
from keepmark.graph.upstream import Behind, Hop, OutOfStepsError, Pair, Upstream
from keepmark.link.facts import base_name
from keepmark.model.answers import Cut, Reference, Rooted, Step
from keepmark.names import INITIALISER_NAME, MAIN_FUNCTIONS, is_the_vector_section
from keepmark.query.chains import REFERRING, references_in
from keepmark.query.image import Image
from keepmark.query.loading import Unloading, source_of
from keepmark.query.nodes import Amount, KeptNodes
from keepmark.record import codec

# In a large link a plain `why` must stay much faster than linking again, so it may leave a search to `--all`.
STEPS_IN_A_LARGE_LINK = 30_000
STEPS_IN_A_SMALL_LINK = 5_000_000

NAMING_ROOTS = frozenset({Root.SCRIPT_REFERENCE, Root.COMMAND_LINE})
REMOVABLE_ROOTS = NAMING_ROOTS | {Root.RETAIN, Root.SCRIPT_KEEP}
REMOVABLE_LABELS = frozenset(each.label for each in (*REMOVABLE_ROOTS, Root.UNEXPLAINED))


class Retention(NamedTuple):
    """How firmly a definition is kept. `Definition` has these fields too."""

    unavoidable: list[str] | None = None  # None where the search was left to `--all`
    cut: Cut | None = None
    complete: bool = False
    roots: list[Rooted] | None = None
    referrers: list[Step] | None = None  # each with its edge to the definition


class Removal(NamedTuple):
    freed: set[int]
    members: set[int]  # those that would no longer be loaded
    users: set[int]  # the nodes that stay, and whose references would have to go


class _Edges(NamedTuple):
    keeping: frozenset[Pair]
    loading: frozenset[Pair]  # these load a member even from code that is collected

    @property
    def pairs(self) -> frozenset[Pair]:
        return self.keeping | self.loading if self.loading else self.keeping


class _Rule(NamedTuple):
    """One way to choose the edges of a cut, with what the searches by it have learnt."""

    unloads_weak: bool  # whether a weak reference's target is removed by not loading its member
    held: dict[Pair, int]  # the edges that go when a member is not loaded, and that member
    known: dict[int, Behind | None]


class _Severed:
    """What goes with a cut. Many definitions have the same cut, so each sum over it is made only once."""

    def __init__(self, kept: KeptNodes, cut: frozenset[Pair], nodes: set[int], members: set[int]) -> None:
        self._kept, self.cut, self.nodes, self.members = kept, cut, nodes, members

    @cached_property
    def users_bytes(self) -> int:
        return self._kept.users_weight(self.nodes)

    @cached_property
    def saving(self) -> Amount:
        return self._kept.saving(self.nodes, self.members)


class CutSearch:
    def __init__(self, image: Image, steps: float) -> None:
        """`steps` limits all the searches together."""
        self._kept, self._record, self._chains = image.nodes, image.record, image.chains
        self._lines = image.lines
        self._upstream = Upstream(self._record.referrers, steps)
        self._symtab, loading = image.symtab, self._record.part(codec.LOADING)
        self._unloading = Unloading(image.symtab, image.nodes, loading, steps) if loading else None
        # Definitions share the steps above them, and those share their cuts and references.
        self._nearest_to = cache(lambda node: self._nearest([node]))
        self._cut_above, self._sever = cache(self._find_cut_above), cache(self._find_severed)
        self._described, self._reference_of = cache(self._describe), cache(self._reference)
        self._users_bytes, self._freeing = cache(self._kept.users_bytes), cache(self._with_freed)
        self._is_vector_table = cache(
            lambda section: is_the_vector_section(self._record.section_name(section))
        )
        self._keeping_weak, self._unloading_weak = _Rule(False, {}, {}), _Rule(True, {}, {})
        self._has_met_weak = False

    def of(self, nodes: list[int], dominators: Sequence[int] = ()) -> list[Retention]:
        """The cheap searches come first, so that as many as possible are answered.

        Whoever asks about every node should give each one's immediate dominator, which spares a search.
        """
        found = [Retention()] * len(nodes)
        nearest: dict[int, frozenset[Pair]] = {}
        best: dict[int, _Severed] = {}
        with suppress(OutOfStepsError):
            gates = []
            for index, node in enumerate(nodes):
                path = path_to(node, dominators or self._record.nodes.parent)
                gates.append(path if dominators else self._upstream.unavoidable(path))
                found[index] = Retention(self._told(node, set(gates[-1])))
            for index, node in enumerate(nodes):
                if edges := self._nearest_to(node):
                    nearest[index] = edges.pairs
                else:
                    found[index] = found[index]._replace(complete=True)
            for index in nearest:
                best[index] = self._best(nodes[index], gates[index])
        cuts = (best[index].cut if index in best else pairs for index, pairs in nearest.items())
        self._lines.fetch(set[Pair]().union(*cuts))
        for index, pairs in nearest.items():
            cut = self._described(best[index]) if index in best else Cut(self._references(pairs), None, {})
            found[index] = found[index]._replace(cut=cut, complete=index in best)
        return found

    def of_all(self, nodes: Collection[int], users: Collection[int] = (), symbol: str = "") -> Retention:
        """The cut that frees all of `nodes`, and ends the references of `users` to an imported symbol."""
        direct = [user for user in users if self._kept.is_cuttable(user)]
        try:
            nearest = self._nearest({*nodes, *users}.difference(direct))
            if nearest is None:
                return Retention(complete=True)
            severed = self._with_freed(nearest)
        except OutOfStepsError:
            return Retention()
        direct = [user for user in direct if user not in severed.nodes]
        self._lines.fetch([*severed.cut, *((user, symbol) for user in direct)])
        found = self._describe(severed)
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
        cut |= self._anchors_of(nodes)
        whole = cut | (self._unloading.needs_of(nodes) if self._unloading else set())
        severed = self._sever(frozenset(whole))
        users = {source for source, _ in cut if source != self._upstream.top}
        users.update(*map(self._chains.calls.callers, nodes))
        return Removal(severed.nodes, severed.members, users - severed.nodes - nodes)

    def _anchors_of(self, nodes: set[int]) -> set[Pair]:
        """The references to a section by which code reaches these, where the section holds nothing else."""
        found: set[Pair] = set()
        for section in {self._record.nodes.section[node] for node in nodes} - nodes:
            pieces = self._kept.referrers(section, Edge.SAME_SECTION)
            if nodes.issuperset(pieces):
                users = {user for each in pieces for user in self._chains.calls.callers(each)}
                sources = self._kept.referrers(section, Edge.REFERENCE)
                found.update((source, section) for source in users.intersection(sources))
        return found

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
        if not self._record.options["gc_sections"]:
            path = self._chains.path_to(node)
            if uses := self._chains.calls.uses_along(path):
                gates = set(self._upstream.along(uses).unavoidable(path))
        stops = self._chains.stops_to(node)[:-1] if len(gates) > 1 else []
        names = (self._kept.step(stop, edge).name for stop, edge in stops if stop in gates)
        return [name for name, _ in groupby(names)]  # A cold part has its function's name.

    def _nearest(self, nodes: Collection[int]) -> _Edges | None:
        """What a weak reference keeps goes with that reference, or with its member: take the smaller cut."""
        cuts = [self._cut_or_unload(nodes, self._keeping_weak)]
        if self._has_met_weak:
            cuts.append(self._cut_or_unload(nodes, self._unloading_weak))
        return min(filter(None, cuts), key=lambda cut: len(cut.pairs), default=None)

    def _cut_or_unload(self, nodes: Collection[int], rule: _Rule) -> _Edges | None:
        unloading, held = self._unloading, rule.held

        def ends(source: int, target: int, kind: int) -> bool:
            if self._can_cut(source, target, kind):
                return True
            if not unloading or target not in unloading.held_nodes:
                return False
            member = self._kept.file(target)
            if (source, target) not in unloading.held_by(member) or unloading.cut_for([member]) is None:
                return False
            if kind != Edge.ROOT and not rule.unloads_weak:
                self._has_met_weak = True
                return False
            held[source, target] = member
            return True

        if (cut := self._upstream.nearest_cut(nodes, ends, rule.known)) is None:
            return None
        unloaded = held.keys() & cut
        loading = unloading.cut_for({held[pair] for pair in unloaded}) if unloading and unloaded else None
        return _Edges(frozenset(cut - unloaded), frozenset(loading or ()))

    def _can_cut(self, source: int, target: int, kind: int) -> bool:
        # The hardware needs a vector table and each of its slots.
        holder = target if kind == Edge.ROOT else source
        if kind in (Edge.ROOT, Edge.REFERENCE) and self._is_vector_table(self._record.nodes.section[holder]):
            return False
        if kind == Edge.ROOT:
            kinds = self._kept.roots.get(target)
            if kinds == [Root.UNEXPLAINED]:  # The user's own is better cut at a reference.
                return not self._kept.is_users(target)
            return bool(kinds and REMOVABLE_ROOTS.issuperset(kinds) and self._is_users_root(target, kinds))
        return kind == Edge.REFERENCE and self._kept.is_cuttable(source)

    def _is_users_root(self, node: int, kinds: list[int]) -> bool:
        """`-u` is the user's to remove whatever it names; a library's own marks are not."""
        return self._kept.is_users(node) or kinds == [Root.COMMAND_LINE]

    def _best(self, node: int, gates: list[int]) -> _Severed:
        """The cut nearest to the definition, or a smaller one higher up that spares most of the program."""
        best = self._cut_above(node)
        assert best
        lost_anyway = best.users_bytes if len(best.cut) > 1 else 0
        for gate in reversed(gates[:-1]):
            if len(best.cut) == 1 or self._kept.step(gate).name in MAIN_FUNCTIONS:
                break
            if (higher := self._cut_above(gate)) is None:
                break
            if 2 * (higher.users_bytes - lost_anyway) > self._users_bytes() - lost_anyway:
                break
            if len(higher.cut) < len(best.cut):
                best = higher
        return best

    def _find_cut_above(self, node: int) -> _Severed | None:
        nearest = self._nearest_to(node)
        return nearest and self._freeing(nearest)

    def _with_freed(self, edges: _Edges) -> _Severed:
        """The cut without the edges that would go by themselves, and what it frees."""
        whole = self._sever(edges.pairs)
        cut = {pair for pair in edges.keeping if pair[0] not in whole.nodes} | edges.loading
        for source, target in list(cut):  # a static object's constructor and destructor go together
            if (
                self._unloading
                and source < self._upstream.top
                and re.match(INITIALISER_NAME, self._kept.step(source).name)
            ):
                cut |= self._unloading.companions(source, target)
        if cut < whole.cut and self._unloaded_by(cut) == whole.members:
            return _Severed(self._kept, frozenset(cut), whole.nodes, whole.members)
        return self._sever(frozenset(cut))

    def _unloaded_by(self, cut: Collection[Pair]) -> set[int]:
        return self._unloading.unloaded_by(set(cut)) if self._unloading else set()

    def _find_severed(self, cut: frozenset[Pair]) -> _Severed:
        members = self._unloaded_by(cut)
        held = (self._unloading.held_by(member) for member in members if self._unloading)
        return _Severed(self._kept, cut, self._upstream.freed_by(set(cut).union(*held)), members)

    def _describe(self, severed: _Severed) -> Cut:
        return Cut(self._references(severed.cut), *severed.saving)

    def _references(self, cut: Collection[Pair]) -> list[Reference]:
        return [self._reference_of(*pair) for pair in sorted(cut)]

    def _reference(self, source: int, target: int | str) -> Reference:
        kept = self._kept
        if source == self._upstream.top and isinstance(target, int):
            root = kept.root_step(target)
            root = kept.step(target) if root.aliases else root  # a section with several entries goes whole
            kinds = [each for each in kept.root_kinds(target) if each in REMOVABLE_LABELS]
            return Reference(None, root.name, kinds, root.object, *kept.source(target))
        if source > self._upstream.top and isinstance(target, int):
            user = source - self._upstream.top - 1
            label, path = self._record.files[user].label, source_of(self._symtab, user)
            return Reference(base_name(label), kept.step(target).name, [], label, path, None)
        step = kept.step(source)
        is_optimised = kept.file(source) != self._record.sections.file[self._record.nodes.section[source]]
        is_optimised &= self._record.part(codec.IMAGE_FACTS) is None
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
            # A reference to the section, as through an anchor, need not mean this part of it.
            hops.update(
                Hop(hop.node, Edge.SAME_SECTION) if hop.kind == Edge.REFERENCE else hop
                for hop in upstream.entering(homes[target])
                if hop.node not in (target, upstream.top)
                and (hop.kind != Edge.SAME_SECTION or self._is_entered(hop.node))
            )
        referring = {*self._chains.calls.callers(target), *self._kept.referrers(target, Edge.REFERENCE)}
        hops = {hop for hop in hops if hop.node not in referring or hop.kind != Edge.SAME_SECTION}
        hops.update(Hop(node, Edge.REFERENCE) for node in referring)
        # Whatever calls a folded twin runs these bytes too.
        twins = self._chains.twins(target)
        hops.update(
            Hop(node, Edge.REFERENCE)
            for twin in twins[1:]
            for node in self._kept.referrers(twin, Edge.REFERENCE)
            if node not in twins
        )
        self._lines.fetch((hop.node, twin) for hop in hops for twin in twins)
        return [
            self._kept.step(node, Edge(kind)).at(
                [site for twin in twins for site in self._lines.of(node, twin)]
            )
            for node, kind in sorted(hops)
        ]

    def _is_entered(self, piece: int) -> bool:
        homes = self._record.nodes.section
        sources = (hop.node for hop in self._upstream.entering(piece))
        return any(source == self._upstream.top or homes[source] != homes[piece] for source in sources)
