"""Refusing wrongly typed uses of the intrinsics, before any pass trusts their operands."""

from keepmark.ir.arc.intrinsics import ATTACHED_CALL, BY_VALUE, INTRINSICS, PREFIX, Intrinsic, Kind
from keepmark.ir.arc.legacy import upgrade_arc
from keepmark.ir.body import Call, Constant, Instruction, Operand
from keepmark.ir.core.function import Function
from keepmark.ir.module import Module
from keepmark.ir.protocol import Report
from keepmark.ir.syntax.references import globals_in


def _spelled(types: list[str]) -> str:
    return f"{types[0]} ({', '.join(types[1:])})"


def checked_functions(module: Module, report: Report) -> list[Function]:
    """The definitions that use an intrinsic, once legacy ARC is upgraded and every use is checked."""
    upgrade_arc(module, report)
    if not any(name.startswith(PREFIX) for name in module.functions) and PREFIX not in module._origin.source:
        return []
    functions = [
        each for each in module.functions.values() if each._entity.body or PREFIX in each._entity.body_text()
    ]
    checker = _Checker(module)
    return [function for function in functions if checker.check(function)]


class _Checker:
    def __init__(self, module: Module) -> None:
        self._module = module
        self._types: dict[str, list[str]] = {}  # of the intrinsics whose declarations are known to be right

    def check(self, function: Function) -> bool:
        """Returns whether it has anything to check."""
        is_user = False
        for instruction in function.body.instructions():
            for operand in instruction.operands:
                if isinstance(operand.value, Constant) and PREFIX in operand.value:
                    is_user = True
                    if fault := self._fault(instruction, operand):
                        raise function.body.error(instruction, fault)
        return is_user

    def _fault(self, user: Instruction, operand: Operand) -> str | None:
        intrinsic = BY_VALUE.get(operand.value)
        if intrinsic is None:
            names = (name for name in globals_in(str(operand)) if name.removeprefix(PREFIX) in INTRINSICS)
            name = next((name for name in names if name.startswith(PREFIX)), None)
            return name and f"expected a direct call of @{name}, found it in a constant expression"
        if intrinsic.name not in self._types and (fault := self._declaration_fault(intrinsic)):
            return fault
        if isinstance(user, Call) and operand is user.callee:
            return self._call_fault(user, intrinsic)
        bundle = user.bundle(ATTACHED_CALL) if isinstance(user, Call) else None
        if bundle and operand in bundle.operands and intrinsic.kind in (Kind.RETAIN_RV, Kind.UNSAFE_CLAIM):
            return None
        return f"expected a call of {operand}, found it used as a value"

    def _declaration_fault(self, intrinsic: Intrinsic) -> str | None:
        declared = self._module.find(PREFIX + intrinsic.name)
        if not isinstance(declared, Function) or declared.is_definition:
            return f"expected a declaration of @{PREFIX}{intrinsic.name}"
        types = intrinsic.types(self._module.has_typed_pointers)
        if declared.value_type != _spelled(types):
            return f"expected {declared.ref} to be declared as {_spelled(types)}, found {declared.value_type}"
        self._types[intrinsic.name] = types
        return None

    def _call_fault(self, call: Call, intrinsic: Intrinsic) -> str | None:
        wanted = self._types[intrinsic.name]
        given = call.callee.type
        if wanted[-1] != "..." and (given == call.type or given == _spelled(wanted)):
            found = [call.type or "", *[each.type for each in call.arguments]]
            if found == wanted:
                return None
            given = _spelled(found)
        if given != _spelled(wanted):
            return f"expected {call.callee} to be called as {_spelled(wanted)}, found {given}"
        return None
