"""Each file's and each node's part in an image's padding, unwind tables and dynamic relocations.

No listing says whose these are, so each output section's are shared out by what makes them. Only an ELF
function's unwind entry is exact, since the entry itself names its function.
"""

import re
from collections.abc import Iterable, Iterator
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from keepmark.analysis.lone.unwind import frame_sizes
from keepmark.analysis.recording.attribution import Attribution
from keepmark.errors import KeepmarkError
from keepmark.graph.arrays import Ints, Mask
from keepmark.graph.kinds import Edge
from keepmark.link.facts import NOT_LOADED
from keepmark.link.model import Link
from keepmark.objects.contents import Contents, Format
from keepmark.objects.elf.image import LinkedElf
from keepmark.objects.elf.memory import Memory
from keepmark.objects.traits import NO_ROW, Trait
from keepmark.record.columns import column
from keepmark.record.schema import AddressTable, Column, NodeOverheadTable, OverheadTable

UNWIND_TABLE = re.compile(r"\.eh_frame(_hdr)?|__TEXT,__(eh_frame|unwind_info)")
DYNAMIC_RELOCATIONS = re.compile(r"\.rel[ar]?\.dyn|\.reloc")
CIE_SIZE = 24  # each object's unwind data starts with an entry that the linker shares among them

Floats: TypeAlias = NDArray[np.float64]
# Owners, and for each the output section in which it costs further bytes, and how many
Costs: TypeAlias = tuple[Ints, Ints | int, Floats | Ints | int]


def overhead_table(link: Link, is_kept: Mask, attribution: Attribution) -> OverheadTable:
    """`is_kept` is by node."""
    files, unwinding = link.sections.file, _unwind_bytes(link, attribution.outputs)
    rows, homes, padding = _padding(link, attribution)
    pointers = np.bincount(files[link.nodes.section], _pointers(link, is_kept), len(link.files))
    costs = [
        (files[rows], homes, padding),
        *_shared_out(attribution, UNWIND_TABLE, unwinding),
        *_shared_out(attribution, DYNAMIC_RELOCATIONS, pointers),
    ]
    return OverheadTable(*summed(costs))


def node_overhead_table(
    link: Link, is_kept: Mask, attribution: Attribution, addresses: AddressTable, image: Contents
) -> NodeOverheadTable:
    """`is_kept` is by node. A section's row is also that of its node."""
    costs = [
        _padding(link, attribution),
        *_shared_out(attribution, DYNAMIC_RELOCATIONS, _pointers(link, is_kept)),
        *_frames(link, attribution, addresses, image),
    ]
    return NodeOverheadTable(*summed(costs))


def summed(costs: Iterable[Costs]) -> tuple[Column, Column, Column]:
    """Owners, outputs and sizes, with one row for each pair, in order. A negative owner stands for none."""
    keys, amounts = [], []
    for owners, outputs, sizes in costs:
        keys.append(owners.astype(np.int64) << 24 | outputs)
        amounts.append(np.broadcast_to(sizes, len(owners)))
    distinct, of_key = np.unique(np.concatenate(keys), return_inverse=True)
    sums = np.bincount(of_key, np.concatenate(amounts), len(distinct)).round().astype(np.int64)
    rows = (distinct >= 0) & (sums > 0)
    return column(distinct[rows] >> 24), column(distinct[rows] & 0xFFFFFF), column(sums[rows])


def _padding(link: Link, attribution: Attribution) -> tuple[Ints, Ints, Floats]:
    """The sections that padding follows, their outputs, and how much."""
    sections, outputs = link.sections, attribution.footprint.outputs
    spare = np.array([each.size - each.owned - each.shared for each in outputs], np.float64)
    rows = np.flatnonzero(attribution.outputs != NO_ROW)
    homes = attribution.outputs[rows].astype(np.int64)
    # What follows a section is mostly aligned as it is. More room than that is a stack or a heap.
    padding = -sections.size[rows].astype(np.int64) % np.maximum(sections.alignment[rows].astype(np.int64), 1)
    scale = np.minimum(spare / np.maximum(np.bincount(homes, padding, len(outputs)), 1), 2)
    rows, homes, padding = (each[padding > 0] for each in (rows, homes, padding))
    return rows, homes, scale[homes] * padding


def _shared_out(attribution: Attribution, names: re.Pattern[str], shares: Floats | Ints) -> Iterator[Costs]:
    """Divide the linker-made sections of these names among owners, in proportion to their shares."""
    owners = np.flatnonzero(shares)
    for row, output in enumerate(attribution.footprint.outputs):
        if names.fullmatch(output.name) and not output.owned:
            yield owners, row, shares[owners] * (output.size - output.shared) / max(shares.sum(), 1)


def _frames(link: Link, attribution: Attribution, addresses: AddressTable, image: Contents) -> list[Costs]:
    """Each function's entries in `.eh_frame` and `.eh_frame_hdr`."""
    outputs = {each.name: row for row, each in enumerate(attribution.footprint.outputs) if not each.owned}
    nodes = link.definitions.node
    rows = np.flatnonzero((np.asarray(addresses.output) >= 0) & (attribution.weights[nodes] > 0))
    if ".eh_frame" not in outputs or image.format is not Format.ELF or not len(rows):
        return []
    try:
        functions, sizes = frame_sizes(Memory(LinkedElf(image)))
    except KeepmarkError:  # Tables of an unknown form must not cost the link its record.
        return []
    starts, first = np.unique(np.asarray(addresses.address)[rows].astype(np.int64), return_index=True)
    at = np.minimum(np.searchsorted(starts, functions), len(starts) - 1)
    owners = np.where(starts[at] == functions, nodes[rows[first[at]]], NO_ROW)
    return [(owners, outputs[name], each) for name, each in sizes.items() if name in outputs]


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
    """By node: the references from it, if it is kept data, which the loader has to relocate."""
    homes = link.nodes.section
    is_data = is_kept & ~link.sections.has(Trait.CODE)[homes]
    sources = link.edges.sources[is_data[link.edges.sources] & (link.edges.kinds == Edge.REFERENCE)]
    return np.bincount(sources, minlength=len(homes)).astype(np.float64)
