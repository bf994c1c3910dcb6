"""Where an image is entered from outside, and the heads of whatever none of those places reaches."""

import numpy as np
import rustworkx

from keepmark.analysis.lone.avr_layout import startup_code
from keepmark.analysis.lone.extents import Extents
from keepmark.analysis.lone.graph import ImageGraph
from keepmark.analysis.lone.relocations import copied_variables
from keepmark.analysis.lone.symbols import SymbolRole, SymbolTable
from keepmark.graph.arrays import Ints, Mask
from keepmark.graph.edges import Edges
from keepmark.graph.kinds import Root
from keepmark.link.elf.gc import SECURE_ENTRY_PREFIX
from keepmark.names import VECTOR_SECTIONS
from keepmark.objects.elf import constants as elf
from keepmark.objects.elf.memory import Memory, row_holding
from keepmark.objects.traits import NO_ROW

MOST_VECTORS = 16 + 496  # on Armv7-M
DT_INIT, DT_FINI = 12, 13


def entry_point(memory: Memory) -> Ints:
    """A shared library has 0 for none, but a firmware may start there."""
    entry = memory.entry & ~1 if memory.target.machine == elf.EM_ARM else memory.entry
    return np.array([entry] if entry or not memory.is_relocated else [], np.int64)


def find_roots(
    memory: Memory,
    symbols: SymbolTable,
    extents: Extents,
    graph: ImageGraph,
    slots: dict[str, Ints],
    forced: frozenset[bytes],
) -> dict[Root, Ints]:
    """Vertices of the graph. `forced` has the names that a map shows the link itself to have asked for."""
    rows = [row for row, name in enumerate(symbols.names if forced else ()) if name in forced]
    rows = [row for row in rows if symbols.start[row] not in entry_point(memory)]  # It needs no `-u`.
    atoms, exports = graph.atoms, SymbolTable(memory, kind=elf.SHT_DYNSYM)
    called = memory.image.dynamic_values(DT_INIT, DT_FINI)
    is_secure_entry = symbols.strings.start_with(SECURE_ENTRY_PREFIX)
    is_exported = (exports.binding != elf.STB_LOCAL) & (exports.role == SymbolRole.DEFINITION)
    # A library's variable is copied in, and then exported, only because the program refers to it.
    is_exported &= ~(
        np.isin(exports.start, copied_variables(memory)) & np.isin(atoms.at(exports.start), graph.arcs.target)
    )
    is_note = np.array([each.type == elf.SHT_NOTE for each in memory.areas], bool)[atoms.area]
    is_startup = memory.where(atoms.start, ".init", ".fini")
    is_startup |= row_holding(*startup_code(memory, symbols), atoms.start) != NO_ROW
    # Every linker keeps these, for DT_INIT and DT_FINI, even where it writes no dynamic section.
    is_kept = symbols.strings.equal(b"_init", b"_fini") & (symbols.role == SymbolRole.DEFINITION)
    is_startup |= np.isin(
        np.arange(len(atoms)), graph.vertex_of[is_kept & (symbols.binding != elf.STB_LOCAL)]
    )
    roots = {
        Root.ENTRY: atoms.at(entry_point(memory)),
        Root.INIT_FINI: np.append(
            atoms.at(np.concatenate([np.array(called, np.uint64).astype(np.int64), *slots.values()])),
            np.flatnonzero(is_startup),
        ),
        Root.COMMAND_LINE: graph.vertex_of[[row for row in rows if symbols.binding[row] != elf.STB_LOCAL]],
        Root.EXPORTED: np.append(atoms.at(exports.start[is_exported]), graph.vertex_of[is_secure_entry]),
        Root.NO_GC: np.flatnonzero(is_note),
        Root.VECTOR_TABLE: _vector_table(memory, symbols, extents, graph),
    }
    return {kind: vertices[vertices != NO_ROW] for kind, vertices in roots.items()}


def _vector_table(memory: Memory, symbols: SymbolTable, extents: Extents, graph: ImageGraph) -> Ints:
    """A section of a usual name, or what a Cortex-M reads: a stack pointer, the entry, then handlers."""
    atoms = graph.atoms
    found = [np.flatnonzero(memory.where(atoms.start, *VECTOR_SECTIONS))]
    handlers = symbols.value[symbols.is_thumb]
    is_referred_to = np.isin(np.arange(len(atoms)), graph.arcs.target)
    is_data = ~np.append(extents.is_function, False)[atoms.extent]
    stack, reset = memory.read(atoms.start), memory.read(atoms.start + 4)
    # Where the entry point is not the reset handler, the table still starts its section.
    is_first = np.isin(atoms.start, memory.starts) & np.isin(memory.read(atoms.start + 8), handlers)
    is_table = is_data & (stack != 0) & (stack % 4 == 0) & np.isin(reset, handlers)
    for first in np.flatnonzero(is_table & ((reset == memory.entry | 1) | is_first)).tolist():
        sites = atoms.start[first] + 4 * np.arange(1, MOST_VECTORS)
        words = memory.read(sites)
        is_vector = ((words == 0) | np.isin(words, handlers)) & (memory.area_at(sites) == atoms.area[first])
        end = sites[np.argmin(np.append(is_vector[:-1], False))]
        # Start-up code may give the core's vectors and the chip's as tables of their own.
        last = first + 1
        while last < len(atoms) and atoms.end[last] <= end and not is_referred_to[last]:
            last += 1
        found.append(np.arange(first, last))
    return np.concatenate(found)


def unreached_heads(edges: Edges, is_unreached: Mask) -> Ints:
    """The fewest of these nodes that lead to all the rest. Of a cycle it is the first."""
    nodes = np.flatnonzero(is_unreached)
    edges = edges.where(is_unreached[edges.sources] & is_unreached[edges.targets])
    sources, targets = np.searchsorted(nodes, edges.sources), np.searchsorted(nodes, edges.targets)
    graph: rustworkx.PyDiGraph[None, None] = rustworkx.PyDiGraph()
    graph.add_nodes_from([None] * len(nodes))
    graph.add_edges_from_no_data(list(zip(sources.tolist(), targets.tolist(), strict=True)))
    first = np.arange(len(nodes))
    for cycle in rustworkx.strongly_connected_components(graph):
        if len(cycle) > 1:
            first[cycle] = min(cycle)
    heads: Ints = nodes[np.setdiff1d(first, first[targets][first[sources] != first[targets]])]
    return heads
