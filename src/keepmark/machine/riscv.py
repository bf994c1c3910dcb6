"""RISC-V, on its first hart."""

from keepmark.machine.encodings import RISCV, WITHOUT_DOUBLES, ZDINX, ZFINX
from keepmark.machine.firmware import Firmware
from keepmark.machine.instructions import Do, Instruction, Op, Operand
from keepmark.machine.interpreter import Did, Machine, Path
from keepmark.machine.processor import COPY, Lifted, Processor
from keepmark.machine.values import Guess, Value, likeliest, operation
from keepmark.objects.elf.attributes import riscv_extensions


class RiscV(Processor):
    name = "RISC-V"
    watched = frozenset(("satp", "gp"))
    traps = ("ecall", "ebreak", "unimp", "trap")
    SEMIHOSTING = bytes.fromhex("1310f001")  # `slli x0, x0, 31`, before the EBREAK of such a call
    CALL_RA = 0x9082  # `c.jalr ra`

    def __init__(self, firmware: Firmware) -> None:
        bits = firmware.header.target.bits
        super().__init__(firmware, f"RISCV:LE:{bits}:RV{bits}GC")
        self._gp = firmware.value("__global_pointer$")
        extensions = riscv_extensions(firmware.contents)
        others = () if not extensions or "d" in extensions else WITHOUT_DOUBLES
        others += ZDINX * ("zdinx" in extensions and bits == 32) + ZFINX * ("zfinx" in extensions)
        self.instruction_sets = (RISCV.preceded_by(others),)

    def lift(self, address: int, is_thumb: bool, code: bytes) -> Lifted:
        word, width = int.from_bytes(code[:4], "little"), self.firmware.word_size
        if word & 0xFFFF == self.CALL_RA:  # SLEIGH sets `ra` before it reads it.
            target, back = Op(Do.COMPUTE, "$to", "ra", 0, COPY), Op(Do.COMPUTE, "ra", address + 2, 0, COPY)
            return 2, [target, back, Op(Do.CALL, "", "$to", 1)]
        if longer := _from_zcb(word & 0xFFFF):
            found = self.lift(address, is_thumb, longer.to_bytes(8, "little"))
            return found and (2, found[1])
        found = _from_zba(word, width) or super().lift(address, is_thumb, code)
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


def _from_zcb(half: int) -> int | None:
    """The instruction of 32 bits that one of Zcb stands for."""
    first, second, kind = 8 + (half >> 7 & 7), 8 + (half >> 2 & 7), half >> 10 & 3
    if half & 0xF003 == 0x8000:  # C.LBU, C.LHU, C.LH, C.SB and C.SH
        offset, is_odd = half >> 4 & 2, half >> 6 & 1
        offset += is_odd and not kind & 1
        if kind > 1:
            return second << 20 | first << 15 | (kind & 1) << 12 | offset << 7 | 0x23
        return offset << 20 | first << 15 | (4, 1 if is_odd else 5)[kind] << 12 | second << 7 | 3
    if half & 0xFC63 == 0x9C41:  # C.MUL
        return 0x0200_0033 | second << 20 | first << 15 | first << 7
    # C.ZEXT.B, C.ZEXT.H, C.ZEXT.W and C.NOT
    longer = {0x9C61: 0x0FF0_7013, 0x9C69: 0x0800_403B, 0x9C71: 0x0800_003B, 0x9C75: 0xFFF0_4013}
    return (found := longer.get(half & 0xFC7F)) and found | first << 15 | first << 7


def _from_zba(word: int, width: int) -> Lifted:
    """Zba and ZEXT.H, which SLEIGH lacks. They widen and scale the indexes of tables."""
    out, first, second = (RISCV.registers[word >> at & 31] for at in (7, 15, 20))
    kept = 4 if word & 8 else width  # how many bytes of the first operand count
    if word & 0xFE00_1077 == 0x2000_0033 or word & 0xFE00_707F == 0x0800_003B:  # SH1ADD to SH3ADD, and ADD.UW
        shift = word >> 13 & 3
    elif word & 0xFC00_707F == 0x0800_101B:  # SLLI.UW
        shift, second = word >> 20 & 63, ""
    elif word & 0xFFF0_7077 == 0x0800_4033:
        shift, kept = 0, 2 if word & 8 else width // 2  # It is PACK or PACKW with zero.
    else:
        return None
    index: Operand = first or 0
    ops = []
    if kept < width:
        ops.append(Op(Do.COMPUTE, "$low", index, 0, operation("EXTRACT", width, kept)))
        ops.append(Op(Do.COMPUTE, index := "$wide", "$low", 0, operation("INT_ZEXT", kept, width)))
    ops.append(Op(Do.COMPUTE, "$scaled", index, shift, operation("INT_LEFT", width, width)))
    return 4, [
        *ops,
        Op(Do.COMPUTE, out or "$none", "$scaled", second or 0, operation("INT_ADD", width, width)),
    ]
