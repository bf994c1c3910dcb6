"""What fills a memory region that overflowed, and which references to remove so that it fits."""

import os
import shlex
from contextlib import suppress

import numpy as np

from keepmark.errors import KeepmarkError
from keepmark.explain.wording import cut_sentence, in_bytes
from keepmark.model.answers import Cut
from keepmark.query.cuts import STEPS_IN_A_SMALL_LINK, CutSearch
from keepmark.query.image import Image
from keepmark.query.sizes import column_of
from keepmark.record.container import LAST_GOOD
from keepmark.record.footprint import Region
from keepmark.record.reader import Record

MOST_NAMED, MOST_TRIED, MOST_CUTS = 3, 24, 8


def explain_overflow(image: Image, region: Region, excess: int) -> tuple[str, str]:
    """A clause that says what fills the region, and a sentence that says what to cut, if anything can be."""
    nodes = _costliest(image, region.name)
    named = (f"`{image.nodes.step(node).name}` {size:,}" for node, size in nodes[:MOST_NAMED])
    clause = f"it needs {region.used:,} and has {region.length:,}{_reserved(image, region.name, excess)}"
    clause += f"; most is retained by {', '.join(named)}" * bool(nodes)
    clause += _growth(image.record, region.name, region.used)
    return clause, _cuts(image, region.name, excess, [node for node, _ in nodes])


def _costliest(image: Image, region: str) -> list[tuple[int, int]]:
    """Nodes and what they retain in the region. Start-up code and `main` retain all, which tells nothing."""

    sizes, column = image.sizes, column_of(image.record.footprint, region)
    retained, own = sizes.retained[:, column], sizes.weights[:, column]
    found: list[tuple[int, int]] = []
    for row in np.lexsort((-own, -retained))[: MOST_TRIED * 2].tolist():
        node = int(sizes.nodes[row])
        if not own[row] and found and found[-1][1] == retained[row]:  # it only leads to the one before
            continue
        if retained[row] and not (image.nodes.is_on_way_to_main(node) and 2 * own[row] < retained[row]):
            found.append((node, int(retained[row])))
    return found[:MOST_TRIED]


def _reserved(image: Image, region: str, excess: int) -> str:
    """Room that no input owns, such as a script's stack or heap, if that alone is as large as the excess."""
    footprint = image.record.footprint
    row = [each.name for each in footprint.regions].index(region)
    spare = (
        (each.size - each.owned - each.shared, each.name) for each in footprint.outputs if row in each.regions
    )
    size, output = max(spare, default=(0, ""))
    is_large = size >= excess and 20 * size > (footprint.regions[row].length or 0)
    return f", of which the script sets {size:,} aside in {output}" * is_large


def _growth(record: Record, region: str, used: int) -> str:
    with suppress(KeepmarkError, OSError):
        for each in Record(record.image_path + LAST_GOOD).footprint.regions:
            if each.name == region and used > each.used:
                command = f"keepmark diff {shlex.quote(os.path.relpath(record.image_path))}"
                return f"; it grew by {used - each.used:,} since the last good link (`{command}`)"
    return ""


def _cuts(image: Image, region: str, excess: int, nodes: list[int]) -> str:
    """The cut that is enough and costs the least of the user's own code; or else several together."""
    search = CutSearch(image, STEPS_IN_A_SMALL_LINK)
    cuts = {node: each.cut for node, each in zip(nodes, search.of(nodes), strict=True) if each.cut}

    def saving(cut: Cut | None) -> int:
        return cut.regions.get(region, 0) if cut else 0

    enough = [node for node, cut in cuts.items() if saving(cut) >= excess]
    if enough:
        enough.sort(
            key=lambda node: (image.nodes.is_own(node), len(cuts[node].references), saving(cuts[node]))
        )
        first, *others = dict.fromkeys(cut_sentence(cuts[node]) for node in enough)
        return " ".join([first, *(f"Or r{each[1:]}" for each in others[: MOST_NAMED - 1])])
    chosen: list[int] = []
    best = None
    for node in sorted(cuts, key=lambda node: -saving(cuts[node])):
        if saving(best) >= excess or len(chosen) == MOST_CUTS:
            break
        if saving(cut := search.of_all([*chosen, node]).cut) > saving(best):
            chosen, best = [*chosen, node], cut
    if not best:
        return ""
    left = excess - saving(best)
    return cut_sentence(best, MOST_CUTS) + f" {in_bytes(left)} more must go, or the region must grow." * (
        left > 0
    )
