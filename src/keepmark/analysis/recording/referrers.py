"""The edges that keep things, indexed so that a question reads only those near its subject.

One more node, the *top*, is numbered after the last and has an edge to each root.
"""

import numpy as np

from keepmark.graph.arrays import Ints, starts_of
from keepmark.graph.edges import Edges
from keepmark.graph.kinds import NO_NODE, Edge
from keepmark.link.model import Link
from keepmark.link.verdict import Outcome
from keepmark.record.columns import column
from keepmark.record.kept import kept_nodes
from keepmark.record.schema import ReferrerTable


def index_referrers(link: Link, outcome: Outcome) -> ReferrerTable:
    marking, top = outcome.marking, len(link.nodes.section)
    unexplained = kept_nodes(link, outcome) & ~marking.live
    is_live = marking.live | unexplained
    edges = Edges.join(
        [
            link.edges.where(
                outcome.plan.follows & is_live[link.edges.sources] & is_live[link.edges.targets]
            ),
            # Folded code lives in its twin's bytes, and so keeps them.
            Edges.of(np.arange(len(outcome.folded_into)), outcome.folded_into, Edge.SAME_SECTION),
            Edges.of(
                top, np.concatenate([*outcome.plan.roots.values(), np.flatnonzero(unexplained)]), Edge.ROOT
            ),
        ]
    )
    return index_edges(edges, marking.parent)


def index_edges(edges: Edges, parents: Ints) -> ReferrerTable:
    """`parents` has each node's in a spanning tree of these edges."""
    first_referrer, by_target = grouped(edges.targets, len(parents))
    children = np.flatnonzero(parents != NO_NODE)
    first_child, by_parent = grouped(parents[children], len(parents))
    return ReferrerTable(
        first_referrer=column(first_referrer),
        referrer=column(edges.sources[by_target]),
        kind=column(edges.kinds[by_target]),
        first_child=column(first_child),
        child=column(children[by_parent]),
    )


def grouped(keys: Ints, count: int) -> tuple[Ints, Ints]:
    """Where each key's run starts, and the rows in order of key. numpy sorts 16 bits in linear time."""
    rows = np.argsort(keys.astype(np.uint16), kind="stable")
    rows = rows[np.argsort((keys >> 16).astype(np.uint16)[rows], kind="stable")]
    return starts_of(np.bincount(keys, minlength=count)), rows
