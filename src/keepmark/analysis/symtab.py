"""The image's symbol table as a second opinion. No linker lists what a script's /DISCARD/ took."""

from collections.abc import Sequence

import numpy as np

from keepmark.graph.arrays import Mask
from keepmark.link.arguments import Argument
from keepmark.link.model import Link
from keepmark.link.script.model import DISCARD
from keepmark.link.script.sources import Role
from keepmark.objects.elf.constants import SHN_LORESERVE, SHN_UNDEF, SHN_XINDEX
from keepmark.objects.elf.image import LinkedElf
from keepmark.objects.traits import Binding, SymbolKind, Trait


def proven_fates(
    link: Link, arguments: Sequence[Argument], image: LinkedElf
) -> tuple[Mask | None, Mask | None]:
    """The sections that the image proves present, and those that it proves absent."""
    discards = any(DISCARD in source.text for source in link.scripts if source.role != Role.DEFAULT)
    if not discards or any(name in ("discard-all", "retain-symbols-file", "icf") for name, _, _ in arguments):
        return None, None
    symbols, strings = image.symbol_table()
    if not len(symbols):
        return None, None
    homes = symbols["section"]
    placed = np.flatnonzero((homes != SHN_UNDEF) & ((homes < SHN_LORESERVE) | (homes == SHN_XINDEX)))
    in_image = np.zeros(len(link.names) + 1, bool)  # the last stands for NO_NAME
    in_image[list(map(link.names.find, strings.pick(placed)))] = True

    definitions = link.definitions
    sections = link.nodes.section[definitions.node]
    is_unique = (
        np.bincount(definitions.name[link.is_loaded[sections]], minlength=len(link.names))[definitions.name]
        == 1
    )
    tells = (
        np.isin(definitions.kind, (SymbolKind.FUNCTION, SymbolKind.DATA)) & (definitions.size > 0) & is_unique
    )
    tells &= (link.sections.has(Trait.ALLOC) & ~link.sections.has(Trait.MERGE | Trait.UNWIND))[sections]
    tells &= definitions.binding != Binding.COMMON
    present, absent = np.zeros((2, len(link.sections.file)), bool)
    present[sections[tells & in_image[definitions.name]]] = True
    absent[sections[tells]] = True
    return present, absent & ~present
