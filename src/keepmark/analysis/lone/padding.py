"""Tells the padding at the end of a symbol that states no size from the symbol's own bytes."""

import re

from keepmark.objects.elf import constants as elf
from keepmark.objects.elf.memory import Area, Memory

MOST_PADDING = 64
# What assemblers and linkers fill code with: NOPs, traps and zeros. Each machine has the step between its
# instructions. Sources: the `*_handle_align` functions of GNU as, and `trapInstr` in lld's targets.
FILLERS = {
    elf.EM_X86_64: (
        1,
        rb"\x66*\x2e?\x0f\x1f(?:\0|\x40\0|\x44\0\0|\x80\0{4}|\x84\0{5})|\x66?\x90|(?<!\xeb)\xcc",
    ),
    elf.EM_AARCH64: (4, rb"\x1f\x20\x03\xd5|\0{4}|\xd4{4}"),
    elf.EM_RISCV: (2, rb"\x13\0\0\0|\x01\0|\0\0"),
}


def trailing_padding(memory: Memory, area: Area, start: int, end: int, is_code: bool) -> int:
    """How many of the bytes from `start` to `end` only align what follows."""
    most = min(end & -end, memory.image.sections[area.header].alignment, MOST_PADDING) - 1
    if end == area.end or most <= 0:
        return 0
    first = max(start, end - most)
    tail = (
        b"" if area.type == elf.SHT_NOBITS else bytes(memory.data(area)[first - area.start :][: end - first])
    )
    if not is_code:
        # Zeros may as well be a table's own. They are padding only after one word, such as `__dso_handle`.
        rest = end - start - memory.word_size
        return rest if 0 < rest <= most and not any(tail[-rest:]) else 0
    step, filler = FILLERS.get(memory.target.machine, (0, b""))
    pattern = re.compile(b"(?:%s)+" % filler)
    counts = range(len(tail) // step * step, 0, -step) if step else ()
    return next((n for n in counts if n < end - start and pattern.fullmatch(tail, len(tail) - n)), 0)
