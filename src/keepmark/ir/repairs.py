"""Writing a module out, and mending on the way what an edit in one place breaks in another."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from keepmark.ir.document import Kind
from keepmark.ir.lexer import COMMENT, NAME, SPACE, STRING, is_numbered, quote_name, unquote_name
from keepmark.ir.references import renaming
from keepmark.ir.values import Global

if TYPE_CHECKING:
    from keepmark.ir.module import Module

USE_LIST_ORDER = re.compile(
    rf"({STRING}|{COMMENT})|(?<![-\w$.%@!])[ \t]*+uselistorder(?:_bb)?\s"
    rf'(?:{STRING}|{COMMENT}|[^";])*?,{SPACE}\{{[\s,0-9]++\}}(?:[ \t]*+\r?\n)?'
)
BLOCK_ADDRESS = rf"\bblockaddress{SPACE}\({SPACE}@({NAME}){SPACE},{SPACE}%({NAME})"
_BLOCK_ADDRESS = re.compile(f"{STRING}|{COMMENT}|{BLOCK_ADDRESS}")


def write(module: Module, uses_changed: bool, names_changed: bool) -> str:
    if names_changed:  # a ThinLTO summary describes the globals that there were
        for summary in module.document.statements(Kind.SUMMARY):
            module.document.remove(summary)
    text = "".join(module.document.pieces())
    if "blockaddress" in text:
        text = _follow_blocks(module, text)
    if "uselistorder" in text and (uses_changed or _has_edited_body(module)):
        text = without_use_list_orders(text)
    return _close_gaps(module, text) if names_changed else text


def without_use_list_orders(text: str) -> str:
    """Each counts the uses of a value, and LLVM refuses one that is out of date. They have no other meaning."""
    return USE_LIST_ORDER.sub(lambda match: match[1] or "", text)


def _has_edited_body(module: Module) -> bool:
    return any(function.is_body_edited for function in module.functions.values())


def _follow_blocks(module: Module, text: str) -> str:
    """Keep each `blockaddress` on its block when that is renumbered or renamed."""
    moved = {name: f.body.renamed_blocks() for name, f in module.functions.items() if f.is_parsed}

    def follow(match: re.Match[str]) -> str:
        blocks = moved.get(unquote_name(match[1])) if match[1] else None
        new = blocks.get("%" + quote_name(unquote_name(match[2]))) if blocks else None
        return match[0][: match.start(2) - match.start() - 1] + new if new else match[0]

    return _BLOCK_ADDRESS.sub(follow, text) if any(moved.values()) else text


def _close_gaps(module: Module, text: str) -> str:
    """Before LLVM 18, unnamed globals must count up from 0."""
    numbered = [each.name for each in module.document if isinstance(each, Global) and is_numbered(each.name)]
    shifted = {name: str(number) for number, name in enumerate(numbered) if name != str(number)}
    return renaming(shifted)(text) if shifted else text
