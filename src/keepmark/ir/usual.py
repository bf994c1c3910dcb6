"""Entities as LLVM prints them, which one pattern can check and take whole. Their clauses are split later."""

import re
from functools import lru_cache
from typing import NamedTuple

from keepmark.ir import clauses as rows
from keepmark.ir.clauses import Clause, Clauses
from keepmark.ir.cursor import TYPE_WORD
from keepmark.ir.errors import ParseError
from keepmark.ir.headers import clauses_after_parameters, clauses_before_name
from keepmark.ir.lexer import NAME, SPACE, STRING

_PLAIN = r'[^][(){}<>"=;/\r\n]++|"[^"\r\n]*+"'
_NESTED = rf"(?:{_PLAIN}|\((?:{_PLAIN})*+\)|\[(?:{_PLAIN})*+\]|\{{(?:{_PLAIN})*+\}})*+"
NODE = re.compile(rf"![0-9]{{1,9}}+ = (?:distinct )?+!(?:[A-Z]\w*+\({_NESTED}\)|\{{{_NESTED}\}})(?=\r?\n)")

# Only a compiler writes this many lines alike, so a glance at each is enough until it is asked for.
_MANY = "{100,1000}+"
NODES = re.compile(rf"(?:![0-9]{{1,9}}+ = [!d].*+(?:(?<=[)}}])|(?<=[)}}]\r))\n){_MANY}(?=![0-9])")
COMDATS = re.compile(rf"(?:\$(?:[\w.$]++|{STRING}) = comdat any(?:\r?\n)++){_MANY}", re.ASCII)

_TYPE = rf"(?:{TYPE_WORD}|%{NAME})\**+"
VARIABLE = re.compile(
    rf"@({NAME}) = (?:(?:private|internal|linkonce_odr|weak_odr|dso_local|hidden|(?:local_)?unnamed_addr) )*+"
    rf"(?:global|constant) (?:{_TYPE}|\[[0-9]++ x {_TYPE}\]) "
    rf"(?:0x[0-9A-F]++|-?[0-9]++|c{STRING}|null|zeroinitializer)"
    rf"(?:, (?:comdat|align [0-9]++|!dbg ![0-9]++|section {STRING}))*+(?=\r?\n@)"
)

_ATTRIBUTE = rf"align [0-9]++|(?!align\b|{TYPE_WORD}\b)[a-z_]++(?:\((?:{_PLAIN})*+\))?+"
_PARAMETER = rf"{_TYPE}(?: (?:{_ATTRIBUTE}))*+(?: %{NAME})?+"
_PARAMETERS = re.compile(rf"\((?:{_PARAMETER}(?:, {_PARAMETER})*+)?+\)")
_NEXT_ENTITY = rf"\r?\n{SPACE}(?:define |declare |attributes |[!@]|\Z)"
_REST = r"\(.{0,2000}"
# These only cut the line. `shape_of` checks the pieces, once for all the functions that share them.
DEFINITION = re.compile(rf"define( [^@\n]*+)@({NAME})(?:({_REST})( !dbg ![0-9]++)|({_REST})) \{{(?=\r?\n)")
DECLARATION = re.compile(
    rf"declare( !dbg ![0-9]++)?+( [^@\n]*+)@({NAME})(\([^\r\n]{{0,2000}}+)(?={_NEXT_ENTITY})"
)
TYPE = re.compile(rf"(%({NAME}) = type )(\{{{_NESTED}\}}|<\{{{_NESTED}\}}>|opaque)(?=\r?\n[%\r\n])")


class Shape(NamedTuple):
    """The parts of a header that many functions share. The first ends with a space."""

    before_name: str
    parameters: str
    after_parameters: str
    attributes: tuple[str, ...]


class Header(NamedTuple):
    is_definition: bool
    name: str
    shape: Shape
    attachment: str

    def text(self) -> str:
        is_definition, name, (before, parameters, after, _), attachment = self
        if is_definition:
            return f"define{before}@{name}{parameters}{after}{attachment}"
        return f"declare{attachment}{before}@{name}{parameters}{after}"

    def clauses(self) -> Clauses:
        is_definition, name, (before, parameters, after, _), attachment = self
        attachments = (Clause("attachment", " ", attachment[1:]),) if attachment else ()
        signature = (
            *clauses_before_name(before[:-1]),
            Clause("name", " ", "@" + name),
            Clause("parameters", "", parameters),
            *clauses_after_parameters(after),
        )
        if is_definition:
            return (Clause("keyword", "", "define"), *signature, *attachments)
        return (Clause("keyword", "", "declare"), *attachments, *signature)


@lru_cache(maxsize=4096)
def shape_of(before_name: str, after_name: str) -> Shape | None:
    """None unless the pieces are valid, and hold nothing but clauses."""
    parameters = _PARAMETERS.match(after_name)
    if not parameters or not _is_before_name(before_name):
        return None
    after = after_name[parameters.end() :]
    attributes = _attributes_in(after)
    return None if attributes is None else Shape(before_name, parameters[0], after, attributes)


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
def with_attributes(shape: Shape, spellings: tuple[str, ...]) -> Shape:
    return Shape(shape.before_name, shape.parameters, _replaced(shape.after_parameters, spellings), spellings)


@lru_cache(maxsize=4096)
def _replaced(after_parameters: str, spellings: tuple[str, ...]) -> str:
    row = (Clause("parameters", "", ""), *clauses_after_parameters(after_parameters))
    return rows.join(rows.replace(row, rows.DEFINE_ORDER, "attribute", list(spellings)))
