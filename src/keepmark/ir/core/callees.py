"""Changing what a call reaches, or how: each call must still pass its arguments as its callee takes them."""

import re
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from keepmark.ir.body import Constant
from keepmark.ir.core.abi import IN_MEMORY, abi_of, convention_attributes, type_ids
from keepmark.ir.core.arrays import COMPILER_USED, LISTS, USED, UsedList
from keepmark.ir.core.attributes import Attributes
from keepmark.ir.core.base import BaseModule
from keepmark.ir.core.effects import Change, forget_callee, note_callers, note_change
from keepmark.ir.core.function import CallSite, Function
from keepmark.ir.core.sizes import Sizes
from keepmark.ir.core.targets import TRIPLES
from keepmark.ir.core.values import Alias, Global, Variable
from keepmark.ir.errors import IRError
from keepmark.ir.syntax import clauses as rows
from keepmark.ir.syntax.dialect import address_space_of, cast
from keepmark.ir.syntax.keywords import KNOWN_CONVENTION, is_pointer_type
from keepmark.ir.syntax.references import called_global, may_mention, substituting

_WIDEST_PLAIN_VECTOR = 16  # Wider vectors travel in registers only where a target feature provides them.
_X86 = TRIPLES["x86_64"]
# By how its name starts, the targets whose back ends know a convention
_TARGETS_OF_CONVENTIONS = {
    "coldcc": "(?!arm|thumb|aarch64|riscv)",
    "x86_": _X86,
    "win64cc": f"{_X86}|aarch64|arm64",
    "arm_": "arm(?!64)|thumb",
    "aarch64_": "aarch64|arm64",
    "avr_": "avr",
    "msp430_": "msp430",
    "riscv_": "riscv",
}
_SAVE_MOST_REGISTERS = ("coldcc", "cxx_fast_tlscc", "anyregcc")
NOT_CALLABLE = re.compile(r"\w+_(?:intrcc|signalcc|kernel)")
_THROWS = re.compile(
    r"__cxa_(?:re)?throw|_CxxThrowException|_Unwind_RaiseException|objc_exception_(?:re)?throw"
    r"|_ZN?St(?:3__1)?[0-9]+__throw_\w+"
)


class Uses(NamedTuple):
    calls: list[CallSite]
    """The direct calls of a global."""
    holders: list[Global]
    """Whatever uses its address in any other way, and so may lead to calls that cannot be seen."""


def find_uses(module: BaseModule, names: Collection[str], exempt: Global | None = None) -> dict[str, Uses]:
    """The uses of each name by code and data. Used lists and annotations do not count."""
    found = {name: Uses([], []) for name in names}
    for user in module._globals.values():
        if user is exempt or user.name in LISTS or not may_mention(user._entity.naming_text(), found):
            continue
        counts = Counter(name for name in user.references() if name in found)
        for site in user.call_sites if counts and isinstance(user, Function) else ():
            if (name := called_global(site.call.callee.value.ref)) in counts:
                found[name].calls.append(site)
                counts[name] -= 1
        for name in +counts:
            found[name].holders.append(user)
    return found


def behind_alias(value: Global) -> Global:
    return (value.base if isinstance(value, Alias) else None) or value


def prepare_replacement(module: BaseModule, old: Global, new: Global, exempt: Global | None) -> None:
    """Make the uses of `old` fit `new`, which is about to take them. A refusal changes nothing."""
    before, after = behind_alias(old), behind_alias(new)
    if isinstance(before, Variable) and isinstance(after, Variable):
        _fit_variable(before, after)
        if before.is_constant and not after.is_constant:  # To read a constant counts as no use of memory.
            for user in find_uses(module, [old.name], exempt)[old.name].holders:
                if isinstance(user, Function):
                    note_change(user, Change.RESULT)
        return
    uses = find_uses(module, [old.name], exempt)[old.name]
    if exempt and isinstance(after, Function) and (alias := _alias_used_by(after, old)):
        raise _refusal(old, new, f"it uses {alias.ref}, an alias of {old.ref}, and so would call itself")
    if isinstance(before, Function) and isinstance(after, Function):
        _fit_function(module, before, after, uses)
    elif uses.calls and not (_is_plain(before) and _is_plain(after)):
        raise _refusal(old, new, "only one of them is a function, and its calls could not be made to fit")
    forget_old_callee(module, new, uses)


def redirect(site: CallSite, new: Function) -> None:
    module: BaseModule = site.function.module
    callee = site.call.callee
    old = module.find(called_global(callee.value.ref))
    if not (old and isinstance(before := behind_alias(old), Function)):
        raise IRError(f"`{site.call}` is not a direct call of a function, and so cannot be redirected")
    _fit_function(module, before, new, Uses([site], []))
    forget_callee(site)
    stand_in = cast(new.ref, new.pointer_type, old.pointer_type)
    callee.value = Constant(substituting({old.name: stand_in})(callee.value.ref))
    module._uses_changed = True


def forget_old_callee(module: BaseModule, new: Global, uses: Uses) -> None:
    """Drop the promises that held only while these uses led to the old function."""
    for site in uses.calls:
        forget_callee(site)
    aliases = [each.name for each in uses.holders if isinstance(each, Alias) and not each.is_ifunc]
    for through_alias in find_uses(module, aliases).values() if aliases else ():
        forget_old_callee(module, new, through_alias)
    module._addresses_changed |= bool(uses.holders)
    note_callers(new, Change.RESULT)


def set_convention(function: Function, convention: str) -> None:
    """Change a function's calling convention, and that of each call of it."""
    module: BaseModule = function.module
    if not KNOWN_CONVENTION.fullmatch(convention):
        raise IRError(f"{convention!r} is no calling convention: write one as in IR, such as fastcc")
    if convention == function.calling_convention:
        return
    uses = find_uses(module, [function.name])[function.name]
    obstacle = _fixes_convention(uses)
    if function.is_definition and not function.is_local and function not in module._new_functions:
        obstacle = "other modules may call it; make it internal first if none does"
    elif function.is_definition and any(
        function.name in UsedList(module, each) for each in (USED, COMPILER_USED)
    ):
        obstacle = "it is marked as used, so assembly may call it"
    elif function.is_variadic and (convention in ("fastcc", "coldcc") or _reads_variable_arguments(function)):
        obstacle = "it is variadic"
    elif _is_foreign(convention, module.triple or ""):
        obstacle = f"{module.triple} has no such convention"
    elif uses.calls and NOT_CALLABLE.match(convention):
        obstacle = "code calls it, and only the hardware may enter such a function"
    elif any("inalloca" in each.attributes for each in function.parameters):
        obstacle = "its callers lay its arguments out in memory, as the old convention has them"
    elif any(key.startswith("swift") for each in function.parameters for key in each.attributes):
        obstacle = "a parameter has a register that Swift's conventions set aside"
    elif _loses_result(function, convention):
        obstacle = "LLVM then restores a register that holds its result"
    elif any(site.call.tail == "musttail" for site in function.call_sites):
        obstacle = "it makes a musttail call"
    if obstacle:
        raise IRError(f"cannot make {function.ref} {convention}: {obstacle}")
    function._entity.set_clause("convention", None if convention == "ccc" else convention)
    for site in uses.calls:
        site.call._set_convention(convention)


def _is_foreign(convention: str, triple: str) -> bool:
    targets = (pattern for start, pattern in _TARGETS_OF_CONVENTIONS.items() if convention.startswith(start))
    return bool(triple) and any(not re.match(each, triple) for each in targets)


def _reads_variable_arguments(function: Function) -> bool:
    """The layout of its `va_list` is that of the convention that it was compiled for."""
    return any(each.startswith("llvm.va_start") for each in function.references())


def _loses_result(function: Function, convention: str) -> bool:
    """Where the callee saves most registers, LLVM spares at best the first that holds its result."""
    module, type_ = function.module, function.return_type
    if convention.startswith("preserve_"):
        return type_ != "void" and 0 < (module._dialect.version or 0) < 17
    words = ("void", "i1", "i8", "i16", "i32", *["i64"] * ("64" in (module.triple or "").partition("-")[0]))
    return convention in _SAVE_MOST_REGISTERS and not (type_ in words or is_pointer_type(type_))


def _fixes_convention(uses: Uses) -> str | None:
    """Why these uses cannot be moved to another calling convention."""
    if uses.holders:
        return f"{uses.holders[0].ref} holds the address, and calls through it cannot be changed"
    bound = (site.function for site in uses.calls if site.call.tail == "musttail")
    return next((f"{caller.ref} reaches it by a musttail call" for caller in bound), None)


def _refusal(old: Global, new: Global, reason: str) -> IRError:
    return IRError(f"cannot replace {old.ref} with {new.ref}: {reason}")


def _is_plain(callee: Global) -> bool:
    """Whether it is an ifunc, which states no ABI, or a function with the default calling convention."""
    return callee.calling_convention == "ccc" if isinstance(callee, Function) else isinstance(callee, Alias)


def _alias_used_by(user: Function, target: Global) -> Global | None:
    used = map(user._module.find, user.references())
    return next((each for each in used if isinstance(each, Alias) and each.target == target.name), None)


def _fit_variable(old: Variable, new: Variable) -> None:
    if bool(old._entity.clause("thread_local")) != bool(new._entity.clause("thread_local")):
        raise _refusal(old, new, "only one of them is thread-local")
    if new.is_constant and not old.is_constant:
        raise _refusal(old, new, f"{new.ref} is constant, and the program may store to {old.ref}")
    sizes = Sizes(old.module, old.module.data_layout)
    if old.is_definition and new.is_definition and sizes.of(new.value_type) < sizes.of(old.value_type):
        raise _refusal(old, new, f"{new.ref} is smaller")
    # Each load and store states the alignment that the old variable had.
    if (old.alignment or 0) > (new.alignment or 0) and new.is_definition:
        new.alignment = old.alignment


def _fit_function(module: BaseModule, old: Function, new: Function, uses: Uses) -> None:
    """A function that was added with bare types takes the ABI of the old one. Any other must have it."""
    _check_returning(old, new)
    is_unprototyped = old.is_variadic and not old.parameters and not old.is_definition
    if not is_unprototyped and _shape(old) != _shape(new):
        raise _refusal(old, new, f"one is of type {old.value_type}, and the other of type {new.value_type}")
    checked = {each.metadata.get("kcfi_type") for each in (old, new)} - {None}
    if uses.holders and len(checked) > 1:
        raise _refusal(old, new, "their C types differ, and KCFI would trap a call through the address")
    is_open = new in module._new_functions
    wanted, given = convention_attributes(old), convention_attributes(new)
    if wanted is not given and (given or not (is_open and new.is_definition)):
        differing = " ".join(sorted(wanted.keys() ^ given.keys() or wanted))
        raise _refusal(old, new, f"they differ in `{differing}`, which is part of how a function is called")
    lacking = [] if is_unprototyped else _lacking_abi(module, old, new, is_open)
    needs_features = _passes_wide_vectors(module, old) and _features(old) != _features(new)
    if needs_features and not is_open:
        raise _refusal(old, new, "they have different target features, and so pass vectors differently")
    if old.calling_convention != new.calling_convention:
        if not (obstacle := _fixes_convention(uses)):
            for site in uses.calls:
                site.call._set_convention(new.calling_convention)
        elif is_open and new.is_definition and new.calling_convention == "ccc":
            set_convention(new, old.calling_convention)
        else:
            conventions = f"{old.calling_convention} and {new.calling_convention}"
            raise _refusal(old, new, f"their calling conventions are {conventions}, and {obstacle}")
    new.attributes.frozen = new.attributes.frozen.adding(*wanted.members)
    if needs_features:
        kept = new.attributes.frozen.without("target-features", "min-legal-vector-width")
        new.attributes.frozen = kept.adding(
            *(each for each in old.attributes.frozen.members if each.name.startswith("target-"))
        )
    if uses.holders:
        _fit_address(old, new)
    own_calls = find_uses(module, [new.name])[new.name].calls if lacking else []
    for index in lacking:
        abi = abi_of(_values(old)[index].frozen).members
        at_calls = [
            site.argument_attributes(index - 1) if index else site.return_attributes for site in own_calls
        ]
        for attributes in (_values(new)[index], *at_calls):
            attributes.frozen = attributes.frozen.adding(*abi)


def _fit_address(old: Function, new: Function) -> None:
    """Let a call through a pointer accept the new function's address as it did the old one's."""
    own = rows.find_all(new._entity.clauses, "attachment")
    single = {each.split()[0] for each in own} - {"!type"}
    added = [each for each in type_ids(old) if each not in own and each.split()[0] not in single]
    new._entity.set_clause("attachment", *own, *added)
    if new.is_definition and (old.alignment or 0) > (new.alignment or 0):
        new.alignment = old.alignment


def _values(function: Function) -> list[Attributes]:
    """The attributes of the result, and then of each parameter."""
    return [function.return_attributes, *(each.attributes for each in function.parameters)]


def _shape(function: Function) -> list[object]:
    """The signature, without what typed pointers point to."""
    types = [function.return_type, *(each.type for each in function.parameters)]
    return [function.is_variadic, *(address_space_of(t) if is_pointer_type(t) else t for t in types)]


def _lacking_abi(module: BaseModule, old: Function, new: Function, is_open: bool) -> list[int]:
    """Which of the new function's `_values` must take the ABI attributes of the old one's."""
    lacking = []
    for index, (one, other) in enumerate(zip(_values(old), _values(new), strict=True)):
        wanted, given = abi_of(one.frozen), abi_of(other.frozen)
        if wanted is given or _passing(module, one) == _passing(module, other):
            continue
        if not is_open or given or one._type != other._type:
            place = f"parameter {index - 1}" if index else "the result"
            reason = f"{place} is `{one._type} {wanted}` in one, and `{other._type} {given}` in the other"
            raise _refusal(old, new, re.sub(r" `([ ,])", r"`\1", reason))
        lacking.append(index)
    return lacking


def _passing(module: BaseModule, attributes: Attributes) -> dict[str, object]:
    """The ABI attributes. Of a type that one of them names, only the size of a copy matters."""
    passing: dict[str, object] = dict(abi_of(attributes.frozen))
    for key, value in passing.items():
        if key in IN_MEMORY and isinstance(value, str):
            passing[key] = Sizes(module, module.data_layout).of(value)
        elif key == "sret":
            passing[key] = True
    return passing


def vector_mismatches(module: BaseModule) -> set[tuple[Function, Function]]:
    """The callers and callees that pass a wide vector on x86, and that are made for different CPUs."""
    if not re.match(_X86, module.triple or ""):
        return set()
    functions = module.functions.values()
    wide = {
        each.name: each for each in functions if "<" in each.value_type and not each.name.startswith("llvm.")
    }
    wide = {name: each for name, each in wide.items() if _passes_wide_vectors(module, each)}

    def cpu(function: Function) -> object:
        return function.attributes.get("target-cpu"), {each for each in _features(function) if "avx" in each}

    uses = find_uses(module, wide) if wide else {}
    pairs = ((site.function, wide[name]) for name, each in uses.items() for site in each.calls)
    return {(caller, callee) for caller, callee in pairs if cpu(caller) != cpu(callee)}


def _features(function: Function) -> set[str]:
    return {name for name, is_on in function.attributes.features.items() if is_on}


def _passes_wide_vectors(module: BaseModule, function: Function) -> bool:
    vectors = re.findall(r"<[0-9]+ x [^<>]+>", function.value_type)
    return any(Sizes(module, module.data_layout).of(each) > _WIDEST_PLAIN_VECTOR for each in vectors)


def returns_twice(function: Function) -> bool:
    """With `-ffreestanding`, older clangs do not say so. The names are those that GCC knows."""
    is_known = function.name.lstrip("_") in ("setjmp", "sigsetjmp", "savectx", "vfork", "getcontext")
    return is_known or "returns_twice" in function.attributes


def _check_returning(old: Function, new: Function) -> None:
    if returns_twice(old) and not returns_twice(new):
        raise _refusal(old, new, f"{old.ref} returns twice, which works only in its caller's own frame")
    is_known = new.is_definition or "noreturn" in new.attributes
    if "noreturn" in old.attributes and (_can_return(new) if new.is_definition else not is_known):
        how = "can return" if is_known else "is not declared `noreturn`"
        raise _refusal(old, new, f"{new.ref} {how}, and no code follows a call of {old.ref}")
    if "nounwind" in old.attributes and _is_seen_to_throw(new):
        raise _refusal(old, new, f"{new.ref} throws, and no call of {old.ref} has a handler or a cleanup")


def _is_seen_to_throw(function: Function) -> bool:
    """Whether plain calls lead from it to a `throw`. What a declaration does cannot be seen."""
    pending, seen = [function], {function}
    while pending:
        if _THROWS.fullmatch((each := pending.pop()).name):
            return True
        for site in each.call_sites if each.is_definition and "nounwind" not in each.attributes else ():
            callee = each._module.find(called_global(site.call.callee.value.ref))
            callee = callee and behind_alias(callee)
            is_caught = site.call.opcode == "invoke" and "resume " not in each._entity.body_text()
            if isinstance(callee, Function) and callee not in seen and not is_caught:
                seen.add(callee)
                pending.append(callee)
    return False


def _can_return(function: Function) -> bool:
    """Whether a path leads to a `ret` without a call of a function that is `noreturn`."""
    ends = set()
    for site in function.call_sites:
        callee = function._module.find(called_global(site.call.callee.value.ref))
        if "noreturn" in site.attributes or (
            isinstance(callee, Function) and "noreturn" in callee.attributes
        ):
            ends.add(site.call.block)
    pending = [function.body.blocks[0]]
    while pending:
        if (block := pending.pop()) not in ends:
            if block.terminator.opcode == "ret":
                return True
            ends.add(block)
            pending += block.successors
    return False
