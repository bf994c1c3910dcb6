"""A linker's command line once it is split, whatever its style."""

from collections.abc import Iterable
from typing import NamedTuple

INPUT = ""


class Argument(NamedTuple):
    name: str  # the long name with no dashes, or INPUT
    value: str  # the first, if it has several
    words: tuple[str, ...]  # as they were given


def values_of(arguments: Iterable[Argument], *names: str) -> list[str]:
    return [argument.value for argument in arguments if argument.name in names]


def last_value(arguments: Iterable[Argument], *names: str, default: str = "") -> str:
    return [default, *values_of(arguments, *names)][-1]
