"""What each architecture needs besides SLEIGH's description: its state at reset, and its system registers."""

import re
from functools import cached_property

from keepmark.machine.firmware import EM_AVR, NEAR, Firmware
from keepmark.machine.instructions import Do, Instruction, Op, instruction
from keepmark.machine.interpreter import Did, Machine, Path, PathEndError
from keepmark.machine.lifting import AVR_DATA, Lifter
from keepmark.machine.memory import FOLLOWED, Memory
from keepmark.machine.trace import Ending, VectorTable
from keepmark.machine.values import Guess, Value, known, likeliest, operation
from keepmark.objects.elf import constants as elf
from keepmark.objects.elf.attributes import CPU, read_attributes

LONGEST_INSTRUCTION = 4
COPY = operation("COPY", 8, 8)
# Where the stack is taken to be if whatever starts the image has set it up
GIVEN_STACK = 0xDFFF_FF00
SEMIHOSTING_EXITS = (0x18, 0x20)
Lifted = tuple[int, list[Op]] | None


class Processor:
    name = ""
    stack_pointer = "sp"
    flags: frozenset[str] = frozenset()
    watched: frozenset[str] = frozenset()  # registers whose new values are given to `special`
    traps: tuple[str, ...] = ()  # how the names of operations start that go where the run cannot
    has_own_stack_pages = True
    table: VectorTable | None = None

    def __init__(self, firmware: Firmware, language: str, **modes: int) -> None:
        self.firmware, self.lifter = firmware, Lifter(language, **modes)
        self._decoded: dict[int, Instruction] = {}  # those in the image's own read-only code
        self._by_bytes: dict[tuple[int, bytes], Instruction | None] = {}

    def decode(self, address: int, is_thumb: bool = False, code: bytes | None = None) -> Instruction | None:
        """The instruction that the image has at an address, unless its bytes are given."""
        code = self.firmware.read(address, 2 * LONGEST_INSTRUCTION) if code is None else code
        key = address | is_thumb, code
        if key not in self._by_bytes:
            found = self.lift(address, is_thumb, code.ljust(2 * LONGEST_INSTRUCTION, b"\0")) if code else None
            if found:
                written = sorted(self.watched.intersection(op.out for op in found[1]))
                found[1].extend(Op(Do.SPECIAL, "", each, 0, each) for each in written)
            self._by_bytes[key] = instruction(address, *found) if found else None
        return self._by_bytes[key]

    def lift(self, address: int, is_thumb: bool, code: bytes) -> Lifted:
        return self.lifter.lift(code, address)

    def is_thumb(self, path: Path) -> bool:
        return False

    def ran_as_thumb(self, address: int) -> bool:
        """Of an instruction that has run."""
        return address | 1 in self._decoded

    def fetch(self, machine: Machine) -> Instruction:
        path = machine.path
        is_thumb = self.is_thumb(path)
        if found := self._decoded.get(path.pc | is_thumb):
            return found
        code, unknown = path.memory.read(path.pc, 2 * LONGEST_INSTRUCTION)
        if unknown[0] or unknown[1]:
            raise PathEndError(Ending.OUTSIDE)
        if not (found := self.decode(path.pc, is_thumb, bytes(code))):
            raise PathEndError(Ending.INSTRUCTION)
        if (section := self.firmware.section_at(path.pc)) and section.is_code and not section.needs_setup:
            self._decoded[path.pc | is_thumb] = found
        return found

    def ram(self) -> list[range]:
        """The writable sections, with the heap and the stack that lie beyond them."""
        sections = self.firmware.sections
        in_ram = [
            each for each in sections if each.needs_setup or (each.is_writable and self.firmware.is_loaded)
        ]
        return [range(each.address & -0x10000, each.end + NEAR) for each in in_ram]

    def reset(self) -> Path:
        memory, firmware = Memory(self.ram()), self.firmware
        for each in sorted(firmware.sections, key=lambda each: each.has_contents):
            # Of a vast heap or frame buffer, only the start is followed.
            data = bytes(firmware.data[each]) if each.has_contents else bytes(min(each.size, FOLLOWED))
            if each.needs_setup:
                memory.expect(each.address, data, each.has_contents or firmware.is_loaded)
            if each.has_contents:
                for address in {each.stored, *(() if each.needs_setup else (each.address,))}:
                    memory.write(address, data, bytes(len(data)))
        path, boot = Path(memory), firmware.boot
        assert boot
        is_entry = boot.holds(firmware.entry) or 0 <= firmware.entry - boot.stored < boot.size
        path.pc = firmware.entry if is_entry else boot.address
        path.registers[self.stack_pointer] = GIVEN_STACK
        return path

    def special(self, machine: Machine, name: str, a: Value, b: Value) -> Value:
        """Do what SLEIGH only names. Most such things touch no memory, and give a result that is unknown."""
        if name.startswith(self.traps):
            raise PathEndError(Ending.TRAP)
        return Guess()

    def write_register(self, machine: Machine, address: int, size: int, value: Value) -> bool:
        """Act on a store to one of the processor's own registers, and say whether it was one."""
        return False

    def alignment(self, access: Instruction, size: int) -> int:
        """What the address of an access must be a multiple of."""
        return 1

    def code_address(self, pointer: int) -> int:
        return pointer & ~1

    def arrive(self, machine: Machine, target: int) -> int:
        """Where a jump leads."""
        return target

    def in_order(self, value: Value, size: int) -> Value:
        """A value with its bytes as memory holds them, or the reverse."""
        return value

    def enable_mmu(self, machine: Machine) -> None:
        """An image that is linked where it lies is mapped to itself. Any other is about to move."""
        memory, boot = machine.path.memory, self.firmware.boot
        waiting = (each for each in self.firmware.sections if each.has_contents and each.needs_setup)
        if (boot and boot.stored != boot.address) or any(
            memory.is_unwritten(each.address) for each in waiting
        ):
            raise PathEndError(Ending.MMU)

    def semihost(self, machine: Machine, register: str) -> Value:
        """A call to the debugger. See Arm's "Semihosting for AArch32 and AArch64"."""
        if machine.path.registers[register] in SEMIHOSTING_EXITS:
            raise PathEndError(Ending.EXIT)
        machine.path.registers[register] = Guess()
        return 0


class Arm(Processor):
    """The A and R profiles, and the cores before them."""

    name = "Arm"
    flags = frozenset(("NG", "ZR", "CY", "OV"))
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
        if (target := _blx_target(address, is_thumb, code)) is not None:
            back = Op(Do.COMPUTE, "lr", address + 4 | is_thumb, 0, COPY)
            return 4, [back, Op(Do.COMPUTE, "TB", int(not is_thumb), 0, COPY), Op(Do.CALL, "", target, 1)]
        return (self._thumb if is_thumb else self.lifter).lift(code, address)

    def is_thumb(self, path: Path) -> bool:
        return path.registers["TB"] == 1

    def reset(self) -> Path:
        path = super().reset()
        path.registers.update(TB=path.pc & 1, cpsr=0xC0 | self.SUPERVISOR, mode=self.SUPERVISOR, Q=0)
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


def _blx_target(address: int, is_thumb: bool, code: bytes) -> int | None:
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
        if found and word & 0xBEC0_0000 == 0x38C0_0000 and word & 31 != 31:
            # SLEIGH lets LDRSB and LDRSH to a W register extend the sign through the whole X register.
            whole = f"x{word & 31}"
            found[1].append(Op(Do.COMPUTE, whole, whole, 0xFFFF_FFFF, operation("INT_AND", 8, 8)))
        return found


class RiscV(Processor):
    name = "RISC-V"
    watched = frozenset(("satp", "gp"))
    traps = ("ecall", "ebreak", "unimp", "trap")
    HAS_DOUBLES = re.compile(r"rv\d+\w*[dg]")

    def __init__(self, firmware: Firmware) -> None:
        bits = firmware.header.target.bits
        super().__init__(firmware, f"RISCV:LE:{bits}:RV{bits}GC")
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
            ops.insert(ops.index(based[0]) + 1, Op(Do.SPECIAL, "", based[0].out, 0, "use gp"))
        return size, ops

    def reset(self) -> Path:
        path = super().reset()
        # Until it is loaded, `gp` holds what it should, so that the run can go on and name the victim.
        meant = self.firmware.value("__global_pointer$")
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
        elif name == "use gp" and not registers["has gp"]:
            machine.note(Did.USE_GP, likeliest(a))
        elif name == "satp" and likeliest(a):
            self.enable_mmu(machine)
        return super().special(machine, name, a, b)

    def alignment(self, access: Instruction, size: int) -> int:
        return min(size, self.firmware.word_size)


class Avr(Processor):
    name = "AVR"
    stack_pointer = "SP"
    flags = frozenset(f"{letter}flg" for letter in "CZNVSHT")
    traps = ("break",)
    has_own_stack_pages = False
    # The low bits of e_flags, as binutils' include/elf/avr.h numbers the families
    REDUCED, WITH_LONG_PC = 100, (6, 106, 107)
    END_OF_DATA = 0x10000
    LONG_PC = "avr8:LE:16:atmega256"

    def __init__(self, firmware: Firmware) -> None:
        has_long_pc = firmware.header.flags & 0x7F in self.WITH_LONG_PC
        super().__init__(firmware, self.LONG_PC if has_long_pc else "avr8:LE:16:default")

    @cached_property
    def _long(self) -> Lifter:
        """Only this description has ELPM, which chips with 128 KiB of flash and a short PC have too."""
        return Lifter(self.LONG_PC)

    def lift(self, address: int, is_thumb: bool, code: bytes) -> Lifted:
        if not (found := self.lifter.lift(code, address) or self._long.lift(code, address)):
            return None
        size, ops = found
        # SLEIGH has the instruction after a skip test a flag. A jump to that instruction must not.
        if ops and ops[0].do is Do.JUMP and ops[0].b == "SKIP":
            ops = [op._replace(detail=op.detail - 1) if op.do is Do.SKIP else op for op in ops[1:]]
        if ops and ops[-1].out == "SKIP":
            following = int.from_bytes(code[2:4], "little")
            is_long = following & 0xFC0F == 0x9000 or following & 0xFE0C == 0x940C  # LDS, STS, JMP or CALL
            ops.append(Op(Do.JUMP, "", address + (6 if is_long else 4), "SKIP"))
        first, second = code[0] >> 4 | (code[1] & 1) << 4, code[0] & 15 | (code[1] & 2) << 3
        if code[1] >> 2 == 2 and first == second:  # SBC of a register from itself only spreads the carry.
            ops.insert(0, Op(Do.COMPUTE, self.lifter.mapped[first], 0, 0, COPY))
        if code[1] == 0x96:  # SLEIGH takes ADIW's overflow from the sum, and not from the first operand.
            high = ("R25", "Xhi", "Yhi", "Zhi")[code[0] >> 4 & 3]
            ops.insert(0, Op(Do.COMPUTE, "$was", high, 0x80, operation("INT_LESS", 1, 1)))
            ops.append(Op(Do.COMPUTE, "Vflg", "$was", "Nflg", operation("BOOL_AND", 1, 1)))
            ops.append(Op(Do.COMPUTE, "Sflg", "Nflg", "Vflg", operation("BOOL_XOR", 1, 1)))
        return size, ops

    def ram(self) -> list[range]:
        data = [each.address for each in self.firmware.sections if each.address >= AVR_DATA]
        return [range(min(data, default=AVR_DATA + 0x100), AVR_DATA + self.END_OF_DATA)]

    def reset(self) -> Path:
        path = super().reset()
        for each in self.firmware.sections:  # Newer families show their flash in the data memory too.
            if each.address < AVR_DATA and each.stored != each.address and each.has_contents:
                path.memory.write(AVR_DATA + each.address, bytes(self.firmware.data[each]), bytes(each.size))
        assert self.firmware.boot
        path.pc = self.firmware.boot.address  # The vectors come first, whatever the ELF header says.
        path.registers.update(SP=self.END_OF_DATA - 0x100, RAMPZ=0, EIND=0)
        return path

    def code_address(self, pointer: int) -> int:
        return 2 * pointer

    def in_order(self, value: Value, size: int) -> Value:
        """Only a return address is wider than a byte, and its high byte comes first."""
        if size == 1 or (number := known(value)) is None:
            return value
        return int.from_bytes(number.to_bytes(size, "little"), "big")


def processor_for(firmware: Firmware) -> Processor | None:
    """None for an architecture that is not run."""
    _, order, machine = firmware.header.target
    if order != "<" or not firmware.boot:
        return None
    if machine == elf.EM_ARM:
        from keepmark.machine.cortex_m import CortexM

        cpu = read_attributes(firmware.contents).get(CPU, "")
        # Attributes name Armv8.1-M only by its number.
        return CortexM(firmware, cpu) if "-M" in cpu or cpu.endswith(" 21") else Arm(firmware)
    if machine == EM_AVR:
        return None if firmware.header.flags & 0x7F == Avr.REDUCED else Avr(firmware)
    if machine == elf.EM_AARCH64:
        return AArch64(firmware)
    return RiscV(firmware) if machine == elf.EM_RISCV else None
