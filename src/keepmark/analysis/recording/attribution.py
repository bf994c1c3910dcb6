"""Attributes the bytes of an image to the nodes that it kept, so that every byte is counted once."""

import re
from typing import NamedTuple

import numpy as np

from keepmark.graph.arrays import Ints, Mask
from keepmark.hosts import as_text
from keepmark.link.facts import State
from keepmark.link.located import LinkedSymbols, image_symbol_rows
from keepmark.link.model import Link
from keepmark.link.outputs import place
from keepmark.link.script.model import Script
from keepmark.link.script.sources import Role, parse_scripts
from keepmark.link.verdict import Outcome
from keepmark.names import STUB_SYMBOL, is_fall_through_section, is_linkers_own
from keepmark.objects.elf.merged import MergedConstants
from keepmark.objects.layout import Layout, joined_by_name
from keepmark.objects.symbols import UNKNOWN_SIZE, ImageSymbols
from keepmark.objects.traits import ABSOLUTE, NO_ROW, Binding, Trait
from keepmark.record.columns import column
from keepmark.record.footprint import Footprint, Output
from keepmark.record.kept import kept_nodes, node_files
from keepmark.record.schema import AddressTable


class Attribution(NamedTuple):
    footprint: Footprint
    outputs: Ints  # by section: a row of the footprint's outputs, or NO_ROW
    weights: Ints  # by node


def symbol_rows(link: Link, outcome: Outcome, linked: LinkedSymbols, is_lone: bool) -> Ints:
    """Each definition's row among the image's symbols, or NO_ROW.

    The definitions of an image that `is_lone` are its symbols, and each has that symbol's position.
    """
    is_present, entries = present_definitions(link, outcome), linked.symbols.entry
    if is_lone and entries is not None:
        return np.where(is_present, np.searchsorted(entries, link.definitions.position), NO_ROW)
    return image_symbol_rows(link, is_present, linked)


def present_definitions(link: Link, outcome: Outcome) -> Mask:
    """By definition: whether the image holds it."""
    definitions = link.definitions
    homes = link.nodes.section[definitions.node]
    # A script's symbol has a value whether or not anything refers to it.
    is_present: Mask = kept_nodes(link, outcome)[definitions.node] | link.sections.has(Trait.SYNTHETIC)[homes]
    is_present &= (definitions.winner == np.arange(len(homes))) & ~link.sections.has(Trait.PLACEHOLDER)[homes]
    return is_present


def address_table(
    link: Link, outcome: Outcome, layout: Layout, symbols: ImageSymbols, rows: Ints
) -> AddressTable:
    """`rows` are those of `symbol_rows`."""
    definitions, is_present = link.definitions, present_definitions(link, outcome)
    row_of = {each.name: row for row, each in enumerate(joined_by_name(layout.sections))}
    output_of = np.array([*(row_of[each.name] for each in layout.sections), ABSOLUTE, NO_ROW])
    is_exported = np.zeros(len(link.names) + 1, bool)  # The last stands for NO_NAME.
    is_exported[link.names.find_all(symbols.exports or ())] = True
    # GNU ld adds the version to a name in the symbol table, as in `stderr@GLIBC_2.2.5`.
    versioned, exports = link.names.strings.rows_holding(b"@"), set(symbols.exports or ())
    is_exported[versioned] |= np.array(
        [each.partition(b"@")[0] in exports for each in link.names.strings.pick(versioned)], bool
    )
    exported = is_present & (definitions.binding != Binding.LOCAL) & is_exported[definitions.name]
    return AddressTable(
        address=column(np.append(symbols.address, symbols.address.dtype.type(0))[rows]),
        output=column(output_of[np.append(symbols.section, [NO_ROW])[rows]]),
        exported=None if symbols.exports is None else column(exported),
        blank=None if symbols.is_blank is None else column(np.append(symbols.is_blank, False)[rows]),
    )


def attribute_bytes(
    link: Link,
    outcome: Outcome,
    linker: str,
    layout: Layout,
    constants: MergedConstants | None,
    system_files: list[int],
    addresses: AddressTable,
    known_outputs: Ints | None,
    own_sizes: Ints,
) -> Attribution:
    """The footprint that it returns has no regions yet. `own_sizes` are those that the image gives nodes."""
    joined = joined_by_name(layout.sections)
    sections, homes = link.sections, link.nodes.section
    has_own_script = any(source.role == Role.MAIN for source in link.scripts)
    script = parse_scripts(link.scripts) if has_own_script else Script()
    is_in_image = (outcome.states == State.KEPT) | (outcome.states == State.KEPT_UNEXPLAINED)
    takes_room = is_in_image & sections.has(Trait.ALLOC) & (outcome.folded_into == NO_ROW)
    has_bytes = sections.size > 0
    has_bytes[homes[own_sizes > 0]] = True  # A label may have a section to itself, and run on into the next.
    rows = np.flatnonzero(takes_room & ~sections.has(Trait.UNWIND) & has_bytes)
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
    # The size of a symbol in the image is exact, so all else in its section gives way to it.
    is_exact = own_sizes != UNKNOWN_SIZE
    alone[is_exact], shared[is_exact] = own_sizes[is_exact], 0
    is_exact[link.definitions.node[located[link.definitions.size[located] > 0]]] = True
    _count_run_on_bytes_once(link, nodes, is_exact, alone)
    firmness = np.where(is_exact[nodes], 2, ~gives_way[homes[nodes]])
    factors = _fitting_factors(room, pools, alone[nodes] + shared[nodes], firmness)
    weights = np.zeros(len(homes), np.int64)
    weights[nodes] = alone[nodes] * factors

    owned = np.bincount(pools, weights[nodes], len(room)).astype(np.int64)
    merged = np.bincount(pools, shared[nodes] * factors, len(room)).astype(np.int64)
    is_own = ~np.isin(np.arange(len(link.files)), system_files)
    own_bytes = int(weights[nodes][is_own[node_files(link)[nodes]]].sum())
    described = [
        Output(each.name, each.size, own, common, [], each.address, each.load_address, each.traits)
        for each, own, common in zip(joined, owned.tolist(), merged.tolist(), strict=True)
    ]
    return Attribution(Footprint(described, [], own_bytes, layout.imports), outputs, weights)


def _count_run_on_bytes_once(link: Link, nodes: Ints, is_exact: Mask, sizes: Ints) -> None:
    """In `.init0` and its like, a label's size takes in the next sections, which so lose those bytes."""
    homes = link.nodes.section[nodes]
    is_part = link.section_names.start_with(b".init", b".fini") & link.sections.has(Trait.CODE)
    parts = np.unique(homes[is_part[homes]])
    names = dict(zip(parts.tolist(), map(as_text, link.section_names.pick(parts)), strict=True))

    def order(section: int) -> tuple[str, int, int]:
        """AVR runs `.init0` to `.init9`, and `.fini9` to `.fini0`."""
        kind, step = names[section][:5], int(names[section][5:] or 0)
        return kind, step if kind == ".init" else -step, section

    counted = 0
    for section in sorted((each for each in names if is_fall_through_section(names[each])), key=order):
        own = nodes[homes == section]
        for node in own[~is_exact[own]].tolist():
            taken = min(counted, int(sizes[node]))
            sizes[node], counted = sizes[node] - taken, counted - taken
        if is_exact[own].any():
            counted = max(
                int(sizes[own].sum() - link.sections.size[section]), 0 if sizes[own].sum() else counted
            )


def with_linker_symbols(footprint: Footprint, link: Link, layout: Layout, linked: LinkedSymbols) -> Footprint:
    """With the sized symbols of the image that no input defines, but for the linker's stubs and tables."""
    symbols, is_defined = linked.symbols, np.zeros(len(link.names) + 1, bool)  # The last stands for NO_NAME.
    is_defined[link.definitions.name[link.definitions.size > 0]] = True
    rows = np.flatnonzero((symbols.size > 0) & (symbols.section >= 0) & ~is_defined[linked.numbers])
    made: dict[str, dict[str, int]] = {each.name: {} for each in footprint.outputs}
    room = {each.name: each.size - each.owned - each.shared for each in footprint.outputs}
    seen = set()
    for row, name in zip(rows.tolist(), symbols.names.pick(rows), strict=True):
        output, place = layout.sections[symbols.section[row]].name, int(symbols.address[row])
        is_place = re.match(STUB_SYMBOL, name) or is_linkers_own(as_text(name))
        if not is_place and not is_defined[link.names.find(name.partition(b"@@")[0])]:
            size = 0 if place in seen else min(int(symbols.size[row]), room[output])  # An alias adds nothing.
            made[output][as_text(name)], room[output] = (
                made[output].get(as_text(name), 0) + size,
                room[output] - size,
            )
            seen.add(place)
    return footprint._replace(outputs=[each._replace(symbols=made[each.name]) for each in footprint.outputs])


def _fitting_factors(room: Ints, pools: Ints, sizes: Ints, firmness: Ints) -> "np.typing.NDArray[np.float64]":
    """Linkers shrink their inputs: they share the tails of strings, relax code and drop equal index entries.

    Where the inputs exceed their output section, those of the least `firmness` shrink first, in proportion.
    """
    factors, left = np.ones(len(pools)), room.astype(np.float64)
    for level in (2, 1, 0):
        chosen = firmness == level
        needed = np.bincount(pools[chosen], sizes[chosen], len(room))
        factors[chosen] = np.clip(left / np.maximum(needed, 1), 0, 1)[pools[chosen]]
        left -= needed
    return factors
