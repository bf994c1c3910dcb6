"""Arm's A and R profiles, in AArch32 and in AArch64."""

from functools import cached_property

from keepmark.machine.encodings import A32, A64, THUMB
from keepmark.machine.firmware import Firmware
from keepmark.machine.instructions import Do, Instruction, Op
from keepmark.machine.interpreter import Machine, Path
from keepmark.machine.lifting import Lifter
from keepmark.machine.processor import COPY, Lifted, Processor
from keepmark.machine.trace import UNSET_STACKS
from keepmark.machine.values import Value, likeliest, operation

THUMB_NOP = bytes.fromhex("aff30080")


class Arm(Processor):
    """The A and R profiles, and the cores before them."""

    name = "Arm"
    flags = frozenset(("NG", "ZR", "CY", "OV"))
    instruction_sets = A32, THUMB
    watched = frozenset(("cpsr",))
    traps = ("software_", "secureMonitorCall")
    USER, SUPERVISOR, SYSTEM = 0x10, 0x13, 0x1F
    MODES = (
        ("setUserMode", USER),
        ("setFIQMode", 0x11),
        ("setIRQMode", 0x12),
        ("setSupervisorMode", SUPERVISOR),
        ("setMonitorMode", 0x16),
        ("setAbortMode", 0x17),
        ("setUndefinedMode", 0x1B),
        ("setSystemMode", SYSTEM),
    )

    def __init__(self, firmware: Firmware) -> None:
        super().__init__(firmware, "ARM:LE:32:v8")

    @cached_property
    def _thumb(self) -> Lifter:
        return Lifter("ARM:LE:32:v8T")

    def lift(self, address: int, is_thumb: bool, code: bytes) -> Lifted:
        # SLEIGH would take all that follows the target of a BLX for the other instruction set.
        if (target := blx_target(address, is_thumb, code)) is not None:
            back = Op(Do.COMPUTE, "lr", address + 4 | is_thumb, 0, COPY)
            mode = Op(Do.COMPUTE, "TB", int(not is_thumb), 0, COPY)
            return 4, [*self.condition(address, is_thumb, code), back, mode, Op(Do.CALL, "", target, 1)]
        return lift_safely(self._thumb if is_thumb else self.lifter, address, is_thumb, code)

    def condition(self, address: int, is_thumb: bool, code: bytes) -> list[Op]:
        nop = THUMB_NOP if is_thumb else b"\0\xf0\x20" + bytes([min(code[3] & 0xF0, 0xE0) | 3])
        return condition_of(self.lift(address, is_thumb, nop + code[4:]))

    def is_thumb(self, path: Path) -> bool:
        return path.registers["TB"] == 1

    def reset(self) -> Path:
        path = super().reset()
        path.registers.update(TB=path.pc & 1, cpsr=0xC0 | self.SUPERVISOR, mode=self.SUPERVISOR, Q=0)
        modes = sorted({mode for _, mode in self.MODES})
        path.registers.update(zip((f"sp {each}" for each in modes), UNSET_STACKS[::-0x1000], strict=False))
        path.pc &= ~1
        return path

    def special(self, machine: Machine, name: str, a: Value, b: Value) -> Value:
        if name == "cpsr" or name.startswith("set"):
            mode = likeliest(a) & 0x1F if name == "cpsr" else dict(self.MODES).get(name, 0)
            self._switch(machine.path, self.USER if mode == self.SYSTEM else mode)
        elif name == "coproc_moveto_Control" and likeliest(a) & 1:
            self.enable_mmu(machine)
        elif name == "software_interrupt" and a in (0x123456, 0xAB):
            return self.semihost(machine, "r0")
        elif name == "hasExclusiveAccess":
            return 1
        return super().special(machine, name, a, b)

    def _switch(self, path: Path, mode: int) -> None:
        """Each mode has a stack pointer and a link register of its own."""
        registers, old = path.registers, path.registers["mode"]
        if mode >= self.USER and mode != old:
            for name in ("sp", "lr"):
                registers[f"{name} {old}"], registers[name] = registers[name], registers[f"{name} {mode}"]
            registers["mode"] = mode

    def alignment(self, access: Instruction, size: int) -> int:
        return 4 if access.accesses > 1 and size >= 4 else 1


def condition_of(nop: Lifted) -> list[Op]:
    """SLEIGH is shown a NOP in an instruction's place, which also keeps its count within an IT block."""
    assert nop
    return nop[1]


def lift_safely(lifter: Lifter, address: int, is_thumb: bool, code: bytes) -> Lifted:
    """pypcode 3.3.3 crashes on a VLDM or VSTM of no registers, or of many single ones.

    A long list of those is lifted as the double registers that they make up, where they do.
    """
    low = 2 * is_thumb  # Thumb has the same encoding, with its halves the other way round.
    word = int.from_bytes(code[low : low + 2] + code[2 - low : 4 - low], "little")
    is_list = word & 0x0E00_0E00 == 0x0C00_0A00 and word & 0x01A0_0000 in (0x80_0000, 0xA0_0000, 0x120_0000)
    if is_list and (not is_thumb or word >> 29 == 7):
        words, is_single = word & 0xFF, not word & 0x100
        if not 2 - is_single <= words <= 33 or (is_single and words > 16 and word & 0x40_0001):
            return None
        if is_single and words > 16:
            code = code[: low + 1] + bytes([code[low + 1] | 1]) + code[low + 2 :]
    return lifter.lift(code, address)


def blx_target(address: int, is_thumb: bool, code: bytes) -> int | None:
    """See BLX (immediate) in the Arm Architecture Reference Manual, encodings A2 and T2."""
    word = int.from_bytes(code[:4], "little")
    if not is_thumb:
        offset = ((word & 0xFFFFFF ^ 0x800000) - 0x800000) * 4 + (word >> 23 & 2)
        return address + 8 + offset & 0xFFFFFFFF if word >> 25 == 0x7D else None
    if word & 0xD001F800 != 0xC000F000:
        return None
    sign = word >> 10 & 1
    high = (~(word >> 29 ^ sign) & 1) << 23 | (~(word >> 27 ^ sign) & 1) << 22
    offset = (high | (word & 0x3FF) << 12 | (word >> 16 & 0x7FE) << 1) - (sign << 24)
    return (address + 4 & ~3) + offset & 0xFFFFFFFF


class AArch64(Processor):
    name = "AArch64"
    instruction_sets = (A64,)
    flags = Arm.flags
    watched = frozenset(("sctlr_el1", "sctlr_el2", "sctlr_el3", "elr_el1", "elr_el2", "elr_el3"))
    traps = ("Call", "SoftwareBreakpoint", "UndefinedInstruction")
    ZEROED_BLOCK = 64  # what DC ZVA clears, as `dczid_el0` tells the program

    def __init__(self, firmware: Firmware) -> None:
        super().__init__(firmware, "AARCH64:LE:64:v8A")

    def reset(self) -> Path:
        path = super().reset()
        path.registers.update(mpidr_el1=1 << 31, dczid_el0=4)  # This is the first core.
        return path

    def special(self, machine: Machine, name: str, a: Value, b: Value) -> Value:
        registers = machine.path.registers
        if name.startswith("sctlr") and likeliest(a) & 1:
            self.enable_mmu(machine)
        elif name.startswith("elr"):
            registers["elr"] = a
        elif name == "ExceptionReturn":
            return registers["elr"]
        elif name == "HaltBreakPoint":
            return self.semihost(machine, "x0")
        elif name in ("ExclusiveMonitorPass", "ExclusiveMonitorsStatus"):
            return int(name == "ExclusiveMonitorPass")
        return super().special(machine, name, a, b)

    def lift(self, address: int, is_thumb: bool, code: bytes) -> Lifted:
        found = super().lift(address, is_thumb, code)
        if found and found[1] and found[1][-1].detail == "DC_ZVA":
            block = Op(
                Do.COMPUTE, "$0", found[1].pop().a, (1 << 64) - self.ZEROED_BLOCK, operation("INT_AND", 8, 8)
            )
            found[1].extend((block, Op(Do.STORE, "", "$0", 0, self.ZEROED_BLOCK)))
        word = int.from_bytes(code[:4], "little")
        is_signed = word & 0xBE80_0000 == 0x3880_0000 and word & 0x0120_0C00 != 0x0020_0000  # and not atomic
        if found and (is_signed or word & 0xBFA0_0C00 == 0x1980_0000) and word & 31 != 31:
            # SLEIGH's signed loads of a byte or a half extend the sign too far, or not at all.
            whole, size, width = f"x{word & 31}", 1 + (word >> 30), 4 if word >> 22 & 1 else 8
            steps = ("EXTRACT", 8, size), ("INT_SEXT", size, width), ("INT_ZEXT", width, 8)
            found[1].extend(Op(Do.COMPUTE, whole, whole, 0, operation(*each)) for each in steps)
        return found
