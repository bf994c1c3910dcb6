"""Following each part of an address from the instruction that makes it to those that use it.

Compilers move the halves of an `adrp`, `lui` or `movw` pair far apart, share one half among many uses, and
spill it. So every value is carried along all paths through its function until its register is written. All
values advance together, one instruction at a time.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from keepmark.graph.arrays import Ints, Mask, ranges
from keepmark.objects.code.effects import STACK, Action, Flow, Instructions
from keepmark.objects.code.references import USES_THREAD_POINTER, Basis, References, Runs
from keepmark.objects.elf.memory import Memory

INSTRUCTIONS_AT_ONCE = 1_000_000
MOST_PARTS = 3  # of one address; so a loop that keeps adding comes to an end


class Values(NamedTuple):
    at: Ints  # a row of the instructions
    register: Ints
    value: Ints
    site: Ints
    basis: Ints
    parts: Ints  # how many instructions have contributed; 0 once the address is whole

    def where(self, chosen: Mask | Ints) -> "Values":
        return Values(*(column[chosen] for column in self))

    @classmethod
    def join(cls, parts: list["Values"]) -> "Values":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


def trace(memory: Memory, runs: Runs, code: Instructions, preserved: int) -> Iterator[References]:
    """`preserved` has a bit for each register that a call leaves alone."""
    columns = np.ascontiguousarray(code.effects.T)
    # Batches end where functions do, since no value leaves its function.
    firsts = np.searchsorted(code.run, np.flatnonzero(np.diff(runs.function)) + 1)
    cuts = firsts[np.flatnonzero(np.diff(firsts // INSTRUCTIONS_AT_ONCE, prepend=0))].tolist()
    for start, end in pairwise([0, *cuts, len(code.run)]):
        batch = Instructions._make([*(column[start:end] for column in code[:-1]), columns.T])
        tracer = _Tracer(memory, runs, batch, preserved)
        tracer.follow(tracer.start())
        yield References.join(tracer.found)


class _Tracer:
    def __init__(self, memory: Memory, runs: Runs, code: Instructions, preserved: int) -> None:
        self.found: list[References] = []
        self._memory, self._runs, self._preserved = memory, runs, preserved
        self._mask = -1 if memory.word_size == 8 else 0xFFFFFFFF
        self._action, self._result, self._source, self._number, self._anchor, flow, self._clobbers = (
            code.effects.T
        )
        kept = self._action[code.effect] != Action.NOP
        self._address, run, self._is_conditional, self._effect = (column[kept] for column in code[:4])
        self._run, self._function = run, runs.function[run].astype(np.int32)
        self._flow = flow.astype(np.uint8)[self._effect]
        self._goes_on = (self._flow <= Flow.BRANCH) | self._is_conditional
        self._goes_on &= np.append(run[1:] == run[:-1], False)[: len(run)]
        self._find_jumps()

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

    def _own_number(self, at: Ints) -> Ints:
        effect = self._effect[at]
        return self._wrapped((self._address[at] & self._anchor[effect]) + self._number[effect])

    def _wrapped(self, values: Ints) -> Ints:
        """A 32-bit machine's sums wrap. The made-up addresses of threads' data and overlays stay."""
        return np.where(np.abs(values) < 1 << 34, values & self._mask, values)

    def start(self) -> Values:
        actions = self._action.astype(np.uint8)[self._effect]
        at = np.flatnonzero((actions >= Action.PART) & (actions <= Action.THREAD) & ~self._stays)
        action, value, address = actions[at], self._own_number(at), self._address[at]
        basis = np.where(self._anchor[self._effect[at]] != 0, Basis.CERTAIN, Basis.OPERAND)
        basis[(action == Action.TOUCH) & (self._flow[at] != Flow.ON)] = Basis.BRANCH
        is_thread = action == Action.THREAD
        value[is_thread] = self._memory.thread_pointer + self._number[self._effect[at[is_thread]]]
        basis[is_thread | (value >= USES_THREAD_POINTER)] = Basis.CERTAIN
        is_part = (action == Action.PART) | is_thread
        values = Values(at, self._result[self._effect[at]], value, address, basis, is_part.astype(np.int8))
        self._report(values.where(~is_part))

        loads = np.flatnonzero(action == Action.LITERAL)
        values.site[loads], values.basis[loads] = value[loads], Basis.OPERAND
        values.value[loads] = self._memory.read(value[loads])
        self._report(values.where(loads))
        return values.where((action != Action.TOUCH) & (values.register >= 0))

    def follow(self, values: Values) -> None:
        passed: set[int] = set()
        while len((values := self._unseen(self._advanced(values), passed)).at):
            effect = self._effect[values.at]
            is_used = (self._source[effect] == values.register) | (
                (self._action[effect] == Action.ADD_INDEX) & (self._number[effect] == values.register)
            )
            made = self._use(values.where(is_used)) if is_used.any() else []
            values = Values.join([values.where(self._survives(values, effect)), *made])

    def _survives(self, values: Values, effect: Ints) -> Mask:
        bit = np.where(values.register < STACK, 1 << np.minimum(values.register, STACK - 2), 0)
        is_written = (self._result[effect] == values.register) | (self._clobbers[effect] & bit != 0)
        is_written |= (self._flow[values.at] == Flow.CALL) & (bit & ~self._preserved != 0)
        survives: Mask = ~is_written | self._is_conditional[values.at]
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

    def _use(self, values: Values) -> list[Values]:
        """Report the addresses that these instructions complete, and return the values that they make."""
        effect = self._effect[values.at]
        action, number, is_whole = self._action[effect], self._number[effect], values.parts == 0
        is_relative, is_top = action == Action.ADD_PC, action == Action.SET_TOP
        is_sum = (action == Action.ADD) | (action == Action.ADD_PART) | (action == Action.ACCESS)
        value = values.value + number * (is_sum | is_relative) + self._address[values.at] * is_relative
        value = self._wrapped(np.where(is_top, value & 0xFFFF | number << 16, value))
        basis = np.where(is_relative, Basis.CERTAIN, values.basis)
        made = values._replace(register=self._result[effect], value=value, basis=basis)

        completes = is_relative | (((action == Action.ADD) | is_top) & ~is_whole)
        self._report(made.where(completes | ((action == Action.ACCESS) & ~is_whole)))
        is_derived = ((action == Action.ADD) | (action == Action.ACCESS)) & is_whole & (number != 0)
        is_exact = (action == Action.ACCESS) & (basis != Basis.OFFSET)
        self._report(made.where(is_derived & is_exact), Basis.ACCESS)
        self._report(made.where(is_derived & ~is_exact), Basis.OFFSET)
        self._report(made.where((action == Action.INDEX) & is_whole), Basis.GOT_OFFSET)

        grows = (action == Action.ADD_PART) & ~is_whole & (values.parts < MOST_PARTS)
        # Whole addresses are many and seldom matter once spilt, so only parts are followed to the stack.
        is_copied = (action == Action.COPY) & ~(is_whole & (made.register >= STACK))
        is_indexed = (action == Action.ADD_INDEX) & (basis != Basis.OFFSET)
        made.basis[is_indexed & is_whole] = Basis.OFFSET
        made = made._replace(parts=np.where(completes, 0, values.parts + grows))
        return [made.where((completes | grows | is_copied | is_indexed) & (made.register >= 0))]

    def _report(self, values: Values, basis: Basis | None = None) -> None:
        if len(values.at):
            known = values.basis if basis is None else basis
            self.found.append(References.of(self._address[values.at], values.site, values.value, known))
