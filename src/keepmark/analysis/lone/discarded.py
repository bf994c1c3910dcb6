"""The sections that GNU ld's map lists as discarded, and the definitions that their names show."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from keepmark.analysis.lone.mapfile import LinkMap
from keepmark.analysis.lone.origins import FileRows
from keepmark.hosts import as_text
from keepmark.link.facts import State
from keepmark.names import MERGED_SECTION
from keepmark.objects.elf.constants import SHF_ALLOC
from keepmark.objects.elf.memory import OVERLAY_SPACING
from keepmark.objects.tables import Sections, appended
from keepmark.objects.traits import NO_ROW, Trait

# What -ffunction-sections and -fdata-sections call a definition's section
KINDS = rb"startup|unlikely|hot|exit|rel(?:\.ro)?(?:\.local)?"
OWN_SECTION = re.compile(
    rb"\.(?:text|[st]?(?:data|bss)|s?rodata)(?:\.(?:%b))?\.(?!(?:%b|ro|local|ro\.local)$)(\w[\w.$]*)"
    % (KINDS, KINDS)
)
NOT_OF_THE_PROGRAM = (b".group", b".debug", b".note", b".comment", b".ARM.attributes", b".riscv.attributes")


class Discarded(NamedTuple):
    file: int
    name: bytes
    size: int
    symbol: bytes | None
    state: State


def discarded_sections(listed: LinkMap, present: set[bytes], files: FileRows) -> Iterator[Discarded]:
    """`present` are the image's names. A section named for one is a spare copy of an inline function."""
    named = set()
    for each in listed.discarded:
        own = OWN_SECTION.fullmatch(each.name)
        symbol = own[1] if own and not re.search(MERGED_SECTION, each.name) else None
        if not each.size or symbol in present or each.name.startswith(NOT_OF_THE_PROGRAM):
            continue
        number = files.number(each.file)
        state = State.DISCARDED if listed.discards(as_text(each.name)) else State.COLLECTED
        # A function's jump table is named for it too, and comes later.
        is_first = (number, symbol) not in named
        yield Discarded(
            number, each.name, min(each.size, OVERLAY_SPACING), symbol if is_first else None, state
        )
        named.add((number, symbol))


def with_discarded(sections: Sections, discarded: list[Discarded]) -> Sections:
    return appended(
        sections,
        len(discarded),
        file=np.array([each.file for each in discarded]),
        size=np.array([each.size for each in discarded]),
        traits=np.array([Trait.ALLOC | Trait.CODE * each.name.startswith(b".text") for each in discarded]),
        flags=SHF_ALLOC,
        group=NO_ROW,
        linked=NO_ROW,
    )
