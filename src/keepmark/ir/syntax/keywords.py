"""The words that LLVM 7 to 22 know. Attributes are an open set: others are read and written all the same."""

import re
from collections.abc import Container
from itertools import combinations, product
from typing import NamedTuple


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


LOCAL_LINKAGES = words("private internal")
LINKONCE_LINKAGES = words("linkonce linkonce_odr")
WEAK_LINKAGES = words("weak weak_odr")
LINKAGES = (
    LOCAL_LINKAGES
    | LINKONCE_LINKAGES
    | WEAK_LINKAGES
    | {"external", "available_externally", "common", "appending", "extern_weak"}
)
VISIBILITIES = ("default", "protected", "hidden")
SELECTION_KINDS = ("any", "exactmatch", "largest", "nodeduplicate", "noduplicates", "samesize")
CONVENTION = re.compile(r"cc[0-9]*|\w*cc|(?:amdgpu|ptx|spir|aarch64|riscv|cheriot)_\w+")
KNOWN_CONVENTION = re.compile(
    r"cc ?[0-9]{1,4}|(?:c|fast|cold|tail|swift|swifttail|ghc|anyreg|graal|win64|cxx_fast_tls|cfguard_check"
    r"|preserve_(?:most|all|none)|x86_(?:stdcall|fastcall|thiscall|vectorcall|regcall|intr|64_sysv)"
    r"|arm_(?:apcs|aapcs|aapcs_vfp)|avr_(?:intr|signal)|msp430_intr|m68k_(?:intr|rtd)|intel_ocl_bi)cc"
    r"|(?:amdgpu|ptx|spir|aarch64|riscv|cheriot)_\w+"
)
LATER_WORDS = {
    "vscale": 9,
    "callbr": 9,
    "freeze": 10,
    "bfloat": 11,
    "poison": 12,
    "x86_amx": 12,
    "no_cfi": 14,
    "target": 16,
    "nneg": 18,
    "disjoint": 18,
    "splat": 18,
    "nusw": 19,
    "samesign": 20,
    "ptrtoaddr": 22,
}
"""The first release of LLVM to read each type, instruction, flag and constant that LLVM 7 lacked."""
LITERALS = words("null none undef poison true false zeroinitializer")
GLOBAL_WRAPPERS = words("dso_local_equivalent no_cfi")


class Keyword(NamedTuple):
    on_functions: bool
    on_values: bool
    since: int
    """The first release of LLVM to read it."""


_ON_FUNCTIONS = """
    allockind:15 allocsize alwaysinline argmemonly builtin cold convergent coro_elide_safe:20
    coro_only_destroy_when_complete:18 disable_sanitizer_instrumentation:14 fn_ret_thunk_extern:15 hot:12
    hybrid_patchable:19 inaccessiblemem_or_argmemonly inaccessiblememonly inlinehint jumptable memory:16
    minsize mustprogress:12 naked nobuiltin nocallback:12 nocf_check nocreateundeforpoison:22
    nodivergencesource:20 noduplicate noimplicitfloat noinline nomerge:11 nonlazybind noprofile:12 norecurse
    noredzone noreturn nosanitize_bounds:15 nosanitize_coverage:13 nosync:9 nounwind
    null_pointer_is_valid:11 optdebug:18 optforfuzzing optnone optsize presplitcoroutine:15 returns_twice
    safestack sanitize_address sanitize_alloc_token:22 sanitize_hwaddress sanitize_memory sanitize_memtag:9
    sanitize_numerical_stability:19 sanitize_realtime:20 sanitize_realtime_blocking:20 sanitize_thread
    sanitize_type:20 shadowcallstack skipprofile:16 speculatable speculative_load_hardening:8 ssp sspreq
    sspstrong strictfp uwtable vscale_range:13 willreturn:9
"""
_ON_VALUES = """
    allocalign:15 allocptr:15 byref:12 byval captures:21 dead_on_return:21 dead_on_unwind:18 dereferenceable
    dereferenceable_or_null elementtype:13 immarg:9 inalloca initializes:19 inreg nest noalias nocapture
    noext:20 nofpclass:17 nonnull noundef:11 range:19 returned signext sret swiftasync:13 swifterror
    swiftself writable:18 zeroext
"""
_ON_BOTH = "align alignstack nofree:9 preallocated:11 readnone readonly writeonly"

ATTRIBUTES = {
    name: Keyword(listed is not _ON_VALUES, listed is not _ON_FUNCTIONS, int(since or 0))
    for listed in (_ON_FUNCTIONS, _ON_VALUES, _ON_BOTH)
    for name, _, since in (word.partition(":") for word in listed.split())
}

NEED_VALUE = words(
    """align alignstack allockind allocsize byref captures dereferenceable dereferenceable_or_null elementtype
    initializes memory nofpclass preallocated range vscale_range"""
)
TAKE_VALUE_SINCE = {"byval": 9, "sret": 12, "inalloca": 13, "uwtable": 15}

_ON_POINTER_PARAMETERS = words(
    """allocptr byref byval captures dead_on_return dead_on_unwind elementtype inalloca initializes nest
    nocapture preallocated readnone readonly sret swifterror writable writeonly"""
)
_ON_POINTERS = _ON_POINTER_PARAMETERS | words("align dereferenceable dereferenceable_or_null noalias nonnull")
_ON_INTEGERS = words("allocalign noext signext zeroext")
NOT_ON_RETURNS = _ON_POINTER_PARAMETERS | words("allocalign immarg nofree returned swiftasync swiftself")


def is_pointer_type(type_: str) -> bool:
    return type_.startswith("ptr") or type_.endswith("*")


def suits_type(keyword: str, value: str | None, type_: str) -> bool:
    """False only where LLVM is sure to refuse. A vector may do, and a named type may stand for anything."""
    if type_.startswith(("<", "%")) and not is_pointer_type(type_):
        return True
    if keyword in _ON_POINTERS:
        return is_pointer_type(type_)
    if keyword == "range":
        return not value or value.split()[0] == type_
    if keyword in _ON_INTEGERS:
        return bool(re.fullmatch("i[0-9]+", type_))
    if keyword == "nofpclass":
        return not (is_pointer_type(type_) or re.fullmatch("i[0-9]+|void", type_))
    return (keyword, type_) != ("noundef", "void")


_EXCLUSIVE = [
    ("noinline", "alwaysinline"),
    ("optnone", "alwaysinline"),
    ("optnone", "optsize"),
    ("optnone", "minsize"),
    ("optnone", "optdebug"),
    ("readnone", "readonly"),
    ("readnone", "writeonly"),
    ("readonly", "writeonly"),
    ("optdebug", "optsize"),
    ("optdebug", "minsize"),
    ("sanitize_realtime", "sanitize_realtime_blocking"),
    ("writable", "readnone"),
    ("writable", "readonly"),
    ("inalloca", "readonly"),
    ("sret", "returned"),
    *combinations(("zeroext", "signext", "noext"), 2),
    *combinations(("byval", "inalloca", "preallocated", "nest", "byref", "sret"), 2),
    *product(("inreg",), ("byval", "inalloca", "preallocated", "nest", "byref")),
]
ON_ONE_PARAMETER = ("nest", "returned", "sret", "swiftasync", "swifterror", "swiftself")


def contradictions(keys: Container[str]) -> list[str]:
    """What LLVM's verifier would refuse about these attributes together."""
    found = [f"{a} and {b} exclude each other" for a, b in _EXCLUSIVE if a in keys and b in keys]
    return found + (["optnone needs noinline"] if "optnone" in keys and "noinline" not in keys else [])


def _list_of(item: str, separator: str = ",") -> str:
    return rf"(?:{item})(?:\s*{separator}\s*(?:{item}))*"


_ACCESS = "none|read|write|readwrite"
VALUE_FORMS = {
    "allockind": f'"{_list_of("alloc|realloc|free|uninitialized|zeroed|aligned")}"',
    "allocsize": r"\d+(?:,\s*\d+)?",
    "captures": _list_of(r"(?:ret:\s*)?(?:none|address|address_is_null|provenance|read_provenance)"),
    "initializes": _list_of(r"\(\s*-?\d+,\s*-?\d+\s*\)"),
    "memory": _list_of(rf"(?:\w*mem\d*:\s*)?(?:{_ACCESS})"),
    "nofpclass": _list_of(r"all|[qs]?nan|[np]?(?:inf|norm|sub|zero)|\d+", " "),
    "range": r"i\d+\s+-?\d+,\s*-?\d+",
    "uwtable": "a?sync",
    "vscale_range": r"\d+(?:,\s*\d+)?",
    # These are strings, which the verifier reads.
    "frame-pointer": "none|all|reserved|non-leaf(?:-no-reserve)?",
    **dict.fromkeys(("patchable-function-entry", "patchable-function-prefix", "warn-stack-size"), r"\d+"),
}
"""Patterns for the values that LLVM reads."""


def is_bad_value(name: str, value: str | None) -> bool:
    return value is not None and name in VALUE_FORMS and not re.fullmatch(VALUE_FORMS[name], value.strip())
