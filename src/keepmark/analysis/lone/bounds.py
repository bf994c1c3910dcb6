"""Telling a reference to a script's symbol from one to whatever happens to lie at that address.

`_sbss` has the address of the first variable in `.bss`. Start-up code means the bound, and other code the
variable. The sign of the former is that it uses the matching end as well.
"""

import re
from collections import defaultdict

import numpy as np

from keepmark.analysis.lone.extents import Content, Extents
from keepmark.analysis.lone.symbols import SymbolRole, SymbolTable
from keepmark.graph.arrays import Ints, Mask
from keepmark.link.synthetic import BOUND_PREFIXES
from keepmark.names import BOUND_ENDING, TM_CLONE_END, TM_CLONE_USERS
from keepmark.objects.code.references import Basis, References
from keepmark.objects.elf import constants as elf
from keepmark.objects.elf.memory import Memory, row_holding
from keepmark.objects.traits import NO_ROW


def bound_references(
    memory: Memory, symbols: SymbolTable, extents: Extents, sources: Ints, targets: Ints
) -> tuple[Mask, list[tuple[int, int]]]:
    """Which references mean a bound; and pairs of such a reference's row and the bound's symbol.

    `sources` tell the routines or tables that make them.
    """
    at: defaultdict[int, list[int]] = defaultdict(list)
    for row in np.flatnonzero(symbols.role == SymbolRole.BOUND).tolist():
        at[int(symbols.start[row])].append(row)
    places = np.array(list(at), np.int64)
    areas = [None if row == NO_ROW else memory.areas[row] for row in memory.area_at(places).tolist()]
    is_stored = np.array([each is not None and each.type != elf.SHT_NOBITS for each in areas], bool)
    is_taken = (extents.at(places) != NO_ROW) | (is_stored & (extents.content_at(places) != Content.NONE))
    free = set(places[~is_taken].tolist())
    writable = {place for place, area in zip(at, areas, strict=True) if area and area.flags & elf.SHF_WRITE}

    used: defaultdict[int, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for row in np.flatnonzero(np.isin(targets, places) & (sources != NO_ROW)).tolist():
        used[int(sources[row])][int(targets[row])].append(row)
    is_bound = np.zeros(len(targets), bool)
    pairs: list[tuple[int, int]] = []
    for rows_to in used.values():
        found = [symbol for place in rows_to for symbol in at[place]]
        is_handler = not free.isdisjoint(rows_to)
        paired = _paired(symbols, found, writable, is_handler)
        for place in (rows_to.keys() & free) | {int(symbols.start[symbol]) for symbol in paired}:
            is_bound[rows_to[place]] = True
        # Code that handles bounds may mean any at these addresses. But one that keeps a section must be sure.
        for symbol in found if is_handler or paired else ():
            if symbol in paired or not symbols.names[symbol].startswith(BOUND_PREFIXES):
                pairs += ((row, symbol) for row in rows_to[int(symbols.start[symbol])])
    return is_bound, pairs


def clone_table_references(symbols: SymbolTable, extents: Extents, found: References) -> tuple[Mask, Ints]:
    """Which references mean the end of crtstuff's table of clones, and that symbol's row if there is one."""
    end = np.flatnonzero(symbols.strings.equal(TM_CLONE_END) & (symbols.role == SymbolRole.BOUND))[:1]
    is_user = np.append(extents.having(symbols.strings.equal(*TM_CLONE_USERS)), False)
    # The table's start is rounded down, and GCC may add a word less one to its end.
    is_near = (np.abs(found.target[:, None] - symbols.start[end]) < 8).any(1)
    return is_near & is_user[extents.at(found.source)], end


def out_of_padding(memory: Memory, symbols: SymbolTable, extents: Extents, found: References) -> References:
    """An address in the padding between two variables means the nearer, as the top of a task's stack does."""
    if not len(extents.marks) and not (symbols.binding[extents.rows] == elf.STB_LOCAL).any():
        return found  # Its statics may have been stripped, and lie there.
    start, end = extents.end[:-1], extents.start[1:]
    is_variable, area = extents.is_sized & ~extents.is_function, memory.area_at(extents.start)
    is_variable &= np.array([bool(each.flags & elf.SHF_WRITE) for each in memory.areas], bool)[area]
    is_gap = is_variable[:-1] & is_variable[1:] & (area[:-1] == area[1:])
    is_gap &= (start < end) & (end - start < end & -end)
    # Whatever has a value or a script's name is no padding.
    is_gap &= (memory.read(start, "u1") == 0) & ~np.isin(
        start, symbols.start[symbols.role == SymbolRole.BOUND]
    )
    start, end = start[is_gap], end[is_gap]
    gap = row_holding(start, end, found.target)
    rows = np.flatnonzero(gap != NO_ROW)
    target, before, after = found.target.copy(), start[gap[rows]] - 1, end[gap[rows]]
    # A loop's end is worked out from its own array, which comes before.
    is_before = (found.basis[rows] == Basis.OFFSET) | (target[rows] - before <= after - target[rows])
    target[rows] = np.where(is_before, before, after)
    return found._replace(target=target)


def _paired(symbols: SymbolTable, found: list[int], writable: set[int], is_handler: bool) -> set[int]:
    """Those that are the two ends of one range. A handler also uses an address that only a bound has."""
    by_stem: defaultdict[bytes, list[int]] = defaultdict(list)
    for symbol in found:
        by_stem[re.sub(BOUND_ENDING, b"", symbols.names[symbol])].append(symbol)
    paired = set()
    for stem, alike in by_stem.items():
        ends = {int(symbols.start[symbol]) for symbol in alike}
        # The first variables of `.data` and `.bss` are at `_sdata` and `_edata` by chance.
        by_chance = len(ends) == 1 or (stem.endswith((b"data", b"bss")) and ends <= writable)
        # `__bss_start` and `__bss_start__` are two spellings of one end.
        if len({symbols.names[symbol].strip(b"_") for symbol in alike}) > 1 and (is_handler or not by_chance):
            paired.update(alike)
    return paired
