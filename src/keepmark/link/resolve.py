"""Which of several definitions wins, and the table of definitions that results."""

import os
import re
from collections.abc import Sequence

import numpy as np

from keepmark.graph.arrays import Ints, Mask
from keepmark.graph.edges import Edges
from keepmark.graph.kinds import Edge
from keepmark.link.facts import NOT_LOADED, NameTrait
from keepmark.link.model import Definitions, Nodes
from keepmark.link.nodes import Pieces, is_definition
from keepmark.names import BOUND_SYMBOL
from keepmark.objects.strings import NO_NAME, Strings
from keepmark.objects.tables import Symbols, Tables
from keepmark.objects.traits import NO_ROW, UNDEFINED, Binding, SymbolKind, Visibility

USUAL_STRENGTH = (Binding.GLOBAL, Binding.COMMON, Binding.WEAK)


def first_of_each(keys: Ints, rows: Ints, key_count: int) -> Ints:
    """For each key, the first of `rows` that has it, or NO_ROW."""
    positions = np.full(key_count, len(rows), np.int64)
    np.minimum.at(positions, keys, np.arange(len(rows)))
    return np.append(rows, [NO_ROW]).astype(np.int32)[positions]


def duplicate_sections(tables: Tables, file_order: Ints) -> Mask:
    """The sections of each COMDAT group that an earlier file also has."""
    groups = tables.groups
    order = file_order[groups.file]
    rivals = np.flatnonzero((order != NOT_LOADED) & (groups.signature != NO_NAME))
    rivals = rivals[np.argsort(order[rivals], kind="stable")]
    winners = first_of_each(groups.signature[rivals], rivals, len(tables.names))
    lost = np.zeros(len(groups.file) + 1, bool)  # the last stands for NO_ROW
    lost[rivals] = winners[groups.signature[rivals]] != rivals
    return lost[tables.sections.group]


def winning_symbols(
    tables: Tables,
    file_order: Ints,
    is_duplicate: Mask,
    strength: tuple[Binding, ...] = USUAL_STRENGTH,
    by_size: bool = True,
) -> Ints:
    """For each name, its symbol's row or NO_ROW: the strongest, then the largest common, then the first."""
    symbols = tables.symbols
    rows = np.flatnonzero((symbols.binding != Binding.LOCAL) & (symbols.section != UNDEFINED))
    homes = symbols.section[rows]
    rows = rows[(file_order[symbols.file[rows]] != NOT_LOADED) & ~np.append(is_duplicate, [False] * 2)[homes]]
    weakness = np.zeros(len(Binding), np.uint8)
    weakness[list(strength)] = np.arange(len(strength))
    bindings = symbols.binding[rows]
    common_size = np.where((bindings == Binding.COMMON) & by_size, symbols.size[rows], 0)
    rows = rows[np.lexsort((file_order[symbols.file[rows]], -common_size, weakness[bindings]))]
    return first_of_each(symbols.name[rows], rows, len(tables.names))


def losing_commons(tables: Tables, winners: Ints) -> Mask:
    """By section."""
    symbols = tables.symbols
    commons = np.flatnonzero(symbols.binding == Binding.COMMON)
    lost = np.zeros(len(tables.sections.file), bool)
    lost[symbols.section[commons]] = winners[symbols.name[commons]] != commons
    return lost


def with_fallbacks(winners: Ints, names: Ints, meanings: Ints) -> Ints:
    """Each of `names` that nothing defines stands for the same row of `meanings`; the earlier row counts."""
    winners = np.append(winners, [NO_ROW]).astype(np.int32)  # the last stands for NO_NAME
    while True:
        rows = np.flatnonzero((names != NO_NAME) & (winners[names] == NO_ROW) & (winners[meanings] != NO_ROW))
        if not len(rows):
            return winners[:-1]
        winners[names[rows[::-1]]] = winners[meanings[rows[::-1]]]


def wrapping(wrapped: Sequence[str]) -> dict[bytes, bytes]:
    """What --wrap makes a reference to each name mean."""
    names = list(map(os.fsencode, wrapped))
    return {name: b"__wrap_" + name for name in names} | {b"__real_" + name: name for name in names}


def wrapped_names(tables: Tables, wrapped: Sequence[str], wraps_definitions: bool) -> Ints:
    """The name that each symbol stands for in a relocation, after --wrap."""
    symbols, find = tables.symbols, tables.names.find
    if not wrapped:
        return symbols.name
    redirected = np.arange(len(tables.names) + 1, dtype=np.int32)  # the last stands for NO_NAME
    for name, meaning in wrapping(wrapped).items():
        redirected[find(name)] = find(meaning)
    is_wrapped = (symbols.section == UNDEFINED) | wraps_definitions
    return np.where(is_wrapped, redirected[symbols.name], symbols.name)


def name_traits(tables: Tables, file_order: Ints) -> Ints:
    """The `NameTrait` bits that the loaded objects give each name."""
    symbols = tables.symbols
    traits = np.zeros(len(tables.names), np.uint8)
    counts = (symbols.binding != Binding.LOCAL) & (file_order[symbols.file] != NOT_LOADED)
    traits[symbols.name[counts & (symbols.section == UNDEFINED)]] |= NameTrait.REFERENCED.value
    traits[symbols.name[counts & (symbols.visibility == Visibility.HIDDEN)]] |= NameTrait.HIDDEN.value
    return traits


def all_or_none(rows: Ints, sets: Ints, kind: Edge) -> Edges:
    """Edges by which those of these sections that are in one set keep each other."""
    leaders = first_of_each(sets[rows], rows, int(sets.max(initial=0)) + 1)[sets[rows]]
    return Edges.join([Edges.of(rows, leaders, kind), Edges.of(leaders, rows, kind)])


def list_definitions(
    tables: Tables, spelled: Ints, pieces: Pieces, own_node: Ints, winners: Ints
) -> tuple[Definitions, Nodes, Ints]:
    """Also returns each name's winning definition. `spelled` is each symbol's name as its object has it."""
    symbols = tables.symbols
    rows = np.flatnonzero(is_definition(symbols))
    is_local = symbols.binding[rows] == Binding.LOCAL
    winner = np.where(is_local, rows, winners[symbols.name[rows]])
    # A name that resolves to the node comes before one that lost.
    keys, names = (
        own_node[rows].astype(np.int64) * 2 + (winner != rows),
        tables.names.strings.where(spelled[rows]),
    )
    order = best_names_first(keys, symbols.size[rows], symbols.binding[rows], names)
    rows, winner = rows[order], winner[order]
    new_row = np.full(len(symbols.file) + 1, NO_ROW, np.int32)  # the last stands for NO_ROW
    new_row[rows] = np.arange(len(rows))
    definitions = Definitions(
        spelled[rows],
        symbols.file[rows],
        own_node[rows],
        symbols.size[rows],
        symbols.binding[rows],
        symbols.kind[rows],
        source_names(symbols, rows),
        rows,
        new_row[winner],
    )
    sections = pieces.node_sections()
    first = first_of_each(definitions.node, np.arange(len(rows)), len(sections))
    return definitions, Nodes(sections, pieces.node_sizes(tables.sections), first), new_row[winners]


def best_names_first(groups: Ints, sizes: Ints, bindings: Ints, names: Strings) -> Ints:
    """An order of symbols by group, in which the best name for the same bytes has a size and is strong."""
    # A label such as `table_end` names the place, and not what follows.
    is_place, bare = np.zeros(len(sizes), bool), np.flatnonzero(sizes == 0)
    bare = bare[np.bincount(groups)[groups[bare]] > 1]
    is_place[bare] = [re.match(BOUND_SYMBOL, each) is not None for each in names.pick(bare)]
    keys = groups.astype(np.int64) * 16 + is_place * 8 + (sizes == 0) * 4 + (bindings == Binding.LOCAL) * 2
    keys += bindings == Binding.WEAK
    order = np.argsort(keys, kind="stable")
    # Of equals it is the shortest and then the first by spelling, since an image has an order of its own.
    is_tied = np.diff(keys[order]) == 0
    tied = np.flatnonzero(np.append(is_tied, [False]) | np.append([False], is_tied))
    rows = order[tied]
    ranks = (
        (key, len(name), name, row)
        for key, name, row in zip(keys[rows].tolist(), names.pick(rows), rows.tolist(), strict=True)
    )
    order[tied] = [each[-1] for each in sorted(ranks)]
    return order


def source_names(symbols: Symbols, rows: Ints) -> Ints:
    """The one source that a symbol's file names; or, if it is local, the file symbol that it follows."""
    markers = np.flatnonzero(symbols.kind == SymbolKind.FILE)
    if not len(markers):
        return np.zeros(len(rows), np.int32)
    files, file_count = symbols.file[rows], int(symbols.file.max()) + 1
    is_only = np.bincount(symbols.file[markers], minlength=file_count)[files] == 1
    first = first_of_each(symbols.file[markers], markers, file_count)[files]
    before = markers[np.maximum(np.searchsorted(markers, rows) - 1, 0)]
    follows = (symbols.file[before] == files) & (symbols.binding[rows] == Binding.LOCAL)
    return np.select([is_only, follows], [symbols.name[first], symbols.name[before]], 0)
