"""An instruction as a short list of simple operations, alike for every architecture."""

from enum import IntEnum
from typing import Any, NamedTuple, TypeAlias

# A constant, or the name of a whole register. A name that starts with `$` lasts for one instruction.
Operand: TypeAlias = int | str


class Do(IntEnum):
    COMPUTE = 0  # out = detail.run(a, b), where `detail` is an `Operation`
    LOAD = 1  # out = the `detail` bytes at a
    STORE = 2  # the `detail` bytes at a = b
    SKIP = 3  # if a, go on at the operation whose index is `detail`
    JUMP = 4  # if b, go to a
    CALL = 5  # likewise
    RETURN = 6  # likewise
    SPECIAL = 7  # out = what the processor does for the name `detail`, given a and b; by default, unknown


class Op(NamedTuple):
    do: Do
    out: str
    a: Operand
    b: Operand
    detail: Any = None


class Instruction(NamedTuple):
    address: int
    size: int
    ops: tuple[Op, ...]
    reads: frozenset[str]  # the registers whose earlier values it uses
    accesses: int  # how many loads and stores it makes
    is_call_or_return: bool

    @property
    def end(self) -> int:
        return self.address + self.size

    def does(self, *kinds: Do) -> bool:
        return any(op.do in kinds for op in self.ops)


def instruction(address: int, size: int, ops: list[Op]) -> Instruction:
    reads: set[str] = set()
    writes: set[str] = set()
    accesses = 0
    for do, out, a, b, _ in ops:
        reads.update(each for each in (a, b) if isinstance(each, str) and each not in writes)
        writes.add(out)
        accesses += do in (Do.LOAD, Do.STORE)
    leaves = bool(ops) and ops[-1].do in (Do.CALL, Do.RETURN)
    return Instruction(address, size, tuple(ops), frozenset(reads), accesses, leaves)
