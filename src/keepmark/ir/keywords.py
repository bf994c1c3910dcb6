"""The words that LLVM 7 to 22 know. Attributes are an open set: others are read and written all the same."""

from typing import NamedTuple

LOCAL_LINKAGES = frozenset(["private", "internal"])
LINKONCE_LINKAGES = frozenset(["linkonce", "linkonce_odr"])
WEAK_LINKAGES = frozenset(["weak", "weak_odr"])
LINKAGES = (
    LOCAL_LINKAGES
    | LINKONCE_LINKAGES
    | WEAK_LINKAGES
    | {"external", "available_externally", "common", "appending", "extern_weak"}
)
VISIBILITIES = ("default", "protected", "hidden")
SELECTION_KINDS = ("any", "exactmatch", "largest", "nodeduplicate", "noduplicates", "samesize")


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
    name: Keyword(words is not _ON_VALUES, words is not _ON_FUNCTIONS, int(since or 0))
    for words in (_ON_FUNCTIONS, _ON_VALUES, _ON_BOTH)
    for name, _, since in (word.partition(":") for word in words.split())
}

NEED_VALUE = frozenset(
    """align alignstack allockind allocsize byref captures dereferenceable dereferenceable_or_null elementtype
    initializes memory nofpclass preallocated range vscale_range""".split()  # noqa: SIM905
)
TAKE_VALUE_SINCE = {"byval": 9, "sret": 12, "inalloca": 13, "uwtable": 15}

EXCLUSIVE = [
    ("noinline", "alwaysinline"),
    ("optnone", "alwaysinline"),
    ("optnone", "optsize"),
    ("optnone", "minsize"),
    ("optnone", "optdebug"),
    ("readnone", "readonly"),
    ("readnone", "writeonly"),
    ("readonly", "writeonly"),
    ("zeroext", "signext"),
]
"""Pairs that LLVM's verifier refuses."""
