"""The definitions that the dynamic symbol table keeps."""

import os

import numpy as np

from keepmark.graph.arrays import Ints, Mask
from keepmark.link.elf.options import Options
from keepmark.link.elf.rules import Rules
from keepmark.link.facts import NOT_LOADED, InputFile, NameTrait
from keepmark.link.model import Link
from keepmark.link.resolve import first_of_each
from keepmark.link.script.model import Script
from keepmark.link.script.sources import Role, parse_symbol_lists
from keepmark.objects.strings import NO_NAME
from keepmark.objects.traits import NO_ROW, Trait


def exported_nodes(link: Link, options: Options, script: Script, rules: Rules) -> Ints:
    if not (options.is_dynamic or options.keep_exported or rules.exports_from_static):
        return np.empty(0, np.int32)
    numbers = np.flatnonzero((link.name_winners != NO_ROW) & (link.name_traits & NameTrait.HIDDEN.value == 0))
    numbers = np.setdiff1d(numbers, _never_provided(link, script), assume_unique=True)
    if not (options.shared or options.export_dynamic or options.keep_exported):
        # An executable exports only what a shared library or an option names.
        numbers = numbers[
            _is_in_library(link, numbers, rules) | _is_listed(link, numbers, options, script, rules)
        ]
    rows = link.name_winners[numbers]
    if script.versions:
        versions = script.versions
        if rules.exports_versioned and any(source.role == Role.VERSION for source in link.scripts):
            versions = parse_symbol_lists(link.scripts, Role.VERSION, Role.DYNAMIC_LIST)
        spelled = map(os.fsdecode, link.names.strings.pick(link.definitions.name[rows]))
        scopes = (
            "@" in name or versions.is_global(name, rules.demangler, rules.first_version_wins)
            for name in spelled
        )
        is_kept = np.array([scope is not False for scope in scopes], bool)
        if rules.lists_beat_versions and not options.shared:
            is_kept |= _is_listed(link, numbers, options, script, rules)
        rows = rows[is_kept | (_is_in_library(link, numbers, rules) & rules.libraries_keep_local)]
    is_hidden = np.array([is_excluded(file, options.excluded_libraries) for file in link.files], bool)
    holders = link.sections.file[link.nodes.section[link.definitions.node[rows]]]
    is_left: Mask = ~is_hidden[link.definitions.file[rows] if rules.excludes_through_lto else holders]
    rows = rows[is_left]
    if rules.exports_while_reading and (options.shared or options.export_dynamic):
        rows = np.append(rows, _first_read(link, rows))
    asked = link.nodes_named(options.exported_globs if rules.export_option_is_plain else [])
    return np.append(link.definitions.node[rows], asked)


def _never_provided(link: Link, script: Script) -> Ints:
    """PROVIDE defines a name only if something uses it."""
    numbers = np.unique(
        link.names.find_all(os.fsencode(each.name) for each in script.assignments if each.is_provided)
    )
    numbers = numbers[(numbers != NO_NAME) & (link.name_winners[numbers] != NO_ROW)]
    homes = link.nodes.section[link.definitions.node[link.name_winners[numbers]]]
    is_unused: Mask = link.name_traits[numbers] & (NameTrait.REFERENCED | NameTrait.IN_ANY_LIBRARY) == 0
    unused: Ints = numbers[is_unused & link.sections.has(Trait.SYNTHETIC)[homes]]
    return unused


def _first_read(link: Link, winners: Ints) -> Ints:
    """The definition of each name that came first, and so had the name for a time."""
    definitions = link.definitions
    order = link.file_order[definitions.file]
    rows = np.flatnonzero(np.isin(definitions.winner, winners) & (order != NOT_LOADED))
    rows = rows[np.argsort(order[rows], kind="stable")]
    return first_of_each(definitions.winner[rows], rows, len(definitions.winner))[winners]


def _is_in_library(link: Link, numbers: Ints, rules: Rules) -> Mask:
    trait = NameTrait.IN_ANY_LIBRARY if rules.counts_unneeded_libraries else NameTrait.IN_NEEDED_LIBRARY
    is_named: Mask = link.name_traits[numbers] & trait.value != 0
    return is_named


def _is_listed(link: Link, numbers: Ints, options: Options, script: Script, rules: Rules) -> Mask:
    asked = np.zeros(len(numbers), bool)
    listed = parse_symbol_lists(link.scripts, Role.DYNAMIC_LIST)
    for pattern in options.exported_globs:
        listed.add(f'"{pattern}"' if rules.export_option_is_plain else pattern)
    for pattern in options.cpp_lists if rules.knows_cpp_lists else ():
        listed.add(pattern)
    for symbols in filter(None, [listed, *[script.versions] * rules.exports_versioned]):
        names = map(os.fsdecode, link.names.strings.pick(numbers))
        asked |= np.array(
            [bool(symbols.is_global(name, rules.demangler, rules.first_version_wins)) for name in names], bool
        )
    return asked


def is_excluded(file: InputFile, libraries: list[str]) -> bool:
    name = os.path.basename(file.path)
    return file.member is not None and not {"ALL", name, name.removesuffix(".a")}.isdisjoint(libraries)
