"""The dominator tree and the local searches, against their definitions: remove something and mark again."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keepmark.graph.dominators import Dominators, retained_by_group
from keepmark.graph.upstream import OutOfStepsError, Upstream

TOP = 9
nodes = st.integers(0, TOP - 1)


@st.composite
def graphs(draw):
    """The parent of each node in a spanning tree, and all the edges."""
    parents = [draw(st.sampled_from([TOP, *range(node)])) for node in range(TOP)]
    more = draw(st.sets(st.tuples(st.integers(0, TOP), nodes), max_size=12))
    return parents, sorted({*zip(parents, range(TOP), strict=True), *((a, b) for a, b in more if a != b)})


def unreached(edges):
    reached = {TOP}
    while more := {target for source, target in edges if source in reached} - reached:
        reached |= more
    return set(range(TOP)) - reached


def without(edges, removed):
    return unreached([edge for edge in edges if edge[1] not in removed])


def upstream(parents, edges, steps=math.inf):
    def grouped(pairs):
        groups = [[value for key, value in pairs if key == node] for node in range(TOP)]
        return np.cumsum([0, *map(len, groups)]).tolist(), [value for group in groups for value in group]

    first_referrer, referrer = grouped([edge[::-1] for edge in edges])
    first_child, child = grouped(list(zip(parents, range(TOP), strict=True)))
    columns = {"first_referrer": first_referrer, "referrer": referrer, "kind": [1] * len(edges)}
    return Upstream(SimpleNamespace(**columns, first_child=first_child, child=child), steps)


@settings(deadline=None)
@given(graphs(), st.lists(st.integers(0, 3), min_size=TOP, max_size=TOP))
def test_retained_is_what_goes_with_a_node_or_a_group(graph, groups):
    _, edges = graph
    sources, targets = np.array(edges).T
    weights = 1 << np.arange(TOP)[:, None]  # so that a sum names its nodes

    def weight(gone):
        return sum(1 << node for node in gone)

    by_node = Dominators.of(TOP, sources, targets).retained(weights)
    assert by_node[:, 0].tolist() == [weight(without(edges, {node})) for node in range(TOP)]
    by_group = retained_by_group(TOP, sources, targets, np.array(groups), weights)
    members = [{node for node in range(TOP) if groups[node] == group} for group in range(max(groups) + 1)]
    assert by_group[:, 0].tolist() == [weight(without(edges, each)) for each in members]


@settings(deadline=None)
@given(graphs(), nodes)
def test_unavoidable_steps_are_those_without_which_the_target_goes(graph, target):
    parents, edges = graph
    path = [target]
    while parents[path[0]] != TOP:
        path.insert(0, parents[path[0]])
    expected = [node for node in range(TOP) if target in without(edges, {node})]
    assert upstream(parents, edges).unavoidable(path) == expected


@settings(deadline=None)
@given(graphs(), nodes, st.sets(nodes))
def test_a_cut_removes_its_target_and_frees_what_it_says(graph, target, own):
    parents, edges = graph
    search = upstream(parents, edges)
    cut = search.nearest_cut([target], lambda source, *_: source in own)
    assert (cut is not None) == (target in unreached([edge for edge in edges if edge[0] not in own]))
    if cut is not None:
        freed = unreached([edge for edge in edges if edge not in cut])
        assert target in freed
        assert search.freed_by(cut) == freed


@settings(deadline=None)
@given(graphs(), st.permutations(range(TOP)), st.sets(nodes))
def test_what_earlier_searches_found_changes_no_cut(graph, targets, own):
    search, known = upstream(*graph), {}
    for target in targets:
        question = [target], lambda source, *_: source in own
        assert search.nearest_cut(*question, known) == search.nearest_cut(*question)


def test_a_search_stops_at_its_limit():
    parents = [TOP, *range(TOP - 1)]
    with pytest.raises(OutOfStepsError):
        upstream(parents, list(zip(parents, range(TOP), strict=True)), steps=20).unavoidable(range(TOP))
