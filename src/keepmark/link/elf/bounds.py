"""What `__start_NAME` and `__stop_NAME` keep."""

import os

import numpy as np

from keepmark.graph.arrays import Ints, Mask
from keepmark.graph.edges import Graph
from keepmark.graph.kinds import Edge, Root
from keepmark.graph.mark import mark
from keepmark.link.elf.options import Options
from keepmark.link.elf.rules import Rules
from keepmark.link.model import GcPlan, Link
from keepmark.link.script.model import Script
from keepmark.link.synthetic import BOUND_PREFIXES, c_identifier_sections
from keepmark.objects.traits import Trait


class Bounds:
    def __init__(self, link: Link, options: Options, script: Script, rules: Rules) -> None:
        self._link, self._rules = link, rules
        self._policy = rules.start_stop
        if options.start_stop_gc is not None and rules.start_stop_option:
            self._policy = "never" if options.start_stop_gc else "reference"
        # A bound that a script assigns is an ordinary symbol, and keeps nothing.
        assigned = (
            each.name for each in script.assignments if os.fsencode(each.name).startswith(BOUND_PREFIXES)
        )
        self._all_edges = np.flatnonzero(link.edges.kinds == Edge.START_STOP)
        self._edges = self._all_edges[
            ~np.isin(link.edges.sources[self._all_edges], link.nodes_named(assigned))
        ]

    def applied_to(self, plan: GcPlan) -> GcPlan:
        """`plan` follows every such edge between sections that take part, and may export the bounds."""
        link, sources = self._link, self._link.edges.sources
        possible = self._edges[plan.follows[self._edges]]
        is_exception = link.section_names.start_with(*self._rules.start_stop_exceptions)
        plan.follows[self._all_edges] = False
        plan.follows[possible] = is_exception[link.edges.targets[possible]] | (self._policy != "never")

        exported = plan.roots[Root.EXPORTED]
        plan.roots[Root.EXPORTED] = exported[~np.isin(exported, sources[self._edges])]
        if self._policy == "always":
            named = c_identifier_sections(link.section_names, ~link.sections.has(Trait.COMMON))
            rows = np.array([row for each in named.values() for row in each], np.int32)
            plan.roots[Root.START_STOP] = rows[(link.is_loaded & ~link.is_duplicate)[rows]]
        elif self._rules.bounds_lie_in_first_section and len(possible):
            self._keep_first_sections(plan, link.earliest_edges(possible), exported)
        return plan

    def _keep_first_sections(self, plan: GcPlan, edges: Ints, exported: Ints) -> None:
        """GNU ld treats a bound as an ordinary symbol when it exports it, and at each use after the first."""
        link = self._link
        sources, targets, _ = link.edges
        if self._policy == "reference":
            is_exported: Mask = np.isin(sources[edges], exported)
            plan.roots[Root.START_STOP] = targets[edges[is_exported]]
            return
        uses = np.flatnonzero(plan.follows & np.isin(targets, sources[edges]))
        while len(edges):
            live = mark(Graph.of(len(link.nodes.section), link.edges.where(plan.follows)), plan.roots).live
            counts = np.bincount(targets[uses[live[sources[uses]]]], minlength=len(live))
            is_reused = counts[sources[edges]] > 1
            if not is_reused.any():
                return
            plan.follows[edges[is_reused]] = True
            edges = edges[~is_reused]
