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
    rf"(?:global|constant) (?:{_TYPE}|\[[0-9]++ x {_TYPE}\]) (?:0x[0-9A-F]++|-?[0-9]++|c{STRING}|null|zeroinitializer)"
    rf"(?:, (?:comdat|align [0-9]++|!dbg ![0-9]++|section {STRING}))*+(?=\r?\n@)"
)

_PARAMETER = rf"{_TYPE}(?: (?:align [0-9]++|(?!align\b)[a-z_]++(?:\((?:{_PLAIN})*+\))?+))*+(?: %{NAME})?+"
_NEXT_ENTITY = rf"\r?\n{SPACE}(?:define |declare |attributes |[!@]|\Z)"
_PARAMETERS = re.compile(rf"\((?:{_PARAMETER}(?:, {_PARAMETER})*+)?+\)")
FUNCTION = re.compile(
    rf'(define|declare)((?: !dbg ![0-9]++)?+)((?: (?:[^ @"!;/\n]++|{STRING})++)++) @({NAME})'
    r"(\((?:[^()\n]++|\([^()\n]*+\))*+\))"
    rf'((?: (?:[^ "!;/{{\r\n]++|{STRING})++)*+)((?: !dbg ![0-9]++)?+)(?:( \{{)(?=\r?\n)|(?={_NEXT_ENTITY}))'
)


class Header(NamedTuple):
    """A function's header, cut where what many functions share meets what is its own."""

    keyword: str
    early_attachment: str
    before_name: str
    name: str
    parameters: str
    after_parameters: str
    late_attachment: str

    def text(self) -> str:
        keyword, early, before, name, parameters, after, late = self
        return f"{keyword}{early}{before} @{name}{parameters}{after}{late}"

    def clauses(self) -> Clauses:
        keyword, early, before, name, parameters, after, late = self
        return (
            Clause("keyword", "", keyword),
            *_attachment(early),
            *clauses_before_name(before),
            Clause("name", " ", "@" + name),
            Clause("parameters", "", parameters),
            *clauses_after_parameters(after),
            *_attachment(late),
        )


def _attachment(text: str) -> Clauses:
    return (Clause("attachment", " ", text[1:]),) if text else ()


@lru_cache(maxsize=4096)
def are_valid(before_name: str, parameters: str, after_parameters: str) -> bool:
    if not _PARAMETERS.fullmatch(parameters):
        return False
    try:
        clauses_before_name(before_name)
        clauses_after_parameters(after_parameters)
    except ParseError:
        return False
    return True


@lru_cache(maxsize=4096)
def attributes_in(after_parameters: str) -> tuple[str, ...]:
    return tuple(rows.find_all(clauses_after_parameters(after_parameters), "attribute"))


@lru_cache(maxsize=4096)
def with_attributes(after_parameters: str, spellings: tuple[str, ...]) -> str:
    row = (Clause("parameters", "", ""), *clauses_after_parameters(after_parameters))
    return rows.join(rows.replace(row, rows.DEFINE_ORDER, "attribute", list(spellings)))
