"""Translating the text of an input into the output's terms: its globals, types, groups and metadata nodes.

Each token is worked out the first time it is met, and what it needs is added to the output then. So the
output holds only what is used. Equal types, groups and nodes are written once.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from itertools import filterfalse

from keepmark.ir.body import Body
from keepmark.ir.core.attributes import AttributeSet
from keepmark.ir.core.function import Function
from keepmark.ir.core.metadata import null_operands
from keepmark.ir.core.repairs import without_use_list_orders
from keepmark.ir.linker.problems import LinkError, Problem
from keepmark.ir.linker.symbols import SymbolTable
from keepmark.ir.linker.unit import Symbol, Unit
from keepmark.ir.syntax import clauses as rows
from keepmark.ir.syntax.clauses import Clauses
from keepmark.ir.syntax.cursor import printed_type, tidy
from keepmark.ir.syntax.lexer import INERT, NAME, SPACE, is_numbered, quote_name, unquote_name
from keepmark.ir.syntax.references import globals_in

_SUFFIX = re.compile(r"(?<=.)\.[0-9]+\Z")
_DEFINES_LOCAL = re.compile(r'"?\s*[=:]')
_MASKED_LOCAL = re.compile(r"keepmark\.local\.([0-9]+)")
_MEMBER_FUNCTION = re.compile(
    r'!DISubprogram\((?:name: "[^"]*+", )?linkageName: ("[^"]++"), scope: (![0-9]+)'
)
# Each of these is distinct or leads to a node that is, so no other module has its equal.
_NEVER_SHARED = ("distinct", "!DILocation(", "!DILocalVariable(", "!DIGlobalVariableExpression(")
_DEEPEST = 40
"""Operands this far down are in a cycle or a long chain, and are not compared. LLVM joins any equals."""
_NODES_PER_BATCH = 1000


def _token_pattern(local: str) -> re.Pattern[str]:
    """Each branch starts with a literal, so that `split` can leap from one token to the next."""
    # The name after the comma of a `blockaddress` is a block's, never a type's.
    block = rf"@(?<=blockaddress\(@){NAME},\s*+%{NAME}"
    return re.compile(rf'(%{local}|{INERT}|"|{block}|@{NAME}|#\s*+[0-9]++)')


_NODE = re.compile(r"!\s*+([0-9]{1,20}+)")
_TOKEN = _token_pattern(rf"(?![0-9]){NAME}")
_TOKEN_WITH_NUMBERS = _token_pattern(NAME)


class Output:
    """The types, groups and nodes of the linked module."""

    def __init__(self, units: list[Unit], symbols: SymbolTable) -> None:
        self.symbols = symbols
        self.types: dict[str, str] = {}
        self.type_names: dict[str, str] = {}
        self.groups: dict[AttributeSet, str] = {}
        self.nodes: list[str] = []
        """The line that defines each."""
        self._node_refs: dict[object, str] = {}
        self.declared: dict[Symbol, None] = {}
        self.translations = [Translation(self, unit) for unit in units]
        self.complete_types = {
            _SUFFIX.sub("", name): (translation, name)
            for translation in reversed(self.translations)
            for name, body in reversed(translation.types.items())
            if body != "opaque" and not is_numbered(name)
        }
        self._suffixes: dict[str, int] = {}

    def add_type(self, name: str, body: str) -> str:
        """The output's name for a type. As in LLVM, structures with equal bodies are one."""
        stem = "" if is_numbered(name) else _SUFFIX.sub("", name)
        key = f"opaque {stem or len(self.types)}" if body == "opaque" else body
        if key not in self.type_names:
            while "%" + quote_name(name) in self.types:
                self._suffixes[stem] = count = self._suffixes.get(stem, -1) + 1
                name = f"{stem}.{count}" if stem else str(count)
            self.type_names[key] = "%" + quote_name(name)
            self.types[self.type_names[key]] = body
        return self.type_names[key]

    def add_node(self, text: str) -> str:
        """The reference to a node that is not distinct."""
        # A class declares a method once, however differently two modules spell the path of its header.
        member = _MEMBER_FUNCTION.match(text)
        ref = self._node_refs.get(key := member.groups() if member else text)
        if ref is None:
            ref = self._node_refs[key] = f"!{len(self.nodes)}"
            self.nodes.append(f"{ref} = {text}")
        return ref

    def finish_nodes(self) -> None:
        while unfinished := [each for each in self.translations if each.postponed]:
            for translation in unfinished:
                translation.finish_nodes()


class Translation:
    """What each token of one input becomes."""

    def __init__(self, output: Output, unit: Unit) -> None:
        self._output, self.unit = output, unit
        self.types = dict(unit.module.types)
        self.postponed: list[int] = []
        """The output's nodes that have their number, but still this input's text."""
        self._known: dict[str, str] = {}
        self._node_refs: dict[int, str] = {}
        self._split: Callable[[str], list[str]] = (
            _TOKEN_WITH_NUMBERS if any(map(is_numbered, self.types)) else _TOKEN
        ).split
        """Every second piece is a name, a group, a string or a comment."""

    def text(self, text: str, depth: int = 0) -> str:
        pieces = text.split('"')
        outside_strings = '"'.join(pieces[::2])
        if any(sigil in outside_strings for sigil in "@%#;/"):
            return self._joined(self._split(text), depth)
        pieces[::2] = self._with_nodes(outside_strings, depth)  # as most metadata has nothing else
        return '"'.join(pieces)

    def text_with_copies(self, text: str, copies: dict[str, Symbol]) -> str:
        """The `copies` stand for the globals of their names."""
        pieces = self._split(text)
        for index, piece in enumerate(pieces):
            copy = piece[:1] == "@" and copies.get(unquote_name(piece[1:]))
            pieces[index] = self._reference(copy, copy.value.name) if copy else self.text(piece)
        return "".join(pieces)

    def _joined(self, pieces: list[str], depth: int = 0) -> str:
        tokens, known = pieces[1::2], self._known
        for token in tokens:
            if token[0] in "@%#" and token not in known:
                known[token] = self._name(token)
        pieces[1::2] = map(known.get, tokens, tokens)
        pieces[::2] = self._with_nodes('"'.join(pieces[::2]), depth)
        return "".join(pieces)

    def _with_nodes(self, parts: str, depth: int) -> list[str]:
        """Translate the references to nodes in parts of a text, which come with a quote between them."""
        pieces = _NODE.split(parts)
        numbers = list(map(int, pieces[1::2]))  # which are much quicker to look up than text
        if missing := set(numbers).difference(self._node_refs):
            self._add_nodes(sorted(missing), depth)
        pieces[1::2] = map(self._node_refs.__getitem__, numbers)
        return "".join(pieces).split('"')

    def _name(self, token: str) -> str:
        if token[0] == "#":
            attributes = self.unit.module._groups.resolve((token,))
            if "preallocated" in attributes:  # the one attribute of a function that names a type
                attributes = AttributeSet.parse(self.text(str(attributes)))
            groups = self._output.groups
            return groups.setdefault(attributes, f"#{len(groups)}") if attributes else ""
        if "," in token and (block := re.fullmatch(rf"(@{NAME})(,{SPACE}%{NAME})", token)):
            return self.text(block[1]) + block[2]
        name = unquote_name(token[1:])
        if token[0] == "%":
            return self._type(name) if name in self.types else token
        symbol = self._output.symbols.find(self.unit, name)
        if symbol is None:
            raise self.unit.undefined(name)
        return self._reference(symbol, name)

    def _reference(self, symbol: Symbol, name: str) -> str:
        if not symbol.is_defined:
            self._output.declared[symbol] = None
        ref, own = "@" + quote_name(symbol.name), self.unit.module.find(name)
        if own is None or own is symbol.value or own.address_space == symbol.value.address_space:
            return ref
        given, wanted = (f"ptr addrspace({each.address_space})" for each in (symbol.value, own))
        return f"addrspacecast ({given} {ref} to {wanted})"

    def _type(self, wanted: str) -> str:
        """Depth first, with a stack of our own: a type is known once all that it holds is."""
        stack = [(self, wanted)]
        entered = set()
        while stack:
            owner, name = stack[-1]
            token, body = "%" + quote_name(name), _on_one_line(owner.types[name])
            complete = self._output.complete_types.get(_SUFFIX.sub("", name)) if body == "opaque" else None
            parts = [complete] if complete else [(owner, part) for part in owner._types_in(body)]
            missing = [(each, part) for each, part in parts if "%" + quote_name(part) not in each._known]
            if missing and (id(owner), name) in entered:
                message = f"the type {token} in {owner.unit.name} would hold itself"
                raise LinkError([Problem("error", "recursive-type", name, message)])
            entered.add((id(owner), name))
            if missing:
                stack += missing
                continue
            stack.pop()
            if complete:
                owner._known[token] = complete[0]._known["%" + quote_name(complete[1])]
            elif token not in owner._known:
                text, is_structure = owner.text(body), body.startswith(("{", "<{", "opaque"))
                owner._known[token] = (
                    self._output.add_type(name, printed_type(text)) if is_structure else text
                )
        return self._known["%" + quote_name(wanted)]

    def _types_in(self, body: str) -> list[str]:
        names = [unquote_name(token[1:]) for token in self._split(body)[1::2] if token[0] == "%"]
        return [name for name in names if name in self.types]

    def without_unlinked(self, node: str) -> str:
        """Named metadata and flags bring nothing in, so what they name may be missing."""
        if "@" not in node:
            return node
        find, unit = self._output.symbols.find, self.unit
        missing = {name for name in globals_in(node) if not find(unit, name) and unit.module.find(name)}
        return null_operands(node, missing) if missing else node

    def finish_nodes(self) -> None:
        nodes = self._output.nodes
        while batch := self.postponed[-_NODES_PER_BATCH:]:
            del self.postponed[-_NODES_PER_BATCH:]
            lines = self.text("\n".join([nodes[number] for number in batch])).split("\n")
            for number, line in zip(batch, lines, strict=True):
                nodes[number] = f"!{number} = {line}"

    def _add_nodes(self, numbers: list[int], depth: int) -> None:
        """Number each in the output. Those that may have an equal are translated first, all in one text."""
        refs, unit, output = self._node_refs, self.unit, self._output
        shareable: dict[int, str] = {}
        for number in filterfalse(refs.__contains__, numbers):
            if number in unit.shared_types:
                other, twin = unit.shared_types[number]
                refs[number] = output.translations[other.index].text(f"!{twin}")
                continue
            if (text := unit.nodes.get(number)) is None:
                raise unit.module.metadata._undefined(number)
            if "\n" in text or "@" in text:
                text = self.without_unlinked(_on_one_line(text) if "\n" in text else text)
            if text.startswith(_NEVER_SHARED) or number in unit.identified_types or depth > _DEEPEST:
                refs[number] = f"!{(slot := len(output.nodes))}"
                self.postponed.append(slot)
                output.nodes.append(text)
            else:
                shareable[number] = text
        if shareable:
            lines = self.text("\n".join(shareable.values()), depth + 1).split("\n")
            for number, line in zip(shareable, lines, strict=True):
                if number not in refs:  # it may be an operand of these too
                    refs[number] = output.add_node(line)

    def function(self, function: Function, header: Clauses) -> str:
        """A definition. A `%name` in it may be a type's or a value's, and only types are to be renamed."""
        body = function._entity.body_text()
        body = without_use_list_orders(body) if "uselistorder" in body else body
        pieces = self._split(f"{rows.join(header)} {{{body}}}")
        tokens = pieces[1::2]
        text = self._joined(pieces)
        renamed = {token for token in tokens if token[0] == "%" and self._known[token] != token}
        if not any(_may_be_local(token[1:].strip('"'), function, body) for token in renamed):
            return text
        names, header, body = _mask_locals(function, header, body)
        text = self.text(f"{rows.join(header)} {{{body}}}")
        return _MASKED_LOCAL.sub(lambda match: names[int(match[1])], text)


def _on_one_line(text: str) -> str:
    return tidy(text).replace("\n", "\\0A")


def _may_be_local(name: str, function: Function, body: str) -> bool:
    if is_numbered(name):
        return True
    position = body.find(name)
    while position >= 0:
        if _DEFINES_LOCAL.match(body, position + len(name)):
            return True
        position = body.find(name, position + 1)
    return name in (function._entity.clause("parameters")) and any(
        p.name == name for p in function.parameters
    )


def _mask_locals(function: Function, header: Clauses, text: str) -> tuple[list[str], Clauses, str]:
    """Give every local a name that no type has. Returns their own names, and the header and the body."""
    body = Body(text, [each.name for each in function.parameters])
    values = [*body.parameters, *body.blocks, *(each for each in body.instructions() if each.ref)]
    names = [value.ref[1:] for value in values]
    for index, value in enumerate(values):
        value.ref = f"%keepmark.local.{index}"
    masked = [
        "".join(space + (f"%keepmark.local.{index}" if kind == "name" else text) for kind, space, text in row)
        for index, row in enumerate(function._entity.parameter_rows())
    ]
    return (
        names,
        rows.replace(header, function._entity.order, "parameters", ["".join(masked)]),
        body.text(),
    )
