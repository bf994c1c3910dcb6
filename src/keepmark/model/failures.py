"""Why a link failed, as its record stores it."""

from collections.abc import Sequence
from typing import NamedTuple


class Provider(NamedTuple):
    """A library that lies in the link's search path, and that the link does not name."""

    path: str
    option: str  # that links it


class Undefined(NamedTuple):
    symbol: str
    is_late: bool = False  # the link has LTO, and none of the optimiser's inputs asks for the symbol
    libraries: Sequence[Provider] = ()  # those that would define it, the likeliest first
    needed_by: str | None = None  # a shared library that refers to it


class Failure(NamedTuple):
    message: str  # the linker's first error
    undefined: list[Undefined]
    duplicates: list[str]
    overflows: dict[str, int | None]  # bytes by region; gold does not say how many
    is_laid_out: bool = True  # False if the linker could not be made to go on, so that the record is empty
