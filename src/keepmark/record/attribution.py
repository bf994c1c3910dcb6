"""Attributes the bytes of an image to the nodes that it kept, so that every byte is counted once."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from keepmark.graph.arrays import Ints, Mask
from keepmark.link.facts import State
from keepmark.link.located import LinkedSymbols, image_symbol_rows
from keepmark.link.model import Link
from keepmark.link.outputs import extents, place, regions_holding
from keepmark.link.script.model import Script
from keepmark.link.script.sources import Role, parse_scripts
from keepmark.link.script.values import region_bounds
from keepmark.link.verdict import Outcome
from keepmark.objects.elf.merged import Constants
from keepmark.objects.layout import Layout, joined_by_name
from keepmark.objects.traits import ABSOLUTE, NO_ROW, Binding, Trait
from keepmark.record.columns import column
from keepmark.record.footprint import Footprint, Output, Region
from keepmark.record.kept import is_kept, node_files
from keepmark.record.schema import AddressTable


class Attribution(NamedTuple):
    footprint: Footprint
    outputs: Ints  # by section: a row of the footprint's outputs, or NO_ROW
    weights: Ints  # by node


def kept_nodes(link: Link, outcome: Outcome) -> Mask:
    return is_kept(outcome.states[link.nodes.section], outcome.marking.live)


def address_table(
    link: Link, outcome: Outcome, layout: Layout, linked: LinkedSymbols, is_lone: bool
) -> AddressTable:
    """The definitions of an image that `is_lone` are its symbols, and each has that symbol's position."""
    definitions, symbols = link.definitions, linked.symbols
    homes = link.nodes.section[definitions.node]
    # A script's symbol has a value whether or not anything refers to it.
    is_present = kept_nodes(link, outcome)[definitions.node] | link.sections.has(Trait.SYNTHETIC)[homes]
    is_present &= (definitions.winner == np.arange(len(homes))) & ~link.sections.has(Trait.PLACEHOLDER)[homes]
    if is_lone and symbols.entry is not None:
        rows: Ints = np.where(is_present, np.searchsorted(symbols.entry, definitions.position), NO_ROW)
    else:
        rows = image_symbol_rows(link, is_present, linked)
    row_of = {each.name: row for row, each in enumerate(joined_by_name(layout.sections))}
    output_of = np.array([*(row_of[each.name] for each in layout.sections), ABSOLUTE, NO_ROW])
    is_exported = np.zeros(len(link.names) + 1, bool)  # The last stands for NO_NAME.
    is_exported[link.names.find_all(symbols.exports or ())] = True
    exported = is_present & (definitions.binding != Binding.LOCAL) & is_exported[definitions.name]
    return AddressTable(
        address=column(np.append(symbols.address, symbols.address.dtype.type(0))[rows]),
        output=column(output_of[np.append(symbols.section, NO_ROW)[rows]]),
        exported=None if symbols.exports is None else column(exported),
        blank=None if symbols.is_blank is None else column(np.append(symbols.is_blank, False)[rows]),
    )


def attribute_bytes(
    link: Link,
    outcome: Outcome,
    linker: str,
    layout: Layout,
    constants: Constants | None,
    system_files: list[int],
    addresses: AddressTable,
    region_use: Mapping[str, int],
    known_outputs: Ints | None,
) -> Attribution:
    """`region_use` has the linker's own figures, if it gave any."""
    joined = joined_by_name(layout.sections)
    sections, homes = link.sections, link.nodes.section
    has_own_script = any(source.role == Role.MAIN for source in link.scripts)
    script = parse_scripts(link.scripts) if has_own_script else Script()
    is_in_image = (outcome.states == State.KEPT) | (outcome.states == State.KEPT_UNEXPLAINED)
    takes_room = is_in_image & sections.has(Trait.ALLOC) & (outcome.folded_into == NO_ROW)
    rows = np.flatnonzero(takes_room & ~sections.has(Trait.UNWIND) & (sections.size > 0))
    outputs = np.full(len(takes_room), NO_ROW, np.int32)
    gives_way = sections.has(Trait.MERGE)
    outputs[rows], is_sure = place(link, rows, joined, script, linker)
    # A symbol in the image shows where its section went, and overrules the script and the name.
    shown = np.full(len(takes_room), NO_ROW, np.int32) if known_outputs is None else known_outputs
    located = np.flatnonzero(np.asarray(addresses.output) >= 0)
    shown[homes[link.definitions.node[located]]] = np.asarray(addresses.output)[located]
    is_shown = shown[rows] != NO_ROW
    outputs[rows[is_shown]] = shown[rows[is_shown]]
    gives_way[rows[~is_sure & ~is_shown]] = True

    nodes = np.flatnonzero(kept_nodes(link, outcome) & (outputs[homes] != NO_ROW))
    alone, shared = link.nodes.size.astype(np.int64), np.zeros(len(homes), np.int64)
    if constants:
        # The pieces of a split section keep their stated sizes.
        shares = constants.shares((outputs != NO_ROW) & (alone[: len(outputs)] == sections.size))
        alone[shares.rows], shared[shares.rows] = shares.alone, shares.shared
    pools = outputs[homes[nodes]]
    room = np.array([each.size for each in joined], np.int64)
    factors = _fitting_factors(room, pools, alone[nodes] + shared[nodes], gives_way[homes[nodes]])
    weights = np.zeros(len(homes), np.int64)
    weights[nodes] = alone[nodes] * factors

    owned = np.bincount(pools, weights[nodes], len(room)).astype(np.int64)
    merged = np.bincount(pools, shared[nodes] * factors, len(room)).astype(np.int64)
    is_own = ~np.isin(np.arange(len(link.files)), system_files)
    own_bytes = int(weights[nodes][is_own[node_files(link)[nodes]]].sum())
    bounds = region_bounds(script)
    described = [
        Output(
            each.name,
            each.size,
            own,
            common,
            regions_holding(each, bounds, script, region_use),
            each.address,
            each.load_address,
            each.traits,
        )
        for each, own, common in zip(joined, owned.tolist(), merged.tolist(), strict=True)
    ]
    used = extents(layout.sections, bounds) | dict(region_use)
    regions = [Region(*each, used[each.name]) for each in bounds]
    return Attribution(Footprint(described, regions, own_bytes, layout.imports), outputs, weights)


def _fitting_factors(room: Ints, pools: Ints, sizes: Ints, give_way: Mask) -> "np.typing.NDArray[np.float64]":
    """Linkers shrink their inputs: they share the tails of strings, relax code and drop equal index entries.

    Where the inputs exceed their output section, those that `give_way` shrink first, in proportion.
    """
    fixed = np.bincount(pools[~give_way], sizes[~give_way], len(room))
    loose = np.bincount(pools[give_way], sizes[give_way], len(room))
    for_fixed = np.minimum(room / np.maximum(fixed, 1), 1)
    for_loose = np.clip((room - fixed) / np.maximum(loose, 1), 0, 1)
    return np.where(give_way, for_loose[pools], for_fixed[pools])
