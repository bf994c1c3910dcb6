"""All that `why` says about the definitions of a name. Needs no numpy."""

import math

from keepmark.explain.definitions import describe, describe_all
from keepmark.model.answers import Why
from keepmark.query import lookup
from keepmark.query.cuts import (
    LARGE_LINK_EDGES,
    STEPS_IN_A_LARGE_LINK,
    STEPS_IN_A_SMALL_LINK,
    CutSearch,
)
from keepmark.query.image import Image

NO_GC = "There is no cut, since this link does not collect unused sections."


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
    kept = [each._replace(**more._asdict()) for each, more in zip(chained, retentions, strict=True)]
    definitions = kept + describe_all(image, others)
    suggestions = [] if definitions else lookup.near_matches(image.catalogue, name)
    notes = [NO_GC] * (any(not each.cut for each in kept) and not record.options["gc_sections"])
    return Why(definitions, record.evidence, suggestions, notes)
