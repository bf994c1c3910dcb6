"""A link as a graph, apart from any linker's rules; and what one linker's rules make of it."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from keepmark.graph.arrays import Ints, Mask
from keepmark.graph.edges import Edges
from keepmark.graph.kinds import Root
from keepmark.link.facts import InputFile, NameTrait
from keepmark.link.script.sources import Source
from keepmark.objects.strings import NO_NAME, Names, Strings
from keepmark.objects.tables import Sections
from keepmark.objects.traits import NO_ROW


class Nodes(NamedTuple):
    """Node n is section n, for as long as there are sections.

    A section that holds more than one thing is *split*: each symbol's piece of it is a further node, and the
    section's own node stands for the bytes that no symbol covers.
    """

    section: Ints
    size: Ints
    definition: Ints  # the first of its rows in `Definitions`, or NO_ROW


class Definitions(NamedTuple):
    """Every named definition, loaded or not. Those of one node are neighbours, the best name first."""

    name: Ints
    file: Ints  # after LTO, the input that it came from and not the output that holds it
    node: Ints
    size: Ints
    binding: Ints
    kind: Ints
    source: Ints  # the name of its source file, or 0
    position: Ints  # orders the symbols of one file as its symbol table does
    winner: Ints  # the row that its name resolves to: its own, another's, or NO_ROW


class Link(NamedTuple):
    format: str
    files: list[InputFile]
    sections: Sections
    section_names: Strings
    names: Names
    name_traits: Ints  # `NameTrait` bits
    name_winners: Ints  # each global name's row in `Definitions`, or NO_ROW
    definitions: Definitions
    nodes: Nodes
    is_duplicate: Mask  # by section
    edges: Edges  # every edge that some linker follows
    options: dict[str, Any]  # the format's own, as JSON
    scripts: list[Source]

    @property
    def is_loaded(self) -> Mask:
        """By section."""
        return np.array([file.is_loaded for file in self.files], bool)[self.sections.file]

    def nodes_named(self, names: Iterable[str]) -> Ints:
        numbers = np.array([self.names.find(name.encode(errors="surrogateescape")) for name in names], int)
        known = numbers[numbers != NO_NAME]
        rows: Ints = self.name_winners[known[self.name_traits[known] & NameTrait.INTERNALIZED.value == 0]]
        is_defined: Mask = rows != NO_ROW
        return self.definitions.node[rows[is_defined]]


class Ruling(NamedTuple):
    roots: dict[Root, Ints]
    follows: Mask  # by edge
    discarded: Mask  # by section: dropped whatever refers to it
    reported: Mask  # by section: the linker says so if it collects it


def roots_among(
    link: Link, by_symbol: Mapping[Root, Ints], by_section: Mapping[Root, Mask], takes_part: Mask
) -> dict[Root, Ints]:
    """The nodes of each kind of root, but for those in a section that takes no part."""
    roots: dict[Root, Ints] = {}
    for kind in Root:
        nodes = np.append(by_symbol.get(kind, []), np.flatnonzero(by_section.get(kind, False))).astype(
            np.int32
        )
        roots[kind] = nodes[takes_part[link.nodes.section[nodes]]]
    return roots
