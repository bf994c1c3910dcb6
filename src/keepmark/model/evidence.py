"""What an answer rests on."""

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

UNKNOWN_FILE = "<unknown>"  # stands for the object of whatever an image alone does not trace to one


class EvidenceKind(StrEnum):
    """Records and JSON documents hold these values."""

    WATCHED = "watched"  # a link that ran under `keepmark run` and made its image
    FAILED_LINK = "failed-link"
    IMAGE = "image"  # a linked image alone


def weakest(kinds: Iterable[EvidenceKind]) -> EvidenceKind:
    """What an answer about several images rests on."""
    order = EvidenceKind.WATCHED, EvidenceKind.FAILED_LINK, EvidenceKind.IMAGE
    return max(kinds, key=order.index, default=EvidenceKind.WATCHED)


class Driver(StrEnum):
    """What a link command starts, which decides how it spells the linker's options.

    Records hold these values.
    """

    NONE = "none"  # the linker itself
    GNU = "gnu"  # gcc, clang and their like
    CL = "cl"  # clang-cl


class EdgeSource(StrEnum):
    """Where the references of an image with no record came from. Records hold these values."""

    RELOCATIONS = "relocations"
    DECODING = "decoding"
    NONE = "none"


class ImageFacts(NamedTuple):
    """What an image with no record had to offer."""

    edges: EdgeSource
    has_symbols: bool
    has_locals: bool
    has_map: bool
    has_files: bool = True  # `strip -g` removes the symbols that tell which file each static is from.
