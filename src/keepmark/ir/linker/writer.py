"""Writing the linked module."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator
from functools import cache

from keepmark.ir.core.arrays import ANNOTATIONS, CONSTRUCTORS, DESTRUCTORS
from keepmark.ir.core.flags import FLAGS, Behaviour
from keepmark.ir.core.function import Function
from keepmark.ir.core.groups import group_text
from keepmark.ir.core.metadata import Node
from keepmark.ir.core.values import Alias, Global
from keepmark.ir.linker.flags import Merged
from keepmark.ir.linker.problems import Problem, grouped
from keepmark.ir.linker.symbols import SymbolTable
from keepmark.ir.linker.translation import Output
from keepmark.ir.linker.unit import Symbol, Unit
from keepmark.ir.passes.preserved import names_in_assembly
from keepmark.ir.syntax import clauses as rows
from keepmark.ir.syntax.clauses import Clauses
from keepmark.ir.syntax.cursor import Cursor, items_of, split_typed, tidy
from keepmark.ir.syntax.keywords import words
from keepmark.ir.syntax.lexer import is_numbered, quote, quote_metadata_name, quote_name, unused_name

_ONLY_IN_DEFINITIONS = words("linkage value comdat attachment prefix prologue personality dll")
_NOT_IN_COPIES = words("visibility dll preemption")
_LINES_PER_PIECE = 50
_NAME = "\0"
"""Holds the place of a definition's own name, which is not translated like a use."""
_GROWN_BY_A_POINTER = {ANNOTATIONS: 5, CONSTRUCTORS: 3, DESTRUCTORS: 3}
"""How many fields these arrays' elements have today. They once had one fewer."""


class Writer:
    def __init__(self, units: list[Unit], table: SymbolTable) -> None:
        self._table = table
        self._output = Output(units, table)
        self._translations = self._output.translations
        every = (*table.visible.values(), *table.local)
        self._symbols = sorted(
            every, key=lambda s: (s.value._entity.kind, s.unit.index, s.value._entity.position)
        )
        self._unit_of = {unit.module: unit for unit in units}
        self._name_symbols()

    def _name_symbols(self) -> None:
        """A name that other modules can see never changes. A local one gives way with a suffix."""
        taken, suffixes, numbers = set(self._table.visible), dict[str, int](), 0
        for name, symbol in self._table.visible.items():
            symbol.name = name
        self._keep_names_for_assembly(taken)
        for symbol in self._symbols:
            if symbol.name:
                continue
            if is_numbered(symbol.value.name):  # numbers must have no gaps, so each is written, used or not
                symbol.name, numbers = str(numbers), numbers + 1
                self._output.declared[symbol] = None
            else:
                symbol.name = unused_name(symbol.value.name, taken, suffixes)
                taken.add(symbol.name)

    def _keep_names_for_assembly(self, taken: set[str]) -> None:
        """Assembly is not rewritten, so a static that it mentions cannot give way."""
        statics = [each for each in self._symbols if each.linkage == "internal" and not each.copy_linkage]
        counts = Counter(each.value.name for each in self._symbols)
        mentioned = cache(names_in_assembly)
        for symbol in statics:
            name, module = symbol.value.name, symbol.unit.module
            if counts[name] == 1 or is_numbered(name) or name not in mentioned(module):
                continue
            if name not in taken:
                symbol.name = name
                taken.add(name)
                continue
            # Unless it is marked as used, the word may be an instruction or a register.
            is_sure = name in module.used or name in module.compiler_used
            message = (
                f"the assembly of {module.name} mentions its static {symbol.value.ref}, and another module "
                "needs that name too, so the assembly would reach the wrong one. Rename one in its source"
            )
            self._table.problems.append(
                Problem("error" if is_sure else "warning", "assembly-name", name, message)
            )

    def pieces(self, directives: list[str], asm: list[str], flags: list[Merged]) -> Iterator[str]:
        output = self._output
        texts = {symbol: self._definition(symbol) for symbol in self._symbols if symbol.is_defined}
        named = list(self._named_metadata(flags))
        output.finish_nodes()
        while unwritten := [symbol for symbol in output.declared if symbol not in texts]:
            texts |= {symbol: self._declaration(symbol) for symbol in unwritten}
            output.finish_nodes()
        written = [symbol for symbol in self._symbols if symbol in texts]
        comdats = dict.fromkeys(symbol.value.comdat for symbol in written if symbol.is_defined)
        selections = self._table.comdats.selections
        paragraphs = [
            directives,
            [f"module asm {quote(line)}" for line in asm],
            [f"{name} = type {body}" for name, body in output.types.items()],
            [f"${quote_name(name)} = comdat {selections[name]}" for name in comdats if name],
            [texts[symbol] for symbol in written if not isinstance(symbol.value, Function)],
            *([texts[symbol]] for symbol in written if isinstance(symbol.value, Function)),
            [f"attributes {ref} = {group_text(each)}" for each, ref in output.groups.items()],
            named,
            output.nodes,
        ]
        return _joined(lines for lines in paragraphs if lines)

    def _definition(self, symbol: Symbol) -> str:
        value, translation = symbol.value, self._translations[symbol.unit.index]
        header = value._entity.clauses
        if isinstance(value, Function) and symbol.name == value.name and not symbol.copy_linkage:
            return translation.function(value, header)
        if symbol.copy_linkage:
            header = _without(
                rows.replace(header, value._entity.order, "linkage", [symbol.copy_linkage]), _NOT_IN_COPIES
            )
        if symbol.name != value.name and value._entity.clause("comdat") == "comdat":
            header = rows.replace(
                header, value._entity.order, "comdat", [f"comdat(${quote_name(value.name)})"]
            )
        header = rows.replace(header, value._entity.order, "name", [_NAME])
        if symbol.element_types:
            text = self._array(symbol, header)
        elif isinstance(value, Function):
            text = translation.function(value, header)
        elif symbol.copies:
            text = translation.text_with_copies(rows.join(header), symbol.copies)
        else:
            text = translation.text(rows.join(header))
        return text.replace(_NAME, "@" + quote_name(symbol.name), 1)

    def _declaration(self, symbol: Symbol) -> str:
        value = symbol.value
        if isinstance(value, Alias):
            text = _declaration_for_alias(value)
        else:
            header = rows.replace(value._entity.clauses, value._entity.order, "name", [_NAME])
            if value.is_definition:
                header = _without(header, _ONLY_IN_DEFINITIONS)
                kind, word = (
                    ("keyword", "declare") if isinstance(value, Function) else ("linkage", "external")
                )
                header = rows.replace(header, value._entity.order, kind, [word])
            text = rows.join(_without_parameter_names(value, header))
        return (
            self._translations[symbol.unit.index].text(text).replace(_NAME, "@" + quote_name(symbol.name), 1)
        )

    def _array(self, symbol: Symbol, header: Clauses) -> str:
        fields = _GROWN_BY_A_POINTER.get(symbol.name)
        types = [
            (self._translations[unit.index].text(text), unit.name) for unit, text in symbol.element_types
        ]
        types = [(_widened(text, fields, "ptr"), file) for text, file in types]
        element_type = types[0][0]
        if len({"".join(text.split()) for text, _ in types}) > 1:
            message = f"{symbol.value.ref} cannot be appended to, because its elements have different types"
            self._table.problems.append(
                Problem("error", "appending-conflict", symbol.name, message, grouped(types))
            )
        values = [split_typed(self._translations[unit.index].text(text))[1] for unit, text in symbol.elements]
        elements = ", ".join(f"{element_type} {_widened(text, fields, 'ptr null')}" for text in values)
        array = f"[{len(values)} x {element_type}] " + (f"[{elements}]" if values else "zeroinitializer")
        header = rows.replace(_without(header, ("value",)), symbol.value._entity.order, "type", [_NAME])
        before, between, after = self._translations[symbol.unit.index].text(rows.join(header)).split(_NAME, 2)
        return before + _NAME + between + array + after

    def _named_metadata(self, flags: list[Merged]) -> Iterator[str]:
        lists: dict[str, dict[str, None]] = {FLAGS: dict.fromkeys(map(self._flag, flags))} if flags else {}
        for translation in self._translations:
            for name, operands in translation.unit.module.named_metadata.items():
                if name != FLAGS:
                    lists.setdefault(name, {}).update(dict.fromkeys(map(translation.text, operands)))
        for name, nodes in lists.items():
            yield f"!{quote_metadata_name(name)} = {Node('', tuple(nodes))}"

    def _flag(self, merged: Merged) -> str:
        flag = merged.flag
        if flag.behaviour in (Behaviour.APPEND, Behaviour.APPEND_UNIQUE):
            operands = tuple(self._operand(item, self._unit_of[module]) for item, module in merged.items)
            value = self._output.add_node(str(Node("", operands)))
        else:
            value = self._operand(flag.text, self._unit_of[merged.module])
        return self._output.add_node(f"!{{i32 {flag.behaviour.value}, !{quote(flag.key)}, {value}}}")

    def _operand(self, text: str, unit: Unit) -> str:
        """Part of a flag's value. Its tuples were written in place to compare them, and get numbers again."""
        translation = self._translations[unit.index]
        if not text.startswith("!{"):
            return translation.text(translation.without_unlinked(f"!{{{text}}}"))[2:-1]
        operands = [self._operand(operand, unit) for operand in Node.parse(text).operands]
        return self._output.add_node(str(Node("", tuple(operands))))


def _joined(paragraphs: Iterable[list[str]]) -> Iterator[str]:
    for index, lines in enumerate(paragraphs):
        yield "\n" if index else ""
        for start in range(0, len(lines), _LINES_PER_PIECE):
            yield "\n".join([*lines[start : start + _LINES_PER_PIECE], ""])


def _without(header: Clauses, kinds: Container[str]) -> Clauses:
    return tuple(clause for clause in header if clause.kind not in kinds)


def _without_parameter_names(value: Global, header: Clauses) -> Clauses:
    """They mean nothing in a declaration, and could be taken for types."""
    if not isinstance(value, Function) or "%" not in (value._entity.clause("parameters")):
        return header
    parameters = "".join(rows.join(_without(row, ("name",))) for row in value._entity.parameter_rows())
    return rows.replace(header, value._entity.order, "parameters", [parameters])


def _declaration_for_alias(alias: Alias) -> str:
    type_ = alias.value_type
    space = f" addrspace({alias.address_space})" if alias.address_space else ""
    cursor = Cursor(type_)
    if cursor.token in ("[", "{", "<"):
        cursor.skip_brackets()
    else:
        cursor.take()
    if cursor.accept("addrspace"):
        cursor.skip_parentheses()
    if cursor.token == "(" and not type_.startswith("target"):
        return f"declare {type_[: cursor.end]} {_NAME}{type_[cursor.start :]}{space}"
    return f"{_NAME} = external {alias._entity.clause('thread_local')}{space} global {type_}"


def _widened(aggregate: str, fields: int | None, last: str) -> str:
    if fields is None or not aggregate.startswith("{") or len(items := items_of(aggregate)) != fields - 1:
        return aggregate
    return tidy(f"{{ {', '.join(items)}, {last} }}")
