"""Annotations. The manager stores nothing of its own but the transient ones: it reads and writes the IR."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from keepmark.ir.body import Call, Instruction, Value, build
from keepmark.ir.core.arrays import ANNOTATIONS, Listing
from keepmark.ir.core.base import BaseModule
from keepmark.ir.core.constants import Argument, Constants
from keepmark.ir.core.function import Function
from keepmark.ir.core.literals import integer_of
from keepmark.ir.core.types import Types
from keepmark.ir.core.values import Global
from keepmark.ir.core.variable_names import variable_names
from keepmark.ir.errors import IRError
from keepmark.ir.syntax.cursor import items_of, split_typed
from keepmark.ir.syntax.dialect import address_space_of
from keepmark.ir.syntax.keywords import is_pointer_type
from keepmark.ir.syntax.lexer import quote_name
from keepmark.ir.syntax.references import globals_in

_ARGUMENTS_SINCE = 12
_OVERLOADED_SINCE = 16
_INTRINSIC = re.compile(r"llvm\.(?:(var|ptr)\.)?annotation(?:\.|\Z)")


@dataclass(frozen=True)
class Annotation:
    value: str
    """The name of the global; or, for an annotation inside a function, of that function."""
    text: str
    file: str | None = None
    line: int | None = None
    arguments: tuple[Argument, ...] = ()
    kind: str = "global"
    """`global` or `transient`; or inside a function `var`, `ptr` or `value`, after the intrinsic."""
    local: str | None = None
    """Inside a function, what is annotated, as it is written: `%x`."""
    source_name: str | None = None
    """The name of that local variable in the source, where there is debug information."""


class Annotations:
    """Looping over it gives every stored annotation: those of globals, then those inside functions."""

    def __init__(self, module: BaseModule) -> None:
        self._module = module
        self._listing = Listing(module, ANNOTATIONS)
        self._constants = Constants(module)
        self._transient: dict[Global, list[Annotation]] = {}

    def __iter__(self) -> Iterator[Annotation]:
        inside = [each for function in self._functions_with_calls() for each, _ in self._calls(function)]
        return iter(self.of_globals() + inside)

    def __len__(self) -> int:
        return len(list(iter(self)))

    def __repr__(self) -> str:
        return repr(list(iter(self)))

    def of_globals(self) -> list[Annotation]:
        rows = sorted((row, name) for name, rows in self._listing.rows.items() for row in rows)
        return [self._row(name, row) for row, name in rows]

    def of(self, value: str | Global, *, transient: bool = False) -> list[Annotation]:
        """The annotations of a global. Transient ones are apart from stored ones: ask for either."""
        name = value if isinstance(value, str) else value.name
        if transient:
            found = self._module.find(name)
            return [replace(each, value=name) for each in self._transient.get(found, ())] if found else []
        return [self._row(name, row) for row in self._listing.rows.get(name, ())]

    def within(self, function: str | Function) -> list[Annotation]:
        """The annotations of local variables, fields and values in a function."""
        return [annotation for annotation, _ in self._calls(self._module._resolve(function))]

    def with_text(self, text: str, *, transient: bool = False) -> list[Annotation]:
        every = (
            [a for value in self._transient for a in self.of(value, transient=True)] if transient else self
        )
        return [annotation for annotation in every if annotation.text == text]

    def add(
        self,
        value: str | Global,
        text: str,
        *,
        file: str | None = None,
        line: int | None = None,
        arguments: Sequence[Argument] = (),
        local: str | None = None,
        transient: bool = False,
    ) -> None:
        """Annotate a global, or a local by its name in the source or the IR. A repeat adds nothing."""
        target = self._module._resolve(value)
        ref = local and _only_ref(target, local)
        new = Annotation(target.name, text, file, line, tuple(arguments), local=ref)
        if local is None:
            present = self.of(target, transient=transient)
        elif transient:
            raise IRError("only a global can have a transient annotation")
        else:
            present = self.within(target.name)
        if any((a.text, a.arguments, a.local) == (text, new.arguments, new.local) for a in present):
            return
        if transient:
            self._transient.setdefault(target, []).append(replace(new, kind="transient"))
        elif local is not None:
            self._add_call(target, new)
        else:
            self._add_row(target, new)

    def remove(
        self,
        value: str | Global,
        text: str | None = None,
        *,
        local: str | None = None,
        transient: bool = False,
    ) -> int:
        """Remove a global's or a local's annotations with this text, or all. Returns how many went."""
        target = self._module._resolve(value)
        refs = [None] if local is None else _local_refs(target, local)

        def chosen(annotation: Annotation) -> bool:
            return text in (None, annotation.text) and annotation.local in refs

        if transient:
            old = self._transient.pop(target, [])
            self._transient[target] = [annotation for annotation in old if not chosen(annotation)]
            return len(old) - len(self._transient[target])
        return self._remove_rows(target.name, chosen) if local is None else self._remove_calls(target, chosen)

    def remove_if(self, chosen: Callable[[Annotation], bool]) -> int:
        """Remove each stored annotation that `chosen` accepts. Returns how many went."""
        count = sum(self._remove_rows(name, chosen) for name in list(self._listing.rows))
        return count + sum(self._remove_calls(function, chosen) for function in self._functions_with_calls())

    def _forget(self, values: Iterable[Global]) -> None:
        """These globals are about to go."""
        for value in values:
            self._transient.pop(value, None)
            self._remove_rows(value.name, lambda _: True)

    def _move_transient(self, old: Global, new: Global) -> None:
        """`new` is taking the place of `old`."""
        self._transient.setdefault(new, []).extend(self._transient.pop(old, ()))

    def _read(self, name: str, fields: Sequence[str]) -> Annotation:
        """`fields` are the value, text, file, line and arguments. Older layouts stop earlier."""
        _, text, file, line, arguments = (*fields, "", "", "", "", "")[:5]
        return Annotation(
            name,
            self._constants.string(text) or "",
            self._constants.string(file) or None,
            integer_of(line) or None,
            self._constants.arguments(arguments),
        )

    def _write(self, annotation: Annotation, types: Sequence[str]) -> list[str]:
        """The fields after the value, in a layout with these types."""
        if annotation.arguments and len(types) < 5:
            raise IRError(
                f"{self._module.name}: its annotations have the layout of LLVM 11, without arguments"
            )
        fields = [self._constants.pointer_to_string(annotation.text, types[1])]
        if len(types) > 2:
            fields.append(self._constants.pointer_to_string(annotation.file or "", types[2]))
        if len(types) > 3:
            fields.append(f"{types[3]} {annotation.line or 0}")
        if len(types) > 4:
            fields.append(self._constants.pointer_to_arguments(annotation.arguments, types[4]))
        return fields

    def _default_types(self) -> list[str]:
        pointer, version = self._module._dialect.pointer_to("i8"), self._module.llvm_version
        return [pointer, pointer, pointer, "i32", pointer][
            : 4 if version and version < _ARGUMENTS_SINCE else 5
        ]

    def _row(self, name: str, row: int) -> Annotation:
        value = split_typed(self._listing.elements[row])[1]
        return self._read(name, items_of(value) if value.startswith(("{", "<")) else ())

    def _add_row(self, target: Global, annotation: Annotation) -> None:
        if target.name.startswith("llvm."):
            raise IRError(f"{target.ref} belongs to LLVM, and cannot be annotated")
        element_type = self._listing.element_type or f"{{ {', '.join(self._default_types())} }}"
        layout = Types(self._module).resolved(element_type)
        types = items_of(layout) if layout.startswith("{") else []
        if not _is_known_layout(types):
            raise IRError(f"{self._module.name}: {element_type} is not a known layout of @{ANNOTATIONS}")
        fields = [target.pointer_as(types[0]), *self._write(annotation, types)]
        self._listing.append(element_type, f"{{ {', '.join(fields)} }}")

    def _remove_rows(self, name: str, chosen: Callable[[Annotation], bool]) -> int:
        rows = [row for row in self._listing.rows.get(name, ()) if chosen(self._row(name, row))]
        for element in self._listing.remove(name, rows) if rows else ():
            self._module._release(globals_in(element)[1:])
        return len(rows)

    def _functions_with_calls(self) -> list[Function]:
        functions = self._module.functions
        if not any(map(_INTRINSIC.match, functions)):
            return []
        return [function for function in functions.values() if _may_annotate(function)]

    def _calls(self, function: Global) -> list[tuple[Annotation, Call]]:
        if not isinstance(function, Function) or not _may_annotate(function):
            return []
        _ = function.body, function._entity.body_text()  # writing it settles the numbers of unnamed values
        found, names = [], variable_names(function)
        for call in function.body.calls():
            if (intrinsic := _INTRINSIC.match(call.callee_name or "")) and call.arguments:
                fields = [f"{each.type} {each.value.ref}" for each in call.arguments]
                local, kind = _uncast(call.arguments[0].value), intrinsic[1] or "value"
                name = names.get(local) if kind == "var" else None
                annotation = replace(self._read(function.name, fields), kind=kind, local=local.ref)
                found.append((replace(annotation, source_name=name), call))
        return found

    def _remove_calls(self, function: Global, chosen: Callable[[Annotation], bool]) -> int:
        calls = [call for annotation, call in self._calls(function) if chosen(annotation)]
        if not calls or not isinstance(function, Function):
            return 0
        passed_on: dict[Value, Value] = {call: call.arguments[0].value for call in calls if call.ref}
        for call, value in passed_on.items():
            for _ in calls:  # one field's annotations are a chain of calls
                if value not in passed_on:
                    break
                value = passed_on[call] = passed_on[value]
        function.body.replace_uses(passed_on)
        function.body.remove(calls)
        text = "\n".join(map(str, calls))
        self._module._groups.release(text)
        self._module.metadata._release(text)
        self._module._release(
            name
            for call in calls
            for each in (call.callee, *call.arguments[1:])
            for name in globals_in(str(each))
        )
        return len(calls)

    def _add_call(self, function: Global, annotation: Annotation) -> None:
        allocas = function.body.instructions() if isinstance(function, Function) else ()
        alloca = next((i for i in allocas if i.ref == annotation.local and i.opcode == "alloca"), None)
        if alloca is None or not isinstance(function, Function):
            hint = "" if "dbg" in function.metadata else "; names from the source need -g"
            raise IRError(f"{function.ref} has no alloca named {annotation.local}{hint}")
        intrinsic = self._variable_intrinsic()
        types = [parameter.type for parameter in intrinsic.parameters]
        if not _is_known_layout(types):
            raise IRError(f"{self._module.name}: {intrinsic.ref} does not have a known signature")
        fields = ", ".join(self._write(annotation, types))
        added = []
        if (given := Types(self._module).of(alloca)) != types[0]:
            operator = "bitcast" if address_space_of(given) == address_space_of(types[0]) else "addrspacecast"
            added.append(build(f"{operator} {given} %x to {types[0]}", x=alloca))
        added.append(build(f"call void {intrinsic.ref}({types[0]} %x, {fields})", x=(added or [alloca])[0]))
        function.body.splice({alloca: [alloca, *added]})

    def _variable_intrinsic(self) -> Function:
        for name, function in self._module.functions.items():
            if name.startswith("llvm.var.annotation"):
                return function
        dialect = self._module._dialect
        is_plain = dialect.writes_typed_pointers or (dialect.version or _OVERLOADED_SINCE) < _OVERLOADED_SINCE
        name = "llvm.var.annotation" if is_plain else "llvm.var.annotation.p0.p0"
        return self._module.declare(name, "void", self._default_types())


def _is_known_layout(types: Sequence[str]) -> bool:
    """The line is an integer, and every other field a pointer."""
    return 2 <= len(types) <= 5 and all(
        re.fullmatch("i[0-9]+", type_) if index == 3 else is_pointer_type(type_)
        for index, type_ in enumerate(types)
    )


def _may_annotate(function: Function) -> bool:
    return ".annotation" in function._entity.body_text()


def _local_refs(function: Global, name: str) -> list[str | None]:
    """How the variables of this name in the source are written in the IR, or else the value of that name."""
    if name.startswith("%"):
        return [name]
    names: dict[Value, str] = {}
    if isinstance(function, Function) and function.is_definition:
        _ = function.body, function._entity.body_text()  # Writing it settles the numbers of unnamed values.
        names = variable_names(function)
    return [value.ref for value, each in names.items() if each == name] or ["%" + quote_name(name)]


def _only_ref(function: Global, name: str) -> str | None:
    first, *others = refs = _local_refs(function, name)
    if others:
        raise IRError(
            f"{function.ref} has several variables named {name}: choose from {', '.join(map(str, refs))}"
        )
    return first


def _uncast(value: Value) -> Value:
    seen = set()
    while (
        isinstance(value, Instruction) and value.opcode in ("bitcast", "addrspacecast") and value not in seen
    ):
        seen.add(value)
        value = value.operands[0].value
    return value
