"""The ARC return-value marker: an instruction, with a comment that each release of clang writes its own way."""

import re

MARKER = "clang.arc.retainAutoreleasedReturnValueMarker"

_COMMENT = re.compile(r"(?:;|//|@|#(?![-0-9])).*")


def instruction_of(marker: str) -> str:
    """All that matters when two markers are compared."""
    return " ".join(_COMMENT.sub("", marker).split())
