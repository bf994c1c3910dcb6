"""Entities as LLVM prints them, which one pattern can check and take whole. Their clauses are split later."""

import re
from functools import lru_cache

from keepmark.ir.errors import ParseError
from keepmark.ir.syntax import clauses as rows
from keepmark.ir.syntax.clauses import Clause, Clauses
from keepmark.ir.syntax.headers import QUALIFIERS, clauses_after_parameters, clauses_before_name
from keepmark.ir.syntax.lexer import NAME, SPACE, STRING, TYPE_WORD

_PLAIN = r'[^][(){}<>"=;/\r\n]++|"[^"\r\n]*+"'
_NESTED = rf"(?>(?:{_PLAIN}|\((?>(?:{_PLAIN})*)\)|\[(?>(?:{_PLAIN})*)\]|\{{(?>(?:{_PLAIN})*)\}})*)"
NODE = re.compile(rf"![0-9]{{1,9}}+ = (?:distinct )?!(?:[A-Z]\w*+\({_NESTED}\)|\{{{_NESTED}\}})(?=\r?\n)")

# Only a compiler writes this many lines alike, so a glance at each is enough until it is asked for.
_MANY = "{100,1000}"
NODES = re.compile(rf"(?>(?>![0-9]{{1,9}}+ = [!d].*+(?:(?<=[)}}])|(?<=[)}}]\r))\n){_MANY})(?=![0-9])")
COMDATS = re.compile(rf"(?:\$(?:[\w.$]++|{STRING}) = comdat any\r?\n(?>(?:\r?\n)*)){_MANY}", re.ASCII)

_TYPE = rf"(?:{TYPE_WORD}|%{NAME})\**+"
_QUALIFIER = "private|internal|linkonce_odr|weak_odr|dso_local|hidden|(?:local_)?unnamed_addr"
# It has no attributes.
VARIABLE = re.compile(
    rf"@({NAME}) = (?>(?:(?:{_QUALIFIER}) )*)"
    rf"(?:global|constant) (?:{_TYPE}|\[[0-9]++ x {_TYPE}\]) "
    rf"(?:0x[0-9A-F]++|-?[0-9]++|c{STRING}|null|zeroinitializer)"
    rf"(?>(?:, (?:comdat|align [0-9]++|!dbg ![0-9]++|section {STRING}))*)(?=\r?\n@)"
)

_VARIABLE_CLAUSE = re.compile(
    rf"(,? ?)(?:(?P<name>@{NAME})|(?P<equals>=)|(?P<qualifier>{_QUALIFIER})|(?P<keyword>global|constant)"
    rf"|(?P<comdat>comdat)|(?P<align>align [0-9]++)|(?P<attachment>!dbg ![0-9]++)"
    rf"|(?P<section>section {STRING})|(?P<type>{_TYPE}|\[[0-9]++ x {_TYPE}\])|(?P<value>c{STRING}|[-\w]++))"
)

_ATTRIBUTE = rf"align [0-9]++|(?!align\b|{TYPE_WORD}\b)[a-z_]++(?>\((?>(?:{_PLAIN})*)\)|)"
_PARAMETER = rf"{_TYPE}(?>(?: (?:{_ATTRIBUTE}))*)(?> %{NAME}|)"
_PARAMETERS = re.compile(rf"\((?>{_PARAMETER}(?>(?:, {_PARAMETER})*)|)\)")
_NEXT_ENTITY = rf"\r?\n{SPACE}(?:define |declare |attributes |[!@]|\Z)"
_REST = r"\(.{0,2000}"
# These only cut the line. `rest_of` checks the pieces, once for all the functions that share them.
DEFINITION = re.compile(rf"define( [^@\n]*+)@({NAME})(?:({_REST})( !dbg ![0-9]++)|({_REST})) \{{(?=\r?\n)")
DECLARATION = re.compile(
    rf"declare((?> !dbg ![0-9]++|))( [^@\n]*+)@({NAME})(\([^\r\n]{{0,2000}}+)(?={_NEXT_ENTITY})"
)
TYPE = re.compile(rf"(%({NAME}) = type )(\{{{_NESTED}\}}|<\{{{_NESTED}\}}>|opaque)(?=\r?\n[%\r\n])")

Rest = tuple[str, str, tuple[str, ...]]
"""What follows a function's name: its parameters, all that is after them, and the attributes in that."""


class Header:
    """A function's header in pieces, most of which many functions share and so are worked on only once."""

    __slots__ = ("_after", "_attachment", "_before", "_keyword", "_name", "_parameters", "attributes")

    def __init__(self, keyword: str, before: str, name: str, rest: Rest, attachment: str) -> None:
        self._keyword, self._before, self._name, self._attachment = keyword, before, name, attachment
        self._parameters, self._after, self.attributes = rest

    def set_attributes(self, texts: tuple[str, ...]) -> None:
        self._after, self.attributes = _with_attributes(self._after, texts), texts

    def clauses(self) -> Clauses:
        keyword = Clause("keyword", "", self._keyword)
        attachments = (Clause("attachment", " ", self._attachment[1:]),) if self._attachment else ()
        signature = (
            *clauses_before_name(self._before[:-1]),
            Clause("name", " ", "@" + self._name),
            Clause("parameters", "", self._parameters),
            *clauses_after_parameters(self._after),
        )
        if self._keyword == "define":
            return (keyword, *signature, *attachments)
        return (keyword, *attachments, *signature)

    def __str__(self) -> str:
        if self._keyword == "define":
            return f"define{self._before}@{self._name}{self._parameters}{self._after}{self._attachment}"
        return f"declare{self._attachment}{self._before}@{self._name}{self._parameters}{self._after}"


def variable_clauses(text: str) -> Clauses:
    """Of text that `VARIABLE` matched."""
    found = [(each.lastgroup or "", each) for each in _VARIABLE_CLAUSE.finditer(text)]
    return tuple([Clause(QUALIFIERS.get(each[kind], kind), each[1], each[kind]) for kind, each in found])


@lru_cache(maxsize=4096)
def rest_of(before_name: str, after_name: str) -> Rest | None:
    """None unless the pieces are valid, and hold nothing but clauses."""
    parameters = _PARAMETERS.match(after_name)
    if not parameters or not _is_before_name(before_name):
        return None
    after = after_name[parameters.end() :]
    attributes = _attributes_in(after)
    return None if attributes is None else (parameters[0], after, attributes)


@lru_cache(maxsize=4096)
def _is_before_name(text: str) -> bool:
    try:
        return rows.join(clauses_before_name(text[:-1])) + " " == text
    except ParseError:
        return False


@lru_cache(maxsize=4096)
def _attributes_in(text: str) -> tuple[str, ...] | None:
    try:
        clauses = clauses_after_parameters(text)
    except ParseError:
        return None
    return tuple(rows.find_all(clauses, "attribute")) if rows.join(clauses) == text else None


@lru_cache(maxsize=4096)
def _with_attributes(after_parameters: str, texts: tuple[str, ...]) -> str:
    row = (Clause("parameters", "", ""), *clauses_after_parameters(after_parameters))
    return rows.join(rows.replace(row, rows.DEFINE_ORDER, "attribute", list(texts)))
