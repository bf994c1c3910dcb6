"""A link as a graph, apart from any linker's rules; and what one linker's rules make of it."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from keepmark.graph.arrays import Ints, Mask
from keepmark.graph.edges import Edges
from keepmark.graph.kinds import Edge, Root
from keepmark.link.facts import NOT_LOADED, InputFile, NameTrait
from keepmark.link.script.sources import Source
from keepmark.link.sites import SiteLog
from keepmark.objects.contents import Format
from keepmark.objects.strings import NO_NAME, Names, Strings
from keepmark.objects.tables import Sections, Tables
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
    format: Format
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
    sites: SiteLog | None = None
    tables: Tables | None = None  # what it was made from, unless that was a record or an image

    @classmethod
    def of_nothing(cls, form: Format, options: dict[str, Any]) -> "Link":
        none = np.zeros(0, np.int32)
        return cls(
            format=form,
            files=[],
            sections=Sections(*[none] * len(Sections._fields)),
            section_names=Strings.of([]),
            names=Names(),
            name_traits=np.zeros(1, np.uint8),
            name_winners=np.full(1, NO_ROW, np.int32),
            definitions=Definitions(*[none] * len(Definitions._fields)),
            nodes=Nodes(none, none, none),
            is_duplicate=none.astype(bool),
            edges=Edges.of(none, none, Edge.REFERENCE),
            options=options,
            scripts=[],
        )

    @property
    def file_order(self) -> Ints:
        return np.array([file.order for file in self.files], np.int32)

    @property
    def is_loaded(self) -> Mask:
        """By section."""
        is_loaded: Mask = self.file_order != NOT_LOADED
        return is_loaded[self.sections.file]

    def earliest_edges(self, edges: Ints) -> Ints:
        """For each source of these edges, its edge into the file that was loaded first."""
        order = self.file_order[self.sections.file[self.edges.targets[edges]]]
        edges = edges[np.argsort(order, kind="stable")]
        first: Ints = np.unique(self.edges.sources[edges], return_index=True)[1]
        return edges[first]

    def nodes_named(self, names: Iterable[str]) -> Ints:
        numbers = self.names.find_all(map(os.fsencode, names))
        known = numbers[numbers != NO_NAME]
        rows: Ints = self.name_winners[known[self.name_traits[known] & NameTrait.INTERNALIZED.value == 0]]
        is_defined: Mask = rows != NO_ROW
        return self.definitions.node[rows[is_defined]]


class GcPlan(NamedTuple):
    roots: dict[Root, Ints]
    follows: Mask  # by edge
    discarded: Mask  # by section: dropped whatever refers to it
    reported: Mask  # by section: the linker says so if it collects it

    def root_columns(self) -> tuple[Ints, Ints]:
        """Each root's node, and its kind."""
        counts = list(map(len, self.roots.values()))
        return np.concatenate(list(self.roots.values())), np.repeat(list(self.roots), counts)


def roots_among(
    link: Link, by_symbol: Mapping[Root, Ints], by_section: Mapping[Root, Mask], takes_part: Mask
) -> dict[Root, Ints]:
    """The nodes of each kind of root, but for those in a section that takes no part."""
    roots: dict[Root, Ints] = {}
    for kind in Root:
        sections = np.flatnonzero(by_section.get(kind, False))
        nodes = np.append(by_symbol.get(kind, []), sections).astype(np.int32)
        roots[kind] = nodes[takes_part[link.nodes.section[nodes]]]
    return roots
