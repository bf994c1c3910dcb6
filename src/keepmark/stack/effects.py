"""What one instruction does to what is known."""

from collections.abc import Hashable, Sequence
from functools import cache
from typing import NamedTuple

from keepmark.machine.cortex_m import VTOR
from keepmark.machine.encodings import UNMODELLED
from keepmark.machine.instructions import Op
from keepmark.machine.lifting import AVR_DATA
from keepmark.machine.values import COMPARISONS, Operation
from keepmark.stack.code import Code
from keepmark.stack.decoding import COMPUTE, LOAD, LOCAL, SKIP, SPECIAL, STORE, general_registers
from keepmark.stack.state import Exposed, State, either
from keepmark.stack.terms import (
    COMPUTED,
    DEEPEST,
    GIVEN,
    LOADED,
    OUTSIDE,
    STACK,
    UNKNOWN,
    Term,
    Terms,
    Value,
    agreement,
    as_fact,
    is_in_frame,
    of_kind,
    parts,
)
from keepmark.stack.vtor import changes_vectors

MSP, PSP, CONTROL = 8, 9, 20  # the numbers that MSR gives to a Cortex-M's two stack pointers, and to its mode
SPSEL = 2  # the bit of CONTROL that puts the running code on the process stack
MOST_FACTS = 6
WIDEST_SLOT = 64


class Exit(NamedTuple):
    """A way out of an instruction, other than on to the next."""

    op: Op
    target: Value
    thumb: Value | None  # whether the target is Thumb code, if the instruction says
    state: State


def is_foreign(value: Value) -> bool:
    """Whether a new stack pointer owes nothing to the old one, so that it starts another stack."""
    return all(
        each.kind in (COMPUTED, LOADED, OUTSIDE) or (each.kind is GIVEN and str(each.a).endswith("scratch"))
        for each in parts(value, through_loads=False)
    )


@cache
def _is_local(name: str) -> bool:
    return not name or name.startswith(LOCAL)


def _branch(state: State, test: Value) -> State:
    """The state where a branch is taken. The one that is given goes on where it is not."""
    taken = state.copy()
    if isinstance(test, Term):
        (term, truth), earlier = as_fact(test, True), state.facts[1 - MOST_FACTS :]
        taken.facts, state.facts = (*earlier, (term, truth)), (*earlier, (term, not truth))
    return taken


class Effects:
    """Runs the instructions of one function."""

    def __init__(self, code: Code) -> None:
        self._code, self._convention = code, code.convention
        self.terms = Terms(code.word)
        self.sp = code.processor.stack_pointer
        self._general = general_registers(code.processor)
        self._bias = AVR_DATA if code.convention.pushed else 0
        self._saves = {
            self.terms.make(GIVEN, each) for each in (*code.convention.saved, code.convention.link)
        }
        self.lowest_store = 0
        self.constants: set[int] = set()  # all that its registers have held
        self.vector_writes: set[int] = set()
        self.pointer_stores: set[tuple[int, Term]] = set()
        self.main_stacks: list[int | None] = []  # what MSR sets the main stack pointer to
        self.selects_process_stack = False
        self.mode_writes: set[int] = set()  # the sites that set PSP, CONTROL or an AVR's SP
        self.process_stack: int | None = None  # its top, if the first block moves there before any call
        self._psp: Value | None = None
        self.has_stored_link = self.has_stored_sp = False  # as they were on entry, and outside its frame
        self.block, self.is_in_helper = 0, False  # of the code that is running
        self._back = self.terms.make(GIVEN, code.convention.link)
        self._top = self.terms.make(STACK, 0)

    def first_state(self) -> State:
        state, convention = State(self.terms), self._convention
        state.registers = {self.sp: self.terms.make(STACK, 0), **dict.fromkeys(convention.zeros, 0)}
        if convention.pushed:
            state.slots[self._bias + 1] = self.terms.make(GIVEN, convention.link), convention.pushed
        return state

    def reentered(self, like: State, location: int) -> State:
        """The same frame, where nothing is known but that and what the function has to give back."""
        state, names = like.copy(), (self.sp, self._convention.link, *self._convention.saved)
        kept = [each for each in names if is_in_frame(like.get(each)) or like.get(each) in self._saves]
        state.keep_only((*kept, *self._convention.zeros), ("stray", location))
        state.facts, state.exposed = (), Exposed.ARGUMENTS
        self.forget_frame(state)
        return state

    def run(self, state: State, ops: Sequence[Op], site: int) -> tuple[list[Exit], bool]:
        """Change the state. Returns the exits, and whether the next instruction can follow."""
        local: dict[str, Value] = {}
        exits: list[Exit] = []
        registers, block, index = state.registers, self.block, 0
        sure_from = skipped_to = 0  # The operations before these may be skipped, and are skipped.
        for op in ops:
            index += 1
            if index <= skipped_to:
                continue
            do, out, a, b, detail = op
            x = a if isinstance(a, int) else local[a] if a in local else registers.get(a) or state.get(a)
            y = b if isinstance(b, int) else local[b] if b in local else registers.get(b) or state.get(b)
            if do is COMPUTE:
                value = x if detail.name == "COPY" else self._compute(state, op, x, y, (block, site, index))
            elif do is LOAD:
                value = self._load(state, x, detail, (block, site, index))
            elif do is STORE:
                state.expose(y)
                self._note_store(site, x, y)
                stored = y if index > sure_from else self.terms.make(UNKNOWN, (block, site, index))
                self._store(state, x, stored, detail)
                continue
            elif do is SPECIAL:
                self._set_stacks(
                    state, x if detail == "msr" else None, y, site, not block and index > sure_from
                )
                value = self._special(state, detail, x, y, (block, site, index))
                registers = state.registers
            elif do is SKIP:
                self._forget_loop(state, local, ops[detail:index], (block, site, index))
                if index <= sure_from or detail < index or not isinstance(x, int):
                    sure_from = max(sure_from, detail if detail >= index else len(ops))
                elif x:
                    skipped_to = detail
                continue
            elif (is_taken := self._decide(state, y)) and index > sure_from:
                return [*exits, Exit(op, x, local.get("TB"), state)], False
            else:
                if is_taken is not False:
                    exits.append(Exit(op, x, local.get("TB"), _branch(state, y if index > sure_from else 1)))
                continue
            is_local = _is_local(out)
            if index <= sure_from and (old := local.get(out, value) if is_local else state.get(out)) != value:
                value = either(self._code, state, old, value, (block, site, index))
            (local if is_local else registers)[out] = value
            if not is_local and (type(value) is int or out not in self._general):
                self._note_write(state, out, value, site)
        return exits, True

    def _note_write(self, state: State, register: str, value: Value, site: int) -> None:
        if not isinstance(value, int):
            state.expose(value)
        elif (
            register != self._convention.link
            and value not in self.constants
            and not self._code.is_half_an_address(site)
        ):
            self.constants.add(value)

    def _forget_loop(self, state: State, local: dict[str, Value], ops: Sequence[Op], name: Hashable) -> None:
        """If an instruction loops, nothing that it has written can be trusted."""
        for each in ops:
            written = local if _is_local(each.out) else state.registers
            written[each.out] = self.terms.make(UNKNOWN, (name, each.out))

    def _compute(self, state: State, op: Op, x: Value, y: Value, name: tuple[int, int, int]) -> Value:
        how: Operation = op.detail
        if isinstance(x, int) and isinstance(y, int):
            is_undefined = not y and how.name.endswith(("DIV", "REM"))  # Each architecture has its answer.
            return self.terms.make(UNKNOWN, name) if is_undefined else how.run(x, y)
        if op.out == self.sp and how.name == "INSERT" and is_foreign(x):  # AVR sets half of it at a time.
            state.has_switched = True
            self.mode_writes.add(name[1])
            return y
        value = self.terms.apply(how, x, y)
        if isinstance(value, int) or value.kind is not COMPUTED:
            return value
        if how.name not in COMPARISONS:
            state.expose(x)
            state.expose(y)
        return self.terms.make(UNKNOWN, name) if value.depth > DEEPEST else value

    def _decide(self, state: State, test: Value) -> bool | None:
        """Instructions under one condition, such as a pop and then a jump, must go the same way."""
        if isinstance(test, int):
            return bool(test)
        term, is_true = as_fact(test, True)
        for known, truth in state.facts:
            if known is term:
                return truth == is_true
        if state.facts and (agrees := agreement(state.facts[-1][0], test)) is not None:
            return state.facts[-1][1] == agrees
        return None

    def _set_stacks(
        self, state: State, register: Value | None, value: Value, site: int, is_sure: bool
    ) -> None:
        if register == MSP:
            self.main_stacks.append(value if isinstance(value, int) else None)
        elif register == PSP:
            state.has_switched, self._psp = True, value if is_sure and not state.facts else None
            self.mode_writes.add(site)
        elif register == CONTROL:
            self.selects_process_stack |= not isinstance(value, int) or bool(value & SPSEL)
            self.mode_writes.add(site)
            is_first = is_sure and not state.facts and state.era is None
            if is_first and isinstance(value, int) and value & SPSEL and isinstance(self._psp, int):
                self.process_stack = self._psp

    def _special(self, state: State, what: str, x: Value, y: Value, name: Hashable) -> Value:
        if is_in_frame(x) or is_in_frame(y):
            state.expose(x)
            state.expose(y)
            self.forget_frame(state)
            return self.terms.make(UNKNOWN, name)
        if what.startswith(self._code.processor.traps):  # A supervisor may answer in the arguments.
            convention = self._convention
            self.hand_over(state)
            state.keep_only((self.sp, convention.link, *convention.saved, *convention.zeros), ("trap", name))
        return self.terms.make(UNKNOWN if what in ("mrs", UNMODELLED) else OUTSIDE, name)

    def _load(self, state: State, address: Value, size: int, name: Hashable) -> Value:
        code, terms = self._code, self.terms
        if isinstance(address, int):
            value = code.constant(address, size)
            terms.has_read_vtor |= address == VTOR
            # A tool may patch a constant after the link, so no branch is ruled out by a variable's value.
            if value is not None and (not code.variable_at(address) or code.leads_to_function(value)):
                return value
        elif address.kind is STACK:
            held = self.slot(state, address.a, size, name)
            # An interrupt may change a variable at any time. What a helper has pushed is no variable.
            is_steady = not state.is_shared or self.is_in_helper or self._is_saved(state, address.a)
            is_argument = of_kind(held, GIVEN) and address.a >= 0 and state.exposed < Exposed.ARGUMENTS
            return held if is_steady or is_argument else terms.make(UNKNOWN, name)
        elif address.depth > DEEPEST:
            return terms.make(UNKNOWN, name)
        return terms.make(LOADED, address, name, size)

    def slot(self, state: State, offset: int, size: int, name: Hashable) -> Value:
        """What was last put in the frame there."""
        if (slot := state.slots.get(offset)) and slot[1] == size:
            return slot[0]
        is_given = offset >= 0 and not self._bias and state.exposed < Exposed.ARGUMENTS
        if is_given and size == self._code.word:
            return self.terms.make(GIVEN, offset)
        value = self.terms.make(UNKNOWN, name)
        if not self._overlapping(state, offset, size):
            state.slots[offset] = value, size
        return value

    def _note_store(self, site: int, address: Value, value: Value) -> None:
        if is_in_frame(address) or not self._code.processor.table:
            return
        if changes_vectors(self._code, address, value):
            self.vector_writes.add(site)
        elif isinstance(address, Term):
            self.pointer_stores.add((site, address))

    def _store(self, state: State, address: Value, value: Value, size: int) -> None:
        if place := of_kind(address, STACK):
            is_same = place.a in state.slots and state.slots[place.a][1] == size
            for each in () if is_same else self._overlapping(state, place.a, size):
                del state.slots[each]
            state.slots[place.a] = value, size
            self.lowest_store = min(self.lowest_store, place.a)
            if place.a >= 0 and not self._bias:
                state.exposed = Exposed.ARGUMENTS
        else:
            self.has_stored_link |= value is self._back
            self.has_stored_sp |= value is self._top
            self.forget_frame(state)

    def _overlapping(self, state: State, offset: int, size: int) -> list[int]:
        slots = state.slots
        near = (
            slots if len(slots) < WIDEST_SLOT else slots.keys() & range(offset - WIDEST_SLOT, offset + size)
        )
        return [each for each in near if each < offset + size and offset < each + slots[each][1]]

    def hand_over(self, state: State) -> None:
        """Other code is about to run, with the arguments."""
        for each in (*self._convention.arguments, self._convention.chain):
            state.expose(state.registers.get(each, 0))
        self.forget_frame(state)

    def forget_frame(self, state: State) -> None:
        """Once its address is out, any variable in the frame may change. Saved registers are no variables."""
        if state.exposed:
            state.is_shared = True
            state.slots = {
                offset: slot for offset, slot in state.slots.items() if self._is_saved(state, offset)
            }

    def _is_saved(self, state: State, offset: int) -> bool:
        """A frame of Arm's old APCS saves the stack pointer too, between r11 and the link."""
        slots = state.slots
        if not (slot := slots.get(offset)) or slot[0] is not self._top:
            return bool(slot and slot[0] in self._saves)
        around = slots.get(offset - 4), slots.get(offset + 4)
        return around == ((self.terms.make(GIVEN, "r11"), 4), (self._back, 4))
