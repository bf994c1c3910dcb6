"""How much shorter an output section gets when some of its input sections go.

Padding belongs to no one section: it depends on where the section before it ends. One that goes can so change
the padding before every later section, and the only way to tell is to lay them out again.
"""

from collections import defaultdict
from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from keepmark.model.evidence import EvidenceKind
from keepmark.objects.traits import NO_ROW, Trait
from keepmark.query.image import Image
from keepmark.query.nodes import Amount
from keepmark.record import codec
from keepmark.record.footprint import Output
from keepmark.record.reader import Record


class Slot(NamedTuple):
    """An input section in the image."""

    address: int
    size: int
    alignment: int
    section: int


def saving_on_relink(image: Image, nodes: Collection[int], members: Collection[int]) -> Amount:
    """As `KeptNodes.saving`, whose padding is an estimate. That stands for sections of unknown address."""
    record, kept = image.record, image.nodes
    by_output = kept.saving_by_output(nodes, members)
    for output, slots in _slots(record).items():
        if gone := {each.section for each in slots if each.section in nodes}:
            others = [node for node in nodes if record.nodes.section[node] not in gone]
            by_output[output] = kept.saving_by_output(others)[output]
            # With nothing gone, any change is an error of the layout, and so is taken off.
            after, before = (
                _shortening(record.footprint.outputs[output], slots, each) for each in (gone, set())
            )
            by_output[output] += after - before
    return kept.amount(by_output)


def _shortening(output: Output, slots: list[Slot], gone: set[int]) -> int:
    old_end = new_end = output.start
    for slot in slots:
        # More room than padding needs holds something else, such as strings or the linker's stubs.
        new_end += 0 if _aligned(old_end, slot.alignment) == slot.address else slot.address - old_end
        old_end = slot.address + slot.size
        if slot.section not in gone:
            new_end = _aligned(new_end, slot.alignment) + slot.size
    return old_end - new_end


def _aligned(address: int, alignment: int) -> int:
    return address + -address % alignment


@lru_cache(maxsize=1)  # The report asks for every family in turn.
def _slots(record: Record) -> dict[int, list[Slot]]:
    """By output, in order of address: the sections that a symbol locates. A lone image shows none."""
    table, sites, sections = record.part(codec.ADDRESSES), record.part(codec.SITES), record.sections
    if table is None or sites is None or record.evidence is EvidenceKind.IMAGE:
        return {}
    rows = np.flatnonzero(np.asarray(table.output) >= 0)
    nodes = np.asarray(record.definitions.node)[rows]
    offsets = np.append(np.zeros(len(sections.file), np.int64), sites.piece_start).astype(np.int64)[nodes]
    order = np.argsort(offsets, kind="stable")  # Relaxation moves a section's first symbol least.
    homes, first = np.unique(np.asarray(record.nodes.section)[nodes[order]], return_index=True)
    found, before = defaultdict(list), defaultdict[int, int](int)
    located = zip(homes.tolist(), order[first].tolist(), strict=True)
    for section, at in sorted(located, key=lambda pair: table.address[rows[pair[1]]]):
        output, symbol = sections.output[section], table.address[rows[at]]
        # Code before the symbol may have been relaxed. The section still starts after the one before it.
        address = max(symbol - int(offsets[at]), min(before[output] + 1, symbol))
        alignment = max(sections.alignment[section], 1)
        address, before[output] = min(_aligned(address, alignment), symbol), symbol
        is_whole = output != NO_ROW and not sections.traits[section] & Trait.MERGE
        if is_whole and record.footprint.outputs[output].holds(address):
            found[output].append(Slot(address, sections.size[section], alignment, section))
    return {row: _apart(sorted(slots), record.footprint.outputs[row].end) for row, slots in found.items()}


def _apart(slots: list[Slot], end: int) -> list[Slot]:
    """A section whose code the linker relaxed is shorter than its object says."""
    limits = [*(each.address for each in slots[1:]), end]
    return [
        Slot(address, min(size, limit - address), alignment, section)
        for (address, size, alignment, section), limit in zip(slots, limits, strict=True)
    ]
