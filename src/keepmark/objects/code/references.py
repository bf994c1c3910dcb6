"""What a decoder is given, and what it finds."""

from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from keepmark.graph.arrays import Ints, Mask
from keepmark.objects.elf.memory import THREAD_LOCAL

USES_THREAD_POINTER = THREAD_LOCAL - 1  # as a target: the code adds the thread pointer to some register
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
    STEPPED_FROM = 8  # Code moves on from it before the first access, as in `ldr r2, [r3, #4]!`.
    IN_PLACE = 9  # Code reads or writes at the very address. This only qualifies another row of its site.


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

    def where(self, chosen: Mask | Ints) -> "References":
        return References(*(column[chosen] for column in self))
