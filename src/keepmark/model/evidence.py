"""What an answer rests on."""

from enum import StrEnum


class EvidenceKind(StrEnum):
    """Records and JSON documents hold these values."""

    WATCHED = "watched"  # a link that ran under `keepmark run` and made its image
    FAILED_LINK = "failed-link"
    IMAGE = "image"  # a linked image alone
