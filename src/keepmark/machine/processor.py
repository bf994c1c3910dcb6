"""What an architecture needs besides SLEIGH's description: its state at reset, and its system registers."""

from keepmark.machine.encodings import CORE, FIELDS, InstructionSet
from keepmark.machine.firmware import Firmware
from keepmark.machine.instructions import Do, Instruction, Op, instruction
from keepmark.machine.interpreter import Machine, Path, PathEndError
from keepmark.machine.lifting import Lifter
from keepmark.machine.memory import FOLLOWED, Memory
from keepmark.machine.sections import NEAR
from keepmark.machine.trace import Ending, VectorTable
from keepmark.machine.values import Guess, Value, likeliest, operation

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
    has_junk_at_reset = True  # Whether its general registers are followed until they are set.
    table: VectorTable | None = None
    instruction_sets: tuple[InstructionSet, ...]  # the second is Thumb

    def __init__(self, firmware: Firmware, language: str, **modes: int) -> None:
        self.firmware, self.lifter = firmware, Lifter(language, **modes)
        self._decoded: dict[int, Instruction] = {}  # those in the image's own read-only code
        self._by_bytes: dict[tuple[int, bytes], Instruction | None] = {}

    def decode(self, address: int, is_thumb: bool = False, code: bytes | None = None) -> Instruction | None:
        """The instruction that the image has at an address, unless its bytes are given."""
        code = self.firmware.read(address, 2 * LONGEST_INSTRUCTION) if code is None else code
        key = address | is_thumb, code
        if key not in self._by_bytes:
            found = self.operations(address, is_thumb, code)
            self._by_bytes[key] = instruction(address, *found) if found else None
        return self._by_bytes[key]

    def operations(self, address: int, is_thumb: bool, code: bytes) -> Lifted:
        found = (
            self._lift_with_doubt(address, is_thumb, code.ljust(2 * LONGEST_INSTRUCTION, b"\0"))
            if code
            else None
        )
        if found and self.watched:
            written = sorted(self.watched.intersection(op.out for op in found[1]))
            found[1].extend(Op(Do.SPECIAL, "", each, 0, each) for each in written)
        return found

    def _lift_with_doubt(self, address: int, is_thumb: bool, code: bytes) -> Lifted:
        instructions = self.instruction_sets[-is_thumb]
        if not (encoding := instructions.match(word := instructions.word(code))):
            return None
        if encoding.trust is CORE:
            return self.lift(address, is_thumb, code)
        unknowns = encoding.unknowns(word, instructions.registers, self.flags)
        if encoding.trust is FIELDS:
            return encoding.size, self.condition(address, is_thumb, code) + unknowns
        if not (found := self.lift(address, is_thumb, code)):
            return None
        # A way out of the middle of the instruction must not pass over these.
        size, ops = found
        ends = (Do.JUMP, "", address + size)
        ops = [Op(Do.SKIP, "", op.b, 0, len(ops)) if op[:3] == ends else op for op in ops]
        return size, ops + unknowns

    def condition(self, address: int, is_thumb: bool, code: bytes) -> list[Op]:
        """The operations that skip an instruction whose condition fails."""
        return []

    def lift(self, address: int, is_thumb: bool, code: bytes) -> Lifted:
        return self.lifter.lift(code, address)

    def is_thumb(self, path: Path) -> bool:
        return False

    def is_in_handler(self, path: Path) -> bool:
        return False

    def ran_as_thumb(self, address: int) -> bool:
        """Of an instruction that has run."""
        return address | 1 in self._decoded

    def fetch(self, machine: Machine) -> Instruction:
        path = machine.path
        is_thumb = self.is_thumb(path)
        if found := self._decoded.get(path.pc | is_thumb):
            return found
        section, symbol = self.firmware.section_at(path.pc), self.firmware.symbol_at(path.pc)
        before = self.firmware.section_at(path.pc - 1)
        is_past_code = before is not None and before.is_code and not (section and section.is_code)
        if is_past_code and path.steps and machine.instruction.end == path.pc:
            raise PathEndError(Ending.FALL)
        code, unknown = path.memory.read(path.pc, 2 * LONGEST_INSTRUCTION)
        if unknown[0] or unknown[1]:
            is_own = section and section.is_code and not section.needs_setup
            raise PathEndError(Ending.REWRITTEN if is_own else Ending.OUTSIDE)
        if section and not section.needs_setup and symbol and not (symbol.is_function or symbol.is_label):
            raise PathEndError(Ending.DATA)
        if not (found := self.decode(path.pc, is_thumb, bytes(code))):
            raise PathEndError(Ending.INSTRUCTION)
        if section and section.is_code and not section.needs_setup:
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
        if self.has_junk_at_reset:
            path.registers.update(
                (each, Guess(junk=each)) for each in self.instruction_sets[0].registers if each
            )
        path.registers[self.stack_pointer] = GIVEN_STACK
        return path

    def has_own_stack(self, path: Path) -> bool:
        """Whether code has set the stack pointer, rather than gone on with the one that it was given."""
        return abs(likeliest(path.registers[self.stack_pointer]) - GIVEN_STACK) > 0x10000

    def lacks_runtime(self, path: Path, ending: Ending) -> bool:
        """Whether compiled code is left to run without the registers that its ABI promises it."""
        return False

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

    def past_stub(self, address: int) -> int:
        """The function that a call to this address is meant for."""
        return address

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
