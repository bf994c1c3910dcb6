"""A reference to a slot of the global offset table stands for one to what the slot holds."""

import numpy as np

from keepmark.analysis.lone.extents import Extents
from keepmark.analysis.lone.symbols import GOT
from keepmark.graph.arrays import Ints
from keepmark.objects.code.references import USES_THREAD_POINTER, Basis, References
from keepmark.objects.elf import constants as elf
from keepmark.objects.elf.memory import THREAD_LOCAL, Memory

MAIN_MODULE = 1  # the number of an executable's own block of thread-local variables


def through_got(memory: Memory, extents: Extents, found: References, dynamic_sites: Ints) -> References:
    is_slot, uses_slot = memory.where(found.source, *GOT), memory.where(found.target, *GOT)
    slots = found.where(is_slot)
    slots = slots.where(np.argsort(slots.source))
    uses = found.where(uses_slot & ~is_slot)
    rows = np.searchsorted(slots.source, uses.target)
    is_filled = np.append(slots.source, [0])[rows] == uses.target

    # In a static link, the slot of a thread's variable holds its offset and has no relocation.
    offsets = memory.read(uses.target, f"i{memory.word_size}")
    variables = memory.thread_pointer + offsets
    is_per_thread = np.isin(variables, extents.start[extents.start >= THREAD_LOCAL])
    is_per_thread &= ~np.isin(uses.target, dynamic_sites)
    # The slot of a weak symbol that nothing defines holds 0 too.
    threaded = extents.at(found.source[found.target == USES_THREAD_POINTER])
    is_per_thread &= (offsets != 0) | np.isin(extents.at(uses.source), threaded)
    held = np.where(is_per_thread, variables, np.append(slots.target, [0])[rows])
    is_direct = (is_slot | ~uses_slot) & (found.basis != Basis.MODULE_OFFSET)
    is_module = ~is_filled & (np.isin(uses.target, dynamic_sites) | (offsets == MAIN_MODULE))
    return References.join(
        [
            found.where(is_direct),
            uses._replace(target=held).where(is_filled | (is_per_thread & ~is_module)),
            *_own_variables(memory, extents, uses.where(is_module), found),
        ]
    )


def _own_variables(memory: Memory, extents: Extents, uses: References, found: References) -> list[References]:
    """Code passes `__tls_get_addr` a pair of slots: a module, and the offset of a variable in its block.

    In the local-dynamic model that offset is 0, and the code adds the real ones (Drepper, "ELF Handling For
    Thread-Local Storage", section 4.2). RISC-V has no such model, and counts from 0x800 past the start.
    """
    machine = memory.target.machine
    offsets = memory.read(uses.target + memory.word_size, f"i{memory.word_size}")
    offsets += 0x800 * (machine == elf.EM_RISCV)
    added = found.where(found.basis == Basis.MODULE_OFFSET)
    added = added.where(np.isin(extents.at(added.source), extents.at(uses.source[offsets == 0])))
    is_first = ~np.isin(extents.at(uses.source), extents.at(added.source)) & (machine != elf.EM_ARM)
    return [uses._replace(target=THREAD_LOCAL + offsets).where((offsets != 0) | is_first), added]
