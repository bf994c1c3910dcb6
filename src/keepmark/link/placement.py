"""Which sections a linker script keeps or discards."""

import os
from collections.abc import Iterator

import numpy as np

from keepmark.graph.arrays import Ints, Mask
from keepmark.link.model import Link
from keepmark.link.script.globs import literal_prefix
from keepmark.link.script.model import InputSection, Script
from keepmark.objects.traits import Trait

MOST_PREFIXES = 64  # each costs a pass over all sections


def input_sections(link: Link, rows: Ints) -> Iterator[InputSection]:
    """As a script sees them."""
    files, flags = link.sections.file[rows].tolist(), link.sections.flags[rows].tolist()
    for file, name, bits in zip(files, link.section_names.pick(rows), flags, strict=True):
        yield InputSection(link.files[file].path, link.files[file].member, os.fsdecode(name), bits)


def kept_and_discarded(link: Link, script: Script, linker: str, discards_orphans: bool) -> tuple[Mask, Mask]:
    names, sections = link.section_names, link.sections
    deciding = script.keep_patterns + [each for each in script.patterns if each.discards]
    prefixes = {literal_prefix(each.section) for each in deciding}
    if discards_orphans or len(prefixes) > MOST_PREFIXES:
        prefixes = {""}
    candidates = names.start_with(*map(os.fsencode, prefixes))
    rows = np.flatnonzero(candidates & link.is_loaded & ~sections.has(Trait.SYNTHETIC))
    kept, discarded = np.zeros((2, len(names)), bool)
    for row, section in zip(rows.tolist(), input_sections(link, rows), strict=True):
        placing = script.placing(section, linker)
        discarded[row] = placing.discards if placing else discards_orphans
        kept[row] = script.keeping(section, linker) is not None
    return kept, discarded
