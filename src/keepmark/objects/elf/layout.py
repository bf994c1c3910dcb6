"""ELF's tables as numpy record types."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from keepmark.objects.elf.header import SectionHeader, Target

Records: TypeAlias = NDArray[Any]


def _record(target: Target, names: tuple[str, ...], codes: str) -> np.dtype[Any]:
    """`codes` are those of `struct`, with `w` and `s` for the target's unsigned and signed word."""
    codes = codes.replace("w", target.word).replace("s", target.word.lower())
    return np.dtype([(name, target.order + code) for name, code in zip(names, codes, strict=True)])


def section_type(target: Target) -> np.dtype[Any]:
    return _record(target, SectionHeader._fields, "IIwwwwIIww")


def symbol_type(target: Target) -> np.dtype[Any]:
    if target.bits == 64:
        return _record(target, ("name", "info", "other", "section", "value", "size"), "IBBHQQ")
    return _record(target, ("name", "value", "size", "info", "other", "section"), "IIIBBH")


def relocation_type(target: Target, with_addend: bool) -> np.dtype[Any]:
    if with_addend:
        return _record(target, ("offset", "info", "addend"), "wws")
    return _record(target, ("offset", "info"), "ww")
