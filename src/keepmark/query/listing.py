"""Every node and name of a link as parallel lists, for a page that browses them."""

from typing import NamedTuple

import numpy as np

from keepmark.graph.arrays import Ints, starts_of
from keepmark.graph.dominators import Dominators
from keepmark.graph.kinds import NO_NODE, UNREACHED, Edge
from keepmark.model.fates import Cause
from keepmark.objects.traits import NO_ROW, Trait
from keepmark.query.image import Image
from keepmark.query.sizes import SizeTree, overheads
from keepmark.query.symtab import SymbolRef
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


class Referrers(NamedTuple):
    """The edges between items, by target."""

    first: list[int]  # by item, and one more: where its rows in the next two start
    source: list[int]
    kind: list[int]


def tree_of(image: Image) -> Tree:
    record, kept, sizes = image.record, image.nodes, image.sizes
    nodes = sizes.nodes.tolist()
    is_named = np.asarray(record.nodes.definition)[sizes.nodes] != NO_ROW
    is_hollow = ~is_named & (sizes.weights[:, 0] == 0)
    retained = sizes.retained * ~is_hollow[:, None]
    chains = image.chains.calls.tree_for(nodes)
    item_of = sizes.row_of_node.tolist()
    stops = [_last_stop(image, chains, node) for node in nodes]
    extra = {name: amount.tolist() for name, amount in overheads(record.footprint)}
    outputs = np.asarray(record.sections.output)[np.asarray(record.nodes.section)[sizes.nodes]].tolist()
    for row, output in enumerate(record.footprint.outputs):
        outputs += (row for _ in overheads(record.footprint._replace(outputs=[output])))
    names = (image.chains.name(node) for node in nodes)
    return Tree(
        [name if named else f"(section {name})" for name, named in zip(names, is_named, strict=True)]
        + list(extra),
        [kept.file(node) for node in nodes] + [NONE] * len(extra),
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


def index_of(image: Image, tree: Tree) -> tuple[Index, list[SymbolRef]]:
    """With the symbol of each entry. Leaves out the spare copies of inline definitions."""
    symtab, record, sizes = image.symtab, image.record, image.sizes
    sections = np.asarray(record.nodes.section)[np.asarray(record.definitions.node)]
    is_synthetic = np.asarray(record.sections.traits).astype(np.int64)[sections] & Trait.SYNTHETIC.value != 0
    rows = np.flatnonzero(~is_synthetic & (np.asarray(record.sections.is_duplicate)[sections] == 0))
    syms = [
        *map(symtab.sym, rows.tolist()),
        *(each for each in symtab.marked if each.row == NO_ROW),
    ]
    index, listed, item_of = Index([], [], [], [], []), [], sizes.row_of_node.tolist()
    for sym in syms:
        if (loss := image.loss(sym)) is Cause.MEMBER_NOT_LOADED and _is_spare(image, sym.row):
            continue
        symbol = symtab.name(sym) if sym.row == NO_ROW else record.symbol(sym.row)
        name = sym.marked.name if sym.marked else symtab.readable(symbol)
        item = NONE if loss else item_of[record.definitions.node[sym.row]]
        index.name.append("" if not loss and name == tree.name[item] else name)
        index.symbol.append("" if symbol == name else symbol)
        listed.append(sym)
        index.file.append(sym.file)
        index.item.append(item)
        index.loss.append(loss or "")
    return index, listed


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


def _is_spare(image: Image, row: int) -> bool:
    record = image.record
    is_grouped = row != NO_ROW and record.sections.group[record.section_of(row)] != NO_ROW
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
