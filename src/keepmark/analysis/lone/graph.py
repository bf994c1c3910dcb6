"""The atoms of an image and the edges between them. Each bound is a vertex too, after the atoms."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from keepmark.analysis.lone.atoms import Atoms
from keepmark.analysis.lone.avr import avr_references, can_decode_avr
from keepmark.analysis.lone.bounds import bound_references, clone_table_references, out_of_padding
from keepmark.analysis.lone.extents import Content, Extents
from keepmark.analysis.lone.got import through_got
from keepmark.analysis.lone.neighbours import is_out_of_scope, runs_on, to_own_ends
from keepmark.analysis.lone.references import Judge, can_decode, decoded_references
from keepmark.analysis.lone.relocations import (
    Emitted,
    dynamic_references,
    emitted_relocations,
    has_emitted_addends,
)
from keepmark.analysis.lone.symbols import SymbolRole, SymbolTable
from keepmark.analysis.lone.unwind import caught_types, unwind_references
from keepmark.graph.arrays import Ints, Mask, ranges
from keepmark.graph.kinds import Edge
from keepmark.model.evidence import EdgeSource
from keepmark.names import COLD_PART
from keepmark.objects.code.references import Basis, References
from keepmark.objects.elf import constants as elf
from keepmark.objects.elf.memory import IMPORTS, Memory
from keepmark.objects.traits import NO_ROW

MOST_STUBS = 4  # on one way, such as a veneer and the two halves of an entry of the PLT


class Arcs(NamedTuple):
    source: Ints
    target: Ints
    kind: Ints
    place: Ints  # the address of the instruction or word that makes it

    def where(self, chosen: Mask | Ints) -> "Arcs":
        return Arcs(*(column[chosen] for column in self))


class ImageGraph:
    def __init__(self, memory: Memory, symbols: SymbolTable, extents: Extents, cuts: Ints) -> None:
        """`cuts` are further addresses at which atoms must start."""
        self._memory, self._symbols, self._extents = memory, symbols, extents
        dynamic = SymbolTable(memory, kind=elf.SHT_DYNSYM)
        self.dynamic_names = dynamic.names
        self.edge_source, found, unwinding, emitted = _references(memory, symbols, dynamic, extents)
        self.atoms = atoms = Atoms(memory, extents, References.join([found, unwinding]), cuts)
        self.bounds = np.flatnonzero(symbols.role == SymbolRole.BOUND)
        self.size = len(atoms) + len(self.bounds)
        self.vertex_of = np.where(
            symbols.role == SymbolRole.NONE, NO_ROW, atoms.at(symbols.start)
        )  # by symbol
        self.vertex_of[self.bounds] = len(atoms) + np.arange(len(self.bounds))

        tables = np.unique(atoms.at(unwinding.target))
        tables = tables[(tables != NO_ROW) & ~np.append(extents.is_function, False)[atoms.extent[tables]]]
        types = caught_types(memory, symbols, atoms.start[tables], atoms.end[tables], found)
        parts = [
            *self._arcs_to_addresses(found),
            self._arcs(unwinding.source, atoms.at(unwinding.target), Edge.UNWIND),
            self._arcs(types.source, atoms.at(types.target)),
        ]
        if emitted:
            parts.append(self._arcs(emitted.named.site, self.vertex_of[emitted.named.symbol]))
        cold = self._cold_parts()
        self.cold_parts = cold.target
        if self.edge_source is not EdgeSource.NONE:
            parts += [cold, *self._section_bounds()]
        # Every place that refers. A target past the last vertex is an import: a row of `dynamic_names`.
        uses = self._through_stubs(_joined(parts))
        self.uses = _joined([uses, self._vtable_groups(uses)])
        self.arcs = _distinct(self.uses.where(self.uses.target < self.size))

    def _arcs(self, places: Ints, targets: Ints, kind: Edge = Edge.REFERENCE) -> Arcs:
        return Arcs(self.atoms.at(places), targets, np.full(len(places), kind, np.uint8), places)

    def _arcs_to_addresses(self, found: References) -> Iterator[Arcs]:
        only_bases = found.where(found.basis == Basis.ONLY_BASE)
        found = found.where(found.basis != Basis.ONLY_BASE)
        is_clone_table, end = clone_table_references(self._symbols, self._extents, found)
        yield self._arcs(found.source[is_clone_table], np.repeat(self.vertex_of[end], is_clone_table.sum()))
        found = found.where(~is_clone_table)
        sources, targets = self.atoms.at(found.source), self.atoms.at(found.target)
        is_import = (found.target >= IMPORTS) & (found.target < IMPORTS + len(self.dynamic_names))
        yield self._arcs(found.source, found.target - IMPORTS + self.size).where(is_import)
        # A call means the code that is there.
        takers = np.where(found.basis == Basis.BRANCH, NO_ROW, self._routines(sources, targets)[sources])
        is_bound, pairs = bound_references(self._memory, self._symbols, self._extents, takers, found.target)
        rows, bounds = np.array(pairs, np.int64).reshape(-1, 2).T
        yield self._arcs(found.source[rows], self.vertex_of[bounds])
        is_derived = (found.basis == Basis.OFFSET) | (found.basis == Basis.ACCESS)
        is_bound |= is_derived & np.isin(found.site, found.site[is_bound & ~is_derived])
        # A loop may run from before its array or to its end. That counts only for what nothing else explains.
        bases = found.where(~is_derived & np.isin(found.site, found.site[is_derived]) & (targets != NO_ROW))
        bases = bases.where(np.argsort(bases.site, kind="stable"))
        base = np.append(self.atoms.at(bases.target), [NO_ROW])[np.searchsorted(bases.site, found.site)]
        # Code that has no use for the variable at its base has no use for the end of that either.
        is_anchored = np.isin(found.site, bases.site[bases.among(only_bases)])
        is_anchored &= ~np.isin(found.site, found.site[is_derived & (targets == base)])
        is_array = np.append(self.atoms.end - self.atoms.start > self._memory.word_size, True)[base]
        is_end = (found.target == np.append(self.atoms.end, [0])[base]) & is_array & ~is_anchored
        is_doubtful = (found.basis == Basis.OFFSET) & ((targets < base) | is_end)
        # An address that serves only to reach what follows lies in its own variable by chance.
        leads_on = np.isin(found.site, found.site[(found.basis == Basis.ACCESS) & (targets > base)])
        leads_on &= ~np.isin(found.site, found.site[is_derived & (targets == base)])
        is_inner = ~np.isin(found.target, self.atoms.start)
        is_doubtful |= ~is_derived & leads_on & is_inner
        is_sure = is_derived & ~is_doubtful & (targets != NO_ROW)
        is_doubtful |= found.among(only_bases) & np.isin(found.site, found.site[is_sure & (targets != base)])
        is_doubtful &= np.isin(targets, targets[~is_doubtful & ~is_bound & (sources != targets)])
        is_meant = ~is_bound & ~is_doubtful & ~self._is_reserved_room()[targets]
        is_meant[is_meant] = ~is_out_of_scope(self._symbols, self._extents, found.where(is_meant))
        yield self._arcs(found.source, targets).where(is_meant)

    def _is_reserved_room(self) -> Mask:
        """By atom, and then for NO_ROW. Unless locals were stripped, zeros with no name are no variable.

        They are room that the script set aside, such as a heap, into which a number may point by chance.
        """
        symbols, atoms = self._symbols, self.atoms
        has_locals = (
            (symbols.binding == elf.STB_LOCAL) & (symbols.area != NO_ROW) & (symbols.type != elf.STT_SECTION)
        ).any()
        return np.append(atoms.is_zero & (atoms.extent == NO_ROW) & has_locals, False)

    def _routines(self, sources: Ints, targets: Ints) -> Ints:
        """For each atom, and then for NO_ROW: the first atom of its routine. The arguments are references.

        Labels cut assembly into several atoms, and its literal pool may lie after the end of its symbol.
        """
        atoms, extents = self.atoms, self._extents
        is_first = ~np.append(runs_on(self._symbols, extents), True)[atoms.extent]
        is_first |= atoms.area != np.roll(atoms.area, 1)
        rows = np.arange(len(atoms))
        firsts = np.append(np.maximum.accumulate(rows * is_first), NO_ROW)
        is_code = np.append(extents.content_at(atoms.start) >= Content.CODE, False)
        is_pooled = np.isin(rows, targets[(firsts[sources] == firsts[targets]) & is_code[sources]])
        return np.append(np.where(is_pooled | (atoms.extent != NO_ROW), firsts[:-1], rows), NO_ROW)

    def _cold_parts(self) -> Arcs:
        """GCC moves unlikely code to `f.cold`, which perhaps only a jump table or a landing pad leads to."""
        symbols = self._symbols
        rows = np.flatnonzero(symbols.is_function & (symbols.role == SymbolRole.DEFINITION)).tolist()
        file = np.cumsum(symbols.type == elf.STT_FILE).tolist()
        parts = {
            row: cold[1]
            for row in rows
            if b".cold" in (name := symbols.names[row]) and (cold := re.fullmatch(COLD_PART, name))
        }
        wanted = set(parts.values())
        rows = [row for row in rows if symbols.names[row] in wanted]
        in_file = {(file[row], symbols.names[row]): row for row in rows}
        is_shared = (symbols.binding != elf.STB_LOCAL) | symbols.is_hidden
        anywhere = {symbols.names[row]: row for row in rows if is_shared[row]}
        pairs = [
            (in_file.get((file[row], name), anywhere.get(name, NO_ROW)), row) for row, name in parts.items()
        ]
        wholes, colds = np.array([pair for pair in pairs if pair[0] != NO_ROW], np.int64).reshape(-1, 2).T
        return self._arcs(symbols.start[wholes], self.vertex_of[colds])

    def _vtable_groups(self, uses: Arcs) -> Arcs:
        """A VTT that nothing uses was kept by the vtables that it lists, since GCC puts them in one group.

        The Itanium C++ ABI describes the VTT in section 2.6.
        """
        tables = np.setdiff1d(self.vertex_of[self._symbols.strings.start_with(b"_ZTT")], uses.target)
        listed = uses.where(np.isin(uses.source, tables) & (uses.target < self.size))
        return Arcs(listed.target, listed.source, np.full_like(listed.kind, Edge.GROUP), listed.place)

    def _section_bounds(self) -> Iterator[Arcs]:
        """`__start_NAME` and `__stop_NAME` stand for all of the section NAME."""
        named = {each.name.encode(errors="replace"): row for row, each in enumerate(self._memory.areas)}
        for symbol in self.bounds.tolist():
            bound = re.fullmatch(rb"__(?:start|stop)_(\w+)", self._symbols.names[symbol])
            if bound and bound[1] in named:
                held = np.flatnonzero(self.atoms.area == named[bound[1]])
                yield Arcs(*np.broadcast_arrays(self.vertex_of[symbol], held, Edge.START_STOP, held * 0))

    def _through_stubs(self, arcs: Arcs) -> Arcs:
        is_stub = np.append(self.atoms.is_stub, np.zeros(len(self.bounds) + len(self.dynamic_names), bool))
        onward = _distinct(arcs.where(is_stub[arcs.source]))
        arcs, done = arcs.where(~is_stub[arcs.source]), []
        for _ in range(MOST_STUBS + 1):
            done.append(arcs.where(~is_stub[arcs.target]))
            arcs = arcs.where(is_stub[arcs.target])
            first, end = (np.searchsorted(onward.source, arcs.target, side) for side in ("left", "right"))
            arcs = arcs.where(np.repeat(np.arange(len(first)), end - first))
            arcs = arcs._replace(target=onward.target[ranges(first, end - first)])
        return _joined(done)


def _references(
    memory: Memory, symbols: SymbolTable, imports: SymbolTable, extents: Extents
) -> tuple[EdgeSource, References, References, Emitted | None]:
    """How they were found; those of code and data, and those of unwinding; and the relocations."""
    nothing = References.join([])
    if len(extents.start) and can_decode_avr(memory) and not has_emitted_addends(memory):
        return EdgeSource.DECODING, avr_references(memory, symbols, extents), nothing, None
    if not len(extents.start) or not (can_decode(memory) or has_emitted_addends(memory)):
        return EdgeSource.NONE, nothing, nothing, None
    emitted, judge = emitted_relocations(memory, symbols), Judge(memory, symbols, extents)
    dynamic, dynamic_sites = dynamic_references(memory, imports)
    found = [dynamic]
    # Even beside relocations there is a need to decode, since a call within one input section has none.
    if can_decode(memory):
        found += [decoded_references(memory, symbols, extents), *judge.words(dynamic_sites)]
    if emitted:
        found.append(_at_decoded_sites(emitted.computed, References.join(found)))
    sifted = judge.sift(References.join(found), emitted)
    sifted = through_got(memory, extents, sifted, dynamic_sites)
    sifted = out_of_padding(memory, symbols, extents, sifted)
    sifted = to_own_ends(symbols, extents, sifted)
    source = EdgeSource.RELOCATIONS if emitted else EdgeSource.DECODING
    return source, sifted, unwind_references(memory, symbols), emitted


def _at_decoded_sites(computed: References, decoded: References) -> References:
    """Each half of an address has a relocation. What decoding tells goes by the site of the first."""
    decoded = decoded.where(np.isin(decoded.basis, (Basis.CERTAIN, Basis.OPERAND)))
    decoded = decoded.where(np.argsort(decoded.source, kind="stable"))
    rows = np.searchsorted(decoded.source, computed.source)
    source, site, target = (np.append(each, [NO_ROW])[rows] for each in decoded[:3])
    is_same = (source == computed.source) & (target == computed.target)
    return computed._replace(site=np.where(is_same, site, computed.site))


def _joined(parts: list[Arcs]) -> Arcs:
    arcs = Arcs(*map(np.concatenate, zip(*parts, strict=True)))
    return arcs.where((arcs.source != NO_ROW) & (arcs.target != NO_ROW) & (arcs.source != arcs.target))


def _distinct(arcs: Arcs) -> Arcs:
    """In order of source; of several between the same two vertices, the first."""
    return arcs.where(np.unique(arcs.source.astype(np.int64) << 32 | arcs.target, return_index=True)[1])
