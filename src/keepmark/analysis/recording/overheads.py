"""Each file's part in the bytes that belong to no one node: padding, unwind tables and dynamic relocations.

No listing says whose these are, so each output section's are shared out by what makes them.
"""

import re
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from keepmark.analysis.recording.attribution import Attribution
from keepmark.graph.arrays import Ints, Mask
from keepmark.graph.kinds import Edge
from keepmark.link.facts import NOT_LOADED
from keepmark.link.model import Link
from keepmark.objects.traits import NO_ROW, Trait
from keepmark.record.columns import column
from keepmark.record.schema import OverheadTable

UNWIND_TABLE = re.compile(r"\.eh_frame(_hdr)?|__TEXT,__(eh_frame|unwind_info)")
DYNAMIC_RELOCATIONS = re.compile(r"\.rel[ar]?\.dyn|\.reloc")
CIE_SIZE = 24  # each object's unwind data starts with an entry that the linker shares among them

Floats: TypeAlias = NDArray[np.float64]


def overhead_table(link: Link, is_kept: Mask, attribution: Attribution) -> OverheadTable:
    """`is_kept` is by node."""
    sections, outputs, count = link.sections, attribution.footprint.outputs, len(link.files)
    spare = np.array([each.size - each.owned - each.shared for each in outputs], np.float64)
    rows = np.flatnonzero(attribution.outputs != NO_ROW)
    homes = attribution.outputs[rows].astype(np.int64)
    # What follows a section is mostly aligned as it is. More room than that is a stack or a heap.
    padding = -sections.size[rows].astype(np.int64) % np.maximum(sections.alignment[rows].astype(np.int64), 1)
    expected = np.bincount(homes, padding, len(outputs))
    scale = np.minimum(spare / np.maximum(expected, 1), 2)
    rows, homes, padding = (each[padding > 0] for each in (rows, homes, padding))
    keys = [sections.file[rows].astype(np.int64) * len(outputs) + homes]
    amounts: list[Floats] = [scale[homes] * padding]
    unwinding = _unwind_bytes(link, attribution.outputs)
    for row, output in enumerate(outputs):
        if UNWIND_TABLE.fullmatch(output.name):
            shares = unwinding
        elif DYNAMIC_RELOCATIONS.fullmatch(output.name):
            shares = _pointers(link, is_kept)
        else:
            continue
        keys.append(np.arange(count) * len(outputs) + row)
        amounts.append(shares * (0 if output.owned else spare[row]) / max(shares.sum(), 1))
    distinct, of_key = np.unique(np.concatenate(keys), return_inverse=True)
    sums = np.bincount(of_key, np.concatenate(amounts), len(distinct)).astype(np.int64)
    files, places = np.divmod(distinct[sums > 0], max(len(outputs), 1))
    return OverheadTable(column(files), column(places), column(sums[sums > 0]))


def _unwind_bytes(link: Link, outputs: Ints) -> Floats:
    """By file. Of its entries, the part that stays is taken to be that of its code that does."""
    sections, count = link.sections, len(link.files)
    rows = np.flatnonzero(sections.has(Trait.UNWIND))
    given = np.bincount(sections.file[rows], np.maximum(sections.size[rows], CIE_SIZE) - CIE_SIZE, count)
    given *= link.file_order != NOT_LOADED
    rows = np.flatnonzero(sections.has(Trait.CODE) & (sections.size > 0))
    files, is_kept = sections.file[rows], outputs[rows] != NO_ROW
    parts = (
        np.bincount(files, each * is_kept, count) / np.maximum(np.bincount(files, each, count), 1)
        for each in (np.ones(len(rows)), sections.size[rows])
    )
    kept: Floats = given * sum(parts) / 2
    return kept


def _pointers(link: Link, is_kept: Mask) -> Floats:
    """By file: the references from its kept data, which the loader has to relocate."""
    homes = link.nodes.section
    is_data = is_kept & ~link.sections.has(Trait.CODE)[homes]
    sources = link.edges.sources[is_data[link.edges.sources] & (link.edges.kinds == Edge.REFERENCE)]
    return np.bincount(link.sections.file[homes[sources]], minlength=len(link.files)).astype(np.float64)
