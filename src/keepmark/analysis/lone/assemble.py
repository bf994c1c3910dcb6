"""From the graph of an image to a `Link` and its outcome, so that all that follows treats it as any other.

Each atom is an input section of its own, unless a map or overlapping symbols show that several were one.
"""

import os
import re
from typing import NamedTuple

import numpy as np

from keepmark.analysis.evidence import ImageEvidence
from keepmark.analysis.lone.extents import Extents
from keepmark.analysis.lone.graph import ImageGraph
from keepmark.analysis.lone.mapfile import LinkMap, read_map, refuse_other_build
from keepmark.analysis.lone.neighbours import shares_section, source_symbols
from keepmark.analysis.lone.origins import Files, atom_files, has_reserved_name
from keepmark.analysis.lone.roots import entry_point, find_roots, initialiser_slots, unreached_heads
from keepmark.analysis.lone.symbols import Role, SymbolTable
from keepmark.graph.arrays import Ints, Mask
from keepmark.graph.edges import Edges, Graph
from keepmark.graph.kinds import NO_NODE, Root
from keepmark.graph.mark import mark
from keepmark.link.elf.options import read_options
from keepmark.link.facts import Linker, NameTrait, State
from keepmark.link.model import GcPlan, Link
from keepmark.link.nodes import Pieces
from keepmark.link.resolve import first_of_each, list_definitions
from keepmark.link.script.model import DISCARD, InputSection
from keepmark.link.script.sources import parse_scripts
from keepmark.link.verdict import Outcome
from keepmark.model.evidence import EdgeSource, EvidenceKind, ImageFacts
from keepmark.objects.contents import open_contents
from keepmark.objects.elf import constants as elf
from keepmark.objects.elf.image import LinkedElf
from keepmark.objects.elf.memory import Memory, row_holding
from keepmark.objects.layout import joined_by_name, read_layout
from keepmark.objects.places import place_keys
from keepmark.objects.strings import Names, Strings
from keepmark.objects.tables import Groups, Sections, Symbols, Tables, appended
from keepmark.objects.traits import NO_ROW, Binding, SymbolKind, Trait
from keepmark.record import codec
from keepmark.record.writer import Analysis

MOST_PADDING = 64
MERGED = re.compile(rb"\.(str\d+\.\d+|cst\d+)$")
# What -ffunction-sections and -fdata-sections call a definition's section
OWN_SECTION = re.compile(
    rb"\.(text|[st]?(?:data|bss)|s?rodata)(?:\.(?:startup|unlikely|hot|exit|rel(?:\.ro)?(?:\.local)?))?\.(\w[\w.$]*)"
)
NO_SYMBOL = (b"startup", b"unlikely", b"hot", b"exit", b"rel", b"ro", b"local", b"rel.ro", b"rel.local")
TRAITS = {elf.SHF_ALLOC: Trait.ALLOC, elf.SHF_EXECINSTR: Trait.CODE, elf.SHF_WRITE: Trait.WRITE}


class Dropped(NamedTuple):
    """A section that the map lists as discarded."""

    file: int
    name: bytes
    size: int
    symbol: bytes | None
    state: State


def analyse_image(evidence: ImageEvidence) -> Analysis:
    return _Assembler(evidence).analysis()


class _Assembler:
    def __init__(self, evidence: ImageEvidence) -> None:
        self.memory = memory = Memory(LinkedElf(open_contents(evidence.image)))
        self.map = read_map(evidence.link_map) if evidence.link_map else LinkMap()
        self.symbols = SymbolTable(memory, self.map.assigned)
        if evidence.link_map:
            refuse_other_build(self.map, memory, self.symbols)
        self._place_inputs()
        has_symbols = (self.symbols.role == Role.DEFINITION).any()
        self.slots = initialiser_slots(memory, self.symbols) if has_symbols else {}
        slots = (each + offset for each in self.slots.values() for offset in (0, memory.word_size))
        limits = np.concatenate([self.input_starts, self.input_ends, *slots])
        self.extents = Extents(memory, self.symbols, limits)
        cuts = np.append(limits, entry_point(memory)) if has_symbols else limits
        self.graph = ImageGraph(memory, self.symbols, self.extents, cuts)
        self.has_edges = self.graph.edge_source is not EdgeSource.NONE
        self.roots = (
            find_roots(memory, self.symbols, self.extents, self.graph, self.slots) if self.has_edges else {}
        )
        self.input = row_holding(self.input_starts, self.input_ends, self.graph.atoms.start)  # by atom
        self.files = Files()

    def _place_inputs(self) -> None:
        shifts = {each.name: each.shift for each in self.memory.areas}
        placed = [
            each._replace(address=each.address + shifts[each.output])
            for each in self.map.inputs
            if each.size and each.output in shifts
        ]
        self.inputs = sorted(placed, key=lambda each: each.address)
        self.input_starts = np.array([each.address for each in self.inputs], np.int64)
        ends = self.input_starts + np.array([min(each.size, 1 << 40) for each in self.inputs], np.int64)
        # GNU ld may list merged constants with the size that they had before.
        self.input_ends = np.minimum(ends, np.append(self.input_starts[1:], ends[-1:]))

    def analysis(self) -> Analysis:
        atoms, graph = self.graph.atoms, self.graph
        kept = np.flatnonzero(~atoms.is_stub & ~self._is_padding())
        is_first = ~self._joins_previous(kept)
        firsts, section = kept[is_first], np.cumsum(is_first) - 1
        sizes = (atoms.end - atoms.start)[kept]
        sections, section_names = self._sections(
            firsts, np.bincount(section, sizes, len(firsts)).astype(np.int64)
        )
        dropped = self._dropped()
        sections, section_names = _with_absent(sections, section_names, len(graph.bounds), dropped)

        is_split = np.bincount(section, minlength=len(sections.file)) > 1
        is_piece = is_split[section] & (atoms.extent[kept] != NO_ROW)
        offsets = atoms.start[kept] - atoms.start[firsts][section]
        pieces = Pieces(is_split, section[is_piece], place_keys(section, offsets)[is_piece], sizes[is_piece])
        node_of = np.full(graph.size + 1, NO_NODE)  # by vertex; the last stands for NO_ROW
        node_of[kept] = pieces.node_at(section, offsets)
        node_of[len(atoms) : graph.size] = len(firsts) + np.arange(len(graph.bounds))

        link = self._link(sections, section_names, pieces, node_of, dropped)
        outcome = self._outcome(link, node_of, [each.state for each in dropped])
        layout = joined_by_name(read_layout(self.memory.image.contents).sections)
        row_of = {each.name: row for row, each in enumerate(layout)}
        outputs = np.full(len(sections.file), NO_ROW, np.int32)
        outputs[: len(firsts)] = np.array([row_of[each.name] for each in self.memory.areas])[
            atoms.area[firsts]
        ]
        has_locals = bool(
            (self.symbols.binding[self.extents.rows] == elf.STB_LOCAL).any()
            or (self.symbols.type == elf.STT_FILE).any()
        )
        facts = ImageFacts(graph.edge_source, bool(len(self.extents.start)), has_locals, bool(self.map.path))
        return Analysis(
            link,
            Linker(self.map.linker or "unknown", ()),
            outcome,
            {},
            self.files.system,
            evidence=EvidenceKind.IMAGE,
            parts={codec.IMAGE_FACTS: facts},
            outputs=outputs,
        )

    def _is_padding(self) -> Mask:
        """Bytes with no name and no use, which alignment or the script left."""
        atoms, arcs = self.graph.atoms, self.graph.arcs
        is_used = np.isin(
            np.arange(len(atoms)), np.concatenate([arcs.source, arcs.target, *self.roots.values()])
        )
        is_spare: Mask = ~is_used & (atoms.extent == NO_ROW)
        if self.inputs:
            is_input: Mask = np.array([*(bool(each.file) for each in self.inputs), False])[self.input]
            return is_spare & ~is_input
        is_zero = np.array([each.type == elf.SHT_NOBITS for each in self.memory.areas], bool)[atoms.area]
        aligns = atoms.end - atoms.start < np.minimum(atoms.end & -atoms.end, MOST_PADDING)
        is_spare &= (is_zero | aligns) & bool(len(self.extents.start))
        return is_spare

    def _joins_previous(self, kept: Ints) -> Mask:
        """Which of these atoms are in one input section with the one before."""
        atoms, extents, symbols = self.graph.atoms, self.extents, self.symbols
        extent, inputs = atoms.extent[kept], self.input[kept]
        if self.inputs:
            is_whole = np.array(
                [*(bool(each.file) and not MERGED.search(each.name) for each in self.inputs), False]
            )
            joins: Mask = is_whole[inputs] & (inputs == np.roll(inputs, 1))
        else:
            is_unused = ~np.isin(self.graph.vertex_of, self.graph.arcs.target) & symbols.is_function
            is_spare = extents.having(is_unused & has_reserved_name(symbols, is_unused))
            joins = np.append(shares_section(symbols, extents, is_spare), False)[extent] & (
                np.roll(extent, 1) == extent - 1
            )
            joins &= atoms.area[kept] == np.roll(atoms.area[kept], 1)
        joins[:1] = False
        return joins

    def _sections(self, firsts: Ints, sizes: Ints) -> tuple[Sections, Strings]:
        atoms, areas = self.graph.atoms, self.memory.areas
        area, inputs = atoms.area[firsts], self.input[firsts]
        names = np.array([os.fsencode(each.name) for each in areas], object)[area]
        for name, slots in self.slots.items():
            names[np.isin(atoms.start[firsts], slots)] = os.fsencode(name)
        if self.inputs:
            files = np.array([*(self.files.number(each.file) for each in self.inputs), 0])[inputs]
            names = np.where(
                inputs == NO_ROW, names, np.array([each.name for each in self.inputs], object)[inputs]
            )
        else:
            files = atom_files(self.symbols, self.extents, self.graph, [""] * len(atoms), self.files)[firsts]
        flags, kinds = (
            np.array([getattr(each, field) for each in areas], np.uint64)[area] for field in ("flags", "type")
        )
        traits = sum((flags & flag != 0) * trait.value for flag, trait in TRAITS.items())
        traits += (kinds == elf.SHT_NOBITS) * Trait.ZERO_FILL.value
        none = np.full(len(firsts), NO_ROW)
        sections = Sections(files, sizes, np.asarray(traits), kinds, flags, np.ones_like(none), none, none)
        return sections, Strings.of(names.tolist())

    def _dropped(self) -> list[Dropped]:
        script, known = parse_scripts(self.map.scripts), set(self.symbols.names)
        found, named = [], set()
        for each in self.map.discarded:
            own = OWN_SECTION.fullmatch(each.name)
            symbol = own[2] if own and own[2] not in NO_SYMBOL and not MERGED.search(each.name) else None
            # One of a name that the image has is a spare copy of an inline function, or a part of one.
            if (
                each.size
                and symbol not in known
                and not each.name.startswith((b".group", b".debug", b".note"))
            ):
                number = self.files.number(each.file)
                file = self.files.rows[number]
                pattern = script.placing(
                    InputSection(file.path, file.member, os.fsdecode(each.name), 0), "bfd"
                )
                state = State.DISCARDED if pattern and pattern.output == DISCARD else State.COLLECTED
                found.append(
                    Dropped(
                        number, each.name, each.size, None if (number, symbol) in named else symbol, state
                    )
                )
                named.add((number, symbol))
        return found

    def _link(
        self,
        sections: Sections,
        section_names: Strings,
        pieces: Pieces,
        node_of: Ints,
        dropped: list[Dropped],
    ) -> Link:
        table, names = self.symbols, Names()
        rows = np.flatnonzero(np.isin(table.role, (Role.DEFINITION, Role.BOUND)))
        lost = [row for row, each in enumerate(dropped) if each.symbol]
        own_node = np.append(
            node_of[self.graph.vertex_of[rows]], len(sections.file) - len(dropped) + np.array(lost, int)
        )
        homes, sources = pieces.node_sections()[own_node], source_symbols(table)[rows]
        is_data = np.isin(table.type[rows], (elf.STT_OBJECT, elf.STT_COMMON, elf.STT_TLS))
        is_static = (table.binding[rows] == elf.STB_LOCAL) & ~table.is_hidden[rows] & (sources != NO_ROW)
        present = Symbols(
            file=sections.file[homes[: len(rows)]],
            name=names.intern([table.names[row] for row in rows.tolist()]),
            section=homes[: len(rows)],
            value=np.zeros(len(rows), np.int64),
            size=table.size[rows],
            binding=np.select(
                [is_static, table.binding[rows] == elf.STB_WEAK],
                [Binding.LOCAL, Binding.WEAK],
                Binding.GLOBAL,
            ),
            kind=np.select(
                [table.is_function[rows], is_data], [SymbolKind.FUNCTION, SymbolKind.DATA], SymbolKind.OTHER
            ),
            visibility=table.is_hidden[rows].astype(np.uint8),
        )
        symbols = appended(
            present,
            len(lost),
            file=sections.file[homes[len(rows) :]],
            name=names.intern([each.symbol for each in dropped if each.symbol]),
            section=homes[len(rows) :],
            size=sections.size[homes[len(rows) :]],
            binding=Binding.LOCAL,
        )
        source_names = np.append(
            names.intern([b"" if row == NO_ROW else table.names[row] for row in sources.tolist()]),
            np.zeros(len(lost), int),
        )
        # Every symbol of an image is in it, so none may lose to a namesake.
        shared = np.flatnonzero(symbols.binding != Binding.LOCAL)
        shared = shared[np.argsort(table.binding[rows[shared]] == elf.STB_LOCAL, kind="stable")]
        winners = first_of_each(symbols.name[shared], shared, len(names))
        symbols.binding[shared[winners[symbols.name[shared]] != shared]] = Binding.LOCAL
        tables = Tables(sections, section_names, symbols, names, Groups(rows[:0], rows[:0]))
        definitions, nodes, name_winners = list_definitions(tables, symbols.name, pieces, own_node, winners)

        arcs = self.graph.arcs
        edges = Edges.of(node_of[arcs.source], node_of[arcs.target], arcs.kind)
        traits = np.zeros(len(names), np.uint8)
        traits[symbols.name[np.isin(own_node, edges.targets)]] = NameTrait.REFERENCED
        options = read_options([])._replace(
            gc_sections=True, is_dynamic=self.memory.image.is_dynamic, machine=self.memory.target.machine
        )
        return Link(
            format="elf",
            files=self.files.rows,
            sections=sections,
            section_names=section_names,
            names=names,
            name_traits=traits,
            name_winners=name_winners,
            definitions=definitions._replace(source=source_names[definitions.position]),
            nodes=nodes,
            is_duplicate=np.zeros(len(sections.file), bool),
            edges=Edges.join([edges, pieces.edges()]),
            options=options._asdict(),
            scripts=self.map.scripts,
        )

    def _outcome(self, link: Link, node_of: Ints, lost: list[State]) -> Outcome:
        count = len(link.sections.file)
        states = np.full(count, State.KEPT if self.has_edges else State.KEPT_UNEXPLAINED, np.uint8)
        states[count - len(lost) :] = lost
        roots = {kind: np.setdiff1d(node_of[self.roots.get(kind, [])], NO_NODE) for kind in Root}
        roots[Root.VECTOR_TABLE] = link.nodes.section[roots[Root.VECTOR_TABLE]]  # as KEEP would hold it
        graph = Graph.of(len(link.nodes.section), link.edges)
        is_unreached = (states == State.KEPT)[link.nodes.section] & ~mark(graph, roots).live
        roots[Root.UNEXPLAINED] = unreached_heads(link.edges, is_unreached)
        plan = GcPlan(
            roots, np.ones(len(link.edges.kinds), bool), states == State.DISCARDED, np.zeros(count, bool)
        )
        return Outcome(plan, mark(graph, roots), states, np.full(count, NO_ROW, np.int32))


def _with_absent(
    sections: Sections, names: Strings, bounds: int, dropped: list[Dropped]
) -> tuple[Sections, Strings]:
    """Add the sections that take no room: one for each bound, and those that were discarded."""
    sections = appended(sections, bounds, traits=Trait.SYNTHETIC, group=NO_ROW, linked=NO_ROW)
    sections = appended(
        sections,
        len(dropped),
        file=np.array([each.file for each in dropped]),
        size=np.array([min(each.size, 1 << 40) for each in dropped]),
        traits=np.array([Trait.ALLOC | Trait.CODE * each.name.startswith(b".text") for each in dropped]),
        flags=elf.SHF_ALLOC,
        group=NO_ROW,
        linked=NO_ROW,
    )
    return sections, names.extended([b""] * bounds + [each.name for each in dropped])
