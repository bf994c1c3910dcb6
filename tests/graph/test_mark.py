from hypothesis import given
from hypothesis import strategies as st

from keepmark.graph.chain import path_to
from keepmark.graph.edges import Edges, Graph
from keepmark.graph.kinds import Edge, Root
from keepmark.graph.mark import mark


def graph_of(count, edges):
    return Graph.of(count, Edges.join(Edges.of([source], [target], kind) for source, target, kind in edges))


def test_an_earlier_kind_of_root_wins_over_a_shorter_chain():
    graph = graph_of(3, [(0, 1, Edge.REFERENCE), (1, 2, Edge.REFERENCE)])
    marking = mark(graph, {Root.RETAIN: [2], Root.ENTRY: [0]})
    assert marking.cause[2] == Root.ENTRY
    assert path_to(2, marking.parent) == [0, 1, 2]


def test_a_start_stop_edge_explains_only_what_nothing_else_keeps():
    graph = graph_of(4, [(0, 1, Edge.START_STOP), (0, 2, Edge.START_STOP), (2, 3, Edge.REFERENCE)])
    marking = mark(graph, {Root.ENTRY: [0], Root.RETAIN: [1]})
    assert list(marking.cause) == [Root.ENTRY, Root.RETAIN, Root.START_STOP, Root.START_STOP]
    assert path_to(3, marking.parent) == [0, 2, 3]


@given(st.lists(st.tuples(st.integers(0, 11), st.integers(0, 11)), max_size=30))
def test_chains_are_shortest_paths(pairs):
    marking = mark(graph_of(12, [(*pair, Edge.REFERENCE) for pair in pairs]), {Root.ENTRY: [0]})
    depth = {0: 0}
    for level in range(12):
        depth = {target: level + 1 for source, target in pairs if depth.get(source) == level} | depth
    assert {n: len(path_to(n, marking.parent)) - 1 for n in range(12) if marking.live[n]} == depth
