"""Script expressions: which symbols they use, and their value where it is known before layout."""

import operator
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from keepmark.link.script.scanner import Scanner

NUMBER = re.compile(r"(?:(?:0x|\$)([\da-f]+)|(\d[\da-f]*)[hx]|(\d+))([km]?)[\w]*", re.IGNORECASE)
SYMBOL = re.compile(r'"[^"]*"|[\w.$\\][\w.$\\@]*')
UNARY = re.compile(r"[-+~!]")
BINARY = re.compile(r"\|\||&&|==|!=|<=|>=|<<|>>|[|^&<>+\-*%]|/(?!DISCARD/)")
SECTION_TYPE = re.compile(r"\(\s*(?:(?:NOLOAD|DSECT|COPY|INFO|OVERLAY|READONLY|TYPE)\b|(?=\)))")
LEVELS = ("||", "&&", "|", "^", "&", "== !=", "< <= > >=", "<< >>", "+ -", "* / %")
PRECEDENCE = {spelling: level for level, spellings in enumerate(LEVELS) for spelling in spellings.split()}

# Their first argument names a section, region or segment, or a symbol that need not exist.
TAKE_A_NAME = {
    "ADDR",
    "LOADADDR",
    "SIZEOF",
    "ALIGNOF",
    "ORIGIN",
    "LENGTH",
    "CONSTANT",
    "DEFINED",
    "SEGMENT_START",
}
BUILT_IN = {".", "SIZEOF_HEADERS", "sizeof_headers"}

WORD_MASK = (1 << 64) - 1
OPERATORS: dict[str, Callable[..., int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.floordiv,
    "%": operator.mod,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    ">>": operator.rshift,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "MIN": min,
    "MAX": max,
    "ABSOLUTE": operator.pos,
    "unary+": operator.pos,
    "unary-": operator.neg,
    "unary~": operator.invert,
    "unary!": operator.not_,
    "<<": lambda value, count: value << min(count, 64),
    "&&": lambda left, right: bool(left and right),
    "||": lambda left, right: bool(left or right),
    "ALIGN": lambda value, boundary: -(-value // boundary) * boundary,
}


class Expression(NamedTuple):
    operation: str  # `number`, `symbol`, an operator, or a function's name
    operands: tuple["Expression", ...] = ()
    name: str = ""
    number: int = 0

    def symbols(self) -> Iterator[str]:
        pending = [self]
        while pending:
            expression = pending.pop()
            if expression.operation == "symbol" and expression.name not in BUILT_IN:
                yield expression.name
            pending += reversed(expression.operands)

    def value(self, look_up: Callable[[str, str], int | None]) -> int | None:
        """`look_up` is given `symbol` or a function such as `ORIGIN`, and the name."""
        spine = [self]  # a long sum is as deep as it is long, so first operands are not recursed into
        while spine[-1].operands and not spine[-1].name:
            spine.append(spine[-1].operands[0])
        first = spine.pop()
        result = (
            first.number
            if first.operation == "number"
            else look_up(first.operation, first.name)
            if first.name
            else None
        )
        for each in reversed(spine):
            result = each._applied([result, *(operand.value(look_up) for operand in each.operands[1:])])
        return result

    def _applied(self, values: list[int | None]) -> int | None:
        if self.operation == "?":
            return None if values[0] is None else values[1 if values[0] else 2]
        try:
            return OPERATORS[self.operation](*values) & WORD_MASK
        except (KeyError, TypeError, ZeroDivisionError):  # it depends on layout, or on an unknown operand
            return None


def parse_expression(scanner: Scanner) -> Expression:
    with scanner.nested():
        condition = _binary(scanner, 0)
        if not scanner.accept("?"):
            return condition
        chosen = parse_expression(scanner)
        scanner.expect(":")
        return Expression("?", (condition, chosen, parse_expression(scanner)))


def _binary(scanner: Scanner, lowest: int) -> Expression:
    left = _operand(scanner)
    while (found := scanner.peek(BINARY)) and PRECEDENCE[found[0]] >= lowest:
        scanner.take(BINARY)
        with scanner.nested():
            left = Expression(found[0], (left, _binary(scanner, PRECEDENCE[found[0]] + 1)))
    return left


def _operand(scanner: Scanner) -> Expression:
    if unary := scanner.take(UNARY):
        with scanner.nested():
            return Expression("unary" + unary[0], (_operand(scanner),))
    if scanner.accept("("):
        inner = parse_expression(scanner)
        scanner.expect(")")
        return inner
    if number := scanner.take(NUMBER):
        return Expression("number", number=_number(number))
    name = scanner.word("an expression", SYMBOL)
    if name in BUILT_IN or scanner.peek(SECTION_TYPE) or not scanner.accept("("):
        return Expression("symbol", name=name)
    subject = scanner.word() if name in TAKE_A_NAME else ""
    operands = []
    while not scanner.accept(")"):
        if not scanner.accept(","):
            operands.append(parse_expression(scanner))
    return Expression(name, tuple(operands[:1] if name == "ASSERT" else operands), subject)


def _number(found: re.Match[str]) -> int:
    prefixed, suffixed, decimal, scale = found.groups()
    digits = (prefixed or suffixed or decimal)[-64:]
    base = 16 if decimal is None else 8 if re.fullmatch("0[0-7]+", digits) else 10
    return int(digits, base) << {"": 0, "k": 10, "m": 20}[scale.lower()]
