"""A module: its globals by name, and a view onto each thing that can be edited."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, TypeVar

from keepmark.ir import editing, repairs
from keepmark.ir.arrays import COMPILER_USED, USED, UsedList
from keepmark.ir.collector import collection_paused
from keepmark.ir.comdats import Comdats
from keepmark.ir.dialect import Dialect, address_space_of
from keepmark.ir.document import Document, Entity, Kind, Statement
from keepmark.ir.errors import IRError, Origin, ParseError
from keepmark.ir.function import Function
from keepmark.ir.groups import AttributeGroups
from keepmark.ir.lexer import is_numbered, quote, quote_name, unquote
from keepmark.ir.metadata import Metadata, NamedMetadata
from keepmark.ir.reader import Reader
from keepmark.ir.references import Rewrite
from keepmark.ir.table import Table
from keepmark.ir.values import Alias, Global, Variable

if TYPE_CHECKING:
    from keepmark.ir.annotations import Annotations
    from keepmark.ir.flags import Flags

__all__ = ["Module"]

_T = TypeVar("_T")
_DIRECTIVES = {
    Kind.SOURCE_FILENAME: "source_filename = ",
    Kind.DATA_LAYOUT: "target datalayout = ",
    Kind.TRIPLE: "target triple = ",
}


class Module:
    """LLVM IR that writes back byte for byte all that was not edited. `name` is its file, for messages."""

    def __init__(self, text: str = "", name: str = "<text>") -> None:
        self.name = name
        self.origin = Origin(name, text)
        self.dialect = Dialect(text, name)
        self.document = Document("\r\n" if text[: text.find("\n") + 1].endswith("\r\n") else "\n")
        self._globals: dict[str, Global] = {}
        self._functions: dict[str, Function] = {}
        self._variables: dict[str, Variable] = {}
        self._aliases: dict[str, Alias] = {}
        self._released: set[Global] = set()
        self._suffixes: dict[str, int] = {}
        self._uses_changed = self._names_changed = False
        with collection_paused():
            self._read()
        self.attribute_groups = AttributeGroups(self.document, text)
        self.comdats = Comdats(self.document, self._globals.values())
        self.metadata = Metadata(self.document, self.origin)
        self.named_metadata = NamedMetadata(self.document, self.metadata)
        self.used = UsedList(self, USED)
        self.compiler_used = UsedList(self, COMPILER_USED)

    def _read(self) -> None:
        reader = Reader(self.origin)
        for entity in reader:
            if isinstance(entity, Global):
                taken = entity.ref if entity.name in self._globals else None
                self._enrol(entity)
            else:
                taken = self._name_taken(entity)
            if taken:
                raise self.origin.error(
                    entity.position[0], f"expected a new name: {taken} is already defined"
                )
            self.document.append(entity)
        self.document.tail = self.origin.source[reader.position :]

    def _name_taken(self, entity: Entity) -> str | None:
        if isinstance(entity, Statement) and entity.kind in (Kind.TYPE, Kind.COMDAT):
            return entity.head[0] + entity.name if entity.name in self.document.named(entity.kind) else None
        return None

    def _enrol(self, value: Global) -> None:
        name, value.module = value.name, self
        self._globals[name] = value
        if isinstance(value, Function):
            self._functions[name] = value
        elif isinstance(value, Variable):
            self._variables[name] = value
        elif isinstance(value, Alias):
            self._aliases[name] = value

    @property
    def globals(self) -> Mapping[str, Global]:
        """Every function, variable, alias and ifunc, by name."""
        self._sweep_globals()
        return Table(self._globals)

    @property
    def functions(self) -> Mapping[str, Function]:
        return Table(self._functions)

    @property
    def variables(self) -> Mapping[str, Variable]:
        self._sweep_globals()
        return Table(self._variables)

    @property
    def aliases(self) -> Mapping[str, Alias]:
        """Aliases and ifuncs."""
        return Table(self._aliases)

    @property
    def types(self) -> Mapping[str, str]:
        """The body of each named type."""
        return MappingProxyType({each.name: each.value for each in self.document.statements(Kind.TYPE)})

    @cached_property
    def annotations(self) -> Annotations:
        from keepmark.ir.annotations import Annotations

        return Annotations(self)

    @cached_property
    def flags(self) -> Flags:
        from keepmark.ir.flags import Flags

        return Flags(self)

    def find(self, name: str) -> Global | None:
        return self._globals.get(name)

    def resolve(self, value: str | Global) -> Global:
        """The global of this name, or this global if it is still in the module."""
        name = value if isinstance(value, str) else value.name
        found = self._globals.get(name)
        if found is None or not (isinstance(value, str) or found is value):
            raise IRError(f"{self.name} has no global named {name!r}")
        return found

    def error_at(self, text: str, message: str) -> ParseError:
        """An error at the first place where the source says `text`."""
        return self.origin.error(max(self.origin.source.find(text), 0), message)

    def _directive(self, kind: Kind) -> str | None:
        statements = self.document.statements(kind)
        return unquote(statements[-1].value) if statements else None

    def _set_directive(self, kind: Kind, text: str) -> None:
        if statements := self.document.statements(kind):
            statements[-1].value = quote(text)
        else:
            self.document.insert(Statement(kind, "", _DIRECTIVES[kind], quote(text)))

    @property
    def triple(self) -> str | None:
        return self._directive(Kind.TRIPLE)

    @triple.setter
    def triple(self, triple: str) -> None:
        self._set_directive(Kind.TRIPLE, triple)

    @property
    def data_layout(self) -> str | None:
        return self._directive(Kind.DATA_LAYOUT)

    @data_layout.setter
    def data_layout(self, layout: str) -> None:
        self._set_directive(Kind.DATA_LAYOUT, layout)

    @property
    def source_filename(self) -> str | None:
        return self._directive(Kind.SOURCE_FILENAME)

    @property
    def asm(self) -> list[str]:
        """The lines of `module asm`."""
        return [unquote(statement.value) for statement in self.document.statements(Kind.ASM)]

    def add_asm(self, line: str) -> None:
        self.document.insert(Statement(Kind.ASM, "", "module asm ", quote(line)))

    def address_space(self, clause: str | None) -> int:
        """The number in `addrspace(1)`, or the one that the data layout gives to `addrspace("G")`."""
        if clause and '"' in clause:
            match = re.search(
                rf"(?:\A|-){re.escape(unquote(clause.rstrip(') ')))}([0-9]+)", self.data_layout or ""
            )
            return int(match[1]) if match else 0
        return address_space_of(clause) if clause else 0

    def fresh_name(self, hint: str) -> str:
        """`hint`, with a number after it if a global has that name."""
        name = hint
        while name in self._globals:
            self._suffixes[hint] = self._suffixes.get(hint, 0) + 1
            name = f"{hint}.{self._suffixes[hint]}"
        return name

    def add(self, text: str) -> Global:
        """Add one function, variable, alias or ifunc, written as IR: `declare void @f(ptr)`."""
        text = text.strip().replace("\r\n", "\n").replace("\n", self.document.newline)
        entities = list(Reader(Origin("<text>", text)))
        if len(entities) != 1 or not isinstance(value := entities[0], Global):
            raise IRError(f"expected one function, variable or alias, not {text[:60]!r}")
        if value.name in self._globals:
            raise IRError(f"{self.name} already has a global named {value.name!r}")
        self.document.insert(value)
        self._enrol(value)
        self._uses_changed = True
        self._names_changed |= is_numbered(value.name)
        return value

    def declare(self, name: str, return_type: str, parameter_types: Iterable[str] = ()) -> Function:
        """The function `name`, which is declared with this signature if the module does not have it."""
        function = self.find(name) or self.add(
            f"declare {return_type} @{quote_name(name)}({', '.join(parameter_types)})"
        )
        if not isinstance(function, Function):
            raise IRError(f"{function.ref} is not a function in {self.name}")
        return function

    def rename(self, names: Mapping[str, str]) -> None:
        """Give globals new names, in every use. Each call reads the whole module, so rename many at once."""
        values = editing.rename(self, names)
        for value, name in values.items():
            value._name = name
        everything = list(self._globals.values())
        for table in (self._globals, self._functions, self._variables, self._aliases):
            table.clear()
        for value in everything:
            self._enrol(value)
        self._names_changed = True

    def replace(self, old: str | Global, new: str | Global) -> None:
        """Make all that uses `old` use `new`, annotations and used lists included, and remove `old`."""
        editing.replace(self, self.resolve(old), self.resolve(new))

    def remove(self, *values: str | Global) -> None:
        """Remove globals, with their annotations and places in used lists. Nothing else may refer to them."""
        editing.remove(self, list(dict.fromkeys(map(self.resolve, values))))

    def rewrite(self, change: Rewrite) -> None:
        """Pass all text that can name a global through `change`. To rename one, use `rename`."""
        for entity in self.document:
            entity.rewrite(change)
        self.metadata.forget_index()

    def discard(self, values: Iterable[Global]) -> None:
        """Take out globals that are known to have no uses."""
        for value in values:
            text = value.text()
            self.attribute_groups.release(text)
            self.metadata.release(text)
            if comdat := value.comdat:
                self.comdats.release(comdat)
            self.document.remove(value)
            for table in (self._globals, self._functions, self._variables, self._aliases):
                table.pop(value.name, None)
            self._uses_changed = self._names_changed = True

    def release(self, names: Iterable[str]) -> None:
        """Have these constants of annotations go, unless something still refers to them."""
        self._released.update(value for name in names if (value := self._globals.get(name)))

    def uses_changed(self) -> None:
        self._uses_changed = True

    def _sweep_globals(self) -> None:
        while self._released:
            released, self._released = self._released, set()
            editing.remove_orphans(self, [value for value in released if self.find(value.name) is value])

    def text(self) -> str:
        return "".join(self.pieces())

    def pieces(self) -> Iterable[str]:
        """The text, without the cost of one long string."""
        self._sweep_globals()
        self.comdats.sweep()
        self.attribute_groups.sweep()
        self.metadata.sweep()
        return repairs.write(self, self._uses_changed, self._names_changed)

    __str__ = text

    def copy(self) -> Module:
        """An independent module with the same text, and without transient annotations."""
        twin = Module(self.text(), self.name)
        twin.dialect = copy(self.dialect)
        return twin

    def bitcode(self) -> bytes:
        """The module as LLVM 22 bitcode. It is verified first."""
        from keepmark.ir import llvm

        return self._through_llvm(llvm.assemble)

    def verify(self) -> None:
        """Raise an `IRError` unless LLVM's parser and verifier accept the module."""
        from keepmark.ir import llvm

        self._through_llvm(llvm.verify)

    def _through_llvm(self, action: Callable[[str, str], _T]) -> _T:
        text = self.text()
        if text == self.origin.source:
            return action(self.name, text)
        try:
            return action(f"{self.name} (as edited)", text)
        except ParseError as error:
            try:  # lines have moved: if the fault was there before, show it where the user can find it
                action(self.name, self.origin.source)
            except ParseError as original:
                raise (original if original.message == error.message else error) from None
            except IRError:
                pass
            raise

    def save(self, path: str | os.PathLike[str], *, bitcode: bool | None = None) -> None:
        """Write a file, all or nothing: bitcode if its name ends in `.bc`, `.o` or `.obj`, else text."""
        from keepmark.ir import storage

        storage.save(self, path, bitcode)

    def __repr__(self) -> str:
        return f"<Module {self.name}>"
