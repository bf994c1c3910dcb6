"""Which x86-64 functions shared an input section. With no mapping symbols, only their bytes can tell."""

import numpy as np

from keepmark.analysis.lone.extents import Extents
from keepmark.analysis.lone.graph import ImageGraph
from keepmark.analysis.lone.neighbours import extent_sources
from keepmark.analysis.lone.origins import has_reserved_name
from keepmark.analysis.lone.symbols import SymbolTable
from keepmark.graph.arrays import Ints, Mask
from keepmark.objects.elf import constants as elf
from keepmark.objects.elf.debug_link import named_sections
from keepmark.objects.elf.memory import Memory
from keepmark.objects.traits import NO_ROW

LONG_NOP = 0x6666  # how an assembler starts 11 bytes of padding or more; GNU ld's longest NOP has 10
FUNCTION_ALIGNMENT = 16
SHORT_JUMPS = (0xEB, *range(0x70, 0x80))
FEW_USERS, NEAR = 4, 3  # functions
GOLD_NOTE = b".note.gnu.gold-version"


def shares_x86_section(memory: Memory, symbols: SymbolTable, extents: Extents, graph: ImageGraph) -> Mask:
    """Which extents were in one input section with the one before."""
    count, gap = len(extents.start), extents.start - np.roll(extents.end, 1)
    is_next = extents.is_function & np.roll(extents.is_function, 1) & (gap >= 0) & (gap < FUNCTION_ALIGNMENT)
    arcs = graph.arcs.where((graph.arcs.source < len(graph.atoms)) & (graph.arcs.target < len(graph.atoms)))
    is_unused = ~np.isin(np.arange(count), graph.atoms.extent[arcs.target])
    users, used = graph.atoms.extent[arcs.source], graph.atoms.extent[arcs.target]
    is_named = (users != NO_ROW) & (used != NO_ROW)
    users, used, places = users[is_named], used[is_named], arcs.place[is_named]

    # What is inline or cold has a section of its own in any case.
    is_cxx = symbols.strings.start_with(b"_Z")
    is_plain = extents.is_function & extents.having((symbols.binding != elf.STB_WEAK) | ~is_cxx)
    is_plain &= ~np.isin(np.arange(count), graph.atoms.extent[graph.cold_parts])
    files, stretch = (
        _files(symbols, extents, users, used),
        np.cumsum(~(is_next & is_plain & np.roll(is_plain, 1))),
    )
    known = np.flatnonzero(files != NO_ROW)
    first, last = known[:-1], known[1:]
    is_one = (files[first] == files[last]) & (stretch[first] == stretch[last])
    is_same_file = _within(first[is_one], last[is_one], count)

    is_proved = is_next & (gap > 10) & (memory.read(extents.start - gap, "u2") == LONG_NOP)
    is_proved &= GOLD_NOTE not in named_sections(memory.image.contents)  # gold pads as an assembler does
    # Assembly may also end its section with padding, so there must be some tie between the two.
    is_tied = is_same_file | is_unused | np.roll(is_unused, 1)
    is_tied[np.maximum(users, used)[np.abs(users - used) == 1]] = True
    is_proved &= is_tied
    # No linker shortens a jump.
    is_short = np.isin(memory.read(places, "u1"), SHORT_JUMPS) & extents.is_function[users]
    is_short &= extents.at(places + 2 + memory.read(places + 1, "i1")) == used
    lower, upper = np.sort([users[is_short], used[is_short]], axis=0)
    is_proved |= is_next & _within(lower, upper, count)

    # A static C library's function that nothing uses must have come with a neighbour that it works with.
    if not memory.image.is_dynamic:
        is_c = is_plain & ~extents.having(is_cxx) & (extents.start != memory.entry)
        is_reserved = extents.having(has_reserved_name(symbols, symbols.is_function))
        lower, upper = _near_fellows(users, used, count)
        is_tie = (is_unused[lower] | is_unused[upper]) & (is_reserved[lower] | is_reserved[upper])
        is_tie &= is_c[lower] & is_c[upper]
        is_proved |= is_next & is_plain & np.roll(is_plain, 1) & _within(lower[is_tie], upper[is_tie], count)

    # A file has a section for each function, or it has not.
    groups = np.cumsum(~is_same_file & ~is_proved)
    shares: Mask = is_proved | (is_same_file & np.isin(groups, groups[is_proved]))
    return shares


def _near_fellows(users: Ints, used: Ints, count: int) -> tuple[Ints, Ints]:
    """Pairs of rows close together, of which one uses the other, or both use something that few do."""
    is_rare = np.bincount(used, minlength=count)[used] <= FEW_USERS
    order = np.lexsort((users[is_rare], used[is_rare]))
    fellows, shared = users[is_rare][order], used[is_rare][order]
    is_pair = shared[1:] == shared[:-1]
    pairs = np.append(users, fellows[:-1][is_pair]), np.append(used, fellows[1:][is_pair])
    lower, upper = np.sort(pairs, axis=0)
    return lower[upper - lower <= NEAR], upper[upper - lower <= NEAR]


def _files(symbols: SymbolTable, extents: Extents, users: Ints, used: Ints) -> Ints:
    """A global function is of the file whose statics it uses, if that is only one."""
    statics = extent_sources(symbols, extents)
    files = np.where(extents.having(symbols.binding != elf.STB_LOCAL), NO_ROW, statics)[used]
    users, files = users[files != NO_ROW], files[files != NO_ROW]
    lowest, highest = np.full(len(statics), len(symbols.start)), np.full(len(statics), NO_ROW)
    np.minimum.at(lowest, users, files)
    np.maximum.at(highest, users, files)
    return np.where((statics == NO_ROW) & (lowest == highest), highest, statics)


def _within(firsts: Ints, lasts: Ints, count: int) -> Mask:
    """The rows after one of `firsts`, up to its last."""
    depth = np.bincount(firsts + 1, minlength=count + 1) - np.bincount(lasts + 1, minlength=count + 1)
    return np.cumsum(depth)[:count] > 0
