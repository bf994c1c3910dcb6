"""Writing a module out, and mending on the way what an edit in one place breaks in another."""

import re
from collections.abc import Iterable

from keepmark.ir.core.base import BaseModule
from keepmark.ir.syntax.document import Kind
from keepmark.ir.syntax.entities import FunctionEntity, GlobalEntity
from keepmark.ir.syntax.lexer import (
    COMMENT,
    INERT,
    NAME,
    SPACE,
    STRING,
    is_numbered,
    quote_name,
    unquote_name,
)
from keepmark.ir.syntax.references import renaming

_USE_LIST_ORDER = re.compile(
    rf"({STRING}|{COMMENT})|(?<![-\w$.%@!])[ \t]*+uselistorder(?:_bb)?\s"
    rf'(?:{STRING}|{COMMENT}|[^";])*?,{SPACE}\{{[\s,0-9]++\}}(?:[ \t]*+\r?\n)?'
)
BLOCK_ADDRESS = re.compile(rf"{INERT}|\bblockaddress{SPACE}\({SPACE}@({NAME}){SPACE},{SPACE}%({NAME})")


def write(module: BaseModule) -> Iterable[str]:
    """The text, in pieces."""
    if module._names_changed:  # a ThinLTO summary describes the globals that there were
        drop_summary(module)
    parsed = {each: each.body for each in module._document if isinstance(each, FunctionEntity) and each.body}
    pieces: Iterable[str] = module._document.pieces()
    if parsed:  # writing a body settles its numbers
        pieces = list(pieces)
    if moved := {each.name: blocks for each, body in parsed.items() if (blocks := body._renamed_blocks())}:
        pieces = [follow_blocks("".join(pieces), moved)]
    may_be_stale = (module._uses_changed or parsed) and "uselistorder" in module._origin.source
    if may_be_stale and (module._uses_changed or any(e.body_text() != e.source[e.span] for e in parsed)):
        pieces = [without_use_list_orders("".join(pieces))]
    if module._names_changed and (shifted := _without_gaps(module)):
        pieces = [renaming(shifted)("".join(pieces))]
    return pieces


def without_use_list_orders(text: str) -> str:
    """Each counts the uses of a value, and LLVM refuses one that is out of date. They mean nothing else."""
    return _USE_LIST_ORDER.sub(lambda match: match[1] or "", text)


def follow_blocks(text: str, moved: dict[str, dict[str, str]]) -> str:
    """Keep each `blockaddress` on its block when that is renumbered or renamed."""

    def follow(match: re.Match[str]) -> str:
        blocks = moved.get(unquote_name(match[1])) if match[1] else None
        new = blocks.get("%" + quote_name(unquote_name(match[2]))) if blocks else None
        return match[0][: match.start(2) - match.start() - 1] + new if new else match[0]

    return BLOCK_ADDRESS.sub(follow, text) if "blockaddress" in text else text


def _without_gaps(module: BaseModule) -> dict[str, str]:
    """New numbers for unnamed globals, which before LLVM 18 must count up from 0."""
    names = (each.name for each in module._document if isinstance(each, GlobalEntity))
    return {
        name: str(number) for number, name in enumerate(filter(is_numbered, names)) if name != str(number)
    }


def drop_summary(module: BaseModule) -> None:
    for summary in module._document.statements(Kind.SUMMARY):
        module._document.remove(summary)
