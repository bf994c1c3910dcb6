"""A function's frame and calls, from following its stack pointer along every path.

A callee is summed up once, before its callers. Code that does not keep to the calling convention, such as a
shared prologue or the helper of a `switch`, is followed as a part of each function that uses it.
"""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from heapq import heappop, heappush
from math import inf
from typing import NamedTuple, TypeAlias

from keepmark.machine.cortex_m import EXC_RETURN
from keepmark.model.stack import Why
from keepmark.stack.code import Code
from keepmark.stack.decoding import (
    CALL,
    JUMP,
    LINKS,
    NO_FLAGS,
    RESUMES,
    RETURN,
    SPECIAL,
    TRAP_VECTORS,
    Decoded,
)
from keepmark.stack.effects import Effects, Exit, is_foreign
from keepmark.stack.outline import Outline
from keepmark.stack.state import Exposed, State, merged
from keepmark.stack.strays import strays
from keepmark.stack.targets import targets_of, unchecked_cases
from keepmark.stack.terms import (
    GIVEN,
    LOADED,
    PROBED,
    PROBES,
    STACK,
    UNKNOWN,
    Fact,
    Term,
    Value,
    computed,
    of_kind,
    parts,
)
from keepmark.stack.vtor import BASES

MOST_DEPTHS = 12  # at one instruction; past this, a loop is taken to be growing the stack
MOST_VISITS = 4  # of blocks, for each byte of a function; so the time is linear in the size of the code
SHORT_LOOP = 50  # instructions
LARGEST_HELPER = 256  # bytes
STACK_ARGUMENTS = 8  # how many words of them are followed
SECURE_RETURN = 8  # bytes that BLXNS pushes: the return address and a part of the status
# Source: `special_function_p` in GCC, which also knows them by name.
RETURN_TWICE = ("setjmp", "sigsetjmp", "savectx", "vfork", "getcontext")
LONG_JUMPS = ("longjmp", "siglongjmp")
# These step through their tables a byte of the pointer at a time. Source: libgcc's config/avr/lib1funcs.S.
AVR_WALKERS = {"__do_global_ctors": "ctors", "__do_global_dtors": "dtors"}
DEAD_ENDS = ("software_udf", "SoftwareBreakpoint", "UndefinedInstruction", "unimp")


class Gap(NamedTuple):
    why: Why
    site: int


class Call(NamedTuple):
    site: int
    depth: int  # the bytes that the caller holds meanwhile
    target: Value  # a location, or a term for a pointer
    arguments: dict[str | int, Value]  # by register, or by offset on the stack
    facts: tuple[Fact, ...]


@dataclass
class Frame:
    size: int = 0  # as a compiler counts it
    peak: int = 0  # with what helpers push
    calls: list[Call] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    kept: frozenset[str] | None = None  # the registers that it returns unchanged; None if it never returns
    is_helper: bool = False  # It does not keep to the calling convention.
    returns_twice: bool = False  # as `setjmp` does
    constants: set[int] = field(default_factory=set)  # all that its registers have held
    trap_vectors: set[int | None] = field(default_factory=set)  # what it writes to RISC-V's `mtvec`
    vector_writes: set[int] = field(default_factory=set)  # the sites that change VTOR or a vector
    pointer_stores: set[tuple[int, Term]] = field(default_factory=set)  # sites, and addresses outside itself
    results: set[Value] = field(default_factory=set)  # what a Cortex-M's may return
    stacks: list[int | None] = field(default_factory=list)  # the other stacks that it moves to, if known
    selects_process_stack: bool = False  # A Cortex-M's callers go on there too.
    mode_writes: set[int] = field(default_factory=set)  # the sites that set PSP, CONTROL or an AVR's SP
    process_stack: int | None = None  # its top, if the function's first instructions move there

    @cached_property
    def base(self) -> int | None:
        """The pointer to VTOR's registers that it always returns, if it does."""
        return next((each for each in BASES if self.results == {each}), None)


# It yields the location of a callee, and is sent that one's frame; or None, if that is waiting for this one.
Asking: TypeAlias = Generator[int, Frame | None, None]


class Frames:
    def __init__(self, code: Code) -> None:
        self.code = code
        self._done: dict[int, Frame] = {}

    def of(self, location: int) -> Frame:
        self.finishes(location)
        return self._done[location]

    @property
    def so_far(self) -> Iterable[Frame]:
        return self._done.values()

    def glance_at(self, location: int, most: int) -> Frame:
        """One frame, after only so many instructions of its callees. The rest are taken to return."""
        walk = _Walk(self.code, location)
        steps = walk.run()
        with suppress(StopIteration):
            callee = next(steps)
            most += self.code.decoded
            while True:
                is_small = len(self.code.extent(callee)) <= LARGEST_HELPER
                callee = steps.send(self._done[callee] if is_small and self.finishes(callee, most) else None)
        return walk.frame

    def finishes(
        self, location: int, most: float = inf, is_fatal: Callable[[Frame], bool] | None = None
    ) -> bool:
        """Sum up a function and its callees, unless that takes over `most` instructions or one `is_fatal`.

        A chain of calls may be longer than Python's own stack allows, so this keeps its own.
        """
        waiting: dict[int, tuple[_Walk, Asking]] = {}
        wanted = location
        while location not in self._done:
            if self.code.decoded > most:
                return False
            if wanted not in self._done and wanted not in waiting:
                walk = _Walk(self.code, wanted)
                waiting[wanted] = walk, walk.run()
            current, (walk, steps) = next(reversed(waiting.items()))
            try:
                wanted = steps.send(self._done.get(wanted))
            except StopIteration:
                del waiting[current]
                self._done[current], wanted = walk.frame, current
                if is_fatal and is_fatal(walk.frame):
                    return False
        return True


@dataclass
class _Block:
    """A place where paths meet with one depth of stack. It runs on as far as the next such place."""

    number: int
    location: int
    origin: int  # 1 past the instruction that left the function for this code; 0 within the function
    arrivals: dict[tuple[int, int, int], State] = field(default_factory=dict)
    starts_loop: bool = False
    state: State | None = None
    calls: list[Call] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)


class _Walk:
    def __init__(self, code: Code, start: int) -> None:
        name = code.name_at(start)
        self.frame = Frame(
            is_helper=code.calls_for_caller(start), returns_twice=name.lstrip("_") in RETURN_TWICE
        )
        self._code, self._start, self._home = code, start, code.extent(start)
        self._convention, self._effects = code.convention, Effects(code)
        self._terms, self._sp = self._effects.terms, self._effects.sp
        self._back = self._terms.make(GIVEN, code.convention.link)
        self._blocks: list[_Block] = []
        self._by_place: dict[tuple[int, int, bool | None], dict[int, _Block]] = {}
        self._pending: list[tuple[int, int, int]] = []  # a round, a place in the order and a block
        self._round = 0
        self._queued: set[int] = set()
        self._outline = Outline(code)
        self._walked: set[int] = set()
        self._reentry: State | None = None  # at the deepest call or computed jump; stray code starts so
        self._helped: set[int] = set()  # the origins of blocks that are a helper's code
        self._block = _Block(-1, start, 0)
        self._effort = 0  # how many blocks have run
        self._edges = 0  # how many the current instruction has made
        # After `alloca`, the stack pointer is put this far down, so that no slot is taken for another.
        self._far, self._is_dynamic = 1 << (14 if code.word == 2 else 30), False

    def run(self) -> Asking:
        self._arrive(self._effects.first_state(), -1, self._start)
        yield from self._run_pending()
        reentry = self._reentry
        is_lost = any(gap.why is Why.JUMP for each in self._blocks for gap in each.gaps)
        scanned = None if is_lost else self._outline.scanned
        for stray in strays(self._code, self._start, self._walked, scanned) if reentry else ():
            assert reentry
            self._block = _Block(-1, stray, 0)
            self._arrive(self._effects.reentered(reentry, stray), -1, stray)
            self._walked.add(stray)
            yield from self._run_pending()
        frame = self.frame
        frame.calls = [call for each in self._blocks for call in each.calls]
        frame.gaps = sorted({*frame.gaps, *(gap for each in self._blocks for gap in each.gaps)})
        frame.peak = max(frame.peak, self._depth(self._effects.lowest_store))
        frame.constants = self._effects.constants
        frame.vector_writes, frame.pointer_stores = self._effects.vector_writes, self._effects.pointer_stores
        frame.returns_twice |= self._effects.has_stored_link and self._effects.has_stored_sp
        frame.stacks += self._effects.main_stacks
        frame.selects_process_stack = self._effects.selects_process_stack
        frame.mode_writes, frame.process_stack = self._effects.mode_writes, self._effects.process_stack

    def _run_pending(self) -> Asking:
        while self._pending:
            self._round, _, number = heappop(self._pending)
            self._block = block = self._blocks[number]
            self._queued.remove(block.number)
            arrivals = list(block.arrivals.values())
            if block.state and block.starts_loop:  # Its state then covers all that has arrived so far.
                arrivals.insert(0, block.state)
                block.arrivals.clear()
            state = merged(self._code, arrivals, block.number) if len(arrivals) > 1 else arrivals[0]
            if block.state and state.is_like(block.state):
                continue
            block.state, block.calls, block.gaps = state, [], []
            self._effort += 1
            if self._effort > MOST_VISITS * (len(self._home) + LARGEST_HELPER):
                self.frame.gaps.append(Gap(Why.TANGLED, self._start))
                self.frame.kept = self._convention.saved & (self.frame.kept or frozenset())
                return
            yield from self._run_block(state.copy(), block.location)

    def _run_block(self, state: State, location: int) -> Asking:
        code, block, effects, home = self._code, self._block, self._effects, self._home
        joins, live = self._outline.joins, self._outline.live
        effects.block, effects.is_in_helper = block.number, bool(block.origin)
        top = state.registers[self._sp]
        self._note_depth(offset := self._offset(state))
        is_settled = True  # AVR moves its stack pointer a byte at a time.
        loaded: int | None = None  # the constant that the last instruction put in the stack pointer
        may_have_ended = False  # The last instruction that did anything was a call or a trap.
        while True:
            if not (instruction := code.decode(location)):
                return self._gap(Why.INSTRUCTION if code.is_code(location) else Why.OUTSIDE, location)
            self._walked.add(location)
            following, ops = location + instruction.size, instruction.ops
            if instruction.sets and location in self._outline.scanned:
                ops = instruction.setting_only(live.get(following, NO_FLAGS))
            if not is_settled and instruction.has_accesses:
                self._lose_track(state, offset, location)
            exits, goes_on = effects.run(state, ops, location)
            self._edges = 0
            if instruction.is_plain and is_settled:
                loaded, may_have_ended = None, may_have_ended and not instruction.has_accesses
            else:
                for each in (state, *[way.state for way in exits if way.state is not state]):
                    is_same = is_settled and each.registers[self._sp] is top
                    loaded = None if is_same else self._settle(each, offset, location, loaded)
                if instruction.is_special and self._run_special(state, instruction):
                    exits, goes_on = [each for each in exits if each.target == following & ~1], False
                goes_on |= yield from self._take(exits, state, instruction, location)
                if (
                    (may_end := instruction.is_call or instruction.is_special)
                    or instruction.has_accesses
                    or exits
                ):
                    may_have_ended = may_end and all(op.do is not JUMP for op in ops)
            if not goes_on or (may_have_ended and self._is_past_end(instruction, location, state)):
                return None
            if following in joins or (following & ~1 not in home and not block.origin):
                return self._arrive(state, location, following)
            if state.registers[self._sp] is not top:
                is_settled = bool(of_kind(top := state.registers[self._sp], STACK))
                self._note_depth(offset := self._offset(state) if is_settled else offset)
            location = following

    def _note_depth(self, offset: int) -> None:
        frame, depth = self.frame, self._depth(offset) + self._convention.pushed
        frame.peak = max(frame.peak, depth)
        frame.size = frame.size if self._block.origin else max(frame.size, depth)

    def _run_special(self, state: State, instruction: Decoded) -> bool:
        """Note any trap vector that it has set. Returns whether it is a dead end."""
        for op in instruction.ops:
            if op.out in TRAP_VECTORS:
                vector = state.get(op.out)
                choice = of_kind(vector, UNKNOWN)
                options = choice.b if choice and choice.b else (vector,)
                self.frame.trap_vectors.update(each if isinstance(each, int) else None for each in options)
        return any(op.do is SPECIAL and op.detail.startswith(DEAD_ENDS) for op in instruction.ops)

    def _take(
        self, exits: list[Exit], state: State, last: Decoded, site: int
    ) -> Generator[int, Frame | None, bool]:
        """Returns whether the block's own state comes back from a call, to go on at the next instruction."""
        goes_on = False
        for way in exits:
            do, _, target, _, _ = way.op
            is_near = do is JUMP and isinstance(target, int) and target in self._home
            if is_near and way.thumb is None and not last.is_special:  # By far the commonest case
                self._arrive(way.state, site, int(target) | site & 1)
            elif (yield from self._leave(way, last, site)):
                goes_on |= way.state is state
                if way.state is not state and not self._is_past_end(last, site, way.state):
                    self._arrive(way.state, site, site + last.size)
        return goes_on

    def _is_past_end(self, last: Decoded, location: int, state: State) -> bool:
        """Whether the compiler knew that a call does not return, and put something else after it."""
        code, address = self._code, (location & ~1) + last.size
        if address in self._home and address not in code.firmware.pools:
            return False
        if address in code.firmware.pools or not code.is_code(address):
            return True
        # A naked function runs on into the next, as those in AVR's `.init` sections are meant to.
        calls_known = any(op.do is CALL and isinstance(op.a, int) for op in last.ops)
        acts = any(op.do is SPECIAL and not op.detail.startswith(code.processor.traps) for op in last.ops)
        if (calls_known or acts) and state.registers[self._sp] is self._terms.make(STACK, 0):
            return False
        extent = code.extent(location)
        function = code.starts.get(extent.start | location & 1)
        return address >= extent.stop and bool(function and function.size)

    def _offset(self, state: State) -> int:
        top = of_kind(state.registers[self._sp], STACK)
        assert top
        return int(top.a)

    def _depth(self, offset: int) -> int:
        is_far = self._is_dynamic and -offset > self._far // 2
        return max(-offset - self._far * is_far, 0)

    def _gap(self, why: Why, site: int) -> None:
        self._block.gaps.append(Gap(why, site))

    def _settle(self, state: State, offset: int, site: int, loaded: int | None) -> int | None:
        """Make the stack pointer an offset again. Returns the constant that it was just set to, if any."""
        new = state.registers[self._sp]
        if (probed := of_kind(new, PROBED)) and self._code.has_short_stack_pointer:
            # Only its low byte counts, and the frame lies beneath where it was on entry.
            depths = {probe - each & 0xFF for probe, each in zip(PROBES, probed.a, strict=True)}
            if len(depths) == 1:
                state.registers[self._sp] = self._terms.make(STACK, -depths.pop())
        elif isinstance(new, Term) and new.kind in (STACK, PROBED):
            # RISC-V loads an address in two halves, and the second half is no frame.
            if loaded is not None and new.kind is STACK and self._convention.link == "ra":
                whole = loaded + new.a - offset
                if new.a > offset or whole in self._code.labels:
                    state.registers[self._sp] = self._terms.make(STACK, offset)
                    self.frame.stacks[-1] = whole
        elif (lowest := self._lowest(new)) is not None:
            state.registers[self._sp] = self._terms.make(STACK, lowest)
        elif is_foreign(new):
            # What goes on another stack is counted on top of this one, which is enough for either.
            state.registers[self._sp], state.has_switched = self._terms.make(STACK, offset), True
            self.frame.stacks.append(top := new if isinstance(new, int) else None)
            return top
        else:
            self.frame.is_helper |= self._uses_callers_registers(new)
            self._lose_track(state, offset, site)
        return None

    def _lowest(self, value: Value) -> int | None:
        """The lowest that an address in the frame can be once it has been aligned."""
        if top := of_kind(value, STACK):
            return int(top.a)
        if not (term := computed(value, "INT_ADD", "INT_AND", "INT_LEFT")):
            return None
        inner, step = term.a, -term.b % (1 << 8 * term.how.size)
        if term.how.name == "INT_LEFT":
            if not (right := computed(inner, "INT_RIGHT")) or right.b != term.b:
                return None
            inner, step = right.a, 1 << term.b
        if (offset := self._lowest(inner)) is None:
            return None
        if term.how.name == "INT_ADD":
            return offset - step if step < term.b else offset + int(term.b)
        word = self._code.word
        return offset - offset % word - max(step - word, 0) if step.bit_count() == 1 else None

    def _lose_track(self, state: State, offset: int, site: int) -> None:
        self.frame.gaps.append(Gap(Why.DYNAMIC, site))
        self._is_dynamic = True
        state.registers[self._sp] = self._terms.make(STACK, -self._depth(offset) - self._far)

    def _uses_callers_registers(self, value: Value) -> bool:
        given = (each.a for each in parts(value) if each.kind is GIVEN and isinstance(each.a, str))
        return any(each not in (*self._convention.arguments, *self._convention.fixed) for each in given)

    def _arrive(self, state: State, site: int, location: int) -> None:
        if not of_kind(state.registers[self._sp], STACK):
            self._lose_track(state, 0, site)
        origin = 0 if location & ~1 in self._home else self._block.origin or site + 1
        # Instructions under a condition and its opposite, as in `ite`, keep their two ways apart.
        first = self._code.decode(location)
        way = state.facts[-1][1] if state.facts and first and first.is_conditional else None
        blocks = self._by_place.setdefault((location, origin, way), {})
        if (offset := self._offset(state)) not in blocks:
            if len(blocks) >= MOST_DEPTHS:
                self.frame.gaps.append(Gap(Why.DYNAMIC, site))
                return
            blocks[offset] = _Block(len(self._blocks), location, origin)
            self._blocks.append(blocks[offset])
            self._outline.scan(location)
        block = blocks[offset]
        if location in self._outline.scanned:
            for each in self._code.processor.flags - self._outline.live.get(location, NO_FLAGS):
                state.registers.pop(each, None)
        self._edges += 1
        block.arrivals[self._block.number, site, self._edges] = state
        order = self._outline.order
        rank, last = order.get(location, -1), order.get(site, inf)
        block.starts_loop |= rank <= last
        if block.number not in self._queued:
            self._queued.add(block.number)
            # A short loop settles before what follows it runs. A long one waits for all its ways back.
            waits = last - rank > SHORT_LOOP and block.state is not None
            heappush(self._pending, (self._round + waits, rank, block.number))

    def _leave(self, way: Exit, instruction: Decoded, site: int) -> Generator[int, Frame | None, bool]:
        """Follow an exit. Returns whether it was a call that comes back to the next instruction."""
        code, (op, target, thumb, state) = self._code, way
        end = (site & ~1) + instruction.size
        if not of_kind(state.registers[self._sp], STACK):
            self._lose_track(state, 0, site)
        if (masked := computed(target, "INT_AND")) and masked.b == (1 << 8 * masked.how.size) - 2:
            target = masked.a
        link = state.get(self._convention.link)
        is_call = op.do is CALL or (isinstance(op.a, str) and isinstance(link, int) and link & ~1 == end)
        if instruction.is_special and any(each.detail == "ExceptionReturn" for each in instruction.ops):
            chosen = (
                each for each in map(state.get, LINKS) if isinstance(each, int) or self._is_passed(each)
            )
            target = next(chosen, self._back)
        if is_call or (isinstance(target, Term) and op.do is JUMP and target is not self._back):
            self._note_reentry(state, is_call)

        def locate(pointer: int) -> int:
            if not code.has_modes:
                return pointer if isinstance(op.a, int) else code.location_of(pointer)
            return (
                pointer if isinstance(thumb, Term) else pointer & ~1 | (site & 1 if thumb is None else thumb)
            )

        if isinstance(target, int) and not (target >= EXC_RETURN and code.processor.name == "Cortex-M"):
            if is_call and locate(target) & ~1 != end:
                return (yield from self._call(state, site, locate(target)))
            if is_call and not self._convention.pushed and locate(target) in code.starts:
                return (yield from self._call(state, site, locate(target)))
            yield from self._jump(state, site, locate(target))
        elif isinstance(target, int) or (not is_call and self._is_return(way, target)):
            self._return(state, self._offset(state) == self._convention.pushed and target is self._back)
        elif is_call:
            self._note_call(state, site, target)
            self._resume(state, site, self._convention.saved)
            return True
        elif pointers := self._cases(target, state):
            for each in pointers:
                yield from self._jump(state.copy(), site, locate(each))
        else:
            self._jump_to_unknown(state, site, target)
        return False

    def _note_reentry(self, state: State, is_call: bool) -> None:
        offset = self._offset(state) + self._convention.pushed * is_call
        if not self._block.origin and (not self._reentry or offset < self._offset(self._reentry)):
            self._reentry = state.copy()
            self._reentry.registers[self._sp] = self._terms.make(STACK, offset)

    def _cases(self, target: Term, state: State) -> list[int]:
        code, home = self._code, self._home
        found = targets_of(code, target, state.facts, home=home) or unchecked_cases(code, target, home)
        pointers = sorted(filter(None, found or ()))
        # A tail call through a table is resolved with the other calls, where more is known.
        is_call = (
            self._is_tail(state)
            and not self._block.origin
            and all(code.is_function(each) and each & ~1 not in home for each in pointers)
        )
        return [] if is_call and code.word > 2 and target.kind is LOADED else pointers

    def _is_return(self, way: Exit, target: Term) -> bool:
        if self._convention.pushed and self._code.name_at(self._start) in LONG_JUMPS:
            return False
        if target is self._back or (way.op.a in RESUMES and not self._is_passed(target)):
            return True
        if self._back in parts(target):  # It is a return from an exception, or the helper of a `switch`.
            self.frame.is_helper = True
            return way.op.do is RETURN or not self._block.origin
        # A switch of tasks returns to an address that it has loaded from another stack, and a function with a
        # shadow stack to one that it has put aside. Any other "return" is a jump through a pointer.
        is_own = self._effects.has_stored_link and is_foreign(target)
        return way.op.do is RETURN and (way.state.has_switched or is_own)

    def _is_passed(self, value: Value) -> bool:
        given = (each.a for each in parts(value, through_loads=False) if each.kind is GIVEN)
        return any(each in self._convention.arguments for each in given)

    def _return(self, state: State, is_plain: bool, kept: frozenset[str] | None = None) -> None:
        convention, frame = self._convention, self.frame
        is_balanced = is_plain or self._offset(state) == convention.pushed
        frame.is_helper |= not is_balanced and not state.has_switched
        names = {*convention.saved, *convention.arguments, *convention.spare} if kept is None else kept
        same = frozenset(each for each in names if state.get(each) is self._terms.make(GIVEN, each))
        if self._code.processor.table:
            frame.results.add(state.get("r0") if "r0" in names else self._terms.make(UNKNOWN, ("result",)))
        same = convention.saved if state.has_switched else same
        frame.kept = same if frame.kept is None else frame.kept & same

    def _is_tail(self, state: State) -> bool:
        """Whether all is as it was on entry, so that what it jumps to returns to its own caller."""
        is_linked = self._convention.pushed or state.get(self._convention.link) is self._back
        return bool(is_linked) and self._offset(state) == 0

    def _jump(self, state: State, site: int, location: int) -> Asking:
        is_elsewhere = location & ~1 not in self._home
        if is_elsewhere and not self._code.is_code(location):
            self._note_call(state, site, location)
            return self._return(state, True, self._convention.saved)
        if is_elsewhere and location in self._code.starts and self._is_tail(state):
            callee = yield location
            if not (callee and callee.is_helper):
                self._note_call(state, site, location)
                if (kept := callee.kept if callee else self._convention.saved) is not None:
                    self._return(state, True, kept)
                if callee and callee.base:
                    self.frame.results.add(callee.base)
                self.frame.returns_twice |= bool(callee and callee.returns_twice)
                return None
            self._helped.add(site + 1)
        elif is_elsewhere and location in self._code.starts and self._block.origin:
            # A helper's tail call is followed as a part of it, which would show only the first return.
            link = state.get(self._convention.link)
            if isinstance(link, int) and (callee := (yield location)) and callee.returns_twice:
                self._note_call(state, site, location)
                self._come_back(state, site, callee)
                location = self._code.location_of(link)
        return self._arrive(state, site, location)

    def _jump_to_unknown(self, state: State, site: int, target: Term) -> None:
        # avr-libc's `setjmp` returns by a jump, which may be `longjmp`'s. That one leads to its second
        # return, which is followed at its call.
        is_setjmp = self._code.name_at(self._start).lstrip("_") in RETURN_TWICE
        if is_setjmp and self._offset(state) >= 0 < self._convention.pushed:
            return self._return(state, True)
        if self._code.name_at(site).lstrip("_") in LONG_JUMPS:
            return None
        link = state.get(self._convention.link)
        if isinstance(link, int) and link & ~1 in self._home and self._code.calls_for_caller(site):
            self._note_call(state, site, target)
            self._resume(state, site, self._convention.saved)
            return self._arrive(state, site, self._code.location_of(link))
        has_popped_callers = self._offset(state) > self._convention.pushed and not state.has_switched
        self.frame.is_helper |= has_popped_callers or self._uses_callers_registers(target)
        if self._is_tail(state) or state.has_switched:
            self._note_call(state, site, target)
        else:
            self._gap(Why.JUMP, site)
            self._note_reentry(state, False)
        return self._return(state, True, self._convention.saved)

    def _call(self, state: State, site: int, location: int) -> Generator[int, Frame | None, bool]:
        if self._code.word == 2 and self._code.name_at(site) in AVR_WALKERS:
            # Its one call is to a helper that jumps to an entry of the table, which returns here.
            self._note_call(state, site, self._terms.make(UNKNOWN, ("entry", site)))
            self._resume(state, site, self._convention.saved)
            return True
        callee = (yield location) if self._code.is_code(location) else None
        # Thumb-1 has no long jump, and uses a call instead.
        is_far_jump = not callee and location & ~1 in self._home and location not in self._code.starts
        if is_far_jump or (callee and callee.is_helper):
            self._helped.add(site + 1)
            for each in self._code.processor.flags - self._outline.live.get(site, NO_FLAGS):  # not worked out
                state.registers[each] = self._terms.make(UNKNOWN, (self._block.number, site, each))
            self._arrive(state, site, location)
            return False
        self._note_call(state, site, location)
        if callee and callee.kept is None:
            return False
        self._come_back(state, site, callee)
        return True

    def _come_back(self, state: State, site: int, callee: Frame | None) -> None:
        kept = callee.kept or frozenset() if callee else self._convention.saved
        if callee and callee.returns_twice:  # Any variable may differ the second time.
            state.exposed, kept = Exposed.ARGUMENTS, kept & self._convention.saved
        self._resume(state, site, kept)
        if callee and callee.base:
            state.registers["r0"] = callee.base

    def _note_call(self, state: State, site: int, target: Value) -> None:
        names = self._convention.arguments
        if isinstance(target, int) and state.era is not None:  # What an earlier call has left tells nothing.
            names = tuple(filter(state.registers.__contains__, names))
        arguments: dict[str | int, Value] = {each: state.get(each) for each in names}
        offset, word = self._offset(state), self._code.word
        for at in range(0, STACK_ARGUMENTS * word, word) if not self._convention.pushed else ():
            if offset + at >= 0 or offset + at in state.slots:
                name = self._block.number, site, "at", at
                arguments[at] = self._effects.slot(state, offset + at, word, name)
        if isinstance(target, Term) and self._code.calls_non_secure(site):
            self.frame.peak = max(self.frame.peak, self._depth(offset) + SECURE_RETURN)
        told = {key: each for key, each in arguments.items() if _tells(each) or isinstance(target, Term)}
        # A function that jumps through a global register variable is followed as a helper, and yet only its
        # own declaration can say what that call reaches.
        if self._block.origin in self._helped and (
            isinstance(target, int) or self._code.calls_for_caller(site)
        ):
            site = self._block.origin - 1
        self._block.calls.append(Call(site, self._depth(offset), target, told, state.facts))

    def _resume(self, state: State, site: int, kept: frozenset[str]) -> None:
        offset = self._offset(state) + self._convention.pushed
        self._effects.hand_over(state)
        state.keep_only(kept, ("call", self._block.number, site))
        state.registers.update(dict.fromkeys(self._convention.zeros, 0))
        state.registers[self._sp] = self._terms.make(STACK, offset)


def _tells(value: Value) -> bool:
    """Whether an argument could turn out to be a known pointer."""
    return isinstance(value, int) or not (value.kind is STACK or (value.kind is UNKNOWN and not value.b))


def given_in(value: Value) -> Iterator[str | int]:
    """The arguments that a term depends on."""
    for each in parts(value):
        if each.kind is GIVEN:
            yield each.a
        elif each.kind is UNKNOWN and each.b:
            yield from (option.a for option in each.b if of_kind(option, GIVEN))
