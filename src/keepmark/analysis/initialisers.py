"""The initialisers of unloaded archive members: what they reach, and what else each member offers."""

import os
import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from keepmark.analysis.reader import LinkReader
from keepmark.analysis.runtime import RUNTIME_SYMBOL
from keepmark.analysis.state import StateSearch, calls_within_sections
from keepmark.demangle import readable
from keepmark.graph.arrays import Ints, Mask
from keepmark.graph.edges import Edges, Graph
from keepmark.graph.kinds import NO_NODE, Edge, Root
from keepmark.graph.mark import mark
from keepmark.link.model import Link
from keepmark.link.nodes import cut, is_definition
from keepmark.link.pointers import Pointers
from keepmark.model.fates import Mark
from keepmark.objects.strings import NO_NAME
from keepmark.objects.tables import ReadRelocations, Symbols, Tables, rows_of
from keepmark.objects.traits import NO_ROW, UNDEFINED, Binding, SymbolKind, Trait
from keepmark.record.left_out import Initialiser

TABLES = (
    b".init_array",
    b".preinit_array",
    b".ctors",
    b".fini_array",
    b".dtors",
    b".CRT$X",
    b"__DATA,__mod_init_func",
)
GENERATED = re.compile(
    rb"_?(_GLOBAL__(sub_)?I_|_Z41__static_initialization_and_destruction_0|__cxx_global_var_init|\?\?__E)"
)
# Vtables, type information, thunks, guards and the like go with something else.
ACCESSORY = re.compile(rb"_{1,2}Z[TG]|\?\?_[7CR]|\.|_*odr_asan|__gnu_lto|_ZStL8__ioinit|_(init|fini)$")
VTABLE, CONSTRUCTOR = re.compile(rb"_{1,2}ZTV"), re.compile(r"(\w+)::\1$")
MANGLED = re.compile(rb"_{1,2}Z|\?")
MOST_COMPARED = 200


class Reached(NamedTuple):
    """By symbol."""

    inside: Mask  # its member's initialisers reach this definition
    outside: Mask  # they refer to it, and some other file must supply it
    constructed: Mask  # an initialiser that the compiler wrote refers to this variable


def unloaded_initialisers(
    link: Link, reader: LinkReader, live: Mask, system: Collection[int]
) -> list[Initialiser]:
    """Where there are no relocations to read, as before LTO, all of a member counts as reached."""
    is_candidate = ~np.array([file.is_loaded for file in link.files])
    is_candidate[list(system)] = False
    if not (tables := link.tables) or not is_candidate.any():
        return []
    sections, symbols = tables.sections, tables.symbols
    is_table = (
        np.any([link.section_names.start_with(each) for each in TABLES], axis=0) & is_candidate[sections.file]
    )
    local = np.flatnonzero(is_candidate[symbols.file] & (symbols.binding == Binding.LOCAL))
    generated = local[_matching(GENERATED, link.names.strings.pick(symbols.name[local]))]
    implicit = set(symbols.file[generated].tolist())
    implicit.update(
        row for row, module in reader.files.modules.items() if any(map(GENERATED.match, module.functions))
    )
    native = set(sections.file[is_table].tolist())
    members = sorted(
        each for each in native | implicit | _with_marked_constructors(reader) if is_candidate[each]
    )
    if not members:
        return []

    read = reader.read_relocations
    reached = _reached(link, tables, is_table, generated, read) if read and native else None
    search = StateSearch(link, symbols, live, system, reader.imported_names())
    rows = np.flatnonzero(np.isin(symbols.file, members))
    rows = rows[np.argsort(symbols.file[rows], kind="stable")]
    by_member = np.split(rows, np.searchsorted(symbols.file[rows], members[1:]))
    found = (
        _described(link, tables, own, reached if member in native else None, search)
        for member, own in zip(members, by_member, strict=True)
    )
    return [
        each._replace(file=member, is_implicit=member in implicit)
        for member, each in zip(members, found, strict=True)
    ]


def _matching(pattern: re.Pattern[bytes], names: list[bytes]) -> Mask:
    return np.fromiter((pattern.match(name) is not None for name in names), bool, len(names))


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


def _reached(link: Link, tables: Tables, is_table: Mask, generated: Ints, read: ReadRelocations) -> Reached:
    sections, symbols = tables.sections, tables.symbols
    is_member = np.bincount(sections.file[is_table], minlength=len(link.files)) > 0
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
    targets[is_outside[named]] = NO_NODE

    is_direct = np.isin(sources, own_node[generated])
    is_touched = np.isin(own_node, targets[is_direct & (targets != NO_NODE)])
    is_variable = is_definition(symbols) & _lies_in(tables, symbols, Trait.WRITE)
    constructed = is_touched & is_variable & (symbols.size > 0) & ~is_outside
    constructed[constructed] = ~_matching(ACCESSORY, link.names.strings.pick(symbols.name[constructed]))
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
    edges = [
        Edges.of(sources, targets, Edge.REFERENCE),
        calls_within_sections(code, homes[code], is_static[code]),
    ]
    roots = np.append(np.flatnonzero(is_table[homes]), own_node[generated])
    is_reached = np.append(mark(Graph.of(len(homes), Edges.join(edges)), {Root.INIT_FINI: roots}).live, False)

    outside = np.zeros(len(symbols.file), bool)
    outside[named[is_reached[sources] & is_outside[named]]] = True
    return Reached(is_reached[own_node], outside, constructed)


def _described(
    link: Link, tables: Tables, rows: Ints, reached: Reached | None, search: StateSearch
) -> Initialiser:
    own = rows_of(tables.symbols, rows)

    def names(chosen: Mask) -> list[bytes]:
        return [name for name in link.names.strings.pick(own.name[chosen]) if not ACCESSORY.match(name)]

    is_inline = _is_inline(link, tables, own)
    is_external = is_definition(own) & (own.binding != Binding.LOCAL) & ~is_inline
    is_code = (own.kind == SymbolKind.FUNCTION) | _lies_in(tables, own, Trait.CODE)
    defined = link.names.strings.pick(own.name[is_definition(own)])
    if reached:
        # What needs constructing starts as zeros. Other variables are mostly only handed on.
        is_zero = _lies_in(tables, own, Trait.ZERO_FILL)
        is_object = reached.constructed[rows] & ~is_inline
        outside, objects = reached.outside[rows], names(is_object & is_zero) or names(is_object)
        inside = names(is_external & reached.inside[rows])
        offers = _other_than(names(is_external & ~reached.inside[rows]), inside)
        # Among many tests, a few functions are their helpers, which the compiler has inlined.
        if 0 < len(offers) < MOST_COMPARED and len(
            _private_classes(inside, defined) - set(map(_class_of, offers))
        ) > len(offers):
            offers = []
    else:
        outside, objects = _is_supplied_elsewhere(link, own), []
        private = _private_classes(externals := names(is_external), defined)
        offers = [name for name in externals if not private or _class_of(name) not in private]
    reach = search.first(own.name[outside].tolist())
    return Initialiser(
        file=NO_ROW,
        objects=[os.fsdecode(name) for name in dict.fromkeys(objects) if not RUNTIME_SYMBOL.match(name)],
        is_implicit=False,
        reaches=reach and os.fsdecode(reach.through),
        state=os.fsdecode(reach.state) if reach and reach.state is not None else None,
        offers=os.fsdecode(offers[0]) if offers else None,
        has_external_code=bool(names(is_external & is_code)),
        has_external_data=bool(names(is_external & ~is_code)),
    )


def _is_inline(link: Link, tables: Tables, symbols: Symbols) -> Mask:
    """Mach-O has no groups, and COFF has one for every function."""
    is_mangled = _matching(MANGLED, link.names.strings.pick(symbols.name))
    group = np.append(tables.sections.group, [NO_ROW] * 2)[symbols.section]
    competes = np.append(tables.groups.signature, NO_NAME)[group] != NO_NAME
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
