"""The header of a global as a row of clauses, so that an edit touches one clause and leaves the rest."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from keepmark.ir.syntax.lexer import SPACE


class Clause(NamedTuple):
    kind: str
    space: str
    """All that stands before the text: space, comments and any comma."""
    text: str


Clauses = tuple[Clause, ...]
Order = Mapping[str, int]


def _order(kinds: str) -> Order:
    return {kind: rank for rank, kind in enumerate(kinds.split())}


_QUALIFIERS = "linkage preemption visibility dll"
_SIGNATURE = (
    f"{_QUALIFIERS} convention return-attribute type name parameters unnamed_addr addrspace attribute"
)
_TRAILERS = "section partition comdat align gc prefix prologue personality"
DEFINE_ORDER = _order(f"keyword {_SIGNATURE} {_TRAILERS} attachment")
DECLARE_ORDER = _order(f"keyword attachment {_SIGNATURE} {_TRAILERS}")
VARIABLE_ORDER = _order(
    f"name equals {_QUALIFIERS} thread_local unnamed_addr addrspace externally_initialized keyword "
    "type value section partition comdat align property attachment attribute"
)
PARAMETER_ORDER = _order("type attribute name")

_AFTER_COMMA = frozenset(["section", "partition", "comdat", "align", "property", "attachment"])
_COMMA = re.compile(rf"\A({SPACE}),")


def join(clauses: Iterable[Clause]) -> str:
    return "".join([space + text for _, space, text in clauses])


def find(clauses: Clauses, kind: str) -> str:
    for clause in clauses:
        if clause.kind == kind:
            return clause.text
    return ""


def find_all(clauses: Clauses, kind: str) -> list[str]:
    return [clause.text for clause in clauses if clause.kind == kind]


def replace(clauses: Clauses, order: Order, kind: str, texts: list[str]) -> Clauses:
    """`clauses` with `texts` as those of this kind. One whose text stays also keeps its place."""
    row = list(clauses)
    old = [index for index, clause in enumerate(row) if clause.kind == kind]
    if len(old) == len(texts) == 1:
        row[old[0]] = Clause(kind, row[old[0]].space, texts[0])
        return tuple(row)
    fresh = list(texts)
    for index in reversed(old):
        if row[index].text in fresh:
            fresh.remove(row[index].text)
        else:
            _remove(row, index)
    if fresh:
        rank = order[kind]
        index = 1 + max(i for i, clause in enumerate(row) if order.get(clause.kind, rank + 1) <= rank)
        space = ", " if order is VARIABLE_ORDER and kind in _AFTER_COMMA else " "
        _set_apart(row, index)
        row[index:index] = [Clause(kind, space, text) for text in fresh]
    return tuple(row)


def _remove(row: list[Clause], index: int) -> None:
    comments = _COMMA.sub(r"\1", row.pop(index).space)
    _set_apart(row, index)
    if comments.strip():
        row.insert(index, Clause("comment", comments, ""))


def _set_apart(row: list[Clause], index: int) -> None:
    if index < len(row) and not row[index].space:
        row[index] = row[index]._replace(space=" ")
