"""A reference to a slot of the global offset table stands for one to what the slot holds."""

import numpy as np

from keepmark.analysis.lone.extents import Extents
from keepmark.analysis.lone.symbols import GOT
from keepmark.graph.arrays import Ints
from keepmark.objects.code.references import USES_THREAD_POINTER, References
from keepmark.objects.elf.memory import THREAD_LOCAL, Memory


def through_got(memory: Memory, extents: Extents, found: References, dynamic_sites: Ints) -> References:
    is_slot, uses_slot = memory.where(found.source, *GOT), memory.where(found.target, *GOT)
    slots = found.where(is_slot)
    slots = slots.where(np.argsort(slots.source))
    uses = found.where(uses_slot & ~is_slot)
    rows = np.searchsorted(slots.source, uses.target)
    is_filled = np.append(slots.source, 0)[rows] == uses.target

    # In a static link, the slot of a thread's variable holds its offset and has no relocation.
    offsets = memory.read(uses.target, f"i{memory.word_size}")
    variables = memory.thread_pointer + offsets
    is_per_thread = np.isin(variables, extents.start[extents.start >= THREAD_LOCAL])
    is_per_thread &= ~np.isin(uses.target, dynamic_sites)
    # The slot of a weak symbol that nothing defines holds 0 too.
    threaded = extents.at(found.source[found.target == USES_THREAD_POINTER])
    is_per_thread &= (offsets != 0) | np.isin(extents.at(uses.source), threaded)
    uses = uses._replace(target=np.where(is_per_thread, variables, np.append(slots.target, 0)[rows]))
    return References.join([found.where(is_slot | ~uses_slot), uses.where(is_filled | is_per_thread)])
