"""The roots and edges of a COFF link under one linker's rules."""

import os

import numpy as np

from keepmark.graph.arrays import Ints, Mask
from keepmark.graph.edges import Graph
from keepmark.graph.kinds import Edge, Root
from keepmark.graph.mark import mark
from keepmark.link.coff.groups import UNWIND_PREFIXES
from keepmark.link.coff.options import Options
from keepmark.link.coff.rules import rules_of
from keepmark.link.facts import Linker
from keepmark.link.model import GcPlan, Link, roots_among
from keepmark.link.placement import kept_and_discarded
from keepmark.link.script.sources import parse_scripts
from keepmark.objects.coff import constants as coff
from keepmark.objects.strings import NO_NAME
from keepmark.objects.traits import NO_ROW, Binding, Trait

# Tables of functions that run at start or exit, or with each thread
INIT_PREFIXES = (b".CRT$X", b".ctors", b".dtors")
CONTENT_FLAGS = coff.SCN_CNT_CODE | coff.SCN_CNT_INITIALIZED_DATA | coff.SCN_CNT_UNINITIALIZED_DATA


def plan_gc(link: Link, linker: Linker) -> GcPlan:
    return _Ruler(link, linker).plan()


class _Ruler:
    def __init__(self, link: Link, linker: Linker) -> None:
        self.link, self.sections, self.names = link, link.sections, link.section_names
        self.rules, self.options = rules_of(linker), Options(**link.options)
        self.script = parse_scripts(link.scripts)
        self.kept, self.discarded = kept_and_discarded(link, self.script, linker.name, False)
        self.discarded[link.nodes.section[link.nodes_named(self.options.replaced)]] = True
        self.is_real = self.sections.has(Trait.ALLOC)
        self.takes_part = link.is_loaded & (~link.is_duplicate | self.rules.marks_duplicates)

    def plan(self) -> GcPlan:
        link, is_exempt = self.link, self._is_exempt()
        roots, follows = self._roots(), self._follows()
        if self.rules.exempt_prefixes:
            is_reached = mark(Graph.of(len(link.nodes.section), link.edges.where(follows)), roots).live
            follows &= (
                is_reached[link.edges.sources]
                | ~is_exempt[link.nodes.section[link.edges.sources]]
                | (link.edges.kinds == Edge.SAME_SECTION)
            )
        roots[Root.NO_GC] = np.append(roots[Root.NO_GC], np.flatnonzero(is_exempt & self.takes_part))
        reported = self.is_real & ~self.sections.has(Trait.COMMON)
        if self.rules.reports_sections:
            reported &= ~is_exempt & (self.sections.size > 0)
        else:
            reported &= (self.sections.flags & coff.SCN_LNK_COMDAT != 0) & ~self.names.start_with(
                *UNWIND_PREFIXES
            )
        return GcPlan(roots, follows, self.discarded, reported)

    def _roots(self) -> dict[Root, Ints]:
        options, rules, named = self.options, self.rules, self.link.nodes_named
        built_in = self.names.start_with(*rules.root_prefixes) | (not options.gc_sections)
        if rules.collects_only_comdat:
            built_in |= self.is_real & (self.sections.flags & coff.SCN_LNK_COMDAT == 0) & ~self.discarded
        by_section = {
            Root.INIT_FINI: self.names.start_with(*INIT_PREFIXES) & (built_in | self.kept),
            Root.SCRIPT_KEEP: self.kept,
            Root.NO_GC: built_in,
        }
        special = rules.root_symbols + rules.mingw_root_symbols * options.is_mingw
        by_symbol = {
            Root.ENTRY: named([options.entry or self.script.entry or options.usual_entry]),
            Root.RETAIN: named(options.included),
            Root.SCRIPT_REFERENCE: named(self.script.externs),
            Root.COMMAND_LINE: named(filter(self._can_be_asked_for, options.undefined + options.optional)),
            Root.EXPORTED: named(options.exported),
            Root.NO_GC: named(options.symbol_prefix + name for name in special),
        }
        return roots_among(self.link, by_symbol, by_section, self.takes_part)

    def _can_be_asked_for(self, name: str) -> bool:
        number = self.link.names.find(os.fsencode(name))
        row = NO_ROW if number == NO_NAME else self.link.name_winners[number]
        return (
            self.rules.keeps_weak_roots or row == NO_ROW or self.link.definitions.binding[row] != Binding.WEAK
        )

    def _is_exempt(self) -> Mask:
        sections = self.sections
        exempt: Mask = self.names.start_with(*self.rules.exempt_prefixes)
        if self.rules.exempt_prefixes:
            exempt |= self.is_real & (sections.flags & CONTENT_FLAGS == 0)
        exempt |= ~sections.has(Trait.ALLOC | Trait.SYNTHETIC) & (sections.linked == NO_ROW)
        return exempt

    def _follows(self) -> Mask:
        link = self.link
        sources, targets, kinds = link.edges
        present = self.takes_part[link.nodes.section]
        follows: Mask = present[sources] & present[targets] & (kinds != Edge.SCRIPT)
        follows &= (kinds != Edge.ASSOCIATED) | self.rules.follows_associations
        bounding = np.flatnonzero(kinds == Edge.START_STOP)
        follows[bounding] = False
        if self.rules.keeps_first_bounded:
            follows[link.earliest_edges(bounding)] = True
        return follows
