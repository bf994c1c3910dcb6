"""Follows marks from source to linked image.

The public API is `keepmark.open`, the types in `keepmark.api`, `keepmark.ir` and `keepmark.errors`.
"""

import os
from typing import TYPE_CHECKING

from keepmark.version import __version__

if TYPE_CHECKING:
    from keepmark.api import Image

__all__ = ["__version__", "open"]


def open(path: str | os.PathLike[str]) -> "Image":
    """`path` is a linked file or its record. Raises `KeepmarkError` if there is no record that fits."""
    from keepmark.api import Image  # only now, since every watched compile imports this package

    return Image(path)
