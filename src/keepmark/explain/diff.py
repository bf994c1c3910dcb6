"""What changed between two links, and by which edge."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache, cached_property
from typing import TypeVar

import numpy as np

from keepmark.errors import KeepmarkError
from keepmark.explain.definitions import describe_marks
from keepmark.explain.equal_terms import Terms, equal_terms
from keepmark.explain.file_changes import differences, export_changes, uncompared, unloaded_changes
from keepmark.explain.same_files import is_sure, moved_folder, twin_files
from keepmark.graph.arrays import Ints, among
from keepmark.graph.kinds import NO_NODE, Edge, Root
from keepmark.link.facts import LTO_OUTPUT
from keepmark.model.answers import Definition, Site
from keepmark.model.evidence import EvidenceKind, weakest
from keepmark.model.fates import Cause, Fate
from keepmark.model.sizes import (
    CHANGE_ORDERS,
    Change,
    Diff,
    FateChange,
    Group,
    Groups,
    Lone,
    Moved,
    OmittedChanges,
    Pull,
)
from keepmark.objects.traits import NO_ROW
from keepmark.query.chains import references_in
from keepmark.query.fates import remoteness
from keepmark.query.groups import BY_PATH, NO_SYMBOL, View, group_of_file, grouped_definitions
from keepmark.query.image import Image
from keepmark.query.matching import Keyed, in_several, match, match_symbols
from keepmark.query.sizes import column_of, output_shares, overheads
from keepmark.query.symtab import SymbolRef

# Why a link lacks a definition, besides the causes of a loss.
NOT_DEFINED = "not-defined"  # no input has it: it was not written, or the compiler inlined or dropped it
UNKNOWN = "unknown"  # an image does not show what its inputs defined
ALIASED = "aliased"  # its name stands for another definition's bytes
SHOWN_IN_A_GROUP = 5
Amount = TypeVar("Amount", int, Ints)
NO_SIZED_SYMBOL = "(strings, padding and all else that no symbol covers)"
NAMESAKES = "(statics of one name, whose files one side does not show)"
# ThinLTO inlines a copy, and leaves the original for the linker to collect.
BY_THE_OPTIMISER = {Cause.INLINED, Cause.LTO_DROPPED, Cause.UNREFERENCED}


def diff(
    old: Image, new: Image, view: View, most: int | None, sort: str = "change", whole_groups: bool = False
) -> Diff:
    """Each list holds its first `most` entries, or all. Except by symbol, all bytes are in `changed`."""
    if sort not in CHANGE_ORDERS:
        raise KeepmarkError(f"cannot sort by {sort!r}; the choices are {', '.join(CHANGE_ORDERS)}")
    terms = equal_terms(old, new, view)
    old, new, view = terms.old, terms.new, terms.view
    lones: list[tuple[list[Lone], Groups]] = [([], Groups(0, 0, [], 0))] * 2
    moved: list[Moved] = []
    if view.by == "symbol":
        before, after = _sides(terms, view)
        moved = [] if view.region else _moves(before, after, most)
        members = SHOWN_IN_A_GROUP if most and not whole_groups else None
        lones = [after.lacking_in(before, most, members), before.lacking_in(after, most, members)]
        changed, count = _changes(before, after, most, sort)
    else:
        if terms.richer and view.by != "section":
            was, now = _symbol_group_sizes(terms, view)
        else:
            was, now = _group_sizes(old, view), _group_sizes(new, view)
            if view.by in BY_PATH and (move := moved_folder(old, new, view)):
                was = move.applied(was, now)
                terms.left_out.append(move.sentence)
        changed = differences(was, now)
        changed, count = _in_order(changed, sort)[:most], len(changed)
    (appeared, gained), (vanished, lost) = lones
    added, removed = export_changes(old, new)
    evidence = weakest([old.record.evidence, new.record.evidence])
    return Diff(
        evidence=evidence,
        by=view.by,
        region=view.region,
        total=Change("total", old.record.footprint.total, new.record.footprint.total),
        regions=terms.regions,
        growth=terms.growth,
        marks=[] if evidence is EvidenceKind.IMAGE else list(_fate_changes(old, new)),
        appeared=appeared,
        vanished=vanished,
        appeared_by_edge=gained,
        vanished_by_edge=lost,
        changed=changed,
        omitted=OmittedChanges(
            gained.members - len(appeared), lost.members - len(vanished), count - len(changed)
        ),
        is_across_lto=not terms.richer and _has_lto(old) != _has_lto(new),
        exceeded=[],
        left_out=terms.left_out + uncompared(old, new),
        exports_added=added,
        exports_removed=removed,
        unloaded=unloaded_changes(old, new),
        moved=moved,
    )


def _has_lto(image: Image) -> bool:
    return any(file.path == LTO_OUTPUT for file in image.record.files)


def _sides(terms: Terms, view: View) -> tuple["_Side", "_Side"]:
    old, new = terms.old.symtab, terms.new.symtab
    if terms.richer is None:
        keyed = match(old, new)
    else:
        keyed = match_symbols(old, new) if terms.richer is terms.old else match_symbols(new, old)[::-1]
    is_uneven = terms.richer is not None
    return _Side(terms.old, keyed[0], view.region, is_uneven), _Side(
        terms.new, keyed[1], view.region, is_uneven
    )


def _symbol_group_sizes(terms: Terms, view: View) -> list[Counter[str]]:
    """Each side's sizes by group, as the richer side names them.

    A symbol that both have is where the richer side has it, unless the other is sure of another file.
    """
    sides = _sides(terms, view)
    poorer, richer = sides[::-1] if terms.richer is terms.old else sides
    own = poorer.groups(view)
    group_of = {richer: richer.groups(view)}
    group_of[poorer] = own | group_of[richer]
    if view.by in BY_PATH and terms.richer:
        image = terms.new if terms.richer is terms.old else terms.old
        files, others = poorer.files(), richer.files()
        twins = twin_files(image, files, terms.richer, others)
        portable = view._replace(is_portable=True)
        names = {file: group_of_file(terms.richer.symtab, twin, portable) for file, twin in twins.items()}
        located = [
            {row for row in set(each.values()) if is_sure(side, row)}
            for side, each in ((image, files), (terms.richer, others))
        ]
        defined = richer.definitions()
        for key, file in files.items():
            # Debug information also lists a definition at the address of the one that overrode it.
            is_known = file in located[0] and (key, twins.get(file)) not in defined
            if key not in others or (is_known and others[key] in located[1]):
                group_of[poorer][key] = names.get(file, own[key])
        unclear = {key: NAMESAKES for side in sides for key in side.keys_in_several_groups(view)}
        group_of = {side: groups | unclear for side, groups in group_of.items()}
    sizes = [side.other_bytes() for side in sides]
    for side, counted in zip(sides, sizes, strict=True):
        for key, size in zip(side.keys.tolist(), side.sizes.tolist(), strict=True):
            counted[group_of[side][key]] += size
    return sizes


def _moves(before: "_Side", after: "_Side", most: int | None) -> list[Moved]:
    """What both links hold, and in other regions. The largest come first."""
    _, olds, news = np.intersect1d(before.keys, after.keys, assume_unique=True, return_indices=True)
    known = before.region_names & after.region_names
    was, now = before.regions(olds, known), after.regions(news, known)
    found = [
        Moved(after.name(entry), int(after.sizes[entry]), old, new)
        for entry, old, new in zip(news.tolist(), was, now, strict=True)
        if old != new and after.sizes[entry]
    ]
    return sorted(found, key=lambda each: -each.size)[:most]


def _group_sizes(image: Image, view: View) -> Counter[str]:
    """Sizes that add up to the total: a root's retained bytes, and any other row's own."""
    sizes: Counter[str] = Counter()
    table = image.sizes.unsorted(view._replace(is_portable=True), with_retained=False)
    for index, size in enumerate(table.retained[:, column_of(image.record.footprint, view.region)].tolist()):
        sizes[table.label(index).name] += size
    return sizes


def _fate_changes(old: Image, new: Image) -> Iterator[FateChange]:
    """Also new marks that are lost from the start. Lines move, so namesakes are paired in order."""

    def identity(mark: Definition) -> tuple[str, str]:
        return mark.name, os.path.basename(mark.file or "")

    earlier = defaultdict(list)
    for mark in describe_marks(old, with_lines=False):
        earlier[identity(mark)].append(mark)
    for mark in describe_marks(new, with_lines=False):
        twins = earlier[identity(mark)]
        twins.sort(key=lambda twin: twin.symbol != mark.symbol)
        was = twins.pop(0) if twins else None
        if (was.fate != mark.fate) if was else mark.fate == Fate.LOST:
            yield FateChange(mark.name, was, mark)


def _rank(old: Amount, new: Amount, sort: str) -> Amount:
    """The lowest comes first."""
    return -new if sort == "size" else old - new if sort == "growth" else -abs(new - old)


def _in_order(changes: list[Change], sort: str) -> list[Change]:
    return sorted(changes, key=lambda change: _rank(change.old, change.new, sort))


def _changes(before: "_Side", after: "_Side", most: int | None, sort: str) -> tuple[list[Change], int]:
    """The first changes of size among what both links hold, and how many there are."""
    _, olds, news = np.intersect1d(before.keys, after.keys, assume_unique=True, return_indices=True)
    differs = before.sizes[olds] != after.sizes[news]
    olds, news = olds[differs], news[differs]
    order = np.argsort(_rank(before.sizes[olds], after.sizes[news], sort), kind="stable")[:most]
    changes = [
        Change(after.name(new), int(before.sizes[old]), int(after.sizes[new]), *after.identity(new))
        for old, new in zip(olds[order].tolist(), news[order].tolist(), strict=True)
    ]
    others = differences(before.other_bytes(), after.other_bytes())
    return _in_order(changes + others, sort)[:most], len(olds) + len(others)


class _Side:
    """One link. An *entry* is an index into `keys`: one definition, with its clones."""

    def __init__(self, image: Image, keyed: Keyed, region: str | None, is_uneven: bool) -> None:
        """`is_uneven` says that more is known of one of the two links than of the other."""
        self._is_uneven = is_uneven
        self._image, self._symtab, self._record, self._keyed = image, image.symtab, image.record, keyed
        self._nodes = np.asarray(self._record.definitions.node)[keyed.rows]
        footprint, self._region = self._record.footprint, region
        self._column = column_of(footprint, region)
        self._shares = output_shares(footprint)[:, self._column]
        # Of a definition and its clones, the heaviest speaks for all.
        order = np.argsort(-keyed.sizes, kind="stable")
        self.keys, first = np.unique(keyed.keys[keyed.rows[order]], return_index=True)
        self._rows, self._outputs = keyed.rows[order[first]], keyed.outputs[order[first]]
        self._entries = np.searchsorted(self.keys, keyed.keys[keyed.rows])
        counted = keyed.sizes * self._shares[keyed.outputs]
        self.sizes: Ints = np.bincount(self._entries, counted, len(self.keys)).astype(np.int64)
        self.has_lto = _has_lto(image) and not is_uneven
        self._pulls: dict[int, Pull] = {}
        self._sites: dict[int, list[Site]] = {}  # of the reference that leads to a node

    def name(self, entry: int) -> str:
        return self._symtab.name_of(int(self._rows[entry]))

    def identity(self, entry: int) -> tuple[str, str]:
        """Its symbol and its object."""
        row = int(self._rows[entry])
        return self._record.symbol(row), self._record.files[self._record.file_of(row)].label

    def groups(self, view: View) -> dict[int, str]:
        """The group of each key."""
        groups, names = grouped_definitions(self._symtab, self._rows, view._replace(is_portable=True))
        return {key: names[group] for key, group in zip(self.keys.tolist(), groups.tolist(), strict=True)}

    def keys_in_several_groups(self, view: View) -> list[int]:
        groups, _ = grouped_definitions(self._symtab, self._keyed.rows, view._replace(is_portable=True))
        return list(map(int, in_several(self._keyed.keys[self._keyed.rows], groups)))

    @property
    def region_names(self) -> set[str]:
        return {each.name for each in self._record.footprint.regions}

    def regions(self, entries: Ints, known: set[str]) -> list[list[str]]:
        """Those of the `known` regions in which each entry takes room."""
        footprint = self._record.footprint
        held = [
            sorted(known.intersection(footprint.regions[row].name for row in rows))
            for rows in footprint.charged_regions()
        ]
        held.append([])  # for NO_ROW
        return [held[output] for output in self._outputs[entries].tolist()]

    def definitions(self) -> set[tuple[int, int]]:
        """The key and the file of each definition, kept or not."""
        return set(zip(self._keyed.keys.tolist(), self._record.definitions.file, strict=True))

    def files(self) -> dict[int, int]:
        """The file of each key."""
        files = np.asarray(self._record.definitions.file)[self._rows]
        return dict(zip(self.keys.tolist(), files.tolist(), strict=True))

    def other_bytes(self) -> Counter[str]:
        footprint = self._record.footprint
        if self._is_uneven:
            total = np.dot([output.size for output in footprint.outputs], self._shares[:-1])
            return Counter({NO_SIZED_SYMBOL: int(total - self.sizes.sum())})
        unnamed = np.dot([output.owned for output in footprint.outputs], self._shares[:-1]) - self.sizes.sum()
        others = {name: int(amount[self._column]) for name, amount in overheads(footprint)}
        return Counter({NO_SYMBOL: int(unnamed)} | others)

    def lacking_in(self, other: "_Side", most: int | None, members: int | None) -> tuple[list[Lone], Groups]:
        """Each group lists its `members` largest, or all."""
        entries = np.flatnonzero(~among(self.keys, other.keys))
        entries = entries[self.sizes[entries] > 0] if self._region else entries
        entries = entries[np.argsort(-self.sizes[entries], kind="stable")]
        causes = dict(zip(entries.tolist(), other.causes(self.keys[entries], self, entries), strict=True))
        # Between two LTO builds an edge explains a drop; against a plain build, the optimiser does.
        optimised = BY_THE_OPTIMISER if other.has_lto and not self.has_lto else {Cause.INLINED}
        is_pulled = np.zeros(len(self.keys), bool)
        is_pulled[[entry for entry, cause in causes.items() if cause not in optimised]] = True
        heads = self._heads(set(self._nodes[is_pulled[self._entries]].tolist()))
        node_of = np.asarray(self._record.definitions.node)[self._rows].tolist()

        @cache
        def lone(entry: int) -> Lone:
            via = self._pull(heads.get(node_of[entry], node_of[entry]))
            return Lone(self.name(entry), *self.identity(entry), int(self.sizes[entry]), causes[entry], via)

        totals = len(entries), int(self.sizes[entries].sum())
        grouped: defaultdict[int | str, list[int]] = defaultdict(list)
        for entry, cause in causes.items():
            grouped[heads.get(node_of[entry], cause)].append(entry)
        sizes = self.sizes.tolist()
        by_size = sorted(
            ((sum(map(sizes.__getitem__, each)), each, key) for key, each in grouped.items()), reverse=True
        )
        if self._record.has_image and self._image.lines.are_any:  # A record's objects may have changed.
            shown = [
                *entries[:most].tolist(),
                *(one for _, each, _ in by_size[:most] for one in each[:members]),
            ]
            firsts = {heads.get(node_of[entry], node_of[entry]) for entry in shown}
            ends = [one for node in firsts for one in references_in(self._image.chains.stops_to(node)[-2:])]
            self._image.lines.fetch(ends)
            self._sites = {target: self._image.lines.of(source, target) for source, target in ends}
        groups = [
            Group(isinstance(key, str), len(each), size, list(map(lone, each[:members])))
            for size, each, key in by_size[:most]
        ]
        return list(map(lone, entries[:most].tolist())), Groups(*totals, groups, len(by_size) - len(groups))

    def causes(self, keys: Ints, owner: "_Side", entries: Ints) -> Iterator[str]:
        """Why this link lacks these keys, which are those of `owner`'s `entries`."""
        absent = UNKNOWN if self._record.evidence is EvidenceKind.IMAGE else NOT_DEFINED
        rows_of = defaultdict(list)
        for row in np.flatnonzero(among(self._keyed.keys, keys)).tolist():
            rows_of[int(self._keyed.keys[row])].append(row)
        for key, entry in zip(keys.tolist(), entries.tolist(), strict=True):
            syms = list(map(self._symtab.sym, rows_of.get(key, ())))
            if not syms and self._never_emitted:
                syms = self._never_emitted.get(owner.name(entry), [])
            losses = sorted(map(self._image.loss, syms), key=remoteness)
            yield absent if not losses else losses[0].value if losses[0] else ALIASED

    @cached_property
    def _never_emitted(self) -> dict[str, list[SymbolRef]]:
        return {self._symtab.name(each): [each] for each in self._symtab.marked if each.row == NO_ROW}

    def _heads(self, lone_nodes: set[int]) -> dict[int, int]:
        """For each of these nodes, the first of the run of such nodes on its chain."""
        parents = self._image.chains.calls.tree_for(lone_nodes).parent
        definitions = self._record.nodes.definition
        heads: dict[int, int] = {}
        for node in lone_nodes:
            run, above = [], node
            while (
                above != NO_NODE
                and above not in heads
                and (above in lone_nodes or definitions[above] == NO_ROW)
            ):
                if above in lone_nodes:
                    run.append(above)
                above = parents[above]
            if run:
                heads.update(dict.fromkeys(run, heads.get(above, run[-1])))
        return heads

    def _pull(self, head: int) -> Pull:
        if head not in self._pulls:
            kept, nodes = self._image.nodes, self._record.nodes
            *before, (_, edge) = self._image.chains.stops_to(head)
            # What `-u` asks for is there because of that, although a weak reference may now reach it too.
            if Root.COMMAND_LINE in kept.roots.get(head, ()):
                name, kinds = kept.step(head).name, [Root.COMMAND_LINE.label]
                return self._pulls.setdefault(head, Pull(None, name, Edge.ROOT.label, kinds, None, None))
            named = [node for node, _ in before if nodes.definition[node] != NO_ROW]
            source = kept.step(named[-1] if named else before[0][0]).name if before else None
            roots = [] if named else kept.root_kinds(self._image.chains.path_to(head)[0])
            file, line = sites[0][:2] if (sites := self._sites.get(head)) else (None, None)
            self._pulls[head] = Pull(source, kept.step(head).name, edge.label, roots, file, line)
        return self._pulls[head]
