"""All that `why` says about the definitions of a name. Needs no numpy."""

import math
from typing import NamedTuple

from keepmark.explain import lookup
from keepmark.explain.answers import Definition
from keepmark.explain.cuts import LARGE_LINK_EDGES, STEPS_IN_A_LARGE_LINK, STEPS_IN_A_SMALL_LINK, Hold, Holds
from keepmark.explain.fates import Fates
from keepmark.explain.kept import KeptNodes
from keepmark.explain.subjects import Catalogue


class Why(NamedTuple):
    kept: list[tuple[Definition, Hold]]
    others: list[Definition]  # lost, or kept with no explanation
    collects: bool  # whether the link has garbage collection on

    @property
    def definitions(self) -> list[Definition]:
        return [definition for definition, _ in self.kept] + self.others


def why(catalogue: Catalogue, name: str, is_thorough: bool) -> Why:
    fates, record = Fates(catalogue), catalogue.record
    chained, nodes, others = [], [], []
    for subject in lookup.find(catalogue, name):
        if fates.loss(subject) is None and (definition := fates.describe(subject)).chain:
            chained.append(definition)
            nodes.append(record.definitions.node[subject.row])
        else:
            others.append(subject)
    if is_thorough:
        holds = Holds(KeptNodes(fates), math.inf).in_full(nodes)
    else:
        is_large = len(record.flow.referrer) > LARGE_LINK_EDGES
        steps = STEPS_IN_A_LARGE_LINK if is_large else STEPS_IN_A_SMALL_LINK
        holds = Holds(KeptNodes(fates), steps).of(nodes)
    kept = list(zip(chained, holds, strict=True))
    return Why(kept, fates.describe_all(others), record.options["gc_sections"])
