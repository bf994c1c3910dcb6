"""What is known at one point of a function, on every path that leads there."""

from collections.abc import Hashable, Iterable, Sequence
from enum import IntEnum

from keepmark.machine.cortex_m import VTOR
from keepmark.machine.values import operation
from keepmark.stack.code import Code
from keepmark.stack.terms import (
    COMPUTED,
    GIVEN,
    LOADED,
    PROBED,
    STACK,
    UNKNOWN,
    Fact,
    Term,
    Terms,
    Value,
    computed,
    signed,
)
from keepmark.stack.vtor import traces_of

MOST_OPTIONS = 16
ANY = Term(UNKNOWN, ("any",), None, None)  # among options that are not complete
SYSTEM_SPACE = range(0xE000_0000, 0xE010_0000)  # A Cortex-M's VTOR lies here, and its non-secure alias.


class Exposed(IntEnum):
    """How much of the stack may change through a pointer that is no longer followed."""

    NOTHING = 0
    FRAME = 1
    ARGUMENTS = 2  # those on the stack, and the frame too


class State:
    __slots__ = ("era", "exposed", "facts", "has_switched", "is_shared", "registers", "slots", "terms")

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self.registers: dict[str, Value] = {}
        self.era: Hashable = None  # names the unknown values of the other registers; None before any call
        self.slots: dict[int, tuple[Value, int]] = {}  # values and sizes, by offset from the first `sp`
        self.facts: tuple[Fact, ...] = ()  # what the latest branches have shown
        self.exposed = Exposed.NOTHING
        self.is_shared = False  # Such a pointer may have reached other code.
        self.has_switched = False  # to another stack

    def copy(self) -> "State":
        other = State.__new__(State)
        other.registers, other.slots = self.registers.copy(), self.slots.copy()
        other.terms, other.era, other.facts = self.terms, self.era, self.facts
        other.exposed, other.is_shared, other.has_switched = self.exposed, self.is_shared, self.has_switched
        return other

    def is_like(self, other: "State") -> bool:
        ours = self.registers, self.slots, self.era, self.facts, self.exposed, self.is_shared
        theirs = other.registers, other.slots, other.era, other.facts, other.exposed, other.is_shared
        return ours == theirs and self.has_switched == other.has_switched

    def get(self, name: str) -> Value:
        if (found := self.registers.get(name)) is not None:
            return found
        return (
            self.terms.make(GIVEN, name) if self.era is None else self.terms.make(UNKNOWN, (self.era, name))
        )

    def keep_only(self, names: Iterable[str], era: Hashable) -> None:
        known = self.registers
        self.registers, self.era = (
            {each: known[each] if each in known else self.get(each) for each in names},
            era,
        )

    def expose(self, value: Value) -> None:
        """Note that a value has gone where it is not followed, in case it is an address in the frame."""
        if type(value) is Term and (value.kind is STACK or value.kind is PROBED):
            is_above = value.kind is STACK and value.a >= 0
            self.exposed = max(self.exposed, Exposed.ARGUMENTS if is_above else Exposed.FRAME)


def merged(code: Code, states: Sequence[State], point: int) -> State:
    """What holds in all of them. The first is what held at this point before, if it starts a loop."""
    found = states[0].copy()
    for other in states[1:]:
        registers, slots = found.registers, found.slots
        for name in {name for name, _ in registers.items() ^ other.registers.items()}:
            a, b = found.get(name), other.get(name)
            registers[name] = a if a == b else either(code, found, a, b, (point, name))
        for offset in {at for at, _ in slots.items() ^ other.slots.items()} if slots != other.slots else ():
            ours, theirs = slots.pop(offset, None), other.slots.get(offset)
            if ours and theirs and ours[1] == theirs[1]:
                slots[offset] = either(code, found, ours[0], theirs[0], (point, offset)), ours[1]
        found.era = found.era if found.era == other.era else ("merged", point)
        found.facts = tuple(filter(other.facts.__contains__, found.facts))
        found.exposed = max(found.exposed, other.exposed)
        found.is_shared |= other.is_shared
        found.has_switched &= other.has_switched
    return found


def either(code: Code, state: State, old: Value, new: Value, name: Hashable) -> Term:
    """A term for one of two values. It lists a few pointers, and sees one that steps through a table."""
    terms = state.terms
    state.expose(new)
    if type(old) is Term and old.kind is UNKNOWN and not old.b:  # By far the commonest case
        return _unlisted(terms, name, new)
    state.expose(old)
    if (walk := _walk(old)) and walk[0].a == ("steps", name):
        _, first, stride = walk
        later = _walk(new)
        starts = {later[1]} if later and later[2] == stride else _options(code, new)
        if starts and all(isinstance(each, int) and _is_step(code, first, stride, each) for each in starts):
            assert isinstance(old, Term)
            return old
    elif (before := _options(code, old)) and (later := _walk(new)):
        _, first, stride = later
        first -= stride * (first - stride in before)  # The loop is entered at its test.
        if all(isinstance(each, int) and _is_step(code, first, stride, each) for each in before):
            return _stepping(terms, name, first, stride)
    elif before and (after := _options(code, new)):
        if stride := _stride(before, after):
            numbers = sorted((each for each in before | after if isinstance(each, int)), reverse=stride < 0)
            # Three functions or arrays of one size, side by side, are no table.
            if not code.is_function(numbers[0]) and _is_step(code, numbers[0], stride, numbers[-1]):
                return _stepping(terms, name, numbers[0], stride)
        if len(before | after) <= MOST_OPTIONS:
            return terms.make(UNKNOWN, name, before | after)
    return _unlisted(terms, name, old, new)


def _unlisted(terms: Terms, name: Hashable, *values: Value) -> Term:
    """Any value at all. It still shows that it may lead to VTOR, so that a store through it is noticed."""
    traces: set[Value] = set()
    for each in values:
        if (
            isinstance(each, int)
            or terms.has_read_vtor
            or each.kind is GIVEN
            or (each.kind is UNKNOWN and each.b)
        ):
            traces |= traces_of(each)
    return terms.make(UNKNOWN, name, frozenset((*traces, ANY)) if traces else None)


def _stepping(terms: Terms, name: Hashable, first: int, stride: int) -> Term:
    word, count = terms.word, terms.make(UNKNOWN, ("steps", name))
    steps = terms.make(COMPUTED, count, stride % (1 << 8 * word), operation("INT_MULT", word, word))
    return terms.add(steps, first, word)


def _is_step(code: Code, first: int, stride: int, address: int) -> bool:
    """Whether steps lead there, and not out of one array into another."""
    array, (steps, rest) = code.variable_at(first), divmod(address - first, stride)
    is_within = not array or array.size <= abs(stride) or array.address - abs(stride) <= address <= array.end
    return not rest and steps >= 0 and is_within


def _walk(value: Value) -> tuple[Term, int, int] | None:
    """The count, the start and the stride of a pointer that steps through a table."""
    if not (total := computed(value, "INT_ADD")) or not (steps := computed(total.a, "INT_MULT")):
        return None
    is_count = steps.a.kind is UNKNOWN and steps.a.a[0] == "steps"
    return (steps.a, total.b, signed(steps.b, steps.how.size)) if is_count else None


def _stride(before: frozenset[Value], after: frozenset[Value]) -> int:
    """How far a pointer has moved, if two turns of a loop have moved it equally far."""
    old, new = (sorted(each for each in values if isinstance(each, int)) for values in (before, after))
    if not len(old) == len(before) == 2 or not len(new) == len(after) > 1 or 0 in old:
        return 0
    step = old[1] - old[0]
    moves = (each for each in (step, -step) if {*old, *new} == {*old, old[0] + each, old[1] + each})
    return next(moves, 0)


def _options(code: Code, value: Value) -> frozenset[Value] | None:
    """The values that it may have, if they are few and a call might go through them."""
    if isinstance(value, int):
        is_pointer = value > 255 and any(code.is_constant(value + each * code.word) for each in (0, 1, -1))
        is_wanted = not value or is_pointer or code.is_function(value) or value in SYSTEM_SPACE
        return frozenset((value,)) if is_wanted else None
    if value.kind is GIVEN or (value.kind is LOADED and value.a == VTOR):
        return frozenset((value,))
    if value.kind is UNKNOWN:
        options: frozenset[Value] | None = value.b
        return None if options and ANY in options else options
    total = computed(value, "INT_ADD")
    if total and total.a.kind is UNKNOWN and total.a.b and all(isinstance(each, int) for each in total.a.b):
        return frozenset(total.how.run(each, total.b) for each in total.a.b)
    return None
