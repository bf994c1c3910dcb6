"""Follows marks from source to linked image.

The public API is `keepmark.open`, the types in `keepmark.api`, `keepmark.ir` and `keepmark.errors`.
"""

import os
from typing import TYPE_CHECKING

from keepmark.version import __version__

if TYPE_CHECKING:
    from keepmark.api import Image

__all__ = ["__version__", "open"]


def open(
    path: str | os.PathLike[str],
    *,
    map: str | os.PathLike[str] | None = None,
    script: str | os.PathLike[str] | None = None,
) -> "Image":
    """`path` is a linked file or its record. An ELF image needs no record.

    For such an image, `map` is its link's map, and `script` its linker script, which names the regions.
    Raises `KeepmarkError` if the file cannot be read, or its record is stale.
    """
    from keepmark.api import Image  # only now, since every watched compile imports this package

    return Image(path, map=map, script=script)
