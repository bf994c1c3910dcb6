"""Gives the nodes of a watched link the sizes that their image shows, as they would have with no record.

An object's own figure may be out of date, since a linker relaxes code and merges constants.
"""

import numpy as np

from keepmark.analysis.lone.extents import Extents, is_plausible
from keepmark.analysis.lone.symbols import SymbolRole, SymbolTable
from keepmark.errors import KeepmarkError
from keepmark.graph.arrays import Ints, Mask
from keepmark.link.located import LinkedSymbols, with_namesakes_paired
from keepmark.link.model import Link
from keepmark.link.resolve import best_names_first
from keepmark.objects.elf.image import LinkedElf
from keepmark.objects.elf.memory import Memory, row_holding
from keepmark.objects.symbols import UNKNOWN_SIZE
from keepmark.objects.traits import NO_ROW, Trait


def with_own_sizes(link: Link, linked: LinkedSymbols, rows: Ints, has_bytes: Mask) -> tuple[Link, Ints]:
    """Also returns each node's own bytes, or UNKNOWN_SIZE. Bytes that several nodes name count for one.

    `rows` has each definition's symbol in the image, and `has_bytes` tells those that are there, unfolded.
    """
    definitions, symbols = link.definitions, linked.symbols
    own = np.full(len(link.nodes.size), UNKNOWN_SIZE)
    if symbols.entry is None or not len(symbols.entry):
        return link, own
    stated = np.append(symbols.size, [0])[rows]
    stated = np.where((stated > 0) & (definitions.size > 0), stated, definitions.size)
    link = link._replace(definitions=definitions._replace(size=stated))
    try:
        memory = Memory(LinkedElf(linked.image))
        table = SymbolTable(memory)
    except KeepmarkError:  # An image of an unknown form must not cost the link its record.
        return link, own
    extents = Extents(memory, table)

    rows = with_namesakes_paired(link, has_bytes, linked, rows)
    found = np.flatnonzero(has_bytes & (rows != NO_ROW))
    entries, nodes = symbols.entry[rows[found]], definitions.node[found]
    extent = row_holding(extents.start, extents.own_end, table.start[entries])
    sizes = np.append(extents.own_end - extents.start, [0])[extent]
    may_own = (table.role[entries] == SymbolRole.DEFINITION) & (extent != NO_ROW)
    may_own &= np.append(extents.is_sized, False)[extent] | is_plausible(sizes, link.nodes.size[nodes])
    is_contested = np.bincount(extent[may_own], minlength=len(extents.start) + 1)[extent] > 1
    rivals = np.flatnonzero(may_own & is_contested)
    chosen = found[rivals]
    names = link.names.strings.where(definitions.name[chosen])
    rivals = rivals[best_names_first(extent[rivals], stated[chosen], definitions.binding[chosen], names)]
    owners = np.append(
        np.flatnonzero(may_own & ~is_contested), rivals[np.diff(extent[rivals], prepend=NO_ROW) != 0]
    )

    is_owned = np.zeros(len(extents.start) + 1, bool)  # The last stands for NO_ROW.
    is_owned[extent[owners]] = True
    # A label at the end of its section lies where the next starts, and says nothing of its own node.
    own[nodes[is_owned[extent] & (link.nodes.definition[nodes] == found)]] = 0
    own[nodes[owners]] = 0
    np.add.at(own, nodes[owners], sizes[owners])
    new = np.where(own > 0, own, link.nodes.size)
    if link.sites:
        addresses = np.full(len(own), NO_ROW)
        addresses[nodes] = table.start[entries]
        sections, spare = _spare_bytes(link, link.sites.piece_starts, addresses, own, extents)
        new[sections] = spare
    return link._replace(nodes=link.nodes._replace(size=new)), own


def _spare_bytes(
    link: Link, offsets: Ints, addresses: Ints, own: Ints, extents: Extents
) -> tuple[Ints, Ints]:
    """The split sections whose pieces the image shows, each with its bytes that lie in no piece.

    The image shows those between the pieces. Those before the first and after the last are as many as in the
    object, unless relaxation left less room. A piece that lost bytes, as a label does its literal pool, is
    taken to leave them behind. `offsets` are those of the pieces in their objects' sections.
    """
    count = len(link.sections.file)
    homes, starts, sizes = link.nodes.section[count:], addresses[count:], own[count:]
    if not len(homes):
        return homes, homes
    sections, firsts = np.unique(homes, return_index=True)
    is_label = np.append(link.definitions.size, [0])[link.nodes.definition[count:]] == 0
    ends = offsets + np.where(is_label, np.minimum(sizes, link.nodes.size[count:]), link.nodes.size[count:])
    head, tail = offsets[firsts], link.sections.size[sections] - np.maximum.reduceat(ends, firsts)
    first, last = np.minimum.reduceat(starts, firsts), np.maximum.reduceat(starts + sizes, firsts)
    before = first - np.append(extents.own_end, [0])[np.searchsorted(extents.start, first) - 1]
    after = np.append(extents.start, [np.iinfo(np.int64).max])[np.searchsorted(extents.start, last)] - last
    start = first - np.clip(before, 0, head)
    start = np.minimum(
        start + -start % np.maximum(link.sections.alignment[sections], 1).astype(np.int64), first
    )
    spare = last - start - np.add.reduceat(sizes, firsts) + np.clip(after, 0, tail)
    is_shown = np.logical_and.reduceat((starts != NO_ROW) & (sizes >= 0), firsts)
    is_shown &= (
        (spare >= 0) & (spare <= link.sections.size[sections]) & ~link.sections.has(Trait.MERGE)[sections]
    )
    return sections[is_shown], spare[is_shown]
