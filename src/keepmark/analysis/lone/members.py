"""The unwind entries, dynamic relocations and padding that go with a node, or with an archive's member.

A map names only the first reference to each member. So nothing here says why one was loaded.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from keepmark.analysis.lone.atoms import Atoms
from keepmark.analysis.lone.padding import MOST_PADDING
from keepmark.analysis.lone.relocations import dynamic_entry_sites
from keepmark.analysis.lone.unwind import frame_sizes
from keepmark.analysis.recording.overheads import summed
from keepmark.graph.arrays import Ints, Mask
from keepmark.graph.kinds import NO_NODE, Need
from keepmark.link.model import Link
from keepmark.objects.elf import constants as elf
from keepmark.objects.elf.memory import Memory
from keepmark.objects.traits import NO_ROW
from keepmark.record import codec
from keepmark.record.coders import Part
from keepmark.record.columns import column
from keepmark.record.schema import LoadTable, NodeOverheadTable, OverheadTable


def member_parts(
    memory: Memory, atoms: Atoms, link: Link, atom_nodes: Ints, outputs: Ints, system_files: list[int]
) -> dict[Part[Any], Any]:
    """`atom_nodes` is negative for an atom in no input section, and `outputs` has a row for each area."""
    nodes_of_atoms = np.append(atom_nodes, NO_ROW)
    costs = [
        (nodes_of_atoms[atoms.at(addresses)], outputs[areas], sizes)
        for addresses, areas, sizes in _overheads(memory, atoms, atom_nodes < 0)
    ]
    parts: dict[Part[Any], Any] = {codec.NODE_OVERHEADS: NodeOverheadTable(*summed(costs))}
    is_member = np.array([each.member is not None for each in link.files], bool)
    nodes = np.unique(atom_nodes[atom_nodes >= 0])
    file_of = link.sections.file[link.nodes.section]
    nodes = nodes[is_member[file_of[nodes]] & (link.nodes.definition[nodes] != NO_ROW)]
    if len(nodes):
        by_file = ((np.where(owners >= 0, file_of[owners], NO_ROW), at, sizes) for owners, at, sizes in costs)
        parts[codec.OVERHEADS] = OverheadTable(*summed(by_file))
        parts[codec.LOADING] = _load_table(link, nodes, system_files)
    return parts


def _load_table(link: Link, nodes: Ints, system_files: list[int]) -> LoadTable:
    """A member stays while any of these nodes does, or a file of the toolchain that refers to it."""
    file_of, count = link.sections.file[link.nodes.section].astype(np.int64), len(link.files)
    members, users, used = np.unique(file_of[nodes]), file_of[link.edges.sources], file_of[link.edges.targets]
    is_need = np.isin(link.edges.targets, nodes) & np.isin(users, system_files) & (users != used)
    loaded, users = np.divmod(np.unique(used[is_need] * count + users[is_need]), count)
    none, starts = column(users[:0]), column(np.zeros(count + 1, np.int64))
    return LoadTable(
        first_referrer=column(np.searchsorted(loaded, np.arange(count + 1))),
        referrer=column(users),
        kind=column(np.full(len(users), Need.UNKNOWN)),
        source=column(np.full(len(users), NO_NODE)),
        definition=column(np.full(len(users), NO_ROW)),
        first_child=starts,
        child=column(members),
        first_need=column(np.full(count, NO_ROW)),
        needed=column(nodes),
        first_held=starts,
        held_source=none,
        held_target=none,
    )


def _overheads(memory: Memory, atoms: Atoms, is_spare: Mask) -> Iterator[tuple[Ints, Ints | int, Ints | int]]:
    """Addresses, and for each the area in which it costs further bytes, and how many."""
    sizes = atoms.end - atoms.start
    aligns = is_spare & ~atoms.is_stub & (sizes < np.minimum(atoms.end & -atoms.end, MOST_PADDING))
    yield atoms.start[aligns] - 1, atoms.area[aligns], sizes[aligns]
    functions, frames = frame_sizes(memory)
    for row, area in enumerate(memory.areas):
        if area.name in frames:
            yield functions, row, frames[area.name]
        elif area.type in (elf.SHT_REL, elf.SHT_RELA) and len(sites := dynamic_entry_sites(memory, area)):
            yield sites, row, area.size // len(sites)
