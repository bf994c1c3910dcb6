"""The edges that keep things, indexed from both ends, so that a question reads only those near its subject.

One more node, the *top*, is numbered after the last and has an edge to each root.
"""

import numpy as np

from keepmark.graph.arrays import Ints, starts_of
from keepmark.graph.kinds import Edge
from keepmark.link.model import Link
from keepmark.link.verdict import Outcome
from keepmark.objects.traits import NO_ROW
from keepmark.record.weighing import kept_nodes

NODE_BITS = 28
KIND_BITS = 7


def index_flow(link: Link, outcome: Outcome) -> dict[str, Ints]:
    """The columns of `FlowTable`."""
    is_kept, top = kept_nodes(link, outcome), len(link.nodes.section)
    is_live = is_kept | outcome.marking.live
    sources, targets, kinds = link.edges
    edges = link.edges.where(outcome.ruling.follows & is_live[sources] & is_live[targets])
    unexplained = np.flatnonzero(is_kept & ~outcome.marking.live)
    roots = np.concatenate([*outcome.ruling.roots.values(), unexplained])
    roots = roots[roots >= 0]
    # Folded code lives in its twin's bytes, and so keeps them.
    copies = np.flatnonzero(outcome.folded_into != NO_ROW)

    sources = np.concatenate([edges.sources, copies, np.full(len(roots), top)], dtype=np.int64)
    targets = np.concatenate([edges.targets, outcome.folded_into[copies], roots], dtype=np.int64)
    kinds = np.concatenate(
        [edges.kinds, np.full(len(copies), Edge.SAME_SECTION), np.full(len(roots), Edge.ROOT)], dtype=np.int64
    )
    backward = np.sort((targets << NODE_BITS | sources) << KIND_BITS | kinds)
    forward = np.sort(sources << NODE_BITS | targets)
    node_mask = (1 << NODE_BITS) - 1
    return {
        "first_referrer": starts_of(np.bincount(targets, minlength=top + 1)),
        "referrer": backward >> KIND_BITS & node_mask,
        "kind": backward.astype(np.uint8) & (1 << KIND_BITS) - 1,
        "first_referent": starts_of(np.bincount(sources, minlength=top + 1)),
        "referent": forward & node_mask,
    }
