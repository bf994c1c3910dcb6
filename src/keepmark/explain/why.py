"""All that `why` says about the definitions of a name. Needs no numpy."""

import math
from typing import NamedTuple

from keepmark.explain.definitions import describe, describe_all
from keepmark.model.answers import Definition
from keepmark.query import lookup
from keepmark.query.cuts import (
    LARGE_LINK_EDGES,
    STEPS_IN_A_LARGE_LINK,
    STEPS_IN_A_SMALL_LINK,
    CutSearch,
    Retention,
)
from keepmark.query.image import Image


class Why(NamedTuple):
    kept: list[tuple[Definition, Retention]]
    others: list[Definition]  # lost, or kept with no explanation
    collects: bool  # whether the link has garbage collection on

    @property
    def definitions(self) -> list[Definition]:
        return [definition for definition, _ in self.kept] + self.others


def why(image: Image, name: str, is_thorough: bool) -> Why:
    record = image.record
    chained, nodes, others = [], [], []
    for subject in lookup.find(image.catalogue, name):
        if image.loss(subject) is None and (definition := describe(image, subject)).chain:
            chained.append(definition)
            nodes.append(record.definitions.node[subject.row])
        else:
            others.append(subject)
    if is_thorough:
        retentions = CutSearch(image, math.inf).in_full(nodes)
    else:
        is_large = len(record.flow.referrer) > LARGE_LINK_EDGES
        steps = STEPS_IN_A_LARGE_LINK if is_large else STEPS_IN_A_SMALL_LINK
        retentions = CutSearch(image, steps).of(nodes)
    kept = list(zip(chained, retentions, strict=True))
    return Why(kept, describe_all(image, others), record.options["gc_sections"])
