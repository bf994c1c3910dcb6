"""Runs instructions on registers and memory that are partly unknown, and logs what they do to the image."""

from collections import deque
from enum import Enum, auto
from itertools import islice, product
from typing import NamedTuple, Protocol

from keepmark.machine.firmware import Firmware
from keepmark.machine.flow import TIGHT_LOOP, Decoder, is_in_tight_loop
from keepmark.machine.instructions import Do, Instruction, Op
from keepmark.machine.memory import PAGE_BITS, Memory
from keepmark.machine.sections import Section
from keepmark.machine.trace import UNSET_STACKS, Ending, JunkUse, Spot, Sweep
from keepmark.machine.values import Guess, Value, apply, implied, likeliest

COMPUTE, LOAD, STORE, SKIP, JUMP, CALL, RETURN, SPECIAL = Do
DEEPEST = 200  # calls; past this, a recursion is not recorded
MOST_FORKS = 2000
MOST_JUNK = 8


class PathEndError(Exception):
    def __init__(self, ending: Ending) -> None:
        self.ending = ending


class Frame(NamedTuple):
    """A call that has not returned."""

    parent: "Frame | None"
    site: int
    back: int
    context: int  # alike for two frames if the same chain of calls leads to both
    depth: int


class Did(Enum):
    READ = auto()
    WRITE = auto()
    PUSH = auto()  # a write through the stack pointer
    FETCH = auto()
    CALL = auto()  # `address` is the target or -1, and `source` the place that it was loaded from
    HAND_OVER = auto()  # `address` was written to a peripheral
    MISALIGN = auto()
    USE_GP = auto()
    USE_TP = auto()  # as an address, while it holds what it did at reset
    USE_FPU = auto()  # while it is off
    ENABLE = auto()  # `address` is the number of an exception
    RAISE = auto()  # likewise, and `source` is its vector
    MOVE_VECTORS = auto()


class Event(NamedTuple):
    did: Did
    address: int
    size: int
    data: bytes  # what was written
    is_sure: bool  # that it was, rather than that being a guess
    source: int | None  # where what was written had just been loaded from
    step: int
    pc: int
    frame: Frame | None

    @property
    def spot(self) -> Spot:
        return spot(self.step, self.pc, self.frame)


def spot(step: int, pc: int, frame: Frame | None) -> Spot:
    sites = []
    while frame:
        sites.append(frame.site)
        frame = frame.parent
    return Spot(step, pc, tuple(reversed(sites)))


class Registers(dict[str, Value]):
    """One that was never written is unknown. A processor keeps its other state here too."""

    def __missing__(self, name: str) -> Value:
        self[name] = found = Guess()
        return found


class Path:
    """The state of one way through the program."""

    def __init__(self, memory: Memory) -> None:
        self.memory, self.registers = memory, Registers()
        self.pc = self.steps = 0
        self.frame: Frame | None = None
        self.log: list[Event] = []
        self.ran: dict[int, None] = {}  # the instructions, in the order of their first runs
        self.visits: dict[tuple[int, int], int] = {}  # of each unknown branch, by its address and its context
        self.set_up: dict[Section, int] = {}  # how many bytes were given their first values rightly
        self.volatile: frozenset[int] = frozenset()  # variables that an interrupt is taken to change
        # The calls and flags of each task that an exception has interrupted, by its `pc` and `sp`
        self.suspended: dict[tuple[int, int], tuple[Frame | None, list[Value]]] = {}
        self.has_stored_blindly = False  # to an address that is not known
        self.stack: Event | None = None  # the first push, with the size that its stack has reached
        self.flood: Sweep | None = None  # a loop that is too long to run, which ends the path
        self.junk: tuple[JunkUse, ...] = ()


class Fork:
    """The other way from an unknown branch. What only grows is shared, and cut back when it is taken."""

    def __init__(self, path: Path, index: int, is_taken: bool) -> None:
        self.index, self.is_taken = index, is_taken
        self.path = Path(path.memory.copy())
        vars(self.path).update(
            vars(path),
            memory=self.path.memory,
            registers=Registers(path.registers),
            visits=dict(path.visits),
            set_up=dict(path.set_up),
        )
        self._lengths = len(path.log), len(path.ran)

    def take(self) -> Path:
        path, (events, instructions) = self.path, self._lengths
        path.log, path.ran = path.log[:events], dict.fromkeys(islice(path.ran, instructions))
        return path


# An operation as it ran: its instruction, its inputs and its result
Ran = tuple[Op, Instruction, Value, Value, Value]


class Hardware(Decoder, Protocol):
    """The part of a `Processor` that running needs. That class says what each member does."""

    stack_pointer: str
    flags: frozenset[str]
    has_own_stack_pages: bool

    def fetch(self, machine: "Machine") -> Instruction: ...
    def special(self, machine: "Machine", name: str, a: Value, b: Value) -> Value: ...
    def write_register(self, machine: "Machine", address: int, size: int, value: Value) -> bool: ...
    def alignment(self, access: Instruction, size: int) -> int: ...
    def is_in_handler(self, path: Path) -> bool: ...
    def has_own_stack(self, path: Path) -> bool: ...
    def code_address(self, pointer: int) -> int: ...
    def arrive(self, machine: "Machine", target: int) -> int: ...
    def in_order(self, value: Value, size: int) -> Value: ...


class Machine:
    def __init__(self, firmware: Firmware, processor: Hardware, path: Path) -> None:
        self.firmware, self.processor, self.path = firmware, processor, path
        self.forks: list[Fork] = []
        self.tried: set[tuple[int, int, int]] = set()
        self.loaded: set[int] = set()  # every address that a load has started at, on any path
        self.first_writes = 0
        # Where each loop with unknown bounds writes, if even that is known
        self.unbounded: dict[int, tuple[int | None, Spot]] = {}
        self.tape: list[Ran] | None = None
        self.instruction: Instruction
        self._recent: deque[tuple[int, int, Value]] = deque(maxlen=24)  # loads that are not stored again yet
        self._forced: bool | None = None
        self._last_choice = (0, 0)
        self._last_first_write: tuple[int, int | None] = (-1, None)
        pending = [each for each in firmware.sections if each.needs_setup]
        self._low = min((each.address for each in pending), default=0)
        self._high = max((each.end for each in pending), default=0)

    def resume(self, fork: Fork) -> None:
        self.path, self._forced = fork.take(), fork.is_taken
        self._recent.clear()
        self.step(fork.index)

    def note(self, did: Did, address: int, size: int = 0, source: int | None = None) -> None:
        path = self.path
        path.log.append(Event(did, address, size, b"", True, source, path.steps, path.pc, path.frame))

    def step(self, index: int = 0) -> None:
        """Run one instruction, from the operation at `index`."""
        path, tape = self.path, self.tape
        registers = path.registers
        self.instruction = instruction = self.processor.fetch(self)
        if path.pc not in path.ran:
            path.ran[path.pc] = None
            if self._low <= path.pc < self._high:
                self.note(Did.FETCH, path.pc, instruction.size)
        path.steps += 1
        ops = instruction.ops
        count = len(ops)
        while index < count:
            do, out, a, b, detail = op = ops[index]
            index += 1
            x = a if type(a) is int else registers[a]  # type: ignore[index]
            y = b if type(b) is int else registers[b]  # type: ignore[index]
            if do is COMPUTE:
                registers[out] = detail.run(x, y) if type(x) is type(y) is int else apply(detail, x, y)
            elif do is LOAD:
                registers[out] = self.load(x, detail)
            elif do is STORE:
                self.store(x, detail, y)
            elif do is SPECIAL:
                registers[out] = self.processor.special(self, detail, x, y)
            else:
                if tape is not None:
                    tape.append((op, instruction, x, y, 0))
                test = x if do is SKIP else y
                if not (test if type(test) is int else self._decide(index - 1)):
                    continue
                if do is not SKIP:
                    return self._leave(op, x)
                index = detail
                continue
            if tape is not None:
                tape.append((op, instruction, x, y, registers[out]))
        path.pc += instruction.size
        return None

    def load(self, address: Value, size: int) -> Value:
        path = self.path
        if not isinstance(address, int):
            if address.junk == "tp":
                self.note(Did.USE_TP, 0)
            return Guess(likeliest(path.memory.load(address.value, size)), junk=address.junk)
        value = path.memory.load(address, size)
        if address % size:
            self._check_alignment(address, size)
        if address in path.volatile:
            value = Guess(likeliest(value))
        if self._low < address + size and address < self._high:
            self.note(Did.READ, address, size)
        self.loaded.add(address)
        if self.processor.stack_pointer not in self.instruction.reads:
            self._recent.append((address, size, value))
        return self.processor.in_order(value, size)

    def store(self, address: Value, size: int, value: Value) -> None:
        path, whole = self.path, (1 << 8 * size) - 1
        if not isinstance(address, int):
            path.has_stored_blindly = True
            if not path.set_up:
                self._last_first_write = path.steps, None
            if address.junk == "tp":
                self.note(Did.USE_TP, 0)
            elif address.junk:
                self._note_junk(address.junk, None)
            return
        if isinstance(value, Guess) and value.junk and path.memory.is_unwritten(address):
            self._note_junk(value.junk, address)
        value = self.processor.in_order(value, size)
        data = (likeliest(value) & whole).to_bytes(size, "little")
        unknown = 0 if isinstance(value, int) else value.unknown & whole
        if address % size:
            self._check_alignment(address, size)
        if self.processor.stack_pointer in self.instruction.reads:
            # Code may also save the stack pointer itself in a variable.
            if path.stack or value != path.registers[self.processor.stack_pointer]:
                self._note_push(address, size)
            self.write(address, data, unknown.to_bytes(size, "little"), None, Did.PUSH)
        elif path.memory.is_ram(address):
            self.write(address, data, unknown.to_bytes(size, "little"), self._source(value, size))
        else:
            path.memory.write(address, data, b"\xff" * size)
            if not self.processor.write_register(self, address, size, value):
                self._note_outside(address, data, value)

    def write(
        self,
        address: int,
        data: bytes,
        unknown: bytes,
        source: int | None,
        did: Did = Did.WRITE,
        pc: int | None = None,
    ) -> None:
        """`pc` is the store instruction, if that is not the one that is running."""
        path = self.path
        pc = path.pc if pc is None else pc
        if not (path.set_up or self.firmware.is_loaded or unknown[0]) and path.memory.is_unknown(address):
            self.first_writes += 1  # It may be clearing all of RAM.
        if (right := path.memory.write(address, data, unknown)) and did is Did.WRITE:
            self.first_writes += 1
            self._last_first_write = path.steps, address
            self._count_set_up(address, right)
        if did is Did.WRITE or self._low <= address < self._high:
            is_sure = unknown.count(0) == len(unknown)
            path.log.append(Event(did, address, len(data), data, is_sure, source, path.steps, pc, path.frame))

    @property
    def _is_setting_up(self) -> bool:
        """Whether `main` has not run, and no clearing has yet given way to other work."""
        path = self.path
        has_cleared = any(not each.has_contents for each in path.set_up)
        is_writing = path.steps - self._last_first_write[0] < TIGHT_LOOP
        return (is_writing or not has_cleared) and self.firmware.value("main") not in path.ran

    def _note_junk(self, register: str, address: int | None) -> None:
        """Outside a loop, code may well keep what a boot loader has left in a register."""
        path = self.path
        if self.processor.stack_pointer in self.instruction.reads:
            return
        is_new = len(path.junk) < MOST_JUNK and all(each.spot.address != path.pc for each in path.junk)
        # Once memory is set up, a loop may take its bounds from a boot loader's arguments.
        is_early = address is not None or self._is_setting_up
        if is_new and is_early and is_in_tight_loop(self.processor, path.pc):
            path.junk += (JunkUse(register, address, spot(path.steps, path.pc, path.frame)),)

    def _count_set_up(self, address: int, size: int) -> None:
        set_up = self.path.set_up
        for each in self.firmware.sections:
            if (
                each.needs_setup
                and (shared := min(each.end, address + size) - max(each.address, address)) > 0
            ):
                set_up[each] = set_up.get(each, 0) + shared

    def _note_outside(self, address: int, data: bytes, value: Value) -> None:
        """A store to what is taken for a peripheral may start a copy, or reach RAM by another address."""
        path = self.path
        is_pointer = isinstance(value, int) and len(data) >= 4 and path.memory.is_unwritten(value)
        if is_pointer and not any(0 <= address - each.stored < each.size for each in self.firmware.sections):
            self.note(Did.HAND_OVER, likeliest(value))
        source = self._source(value, len(data))
        path.log.append(
            Event(Did.WRITE, address, len(data), data, True, source, path.steps, path.pc, path.frame)
        )

    def _source(self, value: Value, size: int) -> int | None:
        """Where a value that is being stored was just loaded from. STM stores in the order of LDM."""
        whole, recent = (1 << 8 * size) - 1, self._recent
        wanted = likeliest(value) & whole
        fits = [each for each in recent if each[1] == size and likeliest(each[2]) == wanted]
        if not fits:
            return None
        found = fits[0] if self.instruction.accesses > 1 else fits[-1]
        recent.remove(found)
        return found[0]

    def _note_push(self, address: int, size: int) -> None:
        path, first = self.path, self.path.stack
        if not path.memory.is_ram(address) and self.processor.has_own_stack_pages:
            path.memory.writable(address >> PAGE_BITS).is_ram = True
        if first is None or (address in UNSET_STACKS and first.address < UNSET_STACKS.start):
            path.stack = Event(Did.PUSH, address, size, b"", True, None, path.steps, path.pc, path.frame)
        elif -1024 < address - first.address < first.size + 64:
            low, high = min(first.address, address), first.address + first.size
            high = max(high, address + size) if path.steps == first.step else high
            if high - low > first.size:
                path.stack = first._replace(address=low, size=high - low)

    def _check_alignment(self, address: int, size: int) -> None:
        if address % self.processor.alignment(self.instruction, size):
            self.note(Did.MISALIGN, address, size)

    def _leave(self, op: Op, target: Value) -> None:
        path, end = self.path, self.instruction.end
        if not isinstance(target, int):
            root = target.origin[1] if target.origin else target
            if load := next((each for each in self._recent if each[2] is root), None):
                self.note(Did.CALL, -1, source=load[0])
            if op.do is not RETURN or path.frame:
                raise PathEndError(Ending.TARGET)
            main = self.firmware.value("main")
            raise PathEndError(Ending.EXIT if main is None or main in path.ran else Ending.RETURN)
        frame = path.frame
        if isinstance(op.a, str):
            pointer, target = target, self.processor.code_address(target)
            returning = None if op.do is CALL else _returning(frame, target)
            # On some AVRs, libgcc jumps through a table by pushing the entry and returning to it.
            may_jump = op.do is not RETURN or (self.firmware.word_size == 2 and not returning)
            if (slot := self._slot(pointer) if may_jump else None) is not None:
                self.note(Did.CALL, target, source=slot)
            if returning:
                path.frame = returning.parent
            elif op.do is RETURN and frame and slot is None:
                # A helper for `switch` returns to another place than it was called from.
                path.frame = frame.parent
        if op.do is CALL and target != end and not (frame and frame.depth > DEEPEST):
            context, depth = (frame.context, frame.depth) if frame else (0, 0)
            path.frame = Frame(frame, path.pc, end, hash((context, path.pc)), depth + 1)
        path.pc = self.processor.arrive(self, target)

    def _slot(self, target: int) -> int | None:
        """The place that the address of a call was loaded from."""
        size = self.firmware.word_size
        target &= (1 << 8 * size) - 1  # An AVR takes the bits above these from EIND.
        for address, width, _ in reversed(self._recent):
            start = address + width - size  # AVR loads the two bytes one at a time.
            if (width == size or size == 2) and likeliest(
                self.path.memory.load(start, size)
            ) | 1 == target | 1:
                return start
        return None

    def _decide(self, index: int) -> bool:
        """Choose a way at a branch whose test is unknown, and keep the other for later."""
        path, op = self.path, self.instruction.ops[index]
        test = path.registers[str(op.a if op.do is SKIP else op.b)]
        assert isinstance(test, Guess)
        if self._forced is not None:
            is_taken, self._forced = self._forced, None
        else:
            key = path.pc, path.frame.context if path.frame else 0
            path.visits[key] = visit = path.visits.get(key, 0) + 1
            # Twice the likeliest way and then the other, which leaves a polling loop. Later turns are
            # irregular, so that two tests in one loop do not move in step.
            is_taken = bool(test.value) != (visit == 3 or (visit > 3 and hash((key, visit)) >> 5 & 1 == 1))
            if visit <= 8 and (*key, visit) not in self.tried and len(self.forks) < MOST_FORKS:
                self.tried.add((*key, visit))
                self.forks.append(Fork(path, index, not is_taken))
        if test.junk and path.steps - self._last_first_write[0] < TIGHT_LOOP and self.first_writes:
            self._note_junk(test.junk, None)
        last_pc, last_step = self._last_choice
        if (
            last_pc == path.pc
            and path.steps - TIGHT_LOOP < last_step < self._last_first_write[0] <= path.steps
        ):
            self.unbounded.setdefault(
                path.pc, (self._last_first_write[1], spot(path.steps, path.pc, path.frame))
            )
        self._last_choice = path.pc, path.steps
        self._learn([(test, int(is_taken)), *self._flags_for(index, is_taken)])
        return is_taken

    def _learn(self, facts: list[tuple[Value, int]]) -> None:
        values = {guess: value for each in facts for guess, value in implied(*each)}
        registers = self.path.registers
        for name, held in registers.items():
            if isinstance(held, Guess):
                if held in values:
                    registers[name] = values[held]
                elif held.origin and held.origin[1] in values and isinstance(held.origin[2], int):
                    registers[name] = held.origin[0].run(values[held.origin[1]], held.origin[2])

    def _flags_for(self, index: int, is_taken: bool) -> list[tuple[Value, int]]:
        """Values of the flags that were tested that agree with a choice, so that the next test does too."""
        registers, ops = self.path.registers, self.instruction.ops[: index + 1]
        if any(op.do is not COMPUTE for op in ops[:-1]):
            return []
        tested = self.processor.flags.intersection(each for op in ops for each in (op.a, op.b))
        flags = sorted(each for each in tested if isinstance(registers[each], Guess))
        likely = [likeliest(registers[each]) & 1 for each in flags]
        for changes in product((0, 1), repeat=len(flags)) if flags else ():
            chosen = {
                name: value ^ change for name, value, change in zip(flags, likely, changes, strict=True)
            }
            trial = Registers(chosen)
            for op in ops:
                x, y = (
                    each if isinstance(each, int) else trial.get(each, registers[each]) for each in op[2:4]
                )
                trial[op.out] = apply(op.detail, x, y) if op.do is COMPUTE else x if op.do is SKIP else y
            if trial[""] == is_taken:
                return [(registers[name], value) for name, value in chosen.items()]
        return []


def _returning(frame: Frame | None, target: int) -> Frame | None:
    while frame and frame.back != target:
        frame = frame.parent
    return frame
