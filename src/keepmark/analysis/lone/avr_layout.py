"""What lies where in an AVR's flash, by the symbols of GNU ld's scripts (ld/scripttempl/avr.sc).

`.text` holds the vectors, the constants, the constructors, the startup code, all other code, and `exit`.
"""

import numpy as np

from keepmark.analysis.lone.symbols import SymbolTable
from keepmark.graph.arrays import Ints
from keepmark.names import AVR_VECTOR
from keepmark.objects.elf import constants as elf
from keepmark.objects.elf.memory import Memory

MOST_STARTUP_BYTES = 0x2000


def constants(memory: Memory, symbols: SymbolTable) -> Ints:
    """Where the data after the vectors starts and ends. It is empty for another machine or script."""
    if memory.target.machine != elf.EM_AVR or (end := symbols.start_of(b"__dtors_end")) is None:
        return np.zeros(0, np.int64)
    if (table := symbols.start_of(b"__vectors")) is None:
        return np.array([int(memory.starts.min(initial=end)), end])
    # avr-libc defines a weak handler for each vector. A slot has a `jmp`, or an `rjmp` and perhaps a `nop`.
    rows = symbols.matching(AVR_VECTOR, symbols.strings.start_with(b"__vector"))
    count = 1 + max((int(symbols.strings[row].removeprefix(b"__vector_")) for row in rows), default=0)
    first, second = memory.read(np.array([table, table + 2])).tolist()
    slot = 2 if first & 0xF000 == 0xC000 and second else 4
    return np.array([min(table + count * slot, symbols.start_of(b"__trampolines_start") or end), end])


def trampolines(symbols: SymbolTable) -> tuple[int, int]:
    """A pointer to a function beyond 128 KiB leads to a jump here."""
    return symbols.start_of(b"__trampolines_start") or 0, symbols.start_of(b"__trampolines_end") or 0


def startup_code(memory: Memory, symbols: SymbolTable) -> tuple[Ints, Ints]:
    """The starts and ends of `.init0` to `.init9`, which calls `main`, and of `.fini9` to `.fini0`."""
    spans = []
    start, main, exit_, end = map(symbols.start_of, (b"__dtors_end", b"main", b"_exit", b"_etext"))
    if memory.target.machine == elf.EM_AVR and start is not None and main is not None:
        sites = start + np.arange(0, MOST_STARTUP_BYTES, 2)
        word = memory.read(sites)
        is_near = (word & 0xE000 == 0xC000) & ((sites + 2 + 2 * word - main) % 0x2000 == 0)
        is_far = (word & 0xFE0C == 0x940C) & (memory.read(sites + 2) == main >> 1 & 0xFFFF)
        spans += [(start, site + 1) for site in sites[is_near | is_far][:1].tolist()]
        if exit_ is not None and end is not None and main < exit_ < end < exit_ + MOST_STARTUP_BYTES:
            spans.append((exit_, end))
    starts, ends = np.array(spans, np.int64).reshape(-1, 2).T
    return starts, ends
