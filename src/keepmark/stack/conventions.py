"""Calling conventions, in SLEIGH's names for the registers.

Sources: Arm's AAPCS32 and AAPCS64, the RISC-V ELF psABI, and the avr-gcc ABI in GCC's wiki.
"""

from typing import NamedTuple

from keepmark.machine.arm import AArch64
from keepmark.machine.avr import Avr
from keepmark.machine.processor import Processor
from keepmark.machine.riscv import RiscV


class Convention(NamedTuple):
    link: str  # the register that holds the return address
    arguments: tuple[str, ...]
    saved: frozenset[str]  # A callee gives these back unchanged.
    chain: str  # GCC passes a nested function the frame of its parent in this.
    pushed: int = 0  # the size of the return address, where a call pushes it
    zeros: tuple[str, ...] = ()  # These hold zero at every call and return.
    spare: tuple[str, ...] = ()  # GCC keeps values in these too, across a callee that leaves them alone.
    fixed: tuple[str, ...] = ()  # These hold the same throughout a program or a thread.


def _named(prefix: str, first: int, last: int) -> tuple[str, ...]:
    return tuple(f"{prefix}{number}" for number in range(first, last + 1))


def convention_of(processor: Processor) -> Convention:
    if isinstance(processor, Avr):
        pushed = 3 if processor.firmware.header.flags & 0x7F in Avr.WITH_LONG_PC else 2
        saved = frozenset((*_named("R", 2, 17), "Ylo", "Yhi"))
        return Convention("return address", _named("R", 8, 25), saved, "R2", pushed, ("R1", "EIND"))
    if isinstance(processor, RiscV):
        return Convention(
            "ra",
            _named("a", 0, 7),
            frozenset(_named("s", 0, 11)),
            "t2",
            spare=_named("t", 3, 6),
            fixed=("gp", "tp"),
        )
    if isinstance(processor, AArch64):
        return Convention(
            "x30", _named("x", 0, 8), frozenset(_named("x", 19, 29)), "x18", spare=_named("x", 9, 15)
        )
    return Convention("lr", _named("r", 0, 3), frozenset(_named("r", 4, 11)), "r12")
