"""The part of a module that used lists, annotations and flags build on: its text and its globals."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, MutableMapping, Sequence
from functools import cached_property
from types import MappingProxyType

from keepmark.ir.core.abi import code_generation_of
from keepmark.ir.core.attributes import Attribute, AttributeSet
from keepmark.ir.core.comdats import Comdats
from keepmark.ir.core.function import Function
from keepmark.ir.core.groups import AttributeGroups
from keepmark.ir.core.metadata import Metadata, NamedMetadata, null_operands
from keepmark.ir.core.targets import FEATURES, shared_features
from keepmark.ir.core.values import Alias, Global, Variable
from keepmark.ir.core.views import Table
from keepmark.ir.errors import IRError, Origin, ParseError
from keepmark.ir.readonly import read_only
from keepmark.ir.syntax.cursor import Cursor, printed_type
from keepmark.ir.syntax.dialect import Dialect, address_space_of, with_typed_pointers
from keepmark.ir.syntax.document import Document, Entity, Kind, Statement
from keepmark.ir.syntax.entities import GlobalEntity
from keepmark.ir.syntax.lexer import (
    INERT,
    NAME,
    is_numbered,
    quote,
    quote_name,
    unquote,
    unquote_name,
    unused_name,
)
from keepmark.ir.syntax.reader import Reader
from keepmark.ir.syntax.references import Rewrite, globals_in, may_mention, renaming

_CLASSES: dict[Kind, type[Global]] = {Kind.FUNCTION: Function, Kind.VARIABLE: Variable, Kind.ALIAS: Alias}
_NAMED_TYPE = re.compile(rf"{INERT}|%({NAME})")
_UNIQUE = (Kind.TYPE, Kind.COMDAT)
_DIRECTIVES = {
    Kind.SOURCE_FILENAME: "source_filename = ",
    Kind.DATA_LAYOUT: "target datalayout = ",
    Kind.TRIPLE: "target triple = ",
}


class BaseModule:
    comdats: Comdats = read_only("_comdats")
    metadata: Metadata = read_only("_metadata")
    named_metadata: MutableMapping[str, Sequence[str]] = read_only("_named_metadata")

    def __init__(self, text: str = "", name: str = "<text>") -> None:
        self.name = name
        self._origin = Origin(name, text)
        self._dialect = Dialect(text, name)
        self._document = Document("\r\n" if text[: text.find("\n") + 1].endswith("\r\n") else "\n")
        self._globals: dict[str, Global] = {}
        self._released: set[Global] = set()
        self._new_functions: set[Function] = set()
        """Those that `define` and `declare` made. Nothing outside the module counts on their ABI yet."""
        self._suffixes: dict[str, int] = {}
        self._uses_changed = self._names_changed = self._addresses_changed = False
        self._read()
        self._dialect.triple = self.triple or ""
        self._groups = AttributeGroups(self._document, text)
        self._comdats = Comdats(self._document, self._dialect)
        self._metadata = Metadata(self._document, self._origin, self._suit_node)
        self._named_metadata = NamedMetadata(self._document, self.metadata)

    def _read(self) -> None:
        reader, named = Reader(self._origin), self._document.named
        for entity in reader:
            if isinstance(entity, GlobalEntity):
                if entity.name in self._globals:
                    raise self._redefinition(entity, "@", entity.name)
                self._enrol(entity)
            elif (
                isinstance(entity, Statement) and entity.kind in _UNIQUE and entity.name in named(entity.kind)
            ):
                raise self._redefinition(entity, entity.head[0], entity.name)
            self._document.append(entity)
        self._document.tail = self._origin.source[reader.position :]

    def _redefinition(self, entity: Entity, sigil: str, name: str) -> ParseError:
        message = f"expected a new name: {sigil}{quote_name(name)} is already defined"
        return self._origin.error(entity.position[0], message)

    def _enrol(self, entity: GlobalEntity) -> Global:
        value = self._globals[entity.name] = _CLASSES[entity.kind](self, entity)
        return value

    @property
    def globals(self) -> Mapping[str, Global]:
        """Every function, variable, alias and ifunc, by name."""
        self._sweep_globals()
        return Table(self._globals, Global)

    @property
    def functions(self) -> Mapping[str, Function]:
        return Table(self._globals, Function)

    @property
    def variables(self) -> Mapping[str, Variable]:
        self._sweep_globals()
        return Table(self._globals, Variable)

    @property
    def aliases(self) -> Mapping[str, Alias]:
        """Aliases and ifuncs."""
        return Table(self._globals, Alias)

    @property
    def types(self) -> Mapping[str, str]:
        """The body of each named type."""
        return MappingProxyType({each.name: each.value for each in self._document.statements(Kind.TYPE)})

    @property
    def attribute_groups(self) -> Mapping[int, AttributeSet]:
        """Each `attributes #N`, as things are now."""
        self._groups.sweep()
        return MappingProxyType(dict(self._groups.sets))

    @property
    def llvm_version(self) -> int | None:
        """The release of LLVM that edits must suit; None if the text does not show it."""
        return self._dialect.version

    @llvm_version.setter
    def llvm_version(self, version: int | None) -> None:
        self._dialect.version = version

    @property
    def has_typed_pointers(self) -> bool:
        """Whether an edit should write `i8*` and not `ptr`."""
        return self._dialect.writes_typed_pointers

    def find(self, name: str) -> Global | None:
        return self._globals.get(name)

    def _resolve(self, value: str | Global) -> Global:
        """The global of this name, or this global if it is still in the module."""
        name = value if isinstance(value, str) else value.name
        found = self._globals.get(name)
        if found is None or not (isinstance(value, str) or found is value):
            raise IRError(f"{self.name} has no global named {name!r}")
        return found

    def _directive(self, kind: Kind) -> str | None:
        statements = self._document.statements(kind)
        return unquote(statements[-1].value) if statements else None

    def _set_directive(self, kind: Kind, text: str) -> None:
        if statements := self._document.statements(kind):
            statements[-1].value = quote(text)
        else:
            self._document.insert(Statement(kind, "", _DIRECTIVES[kind], quote(text)))

    @property
    def triple(self) -> str | None:
        return self._directive(Kind.TRIPLE)

    @triple.setter
    def triple(self, triple: str) -> None:
        self._set_directive(Kind.TRIPLE, triple)
        self._dialect.triple = triple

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
    def asm(self) -> tuple[str, ...]:
        """The lines of `module asm`."""
        return tuple(unquote(statement.value) for statement in self._document.statements(Kind.ASM))

    def add_asm(self, line: str) -> None:
        self._document.insert(Statement(Kind.ASM, "", "module asm ", quote(line)))

    def _address_space(self, clause: str) -> int:
        """The number in `addrspace(1)`, or the one that the data layout gives to `addrspace("G")`."""
        if '"' not in clause:
            return address_space_of(clause)
        letter = re.escape(unquote(clause.rstrip(") ")))
        match = re.search(rf"(?:\A|-){letter}([0-9]+)", self.data_layout or "")
        return int(match[1]) if match else 0

    def fresh_name(self, hint: str) -> str:
        """`hint`, with a number after it if a global has that name."""
        return unused_name(hint, self._globals, self._suffixes)

    def add(self, text: str) -> Global:
        """Add one function, variable, alias or ifunc, written as IR: `declare void @f(ptr)`."""
        self._dialect.check_words(text)
        return self._add(text)

    def _add(self, text: str) -> Global:
        """Add a global whose text is known to suit the module's LLVM."""
        text = text.strip().replace("\r\n", "\n").replace("\n", self._document.newline)
        entities = list(Reader(Origin("<text>", text)))
        if len(entities) != 1 or not isinstance(entity := entities[0], GlobalEntity):
            raise IRError(f"expected one function, variable or alias, not {text[:60]!r}")
        self._check_unused(entity.name)
        self._document.insert(entity)
        self._uses_changed = True
        self._names_changed |= is_numbered(entity.name)
        return self._enrol(entity)

    def _check_unused(self, name: str) -> None:
        if name in self._globals:
            raise IRError(f"{self.name} already has a global named {name!r}")

    def _suit_node(self, text: str) -> str:
        """A new metadata node as the module's LLVM reads it. `Module` translates pointers here."""
        return text

    def add_type(self, name: str, body: str = "opaque") -> str:
        """Name a structure, or give an opaque one its body. Returns how the type is written: `%name`."""
        self._dialect.check_words(body)
        if not name or is_numbered(name):
            raise IRError(f"a type cannot be named {name!r}")
        if (body := printed_type(body)) != "opaque":
            cursor = Cursor(body)
            if cursor.take_type() != body or not body.startswith(("{", "<{")) or body.endswith("*"):
                raise IRError(f"a named type is a structure, such as {{ i32, ptr }}, or opaque; not {body!r}")
        body, ref = with_typed_pointers(body) if self._dialect.lacks_ptr else body, "%" + quote_name(name)
        self._check_types(body, also=name)
        statements = self._document.named(Kind.TYPE).get(name)
        if not statements:
            self._document.insert(Statement(Kind.TYPE, name, f"{ref} = type ", body))
        elif statements[0].value == "opaque":
            statements[0].value = body
        elif body not in ("opaque", printed_type(statements[0].value)):
            raise IRError(f"{self.name} already has the type {ref}, as {statements[0].value}")
        return ref

    def _check_types(self, *types: str, also: str = "") -> None:
        """Refuse types that name a structure which the module does not have."""
        for spelling in filter(None, _NAMED_TYPE.findall(" ".join(types))):
            if (name := unquote_name(spelling)) != also and name not in self._document.named(Kind.TYPE):
                raise IRError(f"{self.name} has no type named %{spelling}: add it with add_type")

    @cached_property
    def _shared_attributes(self) -> AttributeSet:
        """What all the module's definitions say about the target and the platform."""
        sets = Counter(each.attributes.frozen for each in self.functions.values() if each.is_definition)
        shared = set.intersection(*(set(each.members) for each in sets)) if sets else set()
        if features := shared_features([str(each.get(FEATURES, "")) for each in sets.elements()]):
            shared.add(Attribute(FEATURES, features, is_string=True))
        # These describe one function's own interface, even if every function here happens to have them.
        own = ("aarch64_", "min-legal-vector-width")
        return code_generation_of(AttributeSet(each for each in shared if not each.name.startswith(own)))

    def declare(self, name: str, return_type: str, parameter_types: Iterable[str] = ()) -> Function:
        """The function `name`, which is declared with this signature if the module does not have it."""
        parameters, known = ", ".join(parameter_types), self.find(name)
        if not known:
            self._check_types(return_type, parameters)
        function = known or self.add(f"declare {return_type} @{quote_name(name)}({parameters})")
        if not isinstance(function, Function):
            raise IRError(f"{function.ref} is not a function in {self.name}")
        if not known:
            self._adopt_new(function)
        return function

    def _adopt_new(self, function: Function) -> None:
        self._new_functions.add(function)

    def rename(self, names: Mapping[str, str]) -> None:
        """Give globals new names, in every use. Each call reads the whole module, so rename many at once."""
        values = {self._resolve(old): f'"{new}"' if is_numbered(new) else new for old, new in names.items()}
        taken = set()
        for value, new in values.items():
            is_reserved = new.startswith("llvm.") and isinstance(value, Function) and value.is_definition
            if not new or "\0" in new or is_reserved:
                raise IRError(f"{value.ref} cannot be named {new!r}")
            if new in taken or (self.find(new) and new not in names):
                raise IRError(f"{self.name} already has a global named {new!r}")
            taken.add(new)
        for value in values:
            if isinstance(value, Function):
                value._stand_in_for(value.name)
            if value._entity.clause("comdat") == "comdat":  # a bare `comdat` would follow the name
                value.comdat = value.name
        # COFF needs a comdat to have the name of one of its members, so that one comes last and wins.
        in_order = sorted(values.items(), key=lambda pair: pair[0].name == pair[0].effective_comdat)
        self.comdats._rename(
            {
                comdat: new
                for value, new in in_order
                if (comdat := value.effective_comdat) and (comdat == value.name or not value.is_local)
            }
        )
        self._rewrite(renaming({value.name: new for value, new in values.items()}))
        for value, new in values.items():
            value._entity.set_clause("name", "@" + quote_name(new))  # it may have been `@""`
            value._entity.name = new
        everything = {value.name: value for value in self._globals.values()}
        self._globals.clear()
        self._globals.update(everything)
        self._names_changed = True

    def _rewrite(self, change: Rewrite) -> None:
        """Pass all text that can name a global through `change`."""
        for entity in self._document:
            entity.rewrite(change)
        self.metadata._forget_index()

    def _discard(self, values: Iterable[Global]) -> None:
        """Take out globals that are known to have no uses."""
        for value in values:
            text = value.text()
            self._groups.release(text)
            self.metadata._release(text)
            if comdat := value.comdat:
                self.comdats._release(comdat)
            self._document.remove(value._entity)
            del self._globals[value.name]
            self._uses_changed = self._names_changed = True

    def _part_comdats(self, leaving: Collection[Global]) -> None:
        """Name each comdat that is about to lose one of its symbols after a member that stays."""
        losing = {each.effective_comdat for each in leaving if not each.is_local or each.comdat == each.name}
        staying: dict[str, Global] = {}
        for value in self._globals.values() if losing - {None} else ():
            if not (comdat := value.comdat) or comdat not in losing or value in leaving:
                continue
            if comdat not in staying or staying[comdat].is_local:
                staying[comdat] = value
        for comdat, value in staying.items():
            if value.is_local or value.name == comdat:
                self.comdats._keep_always(comdat)
        self.comdats._rename({comdat: value.name for comdat, value in staying.items()})

    def _release(self, names: Iterable[str]) -> None:
        """Have these constants of annotations go, unless something still refers to them."""
        self._released.update(value for name in names if (value := self._globals.get(name)))

    def _sweep_globals(self) -> None:
        while self._released:
            released, self._released = self._released, set()
            self._remove_orphans([value for value in released if self.find(value.name) is value])

    def _remove_orphans(self, candidates: list[Global]) -> None:
        """Remove those of the candidates that exist only for annotations, if nothing refers to them."""
        orphans = {value.name: value for value in candidates if _serves_annotations(value)}
        for entity in self._document if orphans else ():
            if entity.kind in (Kind.VARIABLE, Kind.ALIAS, Kind.FUNCTION, Kind.METADATA):
                text = entity.text()
                if may_mention(text, orphans):
                    for name in entity.references() if isinstance(entity, GlobalEntity) else globals_in(text):
                        orphans.pop(name, None)
        self._discard(orphans.values())
        self._release(name for value in orphans.values() for name in value.references())

    def _forget_in_metadata(self, names: Collection[str]) -> None:
        """As in LLVM, metadata keeps nothing alive: where it named a global that is gone, it says null."""
        emptied = set()
        for number, text in list(self.metadata._texts.items()):
            if "@" in text and any(name in names for name in globals_in(text)):
                self.metadata[number] = null_operands(text, names)
                emptied.add(f"!{number}")
        for value in self.globals.values() if emptied else ():
            if value.metadata.get("associated") in emptied:
                del value.metadata["associated"]


def _serves_annotations(value: Global) -> bool:
    if isinstance(value, Variable) and value.is_local and value.is_constant:
        return value.section == "llvm.metadata" or (value.linkage == "private" and not value.section)
    return isinstance(value, Function) and value.name.startswith("llvm.")
