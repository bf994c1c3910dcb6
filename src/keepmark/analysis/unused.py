"""What would stand in the way if the link were made to take a definition that it did not use."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from keepmark.analysis.reader import Dropped
from keepmark.graph.arrays import Mask
from keepmark.link.facts import LINKER_FILE, NOT_LOADED, NameTrait
from keepmark.link.model import Link
from keepmark.link.script.sources import parse_scripts
from keepmark.names import is_linkers_own
from keepmark.objects.contents import Format
from keepmark.objects.modules import LtoModule
from keepmark.objects.strings import NO_NAME
from keepmark.objects.tables import Symbols, rows_of
from keepmark.objects.traits import NO_ROW, UNDEFINED, Binding, Visibility
from keepmark.record.left_out import Hindrance


def mark_declared_hidden(link: Link, modules: Mapping[int, LtoModule]) -> None:
    """The image shows no visibility for an unloaded member's names, nor for those that LTO made local."""
    if not link.tables:
        return
    symbols = link.tables.symbols
    is_unloaded = (link.file_order[symbols.file] == NOT_LOADED) & (symbols.binding != Binding.LOCAL)
    names = [each.name for module in modules.values() for each in module.symbols if each.is_hidden]
    numbers = np.append(
        symbols.name[
            is_unloaded & (symbols.section != UNDEFINED) & (symbols.visibility == Visibility.HIDDEN)
        ],
        link.names.find_all(names),
    ).astype(int)
    link.name_traits[numbers[numbers != NO_NAME]] |= NameTrait.DECLARED_HIDDEN.value


def hindrances_to_loading(
    link: Link, system: Collection[int], wanted: Collection[int], dropped: Sequence[Dropped]
) -> list[Hindrance]:
    """For each unloaded member, what it or a member that it would draw in has: one of each kind.

    Those in `wanted` may all be advised, so they must not clash with each other either.
    """
    is_candidate = link.file_order == NOT_LOADED
    is_candidate[list(system)] = False
    if not link.tables or not is_candidate.any():
        return []
    symbols = link.tables.symbols
    is_open = (link.name_winners == NO_ROW) & (link.name_traits & NameTrait.IN_NEEDED_LIBRARY.value == 0)
    is_need = (symbols.section == UNDEFINED) & (symbols.binding == Binding.GLOBAL)
    needs = rows_of(symbols, np.flatnonzero(is_need & is_candidate[symbols.file] & is_open[symbols.name]))
    is_offer, nobody = (symbols.section != UNDEFINED) & (symbols.binding != Binding.LOCAL), len(link.files)
    providers = np.full(len(is_open), nobody)
    np.minimum.at(providers, symbols.name[is_offer], symbols.file[is_offer])
    is_drawn = np.append(is_candidate, False)[providers[needs.name]]
    users = defaultdict(set)
    for user, drawn in zip(
        needs.file[is_drawn].tolist(), providers[needs.name[is_drawn]].tolist(), strict=True
    ):
        users[drawn].add(user)
    unmet = rows_of(needs, np.flatnonzero(providers[needs.name] == nobody))
    waiting = [*_clashes(link, is_candidate, system, wanted), *_unmet(link, unmet, dropped)]
    found: dict[tuple[int, bool, str | None], Hindrance] = {}
    for each in waiting:
        if (key := (each.file, each.rival is None, each.library)) not in found:
            found[key] = each
            waiting += (each._replace(file=user) for user in sorted(users[each.file]))
    return sorted(found.values(), key=lambda each: each.file)


def _clashes(
    link: Link, is_candidate: Mask, system: Collection[int], wanted: Collection[int]
) -> Iterator[Hindrance]:
    """A member of the toolchain's would stay in its archive, once the project's had met the need."""
    definitions = link.definitions
    is_strong = (definitions.binding == Binding.GLOBAL) & (
        link.sections.group[link.nodes.section[definitions.node]] == NO_ROW
    )
    is_fixed = np.array([each.member is None or row not in system for row, each in enumerate(link.files)])
    is_fixed &= np.array([each.path != LINKER_FILE for each in link.files])
    is_taken = np.append(is_strong & is_fixed[definitions.file], False)[definitions.winner]
    rivals = np.where(is_taken, definitions.file[definitions.winner], NO_ROW)
    is_wanted = is_strong & np.isin(definitions.file, list(wanted)) & ~is_taken
    first = np.full(len(link.name_winners), len(link.files))
    np.minimum.at(first, definitions.name[is_wanted], definitions.file[is_wanted])
    is_second = is_wanted & (first[definitions.name] != definitions.file)
    rivals[is_second] = first[definitions.name[is_second]]
    rows = np.flatnonzero(is_strong & is_candidate[definitions.file] & (rivals != NO_ROW))
    names = map(os.fsdecode, link.names.strings.pick(definitions.name[rows]))
    return map(Hindrance, definitions.file[rows].tolist(), names, rivals[rows].tolist())


def _unmet(link: Link, needs: Symbols, dropped: Sequence[Dropped]) -> Iterator[Hindrance]:
    """Of the names that no object defines. Only ELF's libraries are read."""
    if link.format is not Format.ELF or link.options["shared"] or not len(needs.file):
        return
    given = {each.name for each in parse_scripts(link.scripts).assignments}
    given.update(f"__real_{each}" for each in link.options["wrapped"])
    is_shared = (link.name_traits[needs.name] & NameTrait.IN_ANY_LIBRARY.value != 0).tolist()
    for file, name, shared in zip(
        needs.file.tolist(), link.names.strings.pick(needs.name), is_shared, strict=True
    ):
        symbol, libraries = os.fsdecode(name), [each for each in dropped if shared and name in each.names]
        if libraries and all(each.place <= file for each in libraries):
            yield Hindrance(file, symbol, library=libraries[0].path)
        elif not (shared or symbol in given or is_linkers_own(symbol)):
            yield Hindrance(file, symbol)


def passed_archives(link: Link, system: Collection[int]) -> list[tuple[int, int]]:
    """Each unloaded member that leads to one of an earlier archive, which a linker of one pass has left."""
    if not link.tables:
        return []
    symbols, files, is_unloaded = link.tables.symbols, link.files, link.file_order == NOT_LOADED
    is_offer = (symbols.section != UNDEFINED) & (symbols.binding != Binding.LOCAL)
    last = np.full(len(link.name_traits), -1)
    np.maximum.at(last, symbols.name[is_offer], symbols.file[is_offer])
    last[symbols.name[is_offer & ~is_unloaded[symbols.file]]] = -1
    last[link.name_traits & NameTrait.IN_ANY_LIBRARY.value != 0] = -1
    is_unloaded[list(system)] = False
    is_need = (symbols.section == UNDEFINED) & (symbols.binding == Binding.GLOBAL) & is_unloaded[symbols.file]
    rows = np.flatnonzero(is_need & (last[symbols.name] >= 0))
    users, first, waiting = defaultdict(list), dict[str, int](), []
    for user, needed in sorted(
        set(zip(symbols.file[rows].tolist(), last[symbols.name[rows]].tolist(), strict=True))
    ):
        users[needed].append(user)
        if needed < user and files[needed].path != files[user].path:
            waiting.append((user, first.setdefault(files[needed].path, needed)))
    found = set(waiting)
    for member, needed in waiting:
        more = {(each, needed) for each in users[member]} - found
        found |= more
        waiting += more
    return sorted(found)
