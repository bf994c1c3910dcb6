"""The definitions that a linker's LTO keeps visible although no IR refers to them."""

import re

from keepmark.ir.core.values import Global
from keepmark.ir.module import Module
from keepmark.ir.passes.upgrade import has_retain

_MATH = (
    "a?(?:sin|cos|tan)h?|atan2|sincos|sqrt|cbrt|pow|exp(?:2|10)?|log(?:2|10)?|fma|fmod|fmin|fmax|copysign"
    "|floor|ceil|trunc|l{0,2}round|roundeven|l{0,2}rint|nearbyint|ldexp|frexp|modf"
)
# Code generation adds calls of these after the optimiser has run. LLVM lists them in RuntimeLibcalls.td.
_RUNTIME_ROUTINE = re.compile(
    rf"mem(?:cpy|move|set|cmp)|bcmp|bzero|(?:{_MATH})[fl]?|_Unwind_(?:SjLj_)?Resume|__cxa_end_cleanup"
    r"|__stack_chk_(?:fail|guard)|__ssp_canary_word|__security_(?:cookie|check_cookie)|_*chkstk(?:_ms)?"
    r"|__(?:aeabi|atomic|sync|mspabi|riscv|hexagon|emutls|gnu_[fhd]2[fh])_\w+|__tls_get_addr"
    r"|__[a-z]+(?:[qhpsdt]i|[bhsdxtk]f|[sdxt]c){1,2}[2-4]?"
)
_C_IDENTIFIER = re.compile(r"[A-Za-z_]\w*", re.ASCII)


def names_in_assembly(module: Module) -> set[str]:
    """Every word of the module's assembly, also without the underscore that some targets put in front."""
    names = re.findall(r"[\w.$]+", "\n".join(module.asm))
    return {*names, *(name.removeprefix("_") for name in names)}


def section_bounds(value: Global) -> tuple[str, ...]:
    """The symbols by which code can walk the section that holds `value`. The linker defines them."""
    section = value.section or ""
    if _C_IDENTIFIER.fullmatch(section):
        return f"__start_{section}", f"__stop_{section}"
    segment, _, rest = section.partition(",")  # Mach-O names a section together with its segment.
    name = rest.partition(",")[0].strip()
    return tuple(f"\1section${end}${segment}${name}" for end in ("start", "end")) if name else ()


def is_in_table(value: Global) -> bool:
    """Whether it is visible, and lies in a section that the program may walk from bound to bound.

    An ELF section with such bounds always counts, as it does for lld 14, because the code that walks it may
    be in an object that is not IR. Every Mach-O section has bounds, so there the module must use one.
    """
    bounds = section_bounds(value) if value.is_definition and not value.is_local else ()
    return any(bound.startswith("__") or value.module.find(bound) for bound in bounds)


def preserved_names(module: Module) -> set[str]:
    names = {*module.used, *module.compiler_used, *names_in_assembly(module)}
    for name, value in module.globals.items():
        if has_retain(value) or is_in_table(value) or _RUNTIME_ROUTINE.fullmatch(name):
            names.add(name)
    return names
