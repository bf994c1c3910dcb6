"""Script expressions: which symbols they use, and their value where it is known before layout."""

import operator
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from keepmark.link.script.scanner import Scanner

# Each group's name gives its base.
NUMBER = re.compile(
    r"(?:(?:0x|\$)(?P<prefixed16>[\da-f]+)|(?P<suffixed16>[\da-f]+)[hx]|(?P<suffixed02>[01]+)b"
    r"|(?P<suffixed08>[0-7]+)o|(?P<suffixed10>\d+)d|(?P<prefixed08>0[0-7]+)|(?P<plain10>\d+))[km]?(?![\w.$])",
    re.IGNORECASE | re.ASCII,
)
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
    "LOG2CEIL": lambda value: max(value - 1, 0).bit_length(),
    "ALIGN": lambda value, boundary: -(-value // boundary) * boundary,
}


class Expression(NamedTuple):
    operation: str  # `number`, `symbol`, an operator, or a function's name
    operands: tuple["Expression", ...] = ()
    name: str = ""
    number: int = 0
    number_to_lld: int | None = None  # A leading 0 means octal only to the GNU linkers.

    def symbols(self, is_defined: Callable[[str], bool] | None = None) -> Iterator[str]:
        """With `is_defined`, those of a branch that `DEFINED(x) ? a : b` does not take are left out."""

        def look_up(operation: str, name: str) -> int | None:
            return is_defined(name) if is_defined and operation == "DEFINED" else None

        pending = [self]
        while pending:
            expression = pending.pop()
            operands = expression.operands
            if expression.operation == "symbol" and expression.name not in BUILT_IN:
                yield expression.name
            elif (
                is_defined
                and expression.operation == "?"
                and (truth := operands[0].value(look_up)) is not None
            ):
                operands = (operands[1 if truth else 2],)
            pending += reversed(operands)

    def value(self, look_up: Callable[[str, str], int | None], is_lld: bool = False) -> int | None:
        """`look_up` is given `symbol` or a function such as `ORIGIN`, and the name."""
        spine = [self]  # a long sum is as deep as it is long, so first operands are not recursed into
        while spine[-1].operands and not spine[-1].name:
            spine.append(spine[-1].operands[0])
        first = spine.pop()
        result = (
            (is_lld and first.number_to_lld) or first.number
            if first.operation == "number"
            else look_up(first.operation, first.name)
            if first.name
            else None
        )
        for each in reversed(spine):
            result = each._applied(
                [result, *(operand.value(look_up, is_lld) for operand in each.operands[1:])]
            )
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
    # Only GNU ld reads a word such as `each` as a number, and no script means one by it.
    if not scanner.text[scanner.position : scanner.position + 1].isalpha() and (
        number := scanner.take(NUMBER)
    ):
        decimal = _number(number, 10) if number["prefixed08"] else None
        return Expression("number", number=_number(number), number_to_lld=decimal)
    name = scanner.word("an expression", SYMBOL)
    if name in BUILT_IN or scanner.peek(SECTION_TYPE) or not scanner.accept("("):
        return Expression("symbol", name=name)
    sym = scanner.word() if name in TAKE_A_NAME else ""
    operands = []
    while not scanner.accept(")"):
        if not scanner.accept(","):
            operands.append(parse_expression(scanner))
    return Expression(name, tuple(operands[:1] if name == "ASSERT" else operands), sym)


def _number(found: re.Match[str], base: int = 0) -> int:
    group = found.lastgroup or ""
    return int(found[group][-64:], base or int(group[-2:])) << {"k": 10, "m": 20}.get(found[0][-1].lower(), 0)
