"""From an image to a `Link` and its outcome, so that all that follows treats it as any other link."""

import re
from typing import Any

import numpy as np

from keepmark.analysis.evidence import ImageEvidence
from keepmark.analysis.lone.definitions import image_definitions
from keepmark.analysis.lone.discarded import discarded_sections, with_discarded
from keepmark.analysis.lone.extents import Extents
from keepmark.analysis.lone.graph import ImageGraph
from keepmark.analysis.lone.inputs import InputSections, ListedInputs
from keepmark.analysis.lone.mapfile import LinkMap, read_map, refuse_other_build
from keepmark.analysis.lone.members import member_parts
from keepmark.analysis.lone.origins import FileRows, atom_files, atom_sources
from keepmark.analysis.lone.roots import entry_point, find_roots, unreached_heads
from keepmark.analysis.lone.symbols import SymbolRole, SymbolTable, initialiser_slots
from keepmark.analysis.recording.writer import Analysis
from keepmark.graph.edges import Edges, Graph
from keepmark.graph.kinds import NO_NODE, Edge, Root
from keepmark.graph.mark import mark
from keepmark.link.elf.options import read_options
from keepmark.link.facts import Linker, NameTrait, State
from keepmark.link.model import GcPlan, Link
from keepmark.link.nodes import Pieces
from keepmark.link.script.sources import parse_scripts
from keepmark.link.verdict import Outcome
from keepmark.model.evidence import UNKNOWN_FILE, EdgeSource, EvidenceKind, ImageFacts
from keepmark.objects.contents import Format, open_contents
from keepmark.objects.elf import constants as elf
from keepmark.objects.elf.aranges import dropped_code_size
from keepmark.objects.elf.debug_link import named_sections
from keepmark.objects.elf.image import LinkedElf
from keepmark.objects.elf.memory import Memory
from keepmark.objects.layout import joined_by_name, read_layout
from keepmark.objects.places import place_keys
from keepmark.objects.strings import Names
from keepmark.objects.tables import appended
from keepmark.objects.traits import NO_ROW, Trait
from keepmark.record import codec
from keepmark.record.coders import Part
from keepmark.record.columns import column
from keepmark.record.schema import NameUseTable, SiteTable


def analyse_image(evidence: ImageEvidence) -> Analysis:
    return _Assembler(evidence).analysis()


class _Assembler:
    def __init__(self, evidence: ImageEvidence) -> None:
        self._evidence = evidence
        self._memory = memory = Memory(LinkedElf(open_contents(evidence.image)))
        self._map = read_map(evidence.link_map) if evidence.link_map else LinkMap()
        self._symbols = symbols = SymbolTable(memory, self._map.assigned)
        if evidence.link_map:
            refuse_other_build(self._map, memory, symbols)
        self._listed = listed = ListedInputs(self._map, memory)
        self._has_symbols = bool((symbols.role == SymbolRole.DEFINITION).any())
        self._slots = initialiser_slots(memory, symbols) if self._has_symbols else {}
        limits = np.append(listed.start, listed.end)
        self._extents = extents = Extents(memory, symbols, limits)
        slots = (each + offset for each in self._slots.values() for offset in (0, memory.word_size))
        cuts = np.concatenate([limits, *slots, *[entry_point(memory)] * self._has_symbols])
        self._graph = graph = ImageGraph(memory, symbols, extents, cuts)
        self._has_edges = graph.edge_source is not EdgeSource.NONE
        self._roots = (
            find_roots(memory, symbols, extents, graph, self._slots, self._map.forced)
            if self._has_edges
            else {}
        )
        self._inputs = InputSections(memory, symbols, extents, graph, listed, list(self._roots.values()))

        self._files, self._names = FileRows(), Names()
        self._discarded = list(discarded_sections(self._map, set(symbols.names), self._files))
        dropped_code = [each.size for each in self._map.discarded if each.name.startswith(b".text")]
        self._dropped_code_size = (
            max(dropped_code, default=0) if self._map.discarded else dropped_code_size(memory.image)
        )
        self._cut_into_nodes()

    def _cut_into_nodes(self) -> None:
        """The sections are the inputs, then one for each bound, then the discarded."""
        graph, inputs, atoms = self._graph, self._inputs, self._graph.atoms
        count = len(inputs.firsts) + len(graph.bounds) + len(self._discarded)
        is_named = atoms.extent[inputs.atoms] != NO_ROW
        is_split = (np.bincount(inputs.section, minlength=count) > 1) & (
            np.bincount(inputs.section[is_named], minlength=count) > 0
        )
        is_split[inputs.section[inputs.own_sizes < inputs.sizes]] = True
        is_piece = is_split[inputs.section] & is_named
        self._section_start = np.zeros(graph.size, np.int64)  # by vertex
        self._section_start[inputs.atoms] = atoms.start[inputs.firsts][inputs.section]
        self._offsets = (atoms.start - self._section_start[: len(atoms)])[inputs.atoms]
        keys = place_keys(inputs.section, self._offsets)
        self._pieces = Pieces(is_split, inputs.section[is_piece], keys[is_piece], inputs.own_sizes[is_piece])
        self._piece_starts = self._offsets[is_piece]
        self._node = np.full(graph.size + 1, NO_NODE)  # by vertex; the last stands for NO_ROW
        self._node[inputs.atoms] = self._pieces.node_at(inputs.section, self._offsets)
        self._node[len(atoms) : graph.size] = len(inputs.firsts) + np.arange(len(graph.bounds))

    def analysis(self) -> Analysis:
        graph = self._graph
        name_uses = self._name_uses()
        link = self._link()
        has_map, has_files = bool(self._map.path), bool((self._symbols.type == elf.STT_FILE).any())
        facts = ImageFacts(graph.edge_source, self._has_symbols, self._has_locals(), has_map, has_files)
        layout = joined_by_name(read_layout(self._memory.image.contents).sections)
        row_of = {each.name: row for row, each in enumerate(layout)}
        outputs = np.full(len(link.sections.file), NO_ROW, np.int32)
        areas = graph.atoms.area[self._inputs.firsts]
        by_area = np.array([row_of[each.name] for each in self._memory.areas], np.int32)
        outputs[: len(areas)] = by_area[areas]
        parts: dict[Part[Any], Any]
        parts = {codec.IMAGE_FACTS: facts, codec.SITES: self._sites(), codec.NAME_USES: name_uses}
        if regions := parse_scripts(self._evidence.scripts).regions:
            parts[codec.REGION_ATTRIBUTES] = {each.name: each.attributes for each in regions}
        if self._has_edges:
            nodes = self._node[: len(graph.atoms)]
            parts |= member_parts(self._memory, graph.atoms, link, nodes, by_area, self._files.system)
        return Analysis(
            link,
            Linker(self._map.linker or self._signed_linker(), ()),
            self._outcome(link),
            {},
            self._files.system,
            evidence=EvidenceKind.IMAGE,
            parts=parts,
            outputs=outputs,
            memory_scripts=self._evidence.scripts,
            map_regions=self._map.regions,
        )

    def _signed_linker(self) -> str:
        """lld writes its name into `.comment`."""
        contents = self._memory.image.contents
        note = named_sections(contents).get(b".comment")
        text = bytes(contents.data[note.offset : note.offset + note.size]) if note else b""
        return "lld" if re.search(rb"Linker: [^\0]{0,40}LLD", text) else "unknown"

    def _has_locals(self) -> bool:
        """A program may have no statics. `strip -x` leaves file symbols, but also things with no name."""
        symbols, atoms, arcs = self._symbols, self._graph.atoms, self._graph.arcs
        if (symbols.binding[self._extents.rows] == elf.STB_LOCAL).any():
            return True
        if self._memory.target.machine in (elf.EM_ARM, elf.EM_AARCH64) and not len(self._extents.marks):
            return False  # Their mapping symbols are local too.
        rows = np.flatnonzero((atoms.extent == NO_ROW) & np.isin(np.arange(len(atoms)), arcs.target))
        areas = [self._memory.areas[each] for each in atoms.area[rows].tolist()]
        is_variable = any(each.flags & elf.SHF_WRITE and not each.is_code for each in areas)
        is_function = np.isin(rows[[each.is_code for each in areas]], arcs.source).any()
        return bool((symbols.type == elf.STT_FILE).any() and not (is_variable or is_function))

    def _link(self) -> Link:
        memory, symbols, graph, names = self._memory, self._symbols, self._graph, self._names
        sources, units = atom_sources(
            memory, symbols, self._extents, graph, self._evidence.find_sources, self._dropped_code_size
        )
        if self._listed.rows:
            objects = [*(each.file for each in self._listed.rows), ""]
            listed = np.array(objects, object)[self._listed.at(graph.atoms.start)].tolist()
        else:
            listed = None
        files = atom_files(memory, symbols, graph, units, listed, self._files)
        sections, section_names = self._inputs.table(files, self._slots)
        if listed and len(mixed := self._inputs.mixed(files)):
            sections.file[mixed] = self._files.number(UNKNOWN_FILE)
        sections = appended(sections, len(graph.bounds), traits=Trait.SYNTHETIC, group=NO_ROW, linked=NO_ROW)
        sections = with_discarded(sections, self._discarded)
        by_symbol = np.array([*sources, *[""] * (len(graph.bounds) + 1)], object)[graph.vertex_of].tolist()
        own_files = np.append(files, np.zeros(len(graph.bounds) + 1, files.dtype))[graph.vertex_of]
        definitions, nodes, name_winners = image_definitions(
            symbols,
            self._node[graph.vertex_of],
            own_files,
            by_symbol,
            self._discarded,
            sections,
            self._pieces,
            names,
        )
        edges = Edges.of(self._node[graph.arcs.source], self._node[graph.arcs.target], graph.arcs.kind)
        traits = np.zeros(len(names), np.uint8)
        traits[definitions.name[np.isin(definitions.node, edges.targets)]] = NameTrait.REFERENCED
        options = read_options([])._replace(
            gc_sections=True, is_dynamic=memory.image.is_dynamic, machine=memory.target.machine
        )
        return Link(
            format=Format.ELF,
            files=self._files.rows,
            sections=sections,
            section_names=section_names.extended(
                [b""] * len(graph.bounds) + [each.name for each in self._discarded]
            ),
            names=names,
            name_traits=traits,
            name_winners=name_winners,
            definitions=definitions,
            nodes=nodes,
            is_duplicate=np.zeros(len(sections.file), bool),
            edges=Edges.join([edges, self._pieces.edges()]),
            options=options._asdict(),
            scripts=[],
        )

    def _outcome(self, link: Link) -> Outcome:
        count, lost = len(link.sections.file), [each.state for each in self._discarded]
        states = np.full(count, State.KEPT if self._has_edges else State.KEPT_UNEXPLAINED, np.uint8)
        states[count - len(lost) :] = lost
        roots = {kind: np.setdiff1d(self._node[self._roots.get(kind, [])], NO_NODE) for kind in Root}
        roots[Root.VECTOR_TABLE] = link.nodes.section[roots[Root.VECTOR_TABLE]]  # as KEEP would hold it
        graph = Graph.of(len(link.nodes.section), link.edges)
        is_unreached = (states == State.KEPT)[link.nodes.section] & ~mark(graph, roots).live
        roots[Root.UNEXPLAINED] = unreached_heads(link.edges, is_unreached)
        follows, reported = np.ones(len(link.edges.kinds), bool), np.zeros(count, bool)
        plan = GcPlan(roots, follows, states == State.DISCARDED, reported)
        return Outcome(plan, mark(graph, roots), states, np.full(count, NO_ROW, np.int32))

    def _sites(self) -> SiteTable:
        """Where each reference stands, if debug information can turn that into a line."""
        uses, has_lines = self._graph.uses, self._memory.debug_size > 0
        uses = uses.where((uses.kind == Edge.REFERENCE) & (uses.target < self._graph.size) & has_lines)
        uses = uses.where(np.argsort(self._node[uses.source], kind="stable"))
        return SiteTable(
            source=column(self._node[uses.source]),
            target=column(self._node[uses.target]),
            offset=column(uses.place - self._section_start[uses.source]),
            has_lines=column(np.full(len(self._files.rows), has_lines)),
            piece_start=column(self._piece_starts),
            dropped_code_size=column([self._dropped_code_size]),
        )

    def _name_uses(self) -> NameUseTable:
        graph = self._graph
        uses = graph.uses.where(graph.uses.target >= graph.size)
        imports, which = np.unique(uses.target - graph.size, return_inverse=True)
        names = self._names.intern([graph.dynamic_names[row] for row in imports.tolist()])[which]
        uses = uses.where(order := np.argsort(names, kind="stable"))
        offsets = uses.place - self._section_start[uses.source]
        return NameUseTable(column(names[order]), column(self._node[uses.source]), column(offsets))
