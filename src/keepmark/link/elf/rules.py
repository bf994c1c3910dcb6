"""How GNU ld, gold, lld and mold differ. `plan_gc` applies these; nothing else knows one from another.

A rule that cites no source was found by experiment, and tests/link holds it against the real linkers.
"""

from typing import Literal, NamedTuple

from keepmark.demangle import Demangler
from keepmark.link.facts import Linker
from keepmark.objects.traits import Binding


class Rules(NamedTuple):
    # Resolution
    strength: tuple[Binding, ...] = (Binding.GLOBAL, Binding.COMMON, Binding.WEAK)
    largest_common_wins: bool = True
    searches_onward: bool = False  # see `members.Search` for these two
    loads_for_commons: bool = False
    loads_strong_first: bool = False  # a member's strong definition, before an earlier member's weak one
    merges_linkonce: bool = False
    wraps_definitions: bool = False  # --wrap also redirects calls within the file that defines the name

    wraps_libraries: bool = False  # and the undefined names of shared libraries
    wraps_roots: bool = False  # and the names in -u, -e and scripts
    # Edges
    keeps_groups_whole: bool = False
    follows_link_order: bool = False
    follows_unallocated: bool = False  # out of a note or KEEP section that is not loaded into memory
    follows_assignments: bool = True  # a use of `a` keeps `b`, after `a = b`
    # Sections named like C identifiers are kept by a live `__start_` reference, always, or never.
    start_stop: Literal["reference", "always", "never"] = "reference"
    start_stop_option: bool = False  # -z start-stop-gc and -z nostart-stop-gc have an effect
    start_stop_exceptions: tuple[bytes, ...] = ()  # prefixes that a reference keeps regardless
    bounds_lie_in_first_section: bool = False
    commons: Literal["by-file", "by-symbol", "always"] = "by-symbol"
    splits_merged: bool = False  # mergeable constants are collected one by one

    # Roots
    default_entry: str = "_start"  # unless an option or a script names one
    knows_retain: bool = True
    retain_needs_gnu_abi: bool = False
    passes_retain_on: bool = True  # to the output of -r
    retains_duplicates: bool = False
    keeps_init_arrays: bool = True
    keeps_notes: bool = True  # by their type
    keeps_grouped_notes: bool = False
    root_names: tuple[bytes, ...] = ()
    root_prefixes: tuple[bytes, ...] = ()
    root_words: tuple[tuple[bytes, bytes], ...] = ()  # a prefix, and a word that the name also holds
    keeps_personalities: bool = False
    keeps_ungrouped_exception_tables: bool = False
    keeps_arm_index: bool = False
    keeps_init_function: bool = True
    keeps_undefined_globs: bool = True  # otherwise --undefined-glob only loads members
    # Which symbols in a script's expressions are roots: none, all, or all but those of an unused PROVIDE.
    script_operands: Literal["none", "all", "used"] = "none"
    counts_unneeded_libraries: bool = False  # a library dropped by --as-needed still causes exports
    demangler: Demangler = Demangler.LIBIBERTY
    first_version_wins: bool = False  # in a version script, even a wildcard over a later exact name
    exports_from_static: bool = False
    export_option_is_plain: bool = False  # --export-dynamic-symbol takes no wildcard, and acts as -u too
    knows_cpp_lists: bool = False  # what --dynamic-list-cpp-new and -typeinfo export is a root
    libraries_keep_local: bool = False  # a shared library's use keeps what a version script makes local
    exports_versioned: bool = False  # version scripts and dynamic lists are one list of what it exports
    lists_beat_versions: bool = False  # a program exports a listed name that a version script makes local
    excludes_through_lto: bool = True  # --exclude-libs also hides what LTO made of a member
    exports_while_reading: bool = False  # so a weak definition stays although a later one overrides it

    # Reports
    lists_in_order: bool = True  # each load, as it happens
    lists_modules: bool = True  # the inputs that it hands to the link-time optimiser
    reports_empty: bool = True
    reports_merged: bool = True
    reports_duplicates: bool = False
    reports_contested_commons: bool = True  # those that a member which it did not load defines too


def rules_of(linker: Linker) -> Rules:
    return {"bfd": _bfd, "gold": _gold, "lld": _lld, "mold": _mold}[linker.name](linker.version)


def _bfd(version: tuple[int, ...]) -> Rules:
    """Constructors survive only because its default script has KEEP for them."""
    return Rules(
        searches_onward=True,
        loads_for_commons=True,
        merges_linkonce=True,
        wraps_libraries=True,
        keeps_groups_whole=True,
        follows_link_order=version >= (2, 35),
        follows_unallocated=True,
        start_stop_option=version >= (2, 37),
        bounds_lie_in_first_section=True,
        commons="by-file",
        default_entry="start",  # `_start` comes from its built-in script
        knows_retain=version >= (2, 36),
        retain_needs_gnu_abi=True,
        retains_duplicates=True,
        keeps_init_arrays=False,
        knows_cpp_lists=True,
        libraries_keep_local=True,
        reports_empty=False,
        reports_duplicates=True,
    )


def _gold(version: tuple[int, ...]) -> Rules:
    return Rules(
        searches_onward=True,
        merges_linkonce=True,
        wraps_libraries=True,
        commons="always",
        passes_retain_on=False,
        knows_retain=version >= (2, 36),
        retain_needs_gnu_abi=True,
        # These two lists are those of `Relobj::is_section_name_included` in gold/object.cc.
        root_prefixes=(
            *(b".ctors", b".dtors", b".note", b".init", b".fini"),
            *(b".gcc_except_table", b".jcr", b".preinit_array"),
        ),
        root_words=(
            *((prefix, b"personality") for prefix in (b".text", b".data", b".sdata", b".gnu.linkonce.d")),
            (b".rodata", b"nptl_version"),
        ),
        keeps_notes=False,
        script_operands="all",
        counts_unneeded_libraries=True,
        exports_from_static=True,
        excludes_through_lto=False,
        libraries_keep_local=True,
        export_option_is_plain=True,
        exports_while_reading=True,
        lists_modules=False,
    )


def _lld(version: tuple[int, ...]) -> Rules:
    return Rules(
        loads_for_commons=version < (14,),
        wraps_definitions=True,
        wraps_roots=True,
        keeps_groups_whole=True,
        follows_link_order=True,
        start_stop="never" if version >= (13,) else "reference",
        start_stop_option=True,
        start_stop_exceptions=(b"__libc_",),  # for glibc before 2.34: sourceware bug 27492
        splits_merged=True,
        knows_retain=version >= (13,),
        # `isReserved` in lld/ELF/MarkLive.cpp. Go and Rust have written `.init_array` as plain data.
        root_names=(b".init", b".fini", b".jcr"),
        root_prefixes=(b".init_array", b".ctors", b".dtors"),
        keeps_personalities=True,
        keeps_ungrouped_exception_tables=True,
        keeps_undefined_globs=False,
        demangler=Demangler.LLVM if version >= (15,) else Demangler.LLVM_14,
        script_operands="used" if version >= (19,) else "all",
        counts_unneeded_libraries=True,
    )


def _mold(version: tuple[int, ...]) -> Rules:
    return Rules(
        strength=(Binding.GLOBAL, Binding.WEAK, Binding.COMMON),
        largest_common_wins=False,
        loads_strong_first=True,
        start_stop="reference" if version >= (2, 42) else "always",
        splits_merged=True,
        # These two follow `should_keep`, once `is_init_fini`, in mold's gc-sections.cc.
        keeps_grouped_notes=True,
        root_prefixes=(b".ctors", b".dtors", b".init", b".fini"),
        keeps_personalities=True,
        keeps_arm_index=version < (2, 36),  # `is_init_fini` lists SHT_ARM_EXIDX
        keeps_init_function=version >= (2,),
        exports_from_static=True,
        follows_assignments=version >= (2,),
        first_version_wins=version < (2,),
        exports_versioned=version < (2,),
        lists_beat_versions=version >= (2,),
        lists_in_order=False,
        lists_modules=False,
        reports_merged=False,
        reports_contested_commons=False,
    )
