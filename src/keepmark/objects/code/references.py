"""What a decoder is given, and what it finds."""

from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from keepmark.graph.arrays import Ints, Mask
from keepmark.objects.elf.memory import THREAD_LOCAL

USES_THREAD_POINTER = THREAD_LOCAL - 1  # as a target: the code adds the thread pointer to some register
ZERO_PAGE = 0x800  # RISC-V reaches an address below this with no upper part, so it looks like any constant.
TINY = 0x40  # A number below this is taken for an address only if its use shows that it is one.


class Runs(NamedTuple):
    """Stretches of instructions with no data among them, in order of address."""

    start: Ints
    end: Ints
    function: Ints  # runs of one function share a number; negative for code with no name

    def where(self, chosen: Mask | Ints) -> "Runs":
        return Runs(*(column[chosen] for column in self))

    def batches(self, size: int) -> Iterator["Runs"]:
        """Splits them into whole functions of about `size` bytes together."""
        firsts = np.flatnonzero(np.diff(self.function)) + 1
        before = np.cumsum(self.end - self.start)[firsts - 1]
        cuts = firsts[np.diff(before // size, prepend=0) > 0]
        return map(self.where, np.split(np.arange(len(self.start)), cuts))


class Basis(IntEnum):
    """Why a number is taken for an address."""

    CERTAIN = 0  # It is relative to the program counter, or a relocation says so.
    OPERAND = 1  # Code builds or loads it whole, as it would any other constant.
    WORD = 2  # It stands in data.
    OFFSET = 3  # Code adds to an address that it holds, as with GCC's section anchors.
    ACCESS = 4  # Code reads or writes at a distance from an address that it holds.
    GOT_OFFSET = 5  # Code uses it as an index, which may be into the global offset table.
    BRANCH = 6  # Code calls it or jumps to it.
    MODULE_OFFSET = 7  # Code may add it to the start of a library's block of thread-local variables.
    STEP = 8  # Code has added to it once, and may again. No reference has this basis in the end.
    INDEXED_STEP = 9  # The same, with an index added.
    # The rest only qualify another row of the same site and target.
    BASE = 10  # Code adds to it to reach other bytes. It may also be an argument or a result.
    ONLY_BASE = 11  # Code does nothing else with it, as with a section anchor or in `ldr r2, [r3, #4]!`.


class References(NamedTuple):
    source: Ints  # the address of the instruction or word
    site: Ints  # where a relocation for it would be
    target: Ints
    basis: Ints

    @classmethod
    def of(cls, source: ArrayLike, site: ArrayLike, target: ArrayLike, basis: ArrayLike) -> "References":
        addresses = (np.asarray(each, np.int64) for each in (source, site, target))
        return cls(*np.broadcast_arrays(*addresses, np.asarray(basis, np.uint8)))

    @classmethod
    def join(cls, parts: Iterable["References"]) -> "References":
        return cls(*map(np.concatenate, zip(cls.of([], [], [], []), *parts, strict=True)))

    def among(self, others: "References") -> Mask:
        """Which have the site and the target of one of these."""
        ours, theirs = (each.site * 0x1E3779B97F4A7C15 + each.target for each in (self, others))
        return np.isin(ours, theirs)

    def where(self, chosen: Mask | Ints) -> "References":
        return References(*(column[chosen] for column in self))
