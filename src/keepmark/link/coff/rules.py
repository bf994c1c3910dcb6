"""How lld and GNU ld differ on COFF.

A rule that cites no source was found by experiment, and tests/link/coff holds it against the real linkers.
"""

from typing import NamedTuple

from keepmark.link.facts import Linker


class Rules(NamedTuple):
    # Resolution
    directives: tuple[bytes, ...]  # those that it obeys
    groups_by_name: bool = False
    searches_onward: bool = False  # see `Search.goes_on`
    prefers_largest: bool = False
    loads_for_weak: bool = False  # a weak external with a default is a reason to load its member
    wraps_definitions: bool = False  # --wrap also redirects calls within the file that defines the name

    # Edges
    follows_associations: bool = False
    marks_duplicates: bool = False  # a COMDAT section that lost is still followed, if something reaches it
    keeps_first_bounded: bool = False  # `__start_x` keeps the first section named x, and no other

    # Roots
    collects_only_comdat: bool = False
    optional_only_loads: bool = False  # see `Options.optional`
    keeps_weak_roots: bool = True  # -u finds a weak definition, and not just its undefined half
    root_prefixes: tuple[bytes, ...] = ()
    exempt_prefixes: tuple[bytes, ...] = ()  # these stay, and keep nothing on that account
    root_symbols: tuple[str, ...] = ()
    mingw_root_symbols: tuple[str, ...] = ()

    reports_sections: bool = False  # and not symbols


def rules_of(linker: Linker) -> Rules:
    if linker.name == "bfd":
        return Rules(
            directives=(b"export",),
            groups_by_name=True,
            searches_onward=True,
            marks_duplicates=True,
            keeps_first_bounded=True,
            keeps_weak_roots=False,
            root_prefixes=(b".vectors", b".ctors", b".dtors"),
            exempt_prefixes=(b".idata", b".pdata", b".xdata", b".rsrc"),  # `coff_gc_sweep` in bfd/coffgen.c
            root_symbols=("_init", "_fini"),
            reports_sections=True,
        )
    return Rules(
        directives=(b"export", b"include", b"alternatename", b"entry"),
        prefers_largest=True,
        loads_for_weak=True,
        wraps_definitions=True,
        follows_associations=True,
        collects_only_comdat=True,
        optional_only_loads=True,
        root_symbols=("_load_config_used", *("_tls_used",) * (linker.version >= (17,))),
        # lld/COFF/Driver.cpp names these, because its mark phase does not read `.eh_frame`.
        mingw_root_symbols=("__gxx_personality_v0", "__gcc_personality_v0", "rust_eh_personality"),
    )
