"""What an image would save if nothing referred to some names."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache

import numpy as np

from keepmark.errors import KeepmarkError
from keepmark.explain.basis import has_references
from keepmark.explain.subjects import imports
from keepmark.graph.kinds import Edge
from keepmark.model.sizes import Freed, OmittedRows, Saving
from keepmark.objects.traits import NO_ROW
from keepmark.query import lookup
from keepmark.query.cuts import CutSearch
from keepmark.query.image import Image
from keepmark.query.relayout import saving_on_relink
from keepmark.query.sizes import kept_mask

UNWIND_TABLES = (".ARM.exidx", ".ARM.extab", ".gcc_except_table")
WRAPPER = "__wrap_"  # Under `--wrap=NAME`, what calls NAME reaches the name with this prefix.
Families = Mapping[str, Callable[[str], bool]]  # by name, a test for the symbols of each


def saving_without(image: Image, names: Iterable[str], families: Families, most: int | None) -> Saving:
    """Of what goes, the `most` largest definitions are listed, or all."""
    record, kept = image.record, image.nodes
    if not has_references(record):
        raise KeepmarkError(
            f"{record.image_path}: its references cannot be decoded, so what would go is unknown; "
            "link it with `keepmark run -- COMMAND`, or with `-Wl,--emit-relocs`"
        )
    rows = {name: _kept_rows(image, name, families) for name in names}
    meant = {row: record.definitions.node[row] for each in rows.values() for row in each}
    removal = CutSearch(image, math.inf).without(set(meant.values()))
    weights = record.nodes.weight
    freed = sorted((node for node in removal.freed if weights[node]), key=lambda node: (-weights[node], node))
    listed = [Freed(kept.row_name(node), weights[node], kept.step(node).object) for node in freed[:most]]
    users = sorted(
        _owners(image, removal.users) - removal.freed - set(meant.values()),
        key=lambda node: (not kept.is_editable(node), kept.step(node).name),
    )
    return Saving(
        record.evidence,
        *saving_on_relink(image, removal.freed, removal.members),
        names=sorted(set(map(image.symtab.name_of, meant))),
        absent=[name for name, each in rows.items() if not each],
        stays=sorted({image.symtab.name_of(row) for row, node in meant.items() if node not in removal.freed}),
        users=list(dict.fromkeys(kept.row_name(node) for node in users)),
        rows=listed,
        omitted=OmittedRows(len(freed) - len(listed), kept.weight(freed[len(listed) :])),
    )


def _owners(image: Image, nodes: set[int]) -> set[int]:
    """With each table for unwinding replaced by the code that it describes."""
    record, found, waiting = image.record, set(nodes), list(nodes)
    tables = set()
    while waiting:
        node = waiting.pop()
        if record.section_name(record.nodes.section[node]).startswith(UNWIND_TABLES):
            tables.add(node)
            waiting += set(image.nodes.referrers(node, Edge.REFERENCE, Edge.UNWIND)) - found
            found.update(waiting)
    for section in [each for each in found - nodes - tables if record.nodes.definition[each] == NO_ROW]:
        if len(functions := image.nodes.referrers(section, Edge.SAME_SECTION)) == 1:
            found = found - {section} | set(functions)
    return found - tables


def _kept_rows(image: Image, name: str, families: Families) -> list[int]:
    """The definitions in the image that a name, a glob or a family means."""
    symtab, record = image.symtab, image.record
    if covers := families.get(name):
        syms = [symtab.sym(row) for row, symbol in _kept_symbols(image) if covers(symbol)]
    elif not (syms := [*lookup.find(symtab, name), *lookup.find(symtab, WRAPPER + name)]) and not any(
        imports(image, name)
    ):
        near = lookup.near_matches(symtab, name)
        hint = f"did you mean {', '.join(near)}?" if near else f"the families are {', '.join(families)}"
        raise KeepmarkError(f"{record.image_path}: nothing named {name} is defined in this link; {hint}")
    return [each.row for each in syms if each.row != NO_ROW and image.loss(each) is None]


@lru_cache(maxsize=1)  # The report asks for every family in turn.
def _kept_symbols(image: Image) -> list[tuple[int, str]]:
    record = image.record
    rows = np.flatnonzero(kept_mask(record)[np.asarray(record.definitions.node)]).tolist()
    return list(zip(rows, map(image.symtab.without_prefix, record.symbols(rows)), strict=True))
