"""Attributes the bytes of an image to the nodes that it kept, so that every byte is counted once."""

from typing import NamedTuple

import numpy as np

from keepmark.graph.arrays import Ints, Mask
from keepmark.link.facts import State
from keepmark.link.model import Link
from keepmark.link.outputs import place, region_bounds, regions_holding
from keepmark.link.script.model import Script
from keepmark.link.script.sources import Role, parse_scripts
from keepmark.link.verdict import Outcome
from keepmark.objects.elf.merged import Constants
from keepmark.objects.layout import Layout, OutputSection
from keepmark.objects.traits import NO_ROW, Trait
from keepmark.record.footprint import Footprint, Output, Region
from keepmark.record.kept import is_kept, node_files


class Attribution(NamedTuple):
    footprint: Footprint
    outputs: Ints  # by section: a row of the footprint's outputs, or NO_ROW
    weights: Ints  # by node


def kept_nodes(link: Link, outcome: Outcome) -> Mask:
    return is_kept(outcome.states[link.nodes.section], outcome.marking.live)


def attribute_bytes(
    link: Link,
    outcome: Outcome,
    linker: str,
    layout: Layout,
    constants: Constants | None,
    system_files: list[int],
) -> Attribution:
    sections, homes = link.sections, link.nodes.section
    has_own_script = any(source.role == Role.MAIN for source in link.scripts)
    script = parse_scripts(link.scripts) if has_own_script else Script()
    is_in_image = (outcome.states == State.KEPT) | (outcome.states == State.KEPT_UNEXPLAINED)
    takes_room = is_in_image & sections.has(Trait.ALLOC) & (outcome.folded_into == NO_ROW)
    rows = np.flatnonzero(takes_room & ~sections.has(Trait.UNWIND) & (sections.size > 0))
    outputs = np.full(len(takes_room), NO_ROW, np.int32)
    gives_way = sections.has(Trait.MERGE)
    outputs[rows], is_sure = place(link, rows, _joined(layout.sections), script, linker)
    gives_way[rows[~is_sure]] = True

    nodes = np.flatnonzero(kept_nodes(link, outcome) & (outputs[homes] != NO_ROW))
    alone, shared = link.nodes.size.astype(np.int64), np.zeros(len(homes), np.int64)
    if constants:
        # The pieces of a split section keep their stated sizes.
        shares = constants.shares((outputs != NO_ROW) & (alone[: len(outputs)] == sections.size))
        alone[shares.rows], shared[shares.rows] = shares.alone, shares.shared
    pools = outputs[homes[nodes]]
    room = np.array([each.size for each in _joined(layout.sections)], np.int64)
    factors = _fitting_factors(room, pools, alone[nodes] + shared[nodes], gives_way[homes[nodes]])
    weights = np.zeros(len(homes), np.int64)
    weights[nodes] = alone[nodes] * factors

    owned = np.bincount(pools, weights[nodes], len(room)).astype(np.int64)
    merged = np.bincount(pools, shared[nodes] * factors, len(room)).astype(np.int64)
    is_own = ~np.isin(np.arange(len(link.files)), system_files)
    own_bytes = int(weights[nodes][is_own[node_files(link)[nodes]]].sum())
    regions, described = _described(layout, script, owned.tolist(), merged.tolist())
    return Attribution(Footprint(described, regions, own_bytes, layout.imports), outputs, weights)


def _joined(sections: list[OutputSection]) -> list[OutputSection]:
    """Sections of one name count as one."""
    by_name: dict[str, OutputSection] = {}
    for section in sections:
        first = by_name.get(section.name)
        by_name[section.name] = first._replace(size=first.size + section.size) if first else section
    return list(by_name.values())


def _fitting_factors(room: Ints, pools: Ints, sizes: Ints, give_way: Mask) -> "np.typing.NDArray[np.float64]":
    """Linkers shrink their inputs: they share the tails of strings, relax code and drop equal index entries.

    Where the inputs exceed their output section, those that `give_way` shrink first, in proportion.
    """
    fixed = np.bincount(pools[~give_way], sizes[~give_way], len(room))
    loose = np.bincount(pools[give_way], sizes[give_way], len(room))
    for_fixed = np.minimum(room / np.maximum(fixed, 1), 1)
    for_loose = np.clip((room - fixed) / np.maximum(loose, 1), 0, 1)
    return np.where(give_way, for_loose[pools], for_fixed[pools])


def _described(
    layout: Layout, script: Script, owned: list[int], merged: list[int]
) -> tuple[list[Region], list[Output]]:
    bounds = region_bounds(script)
    outputs = [
        Output(section.name, section.size, by_nodes, shared, regions_holding(section, bounds))
        for section, by_nodes, shared in zip(_joined(layout.sections), owned, merged, strict=True)
    ]
    used = [sum(each.size * each.regions.count(row) for each in outputs) for row in range(len(bounds))]
    return [Region(*each, size) for each, size in zip(bounds, used, strict=True)], outputs
