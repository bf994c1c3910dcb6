"""The hooks of archive members that were not loaded: what they reach, and what else each member offers.

query/unloaded.py says what hooks and offers are, and judges a member by what is found here.
"""

import os
import re
from collections.abc import Collection
from functools import cache
from typing import NamedTuple

import numpy as np

from keepmark.analysis.reader import LinkReader
from keepmark.analysis.state import StateSearch, calls_within_sections
from keepmark.demangle import readable
from keepmark.graph.arrays import Ints, Mask
from keepmark.graph.edges import Edges, Graph
from keepmark.graph.kinds import NO_NODE, Edge, Root
from keepmark.graph.mark import mark
from keepmark.link.facts import NameTrait
from keepmark.link.model import Link
from keepmark.link.nodes import cut, is_definition
from keepmark.link.pointers import Pointers
from keepmark.model.fates import Mark
from keepmark.names import (
    ACCESSORY_SYMBOL,
    ALLOCATORS,
    INITIALISER_SYMBOL,
    RUNTIME_SYMBOL,
    is_chosen_section,
    is_named_as_vector,
    is_part_of_allocator,
    is_stub_library,
)
from keepmark.objects.strings import NO_NAME
from keepmark.objects.tables import ReadRelocations, Symbols, Tables, rows_of
from keepmark.objects.traits import NO_ROW, UNDEFINED, Binding, SymbolKind, Trait
from keepmark.record.left_out import MemberHooks

TABLES = (
    b".init_array",
    b".preinit_array",
    b".ctors",
    b".fini_array",
    b".dtors",
    b".CRT$X",
    b"__DATA,__mod_init_func",
)
VTABLE, CONSTRUCTOR = re.compile(rb"_{1,2}ZTV"), re.compile(r"(\w+)::\1$")
MANGLED = rb"_{1,2}Z|\?"
MOST_COMPARED = 200


class Reached(NamedTuple):
    """By symbol."""

    by_initialisers: Mask  # its member's initialisers reach this definition
    by_hooks: Mask  # they do, or another of its hooks
    shared: Mask  # a variable or external function that both its hooks and its offers reach
    outside: Mask  # the initialisers refer to it, and some other file must supply it
    constructed: Mask  # an initialiser that the compiler wrote refers to this variable
    unreferenced: Mask  # nothing in its member refers to it


def unloaded_members(
    link: Link, reader: LinkReader, live: Mask, system: Collection[int]
) -> list[MemberHooks]:
    """Where there are no relocations to read, as before LTO, all of a member counts as reached."""
    is_candidate = ~np.array([file.is_loaded for file in link.files])
    is_candidate[list(system)] = False
    if not (tables := link.tables) or not is_candidate.any():
        return []
    sections, symbols = tables.sections, tables.symbols
    is_table = np.any([link.section_names.start_with(each) for each in TABLES], axis=0)
    is_table &= is_candidate[sections.file]
    local = np.flatnonzero(is_candidate[symbols.file] & (symbols.binding == Binding.LOCAL))
    generated = local[_matching(INITIALISER_SYMBOL, link.names.strings.pick(symbols.name[local]))]
    modules = reader.files.modules
    implicit = set(symbols.file[generated].tolist())
    implicit.update(
        row
        for row, module in modules.items()
        if any(map(re.compile(INITIALISER_SYMBOL).match, module.functions))
    )
    initialising = set(sections.file[is_table].tolist()) | implicit | _with_marked_constructors(reader)
    is_hook = _other_hooks(link, tables, reader, is_candidate)
    hooked = initialising.union(symbols.file[is_hook].tolist(), _asked_for_in_vain(link).tolist())
    members = sorted(each for each in hooked if is_candidate[each])
    if not members:
        return []

    read, is_native = reader.read_relocations, np.zeros(len(link.files), bool)
    is_native[[each for each in members if each not in modules]] = bool(read)
    reached = (
        _reached(link, tables, is_native, is_table, generated, is_hook, read)
        if read and is_native.any()
        else None
    )
    search = StateSearch(link, symbols, live, system, reader.imported_names()) if initialising else None
    rows = np.flatnonzero(np.isin(symbols.file, members))
    rows = rows[np.argsort(symbols.file[rows], kind="stable")]
    by_member = np.split(rows, np.searchsorted(symbols.file[rows], members[1:]))
    found = []
    for member, own in zip(members, by_member, strict=True):
        traced = reached if is_native[member] else None
        has_kinds = member not in modules or modules[member].has_kinds
        described = _described(
            link, tables, own, is_hook[own], has_kinds, traced, search if member in initialising else None
        )
        found.append(described._replace(file=member, is_implicit=member in implicit))
    return found


def _other_hooks(link: Link, tables: Tables, reader: LinkReader, is_candidate: Mask) -> Mask:
    """By symbol: a replacement for a default, data in a section that someone named, or a marked one."""
    symbols, is_hook = tables.symbols, np.zeros(len(tables.symbols.file), bool)
    rows = np.flatnonzero(is_candidate[symbols.file] & is_definition(symbols))
    own = rows_of(symbols, rows)
    winners = np.append(link.definitions.binding, [Binding.LOCAL])[link.name_winners[own.name]]
    is_hook[rows] = (own.binding == Binding.GLOBAL) & (winners == Binding.WEAK) | _lies_in(
        tables, own, Trait.RETAIN
    )
    is_hook[rows] |= _replaces_the_toolchains(link, own)
    is_data = _lies_in(tables, own, Trait.ALLOC) & ~_lies_in(tables, own, Trait.CODE) & (own.size > 0)
    is_chosen = cache(lambda name: is_chosen_section(os.fsdecode(name)))
    is_hook[rows[is_data]] |= np.array(
        list(map(is_chosen, link.section_names.pick(own.section[is_data]))), bool
    )
    marked = {
        (file, os.fsencode(each.symbol))
        for file, units in reader.files.units.items()
        for unit in (units if is_candidate[file] else ())
        for each in unit.definitions
        if each.symbol and (each.marks != (Mark.SECTION,) or not each.is_function)
    }
    rows = rows[np.isin(own.file, [file for file, _ in marked])]
    named = zip(symbols.file[rows].tolist(), link.names.strings.pick(symbols.name[rows]), strict=True)
    is_hook[rows] |= np.array([each in marked for each in named], bool)
    return is_hook


def _asked_for_in_vain(link: Link) -> Ints:
    """The files that define a name which stayed undefined, as that of a weak reference does."""
    traits = link.name_traits & (NameTrait.REFERENCED | NameTrait.IN_ANY_LIBRARY)
    is_unmet, definitions = (traits == NameTrait.REFERENCED) & (link.name_winners == NO_ROW), link.definitions
    found: Ints = definitions.file[is_unmet[definitions.name] & (definitions.binding == Binding.GLOBAL)]
    return found


def _replaces_the_toolchains(link: Link, symbols: Symbols) -> Mask:
    """By symbol: a part of an allocator, or a system call that a library of stubs has too."""
    is_global = symbols.binding == Binding.GLOBAL
    allocators = link.names.find_all(
        [os.fsencode(start + each) for each in ALLOCATORS for start in ("", "_")]
    )
    is_found = is_global & np.isin(symbols.file, symbols.file[is_global & np.isin(symbols.name, allocators)])
    names = map(os.fsdecode, link.names.strings.pick(symbols.name[is_found]))
    is_found[is_found] = list(map(is_part_of_allocator, names))
    stubs = [row for row, each in enumerate(link.files) if each.member and is_stub_library(each.path)]
    stubbed = link.definitions.name[np.isin(link.definitions.file, stubs)]
    found: Mask = is_found | is_global & np.isin(symbols.name, stubbed)
    return found


def _matching(pattern: bytes, names: list[bytes]) -> Mask:
    match = re.compile(pattern).match
    return np.fromiter((match(name) is not None for name in names), bool, len(names))


def _lies_in(tables: Tables, symbols: Symbols, trait: Trait) -> Mask:
    """By symbol. The two extra rows stand for undefined and absolute ones."""
    found: Mask = np.append(tables.sections.has(trait), [False] * 2)[symbols.section]
    return found


def _with_marked_constructors(reader: LinkReader) -> set[int]:
    return {
        row
        for row in reader.files.modules
        for unit in reader.files.units.get(row, ())
        if any({Mark.CONSTRUCTOR, Mark.DESTRUCTOR}.intersection(each.marks) for each in unit.definitions)
    }


def _is_supplied_elsewhere(link: Link, symbols: Symbols) -> Mask:
    """Also an inline function or variable, if the image has a copy."""
    is_shared = (symbols.binding != Binding.LOCAL) & (link.name_winners[symbols.name] != NO_ROW)
    found: Mask = (symbols.section == UNDEFINED) | is_shared
    return found


def _reached(
    link: Link,
    tables: Tables,
    is_member: Mask,
    is_table: Mask,
    generated: Ints,
    is_hook: Mask,
    read: ReadRelocations,
) -> Reached:
    sections, symbols = tables.sections, tables.symbols
    pieces = cut(sections, rows_of(symbols, is_member[symbols.file]))
    own_node = pieces.node_at(symbols.section, symbols.value)
    pointers = Pointers(tables, pieces, own_node, np.full(len(link.name_winners), NO_ROW), symbols.name)
    is_outside, homes = _is_supplied_elsewhere(link, symbols), pieces.node_sections()

    wanted = is_member[sections.file] & sections.has(Trait.ALLOC) & ~sections.has(Trait.UNWIND)
    found = [
        (pieces.node_at(each.section, each.offset), pointers.own(each), each.symbol)
        for each in read(wanted, pieces.is_split)
    ]
    sources, targets, named = (
        np.concatenate(column) for column in zip((np.empty(0, int),) * 3, *found, strict=True)
    )
    unreferenced = ~np.isin(own_node, np.append(targets, own_node[named]))
    targets[is_outside[named]] = NO_NODE

    is_direct = np.isin(sources, own_node[generated])
    is_touched = np.isin(own_node, targets[is_direct & (targets != NO_NODE)])
    is_variable = is_definition(symbols) & _lies_in(tables, symbols, Trait.WRITE)
    constructed = is_touched & is_variable & (symbols.size > 0) & ~is_outside
    constructed[constructed] = ~_matching(
        ACCESSORY_SYMBOL, link.names.strings.pick(symbols.name[constructed])
    )
    called = np.unique(named[is_direct & (symbols.section[named] == UNDEFINED)])
    called = called[~_matching(RUNTIME_SYMBOL, link.names.strings.pick(symbols.name[called]))]
    # An initialiser that only calls the runtime, as that of `<iostream>`, calls none of its neighbours.
    is_idle = np.zeros(len(link.files), bool)
    is_idle[symbols.file[generated]] = True
    is_idle[symbols.file[constructed]] = is_idle[symbols.file[called]] = False

    is_static = np.zeros(len(homes), bool)
    is_static[own_node[is_definition(symbols) & (symbols.binding == Binding.LOCAL)]] = True
    code = len(sections.file) + np.flatnonzero(
        (sections.has(Trait.CODE) & ~is_idle[sections.file])[pieces.section]
    )
    references = Edges.of(sources, targets, Edge.REFERENCE)

    def reach(roots: Ints, callable_unseen: Mask) -> Mask:
        """By node, and then for no node. A static that lies in its caller's section needs no relocation."""
        graph = Graph.of(
            len(homes),
            Edges.join([references, calls_within_sections(code, homes[code], callable_unseen[code])]),
        )
        return np.append(mark(graph, {Root.INIT_FINI: roots[roots != NO_NODE]}).live, False)

    initialisers = np.append(np.flatnonzero(is_table[homes]), own_node[generated])
    hooks = np.append(initialisers, own_node[is_hook])
    by_initialisers, by_hooks = reach(initialisers, is_static), reach(hooks, is_static)
    # A static whose address is taken is there for whoever takes it, and not for its neighbours.
    is_static[np.append(targets[targets != NO_NODE], hooks[hooks != NO_NODE])] = False
    is_external = is_definition(symbols) & (symbols.binding == Binding.GLOBAL) & is_member[symbols.file]
    by_offers = reach(own_node[is_external & ~by_hooks[own_node]], is_static)
    is_own_state = is_variable & ~is_outside & (symbols.binding != Binding.WEAK)
    shared = (by_hooks & by_offers)[own_node] & (is_own_state | is_external) & ~is_hook

    outside = np.zeros(len(symbols.file), bool)
    outside[named[by_initialisers[sources] & is_outside[named]]] = True
    return Reached(by_initialisers[own_node], by_hooks[own_node], shared, outside, constructed, unreferenced)


def _described(
    link: Link,
    tables: Tables,
    rows: Ints,
    is_hook: Mask,
    has_kinds: bool,
    reached: Reached | None,
    search: StateSearch | None,
) -> MemberHooks:
    """`search` is None for a member that has no initialiser."""
    own = rows_of(tables.symbols, rows)

    def names(chosen: Mask) -> list[bytes]:
        return [
            name for name in link.names.strings.pick(own.name[chosen]) if not re.match(ACCESSORY_SYMBOL, name)
        ]

    # A header may give every file a weak copy of its helpers, which the program then has already.
    is_copy = (own.binding == Binding.WEAK) & _is_supplied_elsewhere(link, own)
    is_inline = _is_inline(link, tables, own) | is_copy
    is_external = is_definition(own) & (own.binding != Binding.LOCAL) & ~is_inline
    is_code = (own.kind == SymbolKind.FUNCTION) | _lies_in(tables, own, Trait.CODE)
    serves = None
    if reached:
        # What needs constructing starts as zeros. Other variables are mostly only handed on.
        is_object = reached.constructed[rows] & ~is_inline
        outside, is_zero = reached.outside[rows], _lies_in(tables, own, Trait.ZERO_FILL)
        objects, inside = (
            names(is_object & is_zero) or names(is_object),
            names(is_external & reached.by_hooks[rows]),
        )
        idle = is_external & ~reached.by_hooks[rows]
        offers = _other_than(names(idle & is_code) + names(idle & ~is_code), inside)
        is_emitted_for_others = is_definition(own) & is_inline & is_code & reached.unreferenced[rows]
        offers += filter(_is_instantiation, names(is_emitted_for_others))
        serves = (
            len(offers) > MOST_COMPARED or bool(names(reached.shared[rows])) or _share_a_class(offers, inside)
        )
        if search and not serves:
            # A header can give every file an initialiser. A test file has more tests than helpers.
            run = names(is_definition(own) & is_code & ~is_inline & reached.by_initialisers[rows])
            serves = sum(not re.match(INITIALISER_SYMBOL, each) for each in run) <= len(offers) and bool(
                outside.any()
            )
    else:
        outside, objects = _is_supplied_elsewhere(link, own), []
        # A variable beside a handler or an entry is most likely its own.
        externals = names(is_external & ~is_hook & (is_code | (not has_kinds or not is_hook.any())))
        private = _private_classes(externals, link.names.strings.pick(own.name[is_definition(own)]))
        offers = [name for name in externals if not private or _class_of(name) not in private]
    # A file of handlers may have some for vectors that this chip lacks. Nobody would call those.
    offers = [name for name in offers if not is_named_as_vector(os.fsdecode(name))]
    reach = search.first(own.name[outside].tolist()) if search else None
    return MemberHooks(
        file=NO_ROW,
        objects=[os.fsdecode(name) for name in dict.fromkeys(objects) if not re.match(RUNTIME_SYMBOL, name)],
        is_implicit=False,
        reaches=os.fsdecode(reach.through) if reach else None,
        state=os.fsdecode(reach.state) if reach and reach.state is not None else None,
        offers=os.fsdecode(offers[0]) if offers else None,
        has_external_code=bool(names(is_external & is_code)),
        has_external_data=bool(names(is_external & ~is_code)),
        serves_offers=serves,
    )


def _is_instantiation(symbol: bytes) -> bool:
    """A compiler emits a template's function that nothing uses only if it is told to, as for a library.

    It emits every kind of a constructor or destructor, though, once one is used.
    """
    name = _readable(symbol)
    return "<" in name and not re.search(rb"[CD][012]E", symbol)


def _share_a_class(offers: list[bytes], reached: list[bytes]) -> bool:
    """Whether the hooks construct a class that has other methods on offer. A namespace has no constructor."""
    built = {_class_of(each) for each in reached if CONSTRUCTOR.search(_readable(each))} if offers else set()
    return bool(built) and not built.isdisjoint(map(_class_of, offers))


def _is_inline(link: Link, tables: Tables, symbols: Symbols) -> Mask:
    """Mach-O has no groups, and COFF has one for every function."""
    is_mangled = _matching(MANGLED, link.names.strings.pick(symbols.name))
    group = np.append(tables.sections.group, [NO_ROW] * 2)[symbols.section]
    competes = np.append(tables.groups.signature, [NO_NAME])[group] != NO_NAME
    found: Mask = competes | (is_mangled & (symbols.binding == Binding.WEAK))
    return found


def _other_than(unreached: list[bytes], reached: list[bytes]) -> list[bytes]:
    """A constructor or destructor has several symbols, and is reached if one is."""
    if len(unreached) > MOST_COMPARED:
        return unreached
    known = set(map(_readable, reached)) if unreached else set()
    return [name for name in unreached if _readable(name) not in known]


def _private_classes(externals: list[bytes], defined: list[bytes]) -> set[str]:
    """Those with a vtable and a method here, and no constructor for others to call, such as tests."""
    classes = {_readable(name).removeprefix("vtable for ") for name in defined if VTABLE.match(name)}
    names = list(map(_readable, externals)) if classes else []
    classes &= {name.rpartition("::")[0] for name in names}
    return classes - {name.rpartition("::")[0] for name in names if CONSTRUCTOR.search(name)}


def _class_of(symbol: bytes) -> str:
    return _readable(symbol).rpartition("::")[0]


def _readable(symbol: bytes) -> str:
    return readable(os.fsdecode(symbol.removeprefix(b"_") if symbol.startswith(b"__Z") else symbol))
