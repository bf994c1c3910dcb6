"""Giving the references in a literal pool of Arm assembly to the code that loads them.

A label that states no size runs up to the next. The assembler puts one pool after all of a section's code,
so the last label would seem to make the references of all the others.
"""

from functools import cache

import numpy as np

from keepmark.link.pointers import Pointers
from keepmark.objects.elf import constants as elf
from keepmark.objects.elf.literals import literal_loads
from keepmark.objects.elf.reader import ElfObjects
from keepmark.objects.tables import Relocations
from keepmark.objects.traits import Trait


def at_their_loads(objects: ElfObjects, pointers: Pointers, relocations: Relocations) -> Relocations:
    """A word that has a label of its own stays a step, since the source names it."""
    if objects.target.machine != elf.EM_ARM or objects.target.order != "<":
        return relocations
    pieces, symbols, sections = pointers.pieces, pointers.tables.symbols, pointers.tables.sections
    holders = pieces.node_at(relocations.section, relocations.offset)
    is_after_label = (holders >= len(sections.file)) & sections.has(Trait.CODE)[relocations.section]
    is_after_label &= ~np.isin(holders, pointers.own_node[symbols.size > 0])
    is_after_label &= holders == pieces.node_at(relocations.section, np.maximum(relocations.offset - 1, 0))
    loads_in = cache(lambda section: literal_loads(objects.section_bytes(section)))
    moves = [
        (row, load)
        for row in np.flatnonzero(is_after_label).tolist()
        for load in loads_in(int(relocations.section[row])).get(int(relocations.offset[row]), ())
    ]
    moved, offsets = np.array(moves, np.int64).reshape(-1, 2).T
    others = np.delete(np.arange(len(holders)), moved)
    found = Relocations(*(each[np.append(others, moved)] for each in relocations))
    return found._replace(offset=np.append(relocations.offset[others], offsets))
