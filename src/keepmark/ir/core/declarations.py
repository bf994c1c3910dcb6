"""Turning a definition into a declaration, and giving a variable another initializer."""

import re

from keepmark.ir.core.base import BaseModule
from keepmark.ir.core.effects import Change, note_change
from keepmark.ir.core.function import Function
from keepmark.ir.core.repairs import BLOCK_ADDRESS
from keepmark.ir.core.typed_constants import checked_constant
from keepmark.ir.core.values import Global, GlobalObject, Variable
from keepmark.ir.errors import IRError
from keepmark.ir.syntax.lexer import is_numbered, unquote_name

ZERO = re.compile(r"zeroinitializer|null|undef|poison|false|0|0\.0+e\+00|0x[A-Z]?0+")
NO_BITS_SECTION = re.compile(r"\.[st]?bss(\.|$)")


def drop_body(function: Function) -> None:
    if not function.is_definition:
        return
    module: BaseModule = function.module
    entity, text = function._entity, function.text()
    # The optimiser gives these conventions to static functions, and no other object would use them.
    is_private = function.is_local and function.calling_convention in ("fastcc", "coldcc")
    if is_private and not _needs_definition(module, function):
        function.calling_convention = "ccc"
    _become_external(module, function)
    for block in function.body.blocks if entity.body else ():
        block._body = None  # A builder that still points into the body refuses to go on.
    note_change(function, Change.RESULT)  # What was inferred from this body need not hold for the next.
    for kind in ("prefix", "prologue", "personality", "gc"):
        entity.set_clause(kind)
    entity.set_clause("keyword", "declare")
    entity.opening, entity.source, entity.span, entity.body = "", "", slice(None), None
    module._groups.release(text)
    module.metadata._release(text)


def set_initializer(variable: Variable, given: str | float | bytes | Global | None) -> None:
    module: BaseModule = variable.module
    entity = variable._entity
    if given is None:
        if variable.is_definition:
            _become_external(module, variable)
            entity.set_clause("value")
            entity.set_clause("linkage", "external")
        return
    value = checked_constant(module, variable.value_type, given)
    if not ZERO.fullmatch(value):
        if NO_BITS_SECTION.match(variable.section or ""):
            raise IRError(f"{variable.ref} is in {variable.section}, which can only hold zeros")
        if variable.linkage == "common":  # A common symbol is a weak one that must be zero.
            variable.linkage = "weak"
    if not variable.is_definition:
        entity.set_clause("linkage", "weak" if variable.linkage == "extern_weak" else None)
        entity.set_clause("dll")
    entity.set_clause("value", value)
    module._uses_changed = True


def _become_external(module: BaseModule, value: GlobalObject) -> None:
    if reason := _needs_definition(module, value):
        raise IRError(f"{value.ref} must stay a definition: {reason}")
    value.comdat = None
    # The definition may now come from a shared library, so `dso_local` goes too.
    for kind in ("linkage", "preemption", "dll", "attachment"):
        value._entity.set_clause(kind)
    module._uses_changed = module._names_changed = True


def _needs_definition(module: BaseModule, value: GlobalObject) -> str | None:
    if is_numbered(value.name) or value.linkage == "appending":
        return "no other module could define it"
    for alias in module.aliases.values():
        if alias.target == value.name:
            return f"{alias.ref} points to it"
    comdat, has_blocks = value.comdat, "indirectbr" in value.text()
    for other in module.globals.values() if comdat or has_blocks else ():
        if other is value:
            continue
        if comdat and other.comdat == comdat:
            return f"the linker takes it and {other.ref} together, as one comdat"
        owners = (name for name, _ in BLOCK_ADDRESS.findall(other.text()) if name) if has_blocks else ()
        if value.name in map(unquote_name, owners):
            return f"{other.ref} holds the address of one of its blocks"
    return None
