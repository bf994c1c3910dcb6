"""The names that a function's variables have in the source, from its debug information."""

from keepmark.ir.body import Call, Instruction, Value
from keepmark.ir.core.function import Function
from keepmark.ir.syntax.lexer import unquote

_DECLARE, _ASSIGN, _VALUE = "declare", "assign", "value"


def variable_names(function: Function) -> dict[Value, str]:
    """The source name of the variable at each address. By default, clang only numbers its values."""
    names: dict[Value, str] = {}
    for instruction in function.body.instructions():
        kind = _kind(instruction)
        # A record wraps each value as metadata, in an operand of its own after the wrapping.
        values = (
            [each.value for each in instruction.operands[isinstance(instruction, Call) :]] if kind else []
        )
        is_in_memory = kind in (_DECLARE, _ASSIGN) or (kind == _VALUE and "DW_OP_deref" in str(instruction))
        if is_in_memory and len(values) > (6 if kind == _ASSIGN else 2) and values[2].ref[1:].isdigit():
            name = function._module.metadata.node(values[2].ref).fields.get("name")
            if name:
                names.setdefault(values[6 if kind == _ASSIGN else 1], unquote(name))
    return names


def _kind(instruction: Instruction) -> str:
    """What follows `#dbg_`, or `llvm.dbg.` before LLVM 19. It is empty for any other instruction."""
    name = (instruction.callee_name or "") if isinstance(instruction, Call) else instruction.opcode
    return next((name.removeprefix(each) for each in ("#dbg_", "llvm.dbg.") if name.startswith(each)), "")
