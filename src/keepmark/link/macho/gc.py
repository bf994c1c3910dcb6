"""The roots and edges of a Mach-O link under one linker's rules."""

import os
import re
from fnmatch import translate

import numpy as np

from keepmark.graph.arrays import Ints, Mask
from keepmark.graph.kinds import Edge, Root
from keepmark.link.facts import Linker, NameTrait
from keepmark.link.macho.options import Options
from keepmark.link.macho.rules import rules_of
from keepmark.link.model import GcPlan, Link, roots_among
from keepmark.objects.macho import constants as macho
from keepmark.objects.macho.reader import EH_FRAME
from keepmark.objects.strings import NO_NAME
from keepmark.objects.traits import NO_ROW, Trait

MERGED_AWAY = (b"__DATA,__objc_const", b"__DATA,__objc_catlist", b"__DATA,__objc_data")
INIT_TYPES = (macho.S_MOD_INIT_FUNC_POINTERS, macho.S_MOD_TERM_FUNC_POINTERS)


def plan_gc(link: Link, linker: Linker) -> GcPlan:
    options, rules, sections = Options(**link.options), rules_of(linker), link.sections
    takes_part = link.is_loaded & ~link.is_duplicate
    is_exempt = ~sections.has(Trait.ALLOC | Trait.SYNTHETIC) | sections.has(Trait.UNWIND)
    if not rules.reads_frames:
        is_exempt &= ~link.section_names.equal(EH_FRAME)
    is_common = sections.has(Trait.COMMON)
    aliased = [pair[0] for pair in options.aliases if rules.keeps_aliased]
    by_section = {
        Root.INIT_FINI: np.isin(sections.type, INIT_TYPES),
        Root.RETAIN: sections.has(Trait.RETAIN) & (~is_common | rules.retains_commons),
        Root.NO_GC: is_exempt | (not options.gc_sections),
    }
    by_symbol = {
        Root.ENTRY: link.nodes_named([options.entry] if options.entry else []),
        Root.INIT_FINI: link.nodes_named(options.init if rules.keeps_init_function else []),
        Root.COMMAND_LINE: link.nodes_named(options.undefined + aliased),
        Root.EXPORTED: _exported_nodes(link, options, is_common & (not rules.hides_commons)),
    }
    sources, targets, kinds = link.edges
    present = takes_part[link.nodes.section]
    follows = present[sources] & present[targets] & (kinds != Edge.START_STOP)
    # The map names a string by its text, and not by its symbol.
    reported = ~is_exempt & ~sections.has(Trait.SYNTHETIC) & (sections.type != macho.S_CSTRING_LITERALS)
    if rules.merges_categories if options.merges_categories is None else options.merges_categories:
        # The map calls these dead once they are merged.
        reported &= ~link.section_names.start_with(*MERGED_AWAY)
    roots = roots_among(link, by_symbol, by_section, takes_part)
    return GcPlan(roots, follows, np.zeros_like(takes_part), reported)


def _exported_nodes(link: Link, options: Options, unlisted: Mask) -> Ints:
    """A listed name is a root even if it is hidden, or in an executable. No list hides `unlisted` atoms."""
    is_defined = link.name_winners != NO_ROW
    is_public = is_defined & (link.name_traits & NameTrait.HIDDEN.value == 0) & options.exports_externals
    if options.exported is not None:
        is_exported = _matching(link, options.exported, is_defined)
    else:
        is_exported = is_public & ~_matching(link, options.unexported, is_public)
    is_exported |= (
        is_public & np.append(unlisted[link.nodes.section[link.definitions.node]], False)[link.name_winners]
    )
    is_exported &= link.name_traits & NameTrait.INTERNALIZED.value == 0
    nodes: Ints = link.definitions.node[link.name_winners[is_exported]]
    return nodes[~link.sections.has(Trait.SYNTHETIC)[link.nodes.section[nodes]]]


def _matching(link: Link, patterns: list[str], among: Mask) -> Mask:
    """By name."""
    found = np.zeros(len(among) + 1, bool)  # the last stands for NO_NAME
    found[[link.names.find(os.fsencode(pattern)) for pattern in patterns]] = True
    if globs := [translate(each.replace("[^", "[!")) for each in patterns if re.search(r"[*?\[]", each)]:
        rows, expression = np.flatnonzero(among), re.compile(os.fsencode("|".join(globs)))
        found[rows] |= np.array(
            [bool(expression.match(name)) for name in link.names.strings.pick(rows)], bool
        )
    return found[:NO_NAME] & among
