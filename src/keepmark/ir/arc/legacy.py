"""Upgrading Objective-C ARC from before LLVM 9: the marker becomes a flag, and runtime calls intrinsics."""

from keepmark.ir.arc.intrinsics import INTRINSICS, Intrinsic
from keepmark.ir.body import Call, Constant, Instruction, build
from keepmark.ir.core.flags import Behaviour
from keepmark.ir.core.function import Function
from keepmark.ir.core.metadata import string_of
from keepmark.ir.errors import IRError
from keepmark.ir.marker import MARKER, instruction_of
from keepmark.ir.module import Module
from keepmark.ir.protocol import Report
from keepmark.ir.syntax.dialect import address_space_of
from keepmark.ir.syntax.references import first_global, globals_in, may_mention

_USE = "clang.arc.use"
_INTRINSICS = {each.runtime_name: each for each in INTRINSICS.values() if each.runtime_name}
_INTRINSICS[_USE] = INTRINSICS[_USE]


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
        if may_mention(function._entity.body_text(), names) and not names.isdisjoint(
            globals_in(function._entity.body_text())
        ):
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
            raise module._origin.error_at(f"{node} =", "expected the ARC marker to be a string")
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
        name = first_global(callee) if callee.startswith(("@", "bitcast")) else ""
        if (
            name in names
            and call.opcode == "call"
            and (new := _intrinsic_call(function.module, call, _INTRINSICS[name]))
        ):
            upgraded.append(name)
            if new != [call]:
                edits[call] = new
    function.body.splice(edits)
    function.body.replace_uses({call: new[-1] for call, new in edits.items()})
    if upgraded:
        report(function.name, f"ARC calls that became intrinsics: {len(upgraded)}")
    return set(upgraded)


def _intrinsic_call(module: Module, call: Call, intrinsic: Intrinsic) -> list[Instruction] | None:
    """What takes the place of `call`; None if it is not a call that the intrinsic could stand for."""
    is_variadic = intrinsic.name == _USE
    given = [call.type or "", *(argument.type for argument in call.arguments)]
    wanted = ["void", *given[1:]] if is_variadic else intrinsic.types(module.has_typed_pointers)
    if len(given) != len(wanted) or not all(map(_can_cast, given, wanted)):
        return None
    callee = intrinsic.declare(module)
    if given == wanted and ("..." in call.callee.type) == is_variadic:
        call.callee.value = Constant(callee.ref)
        return [call]
    instructions = intrinsic.call(module.has_typed_pointers, [(a.type, a.value) for a in call.arguments])
    new = instructions[-1]
    assert isinstance(new, Call)
    new.tail, new.function_attributes, new.bundles = call.tail, call.function_attributes, call.bundles
    new.metadata.update(call.metadata)
    if call.type != new.type:
        instructions.append(build(f"bitcast {new.type} %x to {call.type}", x=new))
    if call.name:
        instructions[-1].name = call.name
    return instructions


def _can_cast(given: str, wanted: str) -> bool:
    return given == wanted or (given.endswith("*") and wanted.endswith("*") and not address_space_of(given))
