"""Marks, fates and the causes of a loss. Scripts rely on these spellings."""

from enum import StrEnum


class Mark(StrEnum):
    USED = "used"
    RETAIN = "retain"
    SECTION = "section"
    CONSTRUCTOR = "constructor"
    DESTRUCTOR = "destructor"
    ANNOTATE = "annotate"


class Fate(StrEnum):
    KEPT = "kept"
    LOST = "lost"


class Cause(StrEnum):
    """Why a definition was lost."""

    NOT_EMITTED = "not-emitted"
    INLINED = "inlined"
    FOLDED = "folded"
    ATTRIBUTE_IGNORED = "attribute-ignored"
    MEMBER_NOT_LOADED = "member-not-loaded"
    OVERRIDDEN = "overridden"
    LTO_DROPPED = "lto-dropped"
    START_STOP_GC = "start-stop-gc"
    SCRIPT_DISCARD = "script-discard"
    UNREFERENCED = "unreferenced"
    UNEXPLAINED = "unexplained"


# How a definition goes when nothing needs it.
UNNEEDED = (Cause.NOT_EMITTED, Cause.INLINED, Cause.LTO_DROPPED, Cause.UNREFERENCED)
