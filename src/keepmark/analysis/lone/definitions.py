"""An image's symbols as the definitions of a link."""

from collections.abc import Sequence

import numpy as np

from keepmark.analysis.lone.discarded import Discarded
from keepmark.analysis.lone.symbols import SymbolRole, SymbolTable
from keepmark.graph.arrays import Ints
from keepmark.hosts import as_bytes
from keepmark.link.model import Definitions, Nodes
from keepmark.link.nodes import Pieces
from keepmark.link.resolve import first_of_each, list_definitions
from keepmark.objects.elf import constants as elf
from keepmark.objects.strings import Names, Strings
from keepmark.objects.tables import Groups, Sections, Symbols, Tables, appended
from keepmark.objects.traits import NO_ROW, Binding, SymbolKind


def image_definitions(
    table: SymbolTable,
    nodes: Ints,
    files: Ints,
    sources: Sequence[str],
    discarded: list[Discarded],
    sections: Sections,
    pieces: Pieces,
    names: Names,
) -> tuple[Definitions, Nodes, Ints]:
    """`nodes`, `files` and `sources` have a row for each symbol. The `discarded` are the last sections."""
    rows = np.flatnonzero(np.isin(table.role, (SymbolRole.DEFINITION, SymbolRole.BOUND)))
    homes = pieces.node_sections()[nodes[rows]]
    lost = (
        len(sections.file) - len(discarded) + np.flatnonzero([each.symbol is not None for each in discarded])
    )
    # A linker makes hidden globals local, but they are no statics.
    is_static = table.file[rows] != NO_ROW
    is_weak, is_data = table.binding[rows] == elf.STB_WEAK, table.type[rows] != elf.STT_NOTYPE
    present = Symbols(
        file=files[rows],
        name=names.intern([table.names[row] for row in rows.tolist()]),
        section=homes,
        value=np.zeros(len(rows), np.int64),
        size=table.size[rows],
        binding=np.select([is_static, is_weak], [Binding.LOCAL, Binding.WEAK], Binding.GLOBAL),
        kind=np.select(
            [table.is_function[rows], is_data], [SymbolKind.FUNCTION, SymbolKind.DATA], SymbolKind.OTHER
        ),
        visibility=table.is_hidden[rows].astype(np.uint8),
    )
    symbols = appended(
        present,
        len(lost),
        file=sections.file[lost],
        name=names.intern([each.symbol for each in discarded if each.symbol]),
        section=lost,
        size=sections.size[lost],
        binding=Binding.GLOBAL,  # A map does not say.
    )
    source_names = names.intern([*(as_bytes(sources[row]) for row in rows.tolist()), *[b""] * len(lost)])

    # Every symbol of an image is in it, so none may lose to a namesake.
    shared = np.flatnonzero(symbols.binding != Binding.LOCAL)
    is_localised = np.append(table.binding[rows] == elf.STB_LOCAL, np.ones(len(lost), bool))
    shared = shared[np.argsort(is_localised[shared], kind="stable")]
    winners = first_of_each(symbols.name[shared], shared, len(names))
    symbols.binding[shared[winners[symbols.name[shared]] != shared]] = Binding.LOCAL
    tables = Tables(sections, Strings.of([]), symbols, names, Groups(rows[:0], rows[:0]))
    own_nodes = np.append(nodes[rows], lost)
    definitions, all_nodes, name_winners = list_definitions(tables, symbols.name, pieces, own_nodes, winners)
    entries, order = np.append(rows, len(nodes) + lost), definitions.position
    return definitions._replace(source=source_names[order], position=entries[order]), all_nodes, name_winners
