"""Which section of the image each input section went to."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keepmark.graph.arrays import Ints, Mask
from keepmark.link.formats import FORMATS
from keepmark.link.model import Link
from keepmark.link.placement import input_sections
from keepmark.link.script.globs import literal_prefix
from keepmark.link.script.model import Pattern, Script
from keepmark.objects.contents import Format
from keepmark.objects.elf.constants import SHT_NOTE
from keepmark.objects.layout import OutputSection
from keepmark.objects.strings import Strings
from keepmark.objects.traits import NO_ROW, Trait

MOST_PASSES = 256  # over all sections, one for each pattern; beyond that, looking each section up is faster
NATURE = Trait.CODE | Trait.WRITE | Trait.ZERO_FILL


class Placed(NamedTuple):
    outputs: Ints  # a row of the image's sections, or NO_ROW if it has no place for the input
    is_sure: Mask  # a script or a name says so; otherwise it is only the most alike


def place(link: Link, rows: Ints, outputs: Sequence[OutputSection], script: Script, linker: str) -> Placed:
    names = link.section_names.where(rows)
    row_of = {output.name: row for row, output in enumerate(outputs)}
    placed = np.full(len(rows), NO_ROW, np.int32)
    waiting = np.ones(len(rows), bool)

    def put(chosen: Mask, output: int) -> None:
        placed[chosen & waiting] = output
        waiting[chosen] = False

    if len(script.patterns) <= MOST_PASSES:
        for pattern in script.patterns:
            put(_matching(link, rows, names, waiting, pattern, linker), row_of.get(pattern.output, NO_ROW))
    else:
        for index, section in enumerate(input_sections(link, rows)):
            if found := script.placing(section, linker):
                placed[index], waiting[index] = row_of.get(found.output, NO_ROW), False
    is_merged = link.sections.has(Trait.MERGE)[rows]
    by_name = _input_names(link.format, row_of)
    endings = (b"\0", *FORMATS[link.format].name_separators)
    for name in sorted(by_name, key=len, reverse=True) if waiting.any() else ():
        stem = os.fsencode(name)
        chosen = names.start_with(*(stem + ending for ending in endings))
        if name in (".rodata.str", ".rodata.cst"):  # mold's
            chosen |= names.start_with(stem) & is_merged
        put(chosen, by_name[name])

    if FORMATS[link.format].has_notes:
        put(link.sections.type[rows] == SHT_NOTE, NO_ROW)
    is_sure = ~waiting
    natures = link.sections.traits[rows] & NATURE
    for nature in np.unique(natures[waiting]).tolist():
        put(natures == nature, _most_alike(outputs, nature))
    return Placed(placed, is_sure)


def _input_names(form: Format, row_of: dict[str, int]) -> dict[str, int]:
    """The output for each name that an input may have."""
    taken = {
        name: row_of[output]
        for output, names in FORMATS[form].also_takes.items()
        if output in row_of
        for name in names
    }
    return taken | {name.replace("__DATA_CONST,", "__DATA,"): row for name, row in row_of.items()} | row_of


def _matching(link: Link, rows: Ints, names: Strings, among: Mask, pattern: Pattern, linker: str) -> Mask:
    prefix = literal_prefix(pattern.section)
    found = among & names.start_with(os.fsencode(prefix) + b"\0" * (prefix == pattern.section))
    is_plain = pattern.file == "*" and pattern.section in (prefix, prefix + "*")
    if is_plain and pattern.is_by_name_alone:
        return found
    found[found] = [pattern.matches(each, linker) for each in input_sections(link, rows[found])]
    return found


def _most_alike(outputs: Sequence[OutputSection], nature: int) -> int:
    def likeness(row: int) -> tuple[bool, bool, int]:
        difference = outputs[row].traits ^ nature
        return not difference & ~Trait.ZERO_FILL, not difference, outputs[row].size

    return max(range(len(outputs)), key=likeness, default=NO_ROW)
