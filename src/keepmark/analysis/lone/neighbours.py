"""What a symbol table shows of the files and input sections that its symbols came from.

An assembler starts each section of code with a mapping symbol. Like a static, that follows its file's symbol.
"""

import numpy as np

from keepmark.analysis.lone.extents import Content, Extents
from keepmark.analysis.lone.symbols import SymbolTable
from keepmark.graph.arrays import Ints, Mask
from keepmark.objects.code.references import Basis, References
from keepmark.objects.elf import constants as elf
from keepmark.objects.elf.aranges import code_ranges
from keepmark.objects.elf.memory import Memory, row_holding
from keepmark.objects.traits import NO_ROW


def extent_sources(symbols: SymbolTable, extents: Extents) -> Ints:
    """For each extent, the row of its file's symbol, or NO_ROW."""
    sources = symbols.file
    own = np.full(len(extents.start), NO_ROW)
    np.maximum.at(own, extents.of_row, sources[extents.rows])
    return np.where(own == NO_ROW, _marked_sources(symbols, extents), own)


def is_out_of_scope(symbols: SymbolTable, extents: Extents, found: References) -> Mask:
    """Which numbers equal an address in another file's static variable, which no source could name."""
    files = np.append(extent_sources(symbols, extents), [NO_ROW])
    is_static = np.append(~extents.having(symbols.file == NO_ROW), False)
    users, used = files[extents.at(found.source)], extents.at(found.target)
    is_foreign = is_static[used] & (users != NO_ROW) & (users != files[used])
    # objcopy lists the symbols that it makes local under the last file. Calls from other files show that.
    is_foreign &= ~np.isin(files[used], files[used[is_foreign & (found.basis == Basis.BRANCH)]])
    is_number = (found.basis != Basis.CERTAIN) & (extents.content_at(found.target) == Content.DATA)
    is_out: Mask = is_foreign & is_number & np.isin(used, used[~is_foreign])
    return is_out


def to_own_ends(symbols: SymbolTable, extents: Extents, found: References) -> References:
    """The end of an array is also the start of the next variable, which is not meant if out of scope."""
    files = np.append(extent_sources(symbols, extents), [NO_ROW])
    is_end = is_out_of_scope(symbols, extents, found) & np.isin(found.target, extents.start)
    is_end &= files[extents.at(found.target - 1)] == files[extents.at(found.source)]
    is_end &= np.isin(found.basis, (Basis.OPERAND, Basis.WORD))
    return found._replace(target=found.target - is_end)


def runs_on(symbols: SymbolTable, extents: Extents) -> Mask:
    """Which extents are a part of the one before, as assembly runs on through its local labels."""
    is_code = extents.content_at(extents.start) >= Content.CODE
    is_label = ~extents.having((symbols.type != elf.STT_NOTYPE) | (symbols.binding != elf.STB_LOCAL))
    found: Mask = extents.is_nested | (is_label & is_code & np.roll(is_code & ~extents.is_sized, 1))
    return found


def shares_section(symbols: SymbolTable, extents: Extents, is_unused: Mask, is_reserved: Mask) -> Mask:
    """Which extents were in one input section with the one before, so that both stayed or neither.

    The masks tell the functions that nothing refers to, and those with a library's name.
    """
    is_code = extents.content_at(extents.start) >= Content.CODE
    follows_code = is_code & np.roll(is_code, 1)
    shares = runs_on(symbols, extents)

    sources, last_byte = _marked_sources(symbols, extents), np.roll(extents.end, 1) - 1
    is_same_file = follows_code & (sources != NO_ROW) & (sources == np.roll(sources, 1))
    is_unmarked = is_same_file & (extents.mark_before(extents.start) == extents.mark_before(last_byte))
    # After a literal pool there is a mark in any case. A file has a section for each function, or it has not.
    follows_pool = (
        np.append(extents.mark_contents, [0])[extents.mark_before(extents.start - 1)] == Content.DATA
    )
    is_unsplit = np.isin(sources, sources[is_unmarked & ~shares])
    # Unless it is seen to be split, a library's object has no other way to bring in what nothing uses.
    is_split = np.isin(sources, sources[is_same_file & ~is_unmarked & ~follows_pool])
    is_called = extents.is_function & ~is_unused & extents.having(symbols.file == NO_ROW)
    is_library = np.isin(sources, np.setdiff1d(sources[is_called], sources[is_called & ~is_reserved]))
    is_unsplit |= np.isin(sources, sources[is_unused & (is_reserved | is_library)]) & ~is_split
    shares |= is_unmarked | (is_same_file & follows_pool & is_unsplit)

    # An aligned section of data starts with a mark too. In a file seen to be unsplit, no mark means no start.
    files, mark = extent_sources(symbols, extents), extents.mark_before(extents.start)
    marks = np.append(extents.marks, [NO_ROW])[mark]
    is_data = ~is_code & ~np.roll(is_code, 1) & (mark == np.roll(mark, 1)) & (marks != NO_ROW)
    is_data &= np.append(extents.mark_contents, [0])[mark] == Content.DATA
    is_data &= (files == symbols.file[marks]) & np.isin(files, sources[shares & is_same_file])
    shares |= is_data
    return shares


def listed_together(memory: Memory, extents: Extents) -> tuple[Mask, Mask]:
    """Which extents debug information places in a section, and which of them in that of the one before."""
    start, end = code_ranges(memory.image)
    if memory.target.machine == elf.EM_ARM:
        start, end = start & ~1, end & ~1
    # A range that does not start at a symbol, or runs into the next, is left over from code that is gone.
    is_real = np.isin(start, extents.start)
    start, end = start[is_real], end[is_real]
    is_real = end <= np.append(start[1:], end[-1:])
    rows = row_holding(start[is_real], end[is_real], extents.start)
    is_one: Mask = (rows != NO_ROW) & (rows == np.roll(rows, 1))
    return is_one | np.isin(extents.start, start[is_real]), is_one


def _marked_sources(symbols: SymbolTable, extents: Extents) -> Ints:
    """As the mapping symbols show them. Data need not have one, and nor need an older assembler's code."""
    sources, marks = (
        symbols.file,
        np.append(extents.marks, [NO_ROW])[extents.mark_before(extents.start)],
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
