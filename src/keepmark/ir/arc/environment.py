"""What the module says about what a function names: callees' effects, and objects that never die."""

import re
from functools import cached_property

from keepmark.ir.arc.intrinsics import ANYTHING, BY_VALUE, NOTHING, Effects, Kind, attached_kind
from keepmark.ir.body import Call, Constant, Instruction, Value
from keepmark.ir.body.words import CALLS
from keepmark.ir.core.attributes import AttributeSet
from keepmark.ir.core.function import Function
from keepmark.ir.core.values import Variable
from keepmark.ir.marker import MARKER
from keepmark.ir.module import Module
from keepmark.ir.syntax.headers import split_attributes
from keepmark.ir.syntax.lexer import quote
from keepmark.ir.syntax.references import globals_in

# LLVM's own intrinsics that run no code of the program's, for modules that do not spell out their attributes.
_HARMLESS = re.compile(
    r"llvm\.(dbg|lifetime|invariant|mem(cpy|move|set)|assume|expect|objectsize|prefetch|stack(save|restore)|va_"
    r"|eh\.typeid|\w*\.?annotation|experimental\.noalias|fake\.use|[su](add|sub|mul|min|max)|abs|fabs|fmuladd"
    r"|ctpop|ctlz|cttz|bswap|fsh[lr]|instrprof|threadlocal)"
)
_WITHOUT_CODE = re.compile(r"@llvm\.(dbg|lifetime|experimental\.noalias)\.")
_TAGGED_POINTER = re.compile(r"inttoptr \(i(?:32|64) (-?[0-9]{1,20}) to ")
_LITERAL_SECTIONS = ("__objc_constant_string", ".objcrt$STR")
_CLASS_SECTIONS = re.compile(r"__objc_(classrefs|superrefs|class_refs)")
_ALLOCATORS = frozenset({"@objc_alloc", "@objc_allocWithZone", "@objc_alloc_init", "@objc_opt_new"})
_MEMORY = frozenset({"load", "store", "fence", "cmpxchg", "atomicrmw"})
ACTIVE = _MEMORY | CALLS
"""The opcodes that can have effects."""
EMPTY_USE = 'asm sideeffect "", "r"'
"""A callee that keeps its argument in use and makes no code."""
ADDRESS_USE = 'asm sideeffect "", "X"'
"""The same for a function's address, which it does not even load."""


def retain_may_copy(module: Module) -> bool:
    """GNUstep's objc_retain copies a block that is on the stack, and returns the copy."""
    return bool(module.triple) and "-apple" not in (module.triple or "")


class Environment:
    def __init__(self, module: Module) -> None:
        self.module = module
        self.summaries: dict[Value, Effects] = {}
        """By callee: what its definition was found to do."""
        self.returns_autoreleased: set[Value] = set()
        """The callees whose definitions were found to autorelease every object that they return."""
        self._declared: dict[tuple[Value, str], Effects] = {}
        self._returns_twice: dict[tuple[Value, str], bool] = {}
        self._returned: dict[Value, int | None] = {}
        self._codeless: dict[Value, bool] = {}
        self._inert: dict[Value, bool] = {}

    @cached_property
    def marker(self) -> str | None:
        """The callee of the assembly that marks a call whose result will be claimed."""
        flag = self.module.flags.get(MARKER)
        if flag and not isinstance(flag.value, str):
            raise self.module._origin.error_at(MARKER, "expected the ARC marker to be a string")
        return f'asm sideeffect {quote(str(flag.value))}, ""' if flag and flag.value else None

    def function(self, callee: Value) -> Function | None:
        found = self.module.find(callee.global_name or "") if isinstance(callee, Constant) else None
        return found if isinstance(found, Function) else None

    def is_marker(self, instruction: Instruction) -> bool:
        """Its comment is no test, because linking keeps only one module's spelling in the flag."""
        if not isinstance(instruction, Call) or not instruction.callee.value.ref.startswith("asm"):
            return False
        callee = instruction.callee.value.ref
        return callee == self.marker or (not instruction.arguments and "marker for objc_retain" in callee)

    def is_codeless(self, instruction: Instruction) -> bool:
        """It does nothing at run time, so that its neighbours count as adjacent."""
        if not isinstance(instruction, Call):
            is_cast = instruction.opcode in ("bitcast", "phi") or is_zero_offset(instruction)
            return is_cast or instruction.is_debug_record
        callee = instruction.callee.value
        if callee not in self._codeless:
            intrinsic = BY_VALUE.get(callee)
            is_note = intrinsic.kind is Kind.NOTE if intrinsic else bool(_WITHOUT_CODE.match(callee.ref))
            self._codeless[callee] = (
                is_note or callee in (EMPTY_USE, ADDRESS_USE) or self.is_marker(instruction)
            )
        return self._codeless[callee]

    def effects(self, instruction: Instruction) -> Effects:
        if not isinstance(instruction, Call):
            return ANYTHING if instruction.opcode in _MEMORY and _synchronises(instruction) else NOTHING
        callee = instruction.callee.value
        if intrinsic := BY_VALUE.get(callee):  # whatever its declaration claims about memory
            return intrinsic.effects if instruction.opcode == "call" else ANYTHING
        key = callee, instruction.function_attributes
        if (effects := self._declared.get(key)) is None:
            effects = self._declared[key] = self._declared_effects(instruction)
        if effects is ANYTHING:
            effects = self.summaries.get(callee, ANYTHING)
        if instruction.bundles and not effects.releases and attached_kind(instruction) is Kind.UNSAFE_CLAIM:
            return ANYTHING
        return effects

    def _declared_effects(self, call: Call) -> Effects:
        callee = self.function(call.callee.value)
        if self.is_codeless(call) or (callee and _HARMLESS.match(callee.name)):
            return NOTHING
        if callee is None or callee.name.startswith(("objc_", "llvm.objc.", "llvm.coro.")):
            return ANYTHING
        return NOTHING if _cannot_release(self._attributes(call)) else ANYTHING

    def returns_twice(self, call: Call) -> bool:
        key = call.callee.value, call.function_attributes
        if key not in self._returns_twice:
            is_builtin = call.callee_name == "llvm.eh.sjlj.setjmp"
            self._returns_twice[key] = is_builtin or "returns_twice" in self._attributes(call)
        return self._returns_twice[key]

    def call_attributes(self, call: Call) -> AttributeSet:
        return self.module._groups.resolve(split_attributes(call.function_attributes))

    def _attributes(self, call: Call) -> AttributeSet:
        """The call's own, and its callee's."""
        own = self.call_attributes(call)
        callee = self.function(call.callee.value)
        return callee.attributes.frozen.adding(*own.members) if callee else own

    def returned_argument(self, call: Call) -> Value | None:
        """The argument that is promised to be the result."""
        callee = call.callee.value
        if callee not in self._returned:
            function = self.function(callee)
            parameters = function.parameters if function and "returned" in function._entity.header() else []
            self._returned[callee] = next((p.index for p in parameters if "returned" in p.attributes), None)
        for index, argument in enumerate(call.arguments):
            if index == self._returned[callee] or "returned" in argument.attributes.split():
                return argument.value
        return None

    def is_inert(self, constant: Constant) -> bool:
        """The runtime ignores every retain and release of it."""
        if constant not in self._inert:
            variable, tagged = self.variable(constant), _TAGGED_POINTER.match(constant)
            self._inert[constant] = (
                constant == "null"
                or (tagged is not None and int(tagged[1]) % 4 != 0)
                or (tagged is not None and "i64" in constant and int(tagged[1]) % 8 != 0)
                or (variable is not None and _is_literal(variable))
            )
        return self._inert[constant]

    def holds_immortal(self, address: Value) -> bool:
        """Whether what is loaded from here is never deallocated, being a class or a static object."""
        if not (variable := self.variable(address)):
            return False
        is_static = variable.is_constant and variable.initializer is not None
        return is_static or bool(_CLASS_SECTIONS.search(variable.section or ""))

    def cannot_count(self, call: Call) -> bool:
        """Whether a call that is no ARC intrinsic is sure to retain and release nothing."""
        if self.is_codeless(call):
            return True
        callee = self.function(call.callee.value)
        if not callee or attached_kind(call) or callee.name.startswith("objc_"):
            return False
        return bool(_HARMLESS.match(callee.name)) or _only_reads(self._attributes(call))

    def allocates(self, value: Value) -> bool:
        return isinstance(value, Call) and value.callee.value in _ALLOCATORS

    def variable(self, value: Value) -> Variable | None:
        found = self.module.find(value.global_name or "") if isinstance(value, Constant) else None
        return found if isinstance(found, Variable) else None

    def is_final(self, function: Function) -> bool:
        """Neither the linker nor the loader can put another definition in its place."""
        if function.is_local:
            return True
        if function.linkage != "external" or function.comdat:
            return False
        binds_locally = re.search(r"apple|darwin|windows|mingw", self.module.triple or "")
        return (
            bool(binds_locally)
            or function.visibility != "default"
            or function._entity.clause("preemption") == "dso_local"
        )


def _is_literal(variable: Variable) -> bool:
    if "objc_arc_inert" in variable.attributes or (variable.section or "").startswith(_LITERAL_SECTIONS):
        return True
    classes = globals_in(variable.initializer or "")[:1]
    return variable.name.startswith(".objc_str") and any("ConstantString" in name for name in classes)


def _only_reads(attributes: AttributeSet) -> bool:
    memory = str(attributes.get("memory", "readwrite"))
    return "readnone" in attributes or "readonly" in attributes or "write" not in memory


def _cannot_release(attributes: AttributeSet) -> bool:
    """A release writes memory that no argument points to, and frees."""
    if _only_reads(attributes):
        return True
    memory = str(attributes.get("memory", "readwrite"))
    only_arguments = "argmemonly" in attributes or re.fullmatch(r"argmem: \w+", memory)
    return (
        "nofree" in attributes
        and "nosync" in attributes
        and bool(only_arguments or "nocallback" in attributes)
    )


def _synchronises(instruction: Instruction) -> bool:
    """Another thread's release can be ordered before what follows."""
    is_access = instruction.opcode in ("load", "store")
    return not is_access or "atomic" in instruction.keywords or "volatile" in instruction.keywords


def is_zero_offset(instruction: Instruction) -> bool:
    return instruction.opcode == "getelementptr" and all(
        each.value == "0" for each in instruction.operands[1:]
    )
