"""Which nodes are in the image, and whose they are: alike for a link and for its record."""

from typing import TYPE_CHECKING

import numpy as np

from keepmark.graph.arrays import Ints, Mask
from keepmark.link.facts import State
from keepmark.objects.traits import NO_ROW

if TYPE_CHECKING:
    from keepmark.link.model import Link
    from keepmark.link.verdict import Outcome
    from keepmark.record.reader import Record


def is_kept(states: Ints, is_reached: Mask) -> Mask:
    """By node, given the state of each one's section. A linker may drop a constant from a kept section."""
    kept: Mask = ((states == State.KEPT) & is_reached) | (states == State.KEPT_UNEXPLAINED)
    return kept


def kept_nodes(link: "Link", outcome: "Outcome") -> Mask:
    return is_kept(outcome.states[link.nodes.section], outcome.marking.live)


def node_files(link: "Link | Record") -> Ints:
    """After LTO, a named node belongs to the input that it came from."""
    named = np.append(link.definitions.file, [NO_ROW]).take(link.nodes.definition)
    return np.where(named == NO_ROW, np.take(link.sections.file, link.nodes.section), named)
