"""`llvm.coro.end` as LLVM 22 wants it.

It once returned whether the coroutine had been resumed, and before LLVM 18 it took no token. LLVM 22's own
upgrade fails an assertion in llvmlite's build, and does not deal with the result at all.
"""

from keepmark.ir.body import Call, Instruction, Value, build
from keepmark.ir.core.base import BaseModule
from keepmark.ir.core.function import Function
from keepmark.ir.syntax.references import may_mention

_ENDS = ("llvm.coro.end", "llvm.coro.end.async")


def old_ends(module: BaseModule) -> list[Function]:
    found = map(module.find, _ENDS)
    return [each for each in found if isinstance(each, Function) and each.return_type == "i1"]


def upgrade_ends(module: BaseModule) -> None:
    ends = old_ends(module)
    names = [end.name for end in ends]
    for function in module.functions.values():
        if may_mention(function._entity.body_text(), names):
            _upgrade_calls(module, function, names)
    for end in ends:
        types = [each.type for each in end.parameters[:2]]
        module._discard([end])
        module.declare(end.name, "void", [*types, "..." if end.is_variadic else "token"])


def _upgrade_calls(module: BaseModule, function: Function, names: list[str]) -> None:
    body = function.body
    uses = body.uses()
    edits: dict[Instruction, list[Instruction]] = {}
    results: dict[Value, Value] = {}
    for call in body.calls():
        if call.callee_name not in names:
            continue
        arguments = [f"{each.type} %a{index}" for index, each in enumerate(call.arguments)]
        if call.callee_name == _ENDS[0] and len(arguments) == 2:
            arguments.append("token none")
        values = {f"a{index}": each.value for index, each in enumerate(call.arguments)}
        new = build(f"call void{call.callee.type[2:]} {call.callee}({', '.join(arguments)})", **values)
        assert isinstance(new, Call)
        new.function_attributes, new.bundles = call.function_attributes, call.bundles
        edits[call] = [new]
        if call in uses:
            in_ramp = build(f"call i1 {module.declare('llvm.coro.is_in_ramp', 'i1').ref}()")
            results[call] = was_resumed = build("xor i1 %x, true", x=in_ramp)
            edits[call] += [in_ramp, was_resumed]
    body.splice(edits)
    body.replace_uses(results)
