"""The ARC return-value marker: an instruction, and a comment that varies with the release of clang."""

import re

MARKER = "clang.arc.retainAutoreleasedReturnValueMarker"

_COMMENT = re.compile(r"(?:;|//|@|#(?![-0-9])).*")


def instruction_of(marker: str) -> str:
    """All that matters when two markers are compared."""
    return " ".join(_COMMENT.sub("", marker).split())
