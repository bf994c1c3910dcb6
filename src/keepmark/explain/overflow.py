"""What fills a memory region that overflowed, and which references to remove so that it fits."""

import os
import shlex
from contextlib import suppress

import numpy as np

from keepmark.errors import KeepmarkError
from keepmark.explain.wording import cut_sentence, in_bytes
from keepmark.graph.kinds import Edge
from keepmark.model.answers import Cut
from keepmark.names import MAIN_FUNCTIONS, is_implicit
from keepmark.objects.traits import NO_ROW, Trait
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
    costliest = [node for node, _ in nodes]
    buffers = [node for node in costliest if _is_buffer(image, node)]
    # A buffer goes only with the code that uses it.
    users = (user for node in buffers for user in image.nodes.referrers(node, Edge.REFERENCE)[:MOST_NAMED])
    tried = [each for each in dict.fromkeys([*costliest, *users]) if each not in buffers]
    cuts, is_enough = _cuts(image, region.name, excess, tried)
    if not (shrinking := _shrinking(image, buffers, excess)):
        return clause, cuts
    return clause, f"{shrinking} Or r{cuts[1:]}" if is_enough else shrinking


def can_be_removed(cut: Cut) -> bool:
    """Whether it is worth proposing: a call of a destructor, say, goes only when its object does."""
    targets = {each.target for each in cut.references}
    return targets.isdisjoint(MAIN_FUNCTIONS) and not all(map(is_implicit, targets))


def _is_buffer(image: Image, node: int) -> bool:
    """Code cannot do without its zeroed variables, as an allocator cannot without its heap."""
    record = image.record
    output = record.sections.output[record.nodes.section[node]]
    is_zeroed = output != NO_ROW and record.footprint.outputs[output].traits & Trait.ZERO_FILL
    return bool(is_zeroed) and record.nodes.definition[node] != NO_ROW and image.nodes.is_own(node)


def _shrinking(image: Image, buffers: list[int], excess: int) -> str:
    """A sentence on the largest of them, if they could give up the excess and still be of use."""
    sizes = {node: image.record.nodes.weight[node] for node in buffers}
    largest = sorted(buffers, key=lambda node: -sizes[node])[:MOST_NAMED]
    enough = [node for node in largest if sizes[node] > excess]
    if sum(sizes[node] for node in largest) <= excess:
        return ""
    steps = {node: image.nodes.step(node) for node in enough or largest}
    named = (
        f"`{step.name}` ({image.nodes.source(node)[0] or step.object}, {in_bytes(sizes[node])})"
        for node, step in steps.items()
    )
    if enough:
        return f"Make {' or '.join(named)} smaller by {in_bytes(excess)}."
    return f"Make {' and '.join(named)} smaller by {in_bytes(excess)} in all."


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


def _cuts(image: Image, region: str, excess: int, nodes: list[int]) -> tuple[str, bool]:
    """The cut that is enough and costs the least of the user's own code; or else several together.

    The flag says whether that makes the region fit.
    """
    search = CutSearch(image, STEPS_IN_A_SMALL_LINK)
    found = zip(nodes, search.of(nodes), strict=True)
    cuts = {node: each.cut for node, each in found if each.cut and can_be_removed(each.cut)}

    def saving(cut: Cut | None) -> int:
        return cut.regions.get(region, 0) if cut else 0

    enough = [node for node, cut in cuts.items() if saving(cut) >= excess]
    if enough:
        enough.sort(
            key=lambda node: (image.nodes.is_users(node), len(cuts[node].references), saving(cuts[node]))
        )
        first, *others = dict.fromkeys(cut_sentence(cuts[node]) for node in enough)
        return " ".join([first, *(f"Or r{each[1:]}" for each in others[: MOST_NAMED - 1])]), True
    chosen: list[int] = []
    best = None
    for node in sorted(cuts, key=lambda node: -saving(cuts[node])):
        if saving(best) >= excess or len(chosen) == MOST_CUTS:
            break
        if saving(cut := search.of_all([*chosen, node]).cut) > saving(best):
            chosen, best = [*chosen, node], cut
    if not best:
        return "", False
    left = excess - saving(best)
    rest = f" {in_bytes(left)} more must go, or the region must grow." * (left > 0)
    return cut_sentence(best, MOST_CUTS) + rest, left <= 0
