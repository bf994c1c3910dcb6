"""Running our mark phase, and comparing it with what the linker did.

The linker decides each section's fate. Where we disagree, the section is unexplained.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from keepmark.graph.arrays import Ints, Mask
from keepmark.graph.edges import Graph
from keepmark.graph.kinds import Edge, Root
from keepmark.graph.mark import Marking, mark
from keepmark.link.facts import State
from keepmark.link.model import GcPlan, Link
from keepmark.objects.traits import NO_ROW, Trait

# A section as a linker prints it: its file's label, as a number, and its name. Several may print alike.
Printed = tuple[int, bytes]


class Observed(NamedTuple):
    labels: Ints  # by file; files that print alike share one
    collected: Counter[Printed]
    lists_duplicates: bool = False  # as collected
    folded: Sequence[tuple[Printed, Printed]] = ()  # identical code: the copy that went, the one that stayed
    present: Mask | None = None  # by section: the image proves that it was kept
    absent: Mask | None = None


class Outcome(NamedTuple):
    plan: GcPlan  # with no root or edge in a section that the linker collected against our model
    marking: Marking
    states: Ints  # by section
    folded_into: Ints  # by section, or NO_ROW


def predict(link: Link, plan: GcPlan) -> Outcome:
    """What these rules say would happen."""
    plan = _without_placeholders(link, plan)
    marking = mark(Graph.of(len(link.nodes.section), link.edges.where(plan.follows)), plan.roots)
    count = len(link.sections.file)
    sources, targets, kinds = link.edges
    bounding = np.flatnonzero(kinds == Edge.START_STOP)
    bounded = link.nodes.section[targets[bounding[marking.live[sources[bounding]]]]]
    states = np.full(count, State.COLLECTED, np.uint8)
    states[bounded] = State.BOUNDS_ONLY
    states[marking.live[:count]] = State.KEPT
    states[plan.discarded] = State.DISCARDED
    _settle_placeholders(link, marking, states)
    states[link.is_duplicate] = State.DUPLICATE
    states[~link.is_loaded] = State.NOT_LOADED
    return Outcome(plan, marking, states, np.full(count, NO_ROW, np.int32))


def _without_placeholders(link: Link, plan: GcPlan) -> GcPlan:
    """The linker never saw them."""
    is_placeholder = link.sections.has(Trait.PLACEHOLDER)
    if not is_placeholder.any():
        return plan
    plan = _avoiding(link, plan, is_placeholder)
    return plan._replace(
        follows=plan.follows & (link.edges.kinds != Edge.INLINED), reported=plan.reported & ~is_placeholder
    )


def _settle_placeholders(link: Link, marking: Marking, states: Ints) -> None:
    is_placeholder = link.sections.has(Trait.PLACEHOLDER)
    if is_placeholder.any():
        inlinings = Graph.of(len(link.nodes.section), link.edges.where(link.edges.kinds == Edge.INLINED))
        lives_on = mark(inlinings, {Root.ENTRY: np.flatnonzero(marking.live)}).live[: len(states)]
        states[is_placeholder] = State.LTO_DROPPED
        states[link.sections.has(Trait.IN_DOUBT)] = State.LTO_UNTRACED
        states[is_placeholder & lives_on] = State.LTO_INLINED


def _avoiding(link: Link, plan: GcPlan, sections: Mask) -> GcPlan:
    is_gone = sections[link.nodes.section]
    return plan._replace(
        roots={kind: nodes[~is_gone[nodes]] for kind, nodes in plan.roots.items()},
        follows=plan.follows & ~is_gone[link.edges.targets],
    )


def judge(link: Link, plan: GcPlan, observed: Observed) -> Outcome:
    outcome = predict(link, plan)
    finder = _SectionFinder(link, observed.labels)
    wrongly_live, wrongly_dead = _disputes(link, outcome, observed, finder)
    if wrongly_live.any():
        outcome = _without(link, outcome, wrongly_live)
    outcome.states[wrongly_dead] = State.KEPT_UNEXPLAINED
    for copy, original in observed.folded:
        copies, originals = (finder.find(each, outcome.states == State.KEPT) for each in (copy, original))
        if len(copies) == len(originals) == 1:
            outcome.folded_into[copies[0]] = originals[0]
    return outcome


class _SectionFinder:
    def __init__(self, link: Link, labels: Ints) -> None:
        self._names = link.section_names
        self._labels = labels[link.sections.file]
        self._by_label: dict[int, dict[bytes, list[int]]] = {}

    def printed(self, rows: Ints) -> list[Printed]:
        return list(zip(self._labels[rows].tolist(), self._names.pick(rows), strict=True))

    def find(self, printed: Printed, among: Mask) -> list[int]:
        label, name = printed
        if label not in self._by_label:
            by_name = self._by_label.setdefault(label, {})
            rows = np.flatnonzero(self._labels == label)
            for row, each in zip(rows.tolist(), self._names.pick(rows), strict=True):
                by_name.setdefault(each, []).append(row)
        return [row for row in self._by_label[label].get(name, ()) if among[row]]


def _disputes(link: Link, outcome: Outcome, observed: Observed, finder: _SectionFinder) -> tuple[Mask, Mask]:
    """The sections that we keep and the linker did not, and the reverse."""
    states, reported = outcome.states, outcome.plan.reported
    is_live = states == State.KEPT
    is_dead = np.isin(states, (State.COLLECTED, State.BOUNDS_ONLY))
    expected = Counter(finder.printed(np.flatnonzero(is_dead & reported)))
    # These may be listed or not, and say nothing against a live section of the same name.
    silent = (states == State.DISCARDED) | (is_dead & ~reported)
    if observed.lists_duplicates:
        silent |= states == State.DUPLICATE
    surplus = _excess(observed.collected, expected)
    if surplus:
        surplus = _excess(surplus, Counter(finder.printed(np.flatnonzero(silent))))

    wrongly_live, wrongly_dead = np.zeros((2, len(states)), bool)
    suspects = is_live & reported, is_dead & reported
    for printed, count in surplus.items():
        rows = finder.find(printed, suspects[0])
        # Where only some of the namesakes went, we cannot tell which.
        (wrongly_live if len(rows) <= count else wrongly_dead)[rows] = True
    for printed in _excess(expected, observed.collected):
        wrongly_dead[finder.find(printed, suspects[1])] = True
    if observed.absent is not None:
        wrongly_live |= is_live & observed.absent
    if observed.present is not None:
        wrongly_dead |= ~is_live & observed.present
    return wrongly_live, wrongly_dead


def _excess(counts: Mapping[Printed, int], others: Mapping[Printed, int]) -> dict[Printed, int]:
    """As subtracting one `Counter` from another, in a third of the time."""
    if counts.items() == others.items():  # as a rule
        return {}
    return {key: more for key, count in counts.items() if (more := count - others.get(key, 0)) > 0}


def _without(link: Link, outcome: Outcome, gone: Mask) -> Outcome:
    """Mark again, so that no chain passes through a section that the linker collected."""
    again = predict(link, _avoiding(link, outcome.plan, gone))
    again.states[(outcome.states == State.KEPT) & (again.states != State.KEPT)] = State.KEPT_UNEXPLAINED
    again.states[gone] = State.LOST_UNEXPLAINED
    return again
