"""The M profile: reset through the vector table, the system control space, and SVCall and PendSV.

Section numbers are those of the Armv7-M Architecture Reference Manual. No other exception is ever taken,
since nothing here makes a peripheral raise one.
"""

from keepmark.machine.arm import THUMB_NOP, Arm, blx_target, condition_of, lift_safely
from keepmark.machine.encodings import M_PROFILE
from keepmark.machine.firmware import Firmware
from keepmark.machine.instructions import Do, Instruction, Op
from keepmark.machine.interpreter import Did, Machine, Path, PathEndError
from keepmark.machine.processor import COPY, Lifted, Processor
from keepmark.machine.sections import NEAR
from keepmark.machine.trace import Ending
from keepmark.machine.values import Guess, Value, known, likeliest, operation
from keepmark.machine.vectors import SYSTEM_VECTORS, WORD, can_start, find_table

SRAM = range(0x2000_0000, 0x4000_0000)  # B3.1
SYSTEM_CONTROL = range(0xE000_E000, 0xE000_F000)
SYST_CSR, ICSR, VTOR, AIRCR = 0xE000_E010, 0xE000_ED04, 0xE000_ED08, 0xE000_ED0C
ISER, ICER = range(0xE000_E100, 0xE000_E140), range(0xE000_E180, 0xE000_E1C0)
ISPR, ICPR = range(0xE000_E200, 0xE000_E240), range(0xE000_E280, 0xE000_E2C0)
NVIC, STIR = range(0xE000_E100, 0xE000_E400), 0xE000_EF00
ITNS = range(0xE000_E380, 0xE000_E3C0)  # Armv8-M: the interrupts that the non-secure side takes
CPACR = 0xE000_ED88  # Its bits 20 to 23 turn the FPU on (B3.2.20).
FPU_STATUS = (CPACR, *range(0xE000_EF34, 0xE000_EF4C, 4))  # with FPCCR to MVFR2
SVCALL, PENDSV, SYSTICK = 11, 14, 15
STACKED = ("r0", "r1", "r2", "r3", "r12", "lr", "return address", "xpsr")  # B1.5.6
EXC_RETURN = 0xFFFF_FF00
# The special registers, by the numbers that MRS and MSR give them (B5.1.1)
SPECIAL = {
    5: "ipsr",
    8: "msp",
    9: "psp",
    16: "primask",
    17: "basepri",
    18: "basepri",
    19: "faultmask",
    20: "control",
}
MASKS = ("primask", "basepri", "faultmask")
WITHOUT_UNALIGNED_ACCESS = ("Armv6-M", "Armv8-M.base")


class CortexM(Processor):
    name = "Cortex-M"
    flags = Arm.flags
    instruction_sets = (M_PROFILE,)
    traps = ("software_",)

    def __init__(self, firmware: Firmware, cpu: str) -> None:
        super().__init__(firmware, "ARM:LE:32:v8-m")
        self.cpu = cpu
        self._is_strict = cpu in WITHOUT_UNALIGNED_ACCESS
        self.fpu_enablers: set[int] = set()  # the instructions that may turn it on, on any path
        self.fpu_status = set(FPU_STATUS)  # the registers that code would read only to see whether it is on
        self.table = find_table(self)

    def lift(self, address: int, is_thumb: bool, code: bytes) -> Lifted:
        first, second = (int.from_bytes(code[at : at + 2], "little") for at in (0, 2))
        if first & 0xF800 == 0xF000 and second & 0xD000 == 0xC000:
            return _loop_instruction(address, first, second)  # SLEIGH takes these for BLX.
        if first & 0xFFA0 == 0xEC20 and second & 0xFF7F == 0x0A00:
            return 4, []  # VLSTM and VLLDM keep the FPU's state in room that the code has already made.
        if first == 0xE89F:  # SLEIGH takes CLRM for LDM. Its last bit stands for the flags.
            cleared = [each for at, each in enumerate(M_PROFILE.registers[:15]) if second >> at & 1]
            cleared += sorted(self.flags) if second >> 15 else ()
            zeros = (Op(Do.COMPUTE, each, 0, 0, COPY) for each in cleared)
            return 4, [*self.condition(address, True, code), *zeros]
        found = lift_safely(self.lifter, address, True, code)
        is_read, is_write = first == 0xF3EF, first & 0xFFF0 == 0xF380
        if not (is_read or is_write) or second & 0xF000 != 0x8000 or second & 0xFF < min(SPECIAL):
            return found
        # SLEIGH loses part of what MRS and MSR do. Only its test of the condition is kept.
        ops = found[1] if found else []
        ops = ops[: next((index for index, op in enumerate(ops) if op.do is Do.SPECIAL), 0)]
        number = second >> 8 & 15 if is_read else first & 15
        register = {13: "sp", 14: "lr"}.get(number, f"r{number}")
        own = (
            Op(Do.SPECIAL, register, second & 0xFF, 0, "mrs")
            if is_read
            else Op(Do.SPECIAL, "", second & 0xFF, register, "msr")
        )
        return 4, [*ops, own]

    def condition(self, address: int, is_thumb: bool, code: bytes) -> list[Op]:
        return condition_of(self.lifter.lift(THUMB_NOP + code[4:], address))

    def ram(self) -> list[range]:
        return [SRAM, *super().ram()]

    def reset(self) -> Path:
        path = super().reset()
        path.pc &= ~1
        path.registers.update(
            dict.fromkeys((*MASKS, "control", "ipsr", "enabled", "non-secure", "pending", "has set vtor"), 0)
        )
        path.registers.update({"has fpu": 0, "requested": 0, "TB": 1})
        if self.table:
            path.registers["vtor"] = self.table.address
            if can_start(self.firmware, self.table):
                path.pc = self.table.vectors[0].handler & ~1
                path.registers["sp"] = self.table.stack or path.registers["sp"]
            path.memory.write(VTOR, self.table.address.to_bytes(WORD, "little"), bytes(WORD))
        return path

    def alignment(self, access: Instruction, size: int) -> int:
        """A3.2.1"""
        return min(size, WORD) if self._is_strict or access.accesses > 1 or size > WORD else 1

    def is_in_handler(self, path: Path) -> bool:
        return path.registers["ipsr"] != 0

    def special(self, machine: Machine, name: str, a: Value, b: Value) -> Value:
        registers = machine.path.registers
        if name == "mrs":
            return registers[self._holder(machine.path, likeliest(a))]
        if name == "msr":
            self._set(machine.path, self._holder(machine.path, likeliest(a)), b)
        elif name.endswith("interrupts"):
            registers["primask" if "IRQ" in name else "faultmask"] = int(name.startswith("disable"))
        elif name == "software_interrupt":
            # Other firmware may lie before the image and take its calls, as Nordic's SoftDevice does.
            if a != 0 and self.table and self.table.address % NEAR and not registers["has set vtor"]:
                raise PathEndError(Ending.TRAP)
            self._raise(machine, SVCALL)
        elif name == "software_bkpt" and a == 0xAB:
            return self.semihost(machine, "r0")
        elif name in ("hasExclusiveAccess", "isCurrentModePrivileged"):
            return 1
        else:
            return super().special(machine, name, a, b)
        return 0

    def _holder(self, path: Path, number: int) -> str:
        """The stack pointer that is in use is `sp`, and the other keeps its own name."""
        name = SPECIAL.get(number, f"special {number}")
        return "sp" if name == _stack_in_use(path) else name

    def _set(self, path: Path, name: str, value: Value) -> None:
        registers = path.registers
        registers[_stack_in_use(path)] = registers["sp"]
        registers[name] = value
        if name != "sp":
            registers["sp"] = registers[_stack_in_use(path)]

    def write_register(self, machine: Machine, address: int, size: int, value: Value) -> bool:
        if address not in SYSTEM_CONTROL:
            return False
        registers, number = machine.path.registers, likeliest(value)
        ones = number & ~value.unknown if isinstance(value, Guess) else number
        maybe = number | value.unknown & 0xFFFF_FFFF if isinstance(value, Guess) else number
        if address in NVIC:
            self._write_nvic(machine, address, ones, maybe)
        elif address == STIR and isinstance(value, int):
            self._write_nvic(machine, ISPR.start, 1 << (value & 0x1FF), 0)
        elif address == SYST_CSR:  # It takes both ENABLE and TICKINT.
            self._enable(machine, (number & 3 == 3) << SYSTICK, (number & 3 != 3) << SYSTICK)
        elif address == ICSR and ones >> 28 & 1:
            self._raise(machine, PENDSV)
        elif address == VTOR:
            registers.update({"vtor": value, "has set vtor": 1})
            if isinstance(value, int):
                machine.note(Did.MOVE_VECTORS, value)
                machine.path.memory.write(VTOR, value.to_bytes(WORD, "little"), bytes(WORD))
        elif address <= CPACR + 2 < address + size:
            # Bits that were read from the register and are written back turn nothing on.
            is_rewritten = address in machine.loaded
            if (number if is_rewritten else maybe) >> 8 * (CPACR + 2 - address) & 0x30:
                registers["has fpu"] = 1
                self.fpu_enablers.add(machine.path.pc)
            elif is_rewritten:
                self.fpu_status.discard(CPACR)
        elif address == AIRCR and ones & 4:
            raise PathEndError(Ending.EXIT)
        return True

    def _write_nvic(self, machine: Machine, address: int, ones: int, maybe: int) -> None:
        """Only bits that are surely ones set anything. Whatever may be cleared is taken to be."""
        registers, shift = machine.path.registers, SYSTEM_VECTORS + 8 * (address % len(ISER))
        if address in ISER:
            self._enable(machine, ones << shift, 0)
        elif address in ICER:
            self._enable(machine, 0, maybe << shift)
        elif address in ISPR:
            registers["requested"] = likeliest(registers["requested"]) | ones << shift
        elif address in ICPR:
            registers["requested"] = likeliest(registers["requested"]) & ~(maybe << shift)
        elif address in ITNS:
            registers["non-secure"] = likeliest(registers["non-secure"]) | ones << shift

    def _enable(self, machine: Machine, on: int, off: int) -> None:
        registers = machine.path.registers
        before = likeliest(registers["enabled"])
        registers["enabled"] = before & ~off | on
        for number in range(on.bit_length()):
            if (on & ~before) >> number & 1:
                machine.note(Did.ENABLE, number)

    def _raise(self, machine: Machine, number: int) -> None:
        registers = machine.path.registers
        registers["pending"] = likeliest(registers["pending"]) | 1 << number
        machine.note(Did.RAISE, number, source=self.handler(machine.path, number))

    def handler(self, path: Path, number: int) -> int | None:
        """What the table that is in force holds for an exception, if that is known."""
        table = known(path.registers["vtor"])
        if table is None or path.memory.is_unwritten(table + WORD * number):
            return None
        return known(path.memory.load(table + WORD * number, WORD))

    def fetch(self, machine: Machine) -> Instruction:
        path = machine.path
        registers = path.registers
        if pending := registers["pending"]:
            if likeliest(pending) >> SVCALL & 1:
                self._take(machine, SVCALL)
            elif all(registers[each] == 0 for each in (*MASKS, "ipsr")):
                self._take(machine, PENDSV)
        is_new = path.pc not in path.ran
        if is_new and (target := blx_target(path.pc, True, self.firmware.read(path.pc, WORD))) is not None:
            self._leave_thumb(path, target)
        found = super().fetch(machine)
        if is_new and not registers["has fpu"] and self._needs_fpu(found):
            machine.note(Did.USE_FPU, path.pc)
        return found

    def _leave_thumb(self, path: Path, target: int) -> None:
        """The next instruction faults (B1.4.2). A null or wild pointer is left to end as it will."""
        section = self.firmware.section_at(target)
        symbol = self.firmware.symbol_at(target)
        if target and section and section.is_code and symbol and symbol.is_function:
            path.pc = target
            raise PathEndError(Ending.ARM_STATE)

    def _needs_fpu(self, instruction: Instruction) -> bool:
        """Whether it is for coprocessor 10 or 11 (A6.1), and has no condition that may skip it."""
        word = self.firmware.word(instruction.address) if instruction.size == WORD else 0
        is_float = word & 0x0E00_FC00 == 0x0A00_EC00
        return is_float and bool(instruction.ops) and not instruction.does(Do.SKIP, Do.JUMP)

    def _take(self, machine: Machine, number: int) -> None:
        path, registers = machine.path, machine.path.registers
        handler, sp = self.handler(path, number), known(registers["sp"])
        if not handler or sp is None or registers["ipsr"] != 0:
            raise PathEndError(Ending.TRAP)
        registers.update({"return address": path.pc, "xpsr": 1 << 24})
        registers["pending"] = likeliest(registers["pending"]) & ~(1 << number)
        registers["sp"] = sp = sp - WORD * len(STACKED) & 0xFFFF_FFFF
        for index, name in enumerate(STACKED):
            value = registers[name]
            data = likeliest(value).to_bytes(WORD, "little")
            machine.write(
                sp + WORD * index, data, bytes([255 * isinstance(value, Guess)] * WORD), None, Did.PUSH
            )
        registers["lr"] = EXC_RETURN | (0xFD if _stack_in_use(path) == "psp" else 0xF9)
        self._set(path, "ipsr", number)
        path.suspended = {
            **path.suspended,
            (path.pc, sp): (path.frame, [registers[each] for each in sorted(self.flags)]),
        }
        path.pc, path.frame = handler & ~1, None

    def arrive(self, machine: Machine, target: int) -> int:
        """A jump to an EXC_RETURN value returns from an exception, perhaps to another task (B1.5.8)."""
        path, registers = machine.path, machine.path.registers
        if target in self.firmware.arm_functions:  # GNU ld leaves a plain BL to one.
            self._leave_thumb(path, target)
        if registers["TB"] == 0:
            registers["TB"] = 1
            if self.firmware.word(path.pc) & 0xFF07 == 0x4700:  # BX or BLX, but not BXNS or BLXNS
                self._leave_thumb(path, target)
        if target < EXC_RETURN or registers["ipsr"] == 0:
            return target
        registers["control"] = likeliest(registers["control"]) & ~2 | target >> 1 & 2
        self._set(path, "ipsr", 0)
        if (sp := known(registers["sp"])) is None:
            raise PathEndError(Ending.TARGET)
        registers.update(
            (name, path.memory.load(sp + WORD * index, WORD)) for index, name in enumerate(STACKED)
        )
        has_floats = not target & 0x10
        registers["sp"] = sp + WORD * (len(STACKED) + 18 * has_floats)
        if (back := known(registers["return address"])) is None:
            raise PathEndError(Ending.TARGET)
        path.suspended = dict(path.suspended)
        path.frame, flags = path.suspended.pop((back & ~1, sp), (None, []))
        registers.update(zip(sorted(self.flags), flags, strict=False))
        return back & ~1


def _loop_instruction(address: int, first: int, second: int) -> Lifted:
    """DLS, WLS and LE of Armv8.1-M. The forms that predicate MVE's instructions are not known."""
    distance, count = (second & 0x7FE) << 1 | second >> 10 & 2, first & 15
    is_branch = second & 0xF001 == 0xC001
    if first & 0xFFF0 == 0xF040 and count not in (13, 15) and (is_branch or second == 0xE001):
        register = "lr" if count == 14 else f"r{count}"
        skip = [
            Op(Do.COMPUTE, "$none", register, 0, operation("INT_EQUAL", WORD, 1)),
            Op(Do.JUMP, "", address + 4 + distance, "$none"),
        ]
        return 4, [*(skip if is_branch else ()), Op(Do.COMPUTE, "lr", register, 0, COPY)]
    if first == 0xF02F and is_branch:
        return 4, [Op(Do.JUMP, "", address + 4 - distance, 1)]
    if first == 0xF00F and is_branch:
        return 4, [
            Op(Do.COMPUTE, "$more", 1, "lr", operation("INT_LESS", WORD, 1)),
            Op(Do.COMPUTE, "$step", "$more", 0, operation("INT_ZEXT", 1, WORD)),
            Op(Do.COMPUTE, "lr", "lr", "$step", operation("INT_SUB", WORD, WORD)),
            Op(Do.JUMP, "", address + 4 - distance, "$more"),
        ]
    return None


def _stack_in_use(path: Path) -> str:
    return "psp" if path.registers["ipsr"] == 0 and likeliest(path.registers["control"]) & 2 else "msp"
