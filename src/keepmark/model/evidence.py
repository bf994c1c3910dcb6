"""What an answer rests on."""

from collections.abc import Iterable
from enum import StrEnum


class EvidenceKind(StrEnum):
    """Records and JSON documents hold these values."""

    WATCHED = "watched"  # a link that ran under `keepmark run` and made its image
    FAILED_LINK = "failed-link"
    IMAGE = "image"  # a linked image alone


def weakest(kinds: Iterable[EvidenceKind]) -> EvidenceKind:
    """What an answer about several images rests on."""
    order = EvidenceKind.WATCHED, EvidenceKind.FAILED_LINK, EvidenceKind.IMAGE
    return max(kinds, key=order.index, default=EvidenceKind.WATCHED)
