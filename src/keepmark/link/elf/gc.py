"""The roots and edges of an ELF link under one linker's rules."""

import os
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from keepmark.graph.arrays import Ints, Mask
from keepmark.graph.kinds import Edge, Root
from keepmark.link.elf.bounds import Bounds
from keepmark.link.elf.exports import exported_nodes
from keepmark.link.elf.options import Options
from keepmark.link.elf.rules import rules_of
from keepmark.link.facts import Linker, NameTrait
from keepmark.link.model import GcPlan, Link, roots_among
from keepmark.link.placement import kept_and_discarded
from keepmark.link.resolve import wrapping
from keepmark.link.script import globs
from keepmark.link.script.model import Assignment
from keepmark.link.script.sources import DEFSYM_PATH, parse_scripts
from keepmark.objects.elf import constants as elf
from keepmark.objects.strings import NO_NAME
from keepmark.objects.traits import NO_ROW, Binding, Trait

INIT_ARRAY_TYPES = (elf.SHT_INIT_ARRAY, elf.SHT_FINI_ARRAY, elf.SHT_PREINIT_ARRAY)
INIT_NAMES = (b".init", b".fini", b".jcr")
INIT_PREFIXES = (b".init_array", b".fini_array", b".preinit_array", b".ctors", b".dtors")
# Linkers consume or rewrite these, and do not report on them alike.
CONSUMED_PREFIXES = (b".note.gnu.property", b".gnu.warning", b".MIPS.abiflags", b".MIPS.options", b".reginfo")
# Xtensa's property tables describe all code, and keep none of it (BFD's `elf_xtensa_gc_mark_hook`).
XTENSA_PROPERTIES = (
    b".xt.insn",
    b".xt.lit",
    b".xt.prop",
    b".gnu.linkonce.x.",
    b".gnu.linkonce.p.",
    b".gnu.linkonce.prop.",
)
SECURE_ENTRY_PREFIX = b"__acle_se_"


def plan_gc(link: Link, linker: Linker) -> GcPlan:
    return _Planner(link, linker).plan()


class _Planner:
    def __init__(self, link: Link, linker: Linker) -> None:
        self.link, self.sections, self.names = link, link.sections, link.section_names
        self.rules = rules_of(linker)
        self.options = Options(**link.options)
        self.script = parse_scripts(link.scripts)
        self.is_loaded = link.is_loaded
        self.kept, self.discarded = kept_and_discarded(
            link, self.script, linker.name, self.options.discards_orphans
        )
        self.discarded |= self.sections.flags & elf.SHF_EXCLUDE != 0

    def plan(self) -> GcPlan:
        plan = GcPlan(self._roots(), self._follows(), self.discarded, self._reported())
        return Bounds(self.link, self.options, self.script, self.rules).applied_to(plan)

    @cached_property
    def _takes_part(self) -> Mask:
        """The sections that the mark phase can reach."""
        absent = self.link.is_duplicate & ~(self._retained & self.rules.retains_duplicates)
        return self.is_loaded & ~absent

    def _roots(self) -> dict[Root, Ints]:
        options, named = self.options, self._named
        built_in = self._built_in_roots()
        is_init = np.isin(self.sections.type, INIT_ARRAY_TYPES)
        is_init |= self.names.equal(*INIT_NAMES) | self.names.start_with(*INIT_PREFIXES)
        sections = {
            Root.INIT_FINI: is_init & (built_in | self.kept | (not options.gc_sections)),
            Root.RETAIN: self._retained,
            Root.SCRIPT_KEEP: self.kept & ~self.sections.has(Trait.UNWIND),
            Root.NO_GC: built_in | self._is_exempt() | (not options.gc_sections),
        }
        assigned = self._rooted_assignments()
        symbols = {
            Root.ENTRY: named([options.entry or self.script.entry or self._default_entry()]),
            Root.INIT_FINI: named([options.init, options.fini] if self.rules.keeps_init_function else []),
            Root.SCRIPT_REFERENCE: named(self._script_references(assigned)),
            Root.COMMAND_LINE: named(self._command_line_references(assigned)),
            Root.EXPORTED: np.append(
                exported_nodes(self.link, options, self.script, self.rules), self._secure_entries()
            ),
            Root.NO_GC: self._unwind_roots(),
        }
        return roots_among(self.link, symbols, sections, self._takes_part)

    def _named(self, names: Iterable[str]) -> Ints:
        redirected = wrapping(self.options.wrapped if self.rules.wraps_roots else ())
        return self.link.nodes_named(os.fsdecode(redirected.get(os.fsencode(name), name)) for name in names)

    def _default_entry(self) -> str:
        entry = self.rules.default_entry
        return "__start" if self.options.machine == elf.EM_MIPS and entry == "_start" else entry

    @cached_property
    def _retained(self) -> Mask:
        retained = self.sections.has(Trait.RETAIN) & self.rules.knows_retain
        if self.rules.retain_needs_gnu_abi:
            retained &= np.isin(self.sections.file, self.options.gnu_abi_files)
        return retained

    def _built_in_roots(self) -> Mask:
        sections, names, rules = self.sections, self.names, self.rules
        roots = names.equal(*rules.root_names) | names.start_with(*rules.root_prefixes)
        stands_alone = (sections.group == NO_ROW) & (sections.linked == NO_ROW)
        roots |= (
            (sections.type == elf.SHT_NOTE) & (stands_alone | rules.keeps_grouped_notes) & rules.keeps_notes
        )
        roots |= np.isin(sections.type, INIT_ARRAY_TYPES) & rules.keeps_init_arrays
        if rules.follows_link_order:
            roots &= sections.linked == NO_ROW
        if rules.keeps_arm_index and self.options.machine == elf.EM_ARM:
            roots |= sections.type == elf.SHT_ARM_EXIDX
        for prefix, word in rules.root_words:
            rows = np.flatnonzero(names.start_with(prefix) & self._takes_part)
            roots[rows] |= np.array([word in name for name in names.pick(rows)], bool)
        return roots

    def _is_exempt(self) -> Mask:
        """Sections that stay without being roots: what they refer to is not kept on their account."""
        sections = self.sections
        exempt: Mask = ~sections.has(Trait.ALLOC | Trait.SYNTHETIC) & (sections.linked == NO_ROW)
        if self.rules.keeps_groups_whole:
            exempt &= sections.group == NO_ROW
        if self.rules.commons == "always":
            exempt |= sections.has(Trait.COMMON)
        return exempt | sections.has(Trait.UNWIND)

    def _unwind_roots(self) -> Ints:
        link, sections = self.link, self.sections
        needed = np.unique(link.edges.targets[link.edges.kinds == Edge.UNWIND])
        homes = link.nodes.section[needed]
        is_table = (
            ~sections.has(Trait.CODE)[homes]
            & (sections.group[homes] == NO_ROW)
            & (sections.linked[homes] == NO_ROW)
        )
        rows = link.name_winners[link.name_traits & NameTrait.PERSONALITY.value != 0]
        is_personality = np.isin(needed, link.definitions.node[rows[rows != NO_ROW]])
        return needed[
            np.where(
                is_personality,
                self.rules.keeps_personalities,
                is_table & self.rules.keeps_ungrouped_exception_tables,
            )
        ]

    def _secure_entries(self) -> Ints:
        """Functions that Armv8-M's secure state offers to the other."""
        if self.options.machine != elf.EM_ARM:
            return np.empty(0, np.int32)
        strings = self.link.names.strings
        return self.link.nodes_named(
            map(os.fsdecode, strings.pick(np.flatnonzero(strings.start_with(SECURE_ENTRY_PREFIX))))
        )

    def _rooted_assignments(self) -> list[Assignment]:
        assignments = self.script.assignments
        if self.rules.script_operands != "used":
            return assignments if self.rules.script_operands == "all" else []
        rooted = [each for each in assignments if not each.is_provided or self._is_wanted(each.name)]
        unused = [each for each in assignments if each.is_provided and not self._is_wanted(each.name)]
        used = {name for each in self.script.other_expressions for name in each.symbols()}
        while True:  # one PROVIDE may use another
            used.update(name for each in rooted for name in each.value.symbols())
            more = [each for each in unused if each.name in used]
            if not more:
                return rooted
            rooted, unused = rooted + more, [each for each in unused if each.name not in used]

    def _is_wanted(self, name: str) -> bool:
        """Whether an object refers to the name, and none defines it."""
        link, number = self.link, self.link.names.find(os.fsencode(name))
        is_referenced = number != NO_NAME and link.name_traits[number] & NameTrait.REFERENCED.value
        return bool(
            is_referenced
            and self.sections.has(Trait.SYNTHETIC)[link.nodes.section[link.nodes_named([name])]].any()
        )

    def _script_references(self, assigned: list[Assignment]) -> list[str]:
        expressions = [each.value for each in assigned if each.place.path != DEFSYM_PATH]
        if self.rules.script_operands != "none":
            expressions += self.script.other_expressions
        return self.script.externs + [name for expression in expressions for name in expression.symbols()]

    def _command_line_references(self, assigned: list[Assignment]) -> list[str]:
        names = [name for each in assigned if each.place.path == DEFSYM_PATH for name in each.value.symbols()]
        if self.rules.keeps_undefined_globs and (patterns := self.options.undefined_globs):
            defined = map(
                os.fsdecode, self.link.names.strings.pick(np.flatnonzero(self.link.name_winners != NO_ROW))
            )
            names += (name for name in defined if any(globs.matches(pattern, name) for pattern in patterns))
        return self.options.undefined + names

    def _follows(self) -> Mask:
        link, sections, rules = self.link, self.sections, self.rules
        sources, targets, kinds = link.edges
        is_followed = np.ones(max(Edge) + 1, bool)
        is_followed[Edge.GROUP] = rules.keeps_groups_whole
        is_followed[Edge.SCRIPT] = rules.follows_assignments
        is_followed[Edge.LINK_ORDER] = rules.follows_link_order
        takes_part = self._takes_part[link.nodes.section]
        speaks = sections.has(Trait.ALLOC | Trait.SYNTHETIC) | (self._retained & rules.keeps_groups_whole)
        if rules.follows_unallocated:
            speaks |= self.kept | (sections.type == elf.SHT_NOTE)
        if self.options.machine == elf.EM_XTENSA:
            speaks &= ~self.names.start_with(*XTENSA_PROPERTIES)
        follows: Mask = is_followed[kinds] & takes_part[targets] & takes_part[sources]
        follows &= speaks[link.nodes.section][sources] | (kinds == Edge.SAME_SECTION)

        sharing = np.flatnonzero(kinds == Edge.SAME_SECTION)
        homes = link.nodes.section[sources[sharing]]
        apart = sections.has(Trait.COMMON)[homes] & (rules.commons != "by-file")
        if rules.splits_merged and self.options.gc_sections:
            apart |= sections.has(Trait.MERGE)[homes] & ~self._retained[homes] & (sources[sharing] == homes)
        follows[sharing[apart]] = False
        return follows

    def _reported(self) -> Mask:
        sections, rules = self.sections, self.rules
        reported = (
            sections.has(Trait.ALLOC)
            & ~sections.has(Trait.UNWIND)
            & ~self.names.start_with(*CONSUMED_PREFIXES)
        )
        reported &= (sections.size > 0) | rules.reports_empty
        reported &= ~sections.has(Trait.MERGE) | rules.reports_merged
        if not rules.reports_contested_commons:
            reported[self._contested_commons()] = False
        return reported & ~(sections.has(Trait.COMMON) & (rules.commons == "by-file"))

    def _contested_commons(self) -> Ints:
        names, bindings = self.link.definitions.name, self.link.definitions.binding
        homes = self.link.nodes.section[self.link.definitions.node]
        offered = names[~self.is_loaded[homes] & (bindings != Binding.LOCAL)]
        is_common: Mask = bindings == Binding.COMMON
        return homes[is_common][np.isin(names[is_common], offered)]
