"""The definitions that a linker's LTO keeps visible although no IR refers to them."""

import re
from collections.abc import Collection, Iterable

from keepmark.ir.core.function import Function
from keepmark.ir.core.values import Global, Variable
from keepmark.ir.matching import unlabelled
from keepmark.ir.module import Module
from keepmark.ir.passes.upgrade import has_retain
from keepmark.ir.syntax.lexer import STRING, unquote

_MATH = (
    "a?(?:sin|cos|tan)h?|atan2|sincos(?:pi)?|(?:sin|cos)pi|sqrt|cbrt|pow|exp(?:2|10|m1)?|log(?:2|10|1p|b)?|fma"
    "|fmod|f(?:min|max)(?:imum(?:_num)?)?|fdim|copysign|floor|ceil|trunc|l{0,2}round|roundeven|l{0,2}rint"
    "|nearbyint|ldexp|frexp|modf|scalbl?n|remainder|remquo|nexttoward|nan|tgamma"
)
# Code generation adds calls of these after the optimiser has run. LLVM lists them in RuntimeLibcalls.td,
# and a test holds these patterns against that list.
_RUNTIME_ROUTINE = re.compile(
    "#?(?:"  # Arm64EC has a second name for each.
    rf"mem(?:cpy|move|set|cmp)|_*bzero|memset_pattern\d+|(?:{_MATH})(?:f|l|f128)?|fe[gs]et(?:env|mode)"
    rf"|__(?:{_MATH})(?:f|l|f128)?(?:_finite|_stret|d2|f4)?|bcmp|abort|objc_\w+"
    r"|_Unwind_(?:Resume|SjLj_\w+|CallPersonality)|__cxa_(?:end_cleanup|atexit)|_{2,3}tls_get_addr"
    r"|__stack_(?:chk_fail|chk_guard|smash_handler)|__guard_local|__ssp_canary_word|__security_\w+"
    r"|_*chkstk\w*|_alloca|_au?ll(?:div|mul|rem)|\.(?:u?div|u?rem|umul)|_Qp?_\w+|__[iu]64to[ds]|__[ds]to[iu]64"
    r"|__(?:aeabi|aarch64|arm|atomic|sync|mspabi|mips16|riscv|hexagon|emutls|gcc|rt|llvm|kmpc|safestack)_\w+"
    r"|__gnu_[fhd]2[fh]_\w+|__clear_cache|__trampoline_setup|__morestack|__memcpy_4|hexagon_memcpy_\w+"
    r"|___(?:mem|str|bzero)\w*|emscripten_return_address|__main|__do_(?:copy_data|clear_bss|global_[cd]tors)"
    r"|__wrap_\w+"  # The linker's `--wrap` sends calls there.
    r"|_tls_(?:index|array|used)"
    r"|_fltused|__x86_(?:indirect|return)_thunk\w*|__(?:sanitizer_cov|asan|hwasan|msan|tsan|cfi)_\w+"
    r"|__[a-z]+(?:[qhpsdt]i|[bhsdxtk]f|[sdxt]c){1,2}[2-4]?(?:vfp)?"
    r"|(?:_ZGV[a-z][NM]|Sleef_|__svml_|_simd_|amd_vr[ds]|armpl_)\w+"  # vector forms of libm, for `-fveclib`
    ")"
)
# A program may replace these, and the C and C++ libraries then call its own. Source: glibc's manual,
# "Replacing malloc", and [replacement.functions] in the C++ standard.
_ALLOCATOR = re.compile(
    r"[mc]alloc|realloc|free|aligned_alloc|(?:posix_)?memalign|p?valloc|malloc_usable_size"
    r"|_Z(?:n[wa][jmy]|d[la]Pv[jmy]?)(?:St11align_val_t)?(?:RKSt9nothrow_t)?(?:12__hot_cold_t)?"
    r"|\?\?(?:[23]|_[UV])@.*"
)
# The optimiser turns a call of the first kind into one of the second, as in LLVM's SimplifyLibCalls.cpp.
_STRINGS = (
    "strlen strnlen strchr strrchr strcpy stpcpy strncpy stpncpy strcat strcmp strncmp strdup"
    " memchr memrchr mempcpy"
)
_SIMPLIFIED = {
    re.compile(r"f?printf|f?puts|fwrite"): "puts putchar fputs fputc fwrite iprintf fiprintf __small_printf"
    " __small_fprintf",
    re.compile(r"v?sn?printf|st[rp]\w+|mem(?:r?chr|[pc]cpy)"): f"siprintf __small_sprintf {_STRINGS}",
}
_CHECKED = ("__memcpy_chk", "__memmove_chk", "__memset_chk", "__strcpy_chk", "__stpcpy_chk")
# It also finds these in loops.
_FROM_LOOPS = ("strlen", "wcslen")
_NAMES_A_HOOK = re.compile(r"instrument-function-.*|probe-stack|trap-func-name")
_RUN_AT_START_OR_EXIT = re.compile(
    r"\.(?:(?:pre)?init|fini)_array|\.[cd]tors|\.CRT\$X|.*,\s*__mod_(?:init|term)_func"
)
_INLINE_ASSEMBLY = re.compile(rf" asm (?:[a-z]+ )*({STRING})")
_BY_PRAGMA = re.compile(r"(?:bss|data|relro|rodata)-section|implicit-section-name")
_C_IDENTIFIER = re.compile(r"[A-Za-z_]\w*", re.ASCII)


def names_in_assembly(module: Module) -> set[str]:
    """Every word of the assembly in the module and in its functions, and of its options for the linker.

    Each also comes without the underscore that some targets put in front.
    """
    bodies = (each._entity.body_text() for each in module.functions.values())
    inline = (unquote(text) for body in bodies if " asm " in body for text in _INLINE_ASSEMBLY.findall(body))
    options = map(module.metadata.text_of, module.named_metadata.get("llvm.linker.options", ()))
    words = re.findall(r"[\w.$]+", "\n".join([*module.asm, *inline, *options]))
    names = {*words, *(each.lstrip("$") for each in words)}  # AT&T syntax marks an immediate so.
    return {each for name in names for each in (name, name.removeprefix("_"), f"\1{name}")}


def _sections_of(value: Global) -> list[str]:
    """`#pragma clang section` names one for each kind of contents, and leaves the choice to the back end."""
    if value.section or not isinstance(value, Function | Variable):
        return [value.section or ""]
    return [str(name) for key, name in value.attributes.items() if _BY_PRAGMA.fullmatch(key)]


def section_bounds(value: Global) -> list[str]:
    """The symbols by which code can walk the section that holds `value`. The linker defines them."""
    return [bound for section in _sections_of(value) for bound in _bounds_of(section)]


def _bounds_of(section: str) -> tuple[str, ...]:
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
    if not value.is_definition or value.is_local:
        return False
    is_walked = any(bound.startswith("__") or value.module.find(bound) for bound in section_bounds(value))
    return is_walked or any(map(_RUN_AT_START_OR_EXIT.match, _sections_of(value)))


def companions(names: Iterable[str], exported: Collection[str]) -> set[str]:
    """The names that another module shares with this one when it uses an exported C++ name.

    Those are a variable's guard, initialiser and temporaries, and an inline function's statics with theirs.
    Source: the Itanium C++ ABI, 5.1.4 and 5.1.6.
    """
    owners = {each[2:] if each.startswith("_Z") else f"{len(each)}{each}" for each in exported}
    found = set()
    for name in names:
        if special := re.fullmatch(r"_Z(?:GV|TH|TW)(.+)|_ZGR(.+?)[0-9A-Z]?_|_Z(Z.+)", name):
            owner = special[1] or special[2] or special[3]
            functions = (owner[1 : end.start()] for end in re.finditer("E", owner) if owner[0] == "Z")
            if owner in owners or not owners.isdisjoint(functions):
                found.add(name)
    return found


def _called_later(module: Module) -> set[str]:
    """What the next optimiser or an instrumenting pass may add calls of."""
    names = set(_FROM_LOOPS)
    if guard := module.flags.get("stack-protector-guard-symbol"):
        names.add(str(guard.value))
    for name in map(unlabelled, module.functions):
        if checked := re.fullmatch(r"__(\w+)_chk", name):
            names.update(_CHECKED, [name := checked[1]])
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
    # `asm("_name")` and `name` are two globals to LLVM, and one symbol to the linker.
    declared = {unlabelled(name) for name, value in module.globals.items() if not value.is_definition}
    for name, value in module.globals.items():
        plain = unlabelled(name)
        is_called = (
            plain in later
            or (value.is_definition and plain in declared)
            or _RUNTIME_ROUTINE.fullmatch(plain)
            or _ALLOCATOR.fullmatch(plain)
        )
        is_gateway = isinstance(value, Function) and "cmse_nonsecure_entry" in value.attributes
        if is_called or is_gateway or has_retain(value) or is_in_table(value):
            names.add(name)
    return names
