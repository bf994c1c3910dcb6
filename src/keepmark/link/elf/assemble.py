"""From the tables of ELF objects to a `Link`: symbols resolved, and every edge that some linker follows."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from keepmark.graph.arrays import Ints, Mask
from keepmark.graph.edges import Edges
from keepmark.graph.kinds import Edge
from keepmark.link import resolve
from keepmark.link.assembly import Assembly
from keepmark.link.elf.options import Options
from keepmark.link.elf.pools import at_their_loads
from keepmark.link.elf.rules import Rules
from keepmark.link.facts import NOT_LOADED, NameTrait
from keepmark.link.model import Link
from keepmark.link.nodes import cut
from keepmark.link.pointers import Pointers
from keepmark.objects.contents import Format
from keepmark.objects.elf import constants as elf
from keepmark.objects.elf.reader import ElfObjects
from keepmark.objects.elf.relocations import read_relocations
from keepmark.objects.elf.unwind import read_unwinding
from keepmark.objects.strings import NO_NAME
from keepmark.objects.tables import Sections, Symbols, Tables, appended
from keepmark.objects.traits import NO_ROW, Binding, SymbolKind, Trait


class SharedLibrary(NamedTuple):
    names: list[bytes]  # those that it defines or refers to
    is_needed: bool


def assemble(
    objects: ElfObjects,
    assembly: Assembly,
    libraries: Sequence[SharedLibrary],
    options: Options,
    rules: Rules,
) -> Link:
    tables, order = assembly.tables, assembly.order
    tables = _with_linkonce_groups(tables) if rules.merges_linkonce else tables
    tables = tables._replace(symbols=tables.symbols._replace(name=_without_default_versions(tables)))
    sections, symbols = tables.sections, tables.symbols

    is_duplicate = resolve.duplicate_sections(tables, order)
    winners = resolve.winning_symbols(tables, order, is_duplicate, rules.strength, rules.largest_common_wins)
    is_duplicate |= resolve.losing_commons(tables, winners)

    pieces = cut(sections, _without_overridden_labels(symbols, winners))
    own_node = pieces.node_at(symbols.section, symbols.value)
    referred = resolve.wrapped_names(tables, options.wrapped, rules.wraps_definitions)
    pointers = Pointers(tables, pieces, own_node, winners, referred)
    is_loaded = order[sections.file] != NOT_LOADED
    # GNU ld follows a retained section even where its group lost.
    followed = (
        is_loaded & (~is_duplicate | sections.has(Trait.RETAIN)) & ~sections.has(Trait.DEBUG | Trait.UNWIND)
    )
    unwinding = read_unwinding(objects, is_loaded[: len(objects.tables.sections.file)], pieces.is_split)
    relocations = read_relocations(objects, followed, pieces.is_split)
    homes = pieces.node_sections()
    has_anchors = objects.target.machine in elf.ANCHOR_MACHINES
    edges = [
        *(
            _with_index_entries(
                pointers.references(at_their_loads(objects, pointers, each), has_anchors), sections, homes
            )
            for each in relocations
        ),
        Edges.of(pointers.own(unwinding.functions), pointers.resolved(unwinding.needs), Edge.UNWIND),
        *_structure_edges(sections, followed),
    ]
    traits = _name_traits(tables, order, libraries)
    traits[symbols.name[unwinding.needs.symbol[unwinding.is_personality]]] |= NameTrait.PERSONALITY.value
    retaining = np.unique(sections.file[sections.has(Trait.RETAIN)])
    is_gnu = np.isin(objects.os_abi[retaining], (elf.ELFOSABI_GNU, elf.ELFOSABI_FREEBSD))
    options = options._replace(
        machine=objects.target.machine, gnu_abi_files=tuple(retaining[is_gnu].tolist())
    )
    return assembly.link(Format.ELF, pointers, edges, traits, is_duplicate, options._asdict())


def _without_overridden_labels(symbols: Symbols, winners: Ints) -> Symbols:
    """Start-up code has weak labels in its middle. The code after one that lost is not that function."""
    rows = np.flatnonzero((symbols.binding == Binding.WEAK) & (symbols.size == 0) & (symbols.value > 0))
    rivals = winners[symbols.name[rows]]
    kinds = symbols.kind.copy()
    kinds[rows[(rivals != rows) & (rivals != NO_ROW)]] = SymbolKind.LABEL
    return symbols._replace(kind=kinds)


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
    numbers = strings.rows_holding(b"@")
    if not len(numbers):
        return tables.symbols.name
    plain = np.arange(len(strings), dtype=np.int32)
    plain[numbers] = tables.names.intern([name.partition(b"@@")[0] for name in strings.pick(numbers)])
    return plain[tables.symbols.name]


def _with_index_entries(edges: Edges, sections: Sections, homes: Ints) -> Edges:
    """An entry of Arm's unwind index names the function that it describes, which is no use of it."""
    if not (is_index := sections.type == elf.SHT_ARM_EXIDX).any():
        return edges
    sources = homes[edges.sources]
    is_entry = is_index[sources] & (sections.linked[sources] == homes[edges.targets])
    return Edges.of(edges.sources, edges.targets, np.where(is_entry, Edge.UNWIND, edges.kinds))


def _structure_edges(sections: Sections, followed: Mask) -> Iterator[Edges]:
    dependent = np.flatnonzero(followed & (sections.linked != NO_ROW))
    is_index = sections.type[dependent] == elf.SHT_ARM_EXIDX
    yield Edges.of(sections.linked[dependent], dependent, np.where(is_index, Edge.UNWIND, Edge.LINK_ORDER))
    grouped = np.flatnonzero(followed & (sections.group != NO_ROW))
    commons = np.flatnonzero(followed & sections.has(Trait.COMMON))
    yield resolve.all_or_none(grouped, sections.group, Edge.GROUP)
    yield resolve.all_or_none(commons, sections.file, Edge.SAME_SECTION)


def _name_traits(tables: Tables, order: Ints, libraries: Sequence[SharedLibrary]) -> Ints:
    traits = resolve.name_traits(tables, order)
    for library in libraries:
        numbers = tables.names.find_all(library.names)
        bits = NameTrait.IN_ANY_LIBRARY | (NameTrait.IN_NEEDED_LIBRARY if library.is_needed else 0)
        traits[numbers[numbers != NO_NAME]] |= bits
    return traits
