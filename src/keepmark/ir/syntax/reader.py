"""Splitting text into entities.

The patterns in `usual` take what compilers write most. Anything else, and anything wrong, goes token by token
through the full grammar, which is also what finds the place of an error.
"""

import re
from collections.abc import Iterator

from keepmark.ir.errors import Origin
from keepmark.ir.syntax import headers, usual
from keepmark.ir.syntax.clauses import find
from keepmark.ir.syntax.cursor import Cursor, end_of, too_deep
from keepmark.ir.syntax.document import Entity, Kind, Lines, Statement
from keepmark.ir.syntax.entities import FunctionEntity, GlobalEntity
from keepmark.ir.syntax.keywords import SELECTION_KINDS
from keepmark.ir.syntax.lexer import (
    COMMENT,
    MAX_NESTING,
    SPACE,
    STRING,
    quote_name,
    unquote_metadata_name,
    unquote_name,
)

_SPACE = re.compile(SPACE)
_TRAIL = re.compile(r"(?:[ \t]*+(?:;[^\r\n]*+)?(?:\r?\n|\r|\Z))?")
_TO_BRACE = re.compile(rf'(?>(?:[^"{{}};/]++|{STRING}|{COMMENT}|\{{[^"{{}};/]*+\}})*)')
_NEXT_FUNCTION = re.compile(r"^(?:define|declare|attributes) ", re.MULTILINE)
_CAREFUL_STRETCH = 20_000
"""How far to read nodes one by one before looking for a long run again."""


class Reader:
    def __init__(self, origin: Origin) -> None:
        self._origin, self._text = origin, origin.source
        self._next_number = self._careful_until = 0
        self.position = 0

    def __iter__(self) -> Iterator[Entity]:
        text = self._text
        while (lead := _SPACE.match(text, self.position)) and (start := lead.end()) < len(text):
            entity, end = self._usual(start) or self._any(Cursor(text, self._origin, start))
            entity.lead, entity.position = lead[0], (start, 0)
            self.position = end + 1 if text[end : end + 1] == "\n" else end_of(_TRAIL, text, end)
            entity.trail = text[end : self.position]
            yield entity

    def _usual(self, start: int) -> tuple[Entity, int] | None:
        text = self._text
        first = text[start]
        if first == "d":
            return self._usual_function(start)
        if first == "@" and (match := usual.VARIABLE.match(text, start)):
            return GlobalEntity(Kind.VARIABLE, self._name(match[1]), match[0]), match.end()
        if first == "%" and (match := usual.TYPE.match(text, start)):
            return Statement(Kind.TYPE, unquote_name(match[2]), match[1], match[3]), match.end()
        if first == "$" and (match := usual.COMDATS.match(text, start)):
            return self._lines(Kind.COMDAT, start, start + len(match[0].rstrip()))
        return self._usual_nodes(start) if first == "!" else None

    def _usual_function(self, start: int) -> tuple[Entity, int] | None:
        if match := usual.DEFINITION.match(self._text, start):
            before, name, after, attachment, after_without = match.groups("")
            if rest := usual.rest_of(before, after or after_without):
                header = usual.Header("define", before, name, rest, attachment)
                return self._with_body(FunctionEntity(self._name(name), header), " {", match.end())
        elif match := usual.DECLARATION.match(self._text, start):
            attachment, before, name, after = match.groups("")
            if rest := usual.rest_of(before, after):
                header = usual.Header("declare", before, name, rest, attachment)
                return FunctionEntity(self._name(name), header), match.end()
        return None

    def _usual_nodes(self, start: int) -> tuple[Entity, int] | None:
        text = self._text
        if start >= self._careful_until:
            match = usual.NODES.match(text, start)
            if match and text.find(";", start, match.end()) < 0:  # which might start a comment
                end = match.end() - (2 if text[match.end() - 2] == "\r" else 1)
                return self._lines(Kind.METADATA, start, end)
            self._careful_until = match.end() if match else start + _CAREFUL_STRETCH
        end = position = start
        while position < self._careful_until and (match := usual.NODE.match(text, position)):
            end = match.end()
            position = text.index("\n", end) + 1
        return self._lines(Kind.METADATA, start, end) if end > start else None

    def _lines(self, kind: Kind, start: int, end: int) -> tuple[Entity, int]:
        return Lines(kind, self._text, slice(start, end)), end

    def _with_body(self, function: FunctionEntity, opening: str, start: int) -> tuple[Entity, int]:
        closing = self._closing_brace(start, function.name)
        function.opening, function.source, function.span = opening, self._text, slice(start, closing)
        return function, closing + 1

    def _closing_brace(self, start: int, name: str) -> int:
        text, position, depth = self._text, start, 1
        first = text.find("}", start)
        if first > 0 and text[first - 1] == "\n":  # usually the only brace, and in no string or comment
            is_plain = text.find("{", start, first) < 0 and text.find("/", start, first) < 0
            if is_plain and text.count('"', start, first) % 2 == 0:
                return first
        while (mark := text[(position := end_of(_TO_BRACE, text, position)) : position + 1]) in ("{", "}"):
            depth += 1 if mark == "{" else -1
            if not depth:
                return position
            if depth > MAX_NESTING:
                raise too_deep(self._origin, position)
            position += 1
        following = _NEXT_FUNCTION.search(text, start, position)
        cursor = Cursor(text, self._origin, following.start() if following else position)
        raise cursor.expected(f"'}}' to close the body of @{quote_name(name)}")

    def _name(self, spelling: str) -> str:
        if spelling[0] not in '"0123456789':
            return spelling
        name = unquote_name(spelling) or str(self._next_number)  # `@""` takes the next number
        if spelling[0].isdigit() or spelling == '""':
            self._next_number = int(name[:18]) + 1
        return name

    def _any(self, cursor: Cursor) -> tuple[Entity, int]:
        if cursor.token in ("define", "declare"):
            return self._any_function(cursor)
        if cursor.kind == "global":
            name = self._name(cursor.token[1:])
            clauses = headers.read_variable(cursor)
            kind = Kind.ALIAS if find(clauses, "keyword") in ("alias", "ifunc") else Kind.VARIABLE
            return GlobalEntity(kind, name, None, clauses), cursor.end
        start = cursor.start
        kind, name = _read_head(cursor)
        middle = cursor.start
        _read_value(cursor, kind)
        return Statement(kind, name, self._text[start:middle], self._text[middle : cursor.end]), cursor.end

    def _any_function(self, cursor: Cursor) -> tuple[Entity, int]:
        is_definition = cursor.token == "define"
        clauses = headers.read_function(cursor)
        function = FunctionEntity(self._name(find(clauses, "name")[1:]), None, clauses)
        if not is_definition:
            return function, cursor.end
        if cursor.token != "{":
            raise cursor.expected("'{' to open the function's body")
        return self._with_body(function, self._text[cursor.end : cursor.start + 1], cursor.start + 1)


def _number(cursor: Cursor, digits: str) -> str:
    if len(digits) > 10:
        raise cursor.expected("a number of 32 bits")
    return str(int(digits))


def _read_head(cursor: Cursor) -> tuple[Kind, str]:
    """Up to a statement's value."""
    sort, word = cursor.kind, cursor.token
    if sort == "word":
        return _read_keyword_head(cursor)
    if word == "!" and cursor.following().isdecimal():
        cursor.take()
        sort, word = "metadata", "!" + cursor.token
    if sort == "local":
        kind, name = Kind.TYPE, unquote_name(word[1:])
    elif sort == "comdat":
        kind, name = Kind.COMDAT, unquote_name(word[1:])
    elif sort == "summary":
        kind, name = Kind.SUMMARY, word
    elif sort == "metadata" and word[1].isdigit():
        kind, name = Kind.METADATA, _number(cursor, word[1:])
    elif sort == "metadata":
        kind, name = Kind.NAMED_METADATA, unquote_metadata_name(word[1:])
    else:
        raise cursor.expected("a definition or a declaration")
    cursor.take()
    cursor.expect("=")
    if kind in (Kind.TYPE, Kind.COMDAT):
        cursor.expect(kind.name.lower())
    return kind, name


def _read_keyword_head(cursor: Cursor) -> tuple[Kind, str]:
    word, name = cursor.token, ""
    if word in ("uselistorder", "uselistorder_bb"):
        return Kind.USE_LIST_ORDER, ""
    if cursor.accept("module"):
        cursor.expect("asm")
        return Kind.ASM, ""
    if cursor.accept("target"):
        kind = Kind.TRIPLE if cursor.expect("triple", "datalayout") == "triple" else Kind.DATA_LAYOUT
    elif cursor.accept("source_filename") or cursor.accept("deplibs"):
        kind = Kind.IGNORED if word == "deplibs" else Kind.SOURCE_FILENAME
    elif cursor.accept("attributes"):
        kind = Kind.GROUP
        name = _number(cursor, cursor.expect_kind("group", "a group's number, such as #0")[1:])
    else:
        raise cursor.expected("a definition or a declaration")
    cursor.expect("=")
    return kind, name


def _read_value(cursor: Cursor, kind: Kind) -> None:
    if kind is Kind.TYPE:
        if not cursor.accept("opaque"):
            cursor.take_type()
    elif kind is Kind.COMDAT:
        cursor.expect(*SELECTION_KINDS)
    elif kind is Kind.GROUP:
        _read_group(cursor)
    elif kind in (Kind.METADATA, Kind.NAMED_METADATA):
        _read_node(cursor, kind)
    elif kind is Kind.USE_LIST_ORDER:
        _read_use_list_order(cursor)
    elif kind is Kind.SUMMARY:
        cursor.expect_kind("label", "a kind of summary, such as 'gv:'")
        if not (cursor.kind == "number" and cursor.take()):
            cursor.skip_parentheses()
    elif kind is Kind.IGNORED:
        cursor.skip_brackets()
    else:
        cursor.expect_kind("string", "a string")


def _read_group(cursor: Cursor) -> None:
    cursor.expect("{")
    while not cursor.accept("}"):
        if cursor.kind not in ("word", "string") or cursor.token in ("attributes", "define", "declare"):
            raise cursor.expected("an attribute or '}'")
        if cursor.at_type():
            raise cursor.expected("an attribute")
        headers.skip_attribute(cursor)


def _read_node(cursor: Cursor, kind: Kind) -> None:
    if kind is Kind.METADATA:
        cursor.accept("distinct")
        if cursor.kind == "metadata" and not cursor.token[1].isdigit():
            cursor.skip_metadata()
            return
    if cursor.token != "!" or cursor.following() != "{":
        raise cursor.expected("a metadata node, such as '!{}'")
    cursor.skip_metadata()


def _read_use_list_order(cursor: Cursor) -> None:
    if cursor.take() == "uselistorder":
        cursor.take_type()
        cursor.take_constant()
    else:
        cursor.expect_kind("global", "a function")
        cursor.expect(",")
        cursor.expect_kind("local", "a block")
    cursor.expect(",")
    cursor.skip_brackets()
