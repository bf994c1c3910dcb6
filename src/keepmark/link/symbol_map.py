"""Comparing our mark phase with a linker that lists symbols, and not sections.

Each section is known by one of its symbols. A section with no symbol has no evidence for it or against it.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from keepmark.graph.arrays import Ints, Mask, among, occurrences
from keepmark.link.facts import State
from keepmark.link.model import GcPlan, Link
from keepmark.link.resolve import first_of_each
from keepmark.link.verdict import Observed, Outcome, judge
from keepmark.objects.places import OFFSET_BITS, place_keys
from keepmark.objects.traits import NO_ROW, Trait


class SymbolMap(NamedTuple):
    """Symbols are keys, as `place_keys` makes them of a file's label and a name's number."""

    labels: Ints  # by file; files that print alike share one
    live: Ints
    addresses: NDArray[np.bytes_]  # of `live`, as printed
    dead: Ints | None  # None where the linker lists only what it kept


def judge_by_symbols(link: Link, plan: GcPlan, listed: SymbolMap) -> Outcome:
    definitions, section_count = link.definitions, len(link.sections.file)
    homes = link.nodes.section[definitions.node]
    has_won = (definitions.winner == np.arange(len(homes))) & (link.is_loaded & ~link.is_duplicate)[homes]
    is_placeholder = link.sections.has(Trait.PLACEHOLDER)[homes]
    rows = np.flatnonzero(has_won & ~is_placeholder & (plan.reported & ~plan.discarded)[homes])
    key_of = place_keys(listed.labels[link.sections.file[homes]], definitions.name)
    namer = _naming_symbols(homes, key_of, rows, has_won & ~is_placeholder, section_count)
    sections = np.flatnonzero(namer != NO_ROW)
    keys = key_of[namer[sections]]

    distinct, namesakes = np.unique(keys, return_counts=True)
    if listed.dead is None:
        gone = np.maximum(namesakes - occurrences(distinct, listed.live), 0)
    else:
        gone = np.minimum(namesakes, occurrences(distinct, listed.dead))
    lost = distinct[gone > 0]
    printed = zip(
        (lost >> OFFSET_BITS).tolist(), link.names.strings.pick(lost % (1 << OFFSET_BITS)), strict=True
    )
    collected = Counter(dict(zip(printed, gone[gone > 0].tolist(), strict=True)))

    by_symbol = link._replace(section_names=link.names.strings.where(np.append(definitions.name, [0])[namer]))
    outcome = judge(by_symbol, plan._replace(reported=namer != NO_ROW), Observed(listed.labels, collected))
    # The image may hold what we took to be never loaded, or dropped by the optimiser.
    unseen = np.flatnonzero(~link.is_loaded[homes] | (has_won & is_placeholder))
    seen = key_of[link.is_loaded[homes] & ~is_placeholder]
    unseen = unseen[among(key_of[unseen], listed.live) & ~among(key_of[unseen], seen)]
    outcome.states[homes[unseen]] = State.KEPT_UNEXPLAINED
    is_sure: Mask = (occurrences(keys, keys) == 1) & (definitions.size[namer[sections]] > 0)
    is_sure &= (outcome.states == State.KEPT)[sections] & ~link.sections.has(Trait.MERGE)[sections]
    _note_folding(outcome.folded_into, sections[is_sure], keys[is_sure], listed)
    return outcome


def _naming_symbols(homes: Ints, keys: Ints, rows: Ints, is_listed: Mask, section_count: int) -> Ints:
    """Each section's first of `rows`, unless the map prints another section's further symbol alike."""
    namer = first_of_each(homes[rows], rows, section_count)
    is_further = np.append(is_listed, False)
    is_further[namer] = False
    namer[among(np.append(keys, [NO_ROW])[namer], keys[is_further[:-1]])] = NO_ROW
    return namer


def _note_folding(folded_into: Ints, sections: Ints, keys: Ints, listed: SymbolMap) -> None:
    """Sections at one address are identical code, which the linker folded into the first."""
    _, found, entries = np.intersect1d(keys, listed.live, return_indices=True)
    order = np.argsort(sections[found])
    placed = sections[found][order]
    _, first, twin = np.unique(listed.addresses[entries][order], return_index=True, return_inverse=True)
    originals = placed[first][twin]
    folded_into[placed[originals != placed]] = originals[originals != placed]
