"""What a symbol table shows of the files and input sections that its symbols came from.

An assembler starts each section of code with a mapping symbol. Like a static, that follows its file's symbol.
"""

import numpy as np

from keepmark.analysis.lone.extents import Content, Extents
from keepmark.analysis.lone.symbols import SymbolTable
from keepmark.graph.arrays import Ints, Mask
from keepmark.objects.elf import constants as elf
from keepmark.objects.traits import NO_ROW


def source_symbols(symbols: SymbolTable) -> Ints:
    """For each static, the row of the file symbol that it follows; for any other symbol, NO_ROW."""
    rows = np.arange(len(symbols.start))
    markers = np.maximum.accumulate(np.where(symbols.type == elf.STT_FILE, rows, NO_ROW))
    is_static = (symbols.binding == elf.STB_LOCAL) & ~symbols.is_hidden & (markers != NO_ROW)
    # GNU ld lists the globals that it made local after a file symbol with no name.
    return np.where(is_static & ~symbols.strings.equal(b"")[markers], markers, NO_ROW)


def extent_sources(symbols: SymbolTable, extents: Extents) -> Ints:
    """For each extent, the row of its file's symbol, or NO_ROW."""
    sources = source_symbols(symbols)
    own = np.full(len(extents.start), NO_ROW)
    np.maximum.at(own, extents.of_row, sources[extents.rows])
    return np.where(own == NO_ROW, _marked_sources(symbols, extents), own)


def shares_section(symbols: SymbolTable, extents: Extents, is_spare: Mask) -> Mask:
    """Which extents were in one input section with the one before, so that both stayed or neither.

    `is_spare` tells the functions of libraries that nothing refers to.
    """
    is_code = extents.content_at(extents.start) >= Content.CODE
    follows_code = is_code & np.roll(is_code, 1)
    # Assembly runs on through its local labels.
    is_label = ~extents.having((symbols.type != elf.STT_NOTYPE) | (symbols.binding != elf.STB_LOCAL))
    shares: Mask = extents.is_nested | (is_label & follows_code & ~np.roll(extents.is_sized, 1))

    sources, last_byte = _marked_sources(symbols, extents), np.roll(extents.end, 1) - 1
    is_same_file = follows_code & (sources != NO_ROW) & (sources == np.roll(sources, 1))
    is_unmarked = is_same_file & (extents.mark_before(extents.start) == extents.mark_before(last_byte))
    # After a literal pool there is a mark in any case. A file has a section for each function, or it has not.
    follows_pool = np.append(extents.mark_contents, 0)[extents.mark_before(extents.start - 1)] == Content.DATA
    is_unsplit = np.isin(sources, sources[is_unmarked & ~shares])
    # Unless it is seen to be split, a library's object has no other way to bring in what nothing uses.
    is_split = np.isin(sources, sources[is_same_file & ~is_unmarked & ~follows_pool])
    is_unsplit |= np.isin(sources, sources[is_spare]) & ~is_split
    shares |= is_unmarked | (is_same_file & follows_pool & is_unsplit)
    return shares


def _marked_sources(symbols: SymbolTable, extents: Extents) -> Ints:
    """As the mapping symbols show them. Data need not have one, and nor need an older assembler's code."""
    sources, marks = (
        source_symbols(symbols),
        np.append(extents.marks, NO_ROW)[extents.mark_before(extents.start)],
    )
    is_code = extents.content_at(extents.start) >= Content.CODE
    has_own_mark = symbols.start[marks] == extents.start
    is_near = (
        symbols.area[marks] == symbols.area[extents.rows][np.unique(extents.of_row, return_index=True)[1]]
    )
    found = np.where((marks != NO_ROW) & is_near & (is_code | has_own_mark), sources[marks], NO_ROW)
    statics, marked = sources[extents.rows], found[extents.of_row]
    is_checked = (statics != NO_ROW) & (marked != NO_ROW) & symbols.is_function[extents.rows]
    # Folding identical code also puts a function under another file's mark, but only a few.
    is_reliable = (statics != marked)[is_checked].sum() <= is_checked.sum() // 20
    return found if is_reliable else np.full_like(found, NO_ROW)
