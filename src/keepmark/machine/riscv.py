"""RISC-V, on its first hart."""

import re

from keepmark.machine.firmware import Firmware
from keepmark.machine.instructions import Do, Instruction, Op
from keepmark.machine.interpreter import Did, Machine, Path
from keepmark.machine.processor import Lifted, Processor
from keepmark.machine.values import Guess, Value, likeliest
from keepmark.objects.elf.attributes import CPU, read_attributes


class RiscV(Processor):
    name = "RISC-V"
    watched = frozenset(("satp", "gp"))
    traps = ("ecall", "ebreak", "unimp", "trap")
    HAS_DOUBLES = re.compile(r"rv\d+\w*[dg]")
    SEMIHOSTING = bytes.fromhex("1310f001")  # `slli x0, x0, 31`, before the EBREAK of such a call

    def __init__(self, firmware: Firmware) -> None:
        bits = firmware.header.target.bits
        super().__init__(firmware, f"RISCV:LE:{bits}:RV{bits}GC")
        self._gp = firmware.value("__global_pointer$")
        self._has_doubles = bool(
            self.HAS_DOUBLES.match(read_attributes(firmware.contents).get(CPU) or "rv0g")
        )

    def lift(self, address: int, is_thumb: bool, code: bytes) -> Lifted:
        # Zcmp and vendors' extensions reuse the encodings of C.FLD, C.FSD, C.FLDSP and C.FSDSP.
        if not self._has_doubles and code[0] & 1 == 0 and code[1] >> 5 in (1, 5):
            return None
        found = super().lift(address, is_thumb, code)
        if not found or any(op.do is Do.SPECIAL and op.detail.startswith("custom") for op in found[1]):
            return None
        size, ops = found
        based = [op for op in ops if op.do is Do.COMPUTE and op.detail.name == "INT_ADD" and "gp" in op[2:4]]
        if any(op.out == "gp" for op in ops) and any("gp" in op[2:4] for op in ops):
            # This adds to `gp`, which loads it only if its first half was loaded already.
            return size, [op._replace(out="gp+") if op.out == "gp" else op for op in ops] + [
                Op(Do.SPECIAL, "", "gp+", 0, "add to gp")
            ]
        if based and not any(op.do is Do.SKIP for op in ops):
            at = ops.index(based[0])
            offset = based[0].b if based[0].a == "gp" else based[0].a
            ops.insert(at, Op(Do.SPECIAL, "", offset, 0, "use gp"))
        return size, ops

    def reset(self) -> Path:
        path = super().reset()
        # Until it is loaded, `gp` holds what it should, so that the run can go on and name the victim.
        meant = self._gp
        path.registers.update(
            {"mhartid": 0, "gp": Guess() if meant is None else meant, "has gp": int(meant is None)}
        )
        return path

    def special(self, machine: Machine, name: str, a: Value, b: Value) -> Value:
        registers = machine.path.registers
        if name == "gp":
            registers["has gp"] = 1
        elif name == "add to gp":
            registers["gp"] = a
        elif name == "use gp" and self._gp is not None:
            target = self._gp + likeliest(a) & (1 << 8 * self.firmware.word_size) - 1
            # Code that keeps something else in `gp` is not relaxed, and so reaches no variable from it.
            is_wrong = registers["gp"] != self._gp and isinstance(registers["gp"], int) and a != 0
            if not registers["has gp"] or (is_wrong and self.firmware.symbol_at(target)):
                machine.note(Did.USE_GP, target)
                registers["gp"] = self._gp
        elif name == "satp" and likeliest(a):
            self.enable_mmu(machine)
        elif name == "ebreak" and self.firmware.read(machine.path.pc - 4, 4) == self.SEMIHOSTING:
            return self.semihost(machine, "a0")
        return super().special(machine, name, a, b)

    def alignment(self, access: Instruction, size: int) -> int:
        return min(size, self.firmware.word_size)
