"""A module: its globals by name, and a view onto each thing that can be edited."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, MutableSet
from copy import copy
from functools import cached_property
from typing import TYPE_CHECKING

from keepmark.ir.core import repairs
from keepmark.ir.core.arrays import (
    COMPILER_USED,
    CONSTRUCTORS,
    DEFAULT_PRIORITY,
    DESTRUCTORS,
    LISTS,
    USED,
    UsedList,
    add_startup_call,
)
from keepmark.ir.core.base import BaseModule
from keepmark.ir.core.function import CallSite, Function
from keepmark.ir.core.values import Alias, Global, Variable
from keepmark.ir.errors import IRError
from keepmark.ir.output import encoded, is_bitcode_name, write_file
from keepmark.ir.readonly import read_only
from keepmark.ir.syntax.dialect import cast, has_ptr
from keepmark.ir.syntax.keywords import LINKAGES
from keepmark.ir.syntax.lexer import quote_name
from keepmark.ir.syntax.references import may_mention, substituting

if TYPE_CHECKING:
    from keepmark.ir.body import Instruction, Operand, Value
    from keepmark.ir.core.annotations import Annotations
    from keepmark.ir.core.effects import Change
    from keepmark.ir.core.flags import Flags


class Module(BaseModule):
    """LLVM IR that writes back byte for byte all that was not edited. `name` is its file, for messages."""

    annotations: Annotations = read_only("_annotations")
    flags: Flags = read_only("_flags")

    def __init__(self, text: str = "", name: str = "<text>") -> None:
        super().__init__(text, name)
        self._weakened: dict[Global, Change] = {}
        self._used, self._compiler_used = UsedList(self, USED), UsedList(self, COMPILER_USED)

    @property
    def used(self) -> MutableSet[str]:
        return self._used

    @used.setter
    def used(self, names: Iterable[str]) -> None:
        self._used._assign(names)

    @property
    def compiler_used(self) -> MutableSet[str]:
        return self._compiler_used

    @compiler_used.setter
    def compiler_used(self, names: Iterable[str]) -> None:
        self._compiler_used._assign(names)

    @cached_property
    def _annotations(self) -> Annotations:
        from keepmark.ir.core.annotations import Annotations

        return Annotations(self)

    @cached_property
    def _flags(self) -> Flags:
        from keepmark.ir.core.flags import Flags

        return Flags(self)

    def define(
        self, name: str, return_type: str, parameter_types: Iterable[str] = (), *, linkage: str = "external"
    ) -> Function:
        """A new function, whose one block holds only `unreachable` until a `Builder` fills it."""
        types, shared = list(parameter_types), self._shared_attributes
        self._check_types(return_type, *types)
        parameters = (each if each == "..." else f"{each} %arg{index}" for index, each in enumerate(types))
        signature = f"{return_type} @{quote_name(name)}({', '.join(parameters)})"
        function = self.add(f"define {_spelled(linkage)}{signature} {{\nentry:\n  unreachable\n}}")
        assert isinstance(function, Function)
        function.attributes.frozen = shared
        self._adopt_new(function)
        return function

    def _adopt_new(self, function: Function) -> None:
        from keepmark.ir.core.abi import follow_c_abi

        super()._adopt_new(function)
        flag = self.flags.get("NumRegisterParameters")
        follow_c_abi(function, self.triple or "", flag.value if flag and isinstance(flag.value, int) else 0)

    def define_like(self, model: str | Function, name: str, *, linkage: str = "internal") -> Function:
        """A new function with the type, calling convention, ABI attributes and target of `model`."""
        from keepmark.ir.core.wrappers import define_like

        return define_like(self, self._function(model), name, _spelled(linkage).strip())

    def wrap(self, function: str | Function, name: str | None = None, *, addresses: bool = False) -> Function:
        """Send the module's calls of `function` through a new one, which calls it and returns its result.

        The wrapper also stands for the function's address where no other module could tell, or everywhere
        with `addresses`. Add code to the wrapper with a `Builder`.
        """
        from keepmark.ir.core.wrappers import wrap

        old = self._function(function)
        return wrap(self, {old: name or self.fresh_name(f"{old.name}.wrapper")}, addresses)[0]

    def wrap_all(
        self,
        functions: Iterable[str | Function],
        *,
        addresses: bool = False,
        skip: Callable[[IRError], object] | None = None,
    ) -> list[Function]:
        """As `wrap` for each of `functions`, but reading the module only once.

        With `skip`, a function that cannot be wrapped is left out, and `skip` is called with the refusal.
        """
        from keepmark.ir.core.wrappers import wrap

        chosen = map(self._function, functions)
        return wrap(self, {each: self.fresh_name(f"{each.name}.wrapper") for each in chosen}, addresses, skip)

    def _function(self, value: str | Function) -> Function:
        if not isinstance(function := self._resolve(value), Function):
            base = function.base if isinstance(function, Alias) else None
            raise IRError(
                f"{function.ref} is not a function in {self.name}"
                + (f", but an alias of {base.ref}" if base else "")
            )
        return function

    def add_constructor(self, function: str | Function, priority: int = DEFAULT_PRIORITY) -> None:
        """Have a function run before `main`. Lower priorities run earlier."""
        add_startup_call(self, CONSTRUCTORS, self._resolve(function), priority)

    def add_destructor(self, function: str | Function, priority: int = DEFAULT_PRIORITY) -> None:
        """Have a function run when the program exits. Lower priorities run later."""
        add_startup_call(self, DESTRUCTORS, self._resolve(function), priority)

    def add_variable(
        self,
        name: str,
        value_type: str,
        initializer: str | float | bytes | Global | None = "zeroinitializer",
        *,
        linkage: str = "external",
        constant: bool = False,
    ) -> Variable:
        """A new global variable. With no initializer it is a declaration."""
        if initializer is None and linkage not in ("external", "extern_weak"):
            raise IRError(f"a variable with {linkage} linkage needs an initializer")
        self._check_types(value_type)
        qualifier = f"{linkage} " if initializer is None else _spelled(linkage)
        head = f"@{quote_name(name)} = {qualifier}{'constant' if constant else 'global'} {value_type}"
        variable = self.add(head if initializer is None else f"{head} zeroinitializer")
        assert isinstance(variable, Variable)
        try:
            variable.initializer = initializer
        except IRError:
            self._discard([variable])
            raise
        return variable

    def add(self, text: str) -> Global:
        """Add one function, variable, alias or ifunc, written as IR: `declare void @f(ptr)`."""
        value = super().add(text)
        if has_ptr(text) and self._dialect.lacks_ptr:
            from keepmark.ir.core.typed_pointers import translate_global

            try:
                translate_global(self, value)
            except IRError:
                self._discard([value])
                raise
        return value

    def clone(self, function: str | Function, name: str) -> Function:
        """An internal copy of a definition, with its attributes, annotations and debug information."""
        from keepmark.ir.core.clone import clone

        original = self._resolve(function)
        twin = clone(self, original, name)
        for transient in (False, True):
            for note in self.annotations.of(original, transient=transient):
                self.annotations.add(
                    twin,
                    note.text,
                    file=note.file,
                    line=note.line,
                    arguments=note.arguments,
                    transient=transient,
                )
        return twin

    def type_of(self, value: Value | Operand | Global) -> str:
        """The type of any value. A literal such as `7` has one only as an operand."""
        from keepmark.ir.core.types import Types

        return Types(self).of(value)

    def replace_uses(self, old: str | Global, new: str | Global) -> None:
        """Make all code and data use `new` for `old`, but for `new` itself. `old` stays, with its marks.

        Calls are made to fit `new`, and lose the promises that held only for `old`. If they cannot be made to
        fit, the edit is refused.
        """
        old, new = self._resolve(old), self._resolve(new)
        if old is new:
            return
        change = substituting({old.name: self._stand_in(old, new, exempt=new)}, keep_block_addresses=True)
        for user in self._globals.values():
            if user is not new and user.name not in LISTS:
                user._entity.rewrite(change)
        old._entity.set_clause("name", old.ref)
        self._uses_changed = True

    def _stand_in(self, old: Global, new: Global, exempt: Global | None = None) -> str:
        """Make the uses of `old` fit `new`, and return the constant to write in its place."""
        from keepmark.ir.core.callees import prepare_replacement

        for alias in self.aliases.values():
            if alias.target == old.name and alias is not exempt and (alias is new or not new.is_definition):
                reason = f"{alias.ref} must point to a definition"
                raise IRError(f"cannot replace {old.ref} with {new.ref}: {reason}")
        prepare_replacement(self, old, new, exempt)
        return cast(new.ref, new.pointer_type, old.pointer_type)

    def replace(self, old: str | Global, new: str | Global) -> None:
        """Make all that uses `old` use `new`, annotations and used lists included, and remove `old`."""
        old, new = self._resolve(old), self._resolve(new)
        if old is new:
            return
        value = self._stand_in(old, new)
        for used in (self.used, self.compiler_used):
            if old.name in used:
                used.add(new.name)
                used.discard(old.name)
        self.annotations._move_transient(old, new)
        self._part_comdats({old})
        self._discard([old])
        self._rewrite(substituting({old.name: value}))

    def remove(self, *values: str | Global) -> None:
        """Remove globals, with their annotations and places in used lists. Nothing else may refer to them."""
        chosen = list(dict.fromkeys(map(self._resolve, values)))
        doomed = {value.name for value in chosen}
        for user in self.globals.values():
            if (
                user.name not in doomed
                and user.name not in LISTS
                and may_mention(user._entity.naming_text(), doomed)
            ):
                for name in doomed.intersection(user.references()):
                    raise IRError(f"cannot remove {self._resolve(name).ref}: {user.ref} refers to it")
        self.annotations._forget(chosen)
        self._part_comdats(set(chosen))
        for value in chosen:
            self.used.discard(value.name)
            self.compiler_used.discard(value.name)
            if isinstance(value, Function):
                parts = filter(None, map(self.find, value.references()))
                self._release(part.name for part in parts if part.section == "llvm.metadata")
        self._discard([value for value in chosen if self.find(value.name) is value])
        self._forget_in_metadata(doomed)

    # Functions, variables and metadata ask their module for the edits that reach beyond themselves.

    def _suit_node(self, text: str) -> str:
        if not (has_ptr(text) and self._dialect.lacks_ptr):
            return text
        from keepmark.ir.core.typed_constants import with_typed_addresses

        return with_typed_addresses(self, text)

    def _translate_code(self, function: Function, instructions: list[Instruction]) -> None:
        from keepmark.ir.core.typed_pointers import translate_code

        translate_code(function, instructions)

    def _drop_body(self, function: Function) -> None:
        from keepmark.ir.core.declarations import drop_body

        drop_body(self._function(function))

    def _set_initializer(self, variable: Variable, value: str | float | bytes | Global | None) -> None:
        from keepmark.ir.core.declarations import set_initializer

        self._resolve(variable)
        set_initializer(variable, value)

    def _set_convention(self, function: Function, convention: str) -> None:
        from keepmark.ir.core.callees import set_convention

        set_convention(self._function(function), convention)

    def _redirect(self, site: CallSite, callee: Function) -> None:
        from keepmark.ir.core.callees import redirect

        redirect(site, self._function(callee))

    def text(self) -> str:
        return "".join(self._pieces())

    def _settle(self) -> None:
        """Weaken the callers of what was edited. This reads the whole module, so edits put it off."""
        if self._weakened:
            from keepmark.ir.core.effects import weaken_callers

            weaken_callers(self, self._weakened)

    def _pieces(self) -> Iterable[str]:
        """The text, without the cost of one long string."""
        self._settle()
        self._sweep_globals()
        self.comdats._sweep()
        self._groups.sweep()
        self.metadata._sweep()
        return repairs.write(self)

    __str__ = text

    def copy(self) -> Module:
        """An independent module with the same text, and without transient annotations."""
        twin = Module(self.text(), self.name)
        twin._dialect = copy(self._dialect)
        return twin

    def _text_for_llvm(self) -> str:
        from keepmark.ir.core.coroutines import old_ends, upgrade_ends

        if not old_ends(self):
            return self.text()
        upgrade_ends(twin := self.copy())
        return twin.text()

    def bitcode(self) -> bytes:
        """The module as LLVM 22 bitcode. It is verified first."""
        from keepmark.ir import llvm

        return llvm.check("assemble", self.name, self._text_for_llvm(), self._origin.source)

    def verify(self) -> None:
        """Raise an `IRError` unless LLVM accepts the module, debug information included."""
        from keepmark.ir import llvm

        llvm.check("verify", self.name, self._text_for_llvm(), self._origin.source)

    def save(self, path: str | os.PathLike[str], *, bitcode: bool | None = None) -> None:
        """Write a file, all or nothing: bitcode if its name ends in `.bc`, `.o` or `.obj`, else text."""
        if bitcode is None:
            bitcode = is_bitcode_name(path)
        write_file(path, [self.bitcode()] if bitcode else encoded(self._pieces()))

    def __repr__(self) -> str:
        return f"<Module {self.name}>"


def _spelled(linkage: str) -> str:
    """A definition's linkage, as it stands before the rest."""
    if linkage not in LINKAGES or linkage == "extern_weak":
        raise IRError(f"a definition cannot have the linkage {linkage!r}")
    return "" if linkage == "external" else f"{linkage} "
