"""The annotations by which source asks the `retain` pass for more than attributes can say."""

RETAIN_WITH = "keepmark.retain_with="
COMPILER_USED = "keepmark.compiler_used"

# What the pass adds to a module.
ANCHOR = "keepmark.anchor"  # points to what COFF has no other way to retain
LINK = "keepmark.link"  # points from an owner to what goes with it


def is_request(annotation: str) -> bool:
    return annotation == COMPILER_USED or annotation.startswith(RETAIN_WITH)


def owner_in(annotation: str) -> str | None:
    return annotation.removeprefix(RETAIN_WITH).strip() if annotation.startswith(RETAIN_WITH) else None
