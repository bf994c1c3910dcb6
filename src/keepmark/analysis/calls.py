"""The chains that a program follows, where they differ from those that its linker follows.

A linker keeps a section whole. It never learns of a call from one function of a section to another, which
the assembler has already resolved, nor which variable GCC means by a distance from a section anchor. The
image's code shows both. So this decodes the code that may hold such references, and then finds each node's
chain again, with "shares its section with" as the last resort. Nothing here changes what is kept.
"""

import numpy as np

from keepmark.analysis.recording.referrers import index_edges
from keepmark.graph.arrays import Ints, Mask, among
from keepmark.graph.edges import Edges, Graph
from keepmark.graph.kinds import UNREACHED, WEAK_ROOTS, Edge, Root
from keepmark.graph.mark import mark
from keepmark.hosts import as_bytes, as_text
from keepmark.model.evidence import EvidenceKind
from keepmark.objects.code.references import Basis
from keepmark.objects.contents import Contents, Format, open_contents
from keepmark.objects.elf import constants as elf
from keepmark.objects.elf.debug_link import named_sections
from keepmark.objects.elf.image import LinkedElf
from keepmark.objects.elf.layout import Records
from keepmark.objects.elf.memory import THREAD_LOCAL, Memory, row_holding
from keepmark.objects.strings import Strings
from keepmark.objects.traits import NO_ROW, SymbolKind, Trait
from keepmark.record import codec
from keepmark.record.columns import column
from keepmark.record.reader import Record
from keepmark.record.schema import CallTable, ReferrerTable


def find_calls(record: Record) -> tuple[CallTable, ReferrerTable]:
    """With an index of the edges by which the program uses things. The record must have its image at hand."""
    homes, is_live = np.asarray(record.nodes.section, np.int64), np.asarray(record.nodes.cause) != UNREACHED
    sources, targets, kinds, followed = map(np.asarray, record.edges)
    is_kept = (followed != 0) & is_live[sources] & is_live[targets]
    edges = Edges.of(sources[is_kept], targets[is_kept], kinds[is_kept])
    callers, callees, offsets = _decoded(record, edges, homes)
    edges = Edges.join([edges, Edges.of(callers, callees, Edge.REFERENCE)])

    nodes, root_kinds = map(np.asarray, record.roots)
    roots = {kind: nodes[root_kinds == kind] for kind in Root}
    strong = {kind: each for kind, each in roots.items() if kind not in WEAK_ROOTS}
    starts = np.concatenate(list(strong.values()))
    uses = edges.where(~_is_sharing(edges, homes, starts))
    marking = mark(Graph.of(len(homes), uses), strong)
    index = index_edges(Edges.join([uses, Edges.of(len(homes), starts, Edge.ROOT)]), marking.parent)
    marking = mark(Graph.of(len(homes), edges), roots, marking)
    order = np.argsort(callees, kind="stable")
    return CallTable(*map(column, (*marking, callers[order], callees[order], offsets[order]))), index


def _is_sharing(edges: Edges, homes: Ints, roots: Ints) -> Mask:
    """Which edges lead from one part of a section to another for no reason but that the two lie together."""
    sources, targets, kinds = edges
    is_inner = kinds == Edge.SAME_SECTION
    # A section that is a root, or that lies between a table's bounds, is wanted with all that it holds.
    is_wanted, refers = np.zeros((2, len(homes)), bool)
    is_wanted[np.concatenate([roots, targets[~is_inner & (kinds != Edge.REFERENCE)]])] = True
    # Any other is only the way to its unwind data and its group, unless its unnamed bytes refer onward.
    refers[sources[kinds == Edge.REFERENCE]] = True
    is_upward = homes[sources] == targets
    is_sharing: Mask = is_inner & np.where(is_upward, (is_wanted | refers)[targets], ~is_wanted[sources])
    return is_sharing


def _decoded(record: Record, edges: Edges, homes: Ints) -> tuple[Ints, Ints, Ints]:
    """The references that have no relocation of their own: source, target, and offset in the section."""
    none = homes[:0]
    addresses, sites = record.part(codec.ADDRESSES), record.part(codec.SITES)
    if (
        record.format is not Format.ELF
        or record.evidence is not EvidenceKind.WATCHED
        or not (addresses and sites)
    ):
        return none, none, none
    # The nodes whose address is known, in its order
    defined = np.asarray(record.definitions.node)
    is_per_thread = np.take(record.sections.flags, homes[defined]).astype(np.int64) & elf.SHF_TLS != 0
    is_per_thread &= np.take(record.nodes.weight, defined) > 0
    is_placed = (np.asarray(addresses.output) >= 0) | is_per_thread
    rows = np.flatnonzero(is_placed & (np.take(record.nodes.size, defined) > 0))
    places = np.take(addresses.address, rows).astype(np.int64) + is_per_thread[rows] * THREAD_LOCAL
    starts, first = np.unique(places, return_index=True)
    nodes = np.take(record.definitions.node, rows[first]).astype(np.int64)
    ends = starts + np.take(record.nodes.size, nodes).astype(np.int64)

    is_piece = np.arange(len(homes)) >= len(record.sections.file)
    is_code = np.take(record.sections.traits, homes) & Trait.CODE.value != 0
    references = edges.where(edges.kinds == Edge.REFERENCE)
    may_hide = is_piece.copy()
    if record.options["machine"] != elf.EM_X86_64:  # which has no use for section anchors
        is_shared = np.isin(homes, homes[is_piece & ~is_code])
        may_hide[references.sources[is_shared[references.targets]]] = True
        # An anchor may stay in a register across a call within the file, which only the callee shows.
        files = np.take(record.sections.file, homes)
        may_hide |= np.isin(files, files[may_hide & is_code])
    places, meant, bases = references_from(record, starts[(may_hide & is_code)[nodes]])

    source, target = (row_holding(starts, ends, each) for each in (places, meant))
    rows = np.flatnonzero((source != NO_ROW) & (target != NO_ROW) & (source != target))
    node_starts = np.append(np.zeros(len(record.sections.file), np.int64), sites.piece_start).astype(np.int64)
    past, source, target = places[rows] - starts[source[rows]], nodes[source[rows]], nodes[target[rows]]
    # A number that only looks like an address is ruled out, unless the linker too sees a way to its section.
    users = references.sources.astype(np.int64) << 32
    is_anchored = ~is_code[target] & among(source << 32 | homes[target], users | homes[references.targets])
    # An anchor has the address of some variable. Code that may pass it on means that, if nothing else does.
    is_sure = bases[rows] == Basis.CERTAIN
    is_used = among(target, np.append(target[is_anchored & is_sure], references.targets))
    is_anchored &= is_sure | ((bases[rows] == Basis.BASE) & ~is_used)
    is_new = (homes[source] == homes[target]) | is_anchored
    is_new &= ~among(source << 32 | target, users | references.targets)
    return source[is_new], target[is_new], (node_starts[source] + past)[is_new]


class _Unstripped(LinkedElf):
    """An image, with the symbols that its record has and `strip` has since removed."""

    def __init__(self, contents: Contents, record: Record) -> None:
        super().__init__(contents)
        self._record = record

    def symbol_table(self, table_type: int = elf.SHT_SYMTAB) -> tuple[Records, Strings]:
        table, names = super().symbol_table(table_type)
        record, addresses = self._record, self._record.part(codec.ADDRESSES)
        if table_type != elf.SHT_SYMTAB or not addresses:
            return table, names
        numbers = {
            as_text(name): self.sections.index(each) for name, each in named_sections(self.contents).items()
        }
        sections = np.array([numbers.get(each.name, elf.SHN_ABS) for each in record.footprint.outputs], int)
        outputs, values = np.asarray(addresses.output), np.asarray(addresses.address).astype(np.uint64)
        is_function = np.asarray(record.definitions.kind) == SymbolKind.FUNCTION
        is_left = np.isin(values, table["value"][table["info"] & 0xF != elf.STT_SECTION])
        if self.header.target.machine == elf.EM_ARM:
            is_left |= is_function & np.isin(values + 1, table["value"])
            # A record does not say which functions are Thumb code, so all are taken to be like the entry.
            values = values + (is_function & bool(self.header.entry & 1))
        rows = np.flatnonzero((outputs >= 0) & ~is_left)
        added = np.zeros(len(rows), table.dtype)
        added["value"], added["section"] = values[rows], sections[outputs[rows]]
        added["size"] = np.take(record.definitions.size, rows)
        is_data = np.take(record.definitions.kind, rows) == SymbolKind.DATA
        types = np.select([is_function[rows], is_data], [elf.STT_FUNC, elf.STT_OBJECT], elf.STT_NOTYPE)
        added["info"] = elf.STB_GLOBAL << 4 | types
        return np.append(table, added), names.extended(list(map(as_bytes, record.symbols(rows.tolist()))))


def references_from(record: Record, functions: Ints) -> tuple[Ints, Ints, Ints]:
    """For each reference in these functions: its address, its target, and BASE, ONLY_BASE or CERTAIN."""
    from keepmark.analysis.lone.extents import Extents
    from keepmark.analysis.lone.references import Judge, can_decode, decoded_references
    from keepmark.analysis.lone.symbols import SymbolTable

    contents, none = open_contents(record.image_path), functions[:0]
    if not len(functions) or contents.format is not Format.ELF:  # A script may ask for raw bytes.
        return none, none, none
    memory = Memory(_Unstripped(contents, record))
    if not can_decode(memory):
        return none, none, none
    symbols = SymbolTable(memory)
    extents = Extents(memory, symbols)
    if not len(extents.start):
        return none, none, none
    decoded = decoded_references(memory, symbols, extents, functions)
    found = Judge(memory, symbols, extents).sift(decoded, None)
    bases = np.full(len(found.site), Basis.CERTAIN)
    for basis in Basis.BASE, Basis.ONLY_BASE:
        bases[found.among(decoded.where(decoded.basis == basis))] = basis
    return found.source, found.target, bases
