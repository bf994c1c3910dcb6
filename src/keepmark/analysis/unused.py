"""What would stand in the way if the link were made to take a definition that it did not use."""

import os
from collections import defaultdict
from collections.abc import Collection, Mapping

import numpy as np

from keepmark.link.facts import NOT_LOADED, NameTrait
from keepmark.link.model import Link
from keepmark.link.script.sources import parse_scripts
from keepmark.names import is_linkers_own
from keepmark.objects.contents import Format
from keepmark.objects.modules import Module
from keepmark.objects.strings import NO_NAME
from keepmark.objects.traits import UNDEFINED, Binding, Visibility


def mark_declared_hidden(link: Link, modules: Mapping[int, Module]) -> None:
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


def unlinkable_members(link: Link, system: Collection[int]) -> list[int]:
    """The unloaded members that need a name which no input defines. Only ELF's libraries are read."""
    if not link.tables or link.format is not Format.ELF or link.options["shared"]:
        return []
    symbols, is_candidate = link.tables.symbols, link.file_order == NOT_LOADED
    is_candidate[list(system)] = False
    is_known = link.name_traits & NameTrait.IN_ANY_LIBRARY.value != 0
    is_known[symbols.name[(symbols.section != UNDEFINED) & (symbols.binding != Binding.LOCAL)]] = True
    is_need = (symbols.section == UNDEFINED) & (symbols.binding == Binding.GLOBAL)
    rows = np.flatnonzero(is_candidate[symbols.file] & is_need & ~is_known[symbols.name])
    if not len(rows):
        return []
    given = {each.name for each in parse_scripts(link.scripts).assignments}
    given.update(f"__real_{each}" for each in link.options["wrapped"])
    names = map(os.fsdecode, link.names.strings.pick(symbols.name[rows]))
    needs = zip(symbols.file[rows].tolist(), names, strict=True)
    return sorted({file for file, name in needs if name not in given and not is_linkers_own(name)})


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
