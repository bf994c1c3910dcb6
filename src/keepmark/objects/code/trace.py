"""Following each part of an address from the instruction that makes it to those that use it.

Compilers move the halves of an `adrp`, `lui` or `movw` pair far apart, share one half among many uses, and
spill it. So every value is carried along all paths through its function until its register is written. All
values advance together, one instruction at a time.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from keepmark.graph.arrays import Ints, Mask, ranges
from keepmark.objects.code.effects import NO_REGISTER, STACK, Action, Effect, Flow, Instructions
from keepmark.objects.code.references import TINY, ZERO_PAGE, Basis, References, Runs
from keepmark.objects.elf.memory import THREAD_LOCAL, Memory

ANY_THREAD_POINTER = THREAD_LOCAL - (1 << 32)  # It may point a little before the variables.
BARE = -1  # the parts of a thread pointer to which no offset has been added
ALL_REGISTERS = -1  # as a mask
LARGEST_OFFSET = 1 << 16
MOST_PARTS = 3  # of one address; so a loop that keeps adding comes to an end


class CallRegisters(NamedTuple):
    first_result: int  # the register in which a function returns
    arguments: int  # a bit for each register that may hold one
    preserved: int  # a bit for each register that any call leaves alone


class Values(NamedTuple):
    at: Ints  # a row of the instructions
    register: Ints
    value: Ints
    site: Ints
    basis: Ints
    parts: Ints  # how many instructions have contributed; 0 once the address is whole; or BARE

    def where(self, chosen: Mask | Ints) -> "Values":
        return Values(*(column[chosen] for column in self))

    @classmethod
    def join(cls, parts: list["Values"]) -> "Values":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


def trace(
    memory: Memory, runs: Runs, code: Instructions, convention: CallRegisters, bases: Ints | None = None
) -> References:
    """`bases` has, for each instruction, the base address that it puts in its result, or 0."""
    kept = np.flatnonzero(code.effect.action != Action.NOP)
    effect = Effect(*(each[kept] for each in code.effect))
    code = Instructions(code.address[kept], code.run[kept], code.is_conditional[kept], effect)
    tracer = _Tracer(memory, runs, code, convention)
    if bases is not None:
        at = np.flatnonzero(bases[kept])
        none = np.zeros_like(at)
        tracer.follow(Values(at, code.effect.result[at], bases[kept[at]], none, none, none), tracer.use_base)
    tracer.follow(tracer.start(), tracer.use)
    added_to, stepped, meant, ahead, read = (
        References.join(each)
        for each in (tracer.added_to, tracer.stepped, tracer.meant, tracer.ahead, tracer.read)
    )
    added_to = added_to.where(~added_to.among(meant))
    added_to.basis[added_to.among(stepped) | ~added_to.among(tracer.taken(added_to))] = Basis.ONLY_BASE
    # An address further on that code reads from is not merely the end of a loop.
    return References.join([*tracer.found, added_to, read.where(read.among(ahead))])


class _Tracer:
    def __init__(self, memory: Memory, runs: Runs, code: Instructions, convention: CallRegisters) -> None:
        self.found: list[References] = []
        # What becomes of whole addresses: code adds to them, steps on from them before it reads, uses them as
        # they are, gets them by adding to another, or reads from those.
        self.added_to, self.stepped, self.meant, self.ahead, self.read = (
            [References.join([])] for _ in range(5)
        )
        self._passed = [Values(*[np.zeros(0, np.int64)] * 6)]  # where a callee or a caller may take them
        self._memory, self._runs, self._convention = memory, runs, convention
        self._mask = -1 if memory.word_size == 8 else 0xFFFFFFFF
        self._address, self._run, self._is_conditional, self._effect = code
        self._function, self._flow, run = runs.function[code.run], code.effect.flow, code.run
        self._goes_on = (self._flow <= Flow.BRANCH) | self._is_conditional
        self._goes_on &= np.append(run[1:] == run[:-1], False)[: len(run)]
        self._find_jumps()
        self._find_writes()

    def _find_jumps(self) -> None:
        count = len(self._address)
        jumps = np.flatnonzero((self._flow == Flow.BRANCH) | (self._flow == Flow.JUMP))
        wanted = self._own_number(jumps)
        targets = np.minimum(np.searchsorted(self._address, wanted), count - 1)
        is_inside = self._function[targets] == self._function[jumps]
        is_inside &= (wanted >= self._runs.start[self._run[targets]]) & (wanted <= self._address[targets])
        self._jump = np.full(count, -1, np.int32)
        self._jump[jumps[is_inside]] = targets[is_inside]
        # Such a jump refers to nothing, unless it leads to a label that has a name of its own.
        self._stays = np.zeros(count, bool)
        self._stays[jumps] = (
            is_inside & (self._run[targets] == self._run[jumps]) & (self._function[jumps] >= 0)
        )
        self._is_join = np.zeros(count, bool)
        self._is_join[targets[is_inside]] = True
        # The cases of a switch are taken to be the blocks that nothing else leads to.
        is_case = ~self._is_join & (self._function >= 0)
        is_case[1:] &= ~self._goes_on[:-1] & (self._function[1:] == self._function[:-1])
        self._cases = np.flatnonzero(is_case[1:]) + 1
        self._function_of_case = self._function[self._cases]
        self._is_join[self._cases] = True

    def _find_writes(self) -> None:
        """The registers that each instruction overwrites, a bit for each.

        GCC keeps values in scratch registers across a call to a function that it knows (`-fipa-ra`). No code
        reads a register that a call did destroy, so a value is taken to outlive a call, unless the call
        may return in that register. Where a jump lands right after a call, that call may never return.
        """
        first_result, arguments, preserved = self._convention
        is_call, is_last = self._flow == Flow.CALL, np.append(self._is_join[1:], True)[: len(self._flow)]
        # A whole address is often a call's second argument, and a wide result fills that register too.
        written = self._written_by_callees()
        results = written & 3 << first_result
        ended = written & np.where(is_last, ~preserved, 1 << first_result)
        self._ends_part = self._effect.clobbers | is_call * ended
        self._ends_whole = self._ends_part | is_call * results
        leaves = (self._flow > Flow.ON) & (self._jump < 0)
        leaves &= ~((self._flow == Flow.SWITCH) & np.isin(self._function, self._function_of_case))
        self._passes = np.where(self._flow == Flow.STOP, 1 << first_result, arguments) * leaves

    def _written_by_callees(self) -> Ints:
        """For each call, the registers that its callee may write: all, unless that is at hand and returns."""
        effect, flow = self._effect, self._flow
        functions, owner = np.unique(self._function, return_inverse=True)
        is_result = (effect.result >= 0) & (effect.result < STACK - 1)
        writes = effect.clobbers | is_result << effect.result.clip(0, STACK - 2)
        is_opaque = (functions < 0) | (np.bincount(owner[flow == Flow.STOP], minlength=len(functions)) == 0)
        written = np.append(is_opaque * ALL_REGISTERS, ALL_REGISTERS)  # The last is any unknown function.
        np.bitwise_or.at(written, owner, writes)

        leaves = np.flatnonzero((flow > Flow.ON) & (flow < Flow.STOP) & (self._jump < 0))
        wanted = self._own_number(leaves)
        targets = np.minimum(np.searchsorted(self._address, wanted), len(flow) - 1)
        is_known = (effect.action[leaves] == Action.TOUCH) & (self._address[targets] == wanted)
        callees = np.where(is_known, owner[targets], -1)
        self._callee = np.full(len(flow), -1, np.int32)  # its first instruction
        self._callee[leaves[is_known]] = targets[is_known]
        # Assembly may run on into the next function.
        is_end = np.append(owner[1:] != owner[:-1], True)[: len(flow)]
        written[owner[is_end & (flow == Flow.ON) & (effect.action != Action.NONE)]] = ALL_REGISTERS
        while len(rows := np.flatnonzero(written[callees] & ~written[owner[leaves]])):
            np.bitwise_or.at(written, owner[leaves[rows]], written[callees[rows]])
        found = np.full(len(flow), ALL_REGISTERS)
        found[leaves] = written[callees]
        return found

    def _own_number(self, at: Ints) -> Ints:
        return self._wrapped((self._address[at] & self._effect.anchor[at]) + self._effect.number[at])

    def _wrapped(self, values: Ints) -> Ints:
        """A 32-bit machine's sums wrap. The made-up addresses of threads' data and overlays stay."""
        return np.where(np.abs(values) < 1 << 34, values & self._mask, values)

    def start(self) -> Values:
        effect = self._effect
        at = np.flatnonzero((effect.action >= Action.PART) & (effect.action <= Action.THREAD) & ~self._stays)
        action, value, address = effect.action[at], self._own_number(at), self._address[at]
        is_certain = (effect.anchor[at] != 0) | (action == Action.TOUCH) | (value >= ANY_THREAD_POINTER)
        basis = np.where(is_certain, Basis.CERTAIN, Basis.OPERAND)
        basis[(action == Action.TOUCH) & (self._flow[at] != Flow.ON)] = Basis.BRANCH
        parts = np.select([action == Action.PART, action == Action.THREAD], [1, BARE], 0)
        values = Values(at, effect.result[at], value, address, basis, parts)
        self._report(values.where(parts == 0))

        loads = np.flatnonzero(action == Action.LITERAL)
        values.site[loads], values.basis[loads] = value[loads], Basis.OPERAND
        values.value[loads] = self._memory.read(value[loads])
        self._report(values.where(loads))
        return values.where((action != Action.TOUCH) & (values.register >= 0))

    def follow(self, values: Values, use: Callable[[Values], Values]) -> None:
        """`use` is given the values that instructions read, and returns those that they make."""
        effect, passed = self._effect, set[int]()
        while len((values := self._unseen(self._advanced(values), passed)).at):
            at, register = values.at, values.register
            is_used = (effect.source[at] == register) | (effect.other[at] == register)
            if (effect.stored[at] | self._passes[at]).any():
                bit = (values.parts == 0) * (register < STACK) << register.clip(0, STACK - 2)
                self._note(self.meant, values, effect.stored[at] & bit != 0)
                if (is_passed := self._passes[at] & bit != 0).any():
                    self._passed.append(values.where(is_passed))
            survivors = values.where(self._survives(values))
            values = Values.join([survivors, use(values.where(is_used))]) if is_used.any() else survivors

    def taken(self, bases: References) -> References:
        """Those of these that a callee or a caller may take. A known callee must use the register."""
        passed, effect = Values.join(self._passed), self._effect
        found = References.of(self._address[passed.at], passed.site, passed.value, Basis.BASE)
        is_asked = found.among(bases)
        passed, found = passed.where(is_asked), found.where(is_asked)
        is_taken = self._callee[passed.at] < 0
        # Each value is now the number of the question.
        entering = passed._replace(value=np.arange(len(is_taken))).where(~is_taken)
        values, entered, seen = entering.where(entering.at[:0]), set[tuple[int, int]](), set[int]()
        while len(values.at) or len(entering.at):
            keys = zip(self._callee[entering.at].tolist(), entering.value.tolist(), strict=True)
            fresh = {key: row for row, key in enumerate(keys) if key not in entered}
            entered.update(fresh)
            entering = entering.where(np.array(list(fresh.values()), np.int64))
            values = Values.join([values, entering._replace(at=self._callee[entering.at].astype(np.int64))])
            at, register = values.at, values.register
            is_passed = self._passes[at] >> register & 1 == 1
            is_used = (effect.source[at] == register) | (effect.other[at] == register)
            is_used |= (effect.stored[at] >> register & 1 == 1) | (is_passed & (self._callee[at] < 0))
            is_taken[values.value[is_used]] = True
            is_open = ~is_taken[values.value]
            entering = values.where(is_open & is_passed)
            values = self._unseen(self._advanced(values.where(is_open & self._survives(values))), seen)
        return found.where(is_taken)

    def _survives(self, values: Values) -> Mask:
        at, register = values.at, values.register
        ended = np.where(values.parts == 0, self._ends_whole[at], self._ends_part[at])
        is_written = (self._effect.result[at] == register) | (
            (register < STACK) & (ended >> register & 1 == 1)
        )
        survives: Mask = ~is_written | self._is_conditional[at]
        return survives

    def _advanced(self, values: Values) -> Values:
        at = values.at
        on, jump = np.flatnonzero(self._goes_on[at]), np.flatnonzero(self._jump[at] >= 0)
        switch = np.flatnonzero((self._flow[at] == Flow.SWITCH) & (self._function[at] >= 0))
        first, end = (
            np.searchsorted(self._function_of_case, self._function[at[switch]], side)
            for side in ("left", "right")
        )
        moved = values.where(np.concatenate([on, jump, np.repeat(switch, end - first)]))
        cases = self._cases[ranges(first, end - first)]
        return moved._replace(at=np.concatenate([at[on] + 1, self._jump[at[jump]], cases]))

    def _unseen(self, values: Values, passed: set[int]) -> Values:
        """Paths meet only where a jump lands. A value that has been there has nothing more to find."""
        rows = np.flatnonzero(self._is_join[values.at])
        keys = (values.value[rows] * 0x1E3779B97F4A7C15 + values.register[rows]) * 0x2545F4914F6CDD1D
        keep = np.ones(len(values.at), bool)
        for row, key in zip(rows.tolist(), (keys + values.at[rows]).tolist(), strict=True):
            if key in passed:
                keep[row] = False
            passed.add(key)
        return values.where(keep)

    def use_base(self, values: Values) -> Values:
        """A sum with a base register makes an address of the offset in its other register."""
        effect = self._effect
        # An index may be added to the base before the offset is.
        is_passed_on = np.isin(effect.action[values.at], (Action.COPY, Action.ADD_INDEX))
        is_passed_on &= effect.result[values.at] != NO_REGISTER
        effect.add_base(values.at, values.register, values.value)
        return values._replace(register=effect.result[values.at]).where(is_passed_on)

    def use(self, values: Values) -> Values:
        """Report the addresses that these instructions complete, and return the values that they make."""
        effect, at, is_whole = self._effect, values.at, values.parts == 0
        action, number = effect.action[at], effect.number[at]
        is_relative, is_add, is_access = (
            action == each for each in (Action.ADD_BASE, Action.ADD, Action.ACCESS)
        )
        value = self._wrapped(values.value + number + (self._address[at] & effect.anchor[at]))
        # A number that is read from as it was built is no mere constant.
        is_certain = is_relative | (number >= ANY_THREAD_POINTER) | (is_access & (values.parts == 1))
        basis = np.where(is_certain, Basis.CERTAIN, values.basis)
        made = values._replace(register=effect.result[at], value=value, basis=basis)

        # A base is added to an offset only once, so a loop that keeps adding comes to an end.
        is_offset = (
            (values.basis == Basis.OFFSET) & (values.value >= 0) & (values.value < number.clip(0, 1 << 24))
        )
        completes = (is_relative & (is_offset | (values.basis == Basis.OPERAND))) | (
            is_add & (values.parts > 0)
        )
        self._report(made.where(completes | (is_access & (values.parts > 0))))
        is_derived = (is_add | is_access) & is_whole & (number != 0)
        has_index = (basis == Basis.OFFSET) | (basis == Basis.INDEXED_STEP)
        has_stepped = (basis == Basis.STEP) | (basis == Basis.INDEXED_STEP)
        is_exact = is_access & ~has_index
        self._report(made.where(is_derived & is_exact), Basis.ACCESS)
        self._report(made.where(is_derived & ~is_exact), Basis.OFFSET)
        self._report(made.where((action == Action.INDEX) & is_whole), Basis.GOT_OFFSET)
        self._note(self.added_to, values, is_derived)
        moves_base = effect.clobbers[at] >> values.register & 1 == 1
        self._note(self.stepped, values, is_derived & is_exact & (number > 0) & moves_base)
        is_in_place = is_access & ((number == 0) | ~is_whole)
        self._note(self.meant, made, is_in_place | (is_whole & np.isin(action, (Action.INDEX, Action.NONE))))
        if (is_spilt := is_whole & (made.register >= STACK)).any():
            self._passed.append(values.where(is_spilt))
        self._note(self.ahead, made, is_derived & (number > 0))
        self._note(self.read, made, is_derived & is_access & has_index, Basis.ACCESS)
        is_read = is_whole & (number == 0) & (is_access | (action == Action.INDEX))
        is_read &= effect.source[at] == values.register
        self._note(self.read, values, is_read & has_stepped, Basis.ACCESS)
        is_shown = (basis == Basis.OPERAND) | ((basis == Basis.STEP) & is_access)
        self._report(values.where(is_read & is_shown), Basis.ACCESS)
        goes_there = (self._flow[at] != Flow.ON) & ~is_access & is_whole & (number == 0)
        self._report(values.where(goes_there & (value > 0) & (value < TINY)), Basis.BRANCH)

        grows = (action == Action.ADD_PART) & ~is_whole & (values.parts < MOST_PARTS)
        # Whole addresses are many and seldom matter once spilt, so only parts and offsets go to the stack.
        is_copied = (action == Action.COPY) | (is_add & (number == 0))
        is_copied &= ~(is_whole & (made.register >= STACK) & (value >= LARGEST_OFFSET))
        # A copy from a register that calls preserve to that of an argument is made in order to pass it.
        _, arguments, preserved = self._convention
        is_handed = (preserved >> values.register & 1) * (arguments >> made.register.clip(0) & 1) == 1
        self._note(self.meant, values, is_copied & is_whole & is_handed & (made.register >= 0))
        is_indexed = (action == Action.ADD_INDEX) & (basis != Basis.OFFSET)
        made.basis[is_indexed & is_whole] = Basis.OFFSET
        made = made._replace(parts=np.select([completes, grows], [0, np.abs(values.parts) + 1], values.parts))
        made.parts[is_indexed & (values.parts == 1)] = 2
        # A variable may lie too far from its anchor for one instruction. A loop is followed for one step.
        is_nearer = is_derived & is_add & ~has_stepped & (value >= ZERO_PAGE)
        made.basis[is_nearer] = Basis.STEP
        made.basis[(is_nearer & has_index) | (is_indexed & has_stepped)] = Basis.INDEXED_STEP
        return made.where((completes | grows | is_copied | is_indexed | is_nearer) & (made.register >= 0))

    def _note(self, notes: list[References], values: Values, chosen: Mask, basis: Basis = Basis.BASE) -> None:
        if chosen.any():
            at, _, value, site, _, _ = values.where(chosen)
            notes.append(References.of(self._address[at], site, value, basis))

    def _report(self, values: Values, basis: Basis | None = None) -> None:
        if len(values.at):
            known = values.basis if basis is None else basis
            self.found.append(References.of(self._address[values.at], values.site, values.value, known))
