"""From the tables of ELF objects to a `Link`: symbols resolved, and every edge that some linker follows."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from keepmark.graph.arrays import Ints, Mask
from keepmark.graph.edges import Edges
from keepmark.graph.kinds import NO_NODE, Edge
from keepmark.link import lto, resolve
from keepmark.link.elf.options import Options
from keepmark.link.elf.rules import Rules
from keepmark.link.elf.synthetic import Synthetic
from keepmark.link.facts import LINKER_FILE, NOT_LOADED, InputFile, NameTrait
from keepmark.link.model import Link
from keepmark.link.nodes import Pieces, cut
from keepmark.link.script.sources import Source, parse_scripts
from keepmark.objects.elf import constants as elf
from keepmark.objects.elf.reader import ElfObjects
from keepmark.objects.elf.relocations import read_relocations
from keepmark.objects.elf.unwind import read_unwinding
from keepmark.objects.strings import NO_NAME
from keepmark.objects.tables import Relocations, Sections, Tables, appended
from keepmark.objects.traits import NO_ROW, UNDEFINED, Binding, SymbolKind, Trait, Visibility


class SharedLibrary(NamedTuple):
    names: list[bytes]  # those that it defines or refers to
    is_needed: bool


def assemble(
    objects: ElfObjects,
    tables: Tables,
    files: Sequence[InputFile],
    libraries: Sequence[SharedLibrary],
    options: Options,
    scripts: list[Source],
    rules: Rules,
    evidence: lto.Evidence | None,
) -> Link:
    """`tables` are those of `objects`, with any precursors. The orders of `files` start at 1."""
    files = [*files, InputFile(LINKER_FILE, None, 0)]
    order = np.array([file.order for file in files], np.int32)
    optimised = lto.follow(tables, order, evidence)
    tables = _with_linkonce_groups(optimised.tables) if rules.merges_linkonce else optimised.tables
    synthetic = Synthetic(tables, order, parse_scripts(scripts))
    tables = synthetic.added_to(tables, len(files) - 1)
    spelled = tables.symbols.name
    tables = tables._replace(symbols=tables.symbols._replace(name=_without_default_versions(tables)))
    sections, symbols = tables.sections, tables.symbols

    is_duplicate = resolve.duplicate_sections(tables, order)
    winners = resolve.winning_symbols(tables, order, is_duplicate, rules.strength)
    commons = np.flatnonzero(symbols.binding == Binding.COMMON)
    is_duplicate[symbols.section[commons]] = winners[symbols.name[commons]] != commons

    pieces = cut(sections, symbols)
    own_node = pieces.node_at(symbols.section, symbols.value)
    pointers = _Pointers(tables, pieces, own_node, winners, _referred_names(tables, options, rules))
    is_loaded = order[sections.file] != NOT_LOADED
    # GNU ld follows a retained section even where its group lost.
    followed = (
        is_loaded & (~is_duplicate | sections.has(Trait.RETAIN)) & ~sections.has(Trait.DEBUG | Trait.UNWIND)
    )
    unwinding = read_unwinding(objects, is_loaded[: len(objects.tables.sections.file)], pieces.is_split)
    edges = Edges.join(
        [
            *map(pointers.references, read_relocations(objects, followed, pieces.is_split)),
            Edges.of(pointers.own(unwinding.functions), pointers.resolved(unwinding.needs), Edge.UNWIND),
            *_structure_edges(sections, followed),
            *_synthetic_edges(synthetic, pointers),
            pieces.edges(),
            optimised.edges(own_node),
        ]
    )
    traits = _name_traits(tables, order, libraries)
    traits[symbols.name[unwinding.needs.symbol[unwinding.is_personality]]] |= NameTrait.PERSONALITY.value
    definitions, nodes, name_winners = resolve.list_definitions(tables, spelled, pieces, own_node, winners)
    retaining = np.unique(sections.file[sections.has(Trait.RETAIN)])
    is_gnu = np.isin(objects.os_abi[retaining], (elf.ELFOSABI_GNU, elf.ELFOSABI_FREEBSD))
    options = options._replace(
        machine=objects.target.machine, gnu_abi_files=tuple(retaining[is_gnu].tolist())
    )
    return Link(
        format="elf",
        files=files,
        sections=sections,
        section_names=tables.section_names,
        names=tables.names,
        name_traits=traits,
        name_winners=name_winners,
        definitions=definitions,
        nodes=nodes,
        is_duplicate=is_duplicate,
        edges=edges,
        options=options._asdict(),
        scripts=scripts,
    )


class _Pointers:
    """Which node a relocation points to."""

    def __init__(self, tables: Tables, pieces: Pieces, own_node: Ints, winners: Ints, referred: Ints) -> None:
        symbols = tables.symbols
        self._tables, self._pieces, self._own_node = tables, pieces, own_node
        self._node_of_name = np.append(own_node, NO_NODE).astype(np.int32)[np.append(winners, NO_ROW)]
        self._resolved_node = np.where(
            symbols.binding == Binding.LOCAL, own_node, self._node_of_name[referred]
        )
        self._by_addend = (symbols.kind == SymbolKind.SECTION) & np.append(pieces.is_split, [False] * 2)[
            symbols.section
        ]

    def named(self, name: bytes) -> int:
        return int(self._node_of_name[self._tables.names.find(name)])

    def own(self, relocations: Relocations) -> Ints:
        """In the relocation's own file, whichever definition won."""
        return self._look_up(relocations, self._own_node)

    def resolved(self, relocations: Relocations) -> Ints:
        return self._look_up(relocations, self._resolved_node)

    def references(self, relocations: Relocations) -> Edges:
        sources = self._pieces.node_at(relocations.section, relocations.offset)
        pairs = np.sort(sources.astype(np.int64) << 32 | self.resolved(relocations).astype(np.uint32))
        pairs = pairs[np.diff(pairs, prepend=-1) != 0]
        return Edges.of(pairs >> 32, pairs.astype(np.int32), Edge.REFERENCE)

    def _look_up(self, relocations: Relocations, node_of_symbol: Ints) -> Ints:
        nodes = node_of_symbol[relocations.symbol]
        rows = np.flatnonzero(self._by_addend[relocations.symbol])
        homes = self._tables.symbols.section[relocations.symbol[rows]]
        nodes[rows] = self._pieces.node_at(homes, relocations.addend[rows])
        return nodes


def _with_linkonce_groups(tables: Tables) -> Tables:
    """Before groups, a `.gnu.linkonce.` name made a section one of a kind."""
    rows = np.flatnonzero(
        tables.section_names.start_with(b".gnu.linkonce.") & (tables.sections.group == NO_ROW)
    )
    tables.sections.group[rows] = len(tables.groups.file) + np.arange(len(rows))
    signatures = tables.names.intern(tables.section_names.pick(rows))
    return tables._replace(
        groups=appended(tables.groups, len(rows), file=tables.sections.file[rows], signature=signatures)
    )


def _without_default_versions(tables: Tables) -> Ints:
    """Each symbol's name for resolution: `f@@V1` is also what `f` means."""
    strings = tables.names.strings
    marks = [found.start() for found in re.finditer(rb"@@", strings.data)]
    numbers = np.unique(np.searchsorted(strings.offsets, marks, "right") - 1)
    if not len(numbers):
        return tables.symbols.name
    plain = np.arange(len(strings), dtype=np.int32)
    plain[numbers] = tables.names.intern([name.partition(b"@@")[0] for name in strings.pick(numbers)])
    return plain[tables.symbols.name]


def _referred_names(tables: Tables, options: Options, rules: Rules) -> Ints:
    """The name that each symbol stands for in a relocation, after --wrap."""
    symbols, find = tables.symbols, tables.names.find
    if not options.wrapped:
        return symbols.name
    redirected = np.arange(len(tables.names) + 1, dtype=np.int32)  # the last stands for NO_NAME
    for name in map(os.fsencode, options.wrapped):
        redirected[find(name)], redirected[find(b"__real_" + name)] = find(b"__wrap_" + name), find(name)
    is_wrapped = (symbols.section == UNDEFINED) | rules.wraps_definitions
    return np.where(is_wrapped, redirected[symbols.name], symbols.name)


def _structure_edges(sections: Sections, followed: Mask) -> Iterator[Edges]:
    dependent = np.flatnonzero(followed & (sections.linked != NO_ROW))
    is_index = sections.type[dependent] == elf.SHT_ARM_EXIDX
    yield Edges.of(sections.linked[dependent], dependent, np.where(is_index, Edge.UNWIND, Edge.LINK_ORDER))
    grouped = np.flatnonzero(followed & (sections.group != NO_ROW))
    commons = np.flatnonzero(followed & sections.has(Trait.COMMON))
    for rows, sets, kind in (
        (grouped, sections.group, Edge.GROUP),
        (commons, sections.file, Edge.SAME_SECTION),
    ):
        leaders = resolve.first_of_each(sets[rows], rows, int(sets.max(initial=0)) + 1)[sets[rows]]
        yield Edges.of(rows, leaders, kind)
        yield Edges.of(leaders, rows, kind)


def _synthetic_edges(synthetic: Synthetic, pointers: _Pointers) -> Iterator[Edges]:
    for name, rows in synthetic.bounded.items():
        yield Edges.of(synthetic.section_of[name], rows, Edge.START_STOP)
    for name, operands in synthetic.operands.items():
        if operands:
            yield Edges.of(synthetic.section_of[name], list(map(pointers.named, operands)), Edge.SCRIPT)


def _name_traits(tables: Tables, order: Ints, libraries: Sequence[SharedLibrary]) -> Ints:
    symbols = tables.symbols
    traits = np.zeros(len(tables.names), np.uint8)
    counts = (symbols.binding != Binding.LOCAL) & (order[symbols.file] != NOT_LOADED)
    traits[symbols.name[counts & (symbols.section == UNDEFINED)]] |= NameTrait.REFERENCED.value
    traits[symbols.name[counts & (symbols.visibility == Visibility.HIDDEN)]] |= NameTrait.HIDDEN.value
    for library in libraries:
        numbers = np.array(list(map(tables.names.find, library.names)), int)
        bits = NameTrait.IN_ANY_LIBRARY | (NameTrait.IN_NEEDED_LIBRARY if library.is_needed else 0)
        traits[numbers[numbers != NO_NAME]] |= bits
    return traits
