"""AVR, whose code and data lie in separate memories."""

from keepmark.machine.encodings import AVR
from keepmark.machine.firmware import Firmware
from keepmark.machine.instructions import Do, Op
from keepmark.machine.interpreter import Path
from keepmark.machine.lifting import AVR_DATA
from keepmark.machine.processor import COPY, Lifted, Processor
from keepmark.machine.trace import Ending
from keepmark.machine.values import Value, known, likeliest, operation

LONG_PC = 3  # bytes


class Avr(Processor):
    name = "AVR"
    stack_pointer = "SP"
    instruction_sets = (AVR,)
    flags = frozenset(f"{letter}flg" for letter in "CZNVSHT")
    traps = ("break",)
    has_own_stack_pages = False
    has_junk_at_reset = False  # SLEIGH keeps them in pairs, of which one half may be set.
    # The low bits of e_flags, as binutils' include/elf/avr.h numbers the families
    REDUCED, WITH_LONG_PC = 100, (6, 106, 107)
    WITHOUT_JMP, THEIR_FLASH = (2, 25, 4), 0x2000
    END_OF_DATA = 0x10000
    MUL, WRITES_R1 = 0x9C00, (0x2410, 0x1810, 0x2C10)  # EOR, SUB and MOV

    def __init__(self, firmware: Firmware) -> None:
        # Only the description with a long PC has ELPM, and code above 64 KiB.
        super().__init__(firmware, "avr8:LE:16:atmega256")
        self._family = firmware.header.flags & 0x7F

    def lift(self, address: int, is_thumb: bool, code: bytes) -> Lifted:
        if not (found := self.lifter.lift(code, address)):
            return None
        size, ops = found
        if self._family not in self.WITH_LONG_PC and any(map(_moves_long_pc, ops)):
            ops = list(map(_with_short_pc, ops))
        # The linker lets RJMP and RCALL reach far code by wrapping around. Source: binutils' elf32-avr.c.
        target = ops[-1].a if code[1] >> 5 == 6 and ops[-1].do in (Do.JUMP, Do.CALL) else None
        if self._family in self.WITHOUT_JMP and isinstance(target, int) and self._wraps(target):
            ops[-1] = ops[-1]._replace(a=target % self.THEIR_FLASH)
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
        if any("Hflg" in (op.a, op.b) for op in ops):  # SLEIGH's additions and subtractions leave it stale.
            ops.insert(0, Op(Do.SPECIAL, "Hflg", 0, 0, "half carry"))
        if code[1] >> 2 == 7:  # SLEIGH takes ADC's overflow from the new carry.
            ops = [op._replace(b="$carry") if op.b == "Cflg" else op for op in ops]
            ops.insert(0, Op(Do.COMPUTE, "$carry", "Cflg", 0, COPY))
        if code[1] == 0x96:  # SLEIGH takes ADIW's overflow from the sum, and not from the first operand.
            high = ("R25", "Xhi", "Yhi", "Zhi")[code[0] >> 4 & 3]
            ops.insert(0, Op(Do.COMPUTE, "$was", high, 0x80, operation("INT_LESS", 1, 1)))
            ops.append(Op(Do.COMPUTE, "Vflg", "$was", "Nflg", operation("BOOL_AND", 1, 1)))
            ops.append(Op(Do.COMPUTE, "Sflg", "Nflg", "Vflg", operation("BOOL_XOR", 1, 1)))
        return size, ops

    def _wraps(self, target: int) -> bool:
        """A link without `-mmcu` claims a small family for a program of any size."""
        return not self.firmware.section_at(target) and bool(
            self.firmware.section_at(target % self.THEIR_FLASH)
        )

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

    def lacks_runtime(self, path: Path, ending: Ending) -> bool:
        """avr-libc's startup file brings the vectors, clears r1 and sets the stack pointer."""
        firmware = self.firmware
        address = firmware.value("main")
        main = None if address is None else firmware.symbol_at(address)
        if (
            not main
            or main.is_label
            or self._family == self.REDUCED
            or firmware.value("__vectors") is not None
        ):
            return False
        if not (
            address in path.ran or ending in (Ending.RETURN, Ending.FALL) or firmware.has_default_avr_family
        ):
            return False
        for word in map(firmware.word, path.ran):
            if word & 0xFC00 == self.MUL:  # Compiled code clears r1 again after each product.
                break
            if word & 0xFDF0 in self.WRITES_R1:
                return False
        return likeliest(path.registers["SP"]) >= self.END_OF_DATA - 0x1000

    def code_address(self, pointer: int) -> int:
        return 2 * pointer

    def past_stub(self, address: int) -> int:
        """A pointer reaches only 128 KiB, so the linker points it to a JMP. Source: GNU ld's avr.sc."""
        start, end = (self.firmware.value(f"__trampolines_{each}") or 0 for each in ("start", "end"))
        stub = self.decode(address) if start <= address < end else None
        return stub.ops[-1].a if stub and stub.ops and isinstance(stub.ops[-1].a, int) else address

    def in_order(self, value: Value, size: int) -> Value:
        """Only a return address is wider than a byte, and its high byte comes first."""
        if size == 1 or (number := known(value)) is None:
            return value
        return int.from_bytes(number.to_bytes(size, "little"), "big")


def _moves_long_pc(op: Op) -> bool:
    return op.do in (Do.LOAD, Do.STORE) and op.detail == LONG_PC


def _with_short_pc(op: Op) -> Op:
    """An operation of a call or a return, for a return address of two bytes rather than three."""
    if _moves_long_pc(op):
        return op._replace(detail=2)
    return op._replace(b=1) if (op.out, op.a, op.b) == ("SP", "SP", 2) else op
