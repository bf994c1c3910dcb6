"""The graph whose dominators are the retained sizes: what keeps each node, and what loads each member."""

from typing import NamedTuple

import numpy as np

from keepmark.graph.arrays import Ints, among
from keepmark.graph.kinds import NO_NODE
from keepmark.record import codec
from keepmark.record.reader import Record
from keepmark.record.schema import Column


class KeepingGraph(NamedTuple):
    """Its vertices are the kept nodes, then `members`, then the top."""

    top: int
    sources: Ints
    targets: Ints
    members: Ints  # rows of the record's files


def keeping_graph(record: Record, nodes: Ints, with_member_roots: bool) -> KeepingGraph:
    """`nodes` are the kept ones. A member's roots and weakly named nodes hang from the member.

    `with_member_roots` leaves those roots on the top, where a list of roots wants them. Code that is merely
    collected still loads its members, so there only an option's name retains one.
    """
    index, table = record.referrers, record.part(codec.LOADING)
    counts = _counts(index.first_referrer)
    sources, targets = np.asarray(index.referrer).astype(np.int64), np.repeat(nodes, counts[nodes])
    members = np.sort(np.asarray(table.child if table else (), np.int64))
    top = len(nodes) + len(members)
    vertex = np.full(len(counts) + 1, NO_NODE)  # by node, and then the top's
    vertex[nodes], vertex[-1] = np.arange(len(nodes)), top
    if table is None or not len(members):
        return KeepingGraph(top, vertex[sources], vertex[targets], members)

    def owners(starts: Column) -> Ints:
        return np.repeat(np.arange(len(record.files)), _counts(starts))

    of_file = np.full(len(record.files) + 1, top)  # a file that is always loaded is one with the top
    of_file[members] = len(nodes) + np.arange(len(members))
    held_sources, held_targets = (
        np.asarray(table.held_source, np.int64),
        np.asarray(table.held_target, np.int64),
    )
    is_moved = (held_sources != len(counts)) | (not with_member_roots)
    holders, held_sources, held_targets = (
        each[is_moved] for each in (owners(table.first_held), held_sources, held_targets)
    )
    is_left = ~np.isin(targets, held_targets)
    doubtful = np.flatnonzero(~is_left)
    is_left[doubtful] = ~among(sources[doubtful] << 32 | targets[doubtful], held_sources << 32 | held_targets)

    # A need loads its member by way of the node that it names, so that node retains what the member brings.
    needed = np.asarray(table.needed, np.int64)
    needed = needed[(vertex[needed] != NO_NODE) & (not with_member_roots)]
    homes = np.asarray(record.definitions.file)[np.asarray(record.nodes.definition)[needed]]
    users, loaded = np.asarray(table.referrer, np.int64), owners(table.first_referrer)
    referring = np.asarray(table.source, np.int64)
    named = np.append(record.definitions.node, [NO_NODE])[np.asarray(table.definition, np.int64)]
    is_asked = (users == len(record.files)) & np.isin(named, np.asarray(record.roots.node))
    is_by_node = is_asked | (
        (referring != NO_NODE) & (vertex[referring] != NO_NODE) & (not with_member_roots)
    )
    is_by_node &= (named != NO_NODE) & (vertex[named] != NO_NODE)
    pairs = [
        (vertex[sources[is_left]], vertex[targets[is_left]]),
        (of_file[holders], vertex[held_targets]),
        (vertex[needed], of_file[homes]),
        (vertex[named[is_by_node & is_asked]], of_file[loaded[is_by_node & is_asked]]),
        (of_file[users[~is_by_node]], of_file[loaded[~is_by_node]]),
    ]
    sources, targets = map(np.concatenate, zip(*pairs, strict=True))
    return KeepingGraph(top, sources[targets != top], targets[targets != top], members)


def _counts(starts: Column) -> Ints:
    ends = np.asarray(starts, np.int64)
    return ends[1:] - ends[:-1]
