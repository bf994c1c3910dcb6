"""How a function takes its arguments and gives its result, which each call of it must match."""

import re

from keepmark.ir.core.attributes import AttributeSet
from keepmark.ir.core.function import Function
from keepmark.ir.syntax import clauses as rows
from keepmark.ir.syntax.keywords import is_pointer_type, words

IN_MEMORY = words("byref byval inalloca preallocated")
# LLVM's language reference calls these ABI attributes. A call that lacks one of them puts its argument
# somewhere else than the callee looks for it. Every other attribute of a value is only a promise.
_ABI = IN_MEMORY | words("alignstack inreg nest noext signext sret swiftasync swifterror swiftself zeroext")

# These say what the processor has and what the platform demands of all code, and promise nothing.
_FOR_CODE_GENERATION = re.compile(
    r"target-(?:cpu|features|abi)|tune-cpu|use-soft-float|(?:min-legal|prefer)-vector-width|denormal-fp-.*"
    r"|uwtable|frame-pointer|noredzone|noimplicitfloat|null_pointer_is_valid|probe-stack|stackrealign"
    r"|no-builtin.*|shadowcallstack|fn_ret_thunk_extern|ptrauth-.*|aarch64_.*"
    r"|branch-target-enforcement|branch-protection-.*|sign-return-address.*|guarded-control-stack"
    r"|patchable-function-prefix|zero-call-used-regs|split-stack|indirect-tls-seg-refs"
    r"|speculative_load_hardening|ssp(?:strong|req)?|stack-protector-buffer-size"
)
# These change how a function is entered and left, or which registers it keeps, as a calling convention does.
_CONVENTION = re.compile(
    r"interrupt|signal|save-fp|cmse_nonsecure_entry|no_calle[er]_saved_registers"
    r"|aarch64_(?:pstate_sm_(?:enabled|compatible)|(?:in|out|inout|preserves)_z\w+|za_state_agnostic)"
)
_TYPE_ID = re.compile(r"!(?:type|kcfi_type|func_sanitize)\s")


def abi_of(attributes: AttributeSet) -> AttributeSet:
    """Those of a parameter's or result's attributes that decide how it is passed."""
    names = _ABI | {"align"} if IN_MEMORY.intersection(attributes) else _ABI
    return AttributeSet(each for each in attributes.members if each.name in names and not each.is_string)


def follow_c_abi(function: Function, triple: str, registers: int) -> None:
    """Give bare types the attributes that clang would, where the type alone decides them.

    `registers` is the number that `-mregparm` gave.
    """
    if not triple or function.name.startswith("llvm."):
        return
    # AAPCS64 promises nothing of the upper bits, and the others extend even an unsigned `int` by its sign.
    extensions = {} if re.match(r"(?:aarch64|arm64)(?!.*-apple)", triple) else {"i1": "zeroext"}
    if re.match(r"riscv64|loongarch64|mips(?:isa)?64", triple):
        extensions["i32"] = "signext"
    parameters = [(each.type, each.attributes) for each in function.parameters]
    for type_, attributes in [(function.return_type, function.return_attributes), *parameters]:
        if type_ in extensions and not abi_of(attributes.frozen):
            attributes[extensions[type_]] = True
    for type_, attributes in parameters if registers else ():
        if (type_[0] == "i" or is_pointer_type(type_)) and not IN_MEMORY.intersection(attributes):
            registers -= 2 if type_ == "i64" else 1
            if registers >= 0:
                attributes["inreg"] = True


def code_generation_of(attributes: AttributeSet) -> AttributeSet:
    """Those of a function's attributes that a new function needs in order to work beside it."""
    return AttributeSet(each for each in attributes.members if _FOR_CODE_GENERATION.fullmatch(each.name))


def convention_attributes(function: Function) -> AttributeSet:
    return AttributeSet(
        each for each in function.attributes.frozen.members if _CONVENTION.fullmatch(each.name)
    )


def type_ids(function: Function) -> list[str]:
    """The attachments that control-flow integrity checks before each indirect call."""
    return list(filter(_TYPE_ID.match, rows.find_all(function._entity.clauses, "attachment")))


def spaced(*texts: object) -> str:
    return " ".join(filter(None, map(str, texts)))


def passed_types(function: Function) -> list[str]:
    """The type of each parameter, followed by its ABI attributes."""
    return [spaced(each.type, abi_of(each.attributes.frozen)) for each in function.parameters]


def convention_and_result(function: Function) -> str:
    """What stands before the return type, both in the function's header and in a call of it."""
    return spaced(function._entity.clause("convention"), abi_of(function.return_attributes.frozen))


def call_text(callee: Function, arguments: list[str]) -> str:
    """A direct call, with arguments that are already written out."""
    is_usual = callee.address_space == callee._module._address_space('addrspace("P")')
    return spaced(
        "call",
        convention_and_result(callee),
        "" if is_usual else f"addrspace({callee.address_space})",
        callee.value_type if callee.is_variadic else callee.return_type,
        f"{callee.ref}({', '.join(arguments)})",
    )
