"""The addresses that a term can stand for. Each answer is complete, or else it is None."""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence, Set
from itertools import product
from math import gcd
from typing import NamedTuple, TypeAlias

from keepmark.machine.values import COMPARISONS
from keepmark.stack.code import LONGEST_TABLE, Code
from keepmark.stack.terms import (
    COMPUTED,
    GIVEN,
    LOADED,
    UNKNOWN,
    Fact,
    Term,
    Value,
    computed,
    of_kind,
    parts,
    signed,
)

Numbers: TypeAlias = frozenset[int]
Given: TypeAlias = Callable[[str | int], Numbers | None]  # the values of an argument, by register or offset
WIDEST_MASK = 255
MOST_PARTS = 4  # of an index that takes several registers
# A test that is made of these changes its answer only near its constants, or near a power of two.
STEADY = ("INT_ADD", "INT_SUB", "INT_2COMP", "INT_NEGATE", "INT_ZEXT", "INT_SEXT", "EXTRACT", "INSERT")
BITWISE, SHIFTS = ("INT_AND", "INT_OR", "INT_XOR"), ("INT_LEFT", "INT_RIGHT", "INT_SRIGHT")


class TableRead(NamedTuple):
    """A load from a table of functions, with an index that is not known."""

    first: int
    stride: int
    reach: range  # The table that is meant has one of these addresses.
    is_named: bool  # by this code, rather than reached through a pointer


def nothing_given(argument: str | int) -> None:
    return None


class Evaluation:
    """The values of terms, where those in `fixed` are taken to have one value each."""

    def __init__(
        self,
        code: Code,
        given: Given = nothing_given,
        fixed: Mapping[Term, int] = {},
        *,
        masks: bool = False,
        tables: bool = False,
    ) -> None:
        """With `masks`, an index is bounded by its mask. With `tables`, by the table that it is used on."""
        self._code, self._given, self._masks, self._tables = code, given, masks, tables
        self.reads: list[TableRead] = []
        self._known: dict[Term, Numbers | None] = {term: frozenset((each,)) for term, each in fixed.items()}
        for term, each in fixed.items():  # A later sum has the same input, with the constants added together.
            if computed(term, "INT_ADD"):
                self._known.setdefault(term.a, frozenset(((each - term.b) % (1 << 8 * term.how.size),)))

    def of(self, value: Value) -> Numbers | None:
        if isinstance(value, int):
            return frozenset((value,))
        if value not in self._known:
            self._known[value] = self._work_out(value)
        return self._known[value]

    def _work_out(self, term: Term) -> Numbers | None:
        if term.kind is GIVEN:
            return self._given(term.a)
        if term.kind is UNKNOWN and term.b:
            return union(list(map(self.of, term.b)))
        if term.kind is LOADED:
            if (addresses := self.of(term.a)) is None:
                return self._from_table(term) if self._tables and term.how == self._code.word else None
            found = {self._code.constant(each, term.how) for each in addresses}
            return None if None in found else frozenset(each for each in found if each is not None)
        if term.kind is not COMPUTED:
            return None
        left, right = self.of(term.a), self.of(term.b)
        if left is None and self._masks and computed(term, "INT_AND") and term.b <= WIDEST_MASK:
            left = frozenset(range(term.b + 1))
        if left is None or right is None or len(left) * len(right) > LONGEST_TABLE:
            return None
        return frozenset(term.how.run(a, b) for a in left for b in right)

    def _from_table(self, load: Term) -> Numbers | None:
        code, (start, factors) = self._code, linear(load.a)
        start %= 1 << 8 * code.word
        starts, strides, below, above = {start}, [], 0, 0
        is_named = True
        for term, factor in factors.items():
            if factor == 1 and (bases := self.of(term)) is not None:
                starts = {each + base for each in starts for base in bases}
                is_named &= term.kind not in (GIVEN, LOADED)
            else:
                strides.append(signed(factor, code.word))  # GCC makes `-i` by a multiplication that wraps.
                ends = [each * strides[-1] for each in _extremes(term, code.word)]
                below, above = below + min(ends), above + max(ends)
        stride = strides[0] if len(strides) == 1 else gcd(*strides)

        def entries(first: int) -> Numbers | None:
            first %= 1 << 8 * code.word
            if found := code.table(first, stride, max(map(abs, strides), default=0)):
                # A pointer lies within its table, or just past the end.
                pointer = first - signed(start, code.word)
                low, high = (first + below, first + above) if is_named else (pointer - 1, pointer)
                self.reads.append(TableRead(first, stride, range(low, high + 1), is_named))
            return None if found is None else frozenset(found)

        found = union(list(map(entries, starts)))
        total = computed(load.a, "INT_ADD")
        base = total and computed(total.a, "INT_ADD")
        table = code.variable_at(base.b) if base and stride > 0 else None
        if base and table and table.address == base.b and not table.address <= start < table.end:
            # The last offset belongs to the index, unless the table only served as an anchor.
            meant = entries(base.b + (start - base.b) % stride)
            return union([found, meant]) if meant else found
        return found


def _extremes(index: Term, word: int) -> tuple[int, int]:
    """The least and the most that it can be."""
    if computed(index, "INT_ZEXT"):
        return 0, (1 << 8 * index.how.size) - 1
    is_count = index.kind is UNKNOWN and index.a[0] == "steps"
    return 0 if is_count else -1 << 8 * word, 1 << 8 * word


def union(sets: Sequence[Numbers | None]) -> Numbers | None:
    return None if None in sets else frozenset().union(*filter(None, sets))


def linear(value: Value, depth: int = 6) -> tuple[int, dict[Term, int]]:
    """A value as a constant, plus terms that each have a factor."""
    if isinstance(value, int):
        return value, {}
    if depth and value.kind is COMPUTED and value.how.name in ("INT_ADD", "INT_SUB"):
        (a, factors), (b, others) = linear(value.a, depth - 1), linear(value.b, depth - 1)
        sign = 1 if value.how.name == "INT_ADD" else -1
        for term, factor in others.items():
            factors[term] = factors.get(term, 0) + sign * factor
        return a + sign * b, factors
    if depth and computed(value, "INT_MULT", "INT_LEFT"):
        scale = 1 << min(value.b, 64) if value.how.name == "INT_LEFT" else signed(value.b, value.how.size)
        offset, factors = linear(value.a, depth - 1)
        # An offset in the index stays there, so that the constant is still the start of the table.
        return 0, {value.a: scale} if offset else {term: scale * factor for term, factor in factors.items()}
    # RV64 widens and scales an unsigned index with two shifts.
    if computed(value, "INT_RIGHT") and (left := computed(value.a, "INT_LEFT")) and value.b < left.b < 64:
        return 0, {left.a: 1 << left.b - value.b}
    return 0, {value: 1}


def targets_of(
    code: Code,
    target: Value,
    facts: Sequence[Fact],
    given: Given = nothing_given,
    home: Container[int] = (),
    *,
    tables: bool = True,
) -> Numbers | None:
    """The pointers that a call or a jump can go through. Null ones may be among them.

    With `tables`, an index that has no check is taken to stay within its table.
    """
    if (exact := Evaluation(code, given).of(target)) is not None:
        return exact
    assert isinstance(target, Term)

    def attempts() -> Iterator[Numbers | None]:
        for fact in reversed(facts):
            if cases := _cases(code, target, fact):
                yield union([Evaluation(code, given, each).of(target) for each in cases])
        # On AVR an index reaches both bytes of an address, so each of its values must be tried by itself.
        masks = [each for each in parts(target) if computed(each, "INT_AND")] if code.word == 2 else []
        for mask in [each for each in masks if 0 < each.b <= WIDEST_MASK][:MOST_PARTS]:
            values = {each & mask.b for each in range(mask.b + 1)}
            yield union([Evaluation(code, given, {mask: each}, masks=True).of(target) for each in values])
        yield Evaluation(code, given, masks=True).of(target)
        yield Evaluation(code, given, tables=tables).of(target)

    def is_plausible(pointer: int) -> bool:
        """A check that is wider than the table has led past its end if this is amid another function."""
        location = code.location_of(pointer)
        holder = code.firmware.symbol_at(location & ~1)
        is_loose = not home or not holder or holder.is_label or ".cold" in holder.name
        return code.is_code(location) and (is_loose or location & ~1 in home or location in code.starts)

    for found in filter(None, attempts()):
        if all(map(is_plausible, filter(None, found))):
            return found
    return None


def _cases(code: Code, target: Term, fact: Fact) -> list[dict[Term, int]] | None:
    """Each value of an index that passes a check of its range. On AVR an index is several bytes."""
    test, truth = fact
    tested = frozenset(parts(test, through_loads=False))
    shared = [each for each in parts(target, stops=tested) if each in tested]
    if not shared:
        return None
    implied = {each.a for each in shared if computed(each, "INT_ADD")}  # A sum's value tells its input's.
    inside = list(parts(test, through_loads=False, stops=frozenset((*shared, *implied))))
    inputs = [
        each for each in inside if each not in implied and (each in shared or each.kind is not COMPUTED)
    ]
    if len(inputs) > MOST_PARTS or not _is_range_check(test, {*inputs, *implied}):
        return None
    constants = {n for each in inside if each not in inputs for n in (each.a, each.b) if isinstance(n, int)}
    lowest = dict.fromkeys(inputs, 0)  # what the other inputs are held at

    def pass_together(numbers: Mapping[Term, int]) -> bool:
        return (Evaluation(code, fixed=numbers).of(test) == frozenset({0})) != truth

    def passes(term: Term, number: int) -> bool:
        return pass_together(lowest | {term: number})

    def bits_of(term: Term) -> int:
        size: int = term.how if term.kind is LOADED else 1 if code.word == 2 else code.word
        return 8 * (term.how.result_size if term.kind is COMPUTED else size)

    def run_of(term: Term, first: int) -> list[int] | None:
        """The values from `first` on that pass, if no other does."""
        whole = (1 << (bits := bits_of(term))) - 1
        edges = {first + (1 << each) - less for each in range(bits + 1) for less in (0, 1)}
        edges |= {sign * each + near for each in constants for sign in (1, -1) for near in (-1, 0, 1)}
        if passes(term, first - 1 & whole) or (
            whole > LONGEST_TABLE and passes(term, first + LONGEST_TABLE & whole)
        ):
            return None
        count = next((n for n in range(LONGEST_TABLE) if not passes(term, first + n & whole)), 0)
        beyond = (each & whole for each in (first + count + 1, *edges) if each - first & whole >= count)
        if not count or any(passes(term, each) for each in beyond):
            return None
        return [first + each & whole for each in range(count)]

    def firsts_of(term: Term) -> list[int]:
        """Where its range may start, given what is subtracted from it before the check."""
        offsets = (each for each in inside if computed(each, "INT_ADD") and each.a is term)
        return sorted({0, *(-each.b % (1 << 8 * each.how.size) for each in offsets)})

    if len(inputs) == 1:
        found = next(filter(None, (run_of(inputs[0], each) for each in firsts_of(inputs[0]))), [])
        return [{inputs[0]: each} for each in found]
    for starts in (dict(lowest), {each: firsts_of(each)[-1] for each in inputs}):
        lowest.update(starts)
        runs = {each: run_of(each, first) or [] for each, first in starts.items()}
        # A range that reaches the end of one byte may go on in the next.
        if (
            all(run and 255 not in run for run in runs.values())
            and sum(len(each) > 1 for each in runs.values()) <= 1
        ):
            cases = [starts | {term: each} for term, run in runs.items() for each in run]
            # Each input has been moved alone, and two that move together might pass as well.
            edges = (
                {each % (1 << bits_of(term)) for each in (run[0] - 1, run[0], run[-1] + 1)}
                for term, run in runs.items()
            )
            corners = (dict(zip(runs, each, strict=True)) for each in product(*edges))
            if all(each in cases or not pass_together(each) for each in corners):
                return cases
    return None


def _is_range_check(test: Term, inputs: Set[Term]) -> bool:
    """Whether it compares one number with constants, so that a few trials show all that passes.

    The number may be in parts, which are joined or meet through a carry. `i == j` bounds neither of the two,
    and a remainder or a test of the bit `1 << i` lets scattered values through.
    """
    sources: dict[Value, set[Term]] = {}  # the inputs that reach a term other than through a flag
    for term in sorted(
        parts(test, through_loads=False, stops=frozenset(inputs)), key=lambda each: each.depth
    ):
        if term in inputs or term.kind is not COMPUTED:
            sources[term] = {term.a if computed(term, "INT_ADD") and term.a in inputs else term}
            continue
        name, left, right = term.how.name, sources.get(term.a, set()), sources.get(term.b, set())
        is_flag = name in COMPARISONS or name.startswith("BOOL_")
        if not (is_flag or name in STEADY or name in BITWISE or computed(term, *SHIFTS)):
            return False
        is_sum = name in ("INT_ADD", "INT_SUB")  # With shifts, sums can multiply.
        if left and right and (is_sum or (left != right and name not in ("INSERT", "INT_OR"))):
            return False
        sources[term] = set() if is_flag else left | right
    return True


def unchecked_cases(code: Code, target: Term, home: range) -> Numbers | None:
    """The cases of a switch whose index has no check: its table, as far as that leads into the function."""
    load = next((each for each in parts(target) if each.kind is LOADED), None)
    if not load or not isinstance(load.a, Term):
        return None
    start, factors = linear(load.a)
    start %= 1 << 8 * code.word
    # With a stride of 1, an offset in the index cannot be told from the table's address.
    if list(factors.values()) != [load.how] or (load.how == 1 and start not in code.firmware.pools):
        return None
    found: set[int] = set()
    end = start + LONGEST_TABLE * load.how
    for slot in range(start, end, load.how):
        if slot >= end or (pointers := Evaluation(code, fixed={load.a: slot}).of(target)) is None:
            break
        address = code.location_of(pointer := min(pointers)) & ~1
        if address == home.stop or start <= address <= slot:  # a case that cannot happen, or padding
            continue
        if address not in home:
            if code.is_code(address) and ".cold" in code.name_at(address):
                return None
            break
        found.add(pointer)
        end = min(end, address) if address > start else end
    return frozenset(found) or None


def virtual_slot(target: Value, this: Sequence[Value]) -> int | None:
    """The offset in a vtable, if the call has the form of a virtual one on an object that it passes."""
    if not (slot := of_kind(target, LOADED)):
        return None
    total = computed(slot.a, "INT_ADD")
    table = of_kind(total.a if total else slot.a, LOADED)
    return (total.b if total else 0) if table and table.a in this else None
