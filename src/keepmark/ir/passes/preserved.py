"""The definitions that a linker's LTO keeps visible although no IR refers to them."""

import re

from keepmark.ir.core.values import Global
from keepmark.ir.matching import unlabelled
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
    r"|abort|__clear_cache|__trampoline_setup|__morestack|__safestack_\w+"
    r"|__[a-z]+(?:[qhpsdt]i|[bhsdxtk]f|[sdxt]c){1,2}[2-4]?"
)
# A program may replace these, and the C and C++ libraries then call its own. Source: glibc's manual,
# "Replacing malloc", and [replacement.functions] in the C++ standard.
_ALLOCATOR = re.compile(
    r"[mc]alloc|realloc|free|aligned_alloc|(?:posix_)?memalign|p?valloc|malloc_usable_size"
    r"|_Z(?:n[wa][jmy]|d[la]Pv[jmy]?)(?:St11align_val_t)?(?:RKSt9nothrow_t)?|\?\?(?:[23]|_[UV])@.*"
)
# The optimiser turns a call of the first kind into one of the second, as in LLVM's SimplifyLibCalls.cpp.
_STRINGS = "strlen strchr strcpy stpcpy strncpy stpncpy strcmp strncmp memchr memrchr mempcpy"
_SIMPLIFIED = {
    re.compile(r"f?printf|f?puts|fwrite"): "puts putchar fputs fputc fwrite iprintf fiprintf",
    re.compile(r"v?sn?printf|st[rp]\w+|mem(?:r?chr|[pc]cpy)"): f"siprintf {_STRINGS}",
}
# It also finds these in loops.
_FROM_LOOPS = ("strlen", "wcslen", "memset_pattern16")
_NAMES_A_HOOK = re.compile(r"instrument-function-.*|probe-stack|trap-func-name")
_C_IDENTIFIER = re.compile(r"[A-Za-z_]\w*", re.ASCII)


def names_in_assembly(module: Module) -> set[str]:
    """Every word of the module's assembly, also without the underscore that some targets put in front."""
    words = re.findall(r"[\w.$]+", "\n".join(module.asm))
    names = {*words, *(each.removeprefix("$") for each in words)}  # AT&T syntax marks an immediate so.
    return {each for name in names for each in (name, name.removeprefix("_"), f"\1{name}")}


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


def _called_later(module: Module) -> set[str]:
    """What the next optimiser or an instrumenting pass may add calls of."""
    names = set(_FROM_LOOPS)
    for name in map(unlabelled, module.functions):
        if checked := re.fullmatch(r"__(\w+)_chk", name):
            names.add(name := checked[1])
        for given, made in _SIMPLIFIED.items():
            names.update(made.split() if given.fullmatch(name) else ())
    for attributes in module.attribute_groups.values():
        for hook in (str(value) for key, value in attributes.items() if _NAMES_A_HOOK.fullmatch(key)):
            names.update((unlabelled(hook), hook.removeprefix("\1")))
            names.update(["__gnu_mcount_nc"] * (hook == "llvm.arm.gnu.eabi.mcount"))
        names.update(["__fentry__"] * ("fentry-call" in attributes))
    return names


def preserved_names(module: Module) -> set[str]:
    names, later = {*module.used, *module.compiler_used, *names_in_assembly(module)}, _called_later(module)
    for name, value in module.globals.items():
        plain = unlabelled(name)
        is_called = plain in later or _RUNTIME_ROUTINE.fullmatch(plain) or _ALLOCATOR.fullmatch(plain)
        if is_called or has_retain(value) or is_in_table(value):
            names.add(name)
    return names
