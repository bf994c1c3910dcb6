"""Skips most turns of a loop that only counts, fills or copies, and knows one that never ends.

Three turns are run and taped. If they take the same way, and every value that decides anything changes by the
same step through operations that keep steps equal, then later turns do too, until a value wraps or a
comparison changes. The state is moved on to just before that, and the last turns are run as usual.
"""

from collections.abc import Hashable, Iterator
from itertools import pairwise
from typing import NamedTuple

from keepmark.machine.instructions import Do
from keepmark.machine.interpreter import Did, Machine, PathEndError, Ran, spot
from keepmark.machine.trace import Ending, Sweep
from keepmark.machine.values import COMPARISONS, Guess, Value, likeliest

LONGEST_TURN = 120  # instructions
FOR_EVER = 1 << 70
LONGEST_TAIL = 256  # bytes that `memcpy` and `memset` leave to a second loop
KEEPS_STEPS = (
    "COPY",
    "INT_ZEXT",
    "INT_SEXT",
    "EXTRACT",
    "INSERT",
    "INT_ADD",
    "INT_SUB",
    "INT_2COMP",
    "INT_NEGATE",
)
SCALES = ("INT_MULT", "INT_LEFT")
PASSES_BYTES = ("COPY", "INT_ZEXT", "INT_SEXT", "EXTRACT")


class NotSimpleError(Exception):
    pass


class Loaded(NamedTuple):
    """Bytes from an address that moves with each turn."""

    address: int
    step: int
    size: int


class Stream(NamedTuple):
    """A store to an address that moves with each turn."""

    address: int
    step: int
    size: int
    content: int | Loaded


# How a value changes from turn to turn: by a step, as loaded bytes do, or (None) in no simple way
Change = int | Loaded | None


def skip_ahead(machine: Machine) -> bool:
    """Call it at the head of a loop. It runs some turns, and says whether it skipped more."""
    tapes: list[list[Ran]] = []
    for _ in range(3):
        if not (tape := _run_a_turn(machine)) or (tapes and not _is_same_way(tapes[0], tape)):
            return False
        tapes.append(tape)
    try:
        return _Loop(machine, tapes).skip()
    except NotSimpleError:
        return False


def _run_a_turn(machine: Machine) -> list[Ran] | None:
    head = machine.path.pc
    tape: list[Ran] = []
    machine.tape = tape
    try:
        for _ in range(LONGEST_TURN):
            machine.step()
            if machine.path.pc == head:
                return tape
        return None
    finally:
        machine.tape = None


def _is_same_way(one: list[Ran], other: list[Ran]) -> bool:
    return len(one) == len(other) and all(a[0] is b[0] for a, b in zip(one, other, strict=True))


class _Loop:
    def __init__(self, machine: Machine, tapes: list[list[Ran]]) -> None:
        self._machine, self._tapes = machine, tapes
        self._turns = FOR_EVER  # how many more are sure to go as the last one did
        self._changes: dict[Hashable, Change] = {}  # by register, or by the address and size of a variable
        self._carried: dict[Hashable, int] = {}  # the steps of what one turn takes over from the last
        # In how many turns the two sides of a comparison meet, by each register that holds its outcome
        self._meetings: dict[Hashable, int] = {}
        self._turns_left = FOR_EVER  # the same, for the first that a branch depends on
        self._streams: list[Stream] = []
        self._sources: list[Loaded] = []
        self._variables: set[tuple[int, int]] = set()
        for index in range(len(tapes[0])):
            self._follow(index)
        if any(self._changes[place] != step for place, step in self._carried.items()):
            raise NotSimpleError

    def _step(self, index: int, column: int) -> int | None:
        """By how much one value of the tape changes with each turn, if always by as much."""
        first, second, third = (tape[index][column] for tape in self._tapes)
        if isinstance(first, int) and isinstance(second, int) and isinstance(third, int):
            return third - second if third - second == second - first else None
        return 0 if first is second is third else None

    def _change(self, place: Hashable, index: int, column: int) -> Change:
        if isinstance(place, int):
            return 0
        if place not in self._changes:
            if (step := self._step(index, column)) is None:
                raise NotSimpleError
            self._changes[place] = self._carried[place] = step
        return self._changes[place]

    def _follow(self, index: int) -> None:
        op, _, x, y, result = self._tapes[-1][index]
        a, b = self._change(op.a, index, 2), self._change(op.b, index, 3)
        meeting = min(self._meetings.get(each, FOR_EVER) for each in (op.a, op.b))
        self._meetings.pop(op.out, None)
        if op.do is Do.COMPUTE:
            self._meetings[op.out] = meeting
            self._changes[op.out] = self._computed(index, a, b)
        elif op.do is Do.SPECIAL:
            self._changes[op.out] = None
        elif not isinstance(a, int) or not isinstance(x, int):
            raise NotSimpleError
        elif op.do is Do.LOAD:
            self._changes[op.out] = self._loaded(index, x, a, result)
        elif op.do is Do.STORE:
            self._stored(x, a, op.detail, y, b)
        elif a != 0 or b != 0 or isinstance(y, Guess):  # a branch
            raise NotSimpleError
        else:  # A test that comes before the stores ends the last turn without them.
            self._turns_left = min(self._turns_left, meeting - (not self._streams))

    def _computed(self, index: int, a: Change, b: Change) -> Change:
        op, _, x, y, result = self._tapes[-1][index]
        how, step = op.detail, self._step(index, 4)
        if isinstance(a, Loaded) and how.name in PASSES_BYTES and not how.shift and how.result_size >= a.size:
            return a
        if not (isinstance(a, int) and isinstance(b, int)):
            return None
        if a == b == 0:
            return 0
        if step is None or not (isinstance(x, int) and isinstance(y, int) and isinstance(result, int)):
            return None
        if how.name in COMPARISONS:
            for value, change in (
                (x, a),
                (y, b),
                (x - y, a - b),
                *([(x + y, a + b)] * ("CARRY" in how.name)),
            ):
                self._keep_within(value, change, 8 * how.size - 1)
            gap, change = (x + y, a + b) if "CARRY" in how.name else (x - y, a - b)
            if change:
                distance = (gap if change < 0 else -gap) % (1 << 8 * how.size) or 1 << 8 * how.size
                self._meetings[op.out] = -(-distance // abs(change))
            return 0 if step == 0 else None
        # `tst r0, r0` and `orr r0, r1, #0` only pass a value on.
        is_identity = how.name in ("INT_AND", "INT_OR") and (
            op.a == op.b or (how.name == "INT_OR" and 0 in op[2:4])
        )
        if not (how.name in KEEPS_STEPS or is_identity or (how.name in SCALES and b == 0)):
            return None
        if how.name == "EXTRACT" and how.shift:
            self._keep_within(x, a, how.shift)
        self._keep_within(result, step, 8 * how.result_size - 1)
        return step

    def _keep_within(self, value: int, step: int, bits: int) -> None:
        """Stop before a value reaches a multiple of 2 ** bits, where a sign, carry or equality changes."""
        if step:
            place = value % (1 << bits)
            room = place if step < 0 or not place else (1 << bits) - place
            self._turns = min(self._turns, max(room - 1, 0) // abs(step))

    def _loaded(self, index: int, address: int, step: int, value: Value) -> Change:
        size = self._tapes[-1][index][0].detail
        if step:
            self._sources.append(Loaded(address, step, size))
            return self._sources[-1]
        self._variables.add((address, size))
        if isinstance(value, Guess):
            return self._changes.get((address, size))
        return self._change((address, size), index, 4)

    def _stored(self, address: int, step: int, size: int, value: Value, change: Change) -> None:
        if not step:
            self._variables.add((address, size))
            self._changes[address, size] = change
        elif isinstance(change, Loaded) and (change.step, change.size) == (step, size):
            self._streams.append(Stream(address, step, size, change))
        elif change == 0 and isinstance(value, int):
            self._streams.append(Stream(address, step, size, value))
        else:
            raise NotSimpleError

    def skip(self) -> bool:
        machine, path = self._machine, self._machine.path
        places = sorted(self._variables)
        if any(start + size > following for (start, size), (following, _) in pairwise(places)):
            return False
        if self._is_stuck():
            raise PathEndError(Ending.STUCK)
        if not any(self._carried.values()) and not self._streams:
            return self._wait()
        # One turn is left to run, which sets all that changes in no simple way.
        if (turns := self._turns - 1) < 4:
            return False
        if self._streams:
            self._sweep(turns)
        for address, step, size in self._sources:
            machine.note(
                Did.READ, min(address + step, address + step * turns), abs(step) * (turns - 1) + size
            )
        for place, step in self._carried.items():
            if step and isinstance(place, str):
                path.registers[place] = _moved(path.registers[place], step * turns)
            elif step and isinstance(place, tuple):
                value = _moved(path.memory.load(*place), step * turns)
                machine.write(place[0], value.to_bytes(place[1], "little"), bytes(place[1]), None)
        return True

    def _is_stuck(self) -> bool:
        """Whether it tests for its end, and for ever sets the same few bytes of a section that is unset."""
        machine, tape = self._machine, self._tapes[-1]
        if self._streams or self._turns_left < FOR_EVER // 2 or self._turns < 1 << 20:
            return False
        tests = (op.a if op.do is Do.SKIP else op.b for op, *_ in tape if op.do in (Do.JUMP, Do.SKIP))
        if (
            not any(isinstance(each, str) for each in tests)
            or machine.firmware.value("main") in machine.path.ran
        ):
            return False
        # What it reads from a fixed place in RAM, or from a peripheral, may yet be changed from outside.
        moving, stores = {each.address for each in self._sources}, []
        for op, _, x, _, value in tape:
            is_fixed = op.do is Do.LOAD and x not in moving
            if op.do is Do.SPECIAL or (
                is_fixed and (isinstance(value, Guess) or machine.path.memory.is_ram(likeliest(x)))
            ):
                return False
            if op.do is Do.STORE and (section := machine.firmware.section_at(likeliest(x))):
                stores.append(
                    section.needs_setup and machine.path.set_up.get(section, 0) <= op.detail < section.size
                )
        return any(stores)

    def _wait(self) -> bool:
        """A loop that changes nothing is endless, unless it waits for an interrupt to change a variable."""
        path, firmware = self._machine.path, self._machine.firmware
        sections = ((address, firmware.section_at(address)) for address in self._loaded_addresses())
        awaited = {
            address for address, section in sections if section and section.is_writable
        } - path.volatile
        # A scheduler that idles in its handler waits for more than one variable to change.
        if not awaited or self._machine.processor.is_in_handler(path):
            raise PathEndError(Ending.ENDLESS)
        path.volatile |= awaited
        return True

    def _loaded_addresses(self) -> Iterator[int]:
        """Those of the variables that the loop reads and does not write. A pointer to one is not awaited."""
        tape = self._tapes[-1]
        written = {x for op, _, x, _, _ in tape if op.do is Do.STORE}
        stack_pointer, size = self._machine.processor.stack_pointer, self._machine.firmware.word_size
        for op, instruction, x, _, value in tape:
            if op.do is not Do.LOAD or x in written or stack_pointer in instruction.reads:
                continue
            is_pointer = (
                op.detail == size and value != 0 and self._machine.firmware.section_at(likeliest(value))
            )
            if not is_pointer:
                yield likeliest(x)

    def _sweep(self, turns: int) -> None:
        """The stores must fill a range with no gaps, all from constants or all from one other range."""
        streams, memory = sorted(self._streams, key=lambda each: each.address), self._machine.path.memory
        low, step = streams[0].address, streams[0].step
        ends = [low, *(each.address + each.size for each in streams)]
        if [(each.address, each.step) for each in streams] != [(end, step) for end in ends[:-1]] or ends[
            -1
        ] - low != abs(step):
            raise NotSimpleError
        start, size = min(low + step, low + step * turns), abs(step) * turns
        offsets = {
            each.content.address - each.address if isinstance(each.content, Loaded) else None
            for each in streams
        }
        offset = offsets.pop()
        if size > memory.room:
            raise PathEndError(self._flood(low, step, offset))
        if offsets or (offset is not None and abs(offset) < size):
            raise NotSimpleError
        if any(start <= address < start + size for address, _ in self._variables):
            raise NotSimpleError
        pc = min(self._stores)
        if offset is None:
            pattern = b"".join(
                each.content.to_bytes(each.size, "little")
                for each in streams
                if isinstance(each.content, int)
            )
            self._machine.write(start, pattern * turns, bytes(size), None, pc=pc)
        else:
            data, unknown = memory.read(start + offset, size)
            self._machine.write(start, bytes(data), bytes(unknown), start + offset, pc=pc)

    @property
    def _stores(self) -> set[int]:
        """The instructions that write the loop's range, and not a counter or a watchdog."""
        stores = ((x, instruction) for op, instruction, x, _, _ in self._tapes[-1] if op.do is Do.STORE)
        fixed = {address for address, _ in self._variables}
        return {instruction.address for address, instruction in stores if likeliest(address) not in fixed}

    def _flood(self, last: int, step: int, offset: int | None) -> Ending:
        """Note all that a loop has written and would write. Its last turn wrote at `last`."""
        path = self._machine.path
        stores = self._stores
        final = last + step * self._turns_left
        start, end = min(last, final), max(last, final) + abs(step)
        for each in reversed(path.log):
            is_own = each.did is Did.WRITE and each.frame is path.frame and each.pc in stores
            if is_own and each.address <= end and start <= each.address + each.size:
                start, end = min(start, each.address), max(end, each.address + each.size)
        sections = self._machine.firmware.sections
        ends = (each.end for each in sections if each.has_contents == (offset is not None))
        end = next((each for each in ends if 0 <= each - end < LONGEST_TAIL), end)
        is_zeros = all(each.content == 0 for each in self._streams)
        source = None if offset is None else start + offset
        moment = spot(path.steps, min(stores), path.frame)
        path.flood = Sweep(start, end - start, source, moment, offset is None and not is_zeros)
        wraps = start < 0 or end > 1 << 8 * self._machine.firmware.word_size
        return Ending.RUNAWAY if wraps else Ending.MEMORY


def _moved(value: Value, distance: int) -> int:
    assert isinstance(value, int)
    return value + distance
