"""Copying a function, with the metadata that cannot belong to two."""

import re

from keepmark.ir.core.base import BaseModule
from keepmark.ir.core.function import Function
from keepmark.ir.core.metadata import Metadata, node_number
from keepmark.ir.core.repairs import BLOCK_ADDRESS, follow_blocks
from keepmark.ir.core.values import Global
from keepmark.ir.errors import IRError
from keepmark.ir.syntax import clauses as rows
from keepmark.ir.syntax.keywords import words
from keepmark.ir.syntax.lexer import is_numbered, quote_name, unquote_name
from keepmark.ir.syntax.references import NODE, globals_in, nodes_in

_NOT_COPIED = words("visibility dll preemption comdat")
_EXPORTING = ("cmse_nonsecure_entry", "wasm-export-name")
# Types, the compile unit and the subprograms of inlined functions are shared, as in LLVM's CloneFunction.
_MAY_BE_LOCAL = re.compile(
    r"(?:distinct\s*)?!\s*(?:\{|DI(?:Location|LexicalBlock|LocalVariable|Label|ImportedEntity|CommonBlock|AssignID))"
)


def clone(module: BaseModule, original: Global, name: str) -> Function:
    if not isinstance(original, Function) or not original.is_definition:
        raise IRError(f"{original.ref} is not a function with a body, and so cannot be cloned")
    if not name or "\0" in name or is_numbered(name) or name.startswith("llvm."):
        raise IRError(f"a clone cannot be named {name!r}")
    if module.find(name):
        raise IRError(f"{module.name} already has a global named {name!r}")
    if original.name in globals_in(original._entity.clause("prologue") + original._entity.clause("prefix")):
        raise IRError(f"{original.ref} cannot be cloned: the data before it counts from its own address")
    if "llvm.localescape" in (used := set(original.references())):
        raise IRError(f"{original.ref} cannot be cloned: the handlers of its `__try` work on its own frame")
    for member in filter(None, map(module.find, sorted(used - {original.name}))) if original.comdat else ():
        if member.is_local and member.comdat == original.comdat:
            raise IRError(
                f"{original.ref} cannot be cloned: the linker may discard {member.ref} along with it"
            )
    entity, ref = original._entity, "@" + quote_name(name)
    body = _with_own_blocks(module, original, ref)
    header = tuple(clause for clause in entity.clauses if clause.kind not in _NOT_COPIED)
    header = rows.replace(
        rows.replace(header, entity.order, "name", [ref]), entity.order, "linkage", ["internal"]
    )
    text = f"{rows.join(header)}{entity.opening}{body}}}"

    nodes = module.metadata
    local = _local_nodes(nodes, text, node_number(original.metadata.get("dbg", "")))
    copies = {number: nodes.add("!{}") for number in sorted(local)}

    def renumber(use: re.Match[str]) -> str:
        return copies.get(int(use[1]), use[0]) if use[1] else use[0]

    for number, copy in copies.items():
        nodes[int(copy[1:])] = NODE.sub(renumber, nodes[number])
    twin = module._add(NODE.sub(renumber, text))
    assert isinstance(twin, Function)
    twin.attributes.frozen = twin.attributes.frozen.without(*_EXPORTING)
    twin._stand_in_for(original.name)
    return twin


def _with_own_blocks(module: BaseModule, original: Function, ref: str) -> str:
    """The body, in which each `blockaddress` of the original is one of the function `ref`."""
    entity = original._entity
    text = entity.body_text()
    if "indirectbr" in text:
        for other in module.globals.values():
            uses = BLOCK_ADDRESS.findall(other.text()) if other is not original else ()
            if any(function and unquote_name(function) == original.name for function, _ in uses):
                reason = f"{other.ref} holds the address of one of its blocks, where a copy would jump too"
                raise IRError(f"{original.ref} cannot be cloned: {reason}")
    if "blockaddress" not in text:
        return text

    def repoint(use: re.Match[str]) -> str:
        if not use[1] or unquote_name(use[1]) != original.name:
            return use[0]
        return f"blockaddress({ref}, %{use[2]}"

    moved = {original.name: entity.body._renamed_blocks()} if entity.body else {}
    return BLOCK_ADDRESS.sub(repoint, follow_blocks(text, moved))


def _local_nodes(nodes: Metadata, text: str, subprogram: int | None) -> set[int]:
    """The function's subprogram and assignment IDs, and the nodes through which its text leads to them."""
    users: dict[int, list[int]] = {number: [] for number in nodes_in(text)}
    pending, local = list(users), list[int]()
    while pending:
        node = nodes.text_of(f"!{(number := pending.pop())}")
        if number == subprogram or node.endswith("DIAssignID()"):
            local.append(number)
        for operand in nodes_in(node) if number == subprogram or _MAY_BE_LOCAL.match(node) else ():
            if operand not in users:
                pending.append(operand)
            users.setdefault(operand, []).append(number)
    for number in local:
        local += users.pop(number, ())
    return set(local)
