"""Values in terms of what a function was given.

Equal terms are the same object, and two places that hold the same term hold the same number.
"""

from collections.abc import Iterator
from enum import IntEnum
from typing import Any, TypeAlias

from keepmark.machine.values import CANCELLING, COMPARISONS, Operation, operation

DEEPEST = 80
ZERO_TESTS = ("BOOL_NEGATE", "INT_EQUAL", "INT_NOTEQUAL")
OPPOSITES = ({"INT_EQUAL", "INT_NOTEQUAL"}, {"BOOL_AND", "BOOL_OR"})
# AVR works on its stack pointer a byte at a time. That arithmetic is done on each of these, and a result
# that lies equally far from all of them is an address in the frame.
PROBES = (0x8000, 0x80FF, 0x9001, 0x9F80, 0xA07F, 0xA53C, 0xB0C9)


class Kind(IntEnum):
    GIVEN = 0  # what the register `a`, or the argument at the offset `a` on the stack, held on entry
    STACK = 1  # the stack pointer on entry, plus `a`
    PROBED = 2  # a function of that stack pointer, with its value for each of `PROBES` in `a`
    UNKNOWN = 3  # `a` tells it from others. If `b` is a set, it is one of those values.
    OUTSIDE = 4  # what a system register or an operation that is not modelled gave
    LOADED = 5  # the `how` bytes at `a`, which is not in the frame; `b` tells it from other loads
    COMPUTED = 6  # how.run(a, b)


GIVEN, STACK, PROBED, UNKNOWN, OUTSIDE, LOADED, COMPUTED = Kind


class Term:
    __slots__ = ("a", "b", "depth", "how", "kind")

    def __init__(self, kind: Kind, a: Any, b: Any, how: Any) -> None:
        self.kind, self.a, self.b, self.how = kind, a, b, how
        self.depth: int = a.depth + 1 if type(a) is Term else 1
        if type(b) is Term and b.depth >= self.depth:
            self.depth = b.depth + 1


Value: TypeAlias = int | Term
Fact: TypeAlias = tuple[Term, bool]  # whether a term is other than zero


def of_kind(value: Value | None, kind: Kind) -> Term | None:
    return value if isinstance(value, Term) and value.kind is kind else None


def computed(value: Value, *names: str) -> Term | None:
    """The term, if it is one of these operations with a constant as its second input."""
    if isinstance(value, int) or value.kind is not COMPUTED:
        return None
    return value if value.how.name in names and isinstance(value.b, int) else None


def is_displaced(total: Term, number: int) -> bool:
    """Whether it is `table[index - N]`, where the sum of the two constants would name what lies before."""
    scaled = computed(total.a, "INT_LEFT", "INT_MULT")
    is_count = scaled and of_kind(scaled.a, UNKNOWN) and scaled.a.a[0] == "steps"
    return bool(scaled) and not is_count and signed(number, total.how.size) < 0


def is_in_frame(value: Value) -> bool:
    return type(value) is Term and (value.kind is STACK or value.kind is PROBED)


def signed(number: int, size: int) -> int:
    sign = 1 << 8 * size - 1
    return (number & 2 * sign - 1 ^ sign) - sign


def parts(value: Value, through_loads: bool = True, stops: frozenset[Term] = frozenset()) -> Iterator[Term]:
    """A term and all that it is made of, each once. What lies beneath `stops` is left out."""
    pending, seen = [value], set()
    while pending:
        if isinstance(term := pending.pop(), Term) and term not in seen:
            seen.add(term)
            yield term
            if term not in stops and (term.kind is COMPUTED or (term.kind is LOADED and through_loads)):
                pending += term.a, term.b


def as_fact(test: Term, is_true: bool) -> Fact:
    """The same test is spelt in several ways, and this is the plainest."""
    while test.b == 0 and test.kind is COMPUTED and test.how.name in ZERO_TESTS:
        test, is_true = test.a, is_true == (test.how.name == "INT_NOTEQUAL")
    return test, is_true


def agreement(one: Value, other: Value) -> bool | None:
    """True if two tests always agree, and False if they never do, as `gt` and `le`. None if not known."""
    if isinstance(one, int) or isinstance(other, int):
        return None
    (a, first), (b, second) = as_fact(one, True), as_fact(other, True)
    if a is b:
        return first == second
    if not (a.kind is COMPUTED is b.kind and {a.how.name, b.how.name} in OPPOSITES):
        return None
    if a.how.name.startswith("BOOL"):
        is_opposite = agreement(a.a, b.a) is False and agreement(a.b, b.b) is False
    else:
        is_opposite = a.a == b.a and a.b == b.b
    return first != second if is_opposite else None


class Terms:
    """Makes the terms of one function."""

    def __init__(self, word: int) -> None:
        self.word = word
        self.has_read_vtor = False
        self._made: dict[tuple[Kind, Any, Any, Any], Term] = {}

    def make(self, kind: Kind, a: Any, b: Any = None, how: Any = None) -> Term:
        key = kind, a, b, how
        if (found := self._made.get(key)) is None:
            found = self._made[key] = Term(kind, a, b, how)
        return found

    def add(self, term: Term, number: int, size: int) -> Term:
        if term.kind is STACK:
            return self.make(STACK, term.a + signed(number, size))
        how = operation("INT_ADD", size, size)
        if term.how is how and type(term.b) is int and not is_displaced(term, number):
            term, number = term.a, number + term.b
        number &= (1 << 8 * size) - 1
        return self.make(COMPUTED, term, number, how) if number else term

    def apply(self, how: Operation, a: Value, b: Value) -> Value:
        """The result where at least one input is a term."""
        name = how.name
        if name in COMPARISONS and a is not b and self.word > 2:  # the commonest, and never simpler
            return self.make(COMPUTED, a, b, how)
        if isinstance(a, int) and name in ("INT_ADD", "INT_AND", "INT_OR", "INT_MULT"):
            a, b = b, a
        if isinstance(a, Term):
            if isinstance(b, int):
                if name in ("INT_ADD", "INT_SUB") and a.kind is not PROBED:
                    return self.add(a, b if name == "INT_ADD" else -b, how.size)
                if not b and name in ("INT_OR", "INT_LEFT", "INT_RIGHT"):
                    return a
                if (
                    name == "EXTRACT"
                    and not how.shift
                    and computed(a, "INT_SEXT", "INT_ZEXT")
                    and a.how.size == how.result_size
                ):
                    narrow: Value = a.a
                    return narrow
                if name == "EXTRACT" and self.word == 2 and a.kind is COMPUTED and _is_pair(a.how):
                    byte: Value = a.a if how.shift else a.b
                    return byte
            elif a is b and name in CANCELLING:
                return how.run(0, 0)
            elif a is b and name in ("INT_AND", "INT_OR"):
                return a
        if self.word == 2 and (left := _probed(a)) and (right := _probed(b)):
            results = tuple(map(how.run, left, right))
            offsets = {signed(each - probe, 2) for each, probe in zip(results, PROBES, strict=True)}
            return self.make(STACK, offsets.pop()) if len(offsets) == 1 else self.make(PROBED, results)
        return self.make(COMPUTED, a, b, how)


def _is_pair(how: Operation) -> bool:
    return how.name == "INSERT" and (how.size, how.result_size, how.shift) == (1, 2, 8)


def _probed(value: Value) -> tuple[int, ...] | None:
    if isinstance(value, int):
        return (value,) * len(PROBES)
    if value.kind is STACK:
        return tuple(each + value.a & 0xFFFF for each in PROBES)
    return value.a if value.kind is PROBED else None
