"""Upgrading Objective-C ARC from before LLVM 9: the marker becomes a flag, and runtime calls intrinsics."""

from __future__ import annotations

from typing import TYPE_CHECKING

from keepmark.ir.dialect import address_space_of
from keepmark.ir.errors import IRError
from keepmark.ir.flags import Behaviour
from keepmark.ir.function import Function
from keepmark.ir.marker import MARKER, instruction_of
from keepmark.ir.metadata import string_of
from keepmark.ir.module import Module
from keepmark.ir.passes.protocol import Report
from keepmark.ir.references import globals_in, may_mention

if TYPE_CHECKING:
    from keepmark.ir.body import Call, Instruction

__all__ = ["upgrade_arc"]

_USE = "clang.arc.use"
_SIGNATURES = {
    "i8* i8*": """autorelease autoreleaseReturnValue retain retainAutorelease retainAutoreleaseReturnValue
        retainAutoreleasedReturnValue retainBlock unsafeClaimAutoreleasedReturnValue retainedObject
        unretainedObject unretainedPointer retain_autorelease""",
    "void i8*": "release autoreleasePoolPop",
    "i8*": "autoreleasePoolPush",
    "void i8** i8**": """copyWeak moveWeak arc_annotation_topdown_bbstart arc_annotation_topdown_bbend
        arc_annotation_bottomup_bbstart arc_annotation_bottomup_bbend""",
    "void i8**": "destroyWeak",
    "i8* i8** i8*": "initWeak storeWeak",
    "i8* i8**": "loadWeak loadWeakRetained",
    "void i8** i8*": "storeStrong",
    "i32 i8*": "sync_enter sync_exit",
}
_INTRINSICS = {
    f"objc_{name}": (f"llvm.objc.{name.replace('_', '.')}", signature.split())
    for signature, names in _SIGNATURES.items()
    for name in names.split()
} | {_USE: ("llvm.objc.clang.arc.use", ["void", "..."])}


def upgrade_arc(module: Module, report: Report) -> None:
    """Without the old marker, a call of the runtime is one that the programmer wrote, and must stay a call.

    `clang.arc.use` is upgraded regardless, because no runtime has it.
    """
    candidates = _INTRINSICS if _upgrade_marker(module, report) else [_USE]
    names = {name for name in candidates if name in module.functions}
    if not names:
        return
    changed = set()
    for function in module.functions.values():
        if may_mention(function.body_text, names) and not names.isdisjoint(globals_in(function.body_text)):
            changed |= _upgrade_calls(function, names, report)
    changed |= names & {_USE}
    for user in module.globals.values():
        if may_mention(user.text(), changed):
            changed.difference_update(user.references())
    if unused := [name for name in sorted(changed) if not module.functions[name].is_definition]:
        module.remove(*unused)


def _upgrade_marker(module: Module, report: Report) -> bool:
    if MARKER not in module.named_metadata:
        return False
    markers = []
    for node in module.named_metadata[MARKER]:
        operands = module.metadata.node(node).operands
        if not operands or (marker := string_of(operands[0])) is None:
            raise module.error_at(f"{node} =", "expected the ARC marker to be a string")
        # On Apple's ARM targets `#` stopped being a comment.
        markers.append(marker.replace("#", ";") if marker.count("#") == 1 and "# " in marker else marker)
    flag = module.flags.get(MARKER)
    markers += [str(flag.value)] if flag else []
    instructions = list(dict.fromkeys(map(instruction_of, markers)))
    if len(instructions) > 1:
        raise IRError(f"{module.name}: its ARC markers differ: {' and '.join(map(repr, instructions))}")
    del module.named_metadata[MARKER]
    if markers and not flag:
        module.flags.set(MARKER, markers[0], Behaviour.ERROR)
        report("", "the ARC marker became a module flag")
    return bool(markers)


def _upgrade_calls(function: Function, names: set[str], report: Report) -> set[str]:
    edits: dict[Instruction, list[Instruction]] = {}
    upgraded = []
    for call in function.body.calls():
        callee = call.callee.value.ref
        name = next(iter(globals_in(callee)), "") if callee.startswith(("@", "bitcast")) else ""
        if name in names and call.opcode == "call" and (new := _intrinsic_call(function.module, call, name)):
            upgraded.append(name)
            if new != [call]:
                edits[call] = new
    function.body.splice(edits)
    function.body.replace_uses({call: new[-1] for call, new in edits.items()})
    if upgraded:
        report(function.name, f"ARC calls that became intrinsics: {len(upgraded)}")
    return set(upgraded)


def _intrinsic_call(module: Module, call: Call, name: str) -> list[Instruction] | None:
    """What takes the place of `call`; None if it is not a call that the intrinsic could stand for."""
    from keepmark.ir.body import Constant

    intrinsic, signature = _INTRINSICS[name]
    if not module.dialect.writes_typed_pointers:
        signature = ["ptr" if each.endswith("*") else each for each in signature]
    given = [call.type or "", *(argument.type for argument in call.arguments)]
    wanted = ["void", *given[1:]] if name == _USE else signature
    if len(given) != len(wanted) or not all(map(_can_cast, given, wanted)):
        return None
    callee = module.declare(intrinsic, signature[0], signature[1:]).ref
    if given == wanted and ("..." in call.callee.type) == (name == _USE):
        call.callee.value = Constant(callee)
        return [call]
    return _with_casts(call, f"{'void (...)' if name == _USE else wanted[0]} {callee}", wanted)


def _can_cast(given: str, wanted: str) -> bool:
    return given == wanted or (given.endswith("*") and wanted.endswith("*") and not address_space_of(given))


def _with_casts(call: Call, callee: str, wanted: list[str]) -> list[Instruction]:
    from keepmark.ir.body import Call, build

    instructions, values = [], {}
    for index, (argument, type_) in enumerate(zip(call.arguments, wanted[1:], strict=True)):
        values[f"a{index}"] = argument.value
        if argument.type != type_:
            instructions.append(build(f"bitcast {argument.type} %x to {type_}", x=argument.value))
            values[f"a{index}"] = instructions[-1]
    arguments = ", ".join(f"{type_} %a{index}" for index, type_ in enumerate(wanted[1:]))
    new = build(f"call {callee}({arguments})", **values)
    assert isinstance(new, Call)
    new.tail, new.function_attributes, new.bundles = call.tail, call.function_attributes, call.bundles
    for kind, node in call.metadata.items():
        new.set_metadata(kind, node)
    instructions.append(new)
    if call.type != wanted[0]:
        instructions.append(build(f"bitcast {wanted[0]} %x to {call.type}", x=instructions[-1]))
    if call.name:
        instructions[-1].name = call.name
    return instructions
