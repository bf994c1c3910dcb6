"""The first and last steps from tables to a `Link`. Each format takes its own steps between them."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from keepmark.graph.arrays import Ints, Mask
from keepmark.graph.edges import Edges
from keepmark.link import lto, resolve
from keepmark.link.facts import LINKER_FILE, InputFile, NameTrait
from keepmark.link.model import Link
from keepmark.link.pointers import Pointers
from keepmark.link.script.sources import Source, parse_scripts
from keepmark.link.synthetic import FindBounds, Synthetic, start_stop_symbols
from keepmark.objects.contents import Format
from keepmark.objects.tables import Tables


class Assembly:
    """Its `tables` have LTO's survivors in the place of their placeholders, and the linker's own symbols."""

    def __init__(
        self,
        tables: Tables,
        files: Sequence[InputFile],
        report: lto.LtoReport | None,
        scripts: Sequence[Source] = (),
        bounds: FindBounds = start_stop_symbols,
    ) -> None:
        """`tables` are those of the objects, with any placeholders. The orders of `files` start at 1."""
        self._files, self._scripts = [*files, InputFile(LINKER_FILE, None, 0)], list(scripts)
        self.order = np.array([file.order for file in self._files], np.int32)
        self._optimised = lto.follow(tables, self.order, report)
        self._synthetic = Synthetic(tables, self.order, parse_scripts(scripts), bounds)
        self.tables = self._synthetic.added_to(tables, len(files))

    def link(
        self,
        form: Format,
        pointers: Pointers,
        edges: Iterable[Edges],
        name_traits: Ints,
        is_duplicate: Mask,
        options: dict[str, Any],
    ) -> Link:
        """`edges` are those that the objects give."""
        tables, pieces, own_node = pointers.tables, pointers.pieces, pointers.own_node
        name_traits[self._optimised.internalized] |= NameTrait.INTERNALIZED.value
        definitions, nodes, name_winners = resolve.list_definitions(
            tables, self.tables.symbols.name, pieces, own_node, pointers.winners
        )
        more = [*self._synthetic.edges(pointers), pieces.edges(), self._optimised.edges(own_node)]
        return Link(
            format=form,
            files=self._files,
            sections=tables.sections,
            section_names=tables.section_names,
            names=tables.names,
            name_traits=name_traits,
            name_winners=name_winners,
            definitions=definitions,
            nodes=nodes,
            is_duplicate=is_duplicate,
            edges=Edges.join([*edges, *more]),
            options=options,
            scripts=self._scripts,
            sites=pointers.sites,
            tables=tables,
        )
