"""Every node and name of a link as parallel lists, for a page that browses them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from keepmark.graph.arrays import Ints, starts_of
from keepmark.graph.dominators import Dominators
from keepmark.graph.kinds import NO_NODE, UNREACHED, Edge
from keepmark.model.fates import Cause
from keepmark.objects.traits import NO_ROW, Trait
from keepmark.query.image import Image
from keepmark.query.sizes import SizeTree, kept_mask, overheads
from keepmark.query.symtab import SymbolRef
from keepmark.record.reader import Record
from keepmark.record.schema import CallTable, NodeTable

NONE = -1


class Tree(NamedTuple):
    """By *item*: the kept nodes, and then the image's overheads."""

    name: list[str]
    file: list[int]
    output: list[int]
    own: list[int]
    retained: list[int]
    regions: list[list[int]]  # for each region, the retained bytes in it
    dominator: list[int]
    previous: list[int]  # the step before it in its chain
    edge: list[int]  # from that step; with no such step, its kind of root


class Index(NamedTuple):
    """By definition."""

    name: list[str]  # empty if it is its item's
    symbol: list[str]  # empty if it is the name
    file: list[int]
    item: list[int]
    loss: list[str]  # empty if it is kept


class Spellings(NamedTuple):
    """By row, for the definitions that may be listed."""

    symbols: dict[int, str]
    names: dict[int, str]


class Referrers(NamedTuple):
    """The edges between items, by target."""

    first: list[int]  # by item, and one more: where its rows in the next two start
    source: list[int]
    kind: list[int]


def spellings_of(image: Image) -> Spellings:
    record, rows = image.record, _listed_rows(image.record).tolist()
    symbols = dict(zip(rows, record.symbols(rows), strict=True))
    names = dict(zip(rows, map(image.symtab.readable, symbols.values()), strict=True))
    names |= {each.row: each.marked.name for each in image.symtab.marked if each.marked and each.row in names}
    return Spellings(symbols, names)


def tree_of(image: Image, spelt: Spellings) -> Tree:
    record, sizes = image.record, image.sizes
    nodes = sizes.nodes.tolist()
    rows, sections = (
        np.asarray(each, np.int64)[sizes.nodes] for each in (record.nodes.definition, record.nodes.section)
    )
    is_named = rows != NO_ROW
    is_hollow = ~is_named & (sizes.weights[:, 0] == 0)
    retained = sizes.retained * ~is_hollow[:, None]
    chains = image.chains.calls.tree_for(nodes)
    item_of = sizes.row_of_node.tolist()
    stops = [_last_stop(image, chains, node) for node in nodes]
    extra = {name: amount.tolist() for name, amount in overheads(record.footprint)}
    outputs = np.asarray(record.sections.output)[sections].tolist()
    for row, output in enumerate(record.footprint.outputs):
        outputs += (row for _ in overheads(record.footprint._replace(outputs=[output])))
    files = np.asarray(record.sections.file, np.int64)[sections]
    files[is_named] = np.asarray(record.definitions.file)[rows[is_named]]
    # A node goes by its first definition, unless another overrode that.
    rows[np.append(record.definitions.winner, NO_ROW)[rows] != rows] = NO_ROW
    names = map(spelt.names.get, rows.tolist())
    return Tree(
        [name or image.nodes.row_name(node) for name, node in zip(names, nodes, strict=True)] + list(extra),
        files.tolist() + [NONE] * len(extra),
        outputs,
        sizes.weights[:, 0].tolist() + [amount[0] for amount in extra.values()],
        retained[:, 0].tolist() + [amount[0] for amount in extra.values()],
        [
            retained[:, column].tolist() + [amount[column] for amount in extra.values()]
            for column, region in enumerate(record.footprint.regions, 1)
        ],
        _solid_dominators(sizes, is_hollow.tolist()) + [NONE] * len(extra),
        [NONE if node == NO_NODE else item_of[node] for node, _ in stops] + [NONE] * len(extra),
        [edge for _, edge in stops] + [UNREACHED] * len(extra),
    )


def index_of(image: Image, tree: Tree, spelt: Spellings) -> tuple[Index, Callable[[int], SymbolRef | None]]:
    """With a way to the symbol of each entry. Leaves out the spare copies of inline definitions."""
    symtab, record, definitions = image.symtab, image.record, image.record.definitions
    nodes = np.asarray(definitions.node)
    is_in_image = kept_mask(record)[nodes] & (np.asarray(definitions.winner) == np.arange(len(nodes)))
    rows = _listed_rows(record)
    losses = {row: image.loss(symtab.sym(row)) for row in rows[~is_in_image[rows]].tolist()}
    spare = [row for row, loss in losses.items() if loss is Cause.MEMBER_NOT_LOADED and _is_spare(image, row)]
    rows = rows[~np.isin(rows, spare)]
    listed, unlinked = rows.tolist(), [each for each in symtab.marked if each.row == NO_ROW]

    names = [*map(spelt.names.__getitem__, listed), *map(symtab.name, unlinked)]
    symbols = [*map(spelt.symbols.__getitem__, listed), *names[len(listed) :]]
    causes = [*map(losses.get, listed), *map(image.loss, unlinked)]
    items = image.sizes.row_of_node[nodes[rows]].tolist() + [NONE] * len(unlinked)
    items = [NONE if cause else item for cause, item in zip(causes, items, strict=True)]
    index = Index(
        [
            "" if item != NONE and name == tree.name[item] else name
            for name, item in zip(names, items, strict=True)
        ],
        ["" if symbol == name else symbol for symbol, name in zip(symbols, names, strict=True)],
        np.asarray(definitions.file)[rows].tolist() + [each.file for each in unlinked],
        items,
        [cause or "" for cause in causes],
    )
    by_entry = dict(enumerate(unlinked, len(listed)))
    return index, lambda entry: symtab.sym(listed[entry]) if entry < len(listed) else by_entry.get(entry)


def referrers_of(image: Image, tree: Tree) -> Referrers:
    sizes, referrers = image.sizes, image.record.referrers
    targets = _targets(image)
    kinds = np.asarray(referrers.kind)
    rows = np.flatnonzero(kinds != Edge.ROOT)
    first = starts_of(np.bincount(targets[rows], minlength=len(tree.name)))
    sources = sizes.row_of_node[np.asarray(referrers.referrer)[rows]]
    return Referrers(first.tolist(), sources.tolist(), kinds[rows].tolist())


def dominators_of(image: Image) -> list[int]:
    """By node, the last other that every path from a root passes; or NO_NODE."""
    sizes, referrers = image.sizes, image.record.referrers
    targets = _targets(image)
    above = Dominators.of(sizes.top, sizes.row_of_node[np.asarray(referrers.referrer)], targets).parent
    by_node = np.full(len(referrers.first_referrer) - 1, NO_NODE)
    by_node[sizes.nodes] = np.append(sizes.nodes, NO_NODE)[above[: sizes.top]]
    found: list[int] = by_node.tolist()
    return found


def _targets(image: Image) -> Ints:
    """By row of the referrers, the item that it leads to."""
    starts = np.array(image.record.referrers.first_referrer, np.int64)
    counts = starts[1:] - starts[:-1]
    targets: Ints = image.sizes.row_of_node[np.repeat(np.arange(len(counts)), counts)]
    return targets


def _listed_rows(record: Record) -> Ints:
    sections = np.asarray(record.nodes.section)[np.asarray(record.definitions.node)]
    is_synthetic = np.asarray(record.sections.traits).astype(np.int64)[sections] & Trait.SYNTHETIC.value != 0
    return np.flatnonzero(~is_synthetic & (np.asarray(record.sections.is_duplicate)[sections] == 0))


def _is_spare(image: Image, row: int) -> bool:
    record = image.record
    is_grouped = record.sections.group[record.section_of(row)] != NO_ROW
    return is_grouped and record.definitions.winner[row] not in (row, NO_ROW)


def _last_stop(image: Image, chains: NodeTable | CallTable, node: int) -> tuple[int, int]:
    """The step before a node, and the edge from it; or NO_NODE and the kind of root."""
    nodes, path, above = image.record.nodes, [node], chains.parent[node]
    if above != NO_NODE and nodes.definition[above] != NO_ROW and not image.chains.has_requests:
        return above, chains.edge[node]
    while (above := chains.parent[path[0]]) != NO_NODE:
        path.insert(0, above)
        if nodes.definition[above] != NO_ROW:
            break
    *before, (_, edge) = image.chains.stops(path, [Edge(chains.edge[each]) for each in path])
    return (before[-1][0], edge.value) if before else (NO_NODE, chains.cause[path[0]])


def _solid_dominators(sizes: SizeTree, is_hollow: list[bool]) -> list[int]:
    """Passing over sections that have no name and no bytes of their own."""
    parent: Ints = sizes.dominators.parent.copy()
    skipped = np.array([*is_hollow, False])
    while (rising := skipped[parent]).any():
        parent[rising] = parent[parent[rising]]
    found: list[int] = np.where(parent == sizes.top, NONE, parent)[:-1].tolist()
    return found
