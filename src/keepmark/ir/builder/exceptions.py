"""Exception handling: the ways out of a function, and the funclet that a block belongs to."""

import re
from collections.abc import Container

from keepmark.ir.body import Block, Call, Instruction, Operand, build
from keepmark.ir.body.funclets import FUNCLET_PADS
from keepmark.ir.body.words import FAST_MATH
from keepmark.ir.core.function import CallSite, Function
from keepmark.ir.errors import IRError
from keepmark.ir.module import Module
from keepmark.ir.syntax.cursor import Cursor, tidy

_FUNCLET_TARGET = re.compile(r"-windows(?!-gnu|-cygnus|-itanium)|\Awasm")


def tail_call_before(instruction: Instruction) -> Call | None:
    """The call that nothing may part from this instruction, which is a `ret` or the cast before one."""
    instructions = instruction.block.instructions
    for call in instructions[-3:-1] if instructions[-1].opcode == "ret" else ():
        is_bound = isinstance(call, Call) and (
            call.tail == "musttail" or (call.callee_name or "").startswith("llvm.experimental.deoptimize")
        )
        if is_bound and instruction in instructions[instructions.index(call) + 1 :]:
            assert isinstance(call, Call)
            return call
    return None


def catch_unwinding(module: Module, function: Function, exempt: Container[Instruction]) -> None:
    """Make every exception that leaves the function do so by a `resume`, but for those of `exempt` calls."""
    body = function.body
    throwing = [
        site.call for site in function.call_sites if site.call not in exempt and _may_throw(module, site)
    ]
    pads = [each for each in body.instructions() if each.opcode == "landingpad"]
    if any(each.opcode in FUNCLET_PADS for each in body.instructions()) or (
        throwing and _FUNCLET_TARGET.search(module.triple or "")
    ):
        raise IRError(f"{function.ref}: exits by exception are not supported where exceptions use funclets")
    for pad in pads:  # or the unwinder would not stop here for an exception that no clause takes
        _add_cleanup(pad)
    if not throwing:
        return
    if not function._entity.clause("personality"):
        personality = _personality(module)
        function._entity.set_clause(
            "personality", f"personality {personality.pointer_type} {personality.ref}"
        )
    type_ = pads[0].type if pads else f"{{ {module._dialect.pointer_to('i8')}, i32 }}"
    pad = build(f"landingpad {type_} cleanup")
    pad.name = body.fresh_name("exception")
    cleanup = body.add_block("unwind", [pad, build(f"resume {type_} %pad", pad=pad)])
    for call in reversed(throwing):
        instructions = call.block.instructions
        _make_invoke(call, body._split_block(instructions[instructions.index(call) + 1], "returned"), cleanup)


def _may_throw(module: Module, site: CallSite) -> bool:
    call = site.call
    if call.opcode != "call" or call.tail == "musttail" or "nounwind" in site.attributes:
        return False
    if call.callee.value.ref.startswith("asm"):
        return "unwind" in call.callee.value.ref.partition('"')[0]
    callee = module.find(call.callee_name or "")
    if not isinstance(callee, Function):
        return True
    # Few intrinsics can be invoked, and LLVM knows their attributes whatever the text says.
    if callee.name.startswith("llvm."):
        return callee.name in ("llvm.coro.resume", "llvm.coro.destroy")
    return "nounwind" not in callee.attributes


def _personality(module: Module) -> Function:
    """The module's own, or else C's, which runs cleanups for any language's exceptions."""
    for name in ("__gxx_personality_v0", "__gxx_personality_seh0", "__gxx_personality_sj0"):
        if isinstance(found := module.find(name), Function):
            return found
    uses_seh = re.match(r"(?:x86_64|aarch64|arm|thumb).*-(?:windows|mingw)", module.triple or "")
    uses_sjlj = re.match(r"(?:arm|thumb)v[4-7](?!k)\w*-apple", module.triple or "")
    kind = "seh0" if uses_seh else "sj0" if uses_sjlj else "v0"
    return module.declare(f"__gcc_personality_{kind}", "i32", ["..."])


def _add_cleanup(pad: Instruction) -> None:
    cursor = Cursor(text := str(pad._parts[0]))
    cursor.take()
    cursor.take_type()
    if cursor.token != "cleanup":
        pad._parts[0] = f"{text[: cursor.end]} cleanup{text[cursor.end :]}"


def _make_invoke(call: Call, normal: Block, unwind: Block) -> None:
    """In place, so that the call's uses, and whoever holds it, need not change."""
    _, *rest = tidy(str(call._parts[1])).split(" ")
    call.tail = ""
    call._opcode = "invoke"
    call._parts[1] = " ".join(["invoke", *(word for word in rest if word not in FAST_MATH)])
    call._set_parts(
        [*call._parts, " to label ", Operand("label", normal), " unwind label ", Operand("label", unwind)]
    )
