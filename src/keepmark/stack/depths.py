"""The deepest path through the call graph, in time that is linear in its size.

Tarjan's algorithm gives the groups of functions that call each other, callees first. A group with a cycle
is bounded only if every cycle passes through a function whose depth of recursion is declared.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from keepmark.model.stack import Why
from keepmark.stack.frames import Call, Frame, Frames, Gap
from keepmark.stack.pointers import Node, Pointers
from keepmark.stack.terms import UNKNOWN, Term

MOST_VARIANTS = 256  # of one function; further callers are taken to pass unknown pointers
MOST_GAPS = 20  # that are listed for one row


class Declared(NamedTuple):
    """What the user has said, by the addresses of functions."""

    calls: Mapping[int, Sequence[int]] = {}
    recursion: Mapping[int, int] = {}
    frames: Mapping[int, int] = {}
    is_self_contained: bool = False
    inlined_calls: Mapping[int, Sequence[int]] = {}  # They count, but may not be all that the host makes.


class Edge(NamedTuple):
    site: int
    depth: int
    callee: Node
    is_rival: bool = False  # It leads to the tables that the call does not seem to read.


class Own(NamedTuple):
    peak: int
    edges: list[Edge]
    gaps: list[Gap]


class Depth(NamedTuple):
    worst: int
    recursion: int  # the part of `worst` that further turns of a cycle add
    edge: Edge | None  # None if its own frame is the deepest
    group: Node  # one of the functions that it shares its cycles with
    gaps: tuple[Gap, ...]


class Step(NamedTuple):
    location: int
    site: int
    frame: int
    recursion: int


class Depths:
    def __init__(self, frames: Frames, declared: Declared) -> None:
        self.frames, self.pointers = frames, Pointers(frames)
        self._code, self._declared = frames.code, declared
        self.own: dict[Node, Own] = {}
        self.moves: set[int] = set()  # the stores, among what has been measured, that reach VTOR by a pointer
        self._done: dict[Node, Depth] = {}
        self._turns: dict[Node, Counter[int]] = {}  # by group, what each function holds in all its turns
        self._nodes: set[Node] = set()
        self._variants: Counter[int] = Counter()

    def of(self, location: int) -> Depth:
        self._measure(root := Node(location))
        return self._done[root]

    def _measure(self, root: Node) -> None:
        for group in () if root in self._done else self._groups(root):
            if self._drop_rivals(group):  # It may have fallen apart.
                for each in group:
                    self._measure(each)
            else:
                self._solve(group)

    def path(self, location: int) -> list[Step]:
        steps: list[Step] = []
        node, group = Node(location), None
        while True:
            depth = self._done[node]
            edge, turns = depth.edge, depth.recursion if depth.group != group else 0
            if node.location < 0:
                steps[-1] = steps[-1]._replace(recursion=steps[-1].recursion + turns)
            elif edge:
                steps.append(Step(node.location, edge.site, edge.depth, turns))
            else:
                steps.append(Step(node.location, node.location, depth.worst - depth.recursion, turns))
            if not edge:
                return steps
            node, group = edge.callee, depth.group

    def shares(self, location: int) -> Counter[int]:
        """What each function holds at the deepest point, with its part of every turn of a recursion."""
        found, groups = Counter[int](), set()
        for step in self.path(location):
            found[step.location] += step.frame
        node: Node | None = Node(location)
        while node:
            depth = self._done[node]
            groups.add(depth.group)
            node = depth.edge.callee if depth.edge else None
        return sum((self._turns[each] for each in groups if each in self._turns), found)

    def reached_from(self, *locations: int) -> set[int]:
        """The locations of functions that have been measured, and of all that they can call."""
        seen, pending = set(), list(map(Node, locations))
        while pending:
            if (node := pending.pop()) not in seen:
                seen.add(node)
                pending += (each.callee for each in self.own[node].edges)
        return {each.location for each in seen if each.location >= 0}

    def _expand(self, node: Node) -> Own:
        if node.location < 0:
            return Own(0, [Edge(each, 0, Node(each)) for each in self.pointers.members[node.location]], [])
        code, frame, given = self._code, self.frames.of(node.location), dict(node.passed)
        gaps, edges, least, outside = list(frame.gaps), list[Edge](), 0, 0
        self.moves.update(self.pointers.vtor.stores(frame.pointer_stores, given))
        # A pointer to VTOR that is returned counts as a write, unless the caller knows it for certain.
        if not frame.base and self.pointers.vtor.is_returned(frame.results, given):
            self.moves.add(node.location)
        dynamic = {code.extent(each.site).start for each in gaps if each.why is Why.DYNAMIC}
        if dynamic and self._declared.frames.keys() >= dynamic:
            least = sum(self._declared.frames[each] for each in dynamic)
            least = max(least + frame.peak * (dynamic != {node.location & ~1}), frame.peak)
            gaps = [each for each in gaps if each.why is not Why.DYNAMIC]
        for call in (*frame.calls, *self._jumps(frame, gaps)):
            holder = code.extent(call.site).start
            named, stated = self._declared.calls.get(holder), self._declared.frames.get(holder)
            reached = self.pointers.reached(call, given)
            inlined = self._declared.inlined_calls.get(holder, ())
            named = None if named is None else (*named, *inlined)
            if reached is None and named is None:
                reached = [*self._unknown(call, gaps), *inlined]
            elif reached is None:  # A target in ROM has no name, and counts in the declared frame.
                reached, outside = list(named or ()), max(outside, stated or 0)
            elif rivals := self.pointers.rivals(call, given):
                reached += named or ()
                if named is None:
                    edges += (Edge(call.site, max(call.depth, least), Node(each), True) for each in rivals)
            for location in reached:
                if location < 0:
                    edges.append(Edge(call.site, max(call.depth, least), Node(location)))
                elif code.is_code(location):
                    if not isinstance(call.target, int) and self.frames.of(location).base:
                        self.moves.add(location)
                    callee = self._variant(Node(location, self.pointers.passed(call, given, location)))
                    edges.append(Edge(call.site, max(call.depth, least), callee))
                elif stated is not None:
                    outside = max(outside, stated, call.depth)
                else:
                    gaps.append(Gap(Why.OUTSIDE, call.site))
        return Own(max(frame.peak, least, outside), edges, gaps)

    def _jumps(self, frame: Frame, gaps: list[Gap]) -> Iterator[Call]:
        """Takes the unknown jumps that a declaration covers out of the gaps, and makes calls of them.

        One may land within its function, before any of its calls, with one of the targets in a register.
        """
        for gap in [each for each in gaps if each.why is Why.JUMP]:
            if self._code.extent(gap.site).start in self._declared.calls:
                gaps.remove(gap)
                yield Call(gap.site, frame.peak, Term(UNKNOWN, ("jump",), None, None), {}, ())

    def _unknown(self, call: Call, gaps: list[Gap]) -> list[int]:
        """The hubs that a call with unknown targets reaches. Adds a gap unless they are all of them."""
        if not (overrides := self.pointers.overrides(call)):
            gaps.append(Gap(Why.CALL, call.site))
            return []
        if self._declared.is_self_contained:
            return list(filter(None, (overrides, self.pointers.loose)))
        gaps.append(Gap(Why.VIRTUAL, call.site))
        return [overrides]

    def _variant(self, node: Node) -> Node:
        if node not in self._nodes:
            if self._variants[node.location] >= MOST_VARIANTS:
                return Node(node.location)
            self._variants[node.location] += 1
            self._nodes.add(node)
        return node

    def _groups(self, root: Node) -> Iterator[list[Node]]:
        """Each must be solved before the next is asked for."""
        order: dict[Node, int] = {}
        low: dict[Node, int] = {}
        unsolved: list[Node] = []
        walk: list[tuple[Node, Iterator[Edge], int]] = []

        def enter(node: Node) -> None:
            order[node] = low[node] = len(order)
            self.own[node] = self.own.get(node) or self._expand(node)
            walk.append((node, iter(self.own[node].edges), len(unsolved)))
            unsolved.append(node)

        enter(root)
        while walk:
            node, edges, position = walk[-1]
            if edge := next(edges, None):
                if edge.callee not in self._done and edge.callee in order:
                    low[node] = min(low[node], order[edge.callee])
                elif edge.callee not in self._done:
                    enter(edge.callee)
                continue
            walk.pop()
            if low[node] == order[node]:
                yield unsolved[position:]
                del unsolved[position:]
            else:
                low[walk[-1][0]] = min(low[walk[-1][0]], low[node])

    def _solve(self, group: list[Node]) -> None:
        members, limits = set(group), self._declared.recursion
        inner = [edge for node in group for edge in self.own[node].edges if edge.callee in members]
        counted = {node for node in group if node.location & ~1 in limits} if inner else set()
        # Without further turns, and up to the next call of a counted function
        once: dict[Node, tuple[int, Edge | None]] = {}
        turn: dict[Node, int] = {}
        onward: dict[Node, Edge] = {}  # the first call of that turn
        gaps = dict.fromkeys(gap for node in group for gap in self.own[node].gaps)
        has_other_cycles = False
        for node in self._callees_first(group, members - counted):
            once[node], turn[node] = (self.own[node].peak, None), 0
            for edge in self.own[node].edges:
                if edge.callee in counted:
                    if edge.depth >= turn[node]:
                        turn[node], onward[node] = edge.depth, edge
                    continue
                if edge.callee not in members:
                    below = self._done[edge.callee].worst
                    gaps.update(dict.fromkeys(self._done[edge.callee].gaps))
                elif edge.callee in once and edge.callee != node:
                    below = once[edge.callee][0]
                    if edge.depth + turn[edge.callee] >= turn[node]:
                        turn[node], onward[node] = edge.depth + turn[edge.callee], edge
                else:
                    has_other_cycles = True
                    gaps[Gap(Why.RECURSION, edge.site)] = None
                    continue
                if edge.depth + below > once[node][0]:
                    once[node] = edge.depth + below, edge
        turns = 0
        if inner and not any(edge.depth for edge in inner):  # Tail calls in a cycle take no more stack.
            sites = {edge.site for edge in inner}
            gaps = {each: None for each in gaps if each.why is not Why.RECURSION or each.site not in sites}
            counted, turns = members, max(depth for depth, _ in once.values())
        elif counted and not has_other_cycles:
            longest: dict[int, int] = {}
            for node in counted:
                longest[node.location & ~1] = max(longest.get(node.location & ~1, 0), turn[node])
            turns = sum(limits[each] * size for each, size in longest.items()) - min(longest.values())
            turns += max(once[node][0] for node in counted)
            self._turns[group[0]] = self._held_in_turns(counted, onward)
        # One declaration covers every virtual call, so the first stands for them all.
        virtual = next((each for each in gaps if each.why is Why.VIRTUAL), None)
        listed = tuple(islice((it for it in gaps if it.why is not Why.VIRTUAL or it is virtual), MOST_GAPS))
        for node, (depth, deepest) in once.items():
            worst = max(depth, turns + (0 if node in counted or not turns else turn[node]))
            self._done[node] = Depth(worst, worst - depth, deepest, group[0], listed)

    def _drop_rivals(self, group: list[Node]) -> bool:
        """Where rival tables have no bound, it is simpler to declare which is meant than to bound them."""
        has_dropped = False
        for own in map(self.own.__getitem__, group):
            for edge in [each for each in own.edges if each.is_rival]:
                if edge.callee not in self._done or self._done[edge.callee].gaps:
                    own.edges.remove(edge)
                    own.gaps.append(Gap(Why.TABLE, edge.site))
                    has_dropped = True
        return has_dropped

    def _held_in_turns(self, counted: set[Node], onward: Mapping[Node, Edge]) -> Counter[int]:
        found = Counter[int]()
        for node in {
            each.location: each for each in sorted(counted, key=lambda each: len(each.passed))
        }.values():
            times, at = self._declared.recursion[node.location & ~1], node
            while edge := onward.get(at):
                found[at.location] += times * edge.depth
                if (at := edge.callee) in counted:
                    break
        return found

    def _callees_first(self, group: list[Node], followed: set[Node]) -> Iterator[Node]:
        seen: set[Node] = set()
        for root in group:
            walk = [] if root in seen else [(root, iter(self.own[root].edges))]
            seen.add(root)
            while walk:
                callees = (each.callee for each in walk[-1][1])
                if found := next((each for each in callees if each in followed and each not in seen), None):
                    seen.add(found)
                    walk.append((found, iter(self.own[found].edges)))
                else:
                    yield walk.pop()[0]
