"""Where a stack starts to be used: at reset, in a handler, or in a task."""

import re
from collections import defaultdict
from collections.abc import Iterator, Set
from functools import cached_property

from keepmark.demangle import without_suffix
from keepmark.machine.avr import Avr
from keepmark.machine.cortex_m import CortexM
from keepmark.machine.instructions import Do
from keepmark.machine.riscv import RiscV
from keepmark.names import DESCRIBED_TASK_CREATORS, TASK_CREATORS
from keepmark.objects.elf.attributes import may_use_fp_registers
from keepmark.stack.frames import Call, Frames
from keepmark.stack.targets import Evaluation, Numbers, union
from keepmark.stack.terms import Value

# A Cortex-M pushes eight words, and one more to align them. With an FPU there are 18 more (Armv7-M, B1.5.7).
HARDWARE_FRAME, HARDWARE_FLOATS = 36, 72
# Secure code that the other state interrupts has ten more pushed, and s16 to s31 (Armv8-M, B3.19).
SECURE_FRAME = 40
# A kernel saves the rest: r4 to r11, with EXC_RETURN, CONTROL and PSPLIM at most; and s16 to s31.
SWITCH_FRAME, SWITCH_FLOATS = 44, 64
TRAP_RETURNS = re.compile(rb"\x73\x00\x20[\x10\x30]")  # RISC-V's SRET and MRET
EMPTY_SLOTS = tuple(map(bytes.fromhex, ("00000000", "13000000", "01000100", "ffffffff")))  # fill, and NOPs
MOST_WRAPPERS = 8
MOST_VECTORS = 256


class Entries:
    def __init__(self, frames: Frames) -> None:
        self._frames, self._code = frames, frames.code
        self._processor, self._firmware = frames.code.processor, frames.code.firmware
        self._asked: set[tuple[int, str | int]] = set()  # the arguments whose values are being worked out

    @cached_property
    def reset(self) -> int:
        path = self._processor.reset()
        return path.pc | self._processor.is_thumb(path)

    @cached_property
    def secure(self) -> list[int]:
        """The functions that non-secure code may call. Source: Arm's CMSE, on entry functions."""
        return sorted({each.location for each in self._code.functions if each.name.startswith("__acle_se_")})

    @cached_property
    def contexts(self) -> tuple[int, int]:
        """What lies beneath a handler on its stack, and what a task's holds while it is switched out."""
        if not isinstance(self._processor, CortexM):
            return 0, 0
        has_fpu = may_use_fp_registers(self._firmware.contents)
        pushed = HARDWARE_FRAME + HARDWARE_FLOATS * has_fpu
        if self.secure:
            pushed += SECURE_FRAME + SWITCH_FLOATS * has_fpu
        return pushed, pushed + SWITCH_FRAME + SWITCH_FLOATS * has_fpu

    @cached_property
    def handlers(self) -> list[int]:
        """One for each vector, so a handler that serves two is listed twice. Default ones are listed once."""
        code, table = self._code, self._processor.table
        if table:
            vectors = [each for each in table.vectors[1:] if each.handler and code.is_code(each.handler)]
            defaults = dict.fromkeys(each.handler & ~1 for each in vectors if each.is_default)
            found = [*(each.handler & ~1 for each in vectors if not each.is_default), *defaults]
        elif isinstance(self._processor, Avr):
            found = self._avr_handlers()
        else:
            found = self._riscv_handlers() if isinstance(self._processor, RiscV) else []
        return [each for each in found if each != self.reset]

    @property
    def knows_handlers(self) -> bool:
        """Elsewhere, nothing in the image says for certain which handlers there are."""
        return bool(self._processor.table) or isinstance(self._processor, Avr)

    @property
    def moves(self) -> list[int]:
        """The instructions, in the functions that have been read, that change VTOR or a vector."""
        return sorted({site for frame in self._frames.so_far for site in frame.vector_writes})

    def _avr_handlers(self) -> list[int]:
        """The names are avr-libc's. `ISR` gives them, and the vectors that have none lead to the default."""
        functions, unset = self._code.functions, self._firmware.value("__bad_interrupt")
        vectors = [each.location for each in functions if re.fullmatch(r"__vector_\d+", each.name)]
        found = [each for each in vectors if each != unset]
        for default in (each.location for each in functions if each.name == "__vector_default"):
            can_return = self._frames.of(default).kept is not None
            found += [default] * max(vectors.count(unset or 0) * can_return, 1)
        return sorted(found)

    def _traps(self) -> Iterator[int]:
        """What `mtvec` is set to, or each slot of its table."""
        code = self._code
        vectors = {each for start in code.starts for each in self._frames.of(start).trap_vectors if each}
        for vector in sorted(vectors):
            if vector & 3 == 0 and code.is_code(vector):
                yield vector
            elif vector & 3 == 1:
                yield from self._slots(vector & ~3)

    def _slots(self, table: int) -> Iterator[int]:
        """A slot holds a jump, a gap, or the handler itself. The table ends at other code with a symbol."""
        code, location = self._code, table
        while location < table + 4 * MOST_VECTORS and code.is_code(location):
            first = code.decode(location)
            if (
                first
                and len(first.ops) == 1
                and first.ops[0].do is Do.JUMP
                and isinstance(first.ops[0].a, int)
            ):
                yield first.ops[0].a
            elif self._firmware.read(location, 4) not in EMPTY_SLOTS:
                holder = self._firmware.symbol_at(location)
                if not first or (holder and holder.address > table):
                    return
                yield location
                while first and first.goes_on and code.is_code(location + first.size):
                    first = code.decode(location := location + first.size)
            location = location + 4 & ~3

    def _riscv_handlers(self) -> list[int]:
        """With the other functions that return from a trap."""
        firmware, found = self._firmware, list(self._traps())
        others = (each for each in firmware.symbols if each.is_function and each.address not in found)
        return found + [each.address for each in others if TRAP_RETURNS.search(firmware.read(*each[:2]))]

    @cached_property
    def tasks(self) -> tuple[list[int], list[int]]:
        """Their locations, and the calls that start one whose entry is not known."""
        code, found, unknown = self._code, set[int](), set[int]()
        creators = {
            each.location: each.name for each in code.functions if without_suffix(each.name) in TASK_CREATORS
        }
        for location, name in creators.items():
            registers = code.convention.arguments
            number = TASK_CREATORS[without_suffix(name)]
            for caller, call in self._callers[location]:
                # A compiler's clone of a function may have lost some arguments, and AVR splits each in two.
                if number is None or name not in TASK_CREATORS or code.word == 2:
                    pointers = self._any_task(call)
                else:
                    beyond = number - len(registers)
                    key = registers[number] if beyond < 0 else beyond * code.word
                    pointers = self._values(caller, call.arguments.get(key))
                    if pointers and name in DESCRIBED_TASK_CREATORS:
                        pointers = union(list(map(self._functions_in, pointers)))
                if pointers is not None and all(not each or code.is_function(each) for each in pointers):
                    found.update(code.location_of(each) for each in pointers if each)
                elif caller not in creators:
                    unknown.add(call.site)
        if self._firmware.value("pxCurrentTCB"):
            unknown.update(self._inlined_creators(creators.keys()))
            if not unknown and (not creators or self._named("prvIdleTask") - found):
                unknown.add(self.reset)
        return sorted(found), sorted(unknown)

    def _functions_in(self, address: int) -> Numbers | None:
        code, variable = self._code, self._code.variable_at(address)
        if not variable or not code.is_constant(address):
            return None
        return frozenset(filter(code.is_function, code.words(address, variable.end))) or None

    @cached_property
    def task_exits(self) -> set[int]:
        """Where the stack of a new task of FreeRTOS returns to."""
        return self._named("prvTaskExitError")

    def _inlined_creators(self, creators: Set[int]) -> Iterator[int]:
        """The functions that do a part of FreeRTOS's creation of a task themselves. Source: its port.c."""
        code, exits = self._code, self.task_exits
        for start in code.starts.keys() - creators:
            if any(
                code.is_function(each) and code.location_of(each) in exits
                for each in self._frames.of(start).constants
            ):
                yield start
        creating = {caller for each in creators for caller, _ in self._callers[each]} | creators
        for each in self._named("prvAddNewTaskToReadyList"):
            yield from (caller for caller, _ in self._callers[each] if caller not in creating)

    def _named(self, name: str) -> set[int]:
        return {each.location for each in self._code.functions if without_suffix(each.name) == name}

    def _any_task(self, call: Call) -> Numbers | None:
        numbers = [each if isinstance(each, int) else 0 for each in call.arguments.values()]
        if self._code.word == 2:
            halves = [call.arguments.get(each) for each in self._code.convention.arguments]
            pairs = zip(halves[::2], halves[1::2], strict=True)
            numbers = [
                high << 8 | low for low, high in pairs if isinstance(low, int) and isinstance(high, int)
            ]
        return frozenset(filter(self._code.is_function, numbers)) or None

    def _values(self, function: int, value: Value | None, depth: int = MOST_WRAPPERS) -> Numbers | None:
        """Over all the callers of a function that only passes an entry on."""

        def given(key: str | int) -> Numbers | None:
            calls = self._callers[function]
            if not depth or not calls or (function, key) in self._asked:
                return None
            self._asked.add((function, key))
            found = union(
                [self._values(caller, call.arguments.get(key), depth - 1) for caller, call in calls]
            )
            self._asked.remove((function, key))
            return found

        return None if value is None else Evaluation(self._code, given, tables=True).of(value)

    @cached_property
    def _callers(self) -> defaultdict[int, list[tuple[int, Call]]]:
        found = defaultdict(list)
        for start in self._code.starts:
            for call in self._frames.of(start).calls:
                if isinstance(call.target, int):
                    found[call.target].append((start, call))
        return found

    @property
    def first_stack(self) -> int | None:
        """The stack pointer that the reset path runs with, if it has just one."""
        stacks, table = set(self._frames.of(self.reset).stacks), self._processor.table
        if not stacks and table:
            return table.stack or None
        return stacks.pop() if len(stacks) == 1 else None
