"""Edits that reach across a module: renaming, replacing and removing globals."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

from keepmark.ir.arrays import ANNOTATIONS, COMPILER_USED, USED
from keepmark.ir.dialect import cast
from keepmark.ir.document import Kind
from keepmark.ir.entities import GlobalEntity
from keepmark.ir.errors import IRError
from keepmark.ir.function import Function
from keepmark.ir.metadata import Node
from keepmark.ir.syntax.lexer import is_numbered, quote_name
from keepmark.ir.syntax.references import Rewrite, globals_in, may_mention, renaming, substituting
from keepmark.ir.values import Global, Variable

if TYPE_CHECKING:
    from keepmark.ir.module import Module

_LISTS = (USED, COMPILER_USED, ANNOTATIONS)


def rename(module: Module, names: Mapping[str, str]) -> None:
    values = {module._resolve(old): f'"{new}"' if is_numbered(new) else new for old, new in names.items()}
    taken = set()
    for value, new in values.items():
        if not new or "\0" in new:
            raise IRError(f"{value.ref} cannot be named {new!r}")
        if new in taken or (module.find(new) and new not in names):
            raise IRError(f"{module.name} already has a global named {new!r}")
        taken.add(new)
    for value in values:
        if value._entity.clause("comdat") == "comdat":  # a bare `comdat` would follow the name
            value.comdat = value.name
    _rewrite(module, renaming({value.name: new for value, new in values.items()}))
    for value, new in values.items():
        value._entity.set_clause("name", "@" + quote_name(new))  # it may have been `@""`
        value._entity.name = new
    everything = {value.name: value for value in module._globals.values()}
    module._globals.clear()
    module._globals.update(everything)
    module._names_changed = True


def _rewrite(module: Module, change: Rewrite) -> None:
    """Pass all text that can name a global through `change`."""
    for entity in module._document:
        entity.rewrite(change)
    module.metadata._forget_index()


def replace(module: Module, old: Global, new: Global) -> None:
    if old is new:
        return
    value = cast(new.ref, new.pointer_type, old.pointer_type)
    for alias in module.aliases.values():
        if alias.target == old.name and (alias is new or not new.is_definition):
            raise IRError(f"cannot replace {old.ref} with {new.ref}: {alias.ref} must point to a definition")
    for used in (module.used, module.compiler_used):
        if old.name in used:
            used.add(new.name)
            used.discard(old.name)
    module.annotations._move_transient(old, new)
    module._discard([old])
    _rewrite(module, substituting({old.name: value}))


def remove(module: Module, values: list[Global]) -> None:
    doomed = {value.name for value in values}
    for user in module.globals.values():
        if user.name not in doomed and user.name not in _LISTS and may_mention(user.text(), doomed):
            for name in doomed.intersection(user.references()):
                raise IRError(f"cannot remove {module._resolve(name).ref}: {user.ref} refers to it")
    module.annotations._forget(values)
    for value in values:
        module.used.discard(value.name)
        module.compiler_used.discard(value.name)
        if isinstance(value, Function):
            parts = filter(None, map(module.find, value.references()))
            module._release(part.name for part in parts if part.section == "llvm.metadata")
    module._discard([value for value in values if module.find(value.name) is value])
    forget_in_metadata(module, doomed)


def forget_in_metadata(module: Module, names: Collection[str]) -> None:
    """As in LLVM, metadata keeps nothing alive: where it named a global that is gone, it says null."""
    emptied = set()
    for number, text in list(module.metadata._texts.items()):
        if "@" in text and any(name in names for name in globals_in(text)):
            module.metadata[number] = null_operands(text, names)
            emptied.add(f"!{number}")
    for value in module.globals.values() if emptied else ():
        if value.metadata.get("associated") in emptied:
            del value.metadata["associated"]


def null_operands(text: str, names: Collection[str]) -> str:
    """The node `text` with null for each operand that mentions one of these globals."""
    node = Node.parse(text)
    operands = []
    for operand in node.operands:
        if any(name in names for name in globals_in(operand)):
            field, colon, _ = operand.partition(":")
            operand = f"{field}: null" if node.kind and colon else "null"
        operands.append(operand)
    return str(node._replace(operands=tuple(operands)))


def remove_orphans(module: Module, candidates: list[Global]) -> None:
    """Remove those of the candidates that exist only for annotations, if nothing refers to them."""
    orphans = {value.name: value for value in candidates if _serves_annotations(value)}
    for entity in module._document if orphans else ():
        if entity.kind in (Kind.VARIABLE, Kind.ALIAS, Kind.FUNCTION, Kind.METADATA):
            text = entity.text()
            if may_mention(text, orphans):
                for name in entity.references() if isinstance(entity, GlobalEntity) else globals_in(text):
                    orphans.pop(name, None)
    module._discard(orphans.values())
    module._release(name for value in orphans.values() for name in value.references())


def _serves_annotations(value: Global) -> bool:
    if isinstance(value, Variable) and value.is_local and value.is_constant:
        return value.section == "llvm.metadata" or (value.linkage == "private" and not value.section)
    return isinstance(value, Function) and value.name.startswith("llvm.")
