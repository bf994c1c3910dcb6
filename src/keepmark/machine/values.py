"""Numbers that are partly unknown, and the operations of p-code on them."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple, TypeAlias


class Guess:
    """A value of which some bits are unknown, such as one that was read from a peripheral.

    Those bits of `value` hold what is likeliest: what was last written there, or else zero. An unknown branch
    goes first the way that the guess leads, so that two tests of one value agree.
    """

    __slots__ = ("junk", "origin", "unknown", "value")

    def __init__(
        self, value: int = 0, unknown: int = -1, origin: "Origin | None" = None, junk: str = ""
    ) -> None:
        self.value, self.unknown, self.origin = value, unknown, origin
        self.junk = junk  # a register that it depends on, and that nothing had set since reset


Value: TypeAlias = int | Guess


def likeliest(value: Value) -> int:
    return value if isinstance(value, int) else value.value


def known(value: Value) -> int | None:
    return value if isinstance(value, int) else None


class Operation(NamedTuple):
    """A function of one or two numbers. The names are p-code's, with two more for parts of registers."""

    name: str
    run: Callable[[int, int], int]
    size: int  # of its first input, in bytes
    result_size: int
    shift: int  # where the part lies, in bits, for EXTRACT and INSERT


Origin: TypeAlias = tuple[Operation, Value, Value]  # how a guess was computed

ORDERS = ("INT_LESS", "INT_LESSEQUAL", "INT_SLESS", "INT_SLESSEQUAL")
COMPARISONS = frozenset((*ORDERS, "INT_EQUAL", "INT_NOTEQUAL", "INT_CARRY", "INT_SCARRY", "INT_SBORROW"))
# Each bit of the result is one bit of the first input, so the unknown bits move as the value does.
MOVES = frozenset(("COPY", "INT_ZEXT", "INT_SEXT", "EXTRACT", "INT_LEFT", "INT_RIGHT", "INT_SRIGHT"))
# These give the same result for any value that is given as both inputs.
CANCELLING = frozenset(("INT_XOR", "INT_SUB", *COMPARISONS)) - {"INT_CARRY", "INT_SCARRY"}


@cache
def operation(name: str, size: int, result_size: int, shift: int = 0) -> Operation | None:
    """None for what is not modelled, which is floating point. INSERT's first input is the part."""
    bits, whole, sign = 8 * size, (1 << 8 * result_size) - 1, 1 << 8 * size - 1
    rest = whole & ~((1 << bits) - 1 << shift)

    def signed(a: int) -> int:
        return (a ^ sign) - sign

    def quotient(a: int, b: int) -> int:
        return abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1) if b else 0

    table: dict[str, Callable[[int, int], int]] = {
        "COPY": lambda a, b: a,
        "INT_ZEXT": lambda a, b: a,
        "INT_SEXT": lambda a, b: signed(a) & whole,
        "EXTRACT": lambda a, b: a >> shift & whole,
        "INSERT": lambda a, b: b & rest | a << shift,
        "INT_ADD": lambda a, b: a + b & whole,
        "INT_SUB": lambda a, b: a - b & whole,
        "INT_MULT": lambda a, b: a * b & whole,
        "INT_DIV": lambda a, b: a // b if b else 0,
        "INT_REM": lambda a, b: a % b if b else a,
        "INT_SDIV": lambda a, b: quotient(signed(a), signed(b)) & whole,
        "INT_SREM": lambda a, b: a - b * quotient(signed(a), signed(b)) & whole,
        "INT_2COMP": lambda a, b: -a & whole,
        "INT_NEGATE": lambda a, b: a ^ whole,
        "INT_AND": lambda a, b: a & b,
        "INT_OR": lambda a, b: a | b,
        "INT_XOR": lambda a, b: a ^ b,
        "INT_LEFT": lambda a, b: a << b & whole if b < bits else 0,
        "INT_RIGHT": lambda a, b: a >> b if b < bits else 0,
        "INT_SRIGHT": lambda a, b: signed(a) >> min(b, bits) & whole,
        "INT_EQUAL": lambda a, b: 1 if a == b else 0,
        "INT_NOTEQUAL": lambda a, b: 1 if a != b else 0,
        "INT_LESS": lambda a, b: 1 if a < b else 0,
        "INT_LESSEQUAL": lambda a, b: 1 if a <= b else 0,
        "INT_SLESS": lambda a, b: 1 if a ^ sign < b ^ sign else 0,
        "INT_SLESSEQUAL": lambda a, b: 1 if a ^ sign <= b ^ sign else 0,
        "INT_CARRY": lambda a, b: a + b >> bits,
        "INT_SCARRY": lambda a, b: 1 if ~(a ^ b) & (a ^ a + b) & sign else 0,
        "INT_SBORROW": lambda a, b: 1 if (a ^ b) & (a ^ a - b) & sign else 0,
        "BOOL_NEGATE": lambda a, b: 0 if a else 1,
        "BOOL_AND": lambda a, b: a & b,
        "BOOL_OR": lambda a, b: a | b,
        "BOOL_XOR": lambda a, b: a ^ b,
        "POPCOUNT": lambda a, b: a.bit_count(),
        "LZCOUNT": lambda a, b: bits - a.bit_length(),
    }
    return Operation(name, table[name], size, result_size, shift) if name in table else None


def apply(how: Operation, a: Value, b: Value) -> Value:
    """The result where an input is a guess, with as many bits known as a simple rule can show."""
    if how.name == "COPY":
        return a
    x, y = likeliest(a), likeliest(b)
    result = how.run(x, y)
    if a is b and how.name in CANCELLING:
        return result
    is_truth = how.name in COMPARISONS or how.name.startswith("BOOL")
    in_a = 0 if isinstance(a, int) else a.unknown & (1 << 8 * how.size) - 1
    in_b = 0 if isinstance(b, int) else b.unknown & (1 << 8 * max(how.size, how.result_size)) - 1
    unknown = _unknown_bits(how, x, y, in_a, in_b) & (1 if is_truth else (1 << 8 * how.result_size) - 1)
    if not unknown:
        return result
    junk = (in_a and a.junk) or (in_b and b.junk) or ""  # type: ignore[union-attr]
    return Guess(result, unknown, (how, a, b), junk)


def _unknown_bits(how: Operation, x: int, y: int, in_x: int, in_y: int) -> int:
    name, either = how.name, in_x | in_y
    if not either:
        return 0
    if name == "INSERT":
        return how.run(in_x, in_y)
    if name in MOVES:
        return -1 if in_y else how.run(in_x, y)
    if name.endswith("_AND"):
        return either & (x | in_x) & (y | in_y)
    if name.endswith("_OR"):
        return either & ~(x & ~in_x) & ~(y & ~in_y)
    if name.endswith(("_XOR", "_NEGATE")):
        return either
    if name in ("INT_ADD", "INT_SUB", "INT_MULT", "INT_2COMP"):
        return -(either & -either)  # A carry goes only upwards.
    if name in ("INT_EQUAL", "INT_NOTEQUAL"):
        return 0 if (x ^ y) & ~either else 1
    is_sign_known = not either >> 8 * how.size - 1
    if name in ORDERS and (is_sign_known or not name.startswith("INT_S")):
        return how.run(x & ~in_x, y | in_y) ^ how.run(x | in_x, y & ~in_y)
    return -1


def implied(guess: Value, value: int, depth: int = 6) -> Iterator[tuple[Guess, int]]:
    """What else is known once a branch has shown the value of a guess.

    Compilers rely on this: after `while (status & 1)`, the register that was tested serves as a zero.
    """
    if isinstance(guess, int):
        return
    yield guess, value
    if not guess.origin or not depth:
        return
    how, a, b = guess.origin
    if (how.name, value) in (("BOOL_AND", 1), ("BOOL_OR", 0)):
        yield from implied(a, value, depth - 1)
        yield from implied(b, value, depth - 1)
    elif how.name in ("INT_EQUAL", "INT_NOTEQUAL") and value == (how.name == "INT_EQUAL"):
        for one, other in ((a, b), (b, a)):
            if isinstance(other, int):
                yield from implied(one, other, depth - 1)
    elif isinstance(a, Guess) and isinstance(b, int):
        mask = a.unknown & (1 << 8 * how.size) - 1
        if how.name in ("INT_SUB", "INT_ZEXT"):
            yield from implied(a, value + b & (1 << 8 * how.size) - 1, depth - 1)
        elif how.name == "BOOL_NEGATE":
            yield from implied(a, 1 - value, depth - 1)
        elif mask.bit_count() == 1:
            fitting = [each for each in (a.value & ~mask, a.value | mask) if how.run(each, b) == value]
            if len(fitting) == 1:
                yield from implied(a, fitting[0], depth - 1)
