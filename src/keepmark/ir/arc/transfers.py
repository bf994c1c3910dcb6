"""Which instructions may move a reference to an object, other than by counting it under its own name."""

from collections.abc import Callable

from keepmark.ir.arc.environment import Environment
from keepmark.ir.arc.intrinsics import Kind, kind_of
from keepmark.ir.body import Call, Constant, Instruction, Value

Convention = tuple[Value, ...]
"""A callee and its arguments. Calls with equal ones are taken to move references in the same direction."""

_TOO_NARROW = ("i1", "i8", "i16", "half", "float", "double")  # to be a pointer
_NEUTRAL = (
    Kind.USE,
    Kind.NOTE,
    Kind.CAST,
    Kind.POOL_PUSH,
    Kind.STORE_WEAK,
    Kind.COPY_WEAK,
    Kind.DESTROY_WEAK,
)
_ONLY_GAIN = (Kind.RETAIN, Kind.RETAIN_RV, Kind.LOAD_WEAK_RETAINED)
_ONLY_LOSE = (Kind.RELEASE, Kind.AUTORELEASE, Kind.AUTORELEASE_RV, Kind.POOL_POP)


def may_take(instruction: Instruction, environment: Environment) -> bool:
    """Whether it may take a reference away from the function."""
    if kind := kind_of(instruction):
        return kind not in _NEUTRAL and kind not in _ONLY_GAIN
    if instruction.opcode == "store":
        stored = instruction.operands[0]
        if stored.type not in _TOO_NARROW and not isinstance(stored.value, Constant):
            return True
    return _runs_other_code(instruction, environment)


def may_hand_back(instruction: Instruction, environment: Environment) -> bool:
    """Whether it may make a reference that the function then consumes. A dealloc is taken to make none."""
    if kind := kind_of(instruction):
        return kind not in _NEUTRAL and kind not in _ONLY_LOSE
    return _runs_other_code(instruction, environment)


def _runs_other_code(instruction: Instruction, environment: Environment) -> bool:
    if isinstance(instruction, Call):
        return not environment.cannot_count(instruction)
    return environment.effects(instruction).releases  # it lets another thread in


def convention_of(
    instruction: Instruction, environment: Environment, root: Callable[[Value], Value]
) -> Convention | None:
    """None unless it is a call that cannot both take a reference and hand one back under the same name.

    A callee that returns its argument can. Once LLVM has given the users of such a result the argument
    itself, it makes a local callee return void.
    """
    if (
        not isinstance(instruction, Call)
        or kind_of(instruction)
        or environment.returned_argument(instruction)
    ):
        return None
    callee = environment.function(instruction.callee.value)
    if callee and callee.is_local and instruction.type == "void":
        return None
    return tuple(root(each.value) for each in (instruction.callee, *instruction.arguments))
