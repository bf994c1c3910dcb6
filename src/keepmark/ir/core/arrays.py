"""The appending arrays in which LLVM lists globals: `llvm.used`, `llvm.global.annotations` and the like."""

import re
from collections.abc import Iterable, Iterator, MutableSet
from functools import cached_property
from itertools import count

from keepmark.ir.core.base import BaseModule
from keepmark.ir.core.function import Function
from keepmark.ir.core.values import Global, Variable
from keepmark.ir.errors import IRError
from keepmark.ir.syntax.clauses import Clauses
from keepmark.ir.syntax.cursor import items_of
from keepmark.ir.syntax.dialect import cast
from keepmark.ir.syntax.keywords import is_pointer_type
from keepmark.ir.syntax.lexer import encode, is_numbered, unquote
from keepmark.ir.syntax.references import first_global

USED, COMPILER_USED, ANNOTATIONS = "llvm.used", "llvm.compiler.used", "llvm.global.annotations"
CONSTRUCTORS, DESTRUCTORS = "llvm.global_ctors", "llvm.global_dtors"
LISTS = (USED, COMPILER_USED, ANNOTATIONS)
"""These arrays say something about a global, and are no use of it by the program."""

_ARRAY_TYPE = re.compile(r"\[([0-9]{1,9}) ?x ?(.*)\]", re.DOTALL)
_MOST_IMPLIED_ELEMENTS = 1 << 20
DEFAULT_PRIORITY = 65535  # Constructors run from the lowest priority to this one.


def array_of(variable: Variable) -> tuple[str, list[str]]:
    """The type of an array's elements, and each element with its type in front."""
    shape = _ARRAY_TYPE.fullmatch(variable.value_type)
    if not shape:
        raise variable._module._origin.error(
            max(variable._entity.position[0], 0), f"expected {variable.ref} to be an array"
        )
    length, element_type, value = int(shape[1]), shape[2], variable.initializer or "[]"
    if value.startswith("["):
        return element_type, items_of(value)
    if value.startswith("c"):
        return element_type, [f"i8 {byte}" for byte in encode(unquote(value))]
    if length > _MOST_IMPLIED_ELEMENTS:
        raise IRError(f"{variable.ref} is longer than the limit of {_MOST_IMPLIED_ELEMENTS} elements")
    return element_type, [f"{element_type} {value}"] * length


class Listing:
    """One such array, by the global that each element names first.

    It is read again whenever the variable's text has changed, and written only when that text is needed.
    """

    def __init__(self, module: BaseModule, name: str) -> None:
        self._module, self._name = module, name
        self._variable: Variable | None = None
        self._seen: Clauses = ()
        self._element_type = ""
        self._elements: dict[int, str] = {}
        self._rows: dict[str, list[int]] = {}
        self._serials = count()

    def _refresh(self) -> None:
        variable = self._module.find(self._name)
        if not isinstance(variable, Variable):
            self._variable, self._element_type, self._elements, self._rows = None, "", {}, {}
        elif variable is not self._variable or not variable._entity.still_has(self._seen):
            self._element_type, elements = array_of(variable)
            self._variable, self._seen = variable, variable._entity.clauses
            self._elements, self._rows = {}, {}
            for element in elements:
                self._note(element)

    def _note(self, element: str) -> None:
        row = next(self._serials)
        self._elements[row] = element
        if name := first_global(element):
            self._rows.setdefault(name, []).append(row)

    @property
    def element_type(self) -> str:
        """Empty while there is no array."""
        self._refresh()
        return self._element_type

    @property
    def rows(self) -> dict[str, list[int]]:
        self._refresh()
        return self._rows

    @property
    def elements(self) -> dict[int, str]:
        self._refresh()
        return self._elements

    def append(self, element_type: str, value: str) -> None:
        if not self.element_type:
            section = ', section "llvm.metadata"' if self._name in LISTS else ""
            self._module._add(
                f"@{self._name} = appending global [0 x {element_type}] zeroinitializer{section}"
            )
            self._refresh()
        self._note(f"{element_type} {value}")
        self._changed()

    def remove(self, name: str, rows: list[int]) -> list[str]:
        """Remove some of the rows about `name`, and return them. An array that is left empty goes too."""
        removed = [self.elements.pop(row) for row in rows]
        if kept := [row for row in self._rows.pop(name) if row in self._elements]:
            self._rows[name] = kept
        self._changed()
        return removed

    def _changed(self) -> None:
        assert self._variable
        self._module._uses_changed = True
        self._module._document.keep_after_types(self._variable._entity)
        if self._is_in_metadata and (self._module.has_typed_pointers or not self._elements):
            self._module._forget_in_metadata([self._name])  # which spells out the array's old type
            self._is_in_metadata = False
        self._variable._entity.defer(self._write)
        if not self._elements:
            self._module._discard([self._variable])

    @cached_property
    def _is_in_metadata(self) -> bool:
        return self._module._origin.source.count("@" + self._name) > 1

    def _write(self) -> None:
        assert self._variable
        self._variable._entity.set_clause("type", f"[{len(self._elements)} x {self._element_type}]")
        if not self._variable.is_definition:
            self._variable._entity.set_clause("linkage", "appending")
        self._variable._entity.set_clause("value", f"[{', '.join(self._elements.values())}]")
        self._seen = self._variable._entity.clauses


def add_startup_call(module: BaseModule, array: str, function: Global, priority: int) -> None:
    """Append a function to the constructors or the destructors, in the layout that the array has."""
    if not (isinstance(function, Function) and function.value_type == "void ()"):
        raise IRError(
            f"@{array} holds functions of type void (), and {function.ref} is {function.value_type}"
        )
    if function.calling_convention in ("fastcc", "coldcc"):
        raise IRError(
            f"{function.ref} is {function.calling_convention}, and the C library would not call it so"
        )
    if not 0 <= priority <= DEFAULT_PRIORITY:
        raise IRError(f"a priority is between 0 and {DEFAULT_PRIORITY}, not {priority}")
    listing = Listing(module, array)
    element_type = (
        listing.element_type or f"{{ i32, {function.pointer_type}, {module._dialect.pointer_to('i8')} }}"
    )
    _, pointer, *data = items_of(module.types.get(element_type[1:], element_type))
    fields = [f"i32 {priority}", function.pointer_as(pointer), *(f"{each} null" for each in data)]
    listing.append(element_type, f"{{ {', '.join(fields)} }}")


def can_be_used(value: Global) -> bool:
    return not is_numbered(value.name) and value._entity.clause("keyword") != "ifunc"


class UsedList(MutableSet[str]):
    """`llvm.used` or `llvm.compiler.used`, as a set of names."""

    def __init__(self, module: BaseModule, name: str) -> None:
        self._module, self._listing = module, Listing(module, name)

    def add(self, value: str | Global) -> None:
        member = self._module._resolve(value)
        if member.name in self:
            return
        if not can_be_used(member):
            raise IRError(f"{member.ref} cannot be in a used list: LLVM takes no ifunc and nothing unnamed")
        element_type = self._listing.element_type or self._module._dialect.pointer_to("i8")
        if not is_pointer_type(element_type):
            raise IRError(f"{self._module.name}: a used list must hold pointers, not {element_type}")
        self._listing.append(element_type, cast(member.ref, member.pointer_type, element_type))

    def discard(self, value: str | Global) -> None:
        name = value if isinstance(value, str) else value.name
        if name in self:
            self._listing.remove(name, self._listing.rows[name])

    def _assign(self, names: Iterable[str]) -> None:
        wanted = dict.fromkeys(self._module._resolve(name).name for name in names)
        for name in wanted:
            self.add(name)
        for name in set(self) - wanted.keys():
            self.discard(name)

    @classmethod
    def _from_iterable(cls, names: Iterator[str]) -> set[str]:  # type: ignore[override]
        return set(names)

    def __contains__(self, value: object) -> bool:
        return (value.name if isinstance(value, Global) else value) in self._listing.rows

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._listing.rows))

    def __len__(self) -> int:
        return len(self._listing.rows)

    def __repr__(self) -> str:
        return f"<UsedList {list(self)}>"
