"""The pass `arc-lower`: each intrinsic becomes a call of the runtime."""

import re
from dataclasses import dataclass
from typing import ClassVar

from keepmark.ir.arc.environment import Environment, retain_may_copy
from keepmark.ir.arc.identity import is_pointer
from keepmark.ir.arc.intrinsics import BY_VALUE, INTRINSICS, PREFIX, Intrinsic
from keepmark.ir.arc.marking import prepare_for_code
from keepmark.ir.arc.remarks import Places, Remarks
from keepmark.ir.arc.typecheck import checked_functions
from keepmark.ir.body import Call, Constant
from keepmark.ir.collector import collection_paused
from keepmark.ir.core.function import Function
from keepmark.ir.module import Module
from keepmark.ir.protocol import Report
from keepmark.ir.syntax.dialect import cast

_TAIL_KINDS = ("", "tail", "musttail", "notail")  # a later one wins
_BOUND_EARLY = ("objc_retain", "objc_release")


@dataclass(frozen=True)
class Lower:
    name: ClassVar[str] = "arc-lower"

    @collection_paused()
    def apply(self, module: Module, report: Report) -> None:
        functions = checked_functions(module, report)
        runtime, environment, places = _Runtime(module), Environment(module), Places(module)
        for function in functions:
            prepare_for_code(function, environment, Remarks(function, places, report))
            if lowered := sum(map(runtime.lower, function.body.calls())):
                report(function.name, f"intrinsics that became runtime calls: {lowered}")
        if declared := [PREFIX + name for name in INTRINSICS if PREFIX + name in module.functions]:
            module.remove(*declared)
        if functions and module.has_typed_pointers:
            _drop_forced_inlining(module)


def _drop_forced_inlining(module: Module) -> None:
    """LLVM 14 lets `alwaysinline` win over a call's `noinline`, and would drop another file's claim."""
    for function in module.functions.values():
        if function.is_definition and not function.is_local and is_pointer(function.return_type):
            function.attributes.pop("alwaysinline", None)


class _Runtime:
    def __init__(self, module: Module) -> None:
        self._module = module
        self._entries: dict[str, tuple[Constant, bool]] = {}

    def lower(self, call: Call) -> int:
        count = 0
        for operand in call.operands:
            if intrinsic := BY_VALUE.get(operand.value):
                if intrinsic.name not in self._entries:
                    self._entries[intrinsic.name] = self._entry(intrinsic)
                operand.value, is_returned = self._entries[intrinsic.name]
                count += 1
                if operand is call.callee and call.opcode == "call":
                    call.tail = max(call.tail, intrinsic.tail, key=_TAIL_KINDS.index)
                if operand is call.callee and is_returned and "returned" not in call.arguments[0].attributes:
                    call.arguments[0].attributes += " returned"
        return count

    def _entry(self, intrinsic: Intrinsic) -> tuple[Constant, bool]:
        """What to call, and whether the intrinsic was declared to return its argument.

        That promise goes on each call and not on the runtime's function, which the program may call by hand.
        """
        module, name = self._module, intrinsic.runtime_name
        declared = module.functions[PREFIX + intrinsic.name]
        if name is None:
            raise module._origin.error_at(
                f"invoke void (...) {declared.ref}", f"expected {declared.ref} to be called"
            )
        target = module.find(name) or self._declare(name, declared)
        is_strong = isinstance(target, Function) and target.linkage == "external"
        if isinstance(target, Function) and is_strong and name in _BOUND_EARLY:
            target.attributes["nonlazybind"] = True
        callee = cast(target.ref, target.pointer_type, declared.pointer_type)
        may_copy = name == "objc_retain" and retain_may_copy(module)
        is_returned = intrinsic.forwards and "returned" in declared.parameters[0].attributes
        return Constant(callee), is_returned and not may_copy

    def _declare(self, name: str, declared: Function) -> Function:
        function = self._module.declare(name, declared.return_type, [p.type for p in declared.parameters])
        function.linkage = declared.linkage
        function._entity.set_clause("dll", declared._entity.clause("dll"))
        # x86-64 would call a `nonlazybind` function through the GOT. A direct call is right for Mach-O, whose
        # linker adds a stub, and nothing takes the address of a function that was not declared until now.
        is_darwin = re.match(r"x86_64h?-apple", self._module.triple or "")
        if is_darwin and name in _BOUND_EARLY and function.linkage == "external":
            function._entity.set_clause("preemption", "dso_local")
        return function
