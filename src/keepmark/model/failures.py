"""Why a link failed, as its record stores it."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple


class Provider(NamedTuple):
    """A library that lies in the link's search path, and that the link does not name."""

    path: str
    option: str  # that links it; empty for a shared library, if the link is static


class Obstacle(StrEnum):
    """Why the linker could not use an input's definition. Records store these values."""

    LOCAL = "local"  # A shared library has it, and does not export it.
    OLD_VERSION = "old-version"  # A shared library exports it only for programs that were linked earlier.
    NOT_NEEDED = "not-needed"  # `--as-needed` dropped the shared library.
    SHARED = "shared"  # A shared library exports it, and the reference would not take that.
    UNREAD = "unread"  # It is intermediate code, which this link does not read.
    UNINDEXED = "unindexed"  # Its archive's index lacks it.
    PASSED = "passed"  # Its archive stands before the file that needs it.
    HIDDEN = "hidden"  # A shared library exports it, and the reference is declared hidden.
    NO_RTTI = "no-rtti"  # It is a class's typeinfo, and a shared library exports only the vtable.


class Holder(NamedTuple):
    """An input of the link that has a definition, out of the linker's reach."""

    label: str
    obstacle: Obstacle


class Undefined(NamedTuple):
    symbol: str
    is_late: bool = False  # the link has LTO, and none of the optimiser's inputs asks for the symbol
    libraries: Sequence[Provider] = ()  # those that would define it, the likeliest first
    needed_by: str | None = None  # a shared library that refers to it
    holders: Sequence[Holder] = ()


class Failure(NamedTuple):
    message: str  # the linker's first error
    undefined: list[Undefined]
    duplicates: list[str]
    overflows: dict[str, int | None]  # bytes by region; gold does not say how many
    is_laid_out: bool = True  # False if the linker could not be made to go on, so that the record is empty
