"""The image's own symbol table as a second opinion on every fate.

A listing can be misread, and no linker lists what a script's /DISCARD/ took.
"""

from collections.abc import Sequence

import numpy as np

from keepmark.graph.arrays import Ints, Mask
from keepmark.link.facts import NameTrait
from keepmark.link.located import LinkedSymbols
from keepmark.link.model import Link
from keepmark.link.resolve import wrapping
from keepmark.objects.traits import ABSOLUTE, Binding, SymbolKind, Trait


def proven_fates(
    link: Link, image: LinkedSymbols, wrapped: Sequence[str], is_complete: bool
) -> tuple[Mask, Mask]:
    """The sections that the image proves present, and those that it proves absent.

    `is_complete` says that the table names every symbol that the linker kept.
    """
    definitions, sections = link.definitions, link.nodes.section[link.definitions.node]
    names, counts = definitions.name, _counts(link, image)
    has_bytes = link.sections.has(Trait.ALLOC) & ~link.sections.has(Trait.MERGE | Trait.UNWIND)
    tells = np.isin(definitions.kind, (SymbolKind.FUNCTION, SymbolKind.DATA)) & (definitions.size > 0)
    tells = (tells & has_bytes[sections]) | link.sections.has(Trait.PLACEHOLDER)[sections]
    # lld renames wrapped symbols, and a copy relocation defines a shared library's variable in the image.
    tells &= ~np.isin(names, link.names.find_all([*wrapping(wrapped), *wrapping(wrapped).values()]))
    tells &= (link.name_traits[names] & NameTrait.IN_ANY_LIBRARY.value == 0) | (counts[names] == 0)
    tells &= definitions.binding != Binding.COMMON

    has_won = (link.is_loaded & ~link.is_duplicate)[sections] & (definitions.winner == np.arange(len(names)))
    rivals = np.bincount(names[has_won], minlength=len(counts))
    # If no loaded file defines a name that the image has, then a member was loaded unknown to us.
    is_candidate = has_won | (~link.is_loaded[sections] & (rivals[names] == 0))
    rivals = np.bincount(names[is_candidate], minlength=len(counts))

    present, absent, may_be_present = np.zeros((3, len(link.sections.file)), bool)
    present[sections[tells & is_candidate & (counts[names] == rivals[names])]] = True
    if is_complete and counts.any():
        may_be_present[sections[counts[names] > 0]] = True
        absent[sections[tells & has_won & ~_is_versioned(link)[names]]] = True
    return present, absent & ~may_be_present


def _counts(link: Link, image: LinkedSymbols) -> Ints:
    """By name: how many symbols of it take room in the image."""
    names = image.numbers[(image.symbols.section != ABSOLUTE) & (image.symbols.size > 0)]
    return np.bincount(names[names > 0], minlength=len(link.names))


def _is_versioned(link: Link) -> Mask:
    """By name. Each linker spells `f@@V1` its own way, and may merge a plain `f` into it."""
    strings = link.names.strings
    versioned = strings.rows_holding(b"@")
    plain = link.names.find_all(name.partition(b"@")[0] for name in strings.pick(versioned))
    is_versioned = np.zeros(len(strings) + 1, bool)  # The last stands for NO_NAME.
    is_versioned[np.append(versioned, plain)] = True
    return is_versioned[:-1]
