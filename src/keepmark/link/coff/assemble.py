"""From the tables of COFF objects to a `Link`: directives applied, symbols resolved, and every edge."""

import os
from collections.abc import Sequence

import numpy as np

from keepmark.graph.arrays import Ints
from keepmark.graph.edges import Edges
from keepmark.graph.kinds import Edge
from keepmark.link import resolve
from keepmark.link.assembly import Assembly
from keepmark.link.coff.groups import duplicate_sections
from keepmark.link.coff.options import Options, alias_pair, decorated, exported_symbol
from keepmark.link.coff.rules import Rules
from keepmark.link.facts import NOT_LOADED
from keepmark.link.model import Link
from keepmark.link.nodes import cut
from keepmark.link.pointers import Pointers
from keepmark.objects.coff.reader import CoffObjects
from keepmark.objects.coff.relocations import read_relocations
from keepmark.objects.contents import Format
from keepmark.objects.tables import Tables
from keepmark.objects.traits import NO_ROW, UNDEFINED, Binding, Trait

IMPORT_PREFIX = b"__imp_"


def with_directives(options: Options, directives: Sequence[tuple[bytes, bytes]], rules: Rules) -> Options:
    """`directives` are those of the loaded objects."""

    def values(name: bytes) -> list[str]:
        return [os.fsdecode(value) for each, value in directives if each == name and name in rules.directives]

    prefix = options.symbol_prefix
    exported = [decorated(exported_symbol(each), prefix * options.is_mingw) for each in values(b"export")]
    return options._replace(
        entry=[options.entry, *(prefix + name for name in values(b"entry"))][-1],
        included=list(dict.fromkeys(values(b"include"))),
        exported=list(dict.fromkeys(options.exported + exported)),
        aliases=list(dict.fromkeys([*options.aliases, *map(alias_pair, values(b"alternatename"))])),
    )


def assemble(objects: CoffObjects, assembly: Assembly, options: Options, rules: Rules) -> Link:
    tables, order = assembly.tables, assembly.order
    sections, symbols = tables.sections, tables.symbols
    tables.names.intern([os.fsencode(name) for pair in options.aliases for name in pair])

    is_duplicate = duplicate_sections(tables, order, rules.prefers_largest)
    winners = resolve.winning_symbols(tables, order, is_duplicate)
    is_duplicate |= resolve.losing_commons(tables, winners)
    winners = _with_fallbacks(objects, tables, order, winners, options)

    if rules.optional_only_loads:
        optional = [name for name in options.optional if not _was_needed(tables, order, winners, name)]
        options = options._replace(optional=optional)

    pieces = cut(sections, symbols)
    own_node = pieces.node_at(symbols.section, symbols.value)
    referred = resolve.wrapped_names(tables, options.wrapped, rules.wraps_definitions)
    pointers = Pointers(tables, pieces, own_node, winners, referred)
    is_loaded = order[sections.file] != NOT_LOADED
    followed = is_loaded & (~is_duplicate | rules.marks_duplicates) & sections.has(Trait.ALLOC)
    dependent = np.flatnonzero(is_loaded & (sections.linked != NO_ROW))
    commons = np.flatnonzero(is_loaded & ~is_duplicate & sections.has(Trait.COMMON))
    edges = [
        *map(pointers.references, read_relocations(objects, followed, pieces.is_split)),
        Edges.of(sections.linked[dependent], dependent, Edge.ASSOCIATED),
        resolve.all_or_none(commons, sections.file, Edge.SAME_SECTION),
    ]
    traits = resolve.name_traits(tables, order)
    return assembly.link(Format.COFF, pointers, edges, traits, is_duplicate, options._asdict())


def _was_needed(tables: Tables, order: Ints, winners: Ints, name: str) -> bool:
    """Whether an earlier file refers to the name, and so had its member loaded."""
    symbols, number = tables.symbols, tables.names.find(os.fsencode(name))
    referrers = order[symbols.file[(symbols.name == number) & (symbols.section == UNDEFINED)]]
    return bool(((referrers != NOT_LOADED) & (referrers < order[symbols.file[winners[number]]])).any())


def _with_fallbacks(
    objects: CoffObjects, tables: Tables, order: Ints, winners: Ints, options: Options
) -> Ints:
    """An undefined name may mean a weak external's default, an alternate name, or an import of MinGW's."""
    symbols, names = tables.symbols, tables.names
    weak, defaults = objects.weak_externals, objects.weak_defaults
    counts = (order[symbols.file[weak]] != NOT_LOADED) & (symbols.binding[defaults] != Binding.LOCAL)
    rows = np.flatnonzero(counts)[np.argsort(order[symbols.file[weak[counts]]], kind="stable")]
    pairs = [
        (names.find(os.fsencode(name)), names.find(os.fsencode(meaning))) for name, meaning in options.aliases
    ]
    if options.is_mingw:
        imports = np.flatnonzero(
            names.strings.start_with(IMPORT_PREFIX)[: len(winners)] & (winners != NO_ROW)
        )
        plain = (names.find(name.removeprefix(IMPORT_PREFIX)) for name in names.strings.pick(imports))
        pairs += zip(plain, imports.tolist(), strict=True)
    others, meanings = np.array(pairs, int).reshape(-1, 2).T
    return resolve.with_fallbacks(
        winners,
        np.append(symbols.name[weak[rows]], others),
        np.append(symbols.name[defaults[rows]], meanings),
    )
