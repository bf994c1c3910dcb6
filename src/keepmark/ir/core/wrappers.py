"""New functions that are called as an existing one is, and wrappers that take over its calls."""

import re
from collections.abc import Callable, Iterable, Mapping

from keepmark.ir.body import Constant
from keepmark.ir.core.abi import (
    IN_MEMORY,
    call_text,
    code_generation_of,
    convention_and_result,
    convention_attributes,
    passed_types,
    spaced,
    type_ids,
)
from keepmark.ir.core.base import BaseModule
from keepmark.ir.core.callees import (
    NOT_CALLABLE,
    Uses,
    behind_alias,
    find_uses,
    forget_old_callee,
    returns_twice,
)
from keepmark.ir.core.function import Function
from keepmark.ir.core.targets import TRIPLES
from keepmark.ir.core.values import Alias, Global
from keepmark.ir.errors import IRError
from keepmark.ir.syntax.dialect import cast
from keepmark.ir.syntax.lexer import quote_name
from keepmark.ir.syntax.references import substituting

# With a wrapper in between, these would find the wrapper where they look for the caller.
_ASKS_FOR_CALLER = re.compile(r"@llvm\.(?:(?:addressof)?returnaddress|frameaddress[\w.]*\(i32 (?!0\)))")
_AARCH64_ARGUMENT_REGISTERS = 8


def define_like(
    module: BaseModule, model: Function, name: str, linkage: str, code: str = "unreachable"
) -> Function:
    shared = module._shared_attributes  # The new function must not be counted in it.
    header = spaced(
        "define",
        linkage,
        convention_and_result(model),
        model.return_type,
        f"@{quote_name(name)}({', '.join(_parameters(model))})",
        model._entity.clause("addrspace"),
    )
    function = module._add(f"{header} {{\nentry:\n  {code}\n}}")
    assert isinstance(function, Function)
    own = code_generation_of(model.attributes.frozen).adding(*convention_attributes(model).members)
    function.attributes.frozen = own if model.is_definition else shared.adding(*own.members)
    function._entity.set_clause("attachment", *type_ids(model))
    function.alignment = model.alignment  # A pointer to a C++ member function needs an even address.
    module._new_functions.add(function)
    return function


def wrap(
    module: BaseModule,
    names: Mapping[Function, str],
    addresses: bool,
    skip: Callable[[IRError], object] | None = None,
) -> list[Function]:
    """Give each function a wrapper of the name that it maps to. A refusal changes nothing."""
    spellings = _spellings(module, names)
    uses = find_uses(module, [each.name for own in spellings.values() for each in own])

    def all_uses(function: Function) -> Uses:
        own = [uses[each.name] for each in spellings[function]]
        return Uses(
            [site for each in own for site in each.calls], [one for each in own for one in each.holders]
        )

    chosen = dict(names)
    for function, name in names.items():
        module._check_unused(name)
        if reason := _obstacle(module, function, all_uses(function)):
            refusal = IRError(f"cannot wrap {function.ref}: {reason}")
            if skip is None:
                raise refusal
            skip(refusal)
            del chosen[function]
    is_plain_c = _is_plain_c(module)
    wrappers = {
        each: _forwarding(module, each, name, all_uses(each), is_plain_c) for each, name in chosen.items()
    }

    stand_ins = {
        each.name: cast(wrapper.ref, wrapper.pointer_type, each.pointer_type)
        for function, wrapper in wrappers.items()
        for each in spellings[function]
    }
    to_wrapper = substituting(stand_ins)
    for function, wrapper in wrappers.items():
        for site in all_uses(function).calls:
            site.call.callee.value = Constant(to_wrapper(site.call.callee.value.ref))
        can_change = _can_change_address(function, all_uses(function), addresses)
        for each in spellings[function]:
            # An alias keeps its target, since other modules may call it.
            holders = uses[each.name].holders
            holders[:] = [one for one in holders if can_change and not _is_alias(one)]
        forget_old_callee(module, wrapper, all_uses(function))
    held = {name: stand_in for name, stand_in in stand_ins.items() if uses[name].holders}
    change = substituting(held, keep_block_addresses=True)
    for holder in {holder for name in held for holder in uses[name].holders}:
        holder._rewrite_uses(change, "personality")  # LLVM chooses how to unwind by that name.
    return list(wrappers.values())


def _is_alias(value: Global) -> bool:
    return isinstance(value, Alias) and not value.is_ifunc


def _spellings(module: BaseModule, functions: Iterable[Function]) -> dict[Function, list[Global]]:
    """Each function with its aliases, but for those that another module may override."""
    found: dict[Function, list[Global]] = {each: [each] for each in functions}
    for alias in filter(_is_alias, module.aliases.values()):
        if isinstance(base := behind_alias(alias), Function) and alias.linkage not in ("weak", "linkonce"):
            found.get(base, []).append(alias)
    return found


def _parameters(function: Function) -> list[str]:
    named = [f"{type_} %arg{index}" for index, type_ in enumerate(passed_types(function))]
    return named + ["..."] * function.is_variadic


def _obstacle(module: BaseModule, function: Function, uses: Uses) -> str | None:
    attributes = function.attributes
    in_memory = {key for each in function.parameters for key in each.attributes if key in IN_MEMORY}
    if function.name.startswith("llvm."):
        return "it is an intrinsic"
    if "dontcall-error" in attributes:
        return "it has the `error` attribute, so a program that builds never calls it"
    if "naked" in attributes:
        return "it is naked, so its assembly may work on its caller's frame and registers"
    if returns_twice(function):
        return "it returns twice, which works only in its caller's own frame"
    if _asks_for_caller(function):
        return "it asks for its caller's address, and would get the wrapper's; add code to it with a Builder"
    if "interrupt" in attributes or "signal" in attributes or NOT_CALLABLE.match(function.calling_convention):
        return "the hardware enters it, and code cannot call it; add code to it with a Builder"
    if in_memory & {"inalloca", "preallocated"} or (in_memory and function.is_variadic):
        return "its arguments lie in its caller's frame, and cannot be handed on"
    if function.is_variadic and not _can_forward_variable_arguments(function, module.triple or ""):
        return f"it is variadic, and LLVM cannot hand on its variable arguments for {module.triple}"
    for site in () if function.is_variadic else uses.calls:
        if len(site.call.arguments) != len(function.parameters):
            return f"{site.function.ref} calls it with other arguments than it declares"
        # clang puts the ABI attributes of a helper such as `__divdc3` on its calls alone.
        given = (site.argument_attributes(each.index) for each in function.parameters)
        if any(
            {"sret", "byval", "inreg"}.intersection(at_call).difference(each.attributes)
            for at_call, each in zip(given, function.parameters, strict=True)
        ):
            return f"{site.function.ref} passes its arguments in another way than it declares"
    return None


def _can_forward_variable_arguments(function: Function, triple: str) -> bool:
    """Other back ends do not hand on the registers that hold them, and these abort on some calls."""
    if not triple or triple.startswith(("x86_64", "amd64")):
        return True
    if re.match(TRIPLES["aarch64"], triple):
        arrays = (re.match(r"\[(\d+) x|i128", each.type) for each in function.parameters)
        if sum(int(each[1] or 2) if each else 1 for each in arrays) > _AARCH64_ARGUMENT_REGISTERS:
            return False
    elif not re.match(TRIPLES["x86_64"], triple):
        return False
    return function.calling_convention == "ccc"


def _asks_for_caller(function: Function) -> bool:
    """A helper that is always inlined asks on behalf of the function that calls it."""
    inlined = [function]
    for each in inlined:
        named = map(function._module.find, dict.fromkeys(each.references()))
        helpers = (one for one in named if isinstance(one, Function) and "alwaysinline" in one.attributes)
        inlined += [one for one in helpers if one not in inlined]
    return any(_ASKS_FOR_CALLER.search(each._entity.body_text()) for each in inlined)


def _forwarding(module: BaseModule, function: Function, name: str, uses: Uses, is_plain_c: bool) -> Function:
    # Only a `musttail` call hands on variable arguments, or keeps a chain of such calls from using stack.
    calls = [site.call for site in uses.calls]
    is_in_chain = "musttail call" in function._entity.body_text() or any(c.tail == "musttail" for c in calls)
    tail = "musttail" if function.is_variadic or is_in_chain else ""
    # These forbid the optimiser to work out a library function's result, and must move with the call.
    strict = [key for key in ("strictfp", "nobuiltin") if any(key in site.attributes for site in uses.calls)]
    call, type_ = spaced(tail, call_text(function, _parameters(function)), *strict), function.return_type
    code = f"{call}\n  ret void" if type_ == "void" else f"%result = {call}\n  ret {type_} %result"
    wrapper = define_like(module, function, name, "internal", code)
    # Without `nounwind`, bare-metal Arm code needs the unwinder, which such programs often do not link.
    is_never_unwound = (
        bool(uses.calls)
        and not uses.holders
        and all(site.call.opcode == "call" and "nounwind" in site.function.attributes for site in uses.calls)
    )
    wrapper.attributes["nounwind"] = "nounwind" in function.attributes or is_never_unwound or is_plain_c
    for key in ("alwaysinline", "convergent", "strictfp"):
        wrapper.attributes[key] = key in function.attributes or key in strict
    # Even at -O0 LLVM then drops it, and with it the only reference to what may be defined nowhere.
    if not (function.is_definition or uses.calls or uses.holders):
        wrapper.attributes["alwaysinline"] = True
    # Otherwise LLVM makes a call of another type fit the wrapper's, which moves its arguments.
    wrapper.attributes["thunk"] = function.is_variadic
    # LLVM's inliner cannot hand the claim of an autoreleased result on to a `musttail` call, and drops it.
    if tail and any(each.bundle("clang.arc.attachedcall") for each in calls):
        wrapper.attributes["alwaysinline"] = False
        wrapper.attributes["noinline"] = True
    wrapper.attributes.pop("cmse_nonsecure_entry", None)  # Only the original has a gateway.
    wrapper.section = function.section
    if function.is_local:  # The linker may discard its comdat, and nothing outside that may refer to it.
        wrapper.comdat = function.comdat
    return wrapper


def _is_plain_c(module: BaseModule) -> bool:
    """Whether it was compiled from C without `-fexceptions`, which makes every definition `nounwind`."""
    if not (module.source_filename or "").endswith(".c"):
        return False
    own = (
        each for each in module.functions.values() if each.is_definition and each not in module._new_functions
    )
    return all("nounwind" in each.attributes for each in own)


def _can_change_address(function: Function, uses: Uses, is_asked: bool) -> bool:
    """Unless it is asked for, an address changes only where no other module can see the difference."""
    # A test of a weak declaration's address asks whether it exists, and `llvm.localescape` names a frame.
    if function.linkage == "extern_weak" or "@llvm.localescape" in function._entity.body_text():
        return False
    if re.search(rf"(?<![\w.$])_?{re.escape(function.name)}(?![\w.$])", "\n".join(function.module.asm)):
        return is_asked  # Assembly keeps the old address.
    is_unnamed = function._entity.clause("unnamed_addr") == "unnamed_addr"
    # A method has at least `this`. clang declares one as `void ()` for a vtable if its types are incomplete.
    if is_unnamed and not function.is_definition and function.value_type == "void ()":
        return False
    is_hidden = function.is_local and all(each.is_local for each in uses.holders if _is_alias(each))
    return is_asked or is_hidden or is_unnamed
