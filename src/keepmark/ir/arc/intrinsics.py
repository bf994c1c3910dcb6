"""The `llvm.objc.*` intrinsics: their signatures, their effects and what they are lowered to."""

from collections.abc import Sequence
from enum import IntEnum, auto
from typing import NamedTuple

from keepmark.ir.body import Call, Instruction, Value, build
from keepmark.ir.core.function import Function
from keepmark.ir.module import Module

PREFIX = "llvm.objc."
ATTACHED_CALL = "clang.arc.attachedcall"
IMPRECISE = "clang.imprecise_release"


class Kind(IntEnum):
    RETAIN = auto()
    RETAIN_RV = auto()
    UNSAFE_CLAIM = auto()
    RETAIN_BLOCK = auto()
    RELEASE = auto()
    AUTORELEASE = auto()
    AUTORELEASE_RV = auto()
    RETAIN_AUTORELEASE = auto()
    POOL_PUSH = auto()
    POOL_POP = auto()
    STORE_STRONG = auto()
    LOAD_WEAK = auto()
    LOAD_WEAK_RETAINED = auto()
    STORE_WEAK = auto()
    COPY_WEAK = auto()
    DESTROY_WEAK = auto()
    CAST = auto()
    SYNC = auto()
    USE = auto()
    NOTE = auto()


class Effects(NamedTuple):
    """What a call may do to objects other than by counting its own argument."""

    releases: bool = False
    """Any release may run a dealloc, so this implies the next two."""
    autoreleases: bool = False
    changes_weak: bool = False


NOTHING = Effects()
ANYTHING = Effects(releases=True, autoreleases=True, changes_weak=True)
_POOLS = Effects(autoreleases=True)
_WEAK = Effects(changes_weak=True)


class Intrinsic(NamedTuple):
    name: str
    kind: Kind
    signature: str
    """The result and then the parameters. `id` is an object and `slot` the address of one."""
    effects: Effects = NOTHING
    forwards: bool = False
    """It returns its argument."""
    tail: str = ""
    """The tail-call kind that lowering forces."""

    @property
    def runtime_name(self) -> str | None:
        return None if self.kind in (Kind.USE, Kind.NOTE) else "objc_" + self.name.replace(".", "_")

    def types(self, typed_pointers: bool) -> list[str]:
        types = {"id": "i8*", "slot": "i8**"} if typed_pointers else {"id": "ptr", "slot": "ptr"}
        return [types.get(word, word) for word in self.signature.split()]

    def declare(self, module: Module) -> Function:
        result, *parameters = self.types(module.has_typed_pointers)
        return module.declare(PREFIX + self.name, result, parameters)

    def call(self, typed_pointers: bool, arguments: Sequence[tuple[str, Value]]) -> list[Instruction]:
        """A new call with these (type, value) pairs, after any casts that they need."""
        result, *parameters = self.types(typed_pointers)
        if parameters == ["..."]:
            result, parameters = f"{result} (...)", [given for given, _ in arguments]
        casts, values = [], {}
        for index, ((given, value), wanted) in enumerate(zip(arguments, parameters, strict=True)):
            if given != wanted:
                casts.append(value := build(f"bitcast {given} %x to {wanted}", x=value))
            values[f"a{index}"] = value
        listed = ", ".join(f"{wanted} %{key}" for wanted, key in zip(parameters, values, strict=True))
        return [*casts, build(f"call {result} @{PREFIX}{self.name}({listed})", **values)]


INTRINSICS = {
    each.name: each
    for each in [
        Intrinsic("retain", Kind.RETAIN, "id id", forwards=True, tail="tail"),
        Intrinsic("retainAutoreleasedReturnValue", Kind.RETAIN_RV, "id id", forwards=True, tail="tail"),
        Intrinsic("claimAutoreleasedReturnValue", Kind.RETAIN_RV, "id id", forwards=True),
        Intrinsic("unsafeClaimAutoreleasedReturnValue", Kind.UNSAFE_CLAIM, "id id", ANYTHING, True, "tail"),
        Intrinsic("retainBlock", Kind.RETAIN_BLOCK, "id id", ANYTHING),  # runs the block's copy helper
        Intrinsic("release", Kind.RELEASE, "void id", ANYTHING),
        Intrinsic("autorelease", Kind.AUTORELEASE, "id id", _POOLS, True, "notail"),
        Intrinsic("autoreleaseReturnValue", Kind.AUTORELEASE_RV, "id id", _POOLS, True, "tail"),
        Intrinsic("retainAutorelease", Kind.RETAIN_AUTORELEASE, "id id", _POOLS, True),
        Intrinsic("retain.autorelease", Kind.RETAIN_AUTORELEASE, "id id", _POOLS, True),
        Intrinsic("retainAutoreleaseReturnValue", Kind.RETAIN_AUTORELEASE, "id id", _POOLS, True),
        Intrinsic("autoreleasePoolPush", Kind.POOL_PUSH, "id", _POOLS),
        Intrinsic("autoreleasePoolPop", Kind.POOL_POP, "void id", ANYTHING),
        Intrinsic("storeStrong", Kind.STORE_STRONG, "void slot id", ANYTHING),
        Intrinsic("loadWeak", Kind.LOAD_WEAK, "id slot", _POOLS),
        Intrinsic("loadWeakRetained", Kind.LOAD_WEAK_RETAINED, "id slot"),
        # These two return null for an object that is being deallocated, so they do not forward.
        Intrinsic("initWeak", Kind.STORE_WEAK, "id slot id", _WEAK),
        Intrinsic("storeWeak", Kind.STORE_WEAK, "id slot id", _WEAK),
        Intrinsic("copyWeak", Kind.COPY_WEAK, "void slot slot", _WEAK),
        Intrinsic("moveWeak", Kind.COPY_WEAK, "void slot slot", _WEAK),
        Intrinsic("destroyWeak", Kind.DESTROY_WEAK, "void slot", _WEAK),
        Intrinsic("retainedObject", Kind.CAST, "id id", forwards=True),
        Intrinsic("unretainedObject", Kind.CAST, "id id", forwards=True),
        Intrinsic("unretainedPointer", Kind.CAST, "id id", forwards=True),
        # A lock orders another thread's releases with our code.
        Intrinsic("sync.enter", Kind.SYNC, "i32 id", ANYTHING),
        Intrinsic("sync.exit", Kind.SYNC, "i32 id", ANYTHING),
        Intrinsic("clang.arc.use", Kind.USE, "void ..."),
        Intrinsic("clang.arc.noop.use", Kind.NOTE, "void ..."),
        Intrinsic("arc.annotation.topdown.bbstart", Kind.NOTE, "void slot slot"),
        Intrinsic("arc.annotation.topdown.bbend", Kind.NOTE, "void slot slot"),
        Intrinsic("arc.annotation.bottomup.bbstart", Kind.NOTE, "void slot slot"),
        Intrinsic("arc.annotation.bottomup.bbend", Kind.NOTE, "void slot slot"),
    ]
}

BY_VALUE: dict[Value, Intrinsic] = {
    spelling: each  # type: ignore[misc]  # a Constant is equal to its text
    for each in INTRINSICS.values()
    for spelling in (f"@{PREFIX}{each.name}", f'@"{PREFIX}{each.name}"')
}


def intrinsic_of(instruction: Value) -> Intrinsic | None:
    if isinstance(instruction, Call) and instruction.opcode == "call":
        return BY_VALUE.get(instruction.callee.value)
    return None


def kind_of(instruction: Value | None) -> Kind | None:
    if isinstance(instruction, Call) and (found := BY_VALUE.get(instruction.callee.value)):
        return found.kind if instruction.opcode == "call" else None
    return None


def attached_kind(instruction: Value) -> Kind | None:
    """What a call's `clang.arc.attachedcall` bundle does with its result. An unknown one may release."""
    if not (isinstance(instruction, Call) and (bundle := instruction.bundle(ATTACHED_CALL))):
        return None
    attached = BY_VALUE.get(bundle.operands[0].value) if bundle.operands else None
    return Kind.RETAIN_RV if attached and attached.kind is Kind.RETAIN_RV else Kind.UNSAFE_CLAIM


def argument(call: Instruction, index: int = 0) -> Value:
    """An argument of an intrinsic, whose operand 0 is the callee."""
    return call.operands[index + 1].value
