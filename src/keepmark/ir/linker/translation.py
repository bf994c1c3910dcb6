"""Translating the text of an input into the output's terms: its globals, types, groups and metadata nodes.

Each token is worked out the first time it is met, and what it needs is added to the output then. So the
output holds only what is used. Equal types, groups and nodes are written once.
"""

from __future__ import annotations

import re
from collections.abc import Callable

from keepmark.ir.body import Body
from keepmark.ir.core.attributes import AttributeSet
from keepmark.ir.core.function import Function
from keepmark.ir.core.metadata import null_operands
from keepmark.ir.linker.problems import LinkError, Problem
from keepmark.ir.linker.symbols import SymbolTable
from keepmark.ir.linker.unit import Symbol, Unit
from keepmark.ir.syntax import clauses as rows
from keepmark.ir.syntax.clauses import Clauses
from keepmark.ir.syntax.cursor import printed_type, tidy
from keepmark.ir.syntax.lexer import COMMENT, NAME, SPACE, STRING, is_numbered, quote_name, unquote_name
from keepmark.ir.syntax.references import globals_in

_SUFFIX = re.compile(r"(?<=.)\.[0-9]+\Z")
_DEFINES_LOCAL = re.compile(r'"?\s*[=:]')
_MASKED_LOCAL = re.compile(r"keepmark\.local\.([0-9]+)")
_MEMBER_FUNCTION = re.compile(
    r'!DISubprogram\((?:name: "[^"]*+", )?linkageName: ("[^"]++"), scope: (![0-9]+)'
)


def _pairs_pattern(local: str) -> re.Pattern[str]:
    """Splits text into (what needs no translating, token) pairs."""
    token = rf"@{NAME}|[!#]\s*+[0-9]++|%{local}"
    # The name after the comma of a `blockaddress` is a block's, never a type's.
    block = rf"(?<=blockaddress\()@{NAME},\s*+%{NAME}"
    return re.compile(rf'((?>(?:[^"@!#%;/]++|{STRING}|{COMMENT}|(?!{token})[@!#%/])*))({block}|{token}|"|\Z)')


_PAIRS = _pairs_pattern(rf"(?![0-9]){NAME}")
_PAIRS_WITH_NUMBERS = _pairs_pattern(NAME)


class Output:
    """The types, groups and nodes of the linked module."""

    def __init__(self, units: list[Unit], symbols: SymbolTable) -> None:
        self.symbols = symbols
        self.types: dict[str, str] = {}
        self.type_names: dict[str, str] = {}
        self.groups: dict[AttributeSet, str] = {}
        self.nodes: list[str] = []
        self.node_refs: dict[object, str] = {}
        self.declared: dict[Symbol, None] = {}
        self.unwritten: list[tuple[Translation, int, int]] = []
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

    def add_node(self, text: str, key: object = None) -> str:
        """The reference to a node that is not distinct."""
        ref = self.node_refs.get(key or text)
        if ref is None:
            ref = self.node_refs[key or text] = f"!{len(self.nodes)}"
            self.nodes.append(text)
        return ref

    def finish_nodes(self) -> None:
        while self.unwritten:
            translation, number, slot = self.unwritten.pop()
            self.nodes[slot] = translation.text(translation.node_text(number))


class Translation(dict[str, str]):
    """What each token of one input becomes."""

    def __init__(self, output: Output, unit: Unit) -> None:
        super().__init__({"": "", '"': '"'})
        self._output, self.unit = output, unit
        self.types = dict(unit.module.types)
        self._split: Callable[[str], list[tuple[str, str]]] = (
            _PAIRS_WITH_NUMBERS if any(map(is_numbered, self.types)) else _PAIRS
        ).findall

    def text(self, text: str, overrides: dict[str, Symbol] | None = None) -> str:
        pairs = self._split(text)
        if overrides:
            copies = {token: overrides.get(unquote_name(token[1:])) for _, token in pairs if token[:1] == "@"}
            return "".join(
                before
                + (self._reference(copy, copy.value.name) if (copy := copies.get(token)) else self[token])
                for before, token in pairs
            )
        return "".join([before + self[token] for before, token in pairs])

    def __missing__(self, token: str) -> str:
        sigil, rest = token[0], token[1:]
        if sigil == "!":
            result = self._node(token)
        elif sigil == "#":
            attributes = self.unit.module._groups.resolve((token,))
            if "preallocated" in attributes:  # the one attribute of a function that names a type
                attributes = AttributeSet.parse(self.text(str(attributes)))
            groups = self._output.groups
            result = groups.setdefault(attributes, f"#{len(groups)}") if attributes else ""
        elif sigil == "%":
            result = self._type(unquote_name(rest)) if unquote_name(rest) in self.types else token
        elif block := re.fullmatch(rf"(@{NAME})(,{SPACE}%{NAME})", token):
            result = self[block[1]] + block[2]
        else:
            symbol = self._output.symbols.find(self.unit, unquote_name(rest))
            if symbol is None:
                raise self.unit.undefined(unquote_name(rest))
            result = self._reference(symbol, unquote_name(rest))
        self[token] = result
        return result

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
            token, body = "%" + quote_name(name), tidy(owner.types[name])
            complete = self._output.complete_types.get(_SUFFIX.sub("", name)) if body == "opaque" else None
            parts = [complete] if complete else [(owner, part) for part in owner._types_in(body)]
            missing = [(each, part) for each, part in parts if "%" + quote_name(part) not in each]
            if missing and (id(owner), name) in entered:
                message = f"the type {token} in {owner.unit.name} would hold itself"
                raise LinkError([Problem("error", "recursive-type", name, message)])
            entered.add((id(owner), name))
            if missing:
                stack += missing
                continue
            stack.pop()
            if complete:
                owner[token] = complete[0]["%" + quote_name(complete[1])]
            elif token not in owner:
                text, is_structure = owner.text(body), body.startswith(("{", "<{", "opaque"))
                owner[token] = self._output.add_type(name, printed_type(text)) if is_structure else text
        return self["%" + quote_name(wanted)]

    def _types_in(self, body: str) -> list[str]:
        names = [unquote_name(token[1:]) for _, token in self._split(body) if token[:1] == "%"]
        return [name for name in names if name in self.types]

    def node_text(self, number: int) -> str:
        text = self.unit.nodes.get(number)
        if text is None:
            raise self.unit.module.metadata._undefined(number)
        return self.without_unlinked(tidy(text) if "\n" in text else text)

    def without_unlinked(self, node: str) -> str:
        """Named metadata and flags bring nothing in, so what they name may be missing."""
        if "@" not in node:
            return node
        find, unit = self._output.symbols.find, self.unit
        missing = {name for name in globals_in(node) if not find(unit, name) and unit.module.find(name)}
        return null_operands(node, missing) if missing else node

    def _reserve(self, number: int) -> str:
        """Number a node now and write it later: it is distinct, or in a cycle."""
        output = self._output
        output.unwritten.append((self, number, len(output.nodes)))
        output.nodes.append("")
        ref = self[f"!{number}"] = f"!{len(output.nodes) - 1}"
        return ref

    def _node(self, wanted: str) -> str:
        """Depth first, with a stack of our own: a node can be compared once all its operands are known."""
        output, unit = self._output, self.unit
        stack = [wanted]
        entered: dict[str, list[tuple[str, str]]] = {}
        while stack:
            token = stack[-1]
            if token in self:
                stack.pop()
            elif token in entered:
                self[stack.pop()] = self._share(entered.pop(token))
            elif token != f"!{(number := int(token[1:21]))}":  # as `! 07` is
                self[token] = self[f"!{number}"]
            elif number in unit.shared_types:
                other, twin = unit.shared_types[number]
                self[token] = output.translations[other.index][f"!{twin}"]
            elif number in unit.identified_types or (text := self.node_text(number))[0] == "d":
                self._reserve(number)
            else:
                pairs = self._split(text)
                missing = [operand for _, operand in pairs if operand not in self and operand[0] == "!"]
                if not missing:
                    self[stack.pop()] = self._share(pairs)
                    continue
                entered[token] = pairs
                for operand in entered.keys() & missing:
                    self._reserve(int(operand[1:21]))
                stack += missing
        return self[wanted]

    def _share(self, pairs: list[tuple[str, str]]) -> str:
        text = "".join([before + self[token] for before, token in pairs])
        # A class declares a method once, however differently two modules spell the path of its header.
        member = _MEMBER_FUNCTION.match(text)
        return self._output.add_node(text, member and member.groups())

    def function(self, function: Function, header: Clauses) -> str:
        """A definition. A `%name` in it may be a type's or a value's, and only types are to be renamed."""
        body = function._entity.body_text()
        pairs = self._split(f"{rows.join(header)} {{{body}}}")
        renamed = {token for _, token in pairs if token[:1] == "%" and self[token] != token}
        if not any(_may_be_local(token[1:].strip('"'), function, body) for token in renamed):
            return "".join([before + self[token] for before, token in pairs])
        names, header, body = _mask_locals(function, header)
        text = self.text(f"{rows.join(header)} {{{body}}}")
        return _MASKED_LOCAL.sub(lambda match: names[int(match[1])], text)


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


def _mask_locals(function: Function, header: Clauses) -> tuple[list[str], Clauses, str]:
    """Give every local a name that no type has. Returns their own names, and the header and the body."""
    body = Body(function._entity.body_text(), [each.name for each in function.parameters])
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
